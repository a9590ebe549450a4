"""Drawing a report's figures and filling in its page."""

import base64
import io
from collections.abc import Mapping
from functools import partial
from typing import Any

from markupsafe import Markup
from PIL import Image

from calmix._arrays import Array
from calmix._errors import quote
from calmix.metrics._rows import Classified
from calmix.plots._kernel import draw_learning, draw_weights
from calmix.plots._regression import draw_regression
from calmix.plots._reliability import draw_reliability
from calmix.plots._risk import draw_risk
from calmix.plots._stress import draw_stress
from calmix.report._context import Context
from calmix.report._html import filled, svg
from calmix.report._measures import HEADLINE, Json, metric_table, top_label

_CAUSES = {"noise": "Noise (std, of black to white)", "blur": "Blur (std, of the image's side)"}


def render(summary: Json, rows: Mapping[str, Any], context: Context, bins: int, own_guards: bool) -> str:
    return filled(
        "page.html",
        context.title,
        f"{summary['rows']:,} {context.rows_are}",
        _figures(summary, rows, context, bins),
        report=summary,
        context=context,
        own_guards=own_guards,
        metric_table=metric_table,
        headline=HEADLINE,
        thumbnail=_thumbnail,
    )


def _figures(summary: Json, rows: Mapping[str, Any], context: Context, bins: int) -> dict[str, Markup]:
    figures = {}
    final = next(iter(rows.values()))
    if summary["task"] == "regression":
        figures["regression"] = svg("Observed against predicted error", lambda ax: draw_regression(ax, rows))
    else:
        events = {name: top_label(model) for name, model in rows.items()}
        figures["binned"] = svg("Reliability diagram", lambda ax: draw_reliability(ax, events, "binned", bins, True))
        binary = isinstance(final, Classified) and final.classes == 2
        smooth = {"": final.events(1) if binary else top_label(final)}
        title = f"Calibration curve of class {quote(summary['classes'][1])}" if binary else "Calibration curve"
        figures["positive" if binary else "isotonic"] = svg(
            title, lambda ax: draw_reliability(ax, smooth, "isotonic", bins, not binary)
        )
        figures["risk"] = svg("Risk-coverage curve", lambda ax: draw_risk(ax, {"": top_label(final)}))
    for name, cause in _CAUSES.items() if "robustness" in summary else ():
        figures[name] = svg(
            f"Results under {name}", partial(draw_stress, results=summary["robustness"][name], cause=cause)
        )
    if history := context.history:
        figures["learning"] = svg("Learning curve", lambda ax: draw_learning(ax, history.curves, history.kept_epoch))
        if len(history.weight):
            figures["mixing"] = svg(
                "Mixing weights against distance", lambda ax: draw_weights(ax, history.distance, history.weight)
            )
    return figures


def _thumbnail(pixels: Array) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()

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
from calmix._folders import Json
from calmix._predictions import Probabilities
from calmix.plots._reliability import draw_regression, draw_reliability, draw_risk
from calmix.plots._training import draw_learning, draw_robustness, draw_weights
from calmix.report._format import HEADLINE, metric_table, sample_size
from calmix.report._html import fill_template, svg
from calmix.report._sections import Sections

_CAUSES = {"noise": "Noise (std, of black to white)", "blur": "Blur (std, of the image's side)"}


def render(summary: Json, rows: Mapping[str, Any], sections: Sections, bins: int, own_thresholds: bool) -> str:
    return fill_template(
        "page.html",
        sections.title,
        f"{summary['rows']:,} {sections.rows_are}",
        _figures(summary, rows, sections, bins),
        report=summary,
        sections=sections,
        own_thresholds=own_thresholds,
        metric_table=metric_table,
        headline=HEADLINE,
        sample_size=sample_size,
        thumbnail=_thumbnail,
    )


def _figures(summary: Json, rows: Mapping[str, Any], sections: Sections, bins: int) -> dict[str, Markup]:
    figures = {}
    final = next(iter(rows.values()))
    if summary["task"] == "regression":
        figures["regression"] = svg("Observed against predicted error", lambda ax: draw_regression(ax, rows))
    else:
        events = {name: model.events() for name, model in rows.items()}
        figures["binned"] = svg("Reliability diagram", lambda ax: draw_reliability(ax, events, "binned", bins, True))
        binary = isinstance(final, Probabilities) and len(final.classes) == 2
        smooth = {"": final.events(1) if binary else final.events()}
        title = f"Calibration curve of class {quote(summary['classes'][1])}" if binary else "Calibration curve"
        figures["positive" if binary else "isotonic"] = svg(
            title, lambda ax: draw_reliability(ax, smooth, "isotonic", bins, not binary)
        )
        figures["risk"] = svg("Risk-coverage curve", lambda ax: draw_risk(ax, {"": final.events()}))
    for name, cause in _CAUSES.items() if "robustness" in summary else ():
        figures[name] = svg(
            f"Results under {name}", partial(draw_robustness, results=summary["robustness"][name], cause=cause)
        )
    if training := sections.training:
        kept, (distance, weight) = summary["epochs"]["kept"], training.pairs
        figures["learning"] = svg("Learning curve", lambda ax: draw_learning(ax, training.curves, kept))
        if len(weight):
            figures["mixing"] = svg("Mixing weights against distance", lambda ax: draw_weights(ax, distance, weight))
    return figures


def _thumbnail(pixels: Array) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()

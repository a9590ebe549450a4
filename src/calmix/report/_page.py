"""Drawing a report's figures and filling in its page."""

import base64
import io
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from calmix._arrays import Array
from calmix._errors import shown
from calmix._version import __version__
from calmix.metrics._rows import Classified
from calmix.plots._kernel import draw_learning, draw_weights
from calmix.plots._regression import draw_regression
from calmix.plots._reliability import draw_reliability
from calmix.plots._risk import draw_risk
from calmix.plots._stress import draw_stress
from calmix.report._context import Context
from calmix.report._measures import HEADLINE, Json, cell, figure, metric_table, top_label

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "calmix", "font.size": 11, "font.sans-serif": ["DejaVu Sans"]}
_CAUSES = {"noise": "Noise (std, of black to white)", "blur": "Blur (std, of the picture's side)"}


def render(summary: Json, rows: Mapping[str, Any], context: Context, bins: int, own_guards: bool) -> str:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # the page looks the same whatever style the caller has set
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        figures = _figures(summary, rows, context, bins)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calmix.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": figure,
        "cell": cell,
        "thumbnail": _thumbnail,
        "percent": lambda share: f"{share:.1%}",
    }
    return environment.get_template("page.html").render(
        report=summary,
        context=context,
        figures=figures,
        own_guards=own_guards,
        metric_table=metric_table,
        headline=HEADLINE,
        version=__version__,
    )


def _figures(summary: Json, rows: Mapping[str, Any], context: Context, bins: int) -> dict[str, Markup]:
    figures = {}
    final = next(iter(rows.values()))
    if summary["task"] == "regression":
        figures["regression"] = _svg("Observed against predicted error", lambda ax: draw_regression(ax, rows))
    else:
        events = {name: top_label(model) for name, model in rows.items()}
        figures["binned"] = _svg("Reliability diagram", lambda ax: draw_reliability(ax, events, "binned", bins, True))
        binary = isinstance(final, Classified) and final.classes == 2
        smooth = {"": final.events(1) if binary else top_label(final)}
        title = f"Calibration curve of class {shown(summary['classes'][1])}" if binary else "Calibration curve"
        figures["positive" if binary else "isotonic"] = _svg(
            title, lambda ax: draw_reliability(ax, smooth, "isotonic", bins, not binary)
        )
        figures["risk"] = _svg("Risk-coverage curve", lambda ax: draw_risk(ax, {"": top_label(final)}))
    for name, cause in _CAUSES.items() if "robustness" in summary else ():
        figures[name] = _svg(
            f"Results under {name}", partial(draw_stress, results=summary["robustness"][name], cause=cause)
        )
    if history := context.history:
        figures["learning"] = _svg("Learning curve", lambda ax: draw_learning(ax, history.curves, history.kept_epoch))
        if len(history.weight):
            figures["mixing"] = _svg(
                "Mixing weights against distance", lambda ax: draw_weights(ax, history.distance, history.weight)
            )
    return figures


def _svg(title: str, draw: Callable[[Axes], object]) -> Markup:
    """Fixed margins, because a layout engine draws each figure twice."""
    canvas = Figure(figsize=(5, 4.2))
    draw(canvas.add_axes((0.16, 0.13, 0.8, 0.84)))
    buffer = io.StringIO()
    canvas.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    view, body = re.findall(r'<svg[^>]*viewBox="([^"]*)"[^>]*>(.*)', buffer.getvalue(), re.DOTALL)[0]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # matplotlib gives every figure the same group ids
    return Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(view, title) + Markup(body)


def _thumbnail(pixels: Array) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()

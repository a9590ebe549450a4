"""Turning plots into inline SVG, and templates into pages.

Every HTML report is built with these functions: `svg` for each plot, and then `fill_template` with
one of the Jinja templates in this folder. The result is one file that needs no network.
"""

import datetime
import io
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calmix._utils.notes import ignore_warning
from calmix._version import __version__
from calmix.metrics._table import METRICS
from calmix.report._cells import format_cell
from calmix.report._format import format_count, format_number_or_infinity, format_percent
from calmix.report._places import class_title

_STYLE = {
    "svg.fonttype": "none",  # so that the browser finds a font for letters that matplotlib's lacks
    "svg.hashsalt": "calmix",  # so that the same plot always gives the same text
    "font.size": 11,
    "font.sans-serif": ["DejaVu Sans"],
}
_FIGURE_INCHES = (5, 4.2)

# The axes' bottom margin and height, as fractions of the figure's height.
_AXES_BOTTOM = 0.13
_AXES_HEIGHT = 0.84

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_SVG_ELEMENT = re.compile(r'<svg[^>]*viewBox="([^"]*)"[^>]*>(.*)', re.DOTALL)


def svg(
    title: str, draw: Callable[[Axes], object], left: float = 0.16, right: float = 0.04
) -> Markup:
    """Draw a plot, and return it as an SVG element.

    `draw` is called with the axes, and `title` is for screen readers. `left` and `right` are the
    margins, as fractions of the width. They are fixed because automatic layout would draw each
    figure twice.
    """
    buffer = io.StringIO()
    missing_letters = "Glyph|Matplotlib currently does not support"
    with ignore_warning(UserWarning, missing_letters), matplotlib.rc_context():
        matplotlib.rcdefaults()  # the page looks the same whatever style the caller has set
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        figure = Figure(figsize=_FIGURE_INCHES)
        draw(figure.add_axes((left, _AXES_BOTTOM, 1 - left - right, _AXES_HEIGHT)))
        figure.savefig(buffer, format="svg", metadata=_NO_METADATA)
    [(view_box, body)] = _SVG_ELEMENT.findall(buffer.getvalue())
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # matplotlib gives every figure the same group ids
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(view_box, title)
    return opening + Markup(body)


def short_path(text: object) -> object:
    """Shorten an absolute path to its file and last folder, which often names an image's class.

    A page is passed on to other people, so it shows no full path.
    """
    path = PurePath(str(text))
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() else text


@cache
def _templates() -> jinja2.Environment:
    """Return the Jinja environment. It escapes all text, and fails on an undefined name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calmix.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number_or_infinity,
        "cell": format_cell,
        "event_count": format_count,
        "percent": "{:.1%}".format,
        "rate": format_percent,
        "class_title": class_title,
        "short_path": short_path,
    }
    return environment


def fill_template(
    template: str, title: str, subtitle: str, figures: Mapping[str, Markup], **values: Any
) -> str:
    """Return the HTML of a template, given its plots by name and its other variables."""
    shared = {
        "title": title,
        "subtitle": subtitle,
        "figures": figures,
        "metrics": METRICS,
        "version": __version__,
        "date": datetime.date.today().isoformat(),
    }
    return _templates().get_template(template).render(shared | values)

"""The colours, markers and axes that all plots share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, TypeVar

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import Container

from calmix._utils.errors import CalmixError

T = TypeVar("T")

# From Okabe and Ito's colour-blind-safe palette. Markers and dashes differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#666666"
_MARKERS = "os^Dv"
_DASHES = ("-", "--", "-.", ":")

# Keyword arguments for a reference line, such as the diagonal, and for a confidence band.
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}

# A curve with fewer points than this marks each of them.
MARK_POINTS_BELOW = 10


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5, 4.4), layout="constrained")[1]


def as_named_models(predictions: Any) -> Mapping[Any, Any]:
    """Return a dict of models' predictions. A single model gets the name ""."""
    if isinstance(predictions, Mapping) and not predictions:
        raise CalmixError("The dict of models is empty. Map each model's name to its predictions.")
    return predictions if isinstance(predictions, Mapping) else {"": predictions}


def styled_values(models: Mapping[str, T]) -> Iterator[tuple[T, str, str, str]]:
    """Yield each of the mapping's values, without its name, with a colour, marker and dash."""
    return zip(models.values(), cycle(COLOURS), cycle(_MARKERS), cycle(_DASHES))


def in_percent(*axes: Axis) -> None:
    """Show the fractions on each axis as percentages."""
    for axis in axes:
        axis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.3g}%")
        axis.set_minor_formatter("")


def label_axes(
    ax: Axes,
    xlabel: str,
    ylabel: str,
    handles: Sequence[Artist | Container] = (),
    names: Sequence[object] = (),
    legend_loc: Any = "upper left",
) -> Axes:
    """Label the axes, and add a legend at `legend_loc` unless the only name is empty."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    if any(name != "" for name in names):
        legend = ax.legend(handles, [str(name) for name in names], frameon=False, loc=legend_loc)
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)  # a name such as $x^$ is not a formula
    return ax

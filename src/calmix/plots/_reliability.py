"""Reliability diagrams: how often forecasts of each confidence came true."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container

from calmix._arrays import ArrayLike
from calmix._errors import check_choice
from calmix._predictions import Events, Probabilities
from calmix.metrics._binned import Bins
from calmix.metrics._curve import curve_of
from calmix.plots._style import GREY, axes_or_new, by_name, finish, styled

_FLOOR, _BAR = -0.32, 0.14  # the histogram stands on a strip below the diagram
_MOST_COUNTS = 40


def reliability(
    y: ArrayLike,
    probs: ArrayLike | Mapping[str, ArrayLike],
    *,
    method: str = "binned",
    bins: int = 15,
    positive: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy against confidence, above a histogram of the confidences.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1; or a dict of them by model.
        method: "binned" gives each bin with its 95% interval. "isotonic" needs no bins: it gives the best rising curve,
            and the band in which a calibrated model's curve lies 95% of the time at each confidence.
        bins: How many bins to use.
        positive: A class's position, to judge its probability in place of the top label's.
        ax: The matplotlib axes to draw on; by default a new figure's.
    """
    check_choice("method", method, ("binned", "isotonic"))
    models = {name: Probabilities.of(y, scores).events(positive) for name, scores in by_name(probs).items()}
    return draw_reliability(axes_or_new(ax), models, method, bins, positive is None)


def draw_reliability(ax: Axes, models: Mapping[str, Events], method: str, bins: int, top_label: bool) -> Axes:
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    ax.axhline(-0.03, color=GREY, linewidth=0.5)
    binned = {name: Bins.equal_width(events, bins) for name, events in models.items()}
    tallest = max(np.bincount(model.index).max() for model in binned.values())
    width = 1 / bins / len(models)
    handles: list[Artist | Container] = []
    for number, (model, colour, marker, dash) in enumerate(styled(binned)):
        confidence, accuracy, low, high, _ = curve_of(model.events, method, bins)
        if method == "binned":
            style = {"marker": marker, "markersize": 4, "linestyle": dash, "linewidth": 1.2, "elinewidth": 0.7}
            handles.append(ax.errorbar(confidence, accuracy, [accuracy - low, high - accuracy], color=colour, **style))  # type: ignore[arg-type]
        else:
            ax.fill_between(confidence, low, high, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(
                confidence, accuracy, color=colour, linestyle=dash, marker=marker if len(low) < 10 else ""
            )
        filled, count = np.unique(model.index, return_counts=True)
        centres, heights = filled / bins + (number + 0.5) * width, count / tallest * _BAR
        ax.bar(centres, heights, width * 0.9, _FLOOR, color=colour, alpha=0.6)
        if method == "binned" and bins * len(models) <= _MOST_COUNTS:
            for centre, height, rows in zip(centres, heights, count, strict=True):
                angle = 90 if len(models) > 1 or rows >= 1000 else 0
                ax.text(centre, _FLOOR + height + 0.01, _short(rows), ha="center", va="bottom", size=8, rotation=angle)
    ax.set(xlim=(0, 1.015), ylim=(_FLOOR, 1.03))
    ax.set_yticks([_FLOOR + _BAR / 2, 0, 0.25, 0.5, 0.75, 1], ["rows", "0", "0.25", "0.5", "0.75", "1"])
    labels = ("Confidence", "Share correct") if top_label else ("Predicted probability", "Observed frequency")
    return finish(ax, *labels, handles, list(models))


def _short(count: int) -> str:
    return f"{count / 1e6:.1f}M" if count >= 10**6 else f"{count / 1e3:.0f}k" if count >= 10**4 else str(count)

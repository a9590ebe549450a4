"""Figures about the risk of one event: its smoothed calibration curve, its distribution, and the decision curve."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from calmix._core.arrays import Array, ArrayLike
from calmix._core.errors import check_fraction
from calmix._core.predictions import Events, Probabilities
from calmix.metrics._curve import curve_of
from calmix.metrics._risk import least_risk
from calmix.plots._style import COLOURS, GREY, axes_or_new, by_name, finish, styled

_BARS, _THRESHOLDS = 40, 200


def draw_smooth(ax: Axes, models: Mapping[str, Events], top_label: bool = False) -> Axes:
    handles: list[Artist] = []
    widest = tallest = 1e-6
    for events, colour, marker, dash in styled(models):
        risk, frequency, low, high, _ = curve_of(events, "smooth", 1)
        if few := len(risk) < 10:
            ax.vlines(risk, low, high, color=colour, linewidth=0.7)
        else:
            ax.fill_between(risk, low, high, color=colour, alpha=0.2, linewidth=0)
        handles += ax.plot(risk, frequency, color=colour, linestyle=dash, marker=marker * few, clip_on=not few)
        widest, tallest = max(widest, risk.max()), max(tallest, frequency.max())
    widest = widest if widest > 1e-6 else tallest
    ax.axline((0, 0), slope=1, color=GREY, linestyle=":", linewidth=1)
    ax.set(xlim=(0, min(1.015, 1.1 * widest)), ylim=(0, min(1.015, 1.15 * max(widest, tallest))))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    labels = ("Confidence", "Share correct") if top_label else ("Predicted risk", "Observed frequency")
    return finish(ax, *labels, handles, list(models))


def _reach(models: Mapping[str, Events]) -> float:
    """A risk above nearly all that occur."""
    highest = (max(np.quantile(one.probability, 0.998), one.average(one.y)) for one in models.values())
    return float(np.clip(1.1 * max(highest), 1e-6, 1))


def draw_distribution(ax: Axes, events: Events) -> Axes:
    """Each outcome's own shares, so that a rare one shows as plainly as the other."""
    reach, handles = _reach({"": events}), []
    edges = np.linspace(0, reach, _BARS + 1)
    index = np.minimum((events.probability * (_BARS / reach)).astype(np.intp), _BARS - 1)
    for outcome, sign, colour in ((events.y, 1, COLOURS[1]), (~events.y, -1, COLOURS[0])):
        mass = np.bincount(index, events.weigh(outcome), _BARS)
        handles.append(ax.stairs(sign * mass / (mass.sum() or 1), edges, fill=True, color=colour, alpha=0.75))
    ax.axhline(0, color=GREY, linewidth=0.7)
    ax.set(xlim=(0, reach), ylim=np.array([-1.05, 1.35]) * np.abs(ax.get_ylim()).max())
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * abs(share):.3g}%")
    names = "With the event (above)", "Without it (below)"
    return finish(ax, "Predicted risk", "Share of that outcome's rows", handles, names, "upper right")


def decision_curve(
    y: ArrayLike,
    probs: ArrayLike | Mapping[str, ArrayLike],
    *,
    positive: int = 1,
    thresholds: Sequence[float] | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The net benefit of acting on risks above each threshold, beside acting on all rows and on none.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1; or a dict of them by model.
        positive: The position of the class that is the event.
        thresholds: Where to draw it; by default, over the risks that occur.
        sample_weight: Sampling weights, (n,). Their scale means nothing.
        ax: The matplotlib axes to draw on; by default a new figure's.
    """
    models = {name: Probabilities.of(y, one, sample_weight).events(positive) for name, one in by_name(probs).items()}
    for threshold in () if thresholds is None else thresholds:
        check_fraction("A threshold", threshold)
    return draw_decisions(axes_or_new(ax), models, None if thresholds is None else np.sort(thresholds))


def draw_decisions(
    ax: Axes, models: Mapping[str, Events], grid: Array | None = None, marks: Sequence[float] = ()
) -> Axes:
    if grid is None:
        grid = np.linspace(0, min(0.95, max([_reach(models), *(1.1 * mark for mark in marks)])), _THRESHOLDS + 1)[1:]
    handles, odds = [], grid / (1 - grid)
    for events, colour, _, dash in styled(models):
        passed = np.searchsorted(least_risk(events.probability, grid), events.probability, "right")
        counts = (np.bincount(passed, events.weigh(part), len(grid) + 1) for part in (events.y, ~events.y))
        true, false = (np.cumsum(count[::-1])[-2::-1] / events.total_weight for count in counts)
        handles += ax.plot(grid, true - false * odds, color=colour, linestyle=dash, zorder=3)
    prevalence = events.average(events.y)
    handles += ax.plot(grid, prevalence - (1 - prevalence) * odds, color=GREY, linestyle="--", linewidth=1)
    handles += ax.plot(grid, np.zeros(len(grid)), color="black", linewidth=0.7)
    for mark in marks:
        ax.axvline(mark, color=GREY, linestyle=":", linewidth=1)
    top = prevalence or 0.01
    ax.set(xlim=(0, 1.02 * grid[-1]), ylim=(-0.25 * top, 1.25 * top))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    names = [*(name or "The model" for name in models), "Treat all", "Treat none"]
    return finish(ax, "Threshold", "Net benefit", handles, names, "upper right")

"""Plots of the risk of one event: its calibration curve, its histogram and its decision curve.

A risk is the predicted probability of a binary event. A `BinaryForecasts`, here named `events`,
holds every row's risk (`probability`) and whether the event happened (`y`). `models` maps each name
in the legend to one of these. With `top_label`, the event is "the predicted class is correct", so
the axes are titled confidence and accuracy.

`decision_curve` is public and checks its input. The `draw_` functions take checked data, and also
draw the plots of the HTML reports.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calmix._data.bands import Cuts, merge_small_bands
from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_fraction
from calmix.metrics._counts import Counts
from calmix.metrics._curve import compute_reliability_curve
from calmix.metrics._risk import lower_by_rounding_error, net_benefit_of_acting, reaches_threshold
from calmix.plots._style import (
    BAND,
    COLOURS,
    GREY,
    MARK_POINTS_BELOW,
    REFERENCE_LINE,
    as_named_models,
    axes_or_new,
    in_percent,
    label_axes,
    styled_values,
)

_HISTOGRAM_BARS = 40
_DECISION_CURVE_POINTS = 200
# Under censoring, each point of a decision curve takes a Kaplan-Meier estimate, so it has fewer.
_CENSORED_DECISION_CURVE_POINTS = 50

# An event is drawn on log axes if both its observed and its predicted rate are below this.
_RARE_RATE = 0.05

# A calibration plot has about one point for this many rows.
_ROWS_PER_POINT = 100

# On log axes, a point needs this many observed or expected events, so that its confidence
# interval stays within the plot.
_EVENTS_PER_POINT = 8


def draw_smooth(ax: Axes, models: Mapping[str, BinaryForecasts], top_label: bool = False) -> Axes:
    """Draw each model's loess calibration curve with its 95% band."""
    handles: list[Artist] = []
    highest_risk = 1e-6
    highest_frequency = 1e-6
    for events, colour, marker, dash in styled_values(models):
        # The loess curve has no bins, so `bins` is ignored.
        risk, frequency, low, high, _ = compute_reliability_curve(events, "smooth", bins=1)
        if len(risk) < MARK_POINTS_BELOW:
            ax.vlines(risk, low, high, color=colour, linewidth=0.7)
            handles += ax.plot(
                risk, frequency, color=colour, linestyle=dash, marker=marker, clip_on=False
            )
        else:
            ax.fill_between(risk, low, high, color=colour, **BAND)
            handles += ax.plot(risk, frequency, color=colour, linestyle=dash)
        highest_risk = max(highest_risk, risk.max())
        highest_frequency = max(highest_frequency, frequency.max())
    if highest_risk <= 1e-6:  # every risk is 0, which gives the x axis no scale
        highest_risk = highest_frequency
    ax.axline((0, 0), slope=1, **REFERENCE_LINE)
    ax.set_xlim(0, min(1.015, 1.1 * highest_risk))
    ax.set_ylim(0, min(1.015, 1.15 * max(highest_risk, highest_frequency)))
    in_percent(ax.xaxis, ax.yaxis)
    return label_axes(ax, *_axis_titles(top_label), handles, list(models))


def is_rare(events: BinaryForecasts) -> bool:
    """Return whether the event is rare, and its risks span enough to need log axes."""
    risks = events.probability[events.probability > 0]
    rate = max(events.average(events.y), events.average(events.probability))
    return len(risks) > 0 and rate < _RARE_RATE and risks.max() > 10 * risks.min()


def draw_binned(
    ax: Axes, models: Mapping[str, BinaryForecasts], log: bool, top_label: bool = False
) -> Axes:
    """Draw one point for each bin of risk: its observed frequency, with a 95% confidence interval.

    `log` makes both axes logarithmic, for a rare event. They cannot show 0, so a frequency of 0 is
    drawn on the lower edge.
    """
    min_events = _EVENTS_PER_POINT * min(len(models), 3)  # several models get fewer points each
    binned = {name: _count_bins(events, log, min_events) for name, events in models.items()}
    # `forecast` is each bin's mean predicted risk, and `rate` is its observed frequency.
    shown = np.concatenate([np.append(counts.forecast, counts.rate) for counts in binned.values()])
    if log:
        lowest = shown[shown > 0].min(initial=1) / 3
        highest = min(1.015, shown.max() * 3 + 1e-6)
    else:
        lowest = 0
        highest = min(1.015, shown.max() * 1.25 + 1e-6)

    handles = []
    for counts, colour, marker, dash in styled_values(binned):
        risk = counts.forecast.clip(min=lowest)
        rate = counts.rate.clip(min=lowest)
        low, high = counts.bounds()
        ax.vlines(risk, low.clip(min=lowest), high.clip(min=lowest), color=colour, linewidth=0.7)
        handles += ax.plot(
            risk, rate, color=colour, linestyle=dash, marker=marker, ms=4, clip_on=False
        )
    limits = lowest, highest
    scale = "log" if log else "linear"
    ax.plot(limits, limits, **REFERENCE_LINE)
    ax.set(xscale=scale, yscale=scale, xlim=limits, ylim=limits)
    in_percent(ax.xaxis, ax.yaxis)
    return label_axes(ax, *_axis_titles(top_label), handles, list(models))


def _count_bins(events: BinaryForecasts, log: bool, min_events: int) -> Counts:
    """Count the events in ranges of risk that have equal numbers of rows, or finer on log axes."""
    n_bins = int(np.clip(len(events) // _ROWS_PER_POINT, 1, 10 if log else 8))
    levels = np.arange(1, n_bins) / n_bins
    cuts = Cuts.of(events.probability, events.weight).at_quantiles(levels)
    if log:
        # `at_quantiles` keeps the existing cuts. With each row weighted by its risk, the ones that
        # it adds lie at equal numbers of expected events.
        sorted_risks = cuts.ordered
        cuts = cuts.at_quantiles(levels, mass=sorted_risks)
    bin_of_row = cuts.index(events.probability)
    counts = Counts.of(events, bin_of_row, bin_of_row.max() + 1)
    # Small bins are joined to a neighbour. `merged` maps each old bin to its new number.
    if log:
        merged = merge_small_bands(np.maximum(counts.expected, counts.observed), min_events)
    else:
        merged = merge_small_bands(counts.rows, _ROWS_PER_POINT / 2)
    return Counts.of(events, merged[bin_of_row], merged.max() + 1)


def _axis_titles(top_label: bool) -> tuple[str, str]:
    if top_label:
        return "Confidence", "Accuracy"
    return "Predicted risk", "Observed frequency"


def _axis_limit(events: BinaryForecasts) -> float:
    """Return a risk above the event rate and above nearly all the predicted risks."""
    highest = max(np.quantile(events.probability, 0.998), events.average(events.y))
    return float(np.clip(1.1 * highest, 1e-6, 1))


def draw_distribution(ax: Axes, events: BinaryForecasts, log: bool = False) -> Axes:
    """Draw a histogram of the risks for each outcome, scaled so that a rare one shows as well."""
    highest = _axis_limit(events)
    if log:
        lowest = min(np.quantile(events.probability[events.probability > 0], 0.002), highest / 10)
        edges = np.geomspace(lowest, highest, _HISTOGRAM_BARS + 1)
    else:
        lowest = 0
        edges = np.linspace(lowest, highest, _HISTOGRAM_BARS + 1)
    # A risk beyond either end of the axis is counted in the bar at that end.
    index = np.searchsorted(edges[1:-1], events.probability, "right")
    handles = []
    for outcome, sign, colour in ((events.y, 1, COLOURS[1]), (~events.y, -1, COLOURS[0])):
        weight = np.bincount(index, events.weigh(outcome), _HISTOGRAM_BARS)
        heights = sign * weight / (weight.sum() or 1)
        handles.append(ax.stairs(heights, edges, fill=True, color=colour, alpha=0.75))
    ax.axhline(0, color=GREY, linewidth=0.7)
    tallest = np.abs(ax.get_ylim()).max()
    ax.set(
        xscale="log" if log else "linear",
        xlim=(lowest, highest),
        ylim=(-1.05 * tallest, 1.35 * tallest),
    )
    in_percent(ax.xaxis)
    ax.yaxis.set_major_formatter(lambda fraction, _: f"{100 * abs(fraction):.3g}%")
    names = "With the event (above)", "Without it (below)"
    return label_axes(
        ax, "Predicted risk", "Fraction of that outcome's rows", handles, names, "upper right"
    )


def decision_curve(
    y: ArrayLike,
    probs: ArrayLike | Mapping[str, ArrayLike],
    *,
    positive: int = 1,
    thresholds: Sequence[float] | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the net benefit at each risk threshold, beside treating all rows and treating none.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1; or a dict of them by model.
        positive: The position of the class that is the event.
        thresholds: Where to draw it; by default, over the risks that occur.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ax: The matplotlib axes to draw on; by default a new figure's.
    """
    models = {
        name: Probabilities.of(y, scores, sample_weight).events(positive)
        for name, scores in as_named_models(probs).items()
    }
    grid = None
    if thresholds is not None:
        if len(thresholds) == 0:
            raise CalmixError("thresholds is empty. Give at least one, or leave it out.")
        for threshold in thresholds:
            check_fraction("A threshold", threshold)
        grid = np.sort(thresholds)
    return draw_decisions(axes_or_new(ax), models, grid)


def draw_decisions(
    ax: Axes,
    models: Mapping[str, BinaryForecasts],
    grid: Array | None = None,
    marks: Sequence[float] = (),
) -> Axes:
    """Draw decision curves at the thresholds in `grid`, with a vertical line at each mark."""
    first = next(iter(models.values()))  # All models have the same labels.
    if grid is None:
        n_points = _CENSORED_DECISION_CURVE_POINTS if first.follow_up else _DECISION_CURVE_POINTS
        limits = [_axis_limit(events) for events in models.values()]
        limits += [1.1 * mark for mark in marks]
        grid = np.linspace(0, min(0.95, max(limits)), n_points + 1)[1:]
    handles = []
    for events, colour, _, dash in styled_values(models):
        net_benefit = _net_benefits(events, grid)
        marker = "o" if len(grid) == 1 else ""  # A line through one point is invisible.
        handles += ax.plot(grid, net_benefit, color=colour, linestyle=dash, marker=marker, zorder=3)

    prevalence = first.average(first.y)
    treat_all = prevalence - (1 - prevalence) * grid / (1 - grid)
    handles += ax.plot(grid, treat_all, color=GREY, linestyle="--", linewidth=1)
    handles += ax.plot(grid, np.zeros(len(grid)), color="black", linewidth=0.7)
    for mark in marks:
        ax.axvline(mark, **REFERENCE_LINE)
    top = prevalence or 0.01
    ax.set(xlim=(0, 1.02 * grid[-1]), ylim=(-0.25 * top, 1.25 * top))
    in_percent(ax.xaxis)
    names = [*(name or "The model" for name in models), "Treat all", "Treat none"]
    return label_axes(ax, "Threshold", "Net benefit", handles, names, "upper right")


def _net_benefits(events: BinaryForecasts, thresholds: Array) -> Array:
    """Return the net benefit of treating the rows whose risk reaches each sorted threshold t.

    It is the fraction of true positives, less the fraction of false positives times t / (1 - t).
    """
    if events.follow_up:  # The rows that reach each threshold get their own censoring weights.
        benefits = []
        for threshold in thresholds:
            is_treated = reaches_threshold(events.probability, threshold)
            benefits.append(net_benefit_of_acting(events, is_treated, threshold).value)
        return np.array(benefits)
    true_positives = _fraction_treated(events, events.y, thresholds)
    false_positives = _fraction_treated(events, ~events.y, thresholds)
    return true_positives - false_positives * (thresholds / (1 - thresholds))


def _fraction_treated(events: BinaryForecasts, outcome: Array, thresholds: Array) -> Array:
    """Return the fraction of all rows that have this outcome and reach each sorted threshold."""
    # A risk equal to a threshold must be treated, however the risks' dtype has rounded it.
    lowered_thresholds = lower_by_rounding_error(events.probability, threshold=thresholds)
    n_reached = np.searchsorted(lowered_thresholds, events.probability, "right")  # for each row
    reaching_exactly = np.bincount(n_reached, events.weigh(outcome), len(thresholds) + 1)
    reaching_at_least = np.cumsum(reaching_exactly[::-1])[::-1]
    return reaching_at_least[1:] / events.total_weight

"""The ROC curve and the precision-recall curve of a risk, for the HTML reports.

`models` maps each name in the legend to its curve. `marks` maps each of the user's thresholds to
the first model's rates there.
"""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calmix._utils.arrays import Array
from calmix.metrics._rates import ThresholdRates
from calmix.metrics._roc import RocCurve
from calmix.plots._style import REFERENCE_LINE, in_percent, label_axes, styled_values

# A threshold is labelled only if it is this far from those that are, as a fraction of the axes.
_MIN_LABEL_DISTANCE = 0.07

# The limits leave room for a curve that runs along an edge.
_LIMITS = (-0.015, 1.015)


def draw_roc(
    ax: Axes, models: Mapping[str, RocCurve], marks: Mapping[float, ThresholdRates]
) -> Axes:
    """Draw each model's sensitivity against its false positive rate."""
    handles: list[Artist] = []
    for curve, colour, _, dash in styled_values(models):
        handles += ax.plot(curve.false_positive_rate, curve.sensitivity, color=colour, ls=dash)
    ax.plot((0, 1), (0, 1), **REFERENCE_LINE)
    ax.set(xlim=_LIMITS, ylim=_LIMITS)
    points = {
        threshold: (1 - rates.specificity.value, rates.sensitivity.value)
        for threshold, rates in marks.items()
        if rates.specificity and rates.sensitivity
    }
    _mark_thresholds(ax, points, prefers_below=True)
    in_percent(ax.xaxis, ax.yaxis)
    x_title = "False positive rate (1 − specificity)"
    return label_axes(ax, x_title, "Sensitivity", handles, list(models), "lower right")


def draw_precision_recall(
    ax: Axes, models: Mapping[str, RocCurve], marks: Mapping[float, ThresholdRates]
) -> Axes:
    """Draw each model's precision against its recall, with the event rate as a reference."""
    handles: list[Artist] = []
    for curve, colour, _, dash in styled_values(models):
        handles += ax.plot(curve.sensitivity, curve.precision, color=colour, ls=dash)
    first = next(iter(models.values()))  # All models have the same labels.
    ax.axhline(first.prevalence, **REFERENCE_LINE)
    points = {
        threshold: (rates.sensitivity.value, rates.ppv.value)
        for threshold, rates in marks.items()
        if rates.sensitivity and rates.ppv
    }
    # A rare event's precision can be low everywhere, so the axis ends just above the highest.
    precisions = [curve.precision.max() for curve in models.values()]
    precisions += [precision for _, precision in points.values()]
    ax.set(xlim=_LIMITS, ylim=(0, min(_LIMITS[1], 1.2 * max(precisions))))
    _mark_thresholds(ax, points, prefers_below=False)
    in_percent(ax.xaxis, ax.yaxis)
    return label_axes(
        ax, "Recall (sensitivity)", "Precision (PPV)", handles, list(models), "upper right"
    )


def _mark_thresholds(
    ax: Axes, points: Mapping[float, tuple[float, float]], prefers_below: bool
) -> None:
    """Put a dot at each threshold's point, and label those that have room."""
    if not points:
        return
    x, y = np.transpose(list(points.values()))
    ax.plot(x, y, "o", color="black", markersize=5, clip_on=False)
    labelled: list[Array] = []
    for threshold, point in points.items():
        position = ax.transLimits.transform(point)  # as fractions of the axes
        if any(np.hypot(*(position - other)) < _MIN_LABEL_DISTANCE for other in labelled):
            continue
        labelled.append(position)
        # Near an edge, the label goes on the inner side of its dot.
        is_left = position[0] > 0.88
        is_below = position[1] > 0.92 or (prefers_below and position[1] > 0.08)
        ax.annotate(
            f"{threshold:g}",
            point,
            xytext=(-5 if is_left else 5, -5 if is_below else 5),
            textcoords="offset points",
            horizontalalignment="right" if is_left else "left",
            verticalalignment="top" if is_below else "bottom",
        )

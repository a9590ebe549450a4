"""Plots for the reports on experiments that train or evaluate a model many times.

- `draw_landscape`, for `calmix tune`: a metric over the tuned settings. A trial is one training run
  with one choice of settings. A pruned trial was stopped early, and has no result.
- `draw_gain`, for `calmix compare`: how far each mixing method lowers the negative log-likelihood
  (NLL), against the time that it costs.
- `draw_robustness`, for an image model: its metrics as the images get more noise or blur.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, PercentFormatter

from calmix._audit.robustness import CorruptionResult
from calmix._utils.arrays import Array
from calmix._utils.files import finite_or_none
from calmix.metrics._estimates import Interval
from calmix.plots._style import COLOURS, GREY, label_axes, styled_values

# The number of cells along each side of a shaded landscape.
_GRID_CELLS = 160
_PRUNED_COLOUR = "#e4e6e9"
# The titles of the metrics that are plotted against a corruption. They all run from 0 to 1.
_ROBUSTNESS_TITLES = {
    "accuracy": "Accuracy",
    "confidence": "Confidence",
    "ece": "ECE",
    "coverage": "Coverage of 90% intervals",
}


class SettingAxis(NamedTuple):
    """A tuned setting's name and range, and whether its scale is logarithmic."""

    name: str
    low: float
    high: float
    log: bool


class Gain(NamedTuple):
    """A method's training time divided by the time without mixing, and its change in NLL."""

    time_ratio: float
    nll_change: Interval


def draw_landscape(
    ax: Axes, axes: Sequence[SettingAxis], points: Array, values: Array, best: int, title: str
) -> Axes:
    """Plot a metric over one or two settings.

    Args:
        ax: The axes to draw on.
        axes: The settings.
        points: Each trial's settings, (trials, settings).
        values: Each trial's metric, or NaN if it was pruned.
        best: The index of the best trial.
        title: The metric's title.
    """
    for dimension, axis in zip("xy", axes, strict=False):
        _set_scale(ax, dimension, axis)
    complete = np.isfinite(values)
    pruned_points = points[~complete]
    if len(axes) == 1:
        ax.plot(points[complete, 0], values[complete], "o", color=COLOURS[0], clip_on=False)
        along_top = np.full(len(pruned_points), 0.98)
        ax.plot(pruned_points[:, 0], along_top, "x", color=GREY, transform=ax.get_xaxis_transform())
        best_point = (points[best, 0], values[best])
        y_label = title
    else:
        # The best trial has either the lowest or the highest value, which shows the direction.
        _shade(ax, points, values, higher_is_better=values[best] > np.nanmin(values))
        ax.plot(
            *points[complete].T,
            "o",
            color="white",
            markeredgecolor="black",
            markersize=4,
            clip_on=False,
        )
        ax.plot(*pruned_points.T, "x", color="black", markersize=5, clip_on=False)
        best_point = tuple(points[best])
        y_label = axes[1].name
    ax.plot(
        *best_point, "*", color=COLOURS[1], markeredgecolor="white", markersize=17, clip_on=False
    )
    return label_axes(ax, axes[0].name, y_label)


def _set_scale(ax: Axes, dimension: str, axis: SettingAxis) -> None:
    scale = "log" if axis.log else "linear"
    ax.set(**{f"{dimension}scale": scale, f"{dimension}lim": (axis.low, axis.high)})
    ticks = ax.xaxis if dimension == "x" else ax.yaxis
    if axis.log and axis.high < 100 * axis.low:  # Powers of ten alone would give too few ticks.
        ticks.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ticks.set_major_formatter("{x:g}")
    ticks.set_minor_formatter("")


def _shade(ax: Axes, points: Array, values: Array, higher_is_better: bool) -> None:
    """Give each place its nearest trial's colour, so that only measured values are shown."""
    # Distances are measured as they appear: in fractions of the axes, after any log scale.
    positions = (ax.transScale + ax.transLimits).transform(points)
    centres = (np.arange(_GRID_CELLS) + 0.5) / _GRID_CELLS
    grid = np.stack(np.meshgrid(centres, centres), axis=-1)
    nearest = np.array(
        [np.square(grid_row[:, None] - positions).sum(axis=2).argmin(axis=1) for grid_row in grid]
    )
    canvas = ax.inset_axes((0, 0, 1, 1), zorder=0)
    canvas.set_axis_off()
    colours = colormaps["viridis" if higher_is_better else "viridis_r"]
    image = canvas.imshow(
        values[nearest],
        colours.with_extremes(bad=_PRUNED_COLOUR),
        Normalize(np.nanmin(values), np.nanmax(values)),
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.04, 1)))


def draw_gain(ax: Axes, gains: Mapping[str, Gain]) -> Axes:
    """Plot each method's fall in NLL, with its confidence interval, against its training time."""
    ax.axhline(0, color=GREY, linestyle=":", linewidth=1)
    handles = ax.plot(1, 0, "+", color="black", markersize=10)  # training without mixing
    for gain, colour, marker, _ in styled_values(gains):
        change = gain.nll_change
        # An infinite change has no place on the axis, and matplotlib draws no point for NaN.
        nll_reduction = -change.value if np.isfinite(change.value) else np.nan
        bar = ax.errorbar(
            [gain.time_ratio],
            [nll_reduction],
            yerr=finite_or_none(change.value - change.low),
            color=colour,
            marker=marker,
            linestyle="",
            capsize=3,
        )
        handles.append(bar.lines[0])
    left = min(ax.get_xlim()[0], 0.95)
    right = max(ax.get_xlim()[1], 1.05)
    ax.set_xlim(left, right + 0.5 * (right - left))  # Leave room for the legend.
    names = ["no mixing", *gains]
    return label_axes(
        ax, "Training time (no mixing = 1)", "Reduction in NLL", handles, names, "upper right"
    )


def draw_robustness(ax: Axes, results: Sequence[CorruptionResult], cause: str) -> Axes:
    """Plot the metrics, with their confidence intervals, against the level of a corruption."""
    levels = [result.level for result in results]
    # Each curve has the shape (levels, 3): the value, and the ends of its interval.
    curves = {
        title: np.array([result.metrics[name] for result in results], float)
        for name, title in _ROBUSTNESS_TITLES.items()
        if name in results[0].metrics
    }
    if results[0].outlier_rate is not None:
        # This rate has no confidence interval, so its value also stands for both ends.
        curves["Flagged as out-of-distribution"] = np.array(
            [[result.outlier_rate] * 3 for result in results]
        )
    handles = []
    for curve, colour, marker, dash in styled_values(curves):
        value, low, high = curve.T
        ax.fill_between(levels, low, high, color=colour, alpha=0.15, linewidth=0)
        handles += ax.plot(levels, value, color=colour, marker=marker, markersize=4, linestyle=dash)
    ax.set(ylim=(0, 1.45), yticks=np.linspace(0, 1, 6))  # Leave room for the legend.
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", nbins=5)
    return label_axes(ax, cause, "", handles, list(curves), "upper right")

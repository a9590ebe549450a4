"""Results as the inputs get worse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from calmix.plots._style import finish, styled

_SHARES = {"accuracy": "Accuracy", "confidence": "Confidence", "ece": "ECE", "coverage": "Inside the 90% interval"}


def draw_stress(ax: Axes, results: Sequence[Mapping[str, Any]], cause: str) -> Axes:
    levels, handles = [result["level"] for result in results], []
    curves = {title: [result[key] for result in results] for key, title in _SHARES.items() if key in results[0]}
    curves["Flagged as outliers"] = [dict.fromkeys(("value", "low", "high"), result["outliers"]) for result in results]
    for curve, colour, marker, dash in styled(curves):
        value, low, high = (np.array([point[end] for point in curve], float) for end in ("value", "low", "high"))
        ax.fill_between(levels, low, high, color=colour, alpha=0.15, linewidth=0)
        handles += ax.plot(levels, value, color=colour, marker=marker, markersize=4, linestyle=dash)
    ax.set(ylim=(0, 1.45), yticks=np.linspace(0, 1, 6))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", nbins=5)
    return finish(ax, cause, "", handles, list(curves), "upper right")

"""The reliability diagram of a regression."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from calmix._arrays import ArrayLike
from calmix._errors import CalmixError
from calmix._predictions import Gaussians
from calmix.metrics._binned import check_bins
from calmix.metrics._regression import rmse_estimate
from calmix.plots._style import GREY, axes_or_new, by_name, finish, styled

_LEAST_BIN_ROWS = 10


def regression(
    y: ArrayLike,
    mean: ArrayLike | Mapping[str, ArrayLike],
    std: ArrayLike | Mapping[str, ArrayLike],
    *,
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Observed error (RMSE, with a 95% interval) against predicted error, in bins of rows with a similar std.

    Args:
        y: The true values, (n,).
        mean: The predicted means, (n,); or a dict of them by model.
        std: The predicted standard deviations, in the same form.
        bins: How many bins to use.
        ax: The matplotlib axes to draw on; by default a new figure's.
    """
    means, stds = by_name(mean), by_name(std)
    if set(means) != set(stds):
        raise CalmixError(f"mean names the models {list(means)} and std names {list(stds)}. Use the same names.")
    return draw_regression(axes_or_new(ax), {name: Gaussians.of(y, means[name], stds[name]) for name in means}, bins)


def draw_regression(ax: Axes, models: Mapping[str, Gaussians], bins: int = 10) -> Axes:
    check_bins(bins)
    handles, reach = [], 0.0
    for rows, colour, marker, dash in styled(models):
        count = max(1, min(bins, len(rows) // _LEAST_BIN_ROWS))
        index = np.searchsorted(np.quantile(rows.std, np.arange(1, count) / count, method="inverted_cdf"), rows.std)
        parts = [rows[index == number] for number in np.unique(index)]
        predicted = [np.sqrt(part.average(part.std**2)) for part in parts]
        observed, low, high = np.array([rmse_estimate(part).interval() for part in parts]).T
        errors = [observed - low, np.where(np.isfinite(high), high - observed, 0)]
        reach = max(reach, *predicted, *observed)
        handles.append(
            ax.errorbar(predicted, observed, errors, color=colour, marker=marker, ms=4, ls=dash, elinewidth=0.7)
        )
    ax.axline((0, 0), slope=1, color=GREY, linestyle=":", linewidth=1)
    ax.set(xlim=(0, reach * 1.1), ylim=(0, reach * 1.35))
    return finish(ax, "Predicted error (std)", "Observed error (RMSE)", handles, list(models))

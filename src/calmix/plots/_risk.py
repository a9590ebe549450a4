"""The risk-coverage curve."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from calmix._arrays import ArrayLike
from calmix._predictions import Events, Probabilities
from calmix.calibrators._thresholds import risk_curve
from calmix.metrics._estimates import wilson
from calmix.plots._style import axes_or_new, by_name, finish, styled

_POINTS = 200


def risk_coverage(y: ArrayLike, probs: ArrayLike | Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """The error rate when only the most confident rows are answered, with a 95% interval at each share.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1; or a dict of them by model.
        ax: The matplotlib axes to draw on; by default a new figure's.
    """
    models = {name: Probabilities.of(y, scores).events() for name, scores in by_name(probs).items()}
    return draw_risk(axes_or_new(ax), models)


def draw_risk(ax: Axes, models: Mapping[str, Events]) -> Axes:
    handles, worst = [], 0.005
    for events, colour, marker, dash in styled(models):
        _, answered, mistakes = risk_curve(events)
        shown = np.unique(np.searchsorted(answered, np.linspace(0, answered[-1], _POINTS + 1)[1:]))
        share, risk = answered[shown] / answered[-1], mistakes[shown] / answered[shown]
        ax.fill_between(share, *wilson(risk, answered[shown], 0.95), color=colour, alpha=0.2, linewidth=0)
        handles += ax.plot(share, risk, color=colour, linestyle=dash, marker=marker if len(share) < 10 else "")
        worst = max(worst, risk[share >= 0.05].max())
    ax.set(xlim=(0, 1.015), ylim=(0, min(1.02, worst * 1.4)))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax, "Rows answered, most confident first", "Wrong among those", handles, list(models))

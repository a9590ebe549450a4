"""What each method gains over no mixing, against the time that it takes."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from calmix.plots._style import GREY, finish, styled


def draw_gain(ax: Axes, points: Mapping[str, Sequence[float | None]]) -> Axes:
    """Each point is a ratio of times, and then the change in NLL with its interval's ends."""
    ax.axhline(0, color=GREY, linestyle=":", linewidth=1)
    handles = ax.plot(1, 0, "+", color="black", markersize=10)
    for (ratio, change, low, _), colour, marker, _dash in styled(points):
        reach = None if change is None or low is None else change - low
        drawn = ax.errorbar([ratio or 0], [-(change or 0)], reach, color=colour, marker=marker, linestyle="", capsize=3)
        handles.append(drawn.lines[0])
    left, right = min(ax.get_xlim()[0], 0.95), max(ax.get_xlim()[1], 1.05)
    ax.set_xlim(left, right + 0.5 * (right - left))  # room for the legend
    names = ["no mixing", *points]
    return finish(ax, "Training time (no mixing = 1)", "Fall in NLL", handles, names, "upper right")

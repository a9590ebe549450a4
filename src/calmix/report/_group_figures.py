"""The plots that show an audited model's calibration in each group of rows.

A group is the rows that share one value of a column that the user named, such as "sex". Each group
gets one curve. The groups of a column share a plot, or several plots if they are too many to tell
apart in one.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from calmix._audit.groups import GroupResult
from calmix._audit.results import AuditResult
from calmix._audit.risk import positive_class
from calmix._data.predictions import Gaussians, TopLabels
from calmix._utils.progress import printable
from calmix.plots._reliability import draw_regression
from calmix.plots._risk import draw_binned, is_rare
from calmix.report._html import svg

# These limits are rules of thumb, which keep each plot legible and the page short.
_GROUPS_PER_PLOT = 5
_MAX_GROUP_PLOTS = 20

# The number of points that a regression's group gets in its plot.
_GROUP_BINS = 5


class GroupFigure(NamedTuple):
    """One plot, with a curve for each of `n_groups` values of `column`."""

    column: str
    svg: Markup
    n_groups: int


def group_figures(result: AuditResult) -> list[GroupFigure]:
    """Plot the groups' calibration curves, a few in each plot."""
    predictions = result.rows.model
    if predictions.group is None:
        return []
    plotted: Any = predictions  # A regression's means and standard deviations are plotted as such.
    if isinstance(predictions, TopLabels):
        # A classifier's plot shows the positive class's probability, or else the confidence.
        plotted = predictions.events(positive_class(predictions))
    has_positive_class = result.risk is not None

    figures = []
    for batch in _batches_of_groups(result.groups):
        column = batch[0].group.column
        # `values` lists the column's distinct values, and `codes` is each row's index into it.
        codes, values = predictions.group.columns[column]
        curves = {}
        for group_result in batch:
            value = group_result.group.value
            title = printable(value) or "(missing)"
            in_group = codes == values.index(value)
            # With time-to-event data, each group needs censoring weights of its own.
            curves[title] = plotted[in_group].reweight_for_censoring()
        if isinstance(predictions, Gaussians):
            draw = partial(draw_regression, models=curves, bins=_GROUP_BINS)
        else:
            log_scale = has_positive_class and is_rare(plotted)
            draw = partial(
                draw_binned, models=curves, log=log_scale, top_label=not has_positive_class
            )
        image = svg(f"Calibration by {column}", draw, left=0.2)
        figures.append(GroupFigure(column, image, len(batch)))
    return figures


def _batches_of_groups(groups: Sequence[GroupResult]) -> list[list[GroupResult]]:
    """Divide the groups among plots. If they are too many, those served worse come first."""
    batches = []
    for _, in_column in groupby(groups, lambda result: result.group.column):
        drawable = [result for result in in_column if _has_outcomes(result)]
        for start in range(0, len(drawable), _GROUPS_PER_PLOT):
            batches.append(drawable[start : start + _GROUPS_PER_PLOT])
    if len(batches) > _MAX_GROUP_PLOTS:
        batches.sort(key=_has_miscalibrated_group, reverse=True)  # Ties keep their order.
    return batches[:_MAX_GROUP_PLOTS]


def _has_miscalibrated_group(batch: Sequence[GroupResult]) -> bool:
    return any(result.is_miscalibrated for result in batch)


def _has_outcomes(result: GroupResult) -> bool:
    """Return False if the number of events in a group is unknown, so there is nothing to plot."""
    events = result.metrics.events
    return events is None or events.observed is not None

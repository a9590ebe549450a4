"""The equivalence tests, which decide whether a calibration error can be ruled out.

A test that finds no error may only have had too few rows. To call a model calibrated, an audit must
show that any error is within a tolerance, such as 5 percentage points. So the whole 95% confidence
interval of the error must lie within the tolerance: in all rows, in each group (such as a
hospital), and in each quintile of the predictions. Since all must pass, no correction for multiple
tests is needed (an intersection-union test).

The functions here add their results to `evidence`, from which the verdict is made:

- `open_questions` gets the intervals that fail. One is enough to withhold the verdict "calibrated".
- `precisions` gets each tolerance divided by the standard error, from which an inconclusive
  verdict estimates how many rows are needed.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from calmix._audit.findings import Evidence, Group, Place, Quantity
from calmix._audit.search.curve_set import CurveSet, GroupedStats
from calmix._audit.search.ranges import ONLY_GROUP, RangeScan
from calmix._audit.search.stats import StatsT
from calmix._utils.arrays import Array


def add_whole_curve_questions(
    evidence: Evidence,
    curve_set: CurveSet[StatsT],
    grouped: GroupedStats[StatsT],
    groups: Sequence[Group | None],
) -> None:
    """Add open questions for whole curves whose confidence intervals reach beyond a tolerance.

    One open question is enough to withhold the verdict "calibrated". So only the largest possible
    error is recorded for each `Quantity`, or kind of curve: for example, one for all the classes'
    probabilities in all the groups. `groups` is [None] if `grouped` holds all rows as one group.
    """
    whole_curves = grouped.whole_curves  # (groups, curves)
    evidence.precisions.append(whole_curves.standard_errors_per_tolerance())
    curves_by_quantity: dict[Quantity, list[int]] = defaultdict(list)
    for curve, description in enumerate(curve_set.curves):
        curves_by_quantity[description.quantity].append(curve)

    max_errors = whole_curves.max_error_over_tolerance()
    questions = []
    for curves in curves_by_quantity.values():
        errors = max_errors[:, curves]
        if errors.max() > 1:
            group, position = _argmax_2d(errors)
            curve = curves[position]
            question = curve_set.open_question(
                curve,
                whole_curves[group, curve],
                Place(group=groups[group]),
                largest_error=errors.max(),
                group_rows=grouped.group_sizes[group],
            )
            questions.append(question)
    evidence.open_questions += curve_set.distinct_questions(questions)


def add_quintile_questions(
    evidence: Evidence, curve_set: CurveSet[StatsT], scan: RangeScan[StatsT]
) -> None:
    """Add an open question for the quintile with the largest possible error beyond a tolerance.

    A classifier has quintiles of the rows and quintiles of the expected events. Each of these two
    partitions can give a question.
    """
    for partition, quintile_stats in curve_set.quintiles(scan):
        stats = quintile_stats[ONLY_GROUP, : curve_set.n_scanned_curves]  # (curves, quintiles)
        evidence.precisions.append(stats.standard_errors_per_tolerance())
        errors = stats.max_error_over_tolerance()
        if errors.max() > 1:
            curve, index = _argmax_2d(errors)
            quintile = scan.part(curve, partition, index)
            # Ties can put all rows into one quintile. The whole curve's question then covers it.
            if quintile and quintile.range.fraction < 1:
                place = Place(range=quintile.range)
                question = curve_set.open_question(curve, quintile.stats, place, errors.max())
                evidence.open_questions.append(question)


def add_near_miss_question(
    evidence: Evidence, curve_set: CurveSet[StatsT], scan: RangeScan[StatsT], alpha: float
) -> None:
    """Add an open question for a range whose error is large and nearly significant.

    A narrow range can be badly miscalibrated while its quintile is within the tolerances. Without
    this question, the verdict would jump from "miscalibrated" to "calibrated" at p = `alpha`.
    """
    near_miss = scan.near_miss(alpha, curve_set.n_scanned_curves)
    if near_miss is None:
        return
    curve, bin_range = near_miss
    stats = bin_range.stats
    place = Place(range=bin_range.range)
    error = float(stats.max_error_over_tolerance())
    evidence.open_questions.append(curve_set.open_question(curve, stats, place, error))
    if curve_set.near_miss_counts_in_rows_needed:
        evidence.precisions.append(stats[np.newaxis].standard_errors_per_tolerance())


def _argmax_2d(matrix: Array) -> tuple[int, int]:
    """Return the row and the column of the largest value."""
    return divmod(int(matrix.argmax()), matrix.shape[1])

"""The equivalence tests, which decide whether a calibration error can be ruled out.

A test that finds no error may only have had too few rows. To call a model calibrated, an audit must
show that any error is within a tolerance, such as 5 percentage points. So the whole 95% confidence
interval of the error must lie within the tolerance: in all rows, in each group (such as a
hospital), and in each quintile of the predictions. Since all must pass, no correction for multiple
tests is needed (an intersection-union test).

search.py and groups.py apply these tests to every curve: a predicted quantity, such as one class's
probability, compared with the outcomes. The results go to `evidence`, on which the verdict rests:

- `open_questions` gets the intervals that fail. One is enough to withhold the verdict "calibrated".
- `tolerance_in_standard_errors` gets each test's tolerance divided by its standard error. From
  these, an inconclusive verdict estimates how many rows are needed.

The tests read `Stats`: sums over a subset of the rows, such as "200 rows, 31.5 events expected, 44
observed". One object holds many subsets, and is indexed like an array. Its
`max_error_in_tolerances()` is the largest error in each confidence interval, divided by the
tolerance. An interval of 2 to 8 points and a tolerance of 5 give 1.6, and anything above 1 fails.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from calmix._audit.findings import Evidence, Group, Place, Quantity
from calmix._audit.search.curve_set import CurveSet, GroupedStats
from calmix._audit.search.precision import tolerance_in_standard_errors
from calmix._audit.search.ranges import ONLY_GROUP, RangeScan
from calmix._audit.search.stats import StatsT
from calmix._utils.arrays import Array


def add_whole_curve_questions(
    evidence: Evidence,
    curve_set: CurveSet[StatsT],
    grouped: GroupedStats[StatsT],
    groups: Sequence[Group | None],
) -> None:
    """Test each curve's mean error in each group, over all its predicted values.

    One open question is enough to withhold the verdict "calibrated". So only the worst is recorded
    for each `Quantity`, or kind of curve: for example, one for all the classes' probabilities.

    Args:
        evidence: The results so far, which this adds to.
        curve_set: The model's curves. Its `open_question` makes the record of a failed test.
        grouped: The sums of predictions and outcomes, for each group and curve.
        groups: The groups in the same order, or [None] if all rows form one group.
    """
    whole_curves = grouped.whole_curves  # (groups, curves)
    evidence.tolerance_in_standard_errors.append(tolerance_in_standard_errors(whole_curves))
    indices_by_quantity: dict[Quantity, list[int]] = defaultdict(list)
    for curve_index, curve in enumerate(curve_set.curves):
        indices_by_quantity[curve.quantity].append(curve_index)

    max_errors = whole_curves.max_error_in_tolerances()
    questions = []
    for curve_indices in indices_by_quantity.values():
        errors = max_errors[:, curve_indices]
        if errors.max() > 1:  # a confidence interval reaches beyond its tolerance
            group_index, position = _argmax_2d(errors)
            curve_index = curve_indices[position]  # `errors` has only this quantity's curves
            question = curve_set.open_question(
                curve_index,
                whole_curves[group_index, curve_index],
                Place(group=groups[group_index]),
                largest_error=errors.max(),
                group_rows=grouped.group_sizes[group_index],
            )
            questions.append(question)
    # With two classes, one curve follows from the other, so their questions would repeat.
    evidence.open_questions += curve_set.distinct_questions(questions)


def add_quintile_questions(
    evidence: Evidence, curve_set: CurveSet[StatsT], scan: RangeScan[StatsT]
) -> None:
    """Test each quintile of the predictions, and add an open question for the worst that fails.

    `scan` holds the sums of all rows in narrow bins of a predicted value. A *partition* is a way to
    merge those bins into quintiles: with equally many rows in each or, for a classifier, also with
    equally many expected events, which suits rare events. Each partition can give one question.
    """
    # This leaves out the last curve of a binary classifier, that of the predicted class's
    # probability. It follows from the positive class's curve.
    scanned_curves = slice(curve_set.n_scanned_curves)
    for partition, quintile_stats in curve_set.quintile_partitions(scan):
        # The first axis is for groups, and all rows form the only one.
        stats = quintile_stats[ONLY_GROUP, scanned_curves]  # (curves, quintiles)
        evidence.tolerance_in_standard_errors.append(tolerance_in_standard_errors(stats))
        errors = stats.max_error_in_tolerances()
        if errors.max() > 1:
            curve_index, quintile_index = _argmax_2d(errors)
            quintile = scan.part(curve_index, partition, quintile_index)
            assert quintile is not None  # An empty quintile has no error.
            if quintile.range.fraction >= 1:
                continue  # Ties put all rows into it, so the whole curve's question covers it.
            place = Place(range=quintile.range)
            question = curve_set.open_question(curve_index, quintile.stats, place, errors.max())
            evidence.open_questions.append(question)


def add_near_miss_question(
    evidence: Evidence, curve_set: CurveSet[StatsT], scan: RangeScan[StatsT], alpha: float
) -> None:
    """Add an open question for a *near miss*: a range whose error is large and nearly significant.

    A narrow range can be badly miscalibrated while its quintile is within the tolerances. Without
    this question, the verdict would jump from "miscalibrated" to "calibrated" at p = `alpha`.
    """
    near_miss = scan.near_miss(alpha, curve_set.n_scanned_curves)
    if near_miss is None:
        return
    curve_index, bin_range = near_miss
    stats = bin_range.stats
    place = Place(range=bin_range.range)
    error = float(stats.max_error_in_tolerances())
    evidence.open_questions.append(curve_set.open_question(curve_index, stats, place, error))
    # For a regression, the number of rows that the verdict recommends must settle this range too.
    if curve_set.rows_needed_covers_near_misses:
        subsets = stats[np.newaxis]  # The next function takes an array of subsets.
        evidence.tolerance_in_standard_errors.append(tolerance_in_standard_errors(subsets))


def _argmax_2d(matrix: Array) -> tuple[int, int]:
    """Return the row and the column of the largest value."""
    return divmod(int(matrix.argmax()), matrix.shape[1])

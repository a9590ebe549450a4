"""A classifier's calibration curves, each reduced to sums of expected and observed events.

`curve_forecasts` turns the labelled predictions into yes-or-no forecasts, one set for each curve:

- Each class has a one-vs-rest curve, whose event is that the label is that class. With two classes,
  one probability determines the other, so only the positive class has a curve.
- The top label, the most probable class, has a curve whose event is that the prediction is correct.
  Its probability is the confidence.

`sum_curve` then bins one curve's rows by their probability, and sums each bin ("200 rows, 31.5
events expected, 44 observed"), in all rows and within each group, such as a hospital.
class_curves.py hands those sums to the search for calibration errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calmix._audit.findings import Quantity
from calmix._audit.search.curve_bins import CurveBins, Partition, bin_curve
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.event_stats import EventStats
from calmix._data.predictions import Answers, BinaryForecasts, Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._counts import sum_by_cell

# Top labels may be free text, with as many classes as rows. At most this many classes get a
# curve: those that are predicted most often.
_MAX_PREDICTED_CLASSES = 1000

# A wide array is slow to read one column at a time, so this many values are transposed at once.
_TRANSPOSED_VALUES = 2**21


def binary_class(rows: TopLabels) -> int | None:
    """Return the positive class if there are probabilities for just two, and otherwise None."""
    if isinstance(rows, Probabilities) and len(rows.classes) == 2:
        return 1 if rows.positive is None else rows.positive
    return None


@dataclass(frozen=True)
class CurveForecasts:
    """The yes-or-no forecasts behind one curve.

    Attributes:
        curve: Which curve this is.
        events: Each row's probability of the curve's event, and whether that event occurred.
        row_indices: Which of the classifier's rows these are. Usually they are all of them.
    """

    curve: Curve
    events: BinaryForecasts
    row_indices: Array | slice


def curve_forecasts(rows: TopLabels) -> Iterator[CurveForecasts]:
    """Yield each class's forecasts, and then the top label's.

    `rows` may be `Probabilities` of every class, plain `TopLabels` with a predicted class and its
    confidence, or `Answers`, which have a confidence but no classes.
    """
    every_row = slice(None)
    top_label_events = rows.events()  # With no class given, the event is a correct prediction.
    positive = binary_class(rows)
    if positive is not None:
        curve = Curve(Quantity.CLASS_PROBABILITY, rows.classes[positive])
        yield CurveForecasts(curve, rows.events(positive), every_row)
    elif isinstance(rows, Probabilities):
        for index, probability in enumerate(_class_columns(rows.probs)):
            events = BinaryForecasts(
                y=rows.y == index, probability=probability, weight=rows.weight, cluster=rows.cluster
            )
            curve = Curve(Quantity.CLASS_PROBABILITY, rows.classes[index])
            yield CurveForecasts(curve, events, every_row)
    elif _predicts_several_classes(rows):  # The curve of an only class would be the top label's.
        # With top labels alone, a class has a probability only in the rows that predict it.
        for index, row_indices in _rows_by_predicted_class(rows.prediction):
            curve = Curve(Quantity.CLASS_CONFIDENCE, rows.classes[index])
            yield CurveForecasts(curve, top_label_events[row_indices], row_indices)
    yield CurveForecasts(Curve(Quantity.CONFIDENCE), top_label_events, every_row)


def _predicts_several_classes(rows: TopLabels) -> bool:
    if isinstance(rows, Answers):
        return False
    return bool(rows.prediction.min() < rows.prediction.max())


def _rows_by_predicted_class(prediction: Array) -> Iterator[tuple[int, Array]]:
    """Yield each class and the indices of the rows that predict it, the most predicted first."""
    sizes = np.bincount(prediction)
    # Sorting makes each class's rows one slice. For the predictions [1, 0, 1], the sorted rows are
    # [1, 0, 2], of which class 0 has the slice 0:1 and class 1 has 1:3.
    rows_by_class = np.argsort(prediction, kind="stable")
    ends = np.cumsum(sizes)
    starts = ends - sizes
    n_curves = min(_MAX_PREDICTED_CLASSES, np.count_nonzero(sizes))
    for index in np.argsort(-sizes, kind="stable")[:n_curves].tolist():
        yield index, rows_by_class[starts[index] : ends[index]]


def _class_columns(probs: Array) -> Iterator[Array]:
    """Yield each class's probabilities as a contiguous array, capped at 1 against rounding."""
    n_rows, n_classes = probs.shape
    step = max(1, _TRANSPOSED_VALUES // n_rows)
    for start in range(0, n_classes, step):
        yield from np.minimum(probs[:, start : start + step].T, 1, order="C")


@dataclass(frozen=True)
class CurveSums:
    """The sums of one curve's expected and observed events.

    The first axis of each array lists the sums: the rows, the observed events, the expected events,
    and some terms for their variance.

    Attributes:
        curve: Which curve this is.
        bins: The bins of its probabilities.
        overall: The sums in each bin, with all rows as one group, (n_sums, 1, bins).
        by_group_column: For each column of the table that groups the rows, such as "hospital", the
            sums in each group and quintile, (n_sums, groups, 5). A group has fewer rows, so the
            bins are merged into five ranges, each with a fifth of the curve's expected events.
    """

    curve: Curve
    bins: CurveBins
    overall: Array
    by_group_column: dict[str, Array]


def sum_curve(forecast: CurveForecasts, rows: TopLabels) -> CurveSums:
    """Cut one curve into bins, and sum it by bin and by group. `rows` supplies the groups."""
    events = forecast.events
    bins, bin_of_row = bin_curve(events.probability, events.sorted_rows, are_probabilities=True)
    contributions = EventStats.row_contributions(events)  # what each row adds to each sum
    bin_sums = sum_by_cell(contributions, len(events), bin_of_row, bins.n_bins)  # (n_sums, bins)
    overall = bin_sums[:, np.newaxis]  # all rows count as one group
    if not rows.group:
        return CurveSums(forecast.curve, bins, overall, by_group_column={})

    n_quintiles = Partition.EVENT_QUINTILES.n_parts
    # `part_of_bin` says which quintile each bin lies in, (curves, bins). Here there is one curve.
    quintile_of_bin = bins.part_of_bin[Partition.EVENT_QUINTILES][0]
    quintile_of_row = quintile_of_bin[bin_of_row]
    by_group_column = {}
    for column, (group_of_row, group_names) in rows.group.columns.items():
        if events.follow_up:
            # With time-to-event labels, rows with a known outcome are weighted to make up for those
            # lost to follow-up (censored). Each group gets its own Kaplan-Meier weights.
            reweighted = events.reweight_for_censoring(group_of_row)
            contributions = EventStats.row_contributions(reweighted)
        n_groups = len(group_names)
        # A cell is one quintile of one group: group 0 has the cells 0 to 4, group 1 has 5 to 9.
        cell_of_row = group_of_row[forecast.row_indices] * n_quintiles + quintile_of_row
        sums = sum_by_cell(contributions, len(events), cell_of_row, n_groups * n_quintiles)
        by_group_column[column] = sums.reshape(-1, n_groups, n_quintiles)
    return CurveSums(forecast.curve, bins, overall, by_group_column)

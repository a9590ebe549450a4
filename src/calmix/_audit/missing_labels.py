"""The calibration errors that rows without a label could hide.

An audit leaves such rows out, which is safe only if their labels are missing at random. They often
are not: the sickest patients drop out, and unresolved loans are the likeliest to default. Nothing
in the data can show which is the case, so the audit uses the worst-case bounds of Manski (1989).
The true rate of an event lies between its value if no unlabelled row had the event, and its value
if they all had it.

If those bounds reach beyond a tolerance, the result is an `OpenQuestion`, and the verdict cannot be
"calibrated". The bounds are checked in all rows, in each group, and in each fifth of the rows. For
a regression they are those of the coverage, since a missing target could be of any size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calmix._audit.bands import coverage_events
from calmix._audit.findings import (
    ALL_ROWS,
    Axis,
    Comparison,
    Group,
    OpenQuestion,
    Place,
    PredictionRange,
    Quantity,
)
from calmix._audit.search.class_sums import CurveForecasts, curve_forecasts
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.event_stats import EventStats
from calmix._audit.settings import AuditSettings
from calmix._audit.tolerances import Tolerances
from calmix._data.bands import QUINTILES, Cuts
from calmix._data.predictions import Gaussians, Predictions, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval


def unlabelled_rows(predictions: Predictions) -> list[Predictions]:
    """Return the rows without a label as a list of one part, or an empty list if there are none.

    Their weights are on the scale of `predictions.labelled()`, whose weights average 1. A row whose
    weight is 0 gets that average, because a reader gives 0 to an unlabelled row without a weight.
    """
    is_labelled = predictions.is_labelled()
    if is_labelled.all() or not is_labelled.any():
        return []
    unlabelled = predictions[~is_labelled]
    weight = np.ones(len(unlabelled))
    if predictions.sampling_weight is not None:
        given = predictions.sampling_weight
        mean_weight = given[is_labelled & (given > 0)].mean()
        weight = np.where(given > 0, given / mean_weight, 1)[~is_labelled]
    return [replace(unlabelled, weight=weight, follow_up=None)]


def with_unlabelled_rows(settings: AuditSettings, predictions: Predictions) -> AuditSettings:
    """Record in the settings the unlabelled rows, which `predictions.labelled()` leaves out."""
    return replace(settings, unlabelled=[*settings.unlabelled, *unlabelled_rows(predictions)])


def assumed_unlabelled_rows(labelled: Predictions, fraction: float) -> list[Predictions]:
    """Stand in for a fraction of all rows that have neither a label nor a prediction.

    Training drops such rows before it has a model. They are taken to be spread like the others.
    """
    if not fraction:
        return []
    weight = labelled.weigh(np.ones(len(labelled)))
    return [replace(labelled, weight=weight / weight.mean() * fraction / (1 - fraction))]


@dataclass(frozen=True)
class _Subsets:
    """A division of one curve's rows, such as into groups.

    Attributes:
        places: Each subset's description.
        of_labelled: Each labelled row's subset, as an index into `places`.
        of_unlabelled: The same for each part of the unlabelled rows.
        tolerances: The tolerances that apply in these subsets.
    """

    places: Sequence[Place]
    of_labelled: Array
    of_unlabelled: Sequence[Array]
    tolerances: Tolerances


@dataclass(frozen=True)
class _CurveRows:
    """Some predictions, with the forecasts that they give for one curve."""

    rows: Predictions
    forecasts: CurveForecasts

    def group_codes(self, column: str) -> Array:
        """Return the group of each of the curve's rows."""
        assert self.rows.group is not None
        codes, _ = self.rows.group.columns[column]
        return codes[self.forecasts.row_indices]


def missing_label_question(
    rows: Predictions,
    unlabelled: Sequence[Predictions],
    tolerances: Tolerances,
    *,
    checks_subsets: bool,
) -> OpenQuestion | None:
    """Describe the largest error beyond the tolerances that the missing labels could hide, if any.

    Args:
        rows: The labelled predictions.
        unlabelled: The rows without a label, in any number of parts, from `unlabelled_rows`.
        tolerances: The largest errors that do not matter.
        checks_subsets: Whether to check the groups and the quintiles, and not only all rows.
    """
    if not unlabelled:
        return None
    unlabelled_by_curve = [_rows_by_curve(part) for part in unlabelled]
    questions: list[OpenQuestion] = []
    for curve, labelled in _rows_by_curve(rows).items():
        parts = [by_curve[curve] for by_curve in unlabelled_by_curve if curve in by_curve]
        divisions = [_all_rows(labelled, parts, tolerances)]
        if checks_subsets:
            divisions += _groups(labelled, parts, tolerances)
            divisions.append(_quintiles(labelled, parts, tolerances))
        for subsets in divisions:
            questions += _hidden_errors(labelled, parts, subsets)

    def priority(question: OpenQuestion) -> tuple[bool, bool, float]:
        """Prefer what is easiest to read: all rows to a subset, and a class to the confidence."""
        is_about_class = question.quantity is Quantity.CLASS_PROBABILITY
        return question.place == ALL_ROWS, is_about_class, question.largest_error

    return max(questions, key=priority, default=None)


def _rows_by_curve(rows: Predictions) -> dict[Curve, _CurveRows]:
    """Return the forecasts of each of a classifier's curves, or of a regression's coverage."""
    if isinstance(rows, Gaussians):
        curves = [CurveForecasts(Curve(Quantity.COVERAGE), coverage_events(rows), slice(None))]
    else:
        assert isinstance(rows, TopLabels)
        curves = list(curve_forecasts(rows))
    return {forecasts.curve: _CurveRows(rows, forecasts) for forecasts in curves}


def _all_rows(
    labelled: _CurveRows, unlabelled: Sequence[_CurveRows], tolerances: Tolerances
) -> _Subsets:
    """Put all rows into one subset."""
    return _Subsets(
        places=[ALL_ROWS],
        of_labelled=np.zeros(len(labelled.forecasts.events), np.intp),
        of_unlabelled=[np.zeros(len(part.forecasts.events), np.intp) for part in unlabelled],
        tolerances=tolerances,
    )


def _groups(
    labelled: _CurveRows, unlabelled: Sequence[_CurveRows], tolerances: Tolerances
) -> Iterator[_Subsets]:
    """Divide the rows by each group column."""
    columns = labelled.rows.group.columns if labelled.rows.group else {}
    for column, (_, names) in columns.items():
        yield _Subsets(
            places=[Place(group=Group(column, name)) for name in names],
            of_labelled=labelled.group_codes(column),
            of_unlabelled=[part.group_codes(column) for part in unlabelled],
            tolerances=tolerances,
        )


def _quintiles(
    labelled: _CurveRows, unlabelled: Sequence[_CurveRows], tolerances: Tolerances
) -> _Subsets:
    """Divide the rows at the quintiles of the labelled rows' probabilities or predicted means."""

    def predicted_values(part: _CurveRows) -> Array:
        if isinstance(part.rows, Gaussians):
            return part.rows.mean
        return part.forecasts.events.probability

    values = predicted_values(labelled)
    cuts = Cuts.of(values, labelled.forecasts.events.weight).at_quantiles(QUINTILES)
    axis = Axis.MEAN if isinstance(labelled.rows, Gaussians) else Axis.PROBABILITY
    boundaries = np.r_[0, np.sort(cuts.places), len(values)] / len(values)
    ranges = [
        PredictionRange(
            axis=axis,
            low=low,
            high=high,
            fraction_below=float(boundaries[index]),
            fraction_above=float(1 - boundaries[index + 1]),
        )
        for index, (low, high) in enumerate(cuts.ends().tolist())
    ]
    return _Subsets(
        places=[Place(range=prediction_range) for prediction_range in ranges],
        of_labelled=cuts.index(values),
        of_unlabelled=[cuts.index(predicted_values(part)) for part in unlabelled],
        # As in the search, a fifth of the rows may expect too few events for a ratio.
        tolerances=replace(tolerances, factor=np.inf),
    )


def _hidden_errors(
    labelled: _CurveRows, unlabelled: Sequence[_CurveRows], subsets: _Subsets
) -> Iterator[OpenQuestion]:
    """Yield a question for each subset whose missing labels could take it beyond a tolerance."""
    n_subsets = len(subsets.places)
    events = labelled.forecasts.events.reweight_for_censoring(subsets.of_labelled)
    known = EventStats.of(events, subsets.tolerances, subsets.of_labelled, n_subsets)
    missing_rows = np.zeros(n_subsets)
    missing_expected = np.zeros(n_subsets)
    for part, subset_of_row in zip(unlabelled, subsets.of_unlabelled, strict=True):
        forecasts = part.forecasts.events
        expected = forecasts.weigh(forecasts.probability)
        missing_rows += np.bincount(subset_of_row, forecasts.weight, n_subsets)
        missing_expected += np.bincount(subset_of_row, expected, n_subsets)

    total_rows = known.weighted_rows + missing_rows
    for index in np.flatnonzero(missing_rows).tolist():
        stats = known[index]
        missing_fraction = float(missing_rows[index] / total_rows[index])
        predicted = float((stats.counts.expected + missing_expected[index]) / total_rows[index])
        # If the labelled rows are too few to settle this subset anyway, only the error that the
        # missing labels add is judged.
        is_settled = stats.max_error_in_tolerances() <= 1
        known_rates = stats.bounds() if is_settled else (stats.predicted, stats.predicted)
        worst_rates = np.array(_widen(*known_rates, missing_fraction))
        # `stats` measures an error from its own mean prediction, so the rates move with that.
        error = stats.error_in_tolerances(worst_rates - predicted + stats.predicted).max()
        if error > 1:
            low, high = _widen(*stats.bounds(), missing_fraction)
            observed = Interval(float(stats.observed), low, high)
            yield OpenQuestion(
                quantity=labelled.forecasts.curve.quantity,
                class_name=labelled.forecasts.curve.class_name,
                place=subsets.places[index],
                comparison=Comparison(predicted=predicted, observed=observed),
                largest_error=float(error),
                group_rows=float(total_rows[index]),
                missing_fraction=missing_fraction,
            )


def _widen(low: Array, high: Array, missing_fraction: float) -> tuple[float, float]:
    """Return the limits of a rate in all rows, if no unlabelled row has the event and if all do."""
    known_fraction = 1 - missing_fraction
    return float(known_fraction * low), float(known_fraction * high + missing_fraction)

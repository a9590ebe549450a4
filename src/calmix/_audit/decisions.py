"""How well two ways of acting on a model's uncertainty work, for two tables in an audit's report.

- Abstention: answer only when the confidence reaches a threshold, which is chosen to keep the error
  rate of the answers below a target.
- Conformal prediction: give a set of classes, or an interval, that holds the label with a stated
  probability (the coverage level).

The cut-offs of both are fitted elsewhere, and passed in as `CalibrationStatistics`. This module
applies them to labelled predictions (`rows`), and measures the outcome. The predictions are a
regression's (`Gaussians`) or a classifier's (`TopLabels`). A classifier that gives a probability
for every class has the subclass `Probabilities`.
"""

from dataclasses import dataclass

import numpy as np

from calmix._audit.performance import success_rate_by_class
from calmix._data.predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._utils.arrays import Array, row_chunks
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._thresholds import CalibrationStatistics

# The target error rates of abstention that the report shows.
ERROR_RATES = (0.01, 0.05, 0.1, 0.2)

# The coverage levels of conformal prediction that the report shows.
CONFORMAL_LEVELS = (0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True, kw_only=True)
class AbstentionResult:
    """The result of answering only the rows whose confidence reaches a threshold.

    Attributes:
        error_rate: The error rate that the threshold is chosen to stay below.
        threshold: The least confidence that is answered, or None if no row can be answered.
        answered: The fraction of the rows that are answered.
        wrong: The fraction of those answers that are wrong, if there are any.
    """

    error_rate: float
    threshold: float | None
    answered: float
    wrong: float | None


@dataclass(frozen=True)
class ClassCoverage:
    """The fraction of one class's rows whose prediction set contains that class."""

    class_name: str
    coverage: float


@dataclass(frozen=True, kw_only=True)
class ConformalResult:
    """The conformal prediction sets, or intervals, at one level.

    Attributes:
        level: The coverage that they aim at.
        coverage: The fraction of the labels that they hold.
        size: The mean number of classes in a set, or the mean width of an interval.
        worst_class: The class that is covered least. Sets can keep their level on average, and
            still miss nearly all of a rare class.
    """

    level: float
    coverage: float
    size: float
    worst_class: ClassCoverage | None = None


def measure_abstention(
    rows: Predictions, cutoffs: CalibrationStatistics
) -> list[AbstentionResult] | None:
    """Measure abstention at each target in `ERROR_RATES`. Return None for a regression."""
    if not isinstance(rows, TopLabels):
        return None
    is_wrong = rows.prediction != rows.y
    results = []
    for error_rate in ERROR_RATES:
        threshold = cutoffs.abstention(error_rate)
        # A NumPy float keeps the threshold from being rounded to the confidences' float32.
        min_confidence = np.float64(np.inf if threshold is None else threshold)
        is_answered = rows.confidence >= min_confidence
        answered = rows.average(is_answered)
        wrong = rows.average(is_answered & is_wrong) / answered if answered else None
        results.append(
            AbstentionResult(
                error_rate=error_rate, threshold=threshold, answered=answered, wrong=wrong
            )
        )
    return results


def measure_conformal(
    rows: Predictions, cutoffs: CalibrationStatistics
) -> list[ConformalResult] | None:
    """Measure the prediction sets or intervals at each of `CONFORMAL_LEVELS`.

    Return None for a classifier that gave only its top class, since sets need every probability.
    """
    if isinstance(rows, Gaussians):
        return [_measure_intervals(rows, cutoffs, level) for level in CONFORMAL_LEVELS]
    if isinstance(rows, Probabilities):
        return [_measure_sets(rows, cutoffs, level) for level in CONFORMAL_LEVELS]
    return None


def _measure_intervals(
    rows: Gaussians, cutoffs: CalibrationStatistics, level: float
) -> ConformalResult:
    """Measure the coverage and the mean width of a regression's conformal intervals."""
    rows = cutoffs.with_intervals(rows, level)  # sets each row's interval, from `low` to `high`
    assert rows.low is not None
    coverage = rows.average(rows.inside())
    return ConformalResult(level=level, coverage=coverage, size=rows.average(rows.high - rows.low))


def _measure_sets(
    rows: Probabilities, cutoffs: CalibrationStatistics, level: float
) -> ConformalResult:
    """Measure the prediction sets, each of which holds at least the top label."""
    # A set holds the classes whose score is at most the cut-off. A score is minus a probability.
    max_score = cutoffs.conformal(level)
    min_probability = -max_score
    is_covered = (rows.true_probability >= min_probability) | (rows.prediction == rows.y)

    # The sets are a boolean mask, (rows, classes), which is built in chunks to save memory. Its
    # product with ones counts each row's classes, more quickly than `sum` does.
    ones = np.ones(len(rows.classes), np.float32)
    set_sizes = np.empty(len(rows))
    for chunk in row_chunks(rows.probs):
        is_in_set = conformal_sets(rows.probs[chunk], rows.prediction[chunk], max_score)
        set_sizes[chunk] = is_in_set.astype(np.float32) @ ones
    return ConformalResult(
        level=level,
        coverage=rows.average(is_covered),
        size=rows.average(set_sizes),
        worst_class=_least_covered_class(rows, is_covered),
    )


def _least_covered_class(rows: Probabilities, is_covered: Array) -> ClassCoverage:
    """Return the class whose rows' prediction sets least often contain it."""
    coverages = success_rate_by_class(rows, is_covered)
    return ClassCoverage(rows.classes[coverages.argmin()], float(coverages.min()))

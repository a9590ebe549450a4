"""Thresholds for abstention, prediction sets and intervals, at any level that is asked for later.

A saved model keeps statistics of its calibration set, and computes each threshold from them.
Prediction sets and intervals are conformal (see `_conformal.py` and `_intervals.py`).

To abstain is to answer only when the confidence reaches a threshold. That threshold is chosen by
Learn then Test (see `_learn_then_test.py`), which bounds the error rate of the answers. With
weights or clusters, its counts are in effective rows: the number of independent, unweighted rows
that would be as informative.

The statistics also hold the curves for a minimum recall or precision (see `_rate_curves.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from calmix._data.predictions import (
    BinaryForecasts,
    Gaussians,
    Predictions,
    Probabilities,
    TopLabels,
)
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import Tensors, add_prefix, strip_prefix
from calmix._utils.messages import option
from calmix._utils.notes import warn
from calmix.calibrators._conformal import (
    class_scores,
    class_thresholds,
    conformal_scores,
    conformal_threshold,
)
from calmix.calibrators._intervals import Bands, Bounds
from calmix.calibrators._learn_then_test import passed_tests, spaced_candidates
from calmix.calibrators._rate_curves import RankedRows, RateCurve
from calmix.calibrators._score_counts import count_by_score

# The number of thresholds that Learn then Test tests on the way from one start to the next.
_STEPS_BETWEEN_STARTS = 200


class RiskCurve(NamedTuple):
    """The risk-coverage curve: the result of answering only from each confidence upward."""

    confidence: Array  # Each distinct confidence, from the highest.
    answered: Array  # The number of rows at or above it.
    mistakes: Array  # The number of mistakes among those.


def risk_curve(events: BinaryForecasts) -> RiskCurve:
    """Return the risk-coverage curve. With weights or clusters, it counts effective rows."""
    is_mistake = ~events.y
    confidence, n_rows, n_mistakes = count_by_score(
        events.probability, is_mistake, weight=_effective_counts(events)
    )
    return RiskCurve(
        confidence=confidence[::-1].astype(np.float64),
        answered=np.cumsum(n_rows[::-1]),
        mistakes=np.cumsum(n_mistakes[::-1]),
    )


def _effective_counts(events: BinaryForecasts) -> Array | None:
    """Return how many effective rows each row counts for, or None if each counts for one.

    Each weight is divided by the weight that one independent row stands for, Σ v / Σ w, where v is
    a row's weight in a variance. That ratio is computed over all rows and over the mistakes alone,
    and the larger is used. Otherwise, many correct rows of small weight would seem to rule out a
    mistake of large weight.
    """
    variance_weight = events.variance_weight
    if variance_weight is None:
        return None
    weight = events.weigh(np.ones(len(events)))
    all_rows = weight > 0
    mistakes = ~events.y
    weight_of_one_row = max(
        variance_weight[subset].sum() / weight[subset].sum()
        for subset in (all_rows, mistakes)
        if weight[subset].any()
    )
    return weight / weight_of_one_row


def _in_whole_rows(curve: RiskCurve) -> RiskCurve:
    """Round answers down and mistakes up, and keep the lowest confidence for each answer count."""
    answered = np.floor(curve.answered + 1e-6).astype(np.int64)
    mistakes = np.minimum(np.ceil(curve.mistakes - 1e-6).astype(np.int64), answered)
    is_last = np.append(np.diff(answered) > 0, True)
    return RiskCurve(curve.confidence[is_last], answered[is_last], mistakes[is_last])


@dataclass(frozen=True)
class CalibrationStatistics:
    """The statistics of a calibration set, as a run saves them. Only this class reads the keys.

    Which `tensors` there are depends on the kind of predictions:

    - Any classifier: "confidence", "answered" and "mistakes", which are a `RiskCurve`.
    - Class probabilities and regression: the sorted conformal "scores".
    - Class probabilities, optionally: "class_scores", "class_sizes" and the class "prior".
    - Regression, optionally: the target's "bounds", and the fields of `Bands` under "bands".
    - Two classes or multi-label, optionally: `RateCurve`s, under prefixes such as "recall.1.0",
      which is the first curve of the recall of class 1.
    """

    tensors: Tensors

    @classmethod
    def fit(cls, rows: Predictions, by_class: bool = True, bounds: Bounds | None = None) -> Self:
        """Collect the statistics from labelled, calibrated predictions.

        Args:
            rows: The calibration set.
            by_class: Whether to keep each class's scores and frequency too.
            bounds: A regression's bounds. By default they are inferred from these rows.
        """
        tensors: Tensors = {}
        if isinstance(rows, Gaussians):
            bounds = bounds or Bounds.of(rows.y)
            tensors["bounds"] = np.array(bounds)
            tensors |= add_prefix("bands", Bands.fit(rows, bounds)._asdict())
        if isinstance(rows, Probabilities | Gaussians):
            tensors["scores"] = conformal_scores(rows)
        if isinstance(rows, Probabilities) and by_class:
            tensors["class_scores"], tensors["class_sizes"] = class_scores(rows)
            class_weight = np.bincount(rows.y, rows.weight, len(rows.classes))
            tensors["prior"] = class_weight / rows.total_weight
        if isinstance(rows, TopLabels):  # This includes its subclass `Probabilities`.
            tensors |= _in_whole_rows(risk_curve(rows.events()))._asdict()
        return cls(tensors)

    def with_rate_curves(self, index: int, rankings: Sequence[RankedRows]) -> Self:
        """Return a copy with a class's recall and precision curves, one for each ranking."""
        tensors = dict(self.tensors)
        for number, ranked in enumerate(rankings):
            tensors |= add_prefix(f"recall.{index}.{number}", ranked.recall_curve().dump())
            tensors |= add_prefix(f"precision.{index}.{number}", ranked.precision_curve().dump())
        return replace(self, tensors=tensors)

    def rate_curves(self, rate: str, index: int) -> list[RateCurve]:
        """Return the curves that were kept of a class's "recall" or "precision", if any."""
        tensors = strip_prefix(f"{rate}.{index}", self.tensors)
        numbers = sorted({name.partition(".")[0] for name in tensors})
        return [RateCurve.restore(strip_prefix(number, tensors)) for number in numbers]

    @property
    def has_risk_curve(self) -> bool:
        """Whether `abstention` can be called."""
        return "confidence" in self.tensors

    @property
    def has_conformal_scores(self) -> bool:
        """Whether `conformal` can be called."""
        return "scores" in self.tensors

    @property
    def bounds(self) -> Bounds:
        """A regression's bounds, which are infinite if none were kept."""
        return Bounds(*map(float, self.tensors.get("bounds", ())))

    @property
    def bands(self) -> Bands | None:
        """A regression's scores by band of the predicted mean, if they were kept."""
        tensors = strip_prefix("bands", self.tensors)
        return Bands(**tensors) if tensors else None

    def abstention(self, error_rate: float) -> float | None:
        """Return the least confidence at which at most `error_rate` of the answers are wrong.

        Return None if no confidence can be shown to be that safe.
        """
        curve = RiskCurve(*(self.tensors[name] for name in RiskCurve._fields))
        index = _learn_then_test(curve, error_rate)
        return None if index is None else float(curve.confidence[index])

    def abstention_or_warn(self, error_rate: float) -> float | None:
        """Return `abstention`, and warn if no confidence is safe enough to answer."""
        min_confidence = self.abstention(error_rate)
        if min_confidence is None:
            warn(
                f"No row can be answered at an error rate of {error_rate:g}: the calibration "
                "rows are too few, or too often wrong, to show that any confidence is that safe. "
                "Every row is marked to abstain."
            )
        return min_confidence

    def conformal(self, level: float) -> float:
        """Return the conformal threshold for a level."""
        if not self.has_conformal_scores:
            raise CalmixError(
                f"{option('level')} needs a probability for every class, but this run has only "
                "the top label's confidence. Calibrate on the probabilities of all classes."
            )
        return conformal_threshold(self.tensors["scores"], level)

    def conformal_by_class(self, level: float, classes: list[str]) -> Array:
        """Return each class's own conformal threshold for a level."""
        scores = self._required_tensor("class_scores", option_name="per_class")
        return class_thresholds(scores, self.tensors["class_sizes"], level, classes)

    def coverage_by_class(self, threshold: Array | float) -> Array | None:
        """Return the fraction of each class's calibration rows whose set holds that class.

        It is NaN for a class with no rows. Return None if no scores were kept by class.
        """
        sizes = self.tensors.get("class_sizes")
        if sizes is None:
            return None
        n_classes = len(sizes)
        y = np.arange(n_classes).repeat(sizes)
        is_covered = self.tensors["class_scores"] <= np.broadcast_to(threshold, n_classes)[y]
        n_covered = np.bincount(y, is_covered, n_classes)
        return np.divide(n_covered, sizes, out=np.full(n_classes, np.nan), where=sizes > 0)

    def prior(self) -> Array:
        """Return each class's frequency in the calibration set."""
        return self._required_tensor("prior", option_name="prevalence")

    def intervals(self, rows: Gaussians, level: float) -> tuple[Array, Array]:
        """Return the low and high end of each row's prediction interval.

        They are symmetric if no bands were kept, or too few rows to tell the two sides apart.
        """
        bands = self.bands
        bounds = self.bounds
        ends = bands.intervals(rows, bounds, level) if bands else None
        if ends is not None:
            return ends
        half_width = self.conformal(level) * rows.std
        return (rows.mean - half_width).clip(*bounds), (rows.mean + half_width).clip(*bounds)

    def with_intervals(self, rows: Gaussians, level: float) -> Gaussians:
        """Return a regression's predictions with their `intervals`."""
        low, high = self.intervals(rows, level)
        return replace(rows, low=low, high=high, level=level)

    def _required_tensor(self, key: str, option_name: str) -> Array:
        """Return an optional tensor, or raise an error that names the option that needs it."""
        if key not in self.tensors:
            raise CalmixError(
                f"{option(option_name)} needs the classes of the calibration set, which this run "
                "does not keep. Fit it again with calmix's train or calibrate."
            )
        return self.tensors[key]


def _learn_then_test(curve: RiskCurve, error_rate: float) -> int | None:
    """Return the last point on the curve whose error rate is shown to be within `error_rate`.

    Each candidate threshold gets an exact binomial test.
    """
    from scipy.special import bdtr

    if not curve.answered[-1]:
        return None
    grid = spaced_candidates(curve.answered, 1 - error_rate, _STEPS_BETWEEN_STARTS)
    candidates = np.unique(grid)
    is_start = np.isin(candidates, grid[::_STEPS_BETWEEN_STARTS])
    p_values = bdtr(curve.mistakes[candidates], curve.answered[candidates], error_rate)
    passing = candidates[passed_tests(p_values, is_start)]
    return int(passing[-1]) if len(passing) else None

"""Refusing a log whose labels arrive sooner for one outcome than for another.

If defaults are known at once and repayments only after a year, the newest labelled rows are all
defaults, and a perfect model looks wrong. A real error in the newest rows looks much the same. The
difference is in *which* rows have a label. Where labels arrive by their outcome, the labelled rows
also have higher predicted risks than the unlabelled rows of the same time. Where they arrive at
random, they do not.

The check looks at every *tail* of the log: the rows from some time on. It takes the one whose
labels are most clearly beyond the tolerances, among those that have fewer labels than the earlier
rows or only one outcome. The log is refused if that tail's labelled rows have the unusual
predictions that late labels would give them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from calmix._audit.monitor.blocks import time_blocks
from calmix._audit.search.class_sums import binary_class
from calmix._audit.tolerances import Tolerances
from calmix._data.clusters import design_effect
from calmix._data.log import Log, format_time
from calmix._data.predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option

# A longer log is thinned to about this many rows, and only so many classes are checked one by one.
_MAX_ROWS = 1_000_000
_MAX_CLASSES = 20

# Labelled and unlabelled rows are compared within blocks, so that a trend in the predictions cannot
# pass for a difference between them. A block has at least this many rows, and this fraction of all.
_MIN_BLOCK_ROWS = 20
_MIN_BLOCK_FRACTION = 0.0005

# The standard errors by which a tail's labels must exceed the tolerances. An alarm needs more.
_MIN_ERROR_Z = 3
# The standard errors by which its labelled rows' predictions must differ: 1% by chance.
_MIN_GAP_Z = 2.33
# The same for calling a whole stretch of labels selective: 0.05% by chance for each outcome.
_MIN_SELECTION_Z = 3.5

_ROUNDING_ERROR = 1e-9

# A tail has only one outcome if that has this fraction of its labels.
_ONE_OUTCOME_FRACTION = 0.98

# The suggested delay begins where the fraction of unlabelled rows has made this much of its rise.
_RISE_FRACTION = 0.1


@dataclass(frozen=True)
class _Forecasts:
    """Each row's outcome, its predicted mean and variance, and its tolerated error."""

    outcome: Array
    mean: Array
    variance: Array
    tolerance: Array
    is_binary: bool


@dataclass(frozen=True)
class _Sums:
    """Weighted sums, with an entry for each block or for each tail.

    Attributes:
        rows: The weight of all rows.
        mean: The sum of their predictions.
        spread: The sum of the squared deviations of the predictions from their block's mean.
        variance: The sum of the predicted variances of their outcomes.
        labelled: The weight of the labelled rows.
        outcome: The sum of their outcomes.
        error: The sum of their outcomes minus their predictions.
        tolerance: The sum of the errors that are tolerated in them.
        expected_noise: The variance of `error` if the model is right.
        observed_noise: The variance of `error` as the squared errors show it.
        gap: The sum of the deviations of the labelled rows' predictions from their block's mean.
        gap_noise: The variance of `gap` if rows are labelled at random.
    """

    rows: Array
    mean: Array
    spread: Array
    variance: Array
    labelled: Array
    outcome: Array
    error: Array
    tolerance: Array
    expected_noise: Array
    observed_noise: Array
    gap: Array
    gap_noise: Array

    @classmethod
    def by_block(cls, forecasts: _Forecasts, rows: Predictions, starts: Array) -> Self:
        """Sum the blocks that begin at these rows."""
        weight = rows.weigh(np.ones(len(rows)))
        is_labelled = rows.is_labelled()
        sizes = np.diff(starts, append=len(rows))

        def total(values: Array) -> Array:
            return np.add.reduceat(weight * values, starts)

        block_weight = np.add.reduceat(weight, starts)

        def deviation(values: Array) -> Array:
            return values - np.repeat(_ratio(total(values), block_weight), sizes)

        errors = np.where(is_labelled, forecasts.outcome - forecasts.mean, 0)
        mean_deviation = deviation(forecasts.mean)
        inflation = 1.0
        if rows.cluster is not None:
            centred = weight * is_labelled * (errors - errors[is_labelled].mean())
            inflation = max(1, design_effect(rows.cluster, centred))
        return cls(
            rows=block_weight,
            mean=total(forecasts.mean),
            spread=total(mean_deviation**2),
            variance=total(forecasts.variance),
            labelled=total(is_labelled),
            outcome=total(np.where(is_labelled, forecasts.outcome, 0)),
            error=total(errors),
            tolerance=total(is_labelled * forecasts.tolerance),
            expected_noise=inflation * total(weight * is_labelled * forecasts.variance),
            observed_noise=inflation * total(weight * errors**2),
            gap=total(is_labelled * mean_deviation),
            gap_noise=inflation * total(weight * (deviation(is_labelled) * mean_deviation) ** 2),
        )

    def tails(self) -> "_Sums":
        """Return, for each block, the sums of it and all later blocks."""
        return _Sums(*(np.cumsum(getattr(self, f.name)[::-1])[::-1] for f in fields(self)))

    def heads(self) -> "_Sums":
        """Return, for each block, the sums of all earlier blocks."""
        return _Sums(*(np.append(0, np.cumsum(getattr(self, f.name))[:-1]) for f in fields(self)))

    @property
    def labelled_fraction(self) -> Array:
        """The fraction of the rows that have a label."""
        return _ratio(self.labelled, self.rows)

    @property
    def mean_gap(self) -> Array:
        """The mean prediction of the labelled rows, minus that of all rows of the same time."""
        return _ratio(self.gap, self.labelled)

    @property
    def mean_gap_variance(self) -> Array:
        """The variance of `mean_gap` if rows are labelled at random."""
        return _ratio(self.gap_noise, self.labelled**2)

    @property
    def mean_gap_if_late(self) -> Array:
        """The `mean_gap` of a calibrated model whose labels arrive by their outcome.

        That moves the labelled rows' mean outcome, and their mean prediction follows with the slope
        of the prediction on the outcome: Var(prediction) / Var(outcome).
        """
        moved = _ratio(self.outcome, self.labelled) - _ratio(self.mean, self.rows)
        return moved * _ratio(self.spread, self.spread + self.variance)


def check_label_arrival(log: Log, tolerances: Tolerances) -> None:
    """Raise an error if labels arrive by their outcome, among the rows whose labels are due."""
    if log.label_delay == 0:  # The user says that they do not.
        return
    due = slice(0, log.n_due, 1 + log.n_due // _MAX_ROWS)
    rows = log.rows[due]
    times = log.time[due]
    is_labelled = rows.is_labelled()
    if is_labelled.all() or not is_labelled.any():
        return
    starts = _block_starts(times)
    for forecasts in _forecasts(rows, tolerances):
        blocks = _Sums.by_block(forecasts, rows, starts)
        tail = _find_biased_tail(blocks, forecasts.is_binary)
        if tail is not None:
            first_late_row = starts[_first_block_with_late_labels(blocks, tail)]
            raise _late_labels_error(log, float(times[first_late_row]))


def are_labelled_at_random(rows: Predictions, times: Array, tolerances: Tolerances) -> bool:
    """Return whether the labelled rows' predictions are like those of all rows of the same time."""
    is_labelled = rows.is_labelled()
    if is_labelled.all() or not is_labelled.any():
        return True
    starts = _block_starts(times)
    for forecasts in _forecasts(rows, tolerances):
        blocks = _Sums.by_block(forecasts, rows, starts)
        noise = math.sqrt(blocks.gap_noise.sum())
        if abs(blocks.gap.sum()) > _MIN_SELECTION_Z * noise + _ROUNDING_ERROR:
            return False
    return True


def _block_starts(times: Array) -> Array:
    """Return the first row of each block, within which rows are compared."""
    block_rows = max(_MIN_BLOCK_ROWS, int(_MIN_BLOCK_FRACTION * len(times)))
    return np.array([block.start for block in time_blocks(times, block_rows)])


def _forecasts(rows: Predictions, tolerances: Tolerances) -> Iterator[_Forecasts]:
    """Yield the outcomes by which labels could arrive: a target, a class, or being right."""
    if isinstance(rows, Gaussians):
        bias = tolerances.bias if math.isfinite(tolerances.bias) else 0
        yield _Forecasts(rows.y, rows.mean, rows.std**2, bias * rows.std, is_binary=False)
        return
    assert isinstance(rows, TopLabels)
    events = [binary_class(rows)]  # None stands for the event that the prediction is right.
    if isinstance(rows, Probabilities) and events == [None] and len(rows.classes) <= _MAX_CLASSES:
        events += range(len(rows.classes))
    for event in events:
        forecasts = rows.events(event)
        probability = forecasts.probability.astype(float)
        variance = probability * (1 - probability)
        tolerance = np.minimum(math.log(tolerances.factor) * variance, tolerances.gap)
        yield _Forecasts(forecasts.y, probability, variance, tolerance, is_binary=True)


def _find_biased_tail(blocks: _Sums, is_binary: bool) -> int | None:
    """Return the first block of a tail whose labels have arrived by their outcome, if any."""
    tails = blocks.tails()
    heads = blocks.heads()
    noise = np.sqrt(np.maximum(tails.expected_noise, tails.observed_noise))
    error_z = _ratio(np.abs(tails.error) - tails.tolerance, noise)
    # The fraction of the labels that have the outcome of which there are too many.
    event_fraction = _ratio(tails.outcome, tails.labelled)
    surplus_fraction = np.where(tails.error > 0, event_fraction, 1 - event_fraction)
    has_one_outcome = is_binary & (surplus_fraction >= _ONE_OUTCOME_FRACTION)
    # The unlabelled rows must be enough to make up the outcome that is lacking.
    has_one_outcome &= tails.rows - tails.labelled >= np.abs(tails.error) / 2
    is_candidate = has_one_outcome | (tails.labelled_fraction < heads.labelled_fraction)
    tail = int(np.where(is_candidate, error_z, -np.inf).argmax())
    if not is_candidate[tail] or error_z[tail] < _MIN_ERROR_Z:
        return None

    sign = np.sign(tails.error[tail])
    gap = sign * tails.mean_gap[tail]
    gap_if_late = sign * tails.mean_gap_if_late[tail]
    if has_one_outcome[tail]:  # This is evidence enough, unless the predictions contradict it.
        return tail if gap >= gap_if_late / 2 - _ROUNDING_ERROR else None
    # Labels may always have been sought for high predictions, so compare with the earlier rows.
    gap -= sign * heads.mean_gap[tail]
    gap_if_late -= sign * heads.mean_gap_if_late[tail]
    gap_noise = math.sqrt(tails.mean_gap_variance[tail] + heads.mean_gap_variance[tail])
    return tail if gap > max(gap_if_late / 2, _MIN_GAP_Z * gap_noise) else None


def _first_block_with_late_labels(blocks: _Sums, tail: int) -> int:
    """Return the block at which the unlabelled rows begin to rise, at or before a biased tail."""
    if tail == 0:
        return 0
    earliest = slice(0, 1 + tail // 2)
    usual_fraction = _ratio(blocks.labelled[earliest].sum(), blocks.rows[earliest].sum())
    tails = blocks.tails()
    threshold = usual_fraction - _RISE_FRACTION * (usual_fraction - tails.labelled_fraction[tail])
    missing_labels = threshold * tails.rows - tails.labelled
    return int(missing_labels[: tail + 1].argmax())


def _late_labels_error(log: Log, since: float) -> CalmixError:
    """Return the error for labels that have arrived by their outcome since some time."""
    age = (log.time[-1] - since) / log.delay_unit
    delay = math.floor(age) + 1 if log.is_dated or age >= 1 else float(f"{age:.2g}")
    unit = "in days" if log.is_dated else "in the unit of the times"
    start = str(format_time(since, log.is_dated)).partition("T")[0]
    return CalmixError(
        f"From about {start} on, labels seem to arrive sooner for one outcome than for another, "
        "so the labelled rows do not represent the others, and an alarm could be false. Give the "
        f"longest time that a label takes to arrive, {unit}, and newer rows will not be judged "
        f"yet. The log suggests at least {option('label_delay', delay)}. If the outcome has no "
        f"effect on when a label arrives, pass {option('label_delay', 0)}."
    )


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)

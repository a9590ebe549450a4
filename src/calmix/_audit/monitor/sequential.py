"""Running the monitor's sequential test on a log of a deployed model's labelled predictions.

The null hypothesis is that the model's calibration error is within the tolerances, which are the
largest errors that the user accepts. The *evidence* against it (detector.py) is an e-value: an
average of likelihood ratios, one for each alternative hypothesis and each row at which it may have
begun. Under the null, the chance that it ever reaches `ALARM_THRESHOLD` (20) is at most 1 in 20,
however often it is looked at.

It is evaluated at checkpoints as rows arrive. The first to reach the threshold raises an alarm, and
this module then works out which error caused it, and since when. With groups, the evidence is a
weighted sum over the test of all rows and that of each group (groups.py).
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from calmix._audit.findings import Direction, Group, Kind
from calmix._audit.monitor.blocks import for_metrics
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._audit.monitor.classifier_alternatives import classifier_alternatives
from calmix._audit.monitor.clusters import Clustering
from calmix._audit.monitor.detector import ALARM_THRESHOLD, Detection, ErrorType, detect
from calmix._audit.monitor.groups import select_group, weighted_tests
from calmix._audit.monitor.regression_alternatives import regression_alternatives
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Gaussians, Predictions, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts

# A wrong calibration slope is reported as over- or underconfidence if the mean confidence differs
# from the accuracy by more than this many standard errors: about the usual 5% significance level.
_SIGNIFICANT_Z = 2

# The cause of an alarm is judged on a sample of at most this many rows, which bounds the memory.
_MAX_ROOT_CAUSE_ROWS = 1_000_000

# A regression's standardized errors are capped at this, so that their squares cannot overflow.
_MAX_STANDARDIZED_ERROR = 1e6


@dataclass(frozen=True, kw_only=True)
class Trigger:
    """The error that raised an alarm.

    Attributes:
        error_type: The type of the error.
        group: The group that has it, or None for all the rows.
        rows: The positions, among that group's rows, from its likely start up to the alarm.
        time: The time of the alarm.
    """

    error_type: ErrorType
    group: Group | None
    rows: slice
    time: float


@dataclass(frozen=True)
class SequentialResult:
    """The result of the sequential test on a log.

    Attributes:
        times: The time of each checkpoint.
        log_evidence: The logarithm of the evidence at each checkpoint.
        trigger: The cause of the first alarm, or None if the evidence never reached the threshold.
        failing: The groups whose evidence was at some time enough for an alarm by itself. None
            stands for all the rows.
    """

    times: Array
    log_evidence: Array
    trigger: Trigger | None
    failing: list[Group | None]


@dataclass(frozen=True)
class _GroupEvidence:
    """The weighted evidence of one group, or of all rows, at each of its own checkpoints."""

    group: Group | None
    times: Array
    log_evidence: Array

    def at(self, times: Array) -> Array:
        """Return the latest evidence by each time. There is none before the group's first row."""
        n_checkpoints = np.searchsorted(self.times, times, "right")
        return np.append(-np.inf, self.log_evidence)[n_checkpoints]


def run_sequential_test(
    rows: Predictions, times: Array, tolerances: Tolerances
) -> SequentialResult:
    """Test labelled rows, whose `times` are in ascending order, and each of their groups."""
    tests = []
    for test in weighted_tests(rows.group, times):
        group_rows, group_times = select_group(rows, times, test.group)
        checkpoints = Checkpoints.from_times(group_times, is_group=test.group is not None)
        log_evidence = _detect_errors(group_rows, checkpoints, tolerances).log_evidence
        checkpoint_times = group_times[checkpoints.rows_seen - 1]  # the time of each one's last row
        weighted = log_evidence + np.log(test.weight)
        tests.append(_GroupEvidence(test.group, checkpoint_times, weighted))
        del group_rows, group_times  # A large group's copy must not outlive its test.

    checkpoint_times = tests[0].times  # those of all the rows
    evidence_by_test = (test.at(checkpoint_times) for test in tests)
    log_evidence = reduce(np.logaddexp, evidence_by_test)
    is_over_threshold = log_evidence >= np.log(ALARM_THRESHOLD)
    if not is_over_threshold.any():
        return SequentialResult(checkpoint_times, log_evidence, trigger=None, failing=[])
    alarm_time = checkpoint_times[is_over_threshold.argmax()]
    strongest = max(tests, key=lambda test: float(test.at(alarm_time)))
    trigger = _find_trigger(rows, times, strongest.group, float(alarm_time), tolerances)
    failing = [
        test.group
        for test in tests
        if test is strongest or test.log_evidence.max() >= np.log(ALARM_THRESHOLD)
    ]
    return SequentialResult(checkpoint_times, log_evidence, trigger, failing)


def _find_trigger(
    rows: Predictions, times: Array, group: Group | None, alarm_time: float, tolerances: Tolerances
) -> Trigger:
    """Find the error in a group that explains an alarm.

    The test is run again on the rows up to the alarm only, so that the reported error and its start
    do not change as later rows arrive.
    """
    stop = int(np.searchsorted(times, alarm_time, "right"))
    rows, times = select_group(rows[:stop], times[:stop], group)
    checkpoints = Checkpoints.from_times(times, is_group=group is not None)
    detection = _detect_errors(rows, checkpoints, tolerances)
    affected = slice(detection.change_point, checkpoints.total_rows)
    error_type = _root_cause(detection.error_type, rows[affected], tolerances)
    return Trigger(error_type=error_type, group=group, rows=affected, time=alarm_time)


def _detect_errors(
    rows: Predictions, checkpoints: Checkpoints, tolerances: Tolerances
) -> Detection:
    """Run the detector on the rows up to the last checkpoint. Later rows are ignored."""
    rows = rows[: checkpoints.total_rows]
    clustering = None if rows.cluster is None else Clustering(rows, checkpoints)
    # There is one alternative hypothesis for each kind, direction and size of error.
    if isinstance(rows, Gaussians):  # a regression
        alternatives = regression_alternatives(rows, checkpoints, clustering, tolerances)
    else:
        assert isinstance(rows, TopLabels)
        alternatives = classifier_alternatives(rows, checkpoints, clustering, tolerances)
    return detect(alternatives, checkpoints)


def _root_cause(detected: ErrorType, rows: Predictions, tolerances: Tolerances) -> ErrorType:
    """Return the detected error, or a simpler error that would have caused it.

    One error can show as another: biased means also make intervals miss their targets. The alarm
    should name the error that the user has to correct.
    """
    rows = for_metrics(rows, _MAX_ROOT_CAUSE_ROWS)
    if isinstance(rows, Gaussians):
        return _regression_root_cause(detected, rows, tolerances)
    assert isinstance(rows, TopLabels)
    return _classifier_root_cause(detected, rows)


def _regression_root_cause(
    detected: ErrorType, rows: Gaussians, tolerances: Tolerances
) -> ErrorType:
    """Blame a biased mean for intervals that cover too few targets, if it is the main cause."""
    is_undercoverage = detected == ErrorType(Kind.COVERAGE, Direction.TOO_NARROW)
    # If a model gave only intervals, `rows` holds a mean and std that are implied by their ends.
    # The model made no claim about that mean, so it cannot be blamed.
    has_only_intervals = rows.implied
    if not is_undercoverage or has_only_intervals:
        return detected
    # z is (target − mean) / std, so the mean of z² should be 1. It exceeds 1 by
    # bias² + (variance − 1), and the larger of these two terms is taken as the cause.
    z = rows.z.clip(-_MAX_STANDARDIZED_ERROR, _MAX_STANDARDIZED_ERROR)
    bias = rows.average(z)
    excess_variance = rows.average((z - bias) ** 2) - 1
    if abs(bias) > tolerances.bias and bias**2 > excess_variance:
        return ErrorType(Kind.BIAS, _direction(bias))
    return detected


def _classifier_root_cause(detected: ErrorType, rows: TopLabels) -> ErrorType:
    """Blame significant over- or underconfidence for a wrong calibration slope."""
    # `CLASS_CURVE` is a wrong calibration slope. Without a class, it is that of the confidence.
    is_slope_of_confidence = detected.kind is Kind.CLASS_CURVE and detected.class_index is None
    if not is_slope_of_confidence:
        return detected
    z_score = _accuracy_z_score(rows)
    if abs(z_score) > _SIGNIFICANT_Z:
        return ErrorType(Kind.CONFIDENCE, _direction(z_score))
    return detected


def _accuracy_z_score(rows: TopLabels) -> float:
    """Return the accuracy minus the mean confidence, in standard errors."""
    events = rows.events()  # The event is "the prediction is correct", forecast by the confidence.
    totals = Counts.of(events)[0]  # `Counts` sums by bin. No bins are given, so there is only one.
    return float(totals.z)


def _direction(observed_minus_predicted: float) -> Direction:
    """Return whether the predictions are too low or too high."""
    return Direction.TOO_LOW if observed_minus_predicted > 0 else Direction.TOO_HIGH

"""The calibration errors that the monitor tests a regression for, each with its likelihood ratios.

The monitor's sequential test (detector.py) averages the likelihood ratios of many alternative
hypotheses. Each alternative is one error beyond the tolerances, which are the largest errors that
the user accepts. A regression can have two kinds of error, each in two directions:

- Coverage: its 90% intervals contain more or fewer than 90% of the targets. This is tested as a
  shift of the log odds that a target is covered (shifts.py).
- Bias: its predicted mean is too high or too low, measured in predicted standard deviations (stds).

Each alternative has a prior weight, and the weights sum to 1. They affect how soon each error is
detected, but not the false-alarm rate.

`rows` holds each row's target, and its predicted mean, std and interval, in order of time.
"""

from collections.abc import Iterator

import numpy as np

from calmix._audit.findings import Direction, Kind
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._audit.monitor.clusters import Clustering
from calmix._audit.monitor.detector import Alternative, ErrorType
from calmix._audit.monitor.outcomes import Outcomes
from calmix._audit.monitor.shifts import SHIFT_SIZES, tolerated_shift
from calmix._audit.monitor.weights import RelativeWeights
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import BinaryForecasts, Gaussians

# The stakes λ of the bets in `_bias_alternatives`. A larger stake suits a larger bias.
_BIAS_STAKES = (0.03, 0.1, 0.3)

# The cap on a row's excess error, in stds. It keeps every payoff above 0, since 0.3 × 3 < 1.
_MAX_EXCESS_ERROR = 3.0


def regression_alternatives(
    rows: Gaussians, checkpoints: Checkpoints, clustering: Clustering | None, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Yield the alternatives that the intervals have the wrong coverage, or the mean is biased."""
    has_only_intervals = rows.implied  # The model then made no claim about the mean.
    # Each type of error has the same weight: two directions for the coverage, two for the bias.
    weight = 1 / 2 if has_only_intervals else 1 / 4
    for sign in (-1, 1):  # the sign of the observed value minus the predicted one
        yield from _coverage_alternatives(rows, checkpoints, clustering, sign, weight, tolerances)
        if not has_only_intervals:
            yield from _bias_alternatives(rows, checkpoints, clustering, sign, weight, tolerances)


def _coverage_alternatives(
    rows: Gaussians,
    checkpoints: Checkpoints,
    clustering: Clustering | None,
    sign: int,
    total_weight: float,
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that the intervals hold too few targets (`sign` −1) or too many."""
    direction = Direction.TOO_NARROW if sign < 0 else Direction.TOO_WIDE
    nominal_coverage = np.array(rows.level, np.float32)
    # A target exactly on an interval's end counts in the model's favour: as covered when testing
    # for too narrow intervals, and as not covered when testing for too wide ones.
    includes_ends = direction is Direction.TOO_NARROW
    forecasts = BinaryForecasts(
        y=rows.inside(ends=includes_ends),
        probability=nominal_coverage,
        weight=rows.weight,
    )
    outcomes = Outcomes(forecasts, checkpoints, clustering)
    null_shift = tolerated_shift(nominal_coverage, sign, tolerances)
    error_type = ErrorType(Kind.COVERAGE, direction)
    for size in SHIFT_SIZES:
        shift = null_shift + sign * size.extra_shift
        log_ratios = outcomes.log_ratios(shift, null_shift)
        yield Alternative(error_type, total_weight * size.weight, log_ratios)


def _bias_alternatives(
    rows: Gaussians,
    checkpoints: Checkpoints,
    clustering: Clustering | None,
    sign: int,
    total_weight: float,
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that the predicted mean is too high (`sign` −1) or too low.

    The noise's distribution is unknown, so this is testing by betting. A row's *excess error* is
    its error in this direction, in stds, minus the tolerated bias. A bet on it pays 1 + λ × excess.
    If the mean excess is at most 0, so that the mean payoff is at most 1, the payoff can stand in
    for a likelihood ratio. The excess is capped, which can move its mean if the noise is skewed.
    """
    direction = Direction.TOO_HIGH if sign < 0 else Direction.TOO_LOW
    error_in_stds = sign * rows.z  # z is (target − mean) / std.
    excess_error = (error_in_stds - tolerances.bias).clip(-_MAX_EXCESS_ERROR, _MAX_EXCESS_ERROR)
    excess_error = excess_error.astype(np.float32)
    del error_in_stds  # It is as long as the log.
    design_effect = None if clustering is None else clustering.design_effects(excess_error)
    sampling = None
    if rows.weight is not None:
        sampling = RelativeWeights.of(rows.weight, np.zeros(len(rows), bool), checkpoints)

    weight = total_weight / len(_BIAS_STAKES)
    for stake in _BIAS_STAKES:
        if sampling is None:
            log_payoffs = np.log1p(stake * excess_error)
        else:
            log_payoffs = sampling.log_payoffs(stake * excess_error, stake * _MAX_EXCESS_ERROR)
        if design_effect is not None:
            log_payoffs /= design_effect
        yield Alternative(ErrorType(Kind.BIAS, direction), weight, log_payoffs)

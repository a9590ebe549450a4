"""The tolerances: how large a calibration error must be to matter.

An audit calls a model calibrated only if its confidence intervals lie within the tolerances. An
error that may exceed one is called material.

By default, a classifier's observed rate may differ from the predicted one by a `gap` of 0.05, and
by a `factor` of 1.25. The factor matters for rare events: 2% against a predicted 1% is within the
gap, but is twice as many events. A regression (`Gaussians`) has a `gap` for the coverage of its
intervals, and a `bias` for its mean error. A user overrides these as {"gap": 0.02} or "gap=0.02".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from calmix._data.predictions import Gaussians, Predictions
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix._utils.options import KeyValueOptions, as_strings
from calmix._utils.validation import check_choice

# The defaults are judgement calls. Smaller ones need more rows before a model can be confirmed.
DEFAULT_GAP = 0.05
DEFAULT_FACTOR = 1.25
DEFAULT_BIAS = 0.2


@dataclass(frozen=True, kw_only=True)
class Tolerances:
    """The largest errors that are not material. One that does not apply is infinite.

    Attributes:
        gap: The difference between a predicted and an observed rate or coverage.
        factor: The ratio between an expected and an observed count.
        bias: A regression's mean error, in predicted standard deviations.
    """

    gap: float = math.inf
    factor: float = math.inf
    bias: float = math.inf


class _Limits(NamedTuple):
    """The open interval in which a tolerance must lie, and how an error message describes it."""

    low: float
    high: float
    requirement: str


_LIMITS = {
    "gap": _Limits(0, 1, "a fraction between 0 and 1. Write 5 points as 0.05"),
    "factor": _Limits(1, math.inf, "a finite number above 1. Write 25% as 1.25"),
    "bias": _Limits(0, math.inf, "a finite number of predicted stds, above 0"),
}


def tolerances_for(rows: Predictions, overrides: KeyValueOptions = None) -> Tolerances:
    """Return the tolerances for these predictions: the caller's own, and otherwise the defaults."""
    chosen = parse_tolerances(overrides, rows.task)
    if not isinstance(rows, Gaussians):
        return replace(Tolerances(gap=DEFAULT_GAP, factor=DEFAULT_FACTOR), **chosen)
    # The default gap is at most half the fraction of targets that the intervals should miss. For
    # intervals with a nominal coverage (`level`) of 95% it is 0.025, because a gap of 0.05 would
    # accept twice as many misses as they claim.
    half_miss_rate = round((1 - rows.level) / 2, 12)  # rounding removes floating-point error
    gap = min(DEFAULT_GAP, half_miss_rate)
    tolerances = replace(Tolerances(gap=gap, bias=DEFAULT_BIAS), **chosen)
    has_only_intervals = rows.implied  # The model then made no claim about the mean.
    if has_only_intervals:
        if "bias" in chosen:
            warn(
                "The tolerance 'bias' is ignored, because the bias of intervals alone is not "
                "tested. To test it, give each row's predicted mean and standard deviation too."
            )
        return replace(tolerances, bias=math.inf)
    return tolerances


def parse_tolerances(overrides: KeyValueOptions, task: str | None = None) -> dict[str, float]:
    """Check and return the tolerances that the caller set, in a dict or as KEY=VALUE strings."""
    parsed = {}
    for key, value in _key_value_pairs(overrides):
        if value is not None:
            name = str(key).strip()
            parsed[name] = _parse_tolerance(name, value)
    # A regression has no counts of events, and a classifier has no mean error.
    inapplicable = "factor" if task == "regression" else "bias"
    if task and inapplicable in parsed:
        raise CalmixError(
            f"The tolerance {quote(inapplicable)} does not apply to {task}. "
            f"Take it out of {option('tolerances')}."
        )
    return parsed


def _key_value_pairs(overrides: KeyValueOptions) -> list[tuple[str, Any]]:
    """Turn {"gap": 0.02} or "gap=0.02" into a list of (key, value) pairs."""
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    pairs = []
    for text in as_strings(overrides):
        key, _, value = text.partition("=")
        pairs.append((key, value))
    return pairs


def _parse_tolerance(name: str, value: Any) -> float:
    """Return one tolerance as a number. Raise an error if it is unknown or out of range."""
    check_choice("tolerance", name, _LIMITS)
    limits = _LIMITS[name]
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan  # This fails the range check below.
    if not limits.low < number < limits.high:
        raise CalmixError(
            f"The tolerance {quote(name)} is {quote(value)}, and must be {limits.requirement}."
        )
    return number

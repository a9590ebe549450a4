"""Apply the length of follow-up to predicted risks, as the last step of `build_predictions`.

A risk by some *horizon*, such as five years, is judged against the events by that horizon. Rows
that left earlier without the event are *censored*, and the others are weighted to stand for them
(inverse probability of censoring weighting). `FollowUp` computes them, and has these masks:

    event      the event was seen, at any time
    outcome    it came by the horizon
    late       it came after the horizon
    ruled_out  a competing event came by the horizon
    censored   follow-up ended before the horizon, with no event of either kind
    reached    follow-up reached the horizon, with no event of either kind by then

Censoring may depend on a feature, a group or the risk itself. So each of these variables is cut
into *bands*, such as its deciles, and `FollowUp` may estimate the censoring within bands.
"""

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from calmix._data.bands import QUINTILES, Cuts
from calmix._data.covariates import ColumnKind, Covariate, Covariates
from calmix._data.follow_up import FollowUp
from calmix._data.predictions import Predictions, Probabilities
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.event import event_class
from calmix._utils.arrays import (
    Array,
    ArrayLike,
    as_array,
    as_floats,
    as_weights,
    check_elements,
    check_rows,
)
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote, quote_all
from calmix._utils.notes import warn

# Confusing two units of time changes a number by at least this factor, that of weeks and days.
_MIN_UNIT_RATIO = 7
# A horizon of 5 (years) beside times in days comes before nearly all events. That is suspected if
# the events by the horizon are under this fraction of all events, and of those predicted.
_MAX_EARLY_FRACTION = 1 / 4
# With fewer predicted events than this, observing so few of them could be chance.
_MIN_EXPECTED_EVENTS = 15
# A numeric feature is cut at these quantiles, to estimate the censoring in each band.
_DECILES = np.arange(1, 10) / 10
# The band of the rows in which the feature is missing.
_MISSING_BAND = len(_DECILES) + 1
# Why a date of entry into the study is not used as a feature, as messages put it.
_ENTRY_DATE_REASON = "it decides whether a row could be followed to the horizon"


def with_follow_up(predictions: Predictions, columns: PredictionColumns) -> Predictions:
    """Relabel the rows by whether the event came by the horizon, and weight them for censoring.

    Args:
        predictions: Risks, whose label says whether the event ended the follow-up.
        columns: The times, the horizon and the event that the user gave, if any, and the rows
            whose label was hidden because it is a competing event.
    """
    if columns.follow_up is None and columns.horizon is None:
        return predictions
    horizon = _check_horizon_option(columns.follow_up, columns.horizon)
    if not isinstance(predictions, Probabilities) or len(predictions.classes) != 2:
        raise CalmixError(
            f"{option('follow_up')} is for the risk of one event, and a label that says whether it "
            "occurred. Give one column of risks, and name any competing events with "
            f"{option('competing')}."
        )
    competing = columns.competing_rows
    is_competing = competing.mask if competing else np.zeros(len(predictions), bool)
    # This is the user's weight, or 1 without one, in the labelled rows. In the others it is 0.
    sampling_weight = predictions.weigh(predictions.is_labelled() | is_competing)
    is_used = sampling_weight > 0
    if not is_used.any():
        return predictions

    times = _check_times(columns.follow_up, is_used)
    is_event_named = columns.positive is not None
    event_index = event_class(predictions[is_used], times[is_used], is_named=is_event_named)
    follow_up = FollowUp(
        horizon=horizon,
        time=times,
        event=predictions.y == event_index,
        sampling_weight=sampling_weight / sampling_weight[is_used].mean(),
        bands=_censoring_bands(predictions, event_index),
        competing=is_competing if competing else None,
        competing_label=competing.label if competing else "",
    )
    used_follow_up = follow_up[is_used]
    _check_horizon_is_reached(used_follow_up)
    _check_horizon_is_not_early(used_follow_up, predictions.probs[is_used, event_index])

    # People who entered a study late cannot be followed to the horizon. So in the latest band of a
    # date of entry, no row could stand for the censored ones, and calibration cannot be judged.
    # A variable that behaves like this is given a single band, and is not used as a feature.
    entry_date_variables = used_follow_up.entry_dates()  # positions of columns in `bands`
    follow_up.bands[:, entry_date_variables] = 0
    used_follow_up.bands[:, entry_date_variables] = 0  # It has its own copy.
    features = _without_entry_dates(predictions.features, entry_date_variables)

    has_censoring = used_follow_up.censored.any()
    weight = _censoring_weights(used_follow_up, is_used) if has_censoring else predictions.weight
    # An event after the horizon counts as no event, and so does a competing one.
    no_event_index = 1 - event_index
    y = np.where(follow_up.late | is_competing, no_event_index, predictions.y)
    return replace(
        predictions,
        y=y,
        positive=event_index,
        weight=weight,
        features=features,
        follow_up=follow_up,
    )


def _censoring_weights(used_follow_up: FollowUp, is_used: Array) -> Array | None:
    """Return each row's weight for censoring, multiplied by the user's own weight."""
    weights = np.zeros(len(is_used))
    weights[is_used] = used_follow_up.weights()
    return as_weights(weights, len(is_used))


def _check_horizon_option(times: ArrayLike, horizon: object) -> float:
    if times is None or horizon is None:
        raise CalmixError(
            f"{option('follow_up')} and {option('horizon')} go together: how long each row was "
            "followed, and the time by which the risk is predicted. Give both, in one unit."
        )
    if not isinstance(horizon, Real) or not 0 < float(horizon) < math.inf:
        raise CalmixError(f"{option('horizon')} must be a number above 0, not {quote(horizon)}.")
    return float(horizon)


def _check_times(values: ArrayLike, is_used: Array) -> Array:
    """Return the checked lengths of follow-up, with 0 in the rows that are not used."""
    array = as_array(values, "follow_up")
    if array.dtype.kind == "M":  # datetime64
        raise CalmixError("follow_up holds dates. Give the time that passed, as a number.")
    if array.dtype.kind == "m":  # timedelta64
        days = array / np.timedelta64(1, "D")
        raise CalmixError(
            f"follow_up holds timedeltas, from {_short(np.nanmin(days))} to "
            f"{_short(np.nanmax(days))} days. Divide them by the unit of horizon."
        )
    times = as_floats(values, "follow_up")
    check_rows(times, "follow_up", len(is_used))
    is_valid = np.isfinite(times) & (times >= 0)
    remedy = "Give the time from the prediction to the event or the last contact: 0 or more."
    check_elements(is_valid | ~is_used, times, "The follow-up", remedy)
    return np.where(is_used, times, 0)


def _censoring_bands(predictions: Probabilities, event_index: int) -> Array:
    """Return each row's band in every variable that censoring might depend on, (n, variables).

    The variables are the features, then the groups, and last the predicted risk. To save memory,
    each band's number is one byte, so all categories after the 255th share one band.
    """
    bands = []
    if predictions.features:
        bands += [_feature_bands(feature) for feature in predictions.features.columns.values()]
    if predictions.group:
        bands += [codes for codes, _ in predictions.group.columns.values()]
    risk = predictions.probs[:, event_index]
    bands.append(Cuts.of(risk).at_quantiles(QUINTILES).index(risk))
    last_code = np.iinfo(np.uint8).max
    return np.column_stack([np.minimum(codes, last_code).astype(np.uint8) for codes in bands])


def _feature_bands(feature: Covariate) -> Array:
    """Return each row's category, or for a number its decile."""
    if feature.kind == ColumnKind.CATEGORY:
        return feature.values
    is_missing = np.isnan(feature.values)
    deciles = Cuts.of(feature.values[~is_missing]).at_quantiles(_DECILES)
    return np.where(is_missing, _MISSING_BAND, deciles.index(feature.values))


def _without_entry_dates(features: Covariates | None, positions: list[int]) -> Covariates | None:
    """Remove the features that are dates of entry, with a warning.

    `positions` are columns of `_censoring_bands`, whose first columns are the features, in order.
    """
    if features is None:
        return None
    dropped = [name for position, name in enumerate(features.columns) if position in positions]
    if not dropped:
        return features
    warn(f"Ignored as a feature, because {_ENTRY_DATE_REASON}: {quote_all(dropped, None)}.")
    return features.without(dropped, _ENTRY_DATE_REASON)


def _describe_times(follow_up: FollowUp) -> str:
    time = follow_up.time
    return (
        f"The follow-up runs from {_short(time.min())} to {_short(time.max())}, with a median of "
        f"{_short(np.median(time))}"
    )


def _short(number: float) -> str:
    """Format a number with four digits, or in full if it has more before the point."""
    return f"{number:.4g}" if number < 10_000 else f"{number:,.0f}"


def _check_horizon_is_reached(follow_up: FollowUp) -> None:
    """Raise an error if the horizon is too late, as one in days is for times in years."""
    # If nearly every row has had one event or another, `is_long_enough` accepts any horizon.
    units_seem_to_agree = follow_up.horizon < _MIN_UNIT_RATIO * follow_up.time.max()
    if follow_up.enough_reach_horizon() or (units_seem_to_agree and follow_up.is_long_enough()):
        return
    censored = plural(int(follow_up.censored.sum()), "censored row")
    raise CalmixError(
        f"Too few rows reach the horizon of {follow_up.horizon:g}: {follow_up.reached.sum():,} "
        f"without the event, to stand for {censored}. {_describe_times(follow_up)}. Check that "
        f"{option('horizon')} is in the same unit, or judge a risk by an earlier time."
    )


def _check_horizon_is_not_early(follow_up: FollowUp, risk: Array) -> None:
    """Raise an error if the horizon is too early, as one in years is for times in days.

    The sign of this is that few of the events come by the horizon. But that is also so for a 30-day
    risk in a study of ten years. The error therefore needs two more signs:

    - The longest follow-up is many times the horizon, as it would be in a smaller unit.
    - The events by the horizon are far fewer than the model predicts, or there are none.
    """
    n_early = int(follow_up.outcome.sum())  # events by the horizon
    n_events = int(follow_up.event.sum())  # events at any time
    if n_early >= _MAX_EARLY_FRACTION * n_events:
        return
    units_seem_to_agree = follow_up.time.max() < _MIN_UNIT_RATIO * follow_up.horizon
    if units_seem_to_agree:
        if not n_early:
            warn(
                f"All events came after the horizon of {follow_up.horizon:g}. "
                f"{_describe_times(follow_up)}: check that the two are in the same unit."
            )
        return
    expected = follow_up.sampling_weight @ risk
    # With depth=0, the censoring weights are estimated from all rows together, without bands.
    observed = follow_up.weights(depth=0) @ follow_up.outcome
    are_far_fewer = expected >= _MIN_EXPECTED_EVENTS and observed < _MAX_EARLY_FRACTION * expected
    if are_far_fewer or not n_early:
        raise CalmixError(
            f"Only {n_early:,} of {plural(n_events, 'event')} came by the horizon of "
            f"{follow_up.horizon:g}, where the model predicts {expected:,.0f}. "
            f"{_describe_times(follow_up)}. Give {option('horizon')} in the same unit, which is "
            "seconds for a column of durations. If the units do agree, end each longer follow-up "
            "at the horizon, with no event."
        )

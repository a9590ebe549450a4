"""Inverse probability of censoring weights, for outcomes that take time to occur.

The horizon is the time by which the risk is predicted. A row is censored if its follow-up ended
before the horizon without the event. Censored rows get a weight of 0. Every other row gets 1 / G,
where G is the Kaplan-Meier probability of staying uncensored for as long as that row was followed
(McLernon et al. 2023). The weighted event rate then equals the Kaplan-Meier risk.

A competing event, such as death from another cause, rules the event out. Such a row is not
censored: it is a known non-event, and is weighted like a row with the event at that time. The
weighted event rate then equals the Aalen-Johansen cumulative incidence (van Geloven et al. 2022).

This assumes that censoring is unrelated to the outcome. To weaken that assumption, G is estimated
separately for strata that a log-rank test shows to be censored at different rates. The strata are
made of bands: the categories, or ranges of values, of the variables that might affect censoring.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calmix._utils.arrays import Array

# The strata are the leaves of a binary tree with at most this depth, so there are up to 32.
_MAX_SPLIT_DEPTH = 5

# The significance level of the log-rank tests, over all columns together.
_SPLIT_SIGNIFICANCE = 0.001

# A band counts as a cohort that entered too late only if it has this many censored rows.
_MIN_CENSORED_IN_LATE_COHORT = 10

# With competing events, the horizon need not be reached if the last few rows stand for at most this
# fraction of all rows. It bounds their effect on the risk, and is the default tolerance for a gap.
_MAX_FRACTION_IN_TAIL = 0.05


@dataclass(frozen=True)
class CensoringCurve:
    """The Kaplan-Meier estimate of censoring, at each distinct time at which a follow-up ended.

    Attributes:
        time_index: The position of each row's time among the distinct times.
        is_lost: Whether each row is censored, and a later row can stand in for it.
        hazard: The fraction of the remaining rows that are lost at each distinct time.
    """

    time_index: Array
    is_lost: Array
    hazard: Array

    @cached_property
    def survival(self) -> Array:
        """The probability of staying uncensored until just after each distinct time."""
        return np.cumprod(1 - self.hazard)

    def inverse_probabilities(self) -> Array:
        """Return 0 for a lost row, and otherwise 1 / G just before the end of its follow-up."""
        return ~self.is_lost / np.r_[1, self.survival][self.time_index]

    def accumulate(self, values: Array) -> Array:
        """Return each row's sum of value × hazard, over the times at which it could be lost."""
        # A lost row was also exposed to the hazard at its own time.
        exposed_until = np.where(self.is_lost, self.time_index + 1, self.time_index)
        return np.r_[0, np.cumsum(values * self.hazard)][exposed_until]


@dataclass(frozen=True)
class _UnequalCensoring:
    """A column of `FollowUp.bands` whose bands are censored at different rates."""

    column: int
    p_value: float
    is_censored_sooner: Array  # For each band, whether it has more censoring than expected.


@dataclass(frozen=True)
class FollowUp:
    """The length of each row's follow-up, and what ended it.

    Attributes:
        horizon: The time by which the risk is predicted.
        time: The length of each row's follow-up.
        event: Whether the event ended the follow-up, even if that was after the horizon.
        sampling_weight: Each row's weight before any adjustment for censoring.
        bands: Each row's band, (n, columns), in the variables on which censoring might depend.
        competing: Whether a competing event ended the follow-up, or None if the user named none.
        competing_label: The label that a file of these rows gives to a competing event.
    """

    horizon: float
    time: Array
    event: Array
    sampling_weight: Array
    bands: Array
    competing: Array | None = None
    competing_label: str = ""

    def __getitem__(self, index: Array | slice) -> "FollowUp":
        return replace(
            self,
            time=self.time[index],
            event=self.event[index],
            sampling_weight=self.sampling_weight[index],
            bands=self.bands[index],
            competing=None if self.competing is None else self.competing[index],
        )

    @cached_property
    def outcome(self) -> Array:
        """Whether the event was observed by the horizon."""
        return self.event & (self.time <= self.horizon)

    @cached_property
    def late(self) -> Array:
        """Whether the event was observed only after the horizon, and so does not count."""
        return self.event & ~self.outcome

    @cached_property
    def ruled_out(self) -> Array:
        """Whether a competing event was observed by the horizon."""
        if self.competing is None:
            return np.zeros(len(self.time), bool)
        return self.competing & (self.time <= self.horizon)

    @cached_property
    def censored(self) -> Array:
        """Whether follow-up ended before the horizon without any event."""
        return ~(self.event | self.ruled_out) & (self.time < self.horizon)

    @cached_property
    def reached(self) -> Array:
        """Whether the row was followed to the horizon without any event."""
        return ~(self.outcome | self.ruled_out | self.censored)

    def enough_reach_horizon(self) -> bool:
        """Return whether the rows that reach the horizon can alone stand in for the censored ones.

        That takes the square root of the number censored: 10 rows for 100, and 100 for 10,000.
        """
        return bool(self.reached.sum() ** 2 >= self.censored.sum())

    def is_long_enough(self) -> bool:
        """Return whether the risk by the horizon can be estimated from these rows.

        Competing events also stand in for censored rows, so the number that must reach the horizon
        falls by their cumulative incidence. None need reach it if hardly anybody is left by then,
        as in a group of old patients who nearly all die of other causes.
        """
        if self.enough_reach_horizon():
            return True
        if not self.ruled_out.any():
            return False
        n_needed = np.sqrt(self.censored.sum())
        weight = self.sampling_weight * self.censoring_curve.inverse_probabilities()
        fraction = weight / weight.sum()
        if self.reached.any() and self.reached.sum() >= n_needed * (fraction @ ~self.ruled_out):
            return True
        last_rows = np.argsort(self.time, kind="stable")[-int(np.ceil(n_needed)) :]
        return bool(fraction[last_rows].sum() <= _MAX_FRACTION_IN_TAIL)

    def weights(self, depth: int = _MAX_SPLIT_DEPTH) -> Array:
        """Return the sampling weights adjusted for censoring, or zeros if follow-up is too short.

        Args:
            depth: How many times the rows may be split into strata.
        """
        weight = np.zeros(len(self.time))
        if self.is_long_enough():
            for members, stratum in self.strata(depth):
                inverse_probability = stratum.censoring_curve.inverse_probabilities()
                weight[members] = stratum.sampling_weight * inverse_probability
        return weight

    def pseudo_outcomes(self, outcome: Array) -> Array:
        """Return a number for every row, censored or not, that stands for its outcome.

        Their mean under the sampling weights is the Kaplan-Meier or Aalen-Johansen risk, and their
        spread gives its standard error: each is the risk plus the row's influence on it. They are
        the infinitesimal jackknife's pseudo-values,

            outcome / G(time) + Σ R(u) / G(u) × (lost at u − hazard of being lost at u),

        summed over the times u at which the row could be lost, where R(u) is the risk among the
        rows that outlast u. If the longest follow-up is censored, the risk stays at its last value.
        """
        values = np.zeros(len(self.time))
        for members, stratum in self.strata(_MAX_SPLIT_DEPTH):
            curve = stratum.censoring_curve
            inverse_probability = curve.inverse_probabilities()
            weighted_outcome = outcome[members] * inverse_probability
            events = np.bincount(curve.time_index, stratum.sampling_weight * weighted_outcome)
            rows = np.bincount(curve.time_index, stratum.sampling_weight * inverse_probability)
            later_risk = _sum_of_later(events) / _sum_of_later(rows).clip(min=1e-300)
            stand_in = later_risk / curve.survival
            gain = curve.is_lost * stand_in[curve.time_index] - curve.accumulate(stand_in)
            values[members] = weighted_outcome + gain
        return values

    def entry_dates(self) -> list[int]:
        """Return the columns that behave like a date of entry into the study.

        In such a column's newest band, nobody could reach the horizon. Only the other bands can
        stand in for those rows, so censoring must not be stratified by the column.
        """
        columns = []
        for finding in self._columns_with_unequal_censoring():
            band = self.bands[:, finding.column]
            none_reached = np.bincount(band, self.reached) == 0
            many_censored = np.bincount(band, self.censored) >= _MIN_CENSORED_IN_LATE_COHORT
            if (finding.is_censored_sooner & none_reached & many_censored).any():
                columns.append(finding.column)
        return columns

    def strata(self, depth: int) -> Iterator[tuple[Array, "FollowUp"]]:
        """Yield the positions and the follow-up of each stratum's rows."""
        is_sooner = self._stratum_censored_sooner() if depth else None
        if is_sooner is None:
            yield np.arange(len(self.time)), self
            return
        for side in (np.flatnonzero(is_sooner), np.flatnonzero(~is_sooner)):
            for members, stratum in self[side].strata(depth - 1):
                yield side[members], stratum

    def _stratum_censored_sooner(self) -> Array | None:
        """Return a mask for the most significant split that leaves both sides enough follow-up."""
        findings = sorted(self._columns_with_unequal_censoring(), key=lambda split: split.p_value)
        for finding in findings:
            stratum = finding.is_censored_sooner[self.bands[:, finding.column]]
            if self[stratum].enough_reach_horizon() and self[~stratum].enough_reach_horizon():
                return stratum
        return None

    @cached_property
    def censoring_curve(self) -> CensoringCurve:
        """The Kaplan-Meier curve of censoring. At equal times, any event comes before censoring."""
        _, time_index = np.unique(np.minimum(self.time, self.horizon), return_inverse=True)
        is_lost = self.censored & (time_index < time_index.max(initial=0))
        ending = np.bincount(time_index, self.sampling_weight)
        lost = np.bincount(time_index, self.sampling_weight * is_lost)
        at_risk = lost + _sum_of_later(ending)
        return CensoringCurve(time_index, is_lost, hazard=lost / at_risk.clip(min=1e-300))

    def _columns_with_unequal_censoring(self) -> Iterator[_UnequalCensoring]:
        """Yield the columns for which a log-rank test finds different rates of censoring.

        The statistic is the sum over bands of (observed - expected)² / variance, where a row's
        expected number of censorings is its cumulative hazard.
        """
        from scipy.special import chdtrc

        curve = self.censoring_curve
        expected = curve.accumulate(np.ones(len(curve.hazard)))
        row_excess = self.sampling_weight * (curve.is_lost - expected)
        row_variance = self.sampling_weight**2 * expected
        n_columns = self.bands.shape[1]
        for column in range(n_columns):
            excess = np.bincount(self.bands[:, column], row_excess)
            variance = np.bincount(self.bands[:, column], row_variance)
            is_exposed = variance > 0
            if is_exposed.sum() < 2 or not (excess.min() < 0 < excess.max()):
                continue
            statistic = (excess[is_exposed] ** 2 / variance[is_exposed]).sum()
            p_value = chdtrc(is_exposed.sum() - 1, statistic)
            if p_value < _SPLIT_SIGNIFICANCE / n_columns:
                yield _UnequalCensoring(column, p_value, is_censored_sooner=excess > 0)


def _sum_of_later(values: Array) -> Array:
    """Return, for each position, the sum of the values after it."""
    return np.append(np.cumsum(values[:0:-1])[::-1], 0)

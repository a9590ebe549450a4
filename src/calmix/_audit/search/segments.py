"""The search for miscalibrated segments: rows that meet a condition on one feature, or on two.

A model can be calibrated on the whole, and still be wrong for "age ≥ 65 and region = north".
search.py calls `find_segments`, which finds up to three such segments, in rounds:

1. Screen. A fast, approximate test of all segments (segment_screen.py) gives a list of candidates.
   Each has a Bonferroni weight: its fraction of the significance level α.
2. Confirm. The strongest candidates are tested again from their own rows. An error that all rows
   share would show in every segment. To exclude it, the predictions are recalibrated by histogram
   binning, which does not see the features. The segment must still be miscalibrated after that.
3. Repeat. A segment that is found distorts that recalibration and can hide others, so in the next
   round its rows are recalibrated separately.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Generic

import numpy as np

from calmix._audit.findings import Condition
from calmix._audit.search.conditions import FeatureConditions
from calmix._audit.search.segment_screen import Candidate, SegmentScreen
from calmix._audit.search.segment_z import segment_z
from calmix._audit.search.significance import SignificanceTest, critical_z
from calmix._audit.search.stats import StatsT
from calmix._data.bands import Cuts
from calmix._data.covariates import MIN_SEGMENT_ROWS
from calmix._data.rows import Rows
from calmix._utils.arrays import Array

# The most segments that one search reports.
_MAX_SEGMENTS = 3

# The most candidates that one round tries to confirm. This limits the time, and may miss a segment.
_MAX_CANDIDATES_TRIED = 60

# A candidate is skipped if more than this fraction of its rows lie in segments already found.
_MAX_OVERLAP = 0.25

# For speed, the overlap is estimated from about this many rows at most.
_OVERLAP_SAMPLE_ROWS = 20_000

# For speed, later rounds screen about this many rows at most.
_REPEATED_SCREEN_ROWS = 200_000

# A segment must be significant twice: before and after recalibration. If the model has no overall
# error, the first test alone keeps the false-alarm rate. The critical z of the second is then
# lowered by this much, because recalibrating also removes some of the segment's own error.
_RECALIBRATION_SLACK = 1.0

# Recalibration is assumed to leave at least this fraction of the variance of a segment's error.
# This limits how far a large segment's z is scaled up to make up for the rest.
_MIN_VARIANCE_LEFT = 0.5

# The smallest 1 − level of a confidence interval. With less, the level could round to 1.
_MIN_MISS_RATE = 1e-15


@dataclass(frozen=True)
class SegmentData(Generic[StatsT]):
    """The labelled predictions in which to search for segments.

    Attributes:
        rows: A classifier's forecasts and outcomes. For a regression, whether each interval
            contains its target, or else each prediction's error.
        all_rows_stats: The sums over all those rows, such as their expected and observed events.
        recalibrate_by: The values by which rows are binned for recalibration, each (rows,): a
            classifier's probabilities, or a regression's means and its standard deviations.
    """

    rows: Rows
    all_rows_stats: StatsT
    recalibrate_by: Sequence[Array]

    @property
    def stats_type(self) -> type[StatsT]:
        """The subclass of `Stats` that can sum and recalibrate this kind of rows."""
        return type(self.all_rows_stats)

    def stats_of(self, subset: Rows) -> StatsT:
        """Return the sums over a subset of the rows."""
        return self.stats_type.of(subset, self.all_rows_stats.tolerances)


@dataclass(frozen=True, kw_only=True)
class Segment(Generic[StatsT]):
    """A segment that is significantly miscalibrated.

    Attributes:
        rule: Its conditions.
        inside: Whether each row meets them.
        stats: The sums over its rows, without any recalibration.
        ci_level: The level for its confidence interval: above 95%, as it was picked from many.
    """

    rule: tuple[Condition, ...]
    inside: Array
    stats: StatsT
    ci_level: float


def find_segments(
    data: SegmentData[StatsT],
    features: Sequence[FeatureConditions],
    alpha: float,
    has_overall_error: bool,
) -> list[Segment[StatsT]]:
    """Return the few segments with the strongest evidence of an error, which hardly overlap.

    Args:
        data: The labelled predictions.
        features: The conditions from which to make segments.
        alpha: The significance level that all segments share.
        has_overall_error: Whether an error was found in all rows, or in a range of predictions.
    """
    n_rows = len(data.rows)
    no_rows = np.zeros(n_rows, bool)
    this_round = _SearchRound(data, alpha, has_overall_error, in_earlier_segment=no_rows)
    candidates = this_round.screen(features, row_step=1)
    segments: list[Segment[StatsT]] = []
    while True:
        segment = this_round.first_confirmed(candidates)
        if segment is None:
            return segments
        segments.append(segment)
        if len(segments) == _MAX_SEGMENTS:
            return segments
        # Start a new round, in which this segment's rows are recalibrated separately.
        in_any_segment = this_round.in_earlier_segment | segment.inside
        this_round = replace(this_round, in_earlier_segment=in_any_segment)
        if has_overall_error:
            # With an overall error, the screen reads the recalibrated rows. They have changed, so
            # screen again. Only a sample may be read this time, so keep the old candidates too.
            row_step = 1 + n_rows // _REPEATED_SCREEN_ROWS
            candidates = this_round.screen(features, row_step) + candidates


@dataclass(frozen=True)
class _SearchRound(Generic[StatsT]):
    """One round of screening and confirming, which finds at most one more segment."""

    data: SegmentData[StatsT]
    alpha: float
    has_overall_error: bool
    in_earlier_segment: Array  # (rows,): whether a row lies in a segment that was found before

    @cached_property
    def _recalibrated_rows(self) -> Rows:
        """The rows after histogram recalibration in about √n / 2 bins of equal size.

        Each bin is split in two, so that the rows of earlier segments are recalibrated separately.
        A regression is recalibrated twice in turn: in bins of its means, and then of its stds.
        """
        rows = self.data.rows
        n_bins = int(len(rows) ** 0.5 / 2) + 1
        quantiles = np.arange(1, n_bins) / n_bins
        for predicted in self.data.recalibrate_by:
            bin_of_row = Cuts.of(predicted).at_quantiles(quantiles).index(predicted)
            # Bin 3, for example, becomes bin 7 for rows in an earlier segment, and 6 for the rest.
            split_bin_of_row = np.where(self.in_earlier_segment, 2 * bin_of_row + 1, 2 * bin_of_row)
            rows = self.data.stats_type.recalibrate(rows, split_bin_of_row)
        return rows

    def screen(self, features: Sequence[FeatureConditions], row_step: int) -> list[Candidate]:
        """Find candidates in every `row_step`-th row, after removing any overall error."""
        rows = self._recalibrated_rows if self.has_overall_error else self.data.rows
        test = SignificanceTest.of(self.data.rows)
        screen = SegmentScreen(rows, self.data.all_rows_stats, test, self.alpha, row_step)
        return screen.find_candidates(features)

    def first_confirmed(self, candidates: Sequence[Candidate]) -> Segment[StatsT] | None:
        """Return the first candidate that is significant without the rows of earlier segments."""
        new_candidates = filter(self._is_mostly_new, candidates)
        for candidate in islice(new_candidates, _MAX_CANDIDATES_TRIED):
            inside = candidate.holds()  # a mask of the rows that meet its conditions
            new_indices = np.flatnonzero(inside & ~self.in_earlier_segment)
            if len(new_indices) < MIN_SEGMENT_ROWS:
                continue
            if self._is_significant(new_indices, self.alpha * candidate.bonferroni_weight):
                return self._describe(candidate, inside)
        return None

    def _describe(self, candidate: Candidate, inside: Array) -> Segment[StatsT]:
        """Turn a confirmed candidate, and the mask of its rows, into a `Segment`."""
        # Time-to-event labels are weighted for censoring, which is estimated again in these rows.
        rows = self.data.rows[np.flatnonzero(inside)].reweight_for_censoring()
        # Each candidate's interval may miss with its own fraction of 5%, a Bonferroni correction.
        # All the intervals then hold at once, 95% of the time.
        miss_rate = max(0.05 * candidate.bonferroni_weight, _MIN_MISS_RATE)
        return Segment(
            rule=tuple(feature.describe(index) for feature, index in candidate.conditions),
            inside=inside,
            stats=self.data.stats_of(rows),
            ci_level=1 - miss_rate,
        )

    def _is_mostly_new(self, candidate: Candidate) -> bool:
        """Say whether at most `_MAX_OVERLAP` of a candidate's rows lie in earlier segments."""
        row_step = 1 + len(self.data.rows) // _OVERLAP_SAMPLE_ROWS
        sample = np.s_[::row_step]
        inside = candidate.holds(sample)
        n_overlapping = (inside & self.in_earlier_segment[sample]).sum()
        return bool(n_overlapping <= _MAX_OVERLAP * inside.sum())

    def _is_significant(self, row_indices: Array, alpha: float) -> bool:
        """Say whether these rows err in the same direction before and after recalibration."""
        threshold = critical_z(alpha)
        # z is the error in standard errors. It is positive if the predictions are too low.
        z = segment_z(self.data.rows[row_indices], self.data.stats_of)
        if abs(z) <= threshold:
            return False
        recalibrated_z = segment_z(self._recalibrated_rows[row_indices], self.data.stats_of)
        # The recalibration was fitted to these rows too. If they are 30% of all rows, about 70% of
        # their error's variance is left, so z is divided by √0.7.
        row_fraction = len(row_indices) / len(self.data.rows)
        variance_left = max(1 - row_fraction, _MIN_VARIANCE_LEFT)
        z_in_same_direction = np.sign(z) * recalibrated_z / variance_left**0.5
        slack = 0 if self.has_overall_error else _RECALIBRATION_SLACK
        return bool(z_in_same_direction > threshold - slack)

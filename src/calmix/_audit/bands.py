"""Observed against predicted values in quantile bands of the predictions, for a report's tables.

A band is the rows between two quantiles of their predictions. `measure_bands` gives a classifier's
reliability diagram as a table: "in the decile with risks of 0.4 to 0.6, 50 events were expected and
43 observed". `measure_intervals` gives how often a regression's prediction intervals contain the
target, in each quintile of the predicted means.

Both count yes-or-no outcomes. `BinaryForecasts` holds each row's predicted `probability` of an
event, and in `y` whether it occurred. `Counts` sums those by band, allowing for the rows' weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calmix._data.bands import QUINTILES, Cuts
from calmix._data.predictions import BinaryForecasts, Gaussians
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval

_DECILES = np.arange(1, 10) / 10

# The further cuts that give the lowest and highest predictions bands of their own.
_TAIL_QUANTILES = (0.05, 0.95, 0.99)

# The rows needed for deciles instead of quintiles, and for the tails' bands. These rules of thumb
# leave about 20 rows or more in a decile, and 50 in the top percentile.
_MIN_ROWS_FOR_DECILES = 200
_MIN_ROWS_FOR_TAILS = 5000


@dataclass(frozen=True, kw_only=True)
class Band:
    """The rows whose predicted probability lies from `low` to `high`."""

    low: float
    high: float
    rows: int
    expected_events: float
    observed_events: float
    predicted_rate: float
    observed_rate: Interval


@dataclass(frozen=True, kw_only=True)
class CoverageBand:
    """The coverage and width of prediction intervals, for predicted means from `low` to `high`."""

    low: float
    high: float
    rows: int
    coverage: Interval
    mean_width: float


@dataclass(frozen=True, kw_only=True)
class IntervalResult:
    """The coverage of a regression's intervals, overall and in each quintile of its means.

    `level` is the coverage that the intervals claim, such as 0.9.
    """

    level: float
    overall: CoverageBand
    quintiles: Sequence[CoverageBand]


def measure_bands(forecasts: BinaryForecasts) -> list[Band]:
    """Compare the observed with the predicted rate in each band that has rows."""
    quantiles = _band_quantiles(len(forecasts))
    cuts = forecasts.sorted_rows.at_quantiles(quantiles)
    band_of_row = cuts.index(forecasts.probability)
    lowest, highest = cuts.ends().T  # the extreme probabilities in each band
    if forecasts.follow_up:  # The labels are times to an event, and some may be censored.
        forecasts = _reweight_within_bands(forecasts, band_of_row)
    counts = Counts.of(forecasts, index=band_of_row, cells=len(lowest))
    sizes = np.bincount(band_of_row)
    return [
        Band(
            low=float(lowest[index]),
            high=float(highest[index]),
            rows=int(sizes[index]),
            expected_events=float(counts.expected[index]),
            observed_events=float(counts.observed[index]),
            predicted_rate=float(counts.forecast[index]),  # the band's mean probability
            observed_rate=rate_interval(counts[index]),
        )
        for index in np.flatnonzero(sizes)
    ]


def _band_quantiles(n_rows: int) -> Array:
    """Return the quantiles at which to cut. More rows allow narrower bands."""
    if n_rows < _MIN_ROWS_FOR_DECILES:
        return QUINTILES
    if n_rows < _MIN_ROWS_FOR_TAILS:
        return _DECILES
    return np.concatenate([_DECILES, _TAIL_QUANTILES])  # `Cuts` takes them in any order


def _reweight_within_bands(forecasts: BinaryForecasts, band_of_row: Array) -> BinaryForecasts:
    """Correct for censoring within each band, since its rate may differ between bands.

    A censored row was lost before its outcome was known. The other rows make up for it, with
    weights that are the inverse of their Kaplan-Meier probability of being followed up. If that
    would leave none of a band's rows with any weight, the band keeps the overall weights.
    """
    ones = np.ones(len(forecasts))  # `weigh(ones)` gives each row's weight, or 1 if unweighted
    overall_weight = forecasts.weigh(ones)
    within_band_weight = forecasts.reweight_for_censoring(band_of_row).weigh(ones)
    band_has_weight = np.bincount(band_of_row, within_band_weight) > 0
    weight = np.where(band_has_weight[band_of_row], within_band_weight, overall_weight)
    return replace(forecasts, weight=weight)


def coverage_events(rows: Gaussians) -> BinaryForecasts:
    """Treat each prediction interval as a binary forecast that it contains the target.

    A 90% interval (`rows.level` is 0.9) becomes a predicted probability of 0.9.
    """
    return BinaryForecasts(
        y=rows.inside(),
        probability=np.full(len(rows), rows.level),
        weight=rows.weight,
        cluster=rows.cluster,
    )


def measure_intervals(rows: Gaussians) -> IntervalResult:
    """Compute the coverage and the mean width of the intervals from `rows.low` to `rows.high`."""
    assert rows.low is not None
    width = np.maximum(rows.high - rows.low, 0)
    forecasts = coverage_events(rows)

    def measure(in_band: Array) -> CoverageBand:
        """Measure the rows that a boolean mask selects."""
        # Count in two cells, 0 for the rows outside the band and 1 for those inside, and keep 1.
        counts = Counts.of(forecasts, index=in_band.astype(int), cells=2)[1]
        return CoverageBand(
            low=float(rows.mean[in_band].min()),
            high=float(rows.mean[in_band].max()),
            rows=int(in_band.sum()),
            coverage=rate_interval(counts),
            mean_width=forecasts[in_band].average(width[in_band]),
        )

    cuts = Cuts.of(rows.mean, rows.weight).at_quantiles(QUINTILES)
    quintile_of_row = cuts.index(rows.mean)
    return IntervalResult(
        level=rows.level,
        overall=measure(np.ones(len(rows), bool)),
        quintiles=[measure(quintile_of_row == index) for index in np.unique(quintile_of_row)],
    )


def rate_interval(counts: Counts) -> Interval:
    """Return the observed rate of one set of rows, with its exact 95% confidence interval."""
    low, high = counts.bounds()
    return Interval(float(counts.rate), float(low), float(high))

"""Cutting a column of numbers into bands, or ranges of values, at weighted quantiles.

Equal values always fall into the same band. Cuts can be moved to round numbers, so that a report
can name a band as "40 to 59" and not as "39.7 to 59.2".
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._utils.arrays import Array, ArrayLike

# The quantiles that divide a column into quintiles.
QUINTILES = np.arange(1, 5) / 5
# With up to this many cuts, comparing the values with each is quicker than a binary search.
_MAX_CUTS_TO_COMPARE = 20
# To reach a round number, a cut may move past at most (number of rows) / (this many) rows.
_ROWS_PER_ROUNDING_STEP = 300
# This many significant digits tell any two float64 values apart.
_FLOAT64_DIGITS = 17


@dataclass(frozen=True)
class Cuts:
    """A column's sorted values, and the places at which they are cut into bands.

    Attributes:
        ordered: The values, in ascending order.
        weight: The weight of each of those values.
        places: For each cut, the number of values below it. Cuts may be in any order, and may
            repeat, which leaves a band empty.
    """

    ordered: Array
    weight: Array
    places: Array

    @classmethod
    def of(cls, values: Array, weight: Array | None = None) -> Self:
        """Sort the values, and make no cut yet."""
        no_cuts = np.zeros(0, int)
        if weight is None:
            equal_weight = np.broadcast_to(1.0, len(values))  # This takes no memory.
            return cls(np.sort(values), equal_weight, no_cuts)
        order = np.argsort(values)
        return cls(values[order], weight[order], no_cuts)

    def at_quantiles(self, fractions: ArrayLike, mass: Array | float = 1.0) -> "Cuts":
        """Add cuts at weighted quantiles, or as near to them as ties allow.

        Args:
            fractions: For each new cut, the fraction of the total weight that should lie below it.
            mass: A factor on each sorted value's weight. With predicted risks as the factor, the
                fractions are of the expected events, and not of the rows.
        """
        weight_below = np.zeros(len(self.ordered) + 1)
        np.cumsum(self.weight * mass, out=weight_below[1:])
        wanted_weight = weight_below[-1] * np.asarray(fractions)
        quantiles = self.ordered[np.searchsorted(weight_below[1:-1], wanted_weight)]
        before_ties = np.searchsorted(self.ordered, quantiles)
        after_ties = np.searchsorted(self.ordered, quantiles, "right")
        after_is_nearer = weight_below[before_ties] + weight_below[after_ties] < 2 * wanted_weight
        new_places = np.where(after_is_nearer, after_ties, before_ties)
        return self.at(np.r_[self.places, new_places])

    def at(self, places: ArrayLike) -> "Cuts":
        """Replace the cuts with those at `places`."""
        return Cuts(self.ordered, self.weight, np.asarray(places, int))

    def rounded(self) -> "Cuts":
        """Move each cut by a few rows to a round number, and drop those that leave a band empty."""
        n_values = len(self.ordered)
        max_rows_moved = n_values // _ROWS_PER_ROUNDING_STEP
        inner_places = self.places[(self.places > 0) & (self.places < n_values)]
        lows = self.ordered.take(inner_places - 1 - max_rows_moved, mode="clip").tolist()
        highs = self.ordered.take(inner_places + max_rows_moved, mode="clip").tolist()
        thresholds = [_roundest(low, high) for low, high in zip(lows, highs, strict=True)]
        return self.at(np.unique(np.searchsorted(self.ordered, thresholds, "right")))

    def index(self, values: Array) -> Array:
        """Return the number of each value's band. There is one more band than there are cuts."""
        band_starts = self.ordered[np.sort(self.places[self.places < len(self.ordered)])]
        if len(band_starts) > _MAX_CUTS_TO_COMPARE:
            return np.searchsorted(band_starts, values, "right")
        starts_passed = np.zeros(len(values), np.uint8)
        for start in band_starts:
            starts_passed += values >= start
        return starts_passed.astype(np.intp)

    def ends(self) -> Array:
        """Return each band's least and greatest value, (bands, 2). Ignore those of empty bands."""
        bounds = np.r_[0, np.sort(self.places), len(self.ordered)]
        first_and_last = np.column_stack([bounds[:-1], bounds[1:] - 1])
        return self.ordered.take(first_and_last, mode="clip").astype(float)

    def round_ends(self) -> list[tuple[float, float]]:
        """Return the roundest inclusive ends that hold each band's values. No band may be empty."""
        lows, highs = self.ends().T.tolist()
        round_lows = [float(self.ordered[0])]
        round_highs = []
        for high, next_low in zip(highs[:-1], lows[1:], strict=True):
            round_highs.append(_roundest(high, next_low))
            # Negation lets `_roundest` search (high, next_low] in place of [high, next_low).
            # Subtracting from 0.0 avoids a result of -0.0.
            round_lows.append(0.0 - _roundest(-next_low, -high))
        round_highs.append(float(self.ordered[-1]))
        return list(zip(round_lows, round_highs, strict=True))


def _roundest(low: float, high: float) -> float:
    """Return a number with few digits that is at least `low` and below `high`, or else `low`."""
    magnitude = math.floor(math.log10(max(abs(low), abs(high), 1e-300)))
    fewest_decimals = -magnitude - 1
    middle = low / 2 + high / 2
    for decimals in range(fewest_decimals, fewest_decimals + _FLOAT64_DIGITS):
        for candidate in (round(low, decimals), round(middle, decimals)):
            if low <= candidate < high:
                return candidate + 0.0  # This turns -0.0 into 0.0.
    return low


def merge_small_bands(mass: Array, min_mass: float) -> Array:
    """Merge neighbouring bands until each has at least `min_mass`, such as a number of rows.

    Returns:
        For each band, the number of the merged band that it joins. Bands that are left over at the
        end join the last full one.
    """
    merged_band = np.zeros(len(mass), np.intp)
    n_full_bands = 0
    collected = 0.0
    for band, band_mass in enumerate(mass.tolist()):
        merged_band[band] = n_full_bands
        collected += band_mass
        if collected >= min_mass:
            n_full_bands += 1
            collected = 0.0
    return merged_band.clip(max=max(0, n_full_bands - 1))

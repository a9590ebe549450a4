"""A classifier's forecasts, counted for each group, each class and each band of probability."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calmix._core.arrays import Array
from calmix._core.predictions import Answers, Events, Probabilities, TopLabels
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import two_sided
from calmix.report._findings import BANDS, FACTOR, GAP, Significance, band_index

_MOST_PREDICTED = 1000  # top labels may be free text, with as many classes as rows
_BLOCK_CELLS = 1 << 21


def excess(rate: Array, forecast: Array, floor: Array | float = 1e-300) -> Array:
    """How many tolerances lie between two rates. The factor holds for the event, and for its absence too."""
    ratios = (
        np.log(one + floor) - np.log(other + floor) for one, other in ((rate, forecast), (1 - rate, 1 - forecast))
    )
    return np.maximum(np.abs(rate - forecast) / GAP, np.maximum(*map(np.abs, ratios)) / np.log(FACTOR))


@dataclass(frozen=True)
class Rates:
    """What cells of counts show about their true rates."""

    counts: Counts

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.counts.bounds()

    @cached_property
    def reach(self) -> Array:
        """The largest error, in tolerances, that the rows leave possible."""
        furthest = np.maximum(*(excess(end, self.counts.forecast) for end in self.bounds))
        return np.where(self.counts.rows > 0, furthest, 0)

    @cached_property
    def least(self) -> Array:
        """The smallest. One row is added to both counts, so that 2 for 0 does not outrank 100 for 300."""
        nearest = np.clip(self.counts.forecast, *self.bounds)
        return excess(nearest, self.counts.forecast, 1 / np.maximum(self.counts.rows, 1))


@dataclass(frozen=True)
class CountTable:
    """Its axes are the groups, the classes with the top label last, and the bands."""

    bands: Counts
    significance: Significance

    @cached_property
    def totals(self) -> Rates:
        return Rates(self.bands.merged())

    @cached_property
    def rate_p_value(self) -> Array:
        return self.significance.p_value(self.totals.counts.z)

    @cached_property
    def is_curve(self) -> Array:
        return (self.bands.rows > 0).sum(axis=-1) > 1

    @cached_property
    def curve_p_value(self) -> Array:
        """The bands are tested for any departure, and for a tilt, which is the commonest."""
        from scipy.special import chdtrc, ndtr

        z, filled = self.significance.deviate(self.bands.z), self.bands.rows > 0
        count = filled.sum(axis=-1, keepdims=True).clip(1)
        place = filled * (np.arange(BANDS) - (filled * np.arange(BANDS)).sum(axis=-1, keepdims=True) / count)
        tilt = (place * z).sum(axis=-1) / np.linalg.norm(place, axis=-1).clip(1e-9)
        either = np.minimum(chdtrc(count[..., 0], np.square(z).sum(axis=-1)), 2 * ndtr(-np.abs(tilt)))
        return np.where(self.is_curve, 2 * either, 1)

    @cached_property
    def curve_gap(self) -> tuple[Array, Array]:
        """Bounds on the mean absolute gap over the bands."""
        share = self.bands.rows / self.totals.counts.rows.clip(1e-300)[..., None]
        gap = (share * np.abs(self.bands.rate - self.bands.forecast)).sum(axis=-1)
        half = two_sided(0.95) * np.sqrt((share**2 * self.bands.variance).sum(axis=-1))
        return np.maximum(gap - half, 0), np.minimum(gap + half, 1)

    @cached_property
    def curve_tolerance(self) -> Array:
        forecast = self.totals.counts.forecast
        return np.clip((FACTOR - 1) * np.minimum(forecast, 1 - forecast), 1e-12, GAP)

    @cached_property
    def curve_reach(self) -> Array:
        return self.is_curve * self.curve_gap[1] / self.curve_tolerance


def count_classes(rows: TopLabels) -> tuple[list[str], CountTable, dict[str, CountTable]]:
    """The classes that are checked; the table of all rows; and one for each group column."""
    columns = {
        name: (codes, len(levels)) for name, (codes, levels) in (rows.group.columns if rows.group else {}).items()
    }
    names, sums = [], []
    for name, events, chosen in _forecasts(rows):
        ordered = np.sort(events.probability).astype(np.float64, copy=False)
        band = band_index(events.probability, ordered, ordered * (1 - ordered) + 1e-12)  # equally informative
        indexes = [(codes[chosen] * BANDS + band, size) for codes, size in columns.values()] or [(band, 1)]
        sums.append([Counts.of(events, index, size * BANDS).sums.reshape(-1, size, BANDS) for index, size in indexes])
        names.append(name)
    significance = Significance.of(rows)
    tables = [CountTable(Counts(np.stack(parts, axis=2)), significance) for parts in zip(*sums, strict=True)]
    whole = CountTable(tables[0].bands.merged(0, keepdims=True), significance)
    return names[:-1], whole, dict(zip(columns, tables, strict=False))


def _forecasts(rows: TopLabels) -> Iterator[tuple[str, Events, Array | slice]]:
    """Each class's, with the rows that have one; and then the top label's."""
    top, everyone = rows.events(), slice(None)
    if isinstance(rows, Probabilities) and len(rows.classes) == 2:
        positive = 1 if rows.positive is None else rows.positive
        yield rows.classes[positive], rows.events(positive), everyone
    elif isinstance(rows, Probabilities):
        step = max(1, _BLOCK_CELLS // len(rows))  # a wide table is slow to read one column at a time
        for start in range(0, len(rows.classes), step):
            for k, probability in enumerate(np.minimum(rows.probs[:, start : start + step].T, 1, order="C"), start):
                events = Events(y=rows.y == k, probability=probability, weight=rows.weight, cluster=rows.cluster)
                yield rows.classes[k], events, everyone
    elif not isinstance(rows, Answers) and np.ptp(rows.prediction):  # a class has a probability where it is predicted
        sizes, order = np.bincount(rows.prediction), np.argsort(rows.prediction, kind="stable")
        ends = np.cumsum(sizes)
        for k in np.argsort(-sizes, kind="stable")[: min(_MOST_PREDICTED, np.count_nonzero(sizes))]:
            chosen = order[ends[k] - sizes[k] : ends[k]]
            yield rows.classes[k], top[chosen], chosen
    yield "", top, everyone

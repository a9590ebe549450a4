"""Detecting distribution shift in a model's scores, with the tests in `_distributions.py`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._data.drift import Difference, Reference, largest_first
from calmix._data.predictions import Predictions
from calmix._data.rows import kish_effective_size
from calmix._utils.arrays import Array
from calmix._utils.files import Tensors
from calmix.metrics._distributions import (
    FALSE_ALARMS,
    MIN_OUTSIDE_FRACTION,
    ROUNDING_SLACK,
    Distributions,
    stored_quantiles,
)

# Scores are sampled down to this many rows.
_MAX_ROWS = 20_000
# With many columns, the sample is smaller still, so that it has at most this many values.
_MAX_VALUES = 2**21


@dataclass(frozen=True)
class ScoreProfile:
    """A summary of a model's earlier scores.

    Attributes:
        tensors: The arrays that a run saves. "quantiles" and "below" are the two results of
            `stored_quantiles` for each column of scores, and "rows" is the number of rows.
    """

    tensors: Tensors

    @classmethod
    def fit(cls, rows: Predictions) -> Self:
        """Summarise the scores. With sampling weights, summarise the population behind the rows."""
        weight = rows.sampling_weight
        if weight is not None and np.ptp(weight) > 0:
            rng = np.random.default_rng(0)
            size = round(kish_effective_size(weight))
            rows = rows[rng.choice(len(rows), size, p=weight / weight.sum())]
        _, scores = _sample_scores(rows)
        summaries = [stored_quantiles(column, ROUNDING_SLACK) for column in np.sort(scores)]
        quantiles, fractions_below = zip(*summaries, strict=True)
        tensors = {
            "quantiles": np.array(quantiles),
            "below": np.array(fractions_below),
            "rows": np.array(scores.shape[1]),
        }
        return cls(tensors)

    def differences(
        self,
        rows: Predictions,
        reference: Reference,
        min_outside_fraction: float = MIN_OUTSIDE_FRACTION,
    ) -> list[Difference]:
        """Return the clear differences between new scores and the earlier ones, largest first."""
        names, scores = _sample_scores(rows)
        earlier = Distributions(
            names=names,
            quantiles=self.tensors["quantiles"],
            fractions_below=self.tensors["below"],
            counts=np.full(len(names), self.tensors["rows"]),
            reference=reference,
            significance=FALSE_ALARMS / (2 * len(names)),  # Each column has two tests.
            min_outside_fraction=min_outside_fraction,
            slack=ROUNDING_SLACK,
        )
        return largest_first(list(earlier.compare(scores)))


def _sample_scores(rows: Predictions) -> tuple[list[str], Array]:
    """Return the names of the scores that are checked, and their values, (columns, rows)."""
    scores = rows.drift_scores()
    chosen = sample_indices(len(rows), min(_MAX_ROWS, _MAX_VALUES // len(scores)))
    return list(scores), np.array([column[chosen] for column in scores.values()], float)


def sample_indices(n_rows: int, max_size: int) -> Array:
    """Return the indices of all rows, or of a fixed random sample if there are too many."""
    if n_rows <= max_size:
        return np.arange(n_rows)
    return np.random.default_rng(0).choice(n_rows, max_size, replace=False)

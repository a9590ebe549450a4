"""Finding a log whose newest scores are unlike any that its labels vouch for.

The mix of cases changes with the season and the day of the week, so the newest scores often differ
from the earliest. They have *shifted* only if they differ from every earlier block of the same
size, in one of two senses:

- They have no labels yet, and clearly differ from every block that has.
- They differ greatly from every block in the first third of the log, with or without labels.

A difference must be large in two ways. The *gap* between the two distribution functions (the
Kolmogorov-Smirnov statistic) says how many rows have moved, and the *distance* between their
quantiles (the Wasserstein distance) says how far.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from calmix._audit.monitor.blocks import representative_rows, time_blocks
from calmix._data.drift import Difference, Reference
from calmix._data.log import Log
from calmix._data.predictions import Gaussians, Predictions
from calmix._utils.arrays import Array
from calmix.metrics._drift import ScoreProfile

# Blocks are these fractions of the log. The smaller ones show a recent shift sooner.
_BLOCK_FRACTIONS = (0.05, 0.005)
# A block has at least this many rows, and this many of them are compared.
_MIN_BLOCK_ROWS = 200
_MAX_COMPARED_ROWS = 5000

# The distance is the mean over these quantiles: the middles of 20 equal parts.
_QUANTILES = np.linspace(0.025, 0.975, 20)
# Probabilities nearer than this to 0 or 1 count as equal.
_MIN_PROBABILITY = 1e-6


class _ShiftSize(NamedTuple):
    """The least gap and distance of a shift. The distance is in log odds for a classifier."""

    gap: float
    distance: float


# These are judgement calls. Their distances are factors of 1.5 and 2.7 on the odds. The healthy
# logs of benchmarks/monitor.py, whose odds vary threefold over a year, mostly stay below them.
_CLEAR_SHIFT = _ShiftSize(gap=0.15, distance=0.4)
_GREAT_SHIFT = _ShiftSize(gap=0.3, distance=1.0)


@dataclass(frozen=True)
class ShiftedScores:
    """Scores that differ from the earlier ones.

    Attributes:
        since: The time from which the rows were compared. The shift may have begun earlier.
        differences: How they differ from the earliest rows, the largest difference first.
    """

    kind: ClassVar[str] = "shifted_scores"
    since: float
    differences: list[Difference]


def find_shifted_scores(log: Log, n_useful: int) -> ShiftedScores | None:
    """Return the shift of the newest scores, if any. The first `n_useful` rows have labels."""
    n_rows = len(log.time)
    sizes = {max(_MIN_BLOCK_ROWS, int(fraction * n_rows)) for fraction in _BLOCK_FRACTIONS}
    for size in sorted(sizes, reverse=True):
        *earlier, newest = time_blocks(log.time, size)
        first_third = [block for block in earlier if block.start < n_rows / 3]
        comparisons = [(first_third, _GREAT_SHIFT)]
        if n_useful < newest.stop:
            labelled = [block for block in earlier if block.stop <= n_useful]
            comparisons.append((labelled, _CLEAR_SHIFT))
        for blocks, min_size in comparisons:
            differences = _differences_from_all(log, newest, blocks, min_size)
            if differences:
                return ShiftedScores(float(log.time[newest.start]), differences)
    return None


def _differences_from_all(
    log: Log, newest: slice, blocks: Sequence[slice], min_size: _ShiftSize
) -> list[Difference]:
    """Return how the newest rows differ from the first block, if they differ from every block."""
    new_rows = representative_rows(log.rows[newest], _MAX_COMPARED_ROWS)
    differences: list[Difference] = []
    for block in reversed(blocks):  # The latest block is the likeliest to be similar.
        old_rows = representative_rows(log.rows[block], _MAX_COMPARED_ROWS)
        if len(old_rows) and len(new_rows):  # All of a block's weights may be 0.
            differences = _differences(old_rows, new_rows)
            if not differences or differences[0].size < min_size.gap:
                return []
            if _distance(old_rows, new_rows) < min_size.distance:
                return []
    return differences


def _differences(old_rows: Predictions, new_rows: Predictions) -> list[Difference]:
    """Return the significant shifts. Unlike a test of the range, they have comparable sizes."""
    profile = ScoreProfile.fit(old_rows)
    return profile.differences(new_rows, Reference.EARLIEST, min_outside_fraction=np.inf)


def _distance(old_rows: Predictions, new_rows: Predictions) -> float:
    """Return the mean distance between the quantiles, for the score that has moved farthest."""
    old_quantiles = np.quantile(_scaled_scores(old_rows, old_rows), _QUANTILES, axis=1)
    new_quantiles = np.quantile(_scaled_scores(new_rows, old_rows), _QUANTILES, axis=1)
    return float(np.abs(new_quantiles - old_quantiles).mean(axis=0).max())


def _scaled_scores(rows: Predictions, reference: Predictions) -> Array:
    """Return the scores, (columns, rows), on scales on which a change of 1 is large.

    Probabilities become log odds. A regression's stds become logarithms, and its means are divided
    by the standard deviation that the `reference` rows predict for their targets taken together.
    """
    from scipy.special import logit

    if isinstance(rows, Gaussians):
        assert isinstance(reference, Gaussians)
        target_std = np.sqrt(reference.mean.var() + np.mean(reference.std**2))
        return np.array([rows.mean / target_std, np.log(rows.std)])
    probabilities = np.array(list(rows.drift_scores().values()), float)
    return np.asarray(logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))

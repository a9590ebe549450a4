"""Setting rows aside."""

import heapq
from typing import NamedTuple

import numpy as np

from calmix._arrays import Array

BLOCKS = 20


class Ties(NamedTuple):
    """Rows with the same code stay on the same side of every split."""

    codes: Array
    in_time: bool  # the codes are in order of time, and so are the splits

    def of(self, rows: Array) -> "Ties":
        return Ties(np.unique(self.codes[rows], return_inverse=True)[1], self.in_time)


def split(
    rows: int, classes: Array | None, share: float, rng: np.random.Generator, ties: Ties | None = None
) -> tuple[Array, Array]:
    """The rows to keep, and those to hold out.

    Without ties, each class gives up its share, to within one, but never its last row.
    """
    if ties is not None:
        held = _tied_folds(ties, classes, round(1 / share), rng) == 0
        return np.flatnonzero(~held), np.flatnonzero(held)
    order = rng.permutation(rows)
    strata = np.zeros(rows, int) if classes is None else classes[order].astype(int)
    counts = np.bincount(strata)
    quota = np.minimum(np.diff(np.rint(np.cumsum(counts) * share), prepend=0), counts - 1)
    place = np.empty(rows, int)
    place[np.argsort(strata, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(counts) - counts, counts)
    held = place < quota[strata]
    return order[~held], order[held]


def folds(y: Array, classes: bool, count: int, rng: np.random.Generator, ties: Ties | None = None) -> Array:
    """Each row's fold, from 0. Each fold gets its share of every class, or of every range of a regression's target.

    No fold is empty, so with few rows or ties there are fewer than `count`.
    """
    if ties is not None:
        return _tied_folds(ties, y if classes else None, count, rng)
    order, fold = rng.permutation(len(y)), np.empty(len(y), int)
    fold[order[np.argsort(y[order], kind="stable")]] = np.arange(len(y)) % count
    return fold


def blocks(rows: Array, ties: Ties | None) -> Array:
    """A number below `BLOCKS` for each of a table's `rows`, the same in every split. Tied rows share theirs."""
    if ties is not None and ties.in_time:
        return ties.codes * BLOCKS // (ties.codes.max() + 1)
    if ties is not None:
        first = np.full(ties.codes.max() + 1, rows.max())
        np.minimum.at(first, ties.codes, rows)
        rows = first[ties.codes]
    return (np.random.default_rng(0).random(rows.max() + 1) * BLOCKS).astype(int)[rows]


def _tied_folds(ties: Ties, classes: Array | None, count: int, rng: np.random.Generator) -> Array:
    sizes = np.bincount(ties.codes)
    if ties.in_time:  # stretches of about equal size, the latest first
        middles = (np.cumsum(sizes) - sizes / 2) / len(ties.codes)
        return np.unique(np.floor(count * (1 - middles)), return_inverse=True)[1][ties.codes]
    kinds = np.zeros(len(sizes)) if classes is None else np.bincount(ties.codes, classes) / sizes
    # Dealing like groups in turn to the emptiest fold balances both the sizes and the classes. Giants go first.
    giants = np.where(sizes > len(ties.codes) / count / 4, sizes, 0)
    filled, fold = [(0, number) for number in range(min(count, len(sizes)))], np.empty(len(sizes), int)
    for group in np.lexsort([rng.random(len(sizes)), kinds, -giants]).tolist():
        rows, fold[group] = filled[0]
        heapq.heapreplace(filled, (rows + int(sizes[group]), filled[0][1]))
    return len(filled) - 1 - fold[ties.codes]  # the first fold is held out, and the largest giant should not be

"""Gradient-boosted oblivious trees as plain arrays, so that saving and predicting need no boosting library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calmix._core.arrays import Array
from calmix._core.files import Json, Tensors
from calmix._tasks.base import Link

_CELLS = 2**20  # trees times rows at a time, which stays in the processor's cache
_FEW_ROWS = 4


@dataclass(frozen=True)
class Forest:
    """All nodes on a level of an oblivious tree ask one question, and the answers are the bits of a leaf's number.

    The bit of level d is `x[features[tree, d]] > borders[tree, d]`, and is worth 2 ** d.
    """

    features: Array  # int32 (trees, depth)
    borders: Array  # float32 (trees, depth); infinite on the levels that a shallower tree lacks
    leaves: Array  # float32 (trees, 2 ** depth, outputs)
    bias: Array  # (outputs,)

    def __call__(self, x: Array) -> Array:
        """The sum of the trees, float64 (rows, outputs)."""
        (trees, width, outputs), (features, borders, questions) = self.leaves.shape, self._questions
        total, step = np.tile(self.bias.astype(float), (len(x), 1)), max(128, _CELLS // max(1, trees))
        offsets, leaves = width * np.arange(trees), self._leaves
        for start in range(0, len(x) if trees else 0, step):
            answers = (np.ascontiguousarray(x[start : start + step].T)[features] > borders[:, None]).view(np.uint8)
            leaf = answers.take(questions[-1], axis=0)
            for level in questions[-2::-1]:
                leaf += leaf
                leaf += answers.take(level, axis=0)
            if outputs == 1 or len(x) <= _FEW_ROWS:  # scipy takes longer to import than a record takes to predict
                index = leaf.astype(np.intp)
                index += offsets[:, None]
                chosen = (leaves.ravel() if outputs == 1 else leaves).take(index, axis=0, mode="clip")
                total[start : start + step] += (np.ones(trees) @ chosen.reshape(trees, -1)).reshape(-1, outputs)
            else:
                total[start : start + step] += _sum_rows(leaves, np.add(leaf.T, offsets.astype(np.int32), order="C"))
        return total

    @cached_property
    def _leaves(self) -> Array:
        return self.leaves.reshape(-1, self.leaves.shape[2]).astype(float)

    @cached_property
    def _questions(self) -> tuple[Array, Array, Array]:
        """The distinct ones' features and borders, and which of them each level of each tree asks."""
        keys = self.features.astype(np.int64) << 32 | self.borders.view(np.uint32)
        _, first, which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        return self.features.ravel()[first], self.borders.ravel()[first], which.reshape(keys.shape).T.copy()

    def tensors(self) -> dict[str, Array]:
        return {"features": self.features, "borders": self.borders, "leaves": self.leaves, "bias": self.bias}

    def part(self, trees: slice, bias: Array | None = None) -> "Forest":
        bias = np.zeros_like(self.bias) if bias is None else bias
        return Forest(self.features[trees], self.borders[trees], self.leaves[trees], bias)

    @classmethod
    def join(cls, forests: Sequence["Forest"], scale: float = 1.0) -> "Forest":
        """`scale` times their sum."""
        features, borders, leaves = (
            np.concatenate([getattr(one, name) for one in forests]) for name in ("features", "borders", "leaves")
        )
        return cls(features, borders, leaves * np.float32(scale), scale * np.sum([one.bias for one in forests], axis=0))


def _sum_rows(table: Array, rows: Array) -> Array:
    """`table[rows].sum(axis=1)`, without the array in between."""
    from scipy.sparse import csr_array

    starts = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32)
    return csr_array((np.ones(rows.size), rows.ravel(), starts), shape=(len(rows), len(table))) @ table


class TreesMember:
    def __init__(self, settings: Json, weights: Tensors, dtype: type) -> None:
        self._link, self._forest = Link(settings["link"], settings["offset"]), Forest(**weights)

    def __call__(self, x: Array) -> tuple[Array, None]:
        return self._link(self._forest(x)), None

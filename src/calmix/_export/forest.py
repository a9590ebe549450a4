"""Boosted trees as a torch module, so that they can be exported to ONNX.

calmix's trees are oblivious, as CatBoost grows them: all nodes at one depth use the same split. A
tree is then just a list of splits and a table of leaves, and needs no branching. The outcomes of
its splits are the bits of the leaf's index. For example, in a tree of depth 3, a row that is above
the first and the third threshold falls into leaf 1 + 4 = 5.
"""

import torch
from torch import Tensor, nn

from calmix._utils.files import Tensors

# This many trees are summed at a time, which bounds the memory that a large batch takes.
_TREES_AT_ONCE = 500


class ForestModule(nn.Module):
    """The torch version of `Forest`: a bias plus the sum of oblivious trees.

    It is built from the forest's saved arrays, and maps features (n, columns) to (n, outputs).
    """

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._split_columns = torch.tensor(tensors["features"])
        self._thresholds = torch.tensor(tensors["borders"])
        self._leaves = torch.tensor(tensors["leaves"])
        self._bias = torch.tensor(tensors["bias"])

    def forward(self, x: Tensor) -> Tensor:
        total = self._bias.double()
        for split_columns, thresholds, leaves in zip(
            self._split_columns.split(_TREES_AT_ONCE),
            self._thresholds.split(_TREES_AT_ONCE),
            self._leaves.split(_TREES_AT_ONCE),
            strict=True,
        ):
            total = total + _sum_of_trees(x, split_columns, thresholds, leaves)
        return total


def _sum_of_trees(x: Tensor, split_columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    """Return the sum of the trees' leaf values for each row, (n, outputs).

    Args:
        x: The encoded features, (n, columns).
        split_columns: The column of each split, (trees, depth).
        thresholds: The threshold of each split, (trees, depth).
        leaves: The value of each leaf, (trees, 2**depth, outputs).
    """
    n_trees, n_leaves, n_outputs = leaves.shape
    is_above = x.index_select(1, split_columns.flatten().long()) > thresholds.flatten()
    bit_values = torch.tensor([2.0**bit for bit in range(split_columns.shape[1])])
    leaf_indices = is_above.float().unflatten(1, split_columns.shape) @ bit_values  # (rows, trees)
    # All trees' leaves are stacked in one table, in which `embedding` looks up rows.
    flat_indices = leaf_indices.long() + n_leaves * torch.arange(n_trees)
    values = nn.functional.embedding(flat_indices, leaves.reshape(-1, n_outputs))
    return values.double().sum(dim=1)

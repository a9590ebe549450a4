"""The torch version of a table's encoding, from raw columns to features, for export to ONNX.

A model that was trained on a table keeps a description of each column (`Number`, `Date`, `Category`
or `Text`), with what was learned from the training rows, such as a number's mean or a category's
values. `Schema.encode` uses those to compute the model's features in NumPy, which ONNX cannot
trace. Each function here repeats that for one column, and gives its features, (rows, width).
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from calmix._data.scaling import HARD_CLIP_BOUND
from calmix._export.float64 import as_float64
from calmix._models.tables.columns import (
    CYCLE_DECIMALS,
    CYCLES,
    SOFT_CLIP_BOUND,
    Category,
    Date,
    Number,
    TargetEncoding,
    Text,
)


def encode_number(column: Number, tensor: Tensor) -> Tensor:
    """Return the features (n, width) of a number or a date, as `Schema.encode` does.

    The value is standardised and smoothly clipped: z / sqrt(1 + (z / bound)²). It may be followed
    by a flag for missing values, and for a date by its position in cycles such as the year.
    """
    values = tensor[:, None]
    is_missing = values.isnan()
    for marker in column.markers:  # numbers that stand for a missing value, such as -999
        is_missing = is_missing | (values == torch.tensor([marker], dtype=tensor.dtype))
    filled = torch.where(is_missing, as_float64(column.centre), values.double())
    z = (filled - as_float64(column.centre)) / as_float64(column.scale)
    z = z.clamp(-HARD_CLIP_BOUND, HARD_CLIP_BOUND)
    z_over_bound = z / SOFT_CLIP_BOUND
    features = [(z / (1 + z_over_bound * z_over_bound).sqrt()).float()]
    if column.flag_missing:
        features.append(is_missing.float())
    if isinstance(column, Date) and column.cycles:
        features.append(_cycle_features(column, filled) * (~is_missing).float())
    return torch.cat(features, dim=1)


def _cycle_features(column: Date, seconds: Tensor) -> Tensor:
    """Return the sine and cosine of each cycle's phase, as `Date.cycle_features` does.

    A cycle is a day, week, month or year. A cosine is computed as a shifted sine. The results are
    rounded as in training, so that the trees see exactly the same values.
    """
    turns = seconds / as_float64([CYCLES[cycle] for cycle in column.cycles])
    angles = (turns - turns.floor()) * as_float64(2 * np.pi)
    features = torch.cat([angles, angles + as_float64(np.pi / 2)], dim=1).sin()
    rounding_factor = as_float64(10**CYCLE_DECIMALS)
    return ((features * rounding_factor).round() / rounding_factor).float()


def category_encoder(
    column: Category, target_encoding: TargetEncoding | None
) -> Callable[[Tensor], Tensor]:
    """Return the function from a categorical column's integer codes, (rows,), to its features.

    Frequent categories are one-hot encoded. If there are many, the rarer ones are represented by
    their mean target (`target_encoding`), in further features. With two categories of each kind:

        code   category            one-hot feature   mean target
        0, 1   frequent            0, 1              0
        2, 3   rare                2 ("other")       its own
        4      not seen before     2 ("other")       the default
        5      missing             3                 0
    """
    n_frequent = len(column.levels)
    n_rare = len(target_encoding.levels) if target_encoding else 0
    other_feature = n_frequent
    missing_feature = n_frequent + 1
    feature_by_code = torch.tensor(
        [*range(n_frequent), *[other_feature] * n_rare, other_feature, missing_feature]
    )

    def one_hot(codes: Tensor) -> Tensor:
        return (feature_by_code[codes][:, None] == torch.arange(column.width)).float()

    if target_encoding is None:
        return one_hot
    n_codes = len(feature_by_code)
    mean_target_by_code = torch.zeros(n_codes, target_encoding.width, dtype=torch.float32)
    rare_or_unseen = slice(n_frequent, n_frequent + n_rare + 1)
    mean_target_by_code[rare_or_unseen] = torch.from_numpy(target_encoding.lookup_table)
    return lambda codes: torch.cat([one_hot(codes), mean_target_by_code[codes]], dim=1)


def encode_text(network: nn.Module, column: Text, token_ids: Tensor) -> Tensor:
    """Return the standardised embeddings that a network gives the token ids."""
    return (network(token_ids) - torch.tensor(column.mean)) / torch.tensor(column.std)

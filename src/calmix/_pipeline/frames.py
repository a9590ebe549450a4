"""Making a data frame of one row, for which pandas' constructor takes longer than the model."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from calmix._arrays import Array

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None


def as_frame(columns: dict[str, Array], index: Any) -> pd.DataFrame:
    if create_dataframe_from_blocks is None or len(next(iter(columns.values()))) > 1:
        return pd.DataFrame(columns, index)
    names, places = _layout(tuple(columns))
    cells = (_text(one[0]).copy() if type(one[0]) is str else one[None] for one in columns.values())
    blocks = list(zip(cells, places, strict=True))
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(1) if index is None else index, names.view())


@lru_cache(64)
def _layout(names: tuple[str, ...]) -> tuple[pd.Index, list[Array]]:
    return pd.Index(names), list(np.arange(len(names))[:, None])


@lru_cache(4096)
def _text(text: str) -> Any:
    """In the type that pandas would choose."""
    column = pd.Series([text])
    return column.to_numpy()[None] if column.dtype == object else column.array

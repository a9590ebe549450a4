"""Encoding one record without building a table, which would cost ten times as much as the model.

It takes only what is plain, and leaves to the general reader any record that might earn a warning or an error.
"""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

from calmix._arrays import Array
from calmix._inputs.tables.drift import Profile
from calmix._tables.columns import Category, Date, Number, Text, soft_clip
from calmix._tables.read import as_cell
from calmix._tables.schema import Schema
from calmix._tables.text import MISSING, canonical, clean

_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,17})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)


class NotPlain(Exception):
    pass


def one_record(data: Any) -> Mapping[Any, Any] | None:
    """The values, if `data` is a dict of them, a list of one such dict, or a pandas frame of one row."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    if isinstance(data, dict):
        return data
    if hasattr(data, "iloc") and data.ndim == 2 and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.to_numpy(object)[0], strict=True))
    return None


class RecordEncoder:
    def __init__(self, schema: Schema, profile: Profile | None, na: tuple[str, ...]) -> None:
        starts = np.cumsum([0, *(column.width for column in schema.columns)]).tolist()
        placed = list(zip(starts, schema.columns, strict=False))
        self._numbers = [(at, one) for at, one in placed if isinstance(one, Number)]
        self._others = [(at, one) for at, one in placed if not isinstance(one, Number)]
        self._places = np.array([at for at, _ in self._numbers], int)
        self._centres, self._scales = (
            np.array([getattr(one, key) for _, one in self._numbers]) for key in ("centre", "scale")
        )
        self._low, self._high = profile.plain_ranges() if profile else (np.array(-np.inf), np.array(np.inf))
        self._never_missing = profile.never_missing() if profile else set()
        self._width, self._styled = starts[-1], set(schema.styles)
        self._missing = frozenset(na if "" in na else MISSING + na)
        self._codes = {key for key in map(canonical, na) if isinstance(key, float)}

    def __call__(self, record: Mapping[Any, Any]) -> Array:
        """float32 (1, width)."""
        features = np.zeros((1, self._width), np.float32)
        readers = {Number: self.number, Date: self._seconds}
        values = np.array([readers[type(one)](one.name, record.get(one.name, ())) for _, one in self._numbers], float)
        if ((values < self._low) | (values > self._high)).any():
            raise NotPlain
        features[0, self._places] = soft_clip(np.where(np.isnan(values), 0, values - self._centres) / self._scales)
        for (at, number), value in zip(self._numbers, values.tolist(), strict=True):
            if value != value and not number.flag_missing:
                raise NotPlain
            if value != value or type(number) is Date:
                number.encode(np.array([value]), features[:, at : at + number.width])
        for at, column in self._others:
            if isinstance(column, Text):
                raise NotPlain
            text = self.text(record.get(column.name, ()))
            if isinstance(column, Category):
                features[0, at + self._level(column, text) % column.width] = 1
            else:
                features[0, at : at + column.width] = column.table[
                    -1 if text is None else column.matcher.level(text, -1)
                ]
        return features

    def text(self, value: Any) -> str | None:
        """None if it is missing."""
        if type(value) is str:
            return None if (text := clean(value)) in self._missing else text
        if not isinstance(value, str | int | float | date | np.generic | None):
            raise NotPlain
        return None if (cell := as_cell(value)) is None or (text := clean(cell)) in self._missing else text

    def number(self, name: str, value: Any) -> float:
        """NaN if it is missing."""
        if type(value) is float and -1e100 < value < 1e100 and not self._codes:
            return value
        if not isinstance(value, int | float | np.integer | np.floating):
            if (text := self.text(value)) is None:
                return np.nan
            if name in self._styled or not _NUMBER.fullmatch(text):
                raise NotPlain
            value = text
        if (
            (isinstance(value, int) and abs(value) > 2**53)
            or abs(value := float(value)) > 1e100
            or value in self._codes
        ):
            raise NotPlain
        return value

    def _seconds(self, name: str, value: Any) -> float:
        if (text := self.text(value)) is None:
            return np.nan
        try:
            return (datetime.fromisoformat(text if _DATE.fullmatch(text) else "") - _EPOCH).total_seconds()
        except ValueError:
            raise NotPlain from None

    def _level(self, column: Category, text: str | None) -> int:
        position = -1 if text is None else column.matcher.level(text, len(column.levels))
        if column.name in self._never_missing if text is None else position == len(column.levels) and column.complete:
            raise NotPlain
        return position

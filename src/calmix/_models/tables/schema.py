"""The fitted encodings of all of a table's columns, and the feature matrix that they build.

An *encoding* says how one column becomes one or more features. Its type is `Column`, which is any
of `Number`, `Date`, `Category`, `TargetEncoding` and `Text`. A *level* is one value of a category.
Training fits a `Schema`, which is saved with the model, and applied again to new rows.

A table becomes features in two steps. `Schema.read` parses each column whole, so that all its cells
are read in the same way. `Schema.encode` then builds the features of any of the rows.

For example, an age that can be missing and a colour with two levels give six features:

    age, age is missing, red, blue, any other colour, colour is missing
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self, TypeVar

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.tables.columns import (
    ENCODINGS,
    Category,
    Column,
    Date,
    Embed,
    FineTunedText,
    Number,
    TargetEncoding,
    Text,
    soft_clip,
)
from calmix._models.tables.unseen_values import UnseenValueCheck
from calmix._utils.arrays import Array, row_chunks
from calmix._utils.files import Json
from calmix._utils.validation import lookup

# Warn if at least this fraction of new rows has a kind of value that never occurred in training: a
# missing number (see `unseen_values.py`), or a new level (see `rising_rates.py`).
MIN_NOTABLE_FRACTION = 0.01
# The feature matrix is filled this many cells at a time, to keep the temporary arrays small.
_CELLS_PER_CHUNK = 2**18

EncodingT = TypeVar("EncodingT")


class ColumnValues(NamedTuple):
    """A table's parsed columns, in the schema's order.

    Attributes:
        numbers: The numbers and dates, (columns, rows), with NaN where they are missing.
        levels: The categories, (columns, rows), as the position of the 1 in each one-hot vector.
            With the levels ["red", "blue"], red is 0, blue is 1, any other level is 2, and a
            missing value is 3.
        blocks: The finished features, (rows, width), of each target encoding and text column, by
            its position in the schema.
    """

    numbers: Array
    levels: Array
    blocks: dict[int, Array]

    def take(self, rows: Array) -> "ColumnValues":
        """Select some rows."""
        return ColumnValues(
            numbers=self.numbers.take(rows, axis=1),
            levels=self.levels.take(rows, axis=1),
            blocks={position: block[rows] for position, block in self.blocks.items()},
        )


class _NumberArrays(NamedTuple):
    """The fields of all numbers and dates as arrays, so that they can be encoded together."""

    centre: Array  # (columns, 1)
    scale: Array  # (columns, 1)
    flag_missing: Array  # Whether each column has a second feature that marks missing values.
    first_feature: Array  # The index of each column's first feature in the matrix.


@dataclass(frozen=True)
class Schema:
    """The encodings of a table's columns.

    Attributes:
        columns: The encodings, in the order of their features.
        left_out: For each column that is not used, the reason.
        styles: How each numeric column was written in training, such as with a decimal comma.
    """

    columns: list[Column]
    left_out: dict[str, str]
    styles: dict[str, str]

    @cached_property
    def spans(self) -> list[slice]:
        """The range of features that each encoding fills."""
        bounds = np.cumsum([0, *(column.width for column in self.columns)]).tolist()
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    @property
    def width(self) -> int:
        """The number of features."""
        return self.spans[-1].stop

    def of_kind(self, encoding: type[EncodingT]) -> list[EncodingT]:
        """Return the encodings of one class. A `Date` counts as a `Number` too."""
        return [column for column in self.columns if isinstance(column, encoding)]

    def with_spans(self, encoding: type[EncodingT]) -> list[tuple[EncodingT, slice]]:
        """Return the encodings of one class, each with the range of its features."""
        pairs = zip(self.columns, self.spans, strict=True)
        return [(column, span) for column, span in pairs if isinstance(column, encoding)]

    def with_styles(self, table: Table) -> Table:
        """Return the table, set to read an ambiguous number such as 1,234 as training did."""
        styles = {table.find(name) or name: style for name, style in self.styles.items()}
        return replace(table, styles=styles) if styles else table

    def read(self, table: Table, texts: bool = True) -> ColumnValues:
        """Find the columns by name, and parse them.

        Args:
            table: The table.
            texts: Whether to embed the text columns, which is slow. Without them, the result serves
                to detect drift, but `encode` would leave the texts' features at 0.
        """
        # `resolve` gives the name as this table spells it, and raises an error if it is absent.
        names = [table.resolve(column.name) for column in self.columns]
        numbers = np.empty((len(self._numbers.first_feature), len(table)))
        levels = np.empty((len(self._first_category_features), len(table)), np.int16)
        blocks = {}
        n_numbers = 0
        n_categories = 0
        for position, (column, name) in enumerate(zip(self.columns, names, strict=True)):
            if isinstance(column, Number):
                numbers[n_numbers] = column.read(table, name)
                n_numbers += 1
            elif isinstance(column, Category):
                levels[n_categories] = column.read(table, name)
                n_categories += 1
            elif isinstance(column, TargetEncoding) or texts:
                blocks[position] = column.read(table, name)
        self._unseen_values.warn_of_new_levels(table, levels)
        self._unseen_values.warn_if_newly_missing(table, np.isnan(numbers))
        return ColumnValues(numbers, levels, blocks)

    def encode(self, values: ColumnValues, rows: Array) -> Array:
        """Return the features of some rows, as float32 (rows, width).

        All columns of one kind are encoded in a few NumPy calls, and not one by one. This keeps the
        overhead low when predicting a single record.
        """
        features = np.zeros((len(rows), self.width), np.float32)
        first_feature = self._numbers.first_feature
        flag_missing = self._numbers.flag_missing
        for chunk in row_chunks(features, _CELLS_PER_CHUNK):
            numbers, levels, blocks = values.take(rows[chunk])
            out = features[chunk]
            out[:, first_feature] = self.scale_numbers(numbers).T
            # A number's flag for missing values is the feature right after its value.
            out[:, first_feature[flag_missing] + 1] = np.isnan(numbers[flag_missing]).T
            one_hot_features = levels + self._first_category_features  # (categories, rows)
            row_indices = np.arange(len(out))  # (rows,), which is broadcast over the categories
            out[row_indices, one_hot_features] = 1
            for index, date, cycle_span in self._dates:
                out[:, cycle_span] = date.cycle_features(numbers[index])
            for position, block in blocks.items():
                out[:, self.spans[position]] = block
        return features

    def scale_numbers(self, numbers: Array) -> Array:
        """Standardise and softly clip `ColumnValues.numbers`. A missing value becomes 0."""
        with np.errstate(over="ignore"):
            centred = np.where(np.isnan(numbers), 0, numbers - self._numbers.centre)
            return soft_clip(centred / self._numbers.scale)

    def to_json(self) -> Json:
        """Return everything but the text encoder, for a saved run."""
        columns = []
        for column in self.columns:
            names = [field.name for field in fields(column) if field.name != "embed"]
            saved_fields = {name: getattr(column, name) for name in names}
            columns.append({"kind": str(column.kind)} | saved_fields)
        return {"columns": columns, "left_out": self.left_out, "styles": self.styles}

    @classmethod
    def from_json(
        cls, saved: Json, embed: Embed | None = None, embed_fine_tuned: Embed | None = None
    ) -> Self:
        """Rebuild a schema from `to_json`, with the frozen and the fine-tuned text encoder."""
        columns = []
        for saved_column in saved["columns"]:
            arguments = dict(saved_column)
            encoding = lookup("kind of column", arguments.pop("kind"), ENCODINGS)
            if encoding is Text:
                arguments["embed"] = embed
            elif encoding is FineTunedText:
                arguments["embed"] = embed_fine_tuned
            columns.append(encoding(**arguments))
        return cls(columns, saved["left_out"], saved["styles"])

    @cached_property
    def _unseen_values(self) -> UnseenValueCheck:
        return UnseenValueCheck(self.of_kind(Category), self.of_kind(Number), MIN_NOTABLE_FRACTION)

    @cached_property
    def _numbers(self) -> _NumberArrays:
        numbers = self.of_kind(Number)
        centre = np.array([number.centre for number in numbers], float)
        scale = np.array([number.scale for number in numbers], float)
        flag_missing = np.array([number.flag_missing for number in numbers], bool)
        first_feature = np.array([span.start for _, span in self.with_spans(Number)], int)
        return _NumberArrays(centre[:, None], scale[:, None], flag_missing, first_feature)

    @cached_property
    def _first_category_features(self) -> Array:
        """The index of each category's first feature in the matrix, as (categories, 1)."""
        return np.array([span.start for _, span in self.with_spans(Category)], int)[:, None]

    @cached_property
    def _dates(self) -> list[tuple[int, Date, slice]]:
        """The row in `ColumnValues.numbers`, the encoding, and the cycle features of each date."""
        dates = []
        for index, (column, span) in enumerate(self.with_spans(Number)):
            if isinstance(column, Date):
                # A date's last features are a sine and a cosine for each cycle, such as the week.
                n_cycle_features = 2 * len(column.cycles)
                dates.append((index, column, slice(span.stop - n_cycle_features, span.stop)))
        return dates

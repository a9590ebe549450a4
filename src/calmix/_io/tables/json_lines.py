"""Parsing JSON Lines, which has one record on each line, into Arrow tables for the module `read`.

Left to itself, `pyarrow.json` would round a long id, take "2021-01-02" for a time, and refuse a key
whose values differ in type. So it is always given the types. When a block of lines does not fit the
types so far, they are *widened*: after {"x": 1}, the record {"x": 2.5} makes x a float, and then
{"x": "high"} makes it text. Arrow reads only quoted values as text, so from then on, a value of x
such as 2.5 is put in quotes before Arrow sees it.

Python writes NaN and Infinity, which are not JSON. NaN is rewritten as null, and Infinity is read
as text.

Any line may bring a new key or type. The parsed blocks therefore wait, in a temporary file if they
are large, until the last line has been read.
"""

import json
import pickle
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import TEXT, as_text
from calmix._io.tables.formats import MAX_COLUMNS, MAX_SPOOLED_BYTES
from calmix._io.tables.json_values import (
    MAX_EXACT_FLOAT,
    Kind,
    decode_key,
    kind_of,
    member_pattern,
    type_that_holds,
)
from calmix._io.tables.partial_lines import is_partial_record, warn_of_partial_line
from calmix._utils.errors import CalmixError, temporary_space_error
from calmix._utils.text import to_text

_BLOCK_LINES = 4096
# A table of up to this many cells (keys × records) is read, however many of them are empty.
_ALWAYS_ALLOWED_CELLS = 20_000_000
# In a larger table, at least one cell in this many must be filled.
_MAX_SPARSITY = 200


def read_json_lines(lines: Iterator[str], source: str, is_log: bool = False) -> Iterator[pa.Table]:
    """Yield the records in blocks that all have the same columns and types.

    `source` is how messages name the file. `is_log` says that it may still be being written, so
    that a partial last record is left out.
    """
    parser = _Parser(source)
    n_blocks = 0
    with SpooledTemporaryFile(MAX_SPOOLED_BYTES) as waiting:
        for block in parser.blocks(lines, is_log):
            try:
                pickle.dump(block, waiting, pickle.HIGHEST_PROTOCOL)
                waiting.flush()
            except OSError as error:
                raise temporary_space_error(f"the records of {source}", error) from None
            n_blocks += 1
        waiting.seek(0)
        for _ in range(n_blocks):
            yield _with_schema(pickle.load(waiting), parser.schema)


class _Parser:
    """A parser for one file, which widens the columns' types as it reads on.

    Attributes:
        schema: The types that hold every value so far.
    """

    def __init__(self, source: str) -> None:
        self.schema = pa.schema([])
        self._source = source
        self._kinds: dict[str, set[Kind]] = {}  # The kinds of value that each key has had.
        self._keys_to_quote: set[str] = set()  # Text columns that also have non-text values.
        self._has_nan = False  # Whether any key has had the value NaN.
        self._n_records = 0
        self._n_filled = 0  # The number of cells so far that are not null.

    def blocks(self, lines: Iterator[str], is_log: bool) -> Iterator[pa.Table]:
        """Yield blocks of records, each with the schema as it was at the time."""
        first_line = 1
        while True:
            block = list(islice(lines, _BLOCK_LINES))
            if not block:
                return
            if is_log and is_partial_record(block[-1]):
                block.pop()
                warn_of_partial_line(first_line + len(block), self._source)
            records = [line for line in block if not line.isspace()]
            if records:
                self._n_records += len(records)
                try:
                    table = self._parse_and_widen(records)
                except _BadRecords:
                    raise self._error_at_first_bad_line(block, first_line) from None
                self._n_filled += sum(len(cells) - cells.null_count for cells in table.columns)
                self._check_size()
                yield table
            first_line += len(block)

    def _parse_and_widen(self, records: list[str]) -> pa.Table:
        """Parse the records with the current schema, or else widen the schema and parse again."""
        try:
            table = self._parse(records)
            if not self._may_have_new_long_integers(table):
                return table
        except _BadRecords:
            pass  # Most often there is a new key or type. If not, the next call fails again.
        self._widen_schema(records)
        return self._parse(records)

    def _parse(self, records: list[str]) -> pa.Table:
        """Parse lines that each hold one record that fits the schema."""
        import pyarrow.json

        if not all(line.lstrip().startswith("{") for line in records):
            raise _BadRecords("it is not a record")
        text = "".join(records)
        if self._keys_to_quote or (self._has_nan and "NaN" in text):
            text = member_pattern().sub(self._rewrite_member, text)
        data = text.encode()
        # Arrow parses about four pieces in parallel. Each must be longer than any line.
        longest_line = max(map(len, data.splitlines())) + len("\r\n")
        piece_bytes = len(data) // 4 + longest_line
        read_options = pyarrow.json.ReadOptions(block_size=piece_bytes)
        parse_options = pyarrow.json.ParseOptions(self.schema, unexpected_field_behavior="error")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(data), read_options, parse_options)
        except pa.ArrowException as error:
            raise _BadRecords(_reason(error)) from None
        if len(table) != len(records):
            raise _BadRecords("it is not one record")
        return table

    def _rewrite_member(self, member: re.Match[str]) -> str:
        """Rewrite a match such as `"x": 2.5` so that Arrow reads it as the column's type."""
        key, value = member.groups()
        is_bare_value = value[0] != '"' and value != "null"
        if is_bare_value and decode_key(key) in self._keys_to_quote:
            return member[0].removesuffix(value) + _as_string(value)
        if value == "NaN":
            return member[0].removesuffix(value) + "null"
        return member[0]

    def _may_have_new_long_integers(self, table: pa.Table) -> bool:
        """Return whether a column not known to have long integers now has a value of 2**53 or more.

        The column's type must then be chosen again, because a float would round such an integer.
        """
        for key, cells in zip(table.column_names, table.columns, strict=True):
            is_numeric = cells.type in (pa.int64(), pa.float64())
            if is_numeric and Kind.LONG_INTEGER not in self._kinds[key]:
                largest = pc.max(pc.abs(cells)).as_py() or 0
                if largest >= MAX_EXACT_FLOAT:
                    return True
        return False

    def _widen_schema(self, records: list[str]) -> None:
        """Note the keys and the kinds of value in these lines, and choose the types again."""
        members = member_pattern().findall("".join(records))  # (key, value) pairs, as JSON text
        for key, value in dict.fromkeys(members):  # each distinct pair once, in order
            kinds = self._kinds.setdefault(decode_key(key), set())
            if value != "null":
                kinds.add(kind_of(value))
        self._check_size(n_new_cells=len(members))

        types = {key: type_that_holds(kinds) for key, kinds in self._kinds.items()}
        self.schema = pa.schema(types)
        self._has_nan = any(Kind.NAN in kinds for kinds in self._kinds.values())
        self._keys_to_quote = {
            key for key in types if types[key] == TEXT and self._kinds[key] != {Kind.STRING}
        }

    def _check_size(self, n_new_cells: int = 0) -> None:
        """Raise an error if the table would be too wide, or large and nearly empty.

        `n_new_cells` counts the filled cells of a block that has not been parsed yet.
        """
        n_keys = len(self._kinds)
        max_cells = max(_ALWAYS_ALLOWED_CELLS, _MAX_SPARSITY * (self._n_filled + n_new_cells))
        if n_keys > MAX_COLUMNS or n_keys * self._n_records > max_cells:
            raise CalmixError(
                f"The first {self._n_records:,} records of {self._source} have {n_keys:,} "
                f"different keys, and each key would be a column. The limit is {MAX_COLUMNS:,}, "
                f"with one cell in {_MAX_SPARSITY} filled. Keep the keys that you need."
            )

    def _error_at_first_bad_line(self, block: list[str], first_line: int) -> CalmixError:
        """Bisect for the shortest start of the block that cannot be parsed."""

        def problem_up_to(last: int) -> str:
            records = [line for line in block[: last + 1] if not line.isspace()]
            try:
                if records:
                    self._parse(records)
            except _BadRecords as error:
                return str(error)
            return ""

        def has_problem_up_to(last: int) -> bool:
            return bool(problem_up_to(last))

        first_bad = bisect_left(range(len(block)), True, key=has_problem_up_to)
        problem = problem_up_to(first_bad)
        return CalmixError(
            f"Cannot read line {first_line + first_bad} of {self._source}: {problem}. "
            "JSON must have one record on each line."
        )


class _BadRecords(Exception):
    """Some lines are not records, or do not fit the schema. The message gives the reason."""


def _reason(error: pa.ArrowException) -> str:
    """Restate Arrow's message. Its row number counts from the start of a piece, and is dropped."""
    reason = re.sub(r"^JSON parse error: |\.?( in row \d+)?$", "", str(error))
    return "a key is given twice" if reason.endswith("specified twice") else reason


def _as_string(value: str) -> str:
    """Rewrite one value as a JSON string, spelled as a typed cell of any other format would be."""
    try:
        return json.dumps(to_text(json.loads(value)))
    except ValueError as error:
        raise _BadRecords(getattr(error, "msg", str(error))) from None


def _with_schema(block: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a block the columns and types that later lines called for."""
    keys = set(block.column_names)
    columns = []
    for field in schema:
        if field.name not in keys:
            columns.append(pa.nulls(len(block), field.type))
        elif field.type == TEXT:
            columns.append(as_text(block[field.name]))
        else:
            columns.append(block[field.name].cast(field.type))
    return pa.table(columns, schema=schema)

"""JSON Lines. Only all its lines say what its columns are, so a file that is read in blocks is read twice."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from calmix._core.errors import CalmixError
from calmix._core.text import to_text

_BLOCK_LINES = 1024
_ANY_CELLS, _SPARSEST = 20_000_000, 200  # a larger table must have one cell in so many filled
_EXACT = 2**53  # from here on, a float may be a whole number that was rounded

Columns = dict[str, pa.Array | pa.ChunkedArray]


def read_json_lines(
    lines: Iterable[str], again: Callable[[], Iterable[str]] | None, source: str, most_keys: int
) -> Iterator[pa.Table]:
    """Blocks that all have the same columns and types. Unless the lines can be had `again`, all are held meanwhile."""
    kinds, kept, rows, filled = Columns(), [], 0, 0

    def check(keys: int, more_rows: int, more_filled: int) -> None:
        if keys > most_keys or keys * (rows + more_rows) > max(_ANY_CELLS, _SPARSEST * (filled + more_filled)):
            raise CalmixError(
                f"The first {rows + more_rows:,} records of {source} have {keys:,} different keys, and each key would "
                f"be a column. The limit is {most_keys:,}, with one cell in {_SPARSEST} filled. Keep the keys that you "
                "need."
            )

    for count, columns in _blocks(lines, source, kinds, check):
        rows, filled = rows + count, filled + sum(count - cells.null_count for cells in columns.values())
        check(len(columns), 0, 0)
        for key, cells in columns.items():
            if key not in kinds or cells.type != kinds[key].type or cells.type == pa.int64():
                kinds[key] = _deciding(_joined([kinds.get(key, pa.nulls(0)), _deciding(cells)]))
        kept += [] if again else [(count, columns)]
    for count, columns in _blocks(again(), source, kinds, lambda *_: None) if again else kept:
        yield pa.table({key: _as_type(columns.get(key, pa.nulls(count)), own.type) for key, own in kinds.items()})


def _blocks(
    lines: Iterable[str], source: str, kinds: Columns, check: Callable[[int, int, int], None]
) -> Iterator[tuple[int, Columns]]:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    while block := list(islice(numbered, _BLOCK_LINES)):
        if (columns := _like_earlier([line for _, line in block], kinds)) is None:
            records = list(_records(block, source))
            check(len(keys := dict.fromkeys(chain(kinds, *records))), len(block), sum(map(len, records)))
            columns = {key: _cells([record.get(key) for record in records]) for key in keys}
        yield len(block), columns


def _like_earlier(lines: list[str], kinds: Columns) -> Columns | None:
    """Arrow is much faster, but left to itself it would round a long id, and take 2021-01-02 for a time."""
    from pyarrow import json as arrow

    schema = pa.schema((key, cells.type) for key, cells in kinds.items())
    with suppress(pa.ArrowException, UnicodeError):
        text = "".join(lines).encode()
        options = arrow.ReadOptions(False, len(text) + 1), arrow.ParseOptions(schema, False, "error")
        table = arrow.read_json(pa.BufferReader(text), *options)
        largest = (pc.max(pc.abs(cells)).as_py() or 0 for cells in table.columns if cells.type == pa.float64())
        if len(table) == len(lines) and max(largest, default=0) < _EXACT:
            return dict(zip(table.column_names, table.columns, strict=True))
    return None


def _records(lines: Iterable[tuple[int, str]], source: str) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(object_pairs_hook=_record).decode
    for number, line in lines:
        try:
            if isinstance(record := decode(line), dict):
                yield record
                continue
            fault = "it is not a record"
        except ValueError as error:
            fault = getattr(error, "msg", str(error))
        raise CalmixError(f"Cannot read line {number} of {source}: {fault}. JSON must have one record on each line.")


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return record


def _cells(values: list[Any]) -> pa.Array:
    """Values of one type keep it, as do lists of numbers. All else is text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        kinds = set(map(type, chain(*filter(None, values))))
    try:
        return pa.array(values) if kinds <= {int, float} or kinds in ({str}, {bool}) else _texts(values)
    except (pa.ArrowException, OverflowError):  # a whole number too long for its type
        return _texts(values)


def _deciding(cells: Any) -> Any:
    """As few as decide a column's type. A whole number may be too long to become a float."""
    return pa.array(pc.min_max(cells).as_py().values(), cells.type) if cells.type == pa.int64() else cells[:0]


def _as_type(cells: Any, kind: pa.DataType) -> Any:
    return _texts(cells.to_pylist()) if kind == pa.large_string() != cells.type else cells.cast(kind)


def _joined(pieces: list[Any]) -> Any:
    try:
        return pa.concat_tables([pa.table([one], [""]) for one in pieces], promote_options="permissive")[0]
    except pa.ArrowException:
        return _texts([])


def _texts(values: list[Any]) -> pa.Array:
    return pa.array(map(to_text, values), pa.large_string())

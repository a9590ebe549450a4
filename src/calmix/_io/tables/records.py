"""JSON Lines. Arrow's own reader would round a long id, and take a text such as 2021-01-02 for a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from calmix._core.errors import CalmixError
from calmix._core.text import to_text

_BLOCK_RECORDS = 1024
_ANY_CELLS, _SPARSEST = 20_000_000, 200  # a larger table must have one cell in so many filled


def read_json_lines(lines: Iterable[str], source: str, most_keys: int) -> pa.Table:
    """It comes whole, since only all its lines say what its columns are."""
    pieces, rows, filled, records = dict[str, list[pa.Array]](), 0, 0, _records(lines, source)
    while block := list(islice(records, _BLOCK_RECORDS)):
        keys = dict.fromkeys(chain(pieces, *block))
        before, rows, filled = rows, rows + len(block), filled + sum(map(len, block))
        if len(keys) > most_keys or len(keys) * rows > max(_ANY_CELLS, _SPARSEST * filled):
            raise CalmixError(
                f"The first {rows:,} records of {source} have {len(keys):,} different keys, and each key would be a "
                f"column. The limit is {most_keys:,}, with one cell in {_SPARSEST} filled. Keep the keys that you need."
            )
        for key in keys:
            pieces.setdefault(key, [pa.nulls(before)]).append(_cells([record.get(key) for record in block]))
    return pa.table({key: _joined(own) for key, own in pieces.items()})


def _records(lines: Iterable[str], source: str) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(object_pairs_hook=_record).decode
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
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


def _joined(pieces: list[pa.Array]) -> pa.ChunkedArray:
    try:
        return pa.concat_tables([pa.table([one], [""]) for one in pieces], promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.chunked_array([_texts(one.to_pylist()) for one in pieces])


def _texts(values: list[Any]) -> pa.Array:
    return pa.array(map(to_text, values), pa.large_string())

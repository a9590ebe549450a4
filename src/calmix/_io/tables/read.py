"""The one reader behind every command: it turns a file, or data in memory, into a `Table`.

`read_table` reads everything at once. `read_blocks` yields a long file in *blocks* of consecutive
rows, so that memory stays bounded. The parser of the file's format yields *parts* of whatever
length suits it, and this module regroups those into blocks.

Throughout, `source` is how messages name the input, and `unit` is what they count in it:
"line" for a text file, and "row" for anything else.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables import columnar, formats
from calmix._io.tables.cells import to_column
from calmix._io.tables.delimited import DelimitedText
from calmix._io.tables.json_lines import read_json_lines
from calmix._io.tables.layout import data_rows
from calmix._io.tables.memory import columns_in, is_column
from calmix._io.tables.parquet_folders import read_parquet_folder
from calmix._io.tables.paths import existing_file
from calmix._io.tables.row_groups import DataRows
from calmix._io.tables.table import Table
from calmix._io.tables.text_lines import read_lines
from calmix._io.tables.unread import unread_columns
from calmix._io.tables.whole_file import WholeFile
from calmix._io.tables.workbooks import read_sheet
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all, quote_path
from calmix._utils.options import PathLike
from calmix._utils.text import clean_text

# The most rows in a block of a long file.
_MAX_BLOCK_ROWS = 16_384
# How messages name data that did not come from a file.
_IN_MEMORY = "the table"


def read_table(data: Any, options: ReadOptions | None = None) -> Table:
    """Read a file, a folder of Parquet files, a data frame, records, or a dict of columns."""
    options = options or ReadOptions()
    if isinstance(data, Table):
        return data
    if isinstance(data, pa.Table):
        return _from_arrow(data, _IN_MEMORY, options, np.arange(len(data)))
    if isinstance(data, str | os.PathLike):
        [table] = _read_file(data, options, whole=True)
        return table
    return _from_memory(data, options)


def read_blocks(path: PathLike, options: ReadOptions, *, is_log: bool = False) -> Iterator[Table]:
    """Yield a file's rows in blocks of bounded size.

    Each block refers to the `WholeFile`, so that all blocks read ambiguous dates and decimal marks
    in the same way.

    `is_log` says that the file may still be being written. A partial last line is then left out,
    with a warning. In any other file, such a line raises an error.
    """
    read = partial(_read_file, path, options, whole=False, is_log=is_log)
    can_read_again = Path(path).is_file() or Path(path).is_dir()  # A pipe can be read only once.
    file = None
    for block in read():
        if file is None and can_read_again:
            file = WholeFile(block, read)
        yield replace(block, file=file)


def _read_file(
    path: PathLike, options: ReadOptions, whole: bool, is_log: bool = False
) -> Iterator[Table]:
    """Yield the file as one table if `whole` is set, and otherwise in blocks."""
    source = quote_path(path)
    try:
        if formats.is_parquet_folder(Path(path)):
            parts = read_parquet_folder(Path(path), source, whole)
            yield from _typed_tables(parts, source, options, whole)
        else:
            with formats.open_table(existing_file(path), source) as (stream, suffix):
                yield from _read_stream(stream, suffix, source, options, whole, is_log)
    except UnicodeError:
        raise CalmixError(
            f"{source} is not {options.encoding or 'UTF-8'} text. Name its encoding with "
            f"{option('encoding')}: Excel on Windows saves cp1252 in Western Europe, and utf-16 as "
            "'Unicode text'."
        ) from None
    except formats.READ_ERRORS as error:
        raise CalmixError(
            f"Cannot read {source}: {str(error).rstrip('.')}. Check the file, or save it again."
        ) from None


def _read_stream(
    stream: IO[bytes], suffix: str, source: str, options: ReadOptions, whole: bool, is_log: bool
) -> Iterator[Table]:
    """Pass the stream to the parser of its format. An unknown suffix means delimited text."""
    if suffix in formats.PARQUET:
        parts = columnar.read_parquet(formats.seekable(stream), source, whole)
        return _typed_tables(parts, source, options, whole)
    if suffix in formats.FEATHER:
        parts = columnar.read_feather(formats.seekable(stream), whole)
        return _typed_tables(parts, source, options, whole)
    if suffix in formats.WORKBOOKS:
        return _sheet_tables(formats.seekable(stream), source, options)
    lines = read_lines(stream, source, options.encoding, is_log)
    if suffix in formats.JSON_LINES:
        return _typed_tables(read_json_lines(lines, source, is_log), source, options, whole)
    return _text_tables(DelimitedText.open(lines, source, options, is_log), options, whole)


def _text_tables(text: DelimitedText, options: ReadOptions, whole: bool) -> Iterator[Table]:
    """Make tables of the rows below the header of a CSV file."""
    parts = data_rows(text.blocks(), text.source, "line", text.commas_may_split_cells)
    for rows in _in_blocks(parts, whole):
        table = _from_rows(rows, text.source, "line", options)
        yield replace(table, semicolons=text.separator == ";")


def _sheet_tables(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Table]:
    """Make one table of the rows below the header of a workbook's sheet."""
    for rows in data_rows([read_sheet(stream, source, options)], source, "row"):
        yield _from_rows(rows, source, "row", options)


def _typed_tables(
    parts: Iterable[pa.Table], source: str, options: ReadOptions, whole: bool
) -> Iterator[Table]:
    """Make tables of the parts of a file whose columns have types, such as Parquet."""
    for rows in _in_blocks(_numbered(parts), whole):
        yield _from_arrow(rows.cells, source, options, rows.positions)


def _numbered(parts: Iterable[pa.Table]) -> Iterator[DataRows]:
    """Give the rows their numbers in the file, counted from 1. No rows are skipped."""
    first = 1
    for part in parts:
        yield DataRows(part, np.arange(first, first + len(part)), gaps=np.zeros(len(part), int))
        first += len(part)


def _in_blocks(parts: Iterable[DataRows], whole: bool) -> Iterator[DataRows]:
    """Regroup the rows into blocks of equal length, or into a single block if `whole` is set.

    An empty file yields one empty block, so that the caller reports that it has no rows.
    """
    pending: list[DataRows] = []
    for part in parts:
        pending.append(part)
        if whole:
            continue
        rows = DataRows.concatenate(pending)
        block_rows = formats.rows_per_block(rows.cells.num_columns, _MAX_BLOCK_ROWS)
        while len(rows) > block_rows:
            yield rows[:block_rows]
            rows = rows[block_rows:]
        pending = [rows]
    if pending:
        yield DataRows.concatenate(pending)
    else:
        yield DataRows(pa.table({}), positions=np.zeros(0, int), gaps=np.zeros(0, int))


def _from_rows(rows: DataRows, source: str, unit: str, options: ReadOptions) -> Table:
    """Make a table of rows of text."""
    names = rows.cells.column_names
    _check_names_and_length(names, len(rows), source)
    columns = dict(zip(names, rows.cells.columns, strict=True))
    # Empty rows and repeated headers were skipped. {5: 2} says that two stood just above row 5.
    gaps = {int(row): int(rows.gaps[row]) for row in np.flatnonzero(rows.gaps)}
    return Table(source, columns, rows.positions, unit, options, gaps=gaps)


def _from_arrow(stored: pa.Table, source: str, options: ReadOptions, positions: Array) -> Table:
    """Make a table of typed columns."""
    names = [clean_text(name) for name in stored.column_names]
    n_rows = len(stored) if names else 0  # Arrow can count rows in a table with no columns.
    _check_names_and_length(names, n_rows, source)
    columns = dict(zip(names, map(to_column, stored.columns), strict=True))
    index = [clean_text(name) for name in columnar.index_columns(stored)]
    unread = {clean_text(name): reason for name, reason in unread_columns(stored).items()}
    return Table(source, columns, positions, "row", options, index=index, unread=unread)


def _from_memory(data: Any, options: ReadOptions) -> Table:
    """Make a table of a data frame, records, or a dict of columns."""
    names = []
    columns = []
    for name, values in columns_in(data):
        if not is_column(values):
            raise CalmixError(
                f"Column {quote(name)} is the single value {quote(values)}. "
                "Give a list with a value for each row."
            )
        names.append(clean_text(name))
        columns.append(to_column(values))
    lengths = set(map(len, columns))
    if len(lengths) > 1:
        raise CalmixError(
            f"The columns of {_IN_MEMORY} differ in length: {sorted(lengths)}. "
            "Give each column the same rows."
        )
    n_rows = max(lengths, default=0)
    _check_names_and_length(names, n_rows, _IN_MEMORY)
    columns_by_name = dict(zip(names, columns, strict=True))
    return Table(_IN_MEMORY, columns_by_name, np.arange(n_rows), "row", options)


def _check_names_and_length(names: list[str], n_rows: int, source: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise CalmixError(
            f"{source} has more than one column named {quote_all(repeated)}. Rename them; or, if "
            f"the header is further down or missing, pass {option('skip_rows')} or add one."
        )
    if not n_rows:
        raise CalmixError(f"{source} has no rows. Give a table with some data.")

"""Writing tables, such as the output of `calmix predict`, as CSV, TSV, Parquet or Feather.

In CSV and TSV, text is escaped against formula injection: a cell that a spreadsheet would run as a
formula gets a leading apostrophe, which calmix removes when it reads the file back.
"""

import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calmix._io.tables.cells import is_string_type
from calmix._io.tables.formats import CODECS, FEATHER, JSON_LINES, PARQUET, READ_ERRORS, WORKBOOKS
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import atomic_write
from calmix._utils.messages import option, quote_all, quote_path
from calmix._utils.notes import warn
from calmix._utils.text import escape_formula

if TYPE_CHECKING:
    from pyarrow import parquet

# A file with any other suffix is written as CSV. These suffixes would misname a CSV file.
_REFUSED_SUFFIXES = (
    *WORKBOOKS,
    *JSON_LINES,
    ".npz",
    ".html",
    ".safetensors",
    ".onnx",
    ".zip",
    ".xz",
)
# How much of a CSV file is searched for the end of its header.
_MAX_HEADER_BYTES = 2**20


def check_table_name(path: Path) -> None:
    """Raise an error if the file's suffix names a format that cannot be written."""
    suffix, _ = _output_format(path)
    if suffix in _REFUSED_SUFFIXES:
        raise CalmixError(
            f"Cannot write {quote_path(path)}: predictions are saved as .csv, .tsv, .csv.gz, "
            ".parquet or .feather."
        )


def to_csv(columns: Mapping[str, Array], separator: str = ",", header: bool = True) -> bytes:
    """Return the columns as CSV.

    A float gets the shortest digits that read back exactly, and NaN becomes an empty cell.
    """
    return _csv_bytes(_escape_formulas(_to_arrow(columns)), separator, header)


def write_table(path: Path, blocks: Iterable[Mapping[str, Array]]) -> None:
    """Write one or more blocks of rows in the format that the suffix names, atomically.

    A block maps each column's name to its values in some consecutive rows. The first block decides
    the file's columns and, for Parquet and Feather, their types.
    """
    suffix, codec = _output_format(path)
    tables = _with_same_columns(map(_to_arrow, blocks))
    with atomic_write(path) as file, pa.output_stream(_KeptOpen(file), codec) as stream:
        if suffix in PARQUET + FEATHER:
            _write_columnar(stream, tables, suffix)
        else:
            for number, table in enumerate(map(_escape_formulas, tables)):
                stream.write(_csv_bytes(table, _separator(suffix), header=number == 0))


def column_names_if_own_output(path: Path) -> list[str] | None:
    """Return a file's column names, if its header is exactly what `write_table` writes for them.

    `calmix predict` uses this to replace its own earlier output, but no other file. A file that
    another program has saved seldom passes: pandas and spreadsheets write a CSV header differently,
    and data frames add their metadata to Parquet and Feather.
    """
    suffix, codec = _output_format(path)
    try:
        with pa.input_stream(path, codec) as stream:
            if suffix in PARQUET + FEATHER:
                schema = _read_schema(stream, suffix)
                return None if schema.metadata else schema.names
            first_line = stream.read(_MAX_HEADER_BYTES).partition(b"\n")[0] + b"\n"
        parse_options = pyarrow.csv.ParseOptions(delimiter=_separator(suffix))
        header = pyarrow.csv.read_csv(pa.BufferReader(first_line), parse_options=parse_options)
        names = header.column_names
    except (*READ_ERRORS, UnicodeError):
        return None
    # R's write.csv quotes a header as calmix does, but leaves its first column unnamed.
    if names[0] and first_line == _csv_bytes(header, _separator(suffix), header=True):
        return names
    return None


def _output_format(path: Path) -> tuple[str, str | None]:
    """Return the format's suffix and any compression: (".csv", "gzip") for "out.csv.gz"."""
    codec = CODECS.get(path.suffix.lower())
    if codec:
        path = path.with_suffix("")
    return path.suffix.lower(), codec


def _separator(suffix: str) -> str:
    return "\t" if suffix == ".tsv" else ","


def _to_arrow(columns: Mapping[str, Array]) -> pa.Table:
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def _with_same_columns(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Give every block the columns of the first, in the same order.

    The blocks of a long file can differ, because a column that is only guessed to hold the labels
    is recognised in some blocks and not in others.
    """
    first = next(tables)
    schema = first.schema
    yield first
    del first  # Otherwise this generator would keep the first block in memory to the end.

    incomplete: set[str] = set()
    for table in tables:
        names = set(table.column_names)
        added = sorted(names.difference(schema.names))
        if added:
            raise CalmixError(
                f"The output column {quote_all(added)} has values only after the first rows of the "
                f"input. Name the column of labels with {option('label')}."
            )
        for field in schema:
            if field.name not in names:
                incomplete.add(field.name)
                table = table.append_column(field, pa.nulls(len(table), field.type))
        yield table.select(schema.names)
    if incomplete:
        warn(
            f"The output column {quote_all(sorted(incomplete))} is empty in some rows, because no "
            f"labels were recognised there. Name the column of labels with {option('label')}."
        )


def _csv_bytes(table: pa.Table, separator: str, header: bool) -> bytes:
    buffer = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=header, delimiter=separator)
    pyarrow.csv.write_csv(table, buffer, options)
    return buffer.getvalue()


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Escape the names and the text cells that a spreadsheet would run as formulas."""
    names = [escape_formula(name) for name in table.column_names]
    return pa.table([_escape_cells(cells) for cells in table.columns], names)


def _escape_cells(cells: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Apply `escape_formula` to each distinct text of a column."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if not is_string_type(cells.type):
        return cells
    encoded = cells.cast(pa.large_string()).dictionary_encode().combine_chunks()
    escaped = pa.array(map(escape_formula, encoded.dictionary.to_pylist()), pa.string())
    return escaped.take(encoded.indices)


def _write_columnar(stream: pa.NativeFile, tables: Iterator[pa.Table], suffix: str) -> None:
    """Write Parquet or Feather, with the types of the first block."""
    first = next(tables)
    schema = first.schema
    with _columnar_writer(stream, schema, suffix) as writer:
        writer.write_table(first)
        del first  # Only one block at a time is kept in memory.
        for table in tables:
            columns = [_cast(table[field.name], field.type) for field in schema]
            writer.write_table(pa.table(columns, schema=schema))


def _columnar_writer(
    stream: pa.NativeFile, schema: pa.Schema, suffix: str
) -> "parquet.ParquetWriter | pa.ipc.RecordBatchFileWriter":
    from pyarrow import parquet

    if suffix in PARQUET:
        # A dictionary stores each distinct value once, which pays for labels but not for floats.
        text_columns = [field.name for field in schema if field.type == pa.string()]
        return parquet.ParquetWriter(stream, schema, use_dictionary=text_columns)
    return pa.ipc.new_file(stream, schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))


def _cast(cells: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    """Convert a block's column to the type that it had in the first block.

    Only an input column of integers that is passed through to the output changes its type: it
    arrives as text from a block in which some values are missing.
    """
    if cells.type == pa.string() and data_type != pa.string():
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return cells.cast(data_type)


def _read_schema(stream: pa.NativeFile, suffix: str) -> pa.Schema:
    from pyarrow import parquet

    file = stream if stream.seekable() else pa.BufferReader(stream.read())
    if suffix in PARQUET:
        return parquet.read_schema(file)
    return pa.ipc.open_file(file).schema


class _KeptOpen(io.RawIOBase):
    """A view of a file that leaves it open, since Arrow closes whatever it has written to."""

    def __init__(self, file: IO[bytes]) -> None:
        self.write = file.write  # type: ignore[method-assign]
        self.tell = file.tell  # type: ignore[method-assign]

    def writable(self) -> bool:
        return True

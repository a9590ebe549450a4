"""Reading Parquet and Feather files as Arrow tables.

Both formats can store a long text once and repeat it in every row (*dictionary encoding*), so a
small file may hold a column that fills all memory. Each column is therefore measured while it is
still encoded. One that would exceed a limit, which grows with the size of the file, is *oversized*.
`with_unread` replaces it with nulls, and it causes an error only if it is used.

Throughout, `source` is how messages name the file.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import is_string_type
from calmix._io.tables.formats import max_unpacked_bytes, too_large
from calmix._io.tables.unread import TOO_LARGE, with_unread
from calmix._utils.errors import CalmixError

if TYPE_CHECKING:
    from pyarrow import parquet

# Spark stores times as INT96. In Arrow's default of nanoseconds, the year 9999 overflows to 1816.
INT96_UNIT = "us"

_BATCH_ROWS = 8192
_READ_BUFFER_BYTES = 2**16
# What a cell takes in memory at the least: a float64, or the offset of a text.
_MIN_CELL_BYTES = 8
# Arrow's stream format starts with these bytes, and its file format, Feather, does not.
_STREAM_START = b"\xff\xff\xff\xff"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(stream: IO[bytes], source: str, whole: bool) -> Iterator[pa.Table]:
    """Yield a Parquet file as one table if `whole` is set, and otherwise in batches."""
    from pyarrow import parquet

    file_bytes = stream.seek(0, os.SEEK_END)
    oversized = oversized_parquet_columns([stream], file_bytes, source)
    # For batches, a small buffer and no reading ahead keep Arrow from loading whole row groups.
    buffer_size = 0 if whole else _READ_BUFFER_BYTES
    file = parquet.ParquetFile(
        stream, buffer_size=buffer_size, pre_buffer=False, coerce_int96_timestamp_unit=INT96_UNIT
    )
    names = None  # Arrow then reads all columns.
    if oversized:
        names = [name for name in file.schema_arrow.names if name not in oversized]
    parts = [file.read(names)] if whole else file.iter_batches(_BATCH_ROWS, columns=names)
    for part in parts:
        yield with_unread(pa.table(part), dict.fromkeys(oversized, TOO_LARGE))


def read_feather(stream: IO[bytes], whole: bool) -> Iterator[pa.Table]:
    """Yield a Feather file as one table if `whole` is set, and otherwise in its own batches."""
    from pyarrow import feather

    max_bytes = max_unpacked_bytes(stream.seek(0, os.SEEK_END))
    stream.seek(0)
    is_stream_format = stream.read(len(_STREAM_START)) == _STREAM_START
    stream.seek(0)
    parts: Iterable[pa.Table | pa.RecordBatch]
    if is_stream_format:  # Hugging Face's data sets are .arrow files of this kind.
        batches = pa.ipc.open_stream(stream)
        parts = [batches.read_all()] if whole else batches
    elif whole:
        parts = [feather.read_table(stream)]
    else:
        reader = pa.ipc.open_file(stream)
        parts = map(reader.get_batch, range(reader.num_record_batches))
    for part in map(pa.table, parts):
        columns = zip(part.column_names, part.columns, strict=True)
        oversized = [name for name, cells in columns if _decoded_text_bytes(cells) > max_bytes]
        yield with_unread(part.drop_columns(oversized), dict.fromkeys(oversized, TOO_LARGE))


def index_columns(table: pa.Table) -> list[str]:
    """Return the columns in which pandas stored a frame's index."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in table.column_names if name in stored or _UNNAMED_INDEX.fullmatch(name)]


def oversized_parquet_columns(
    files: Iterable[str | IO[bytes]], packed_bytes: int, source: str
) -> list[str]:
    """Return the oversized columns, or raise an error if the table has too many rows.

    The files are parts of one table, and `packed_bytes` is their total size on disk.
    """
    from pyarrow import parquet

    max_bytes = max_unpacked_bytes(packed_bytes)
    bytes_by_column: Counter[str] = Counter()
    n_rows = 0
    for file in files:
        footer = parquet.read_metadata(file)
        n_rows += footer.num_rows
        if _MIN_CELL_BYTES * n_rows > max_bytes:  # Every column would be oversized.
            raise CalmixError(f"{too_large(source)} Save fewer rows, or save them as CSV.")

        bytes_by_column += _stated_bytes_by_column(footer)
        # The footer counts a dictionary-encoded text only once, however many rows repeat it. Add
        # the repeats, unless the column is oversized already.
        paths = [
            path
            for path, name in _encoded_text_paths(footer).items()
            if bytes_by_column[name] <= max_bytes
        ]
        if paths:
            bytes_by_column += _decoded_bytes_by_column(file, paths)
    return [name for name, size in bytes_by_column.items() if size > max_bytes]


def _stated_bytes_by_column(footer: "parquet.FileMetaData") -> Counter[str]:
    """Return the size of each column after decompression, as the file's footer states it."""
    bytes_by_column: Counter[str] = Counter()
    for name, chunk in _column_chunks(footer):
        min_bytes = _MIN_CELL_BYTES * chunk.num_values
        bytes_by_column[name] += max(chunk.total_uncompressed_size, min_bytes)
    return bytes_by_column


def _encoded_text_paths(footer: "parquet.FileMetaData") -> dict[str, str]:
    """Map the path of each dictionary-encoded text to the name of its column.

    A plain column's path is its name. A nested column has paths such as "tags.list.element".
    """
    return {
        chunk.path_in_schema: name
        for name, chunk in _column_chunks(footer)
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    }


def _decoded_bytes_by_column(file: str | IO[bytes], paths: list[str]) -> Counter[str]:
    """Read dictionary-encoded texts without decoding them, and return their size once decoded."""
    from pyarrow import parquet

    bytes_by_column: Counter[str] = Counter()
    encoded = parquet.ParquetFile(file, read_dictionary=paths, pre_buffer=False)
    for batch in encoded.iter_batches(columns=paths):
        for name, cells in zip(batch.schema.names, batch.columns, strict=True):
            bytes_by_column[name] += _decoded_text_bytes(cells)
    return bytes_by_column


def _column_chunks(
    footer: "parquet.FileMetaData",
) -> Iterator[tuple[str, "parquet.ColumnChunkMetaData"]]:
    """Yield each column's name with the metadata of each chunk of rows in which it is stored."""
    names = set(footer.schema.to_arrow_schema().names)
    for row_group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(row_group.column, range(row_group.num_columns)):
            name = chunk.path_in_schema
            while "." in name and name not in names:  # It is a part of a list or a struct.
                name = name.rpartition(".")[0]
            yield name, chunk


def _decoded_text_bytes(cells: pa.Array | pa.ChunkedArray) -> int:
    """Return the size of the dictionary-encoded texts, once each row has its own copy."""
    if isinstance(cells, pa.ChunkedArray):
        return sum(map(_decoded_text_bytes, cells.chunks))
    if isinstance(cells, pa.DictionaryArray) and _holds_bytes(cells.dictionary.type):
        # `binary_length` does not take the string views that polars writes.
        lengths = pc.binary_length(cells.dictionary.cast(pa.large_binary())).take(cells.indices)
        return int(pc.sum(lengths, min_count=0).as_py())
    if isinstance(cells, pa.StructArray):
        return sum(map(_decoded_text_bytes, cells.flatten()))
    if hasattr(cells, "values"):  # Any kind of list.
        return _decoded_text_bytes(cells.values)
    return 0


def _holds_bytes(data_type: pa.DataType) -> bool:
    is_binary = data_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_binary or is_string_type(data_type) or pa.types.is_fixed_size_binary(data_type)

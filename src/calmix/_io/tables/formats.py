"""The kinds of file that hold a table: compressed ones, and those that Arrow reads with their types."""

import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import IO

import pyarrow as pa

from calmix._core.errors import CalmixError, quote_all

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PARQUET, FEATHER, JSON_LINES = (".parquet", ".pq"), (".feather", ".arrow", ".ipc"), (".jsonl", ".ndjson", ".json")
UNREADABLE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_ANY_BYTES, _MOST_GROWTH, _BLOCK_BYTES = 2**28, 200, 2**24
_BATCH_ROWS = 8192


def open_table(path: Path, source: str) -> tuple[IO[bytes], str]:
    """The table's bytes, and the suffix that says how they are laid out."""
    suffix, inner, size = path.suffix.lower(), PurePath(path.stem).suffix.lower(), path.stat().st_size
    if suffix in CODECS:
        return _unpacking(lambda: pa.input_stream(path, CODECS[suffix]), size, source), inner
    if suffix == ".xz":
        return _unpacking(lambda: lzma.open(path), size, source), inner
    if suffix != ".zip":
        return path.open("rb"), suffix
    with zipfile.ZipFile(path) as archive:
        names = [one.filename for one in archive.infolist() if not one.is_dir() and not _is_hidden(one.filename)]
        if len(names) != 1:
            raise CalmixError(
                f"{source} holds {quote_all(names, 5) or 'no file'}, and an archive must hold one table. Unpack it."
            )
        return _unpacking(lambda: archive.open(names[0]), size, source), PurePath(names[0]).suffix.lower()


def check_unpacked(stream: IO[bytes], packed_bytes: int, source: str) -> None:
    size, limit = 0, max(_ANY_BYTES, _MOST_GROWTH * packed_bytes)
    with stream:
        while block := stream.read(_BLOCK_BYTES):
            if (size := size + len(block)) > limit:
                raise CalmixError(
                    f"{source} unpacks to over {limit // 2**20:,} MB, and the limit is {_MOST_GROWTH} times a file's "
                    "size. If it is a table, save it as plain CSV or as Parquet."
                )


def _unpacking(opener: Callable[[], IO[bytes]], packed_bytes: int, source: str) -> IO[bytes]:
    """A first pass finds a file that is too large, before any time or memory goes into its cells."""
    check_unpacked(opener(), packed_bytes, source)
    return opener()


def seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def _is_hidden(name: str) -> bool:
    return name.startswith("__MACOSX/") or PurePath(name).name.startswith(".")


def is_parquet_folder(path: Path) -> bool:
    """Whether its files are Parquet, but for those that Arrow passes over, such as Spark's _SUCCESS."""
    files = (one for one in path.rglob("*") if one.is_file() and not _is_passed_over(one.relative_to(path).parts))
    suffixes = (one.suffix.lower() for one in files)
    return path.is_dir() and next(suffixes, "") in PARQUET and all(suffix in PARQUET for suffix in suffixes)


def _is_passed_over(parts: Iterable[str]) -> bool:
    return any(part.startswith((".", "_")) for part in parts)


def read_parquet_folder(path: Path, whole: bool) -> Iterator[pa.Table]:
    """Folders such as `year=2024` become a column. A column that some files lack is missing in their rows."""
    from pyarrow import dataset

    found = dataset.dataset(path, partitioning="hive")
    schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    found = dataset.dataset(path, schema, partitioning="hive")
    if whole:
        yield found.to_table()
        return
    for file in found.get_fragments():  # one scanner for all would read ahead without bound
        yield from (group.to_table(schema=schema) for group in file.split_by_row_group())


def read_typed(stream: IO[bytes], suffix: str, whole: bool) -> Iterator[pa.Table]:
    """JSON comes whole, since only all its lines say what its columns are."""
    from pyarrow import feather, json, parquet

    if suffix in JSON_LINES:
        yield json.read_json(stream)
    elif whole:
        stream = seekable(stream)
        yield parquet.ParquetFile(stream).read() if suffix in PARQUET else feather.read_table(stream)
    elif suffix in PARQUET:
        file = parquet.ParquetFile(seekable(stream), buffer_size=2**16, pre_buffer=False)
        yield from (pa.Table.from_batches([batch]) for batch in file.iter_batches(_BATCH_ROWS))
    else:
        reader = pa.ipc.open_file(seekable(stream))
        yield from (pa.Table.from_batches([reader.get_batch(at)]) for at in range(reader.num_record_batches))


def index_columns(table: pa.Table) -> list[str]:
    """Those in which pandas stored a frame's index."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in table.column_names if name in stored or re.fullmatch(r"__index_level_\d+__", name)]

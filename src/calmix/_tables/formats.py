"""The kinds of file that hold a table: compressed ones, and those that Arrow reads with their types."""

import io
import lzma
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import IO

import pyarrow as pa

from calmix._errors import CalmixError, quote_all

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PARQUET, FEATHER, JSON_LINES = (".parquet", ".pq"), (".feather", ".arrow", ".ipc"), (".jsonl", ".ndjson", ".json")
UNREADABLE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_ANY_BYTES, _MOST_GROWTH, _BLOCK_BYTES = 2**28, 200, 2**24


def open_table(path: Path, source: str) -> tuple[IO[bytes], str]:
    """The table's bytes, and the suffix that says how they are laid out."""
    suffix, inner, size = path.suffix.lower(), PurePath(path.stem).suffix.lower(), path.stat().st_size
    if suffix in CODECS:
        return unpack(pa.input_stream(path, CODECS[suffix]), size, source), inner
    if suffix == ".xz":
        return unpack(lzma.open(path), size, source), inner
    if suffix != ".zip":
        return path.open("rb"), suffix
    with zipfile.ZipFile(path) as archive:
        names = [one.filename for one in archive.infolist() if not one.is_dir() and not _is_hidden(one.filename)]
        if len(names) != 1:
            raise CalmixError(
                f"{source} holds {quote_all(names, 5) or 'no file'}, and an archive must hold one table. Unpack it."
            )
        return unpack(archive.open(names[0]), size, source), PurePath(names[0]).suffix.lower()


def unpack(stream: IO[bytes], packed_bytes: int, source: str) -> io.BytesIO:
    buffer, limit = io.BytesIO(), max(_ANY_BYTES, _MOST_GROWTH * packed_bytes)
    with stream:
        while buffer.write(stream.read(_BLOCK_BYTES)):
            if buffer.tell() > limit:
                raise CalmixError(
                    f"{source} unpacks to over {limit // 2**20:,} MB, and the limit is {_MOST_GROWTH} times a file's "
                    "size. If it is a table, save it as plain CSV or as Parquet."
                )
    buffer.seek(0)
    return buffer


def _is_hidden(name: str) -> bool:
    return name.startswith("__MACOSX/") or PurePath(name).name.startswith(".")


def is_parquet_folder(path: Path) -> bool:
    """Whether its files are Parquet, but for those that Arrow passes over, such as Spark's _SUCCESS."""
    files = (one for one in path.rglob("*") if one.is_file() and not _is_passed_over(one.relative_to(path).parts))
    suffixes = (one.suffix.lower() for one in files)
    return path.is_dir() and next(suffixes, "") in PARQUET and all(suffix in PARQUET for suffix in suffixes)


def _is_passed_over(parts: Iterable[str]) -> bool:
    return any(part.startswith((".", "_")) for part in parts)


def read_parquet_folder(path: Path) -> pa.Table:
    """Folders such as `year=2024` become a column. A column that some files lack is missing in their rows."""
    from pyarrow import dataset

    found = dataset.dataset(path, partitioning="hive")
    schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return dataset.dataset(path, schema, partitioning="hive").to_table()


def read_typed(stream: IO[bytes], suffix: str) -> pa.Table:
    from pyarrow import feather, json, parquet

    if suffix in PARQUET:
        return parquet.ParquetFile(stream).read()
    return feather.read_table(stream) if suffix in FEATHER else json.read_json(stream)


def index_columns(table: pa.Table) -> list[str]:
    """Those in which pandas stored a frame's index."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in table.column_names if name in stored or re.fullmatch(r"__index_level_\d+__", name)]

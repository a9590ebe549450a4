"""The file formats that hold a table: their suffixes and size limits, and how a file is opened.

The module `read` calls `open_table`, and chooses a parser by the suffix. The limits, which the
parsers share, keep a small compressed or malformed file from exhausting memory.
"""

import io
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa

from calmix._io.tables.table_formats import find_table_format
from calmix._utils.errors import CalmixError, temporary_space_error
from calmix._utils.messages import quote_all

PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ipc")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
# Arrow's name for each compression that it reads and writes.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# What the libraries raise for a damaged file. zipfile raises RuntimeError for an encrypted one.
READ_ERRORS = (
    OSError,
    EOFError,
    pa.ArrowException,
    lzma.LZMAError,
    zipfile.BadZipFile,
    RuntimeError,
)

# docs/files.md states the next four limits.
MAX_COLUMNS = 25_000
MAX_LINE_CHARACTERS = 2**22
# A compressed file may unpack to this many times its size.
_MAX_COMPRESSION_RATIO = 200
# Any file may unpack to this many bytes, whatever its size.
_ALWAYS_ALLOWED_BYTES = 2**28

# A temporary file stays in memory up to this size.
MAX_SPOOLED_BYTES = 2**25
_UNPACK_CHUNK_BYTES = 2**20
# A long file is read in blocks of about this many cells, so a wide table's blocks have fewer rows.
_BLOCK_CELLS = 2**20
_MIN_BLOCK_ROWS = 100
# A message names at most this many of an archive's files.
_MAX_LISTED_FILES = 5


def rows_per_block(n_columns: int, max_rows: int) -> int:
    """Return how many rows of this width are processed at a time."""
    return min(max(_BLOCK_CELLS // max(1, n_columns), _MIN_BLOCK_ROWS), max_rows)


def max_unpacked_bytes(packed_bytes: int) -> int:
    """Return the size to which a file of this size may unpack."""
    return max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * packed_bytes)


def too_large(subject: str) -> str:
    """Return a sentence that says that a file or a column unpacks beyond the limit."""
    return (
        f"{subject} unpacks to over {_ALWAYS_ALLOWED_BYTES // 2**20} MB, and the limit is "
        f"{_MAX_COMPRESSION_RATIO} times a file's size."
    )


def check_unpacked_size(unpacked_bytes: int, packed_bytes: int, source: str) -> None:
    """Raise an error if a file unpacks beyond the limit. `source` is its name in messages."""
    if unpacked_bytes > max_unpacked_bytes(packed_bytes):
        raise CalmixError(
            f"{too_large(source)} If it is a table, save it as plain CSV or as Parquet."
        )


@contextmanager
def open_table(path: Path, source: str) -> Iterator[tuple[IO[bytes], str]]:
    """Yield the table's bytes, and the suffix that names their format.

    A compressed file is first unpacked into a temporary file. One that is too large is thus refused
    before any time or memory goes into its cells.
    """
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        inner_name = path.stem  # For "data.csv.gz", this is "data.csv".
        if suffix in CODECS:
            packed = pa.input_stream(path, CODECS[suffix])
        elif suffix == ".xz":
            packed = stack.enter_context(lzma.open(path))
        elif suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            inner_name = _only_member(archive, source)
            packed = archive.open(inner_name)
        else:
            yield stack.enter_context(path.open("rb")), suffix
            return
        unpacked = stack.enter_context(SpooledTemporaryFile(MAX_SPOOLED_BYTES))
        with packed:
            _unpack(packed, unpacked, path.stat().st_size, source)
        unpacked.seek(0)
        yield unpacked, PurePath(inner_name).suffix.lower()


def _unpack(packed: IO[bytes], unpacked: IO[bytes], packed_bytes: int, source: str) -> None:
    for chunk in iter(lambda: packed.read(_UNPACK_CHUNK_BYTES), b""):
        check_unpacked_size(unpacked.tell() + len(chunk), packed_bytes, source)
        try:
            unpacked.write(chunk)
            unpacked.flush()
        except OSError as error:
            raise temporary_space_error(f"the contents of {source}", error) from None


def _only_member(archive: zipfile.ZipFile, source: str) -> str:
    """Return the name of the archive's one file, ignoring hidden files and macOS metadata."""
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir()
        and not member.filename.startswith("__MACOSX/")
        and not PurePath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        listed = quote_all(names, _MAX_LISTED_FILES) or "no file"
        raise CalmixError(
            f"{source} holds {listed}, and an archive must hold one table. Unpack it."
        )
    return names[0]


def seekable(stream: IO[bytes]) -> IO[bytes]:
    """Return the stream itself, or a copy in memory if it is a pipe."""
    return stream if stream.seekable() else io.BytesIO(stream.read())


def is_parquet_folder(path: Path) -> bool:
    """Return whether the path is a folder of only Parquet files, or a table such as Delta Lake.

    Such a table cannot be read. The result is True for it so that it reaches the reader of Parquet
    folders, which refuses it with a clear message.
    """
    if not path.is_dir():
        return False
    has_parquet = False
    for file in path.rglob("*"):
        # Arrow ignores names that start with a point or an underscore, such as Spark's _SUCCESS.
        is_ignored = any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        if file.is_file() and not is_ignored:
            if file.suffix.lower() not in PARQUET:
                return find_table_format([path]) is not None
            has_parquet = True
    return has_parquet

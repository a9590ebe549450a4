"""The files that calmix writes: their names, their JSON and tensors, and atomic replacement.

A file is written under a hidden name beside its target, flushed to the disk, and then renamed over
the target, so that a reader never sees half of it. While it writes, the process holds a lock on
that hidden file, which is called the staged file. Later writers remove any staged file that is not
locked, because a killed process must have left it behind.
"""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar

from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_path
from calmix._utils.options import PathLike

if TYPE_CHECKING:
    from numpy.typing import NDArray

Json: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, "NDArray[Any]"]
T = TypeVar("T")

# The files of a run, which is the folder that training or calibration saves.
MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"
RUN_FILES = (MODEL_FILE, WEIGHTS_FILE, METRICS_FILE, PREDICTIONS_FILE, REPORT_FILE)

# This file exists only while training is unfinished.
CHECKPOINT_FILE = "checkpoint.safetensors"
# This folder caches a frozen backbone's embeddings while more training may need them.
EMBEDDINGS_FOLDER = ".embeddings"

# The prefix of a file or folder that is still being written.
STAGING_PREFIX = ".staging-"
LOCK_SUFFIX = ".lock"
# A glob for the 32 hexadecimal digits that name staged files and cached embeddings.
HEX_NAME = "[0-9a-f]" * 32


def finite_or_none(value: float) -> float | None:
    """Return the value as a float, or None for infinity and NaN, which strict JSON lacks."""
    return float(value) if math.isfinite(value) else None


def to_json(value: object) -> str:
    """Return strict, indented JSON that ends with a newline."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def add_prefix(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """Put the prefix and a dot before each name, so that several parts can share one file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """Select the entries that `add_prefix` gave this prefix, under their own names again."""
    start = f"{prefix}."
    return {
        name.removeprefix(start): tensor
        for name, tensor in tensors.items()
        if name.startswith(start)
    }


def file_digests(*inputs: object) -> dict[str, str]:
    """Return the SHA-256 of each input that names a plain file, by the file's name.

    A later file of the same name is listed with its folder's name, and if need be with a number.
    """
    digests = {}
    for number, candidate in enumerate(inputs, start=1):
        if not isinstance(candidate, str | os.PathLike) or not os.path.isfile(candidate):
            continue
        path = Path(candidate)
        name = f"{path.parent.name}/{path.name}" if path.name in digests else path.name
        if name in digests:
            name = f"{name} ({number})"
        with path.open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def write_file(path: PathLike, content: bytes) -> None:
    """Write a file whole, or not at all."""
    with atomic_write(path) as file:
        file.write(content)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` in one step, if the block ends without error."""
    target = Path(os.path.realpath(path))  # A symbolic link keeps pointing to the new file.
    if target.exists() and not target.is_file():
        raise CalmixError(f"Cannot write {quote_path(path)}: it is not a file. Give a file name.")
    staged = target.with_name(STAGING_PREFIX + uuid.uuid4().hex)
    with reporting_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_staged(target.parent)
        with locked(staged.with_suffix(LOCK_SUFFIX)):
            try:
                with open_with_mode_of(staged, target) as file:
                    yield file
                staged.replace(target)
            finally:
                staged.unlink(missing_ok=True)


@contextmanager
def open_with_mode_of(staged: Path, replaced: Path) -> Iterator[IO[bytes]]:
    """Yield a new file with the permissions of the one that it will replace, and then flush it.

    A replacement is created private, because a reader who opened it before its permissions were
    copied could go on reading it afterwards.
    """
    initial_mode = 0o600 if replaced.exists() else 0o666
    with open(staged, "wb", opener=partial(os.open, mode=initial_mode)) as file:
        # There may be nothing to replace, and some file systems have no permissions.
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(replaced, staged)
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def locked(lock: Path, timeout: float = -1) -> Iterator[None]:
    """Hold a lock file, and remove it afterwards. The system releases a killed process's lock.

    Args:
        lock: The lock file.
        timeout: The seconds to wait before raising an `OSError`. By default there is no limit.
    """
    from filelock import FileLock  # It is slow to import, and reading does not need it.

    with FileLock(lock, timeout):
        try:
            yield
        finally:
            # A process that is waiting for the removed file locks a new one. Windows refuses to
            # remove a held lock file, and filelock removes it there on release.
            with suppress(OSError):
                lock.unlink()


def clear_staged(folder: Path) -> None:
    """Remove the staged files of writers that were killed. A live writer holds its file's lock."""
    files_and_locks = folder.glob(STAGING_PREFIX + HEX_NAME + "*")
    staged_files = {path.with_suffix("") for path in files_and_locks if path.is_file()}
    for staged in staged_files:
        with suppress(OSError), locked(staged.with_suffix(LOCK_SUFFIX), timeout=0):
            staged.unlink()


def check_replaceable(
    path: Path, overwrite: bool, is_own: Callable[[Path], bool], command: str
) -> None:
    """Raise an error if writing would destroy a file that is not the command's own earlier output.

    Args:
        path: The file to write.
        overwrite: Whether the user allows any file to be replaced.
        is_own: Says whether an existing file is the command's own output.
        command: The command's name, for the message.
    """
    if overwrite or not path.is_file() or path.stat().st_size == 0:
        return
    if not is_own(path):
        raise CalmixError(
            f"{quote_path(path)} exists, and is not as {command} writes it. Choose another file, "
            f"or replace it with {option('overwrite', True)}."
        )


def is_same_file_as_any(path: Path, others: Iterable[Path]) -> bool:
    """Return whether `path` is one of these files, under any name."""
    if not os.path.exists(path):
        return False
    return any(os.path.exists(other) and path.samefile(other) for other in others)


@contextmanager
def reporting_write_errors(path: PathLike) -> Iterator[None]:
    """Report any `OSError` in the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        remedy = "Check the path and the free space."
        if isinstance(error, PermissionError):  # Windows raises this for a file that is open.
            remedy = "Close any program that has it open, and check its permissions."
        raise CalmixError(f"Cannot write {quote_path(path)}: {reason}. {remedy}") from error

"""The files that calmix writes: their names, their JSON and tensors, and writing one so that it is never half there."""

import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar

from calmix._core.errors import CalmixError, quote_path
from calmix._core.options import PathLike

if TYPE_CHECKING:
    from numpy.typing import NDArray

Json: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, "NDArray[Any]"]
T = TypeVar("T")

MODEL, WEIGHTS = "model.json", "weights.safetensors"
METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.csv", "report.html"
RUN_FILES = (MODEL, WEIGHTS, METRICS, PREDICTIONS, REPORT)
CHECKPOINT = "checkpoint.safetensors"  # only while training is unfinished
EMBEDDINGS = ".embeddings"  # a frozen backbone's, kept while more training may need them
STAGING = ".staging-"


def finite(value: float) -> float | None:
    """Strict JSON has no infinity."""
    return float(value) if math.isfinite(value) else None


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def prefixed(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def write_file(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """What is written takes the file's place in one step, and only if it is whole."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise CalmixError(f"Cannot write {quote_path(path)}: it is not a file. Give a file name.")
    staged = target.with_name(STAGING + uuid.uuid4().hex)
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged.open("wb") as file:
                yield file
                sync(file)
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Whether `path` is one of these files, under any name."""
    return os.path.exists(path) and any(os.path.exists(other) and path.samefile(other) for other in others)


def sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise CalmixError(f"Cannot write {quote_path(path)}: {reason}. Check the path and the free space.") from error

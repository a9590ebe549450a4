"""Recognise and write run folders, so that a crash never leaves half of a run.

A run is the folder that training or calibration saves: a model's description, its weights and its
report.

New files are written to a hidden folder inside the run. Renaming that folder to `.incoming` is the
single step that commits them, and they then move into place. A reader looks in `.incoming` first,
so it sees all of the old run or all of the new one. The run folder itself is never renamed or
emptied, because it may be a mount point or hold the user's own files.

This module does not know what a run's description and tensors mean. `calmix._runs` reads them.
"""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from calmix._utils.errors import CalmixError
from calmix._utils.files import (
    CHECKPOINT_FILE,
    EMBEDDINGS_FOLDER,
    HEX_NAME,
    LOCK_SUFFIX,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RUN_FILES,
    STAGING_PREFIX,
    WEIGHTS_FILE,
    Tensors,
    clear_staged,
    is_same_file_as_any,
    locked,
    open_with_mode_of,
    reporting_write_errors,
    to_json,
)
from calmix._utils.messages import option, quote_path
from calmix._version import __version__

# The version of the saved format that this release writes.
FORMAT = 3

_INCOMING = ".incoming"
# These bytes occur in calmix's files, and distinguish them from other files of the same name.
_MODEL_MARK = b'"weights_sha256"'
_REPORT_MARKS = {REPORT_FILE: b"Made by calmix", METRICS_FILE: b'"verdict"'}
# A safetensors file starts with its metadata, so this mark is found even in a truncated file.
_CHECKPOINT_MARK = b'"__metadata__":{"calmix"'
_CHECKPOINT_HEADER_BYTES = 64


def read_current(folder: Path, name: str) -> bytes:
    """Read the newest committed version of one of a run's files."""
    try:
        return (folder / _INCOMING / name).read_bytes()
    except FileNotFoundError:
        return (folder / name).read_bytes()


def is_run(folder: Path) -> bool:
    """Return whether the folder holds a run.

    A run with one damaged or missing file counts, so that it can be replaced.
    """
    with suppress(OSError):
        if _MODEL_MARK in read_current(folder, MODEL_FILE):
            return True
    present = [name for name in RUN_FILES if (folder / name).is_file()]
    if len(present) < len(RUN_FILES) - 1:
        return False
    return any(
        name in present and mark in (folder / name).read_bytes()
        for name, mark in _REPORT_MARKS.items()
    )


def is_unfinished(folder: Path) -> bool:
    """Return whether the folder holds the checkpoint of unfinished training.

    Another program's checkpoint of the same name raises an error, so that it is never replaced.
    """
    checkpoint = folder / CHECKPOINT_FILE
    if not checkpoint.exists():
        return False
    with suppress(OSError), checkpoint.open("rb") as file:
        if _CHECKPOINT_MARK in file.read(_CHECKPOINT_HEADER_BYTES):
            return True
    raise CalmixError(
        f"{quote_path(checkpoint)} is not calmix's, or is damaged. "
        "Choose another folder, or move it away."
    )


def holds_files(folder: Path) -> bool:
    """Return whether the folder exists and holds anything that is not hidden."""
    return folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir())


def check_folder(folder: Path) -> None:
    """Raise an error unless the folder can be created or written to."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise CalmixError(
            f"Cannot write to {quote_path(folder)}: {quote_path(existing)} is a file. "
            "Choose a folder."
        )
    if not os.access(existing, os.W_OK):
        raise CalmixError(
            f"Cannot write to {quote_path(folder)}: permission denied. Choose another folder."
        )


def check_outside_data(folder: Path, data: Path | None) -> None:
    """Raise an error if the output folder lies inside a folder of input data."""
    if data and data.is_dir() and folder.resolve().is_relative_to(data.resolve()):
        raise CalmixError(
            f"{quote_path(folder)} would be read as part of the data. Choose a folder outside it."
        )


def check_writable(folder: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Raise an error unless a run may be written here. Commands call this before slow work too.

    Args:
        folder: The run's folder.
        overwrite: Whether an existing or unfinished run may be replaced.
        inputs: The command's input files, which must never be replaced.
    """
    name = quote_path(folder)
    overwrite_option = option("overwrite", True)
    for path in inputs:
        if path is not None and is_same_file_as_any(path, (folder / part for part in RUN_FILES)):
            raise CalmixError(
                f"A run in {name} would replace the input {quote_path(path)}. "
                "Choose another folder."
            )
    check_folder(folder)
    # This is checked before `is_run`. In the other order, a run that another process finishes
    # between the two checks would be taken for the user's own files.
    occupied = holds_files(folder)
    if is_unfinished(folder):
        if not overwrite:
            raise CalmixError(
                f"{name} holds an unfinished run. Continue it with {option('resume', True)}, "
                f"or replace it with {overwrite_option}."
            )
    elif is_run(folder):
        if not overwrite:
            raise CalmixError(
                f"{name} already holds a run. Choose another folder, "
                f"or replace it with {overwrite_option}."
            )
    elif occupied:
        raise CalmixError(
            f"{name} holds other files and is not a calmix run. Choose a new or empty folder."
        )
    _check_files_are_closed(folder)


def _check_files_are_closed(folder: Path) -> None:
    """Raise an error if a program holds one of the run's files so that it cannot be replaced.

    Windows refuses to rename an open file, even to its own name. Elsewhere this changes nothing.
    """
    for name in RUN_FILES:
        path = folder / name
        with reporting_write_errors(path), suppress(FileNotFoundError):
            os.replace(path, path)


def check_replaceable_report(folder: Path) -> None:
    """Raise an error if an audit would replace anything but an earlier audit's two files."""
    if is_run(folder):
        raise CalmixError(
            f"{quote_path(folder)} holds a run, whose own report would be lost. "
            "Choose another folder."
        )
    for name, mark in _REPORT_MARKS.items():
        path = folder / name
        if path.is_file() and mark not in path.read_bytes():
            raise CalmixError(
                f"{quote_path(path)} is not calmix's, and would be lost. Choose another folder."
            )


def write_run(
    folder: Path,
    model: Mapping[str, Any],
    tensors: Tensors,
    files: Mapping[str, bytes],
    overwrite: bool,
) -> None:
    """Write a run whole, or not at all.

    Args:
        folder: The run's folder, which is created if need be.
        model: The content of model.json, which gains the format, the versions and a checksum.
        tensors: The content of weights.safetensors.
        files: The run's other files, by name.
        overwrite: Whether to replace a run that is already there.
    """
    check_writable(folder, overwrite)
    contents = {**files, **_serialize(model, tensors)}
    with reporting_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / LOCK_SUFFIX):
            # Another writer may have finished while this one waited for the lock.
            check_writable(folder, overwrite)
            _commit(folder, contents)
            _move_in(folder)
            for name in {*RUN_FILES, CHECKPOINT_FILE} - set(contents):
                (folder / name).unlink(missing_ok=True)  # It belonged to the replaced run.
            _clear_leftovers(folder)


def _serialize(model: Mapping[str, Any], tensors: Tensors) -> dict[str, bytes]:
    """Return the bytes of the weights file and of the description that holds its checksum."""
    # safetensors ignores an array's strides, so a transposed view must be copied first.
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    weights = safetensors.numpy.save(contiguous)
    header = {
        "format": FORMAT,
        "versions": {"calmix": __version__, "numpy": np.__version__, **model.get("versions", {})},
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    body = {key: value for key, value in model.items() if key not in header}
    return {WEIGHTS_FILE: weights, MODEL_FILE: to_json(header | body).encode()}


def _commit(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write the files to a hidden folder, and rename it to `.incoming`."""
    staged = folder / (STAGING_PREFIX + uuid.uuid4().hex)
    staged.mkdir()
    try:
        for name, content in contents.items():
            with open_with_mode_of(staged / name, folder / name) as file:
                file.write(content)
        _move_in(folder)  # A writer that was killed may have left a committed run there.
        staged.rename(folder / _INCOMING)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _move_in(folder: Path) -> None:
    """Move any committed files from `.incoming` to their places.

    The description and the weights go last, so that they still match if another file cannot move.
    """
    incoming = folder / _INCOMING
    if incoming.is_dir():
        model_files = (MODEL_FILE, WEIGHTS_FILE)
        for path in sorted(incoming.iterdir(), key=lambda path: path.name in model_files):
            path.replace(folder / path.name)
        incoming.rmdir()


def _clear_leftovers(folder: Path) -> None:
    """Remove the cached embeddings, and whatever killed writers left behind."""
    for staged in folder.glob(STAGING_PREFIX + "*/"):
        shutil.rmtree(staged, ignore_errors=True)
    for embeddings in folder.glob(f"{EMBEDDINGS_FOLDER}/{HEX_NAME}.safetensors"):
        embeddings.unlink()
    clear_staged(folder)
    clear_staged(folder / EMBEDDINGS_FOLDER)
    with suppress(OSError):
        (folder / EMBEDDINGS_FOLDER).rmdir()

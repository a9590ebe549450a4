"""Finding an input file, and opening an .npz file of NumPy arrays, with errors for the user.

These are apart from the readers of tables, so that reading arrays does not import pyarrow, which is
slow to load.
"""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_path, suggestion
from calmix._utils.options import PathLike


def existing_file(path: PathLike) -> Path:
    """Return the path if it is a file. Otherwise raise an error that suggests similar names."""
    file = Path(path)
    if file.is_dir():
        raise CalmixError(f"{quote_path(path)} is a folder. Give a file.")
    if not file.exists():
        siblings = [entry.name for entry in file.parent.iterdir()] if file.parent.is_dir() else []
        advice = suggestion(file.name, siblings, "Check the path.")
        raise CalmixError(f"There is no file {quote_path(path)}. {advice}")
    return file


def is_npz(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz"


@contextmanager
def opened_npz(path: PathLike) -> Iterator[Mapping[str, Array]]:
    """Open an .npz file without pickle.

    NumPy reads an array only when it is accessed. So an error from a damaged file may be raised in
    the body of the caller's `with` statement, and that too becomes a `CalmixError`.
    """
    file = existing_file(path)
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            yield arrays
    except CalmixError:  # The caller's own errors pass through unchanged.
        raise
    except MemoryError:
        raise CalmixError(
            f"{quote_path(path)} claims to hold more than fits in memory. If it is not damaged, "
            "save fewer rows."
        ) from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CalmixError(
            f"Cannot read {quote_path(path)}: {error}. Save plain arrays with numpy.savez."
        ) from None

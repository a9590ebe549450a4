"""Finding an input file."""

from pathlib import Path

from calmix._errors import CalmixError, shown, suggestion
from calmix._folders import PathLike


def existing_file(path: PathLike) -> Path:
    file = Path(path)
    if file.is_dir():
        raise CalmixError(f"{shown(path, 200)} is a folder. Give a file.")
    if not file.exists():
        beside = [entry.name for entry in file.parent.iterdir()] if file.parent.is_dir() else []
        raise CalmixError(f"There is no file {shown(path, 200)}. {suggestion(file.name, beside, 'Check the path.')}")
    return file

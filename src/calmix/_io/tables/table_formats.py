"""Recognising table formats such as Delta Lake, which must not be read as folders of Parquet.

These formats keep deleted rows and old versions in their Parquet files, and record elsewhere which
rows count. Reading the files alone would silently give wrong data, so such a folder is refused.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from calmix._utils.errors import CalmixError

# Each glob pattern matches something that only the root folder of a table in that format holds.
_TABLE_FORMAT_BY_PATTERN = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json*": "Apache Iceberg",
    ".hoodie*": "Apache Hudi",
    "snapshot/snapshot-[0-9]*": "Apache Paimon",
    "ducklake-*-*-*-*-*.parquet": "DuckLake",
}
# The names of the folders between such a table's root and its files, such as year=2024.
_INNER_FOLDER = re.compile(r".+=.*|data|bucket-\d+")


def find_table_format(folders: Iterable[Path]) -> str | None:
    """Return the name of the table format that any of these folders belongs to."""
    searched = set()
    for folder in set(folders):
        folder = folder.resolve()
        searched.add(folder)
        # The user may have named a subfolder, so climb to the table's root.
        while _INNER_FOLDER.fullmatch(folder.name):
            folder = folder.parent
            searched.add(folder)
    for pattern, name in _TABLE_FORMAT_BY_PATTERN.items():
        for folder in searched:
            if any(folder.glob(pattern)):
                return name
    return None


def refuse_table_format(folders: Iterable[Path], source: str) -> None:
    """Raise an error if a folder is in a table format. `source` is its name in messages."""
    name = find_table_format(folders)
    if name:
        raise CalmixError(
            f"{source} holds the files of a table in the {name} format. They include deleted rows "
            "and old versions of rows, which calmix cannot tell from the current ones. Read the "
            f"table with a library for {name}, and save it elsewhere as plain Parquet or CSV."
        )

"""Reading a folder of Parquet files as one Arrow table, from which `read` makes a `Table`.

The files may have been written over years, so their columns and types need not agree. A subfolder
such as `year=2024` gives its rows a column `year`, which is called a *partition key*. Arrow calls
each file a `Fragment`, and the columns that the file itself stores its `physical_schema`.

Throughout, `source` is how messages name the folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from calmix._io.tables.cells import TEXT, is_date_type, is_string_type
from calmix._io.tables.columnar import INT96_UNIT, oversized_parquet_columns
from calmix._io.tables.table_formats import refuse_table_format
from calmix._io.tables.unread import TOO_LARGE, UnreadReason, with_unread
from calmix._utils.messages import quote

if TYPE_CHECKING:
    from pyarrow.dataset import Fragment

# A partition key is read as integers only if all its values match this. So `shop=007` stays text,
# and keeps its zeros. __HIVE_DEFAULT_PARTITION__ is how a folder's name spells null.
_INTEGER_OR_NULL = re.compile(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__")

# For one column, each type that it has, and the files that store it with that type.
_FilesByType = dict[pa.DataType, list["Fragment"]]


def read_parquet_folder(path: Path, source: str, whole: bool) -> Iterator[pa.Table]:
    """Yield the folder as one table if `whole` is set, and otherwise by row group.

    A column that only some files have is missing in the rows of the others. A column whose values
    no one type can hold is not read.
    """
    from pyarrow import dataset

    file_format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=INT96_UNIT)
    # Given a schema, Arrow only lists the files, and opens none.
    files = list(dataset.dataset(path, pa.schema([]), file_format).get_fragments())
    paths = [Path(file.path) for file in files]
    # The folder of a Delta Lake table, for example, also holds the rows that were deleted.
    refuse_table_format([path, *(file.parent for file in paths)], source)
    folder_bytes = sum(file.stat().st_size for file in paths)
    oversized = oversized_parquet_columns([file.path for file in files], folder_bytes, source)
    schema, unread = _common_schema(path, files, oversized)

    keys = _partition_keys(file.relative_to(path) for file in paths)
    keys = _keys_to_take_from_folders(keys, files, schema, unread)
    for key in keys:
        if key.name not in schema.names:
            schema = schema.append(key)
    partitioning = dataset.partitioning(pa.schema(keys), flavor="hive")
    folder = dataset.dataset(path, schema, file_format, partitioning=partitioning)

    if whole:
        yield with_unread(folder.to_table(), unread)
        return
    # One scanner for the whole folder would read ahead without bound.
    for file in folder.get_fragments():
        for row_group in file.split_by_row_group():
            yield with_unread(row_group.to_table(schema), unread)


def _partition_keys(relative_paths: Iterable[Path]) -> list[pa.Field]:
    """Return a field of integers or of text for each partition key."""
    values_by_key = defaultdict(set)
    for path in relative_paths:
        for folder in path.parent.parts:
            key, equals_sign, value = folder.partition("=")
            if equals_sign:
                values_by_key[unquote(key)].add(value)
    return [
        pa.field(key, pa.int64() if all(map(_INTEGER_OR_NULL.fullmatch, values)) else pa.string())
        for key, values in values_by_key.items()
    ]


def _keys_to_take_from_folders(
    keys: list[pa.Field],
    files: Sequence["Fragment"],
    schema: pa.Schema,
    unread: dict[str, UnreadReason],
) -> list[pa.Field]:
    """Return the partition keys that some file does not store as a column of its own.

    A key that other files do store takes their type, which `schema` gives.
    """
    needed = []
    for key in keys:
        is_in_every_file = all(key.name in file.physical_schema.names for file in files)
        if not is_in_every_file and key.name not in unread:
            needed.append(schema.field(key.name) if key.name in schema.names else key)
    return needed


def _common_schema(
    folder: Path, files: Sequence["Fragment"], oversized: Sequence[str]
) -> tuple[pa.Schema, dict[str, UnreadReason]]:
    """Return a schema for all the files, and the columns that it leaves out, with the reasons."""
    columns: dict[str, _FilesByType] = {}
    for file in files:
        for field in file.physical_schema:
            files_by_type = columns.setdefault(field.name, defaultdict(list))
            files_by_type[field.type].append(file)

    fields = []
    unread = dict.fromkeys(oversized, TOO_LARGE)
    for name, files_by_type in columns.items():
        if name in unread:
            continue
        common_type = _common_type(name, files_by_type)
        if common_type is None:
            unread[name] = UnreadReason(_describe_types(files_by_type, folder))
        else:
            fields.append(pa.field(name, common_type))
    return pa.schema(fields, files[0].physical_schema.metadata), unread


def _describe_types(files_by_type: _FilesByType, folder: Path) -> str:
    """Name each of a column's types, with one file that has it."""
    examples = []
    for data_type, files in files_by_type.items():
        example = Path(files[0].path).relative_to(folder).as_posix()
        examples.append(f"{data_type} in {quote(example)}")
    return " and ".join(examples)


def _common_type(name: str, files_by_type: _FilesByType) -> pa.DataType | None:
    """Return a type that holds a column's values in all files, or None if there is none."""
    if len(files_by_type) == 1:
        return next(iter(files_by_type))
    for candidate in _wider_types(files_by_type):
        other_types = [stored for stored in files_by_type if stored != candidate]
        try:  # Only the values show whether a float can hold every integer, for example.
            for stored in other_types:
                for file in files_by_type[stored]:
                    file.to_table(pa.schema({name: candidate}))
        except pa.ArrowException:
            continue
        return candidate
    return None


def _wider_types(stored_types: Iterable[pa.DataType]) -> Iterator[pa.DataType]:
    """Yield the types in which a column's values would keep their meaning, the best first.

    The first is the type to which Arrow promotes them all, such as float64 for integers and floats.
    The second is text.
    """
    types = {
        stored.value_type if pa.types.is_dictionary(stored) else stored for stored in stored_types
    }
    not_text = [stored for stored in types - {pa.null()} if not is_string_type(stored)]
    if any(map(_is_number_type, types)) and not any(map(is_string_type, types)):
        types.discard(pa.bool_())  # Booleans then take the numbers' type, as 1 and 0.
    schemas = [pa.schema({"cells": data_type}) for data_type in types]
    with suppress(pa.ArrowException):
        yield pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    # Text can hold numbers or dates, as in CSV, but a column with both has no one meaning.
    if all(map(_is_number_type, not_text)) or all(map(is_date_type, not_text)):
        yield TEXT


def _is_number_type(data_type: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(check(data_type) for check in checks)

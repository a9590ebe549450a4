"""Columns of a Parquet or Feather file that are left unread, and why.

A column is left unread if it would fill all memory, or if the files of a folder store it with types
that conflict. The other columns are still of use, so the reader puts nulls in its place
(`with_unread`). The `Table` then lists it (`unread_columns`), and raises an error if it is used.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

# The key in an Arrow field's metadata that marks a column as unread.
_UNREAD_KEY = b"calmix.unread"


@dataclass(frozen=True)
class UnreadReason:
    """Why a column was not read. Unless its types conflict, it is too large.

    Attributes:
        conflicting_types: A phrase such as "int64 in 'a.parquet' and date32 in 'b.parquet'".
    """

    conflicting_types: str = ""

    @property
    def is_too_large(self) -> bool:
        return not self.conflicting_types


TOO_LARGE = UnreadReason()


def with_unread(table: pa.Table, unread: Mapping[str, UnreadReason]) -> pa.Table:
    """Append a column of nulls for each unread column, with the reason in its metadata."""
    for name, reason in unread.items():
        field = pa.field(name, pa.int8(), metadata={_UNREAD_KEY: reason.conflicting_types})
        table = table.append_column(field, pa.nulls(len(table), pa.int8()))
    return table


def unread_columns(table: pa.Table) -> dict[str, UnreadReason]:
    """Return the columns that `with_unread` appended, each with its reason."""
    marked = [field for field in table.schema if _UNREAD_KEY in (field.metadata or {})]
    return {field.name: UnreadReason(field.metadata[_UNREAD_KEY].decode()) for field in marked}

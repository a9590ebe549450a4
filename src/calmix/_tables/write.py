"""Writing tables that a spreadsheet shows as text and that calmix reads back unchanged."""

import io
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from calmix._arrays import Array
from calmix._errors import CalmixError, quote_path
from calmix._folders import write_file
from calmix._tables.text import escape


def check_table_name(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".npz", ".json", ".html", ".safetensors"):
        raise CalmixError(f"Cannot write {quote_path(path)}: predictions are saved as .csv, .tsv or .parquet.")


def to_csv(columns: Mapping[str, Array], separator: str = ",") -> bytes:
    """Floats get the shortest digits that read back exactly; NaN becomes an empty cell."""
    safe = {
        escape(name): [escape(text) for text in values] if values.dtype == object else values
        for name, values in columns.items()
    }
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(_arrow(safe), buffer, pyarrow.csv.WriteOptions(delimiter=separator))
    return buffer.getvalue()


def write_table(path: Path, columns: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        buffer = io.BytesIO()
        parquet.write_table(_arrow(columns), buffer)
        write_file(path, buffer.getvalue())
    else:
        write_file(path, to_csv(columns, "\t" if suffix == ".tsv" else ","))


def _arrow(columns: Mapping[str, Array | list[str]]) -> pa.Table:
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})

"""Writing tables that a spreadsheet shows as text and that calmix reads back unchanged."""

import io
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from calmix._arrays import Array
from calmix._errors import CalmixError, quote_path
from calmix._folders import write_file
from calmix._tables import workbooks
from calmix._tables.formats import CODECS, FEATHER, JSON_LINES, PARQUET
from calmix._tables.text import escape

_UNWRITTEN = (*workbooks.SUFFIXES, *JSON_LINES, ".npz", ".html", ".safetensors", ".zip", ".xz")


def _suffixes(path: Path) -> tuple[str, str | None]:
    """The format's, and the name of any compression."""
    codec = CODECS.get(path.suffix.lower())
    return (path.with_suffix("") if codec else path).suffix.lower(), codec


def check_table_name(path: Path) -> None:
    if _suffixes(path)[0] in _UNWRITTEN:
        raise CalmixError(
            f"Cannot write {quote_path(path)}: predictions are saved as .csv, .tsv, .csv.gz, .parquet or .feather."
        )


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
    from pyarrow import feather, parquet

    (suffix, codec), buffer = _suffixes(path), pa.BufferOutputStream()
    with pa.output_stream(buffer, codec) as stream:
        if suffix in PARQUET + FEATHER:
            (parquet.write_table if suffix in PARQUET else feather.write_feather)(_arrow(columns), stream)
        else:
            stream.write(to_csv(columns, "\t" if suffix == ".tsv" else ","))
    write_file(path, buffer.getvalue().to_pybytes())


def _arrow(columns: Mapping[str, Array | list[str]]) -> pa.Table:
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})

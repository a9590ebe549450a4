"""Numbers as people write them: decimal commas, grouped digits, currency, per cent and (negatives)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._arrays import Array

_GROUPS = {".": r"[, '’]", ",": r"[. '’]"}


def _pattern(decimal: str) -> str:
    mark, group = f"[{decimal}]", _GROUPS[decimal]
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$"


def _where(cells: pa.ChunkedArray, pattern: str) -> Array:
    return np.array(pc.match_substring_regex(cells, pattern).fill_null(False))


def present(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Trimmed cells, null where they are missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, pa.array(missing, trimmed.type)), None, trimmed)


def plain(cells: pa.ChunkedArray) -> Array | None:
    """The values, NaN for null, if every cell is a number as a program would write it. This is the quick path."""
    try:
        return np.array(pc.cast(cells, pa.float64()))
    except pa.ArrowInvalid:
        return None


class Spelling:
    """Which cells are numbers when the decimal mark is a point, and which when it is a comma."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
        cells = pc.replace_substring_regex(cells, r"^\(([^()]+)\)$|^([^-]+)-$", r"-\1\2")  # as accountants write -5
        self._percent = _where(cells, "%$")
        self._cells = pc.replace_substring_regex(cells, r" ?[$€£¥₹] ?| ?%$|\x00", "")
        self.fits = {decimal: _where(self._cells, _pattern(decimal)) for decimal in ".,"}

    def evidence(self) -> tuple[int, int]:
        """How many cells make sense only with a decimal point, and how many only with a decimal comma."""
        point, comma = self.fits["."], self.fits[","]
        return int((point & ~comma).sum()), int((comma & ~point).sum())

    def either_way(self, mark: str) -> Array:
        """The cells such as 1,234, in which `mark` could be a decimal mark or could group thousands."""
        return self.fits["."] & self.fits[","] & _where(self._cells, f"[{mark}]")

    def values(self, decimal: str) -> Array:
        """NaN where a cell is not a number."""
        cells = pc.if_else(self.fits[decimal], self._cells, None)
        cells = pc.replace_substring(pc.replace_substring_regex(cells, _GROUPS[decimal], ""), ",", ".")
        values = np.array(pc.cast(cells, pa.float64()))
        return np.where(self._percent, values / 100, values)

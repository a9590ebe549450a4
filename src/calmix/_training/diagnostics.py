"""The results of the extra checks that a trained model's report shows beside its calibration.

For a table, they are the importance of each column. For images, they are the robustness to noise
and blur, and the most confident mistakes. These classes are plain data, which the package `inputs`
computes on the test set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from calmix._audit.review import ReviewedRow
from calmix._audit.robustness import CorruptionResult
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval


@dataclass(frozen=True)
class ColumnImportance:
    """The permutation importance of a table's columns.

    Attributes:
        metric: The name of the loss.
        rows: The number of test rows on which it was measured.
        columns: The loss that shuffling each column adds, with its confidence interval, by the
            column's name. The most important column comes first.
    """

    metric: str
    rows: int
    columns: Mapping[str, Interval]


@dataclass(frozen=True)
class TableDiagnostics:
    """The diagnostics of a model on a table.

    Attributes:
        importance: None if there are too many columns to rank with so few rows.
    """

    importance: ColumnImportance | None


@dataclass(frozen=True)
class Mistake:
    """A test image about which the model was confidently wrong."""

    pixels: Array  # uint8 (H, W, 3)
    row: ReviewedRow  # its label and the model's prediction


@dataclass(frozen=True)
class ImageDiagnostics:
    """The diagnostics of a model on images.

    Attributes:
        corrupted_images: The number of test images that were scored at each level.
        robustness: The results at rising levels of "noise" and of "blur".
        mistakes: The most confident mistakes, worst first.
    """

    corrupted_images: int
    robustness: Mapping[str, Sequence[CorruptionResult]]
    mistakes: Sequence[Mistake]


Diagnostics: TypeAlias = TableDiagnostics | ImageDiagnostics

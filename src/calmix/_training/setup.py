"""The data and the model, as `train`, `compare` and `tune` all take them. A table is checked without torch."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calmix._errors import CalmixError, check_count, quote
from calmix._images.listing import ImageList
from calmix._images.sources import read_source
from calmix._saved.repairing import check_calibrator
from calmix._tables.options import ReadOptions
from calmix._tables.read import read_table
from calmix._tables.table import Table
from calmix._training.layout import Layout
from calmix._training.rows import MAX_EPOCHS, Columns, Rows
from calmix._training.tables import rows as table_rows

if TYPE_CHECKING:
    from calmix._training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Setup:
    data: Any  # a path, or a table in memory
    columns: Columns
    test: Any = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    epochs: int | None = None
    calibrator: str = "auto"
    model: str | None = None
    size: int | None = None
    augment: str | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            check_count("--epochs", self.epochs, 1, MAX_EPOCHS)
        check_calibrator(self.calibrator)

    @cached_property
    def source(self) -> Table | dict[str, ImageList]:
        if isinstance(self.data, str | os.PathLike):
            return read_source(Path(self.data), self.reading, self.columns.names)
        return read_table(self.data, self.reading)

    def check_outside(self, folder: Path) -> None:
        images = isinstance(self.data, str | os.PathLike) and os.path.isdir(self.data)
        if images and folder.resolve().is_relative_to(Path(self.data).resolve()):
            raise CalmixError(
                f"--out {quote(folder, 200)} would be read as a class. Choose a folder outside the images'."
            )

    def refuse_for_a_table(self, asked: dict[str, bool]) -> None:
        if isinstance(self.source, Table) and (flag := next((flag for flag in asked if asked[flag]), None)):
            raise CalmixError(
                f"{flag} is for images, and {self.source.source} was read as a table: none of its columns names "
                "images that exist. Paths are taken from the table's folder."
            )

    def rows(self, seed: int) -> Rows:
        """The split that this seed gives."""
        asked = {"--model": self.model not in (None, "mlp"), "--size": self.size is not None}
        self.refuse_for_a_table(asked | {"--augment": self.augment not in (None, "none")})
        rows: Rows
        if isinstance(self.source, Table):
            test = None if self.test is None else read_table(self.test, self.reading)
            rows = table_rows.prepare(self.source, self.columns, test, seed)
        else:
            from calmix._training.images import rows as image_rows

            wishes = image_rows.Wishes(self.model, self.size, self.augment)
            rows = image_rows.prepare(self.source, self.columns, self.test, self.reading, wishes, seed)
        check_calibrator(self.calibrator, rows.target.task)
        return rows

    def trainer(self, seed: int, layout: Layout | None = None) -> "Trainer":
        """Only the kind that is needed is imported: Fabric, which images use, takes seconds to load."""
        given = self.rows(seed), seed, self.epochs, self.calibrator, layout or Layout()
        if isinstance(self.source, Table):
            from calmix._training.tables.trainer import TableTrainer

            return TableTrainer(*given)
        from calmix._training.images.trainer import ImageTrainer

        return ImageTrainer(*given)

    def arguments(self) -> list[str]:
        """The same on the command line, where every field's name is its flag's."""
        given = vars(self.columns) | vars(self.reading) | {"skip_rows": self.reading.skip_rows or None}
        given |= {name: getattr(self, name) for name in ("test", "epochs", "model", "size", "augment")}
        words = [str(self.data)]
        for name, values in given.items():
            for value in values if isinstance(values, list | tuple) else () if values is None else [values]:
                words += [f"--{name.replace('_', '-')}", str(value)]
        return words

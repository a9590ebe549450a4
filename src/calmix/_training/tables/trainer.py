"""A table, behind the `Trainer` face."""

from collections.abc import Sequence
from pathlib import Path

from calmix._training.conclude import Fitted
from calmix._training.fit import Watch
from calmix._training.methods import named
from calmix._training.steps import Progress
from calmix._training.tables import fitting
from calmix._training.tables.rows import TableRows
from calmix._training.tables.shapes import shapes
from calmix._training.trainer import Trainer
from calmix.mixing import Method


class TableTrainer(Trainer):
    rows: TableRows

    @property
    def planned_epochs(self) -> int:
        return shapes(self.rows, self.epochs)[0].epochs

    def method(self, name: str, settings: Sequence[str] = ()) -> Method | None:
        return named(name, settings, self.rows.target.task)

    def fit(
        self, method: Method | None, progress: Progress, watch: Watch, folder: Path | None = None, resume: bool = False
    ) -> Fitted:
        return fitting.fit(
            self.rows,
            method,
            epochs=self.epochs,
            seed=self.seed,
            calibrator=self.calibrator,
            progress=progress,
            watch=watch,
        )

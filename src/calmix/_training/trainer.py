"""One face for training on a table and on pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from calmix._saved.predictor import Run
from calmix._training.conclude import Fitted, tested
from calmix._training.fit import Watch
from calmix._training.layout import Layout
from calmix._training.methods import named
from calmix._training.pictures import fitting as pictures
from calmix._training.pictures.rows import PictureRows
from calmix._training.steps import Progress
from calmix._training.tables import fitting as tables
from calmix._training.tables.shapes import shapes
from calmix.mixing import Method


@dataclass(frozen=True)
class Trainer:
    rows: Any  # `TableRows` or `PictureRows`
    seed: int
    epochs: int | None  # without them, training on a table stops early
    calibrator: str
    layout: Layout = field(default_factory=Layout)

    @property
    def planned_epochs(self) -> int:
        if isinstance(self.rows, PictureRows):
            return self.epochs or pictures.planned_epochs(self.rows)
        return shapes(self.rows, self.epochs)[0].epochs

    def method(self, name: str, settings: Sequence[str] = ()) -> Method | None:
        """None if the mixing is to be chosen while training."""
        if isinstance(self.rows, PictureRows):
            return pictures.chosen_method(name, settings, self.rows, self.planned_epochs)
        return named(name, settings, self.rows.target.task)

    def fit(
        self, method: Method | None, progress: Progress, watch: Watch, folder: Path | None = None, resume: bool = False
    ) -> Fitted | None:
        """None in every process but the first. Training on pictures keeps a checkpoint in `folder`."""
        shared: dict[str, Any] = {"seed": self.seed, "calibrator": self.calibrator, "progress": progress}
        if not isinstance(self.rows, PictureRows):
            return tables.fit(self.rows, method, epochs=self.epochs, watch=watch, **shared)
        assert method is not None
        shared |= {"folder": folder, "resume": resume, "layout": self.layout}
        return pictures.fit(self.rows, method, epochs=self.planned_epochs, watch=watch, **shared)

    def test(self, fitted: Fitted, notes: Sequence[str]) -> Run:
        run = tested(fitted.model, self.rows, fitted.story, notes)
        if isinstance(self.rows, PictureRows):
            pictures.add_exhibits(run, self.rows, fitted.story.best, self.seed)
        return run

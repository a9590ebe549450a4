"""Images, behind the `Trainer` face."""

from collections.abc import Sequence
from pathlib import Path

from calmix._saved.predictor import Run
from calmix._training.conclude import Fitted
from calmix._training.fit import Watch
from calmix._training.images import fitting
from calmix._training.images.rows import ImageRows
from calmix._training.steps import Progress
from calmix._training.trainer import Trainer
from calmix.mixing import Method


class ImageTrainer(Trainer):
    rows: ImageRows

    @property
    def planned_epochs(self) -> int:
        return self.epochs or fitting.planned_epochs(self.rows)

    def method(self, name: str, settings: Sequence[str] = ()) -> Method:
        return fitting.chosen_method(name, settings, self.rows, self.planned_epochs)

    def fit(
        self, method: Method | None, progress: Progress, watch: Watch, folder: Path | None = None, resume: bool = False
    ) -> Fitted | None:
        assert method is not None
        return fitting.fit(
            self.rows,
            method,
            epochs=self.planned_epochs,
            folder=folder,
            resume=resume,
            layout=self.layout,
            seed=self.seed,
            calibrator=self.calibrator,
            progress=progress,
            watch=watch,
        )

    def test(self, fitted: Fitted, notes: Sequence[str]) -> Run:
        run = super().test(fitted, notes)
        fitting.add_exhibits(run, self.rows, fitted.story.best, self.seed)
        return run

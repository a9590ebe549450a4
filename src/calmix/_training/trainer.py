"""One face for training on a table and on images. `Setup.trainer` picks the kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calmix._saved.predictor import Run
from calmix._training.conclude import Fitted, tested
from calmix._training.fit import Watch
from calmix._training.layout import Layout
from calmix._training.steps import Progress
from calmix.mixing import Method


@dataclass(frozen=True)
class Trainer(ABC):
    rows: Any  # each kind has its own class of `Rows`
    seed: int
    epochs: int | None  # without them, training on a table stops early
    calibrator: str
    layout: Layout

    @property
    @abstractmethod
    def planned_epochs(self) -> int: ...

    @abstractmethod
    def method(self, name: str, settings: Sequence[str] = ()) -> Method | None:
        """None if the mixing is to be chosen while training."""

    @abstractmethod
    def fit(
        self, method: Method | None, progress: Progress, watch: Watch, folder: Path | None = None, resume: bool = False
    ) -> Fitted | None:
        """None in every process but the first. Training on images keeps a checkpoint in `folder`."""

    def test(self, fitted: Fitted, notes: Sequence[str]) -> Run:
        return tested(fitted.model, self.rows, fitted.story, notes)

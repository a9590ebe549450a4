"""The files that say which comparison or tuning a folder holds, so that a second call continues only the same one."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

from calmix._errors import CalmixError, option, quote_path
from calmix._folders import Json, check_folder, holds_files, to_json, write_file
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.split import Split
from calmix._workflows import format1
from calmix._workflows.experiment import Experiment, TrainingData

FORMAT = 2
_OPTIONS = {"seed", "method", "date_order", *(field.name for field in fields(TrainOptions))} - {"task"}


@dataclass(frozen=True)
class ExperimentFolder:
    path: Path
    kind: str  # "comparison" or "tuning"
    saved: Json | None  # the plan of an earlier call
    format: int

    @classmethod
    def open(cls, path: Path, kind: str, options: TrainOptions) -> Self:
        """A folder that holds anything else is refused."""
        options.check_outside(path)
        check_folder(path)
        occupied, file = holds_files(path), path / f"{kind}.json"  # another worker may be writing it
        if not file.is_file():
            if occupied:
                raise CalmixError(
                    f"{quote_path(path)} holds other files and is not a {kind}. Choose a new or empty folder."
                )
            return cls(path, kind, None, FORMAT)
        try:
            saved = json.loads(file.read_bytes())
            newer, plan = saved["format"] > FORMAT, dict(saved["plan"])
        except (ValueError, LookupError, TypeError):
            raise CalmixError(f"{quote_path(file)} is damaged, or is not calmix's. Choose another folder.") from None
        if newer:
            raise CalmixError(f"{quote_path(file)} has format {saved['format']}. Upgrade calmix to continue it.")
        return cls(path, kind, plan, saved["format"])

    def first_experiment(self, data: TrainingData, seed: int) -> tuple[Experiment, Json]:
        """With the plan that all runs in the folder share. The data counts by its content, so a file may move."""
        task, options, tested = data.source.task, data.options, self.kind == "comparison"
        plan: Json = {} if tested else {"--seed" if self.format == 1 else "seed": seed}
        if self.format > 1:  # a saved split fits only the rows that it was drawn from
            digest = data.source.digest("train", "validation", *["test"] * tested)
            plan |= {"task": [task.name, task.target, task.classes], "data": digest}
            self.check(plan)
        experiment = self.experiment(data, seed)
        epochs = experiment.prepared.learner.planned_epochs if tested else options.epochs
        if self.format == 1:
            return experiment, plan | format1.plan(experiment, epochs, tested)
        calibrator = options.calibrator if isinstance(options.calibrator, str) else repr(options.calibrator)
        plan |= {"epochs": epochs, "calibrator": calibrator, "date_order": options.reading.date_order}
        plan |= {"split": experiment.split.digest()} | experiment.prepared.learner.settings
        return experiment, plan

    def experiment(self, data: TrainingData, seed: int) -> Experiment:
        file, format1 = self._split_file(seed), self.format == 1
        try:
            saved = Split(**safetensors.numpy.load(file.read_bytes())) if file.exists() else None
        except (safetensors.SafetensorError, TypeError):
            raise CalmixError(f"{quote_path(file)} is damaged. Restore it, or choose another folder.") from None
        if saved and (frozen := bool(len(saved.folds))) != data.source.cross_validated:
            raise self.refusal(option("freeze", frozen))
        return data.prepare(saved or data.split(seed, format1), seed, format1)

    def check(self, plan: Json) -> None:
        if difference := first_difference(self.saved, plan, "other rows, columns or splits"):
            raise self.refusal(difference)

    def refusal(self, difference: str) -> CalmixError:
        return CalmixError(
            f"{quote_path(self.path)} holds another {self.kind}, with {difference}. Repeat the first call, or "
            "choose another folder."
        )

    def save_plan(self, plan: Json) -> None:
        write_file(self.path / f"{self.kind}.json", to_json({"format": self.format, "plan": plan}).encode())

    def save_split(self, experiment: Experiment) -> None:
        if self.format > 1 and not self._split_file(experiment.seed).exists():
            write_file(self._split_file(experiment.seed), safetensors.numpy.save(vars(experiment.split)))

    def _split_file(self, seed: int) -> Path:
        return self.path / "splits" / f"{seed}.safetensors"


def first_difference(saved: Json | None, plan: Json, other_data: str) -> str | None:
    """In words, what was saved where it is not as planned now."""
    for key, value in json.loads(json.dumps(plan)).items():
        if saved is not None and saved.get(key) != value:
            name, before = key.removeprefix("--"), _in_words(saved.get(key))
            if name in ("data", "split"):
                return other_data
            return f"{option(name, before) if name in _OPTIONS else f'{name} {before}'}, not {_in_words(value)}"
    return None


def _in_words(value: Any) -> Any:
    if isinstance(value, dict) and "name" in value:
        from calmix._learners.methods import method_title

        return method_title(value)
    return "unset" if value is None else value

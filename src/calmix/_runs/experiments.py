"""The output folder of `calmix compare` or `calmix tune`, which a later call can continue.

A *comparison* trains several mixing methods on several seeds, and a *tuning* searches one method's
settings. Their results are comparable only if every call uses the same options and data. So the
first call saves a *plan*, and a later call is refused if its own plan differs. The plan is a dict
of the options, the defaults that calmix chose, and *digests* (hashes) of the data and the first
split.

    comparison.json or tuning.json  The plan.
    splits/SEED.safetensors         The row numbers of that seed's training and held-out sets.
    splits/SEED.txt                 The warnings that preparing that split gave.

A command opens an `ExperimentFolder`, gets its plan from `first_experiment`, passes that to
`check`, and saves it with `save_plan`. An `Experiment` is one split of the data, encoded and ready
for training.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import safetensors.numpy

from calmix._models.ensemble import MEMBERS
from calmix._runs.migrate import check_format
from calmix._runs.migrate.unfinished import upgrade_plan, with_earlier_defaults
from calmix._runs.plans import EarlierRelease, SavedPlan
from calmix._training.data_options import DataOptions
from calmix._training.experiment import Experiment, TrainingData
from calmix._training.inputs.base import LoadedData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import CompareOptions, TuneOptions
from calmix._training.split import Split
from calmix._utils.errors import Ambiguous, CalmixError, Unavailable
from calmix._utils.files import Json, to_json, write_file
from calmix._utils.messages import option, quote_all, quote_path
from calmix._utils.notes import Note
from calmix._utils.run_folder import check_folder, check_outside_data, holds_files

# The files that make up a pretrained model.
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".pth", ".txt", ".model")


class OtherOptions(CalmixError):
    """A call whose options differ from those of the work in its folder."""


class OtherData(CalmixError):
    """A call whose data differ from those of the work in its folder, or now read differently."""


@dataclass(frozen=True)
class ExperimentFolder:
    """The folder of a comparison or a tuning.

    Attributes:
        request: What the present call asks for.
        saved: The plan that an earlier call left here, if any.
    """

    path: Path
    kind: Literal["comparison", "tuning"]
    request: TrainingRequest
    saved: SavedPlan | None = None

    @classmethod
    def open(cls, options: CompareOptions | TuneOptions) -> Self:
        """Open the folder that these options name. One that holds anything else is refused."""
        path = Path(options.out)
        folder = cls(
            path,
            "comparison" if isinstance(options, CompareOptions) else "tuning",
            TrainingRequest(options, networks_only=True),
        )
        # `MEMBERS` are the kinds of model for a table, of which only the MLP is a network.
        if options.model in MEMBERS and options.model != "mlp":
            raise CalmixError(
                f"A {folder.kind} studies mixing, which only neural networks use, so leave "
                f"{option('model', options.model)} out."
            )
        check_outside_data(path, options.data_path)
        check_folder(path)
        # This is checked before the plan's file. In the other order, a plan that another worker
        # wrote between the two checks would be taken for a foreign file.
        occupied = holds_files(path)
        if folder.plan_file.is_file():
            saved = folder.read_plan()
            # If an earlier release began the work, unset options keep that release's defaults.
            request = replace(folder.request, options=with_earlier_defaults(options, saved))
            return replace(folder, request=request, saved=saved)
        if occupied:
            raise CalmixError(
                f"{quote_path(path)} holds other files and is not a {folder.kind}. "
                "Choose a new or empty folder."
            )
        return folder

    @property
    def plan_file(self) -> Path:
        return self.path / f"{self.kind}.json"

    @property
    def earlier(self) -> EarlierRelease | None:
        """The work that an earlier calmix version did in this folder, if any."""
        return self.saved.earlier if self.saved else None

    def read_plan(self) -> SavedPlan:
        """Read the plan's file, in whichever format it is."""
        try:
            contents = json.loads(self.plan_file.read_bytes())
            check_format(contents, self.plan_file)
            return upgrade_plan(contents, self.request, self.path)
        except CalmixError:
            raise
        except (ValueError, LookupError, TypeError):
            raise CalmixError(
                f"{quote_path(self.plan_file)} is damaged, or is not calmix's. "
                "Choose another folder."
            ) from None

    def first_experiment(self, data: TrainingData, seed: int) -> tuple[Experiment, Json]:
        """Prepare the first split, and return it with the plan that all runs in the folder share.

        The data are identified by their content, so their file may move.
        """
        options = data.options
        source = data.loaded
        task = [source.task.family, source.task.target, source.task.classes]
        plan: Json
        if self.kind == "comparison":
            plan = {"task": task, "data": source.digest("train", "validation", "test")}
        else:
            plan = {"seed": seed, "task": task, "data": source.digest("train", "validation")}
        model_files = _model_digest(options)
        # A saved plan may lack this entry, which must not count as a difference.
        if model_files and (self.saved is None or "model_files" in self.saved.plan):
            plan["model_files"] = model_files
        self.check(plan, source)  # A saved split fits only the rows that it was drawn from.

        experiment = self.experiment(data, seed)
        calibrator = options.calibration.calibrator
        plan["epochs"] = experiment.planned_epochs if self.kind == "comparison" else options.epochs
        plan["calibrator"] = calibrator if isinstance(calibrator, str) else repr(calibrator)
        plan["date_order"] = options.date_order
        plan["split"] = experiment.split.digest()
        return experiment, plan | options.optimizer_settings | experiment.prepared.learner.settings

    def experiment(self, data: TrainingData, seed: int) -> Experiment:
        """Prepare this seed's saved split, or a new one if it has none."""
        split = self._saved_split(seed)
        if split is None:
            return data.prepare(data.split(seed), seed)
        # Images are cross-validated only if the option `freeze` keeps a pretrained model's weights
        # fixed. So a saved split with folds, or without them, fits only one value of that option.
        was_frozen = len(split.folds) > 0
        if was_frozen != data.loaded.cross_validated:
            raise self.refusal(option("freeze", was_frozen))
        return data.prepare(split, seed)

    def check(self, plan: Json, source: LoadedData) -> None:
        """Raise an error unless the saved plan, if there is one, has the entries of this one."""
        mismatch = self.saved.first_mismatch(plan) if self.saved else None
        if mismatch is None:
            return
        if not mismatch.is_in_data:
            raise self.refusal(str(mismatch))
        example = ""
        if source.code_columns:  # These hold numbers, but are read as categories.
            example = f" (it takes the numbers in {quote_all(source.code_columns)} for categories)"
        raise OtherData(
            f"{self.refusal('other rows, columns or splits')} If the data are unchanged, this "
            f"release reads them differently from the one that began the {self.kind}{example}, so "
            "new results could not be compared with the finished ones."
        )

    def refusal(self, saved_with: str) -> OtherOptions:
        """Return the error for a call that differs from the first, as in "--epochs 3, not 4"."""
        return OtherOptions(
            f"{quote_path(self.path)} holds another {self.kind}, with {saved_with}. "
            "Repeat the first call, or choose another folder."
        )

    def cannot_continue_after(self, error: CalmixError) -> bool:
        """Return whether an error in preparing the data may mean that the work can never continue.

        That is so if the data differ, or if only an earlier version accepted them. It is not so if
        the user can correct an option (`OtherOptions`, `Ambiguous`) or install a package
        (`Unavailable`). If it is so, the caller reports the results that are already finished.
        """
        if isinstance(error, OtherOptions | Ambiguous | Unavailable):
            return False
        return isinstance(error, OtherData) or self.earlier is not None

    def save_plan(self, plan: SavedPlan) -> None:
        """Write the plan, but first any splits that were recovered from an old plan."""
        if self.saved:
            for seed, split in self.saved.splits.items():
                self.save_split(seed, split)
        write_file(self.plan_file, to_json(plan.to_json()).encode())

    def save_split(self, seed: int, split: Split) -> None:
        """Write a seed's split, unless it has one already."""
        if not self._split_file(seed).exists():
            write_file(self._split_file(seed), safetensors.numpy.save(vars(split)))

    def save_notes(self, seed: int, notes: Sequence[Note]) -> None:
        """Keep the warnings about a split, for later calls that have no need to prepare it."""
        text = "\n".join(note.text for note in notes)
        write_file(self._split_file(seed).with_suffix(".txt"), text.encode())

    def saved_notes(self) -> list[str]:
        """Return the warnings about every split."""
        files = sorted(self.path.glob("splits/*.txt"))
        return [line for file in files for line in file.read_text("utf-8", "replace").splitlines()]

    def _saved_split(self, seed: int) -> Split | None:
        file = self._split_file(seed)
        if not file.exists():
            return self.saved.splits.get(seed) if self.saved else None
        try:
            return Split(**safetensors.numpy.load(file.read_bytes()))
        except (safetensors.SafetensorError, TypeError):
            raise CalmixError(
                f"{quote_path(file)} is damaged. Restore it, or choose another folder."
            ) from None

    def _split_file(self, seed: int) -> Path:
        return self.path / "splits" / f"{seed}.safetensors"


def _model_digest(options: DataOptions) -> str | None:
    """Hash the files of a pretrained model in a local folder, or return None if there is none.

    The folder's name alone would not show that its contents have changed between two calls.
    """
    # An image model is given as hf/NAME or timm/NAME, where NAME may be a folder.
    name = options.text_model or (options.model or "").partition("/")[2]
    folder = Path(os.path.expanduser(name))
    if not name or not folder.is_dir():
        return None
    digest = hashlib.sha256()
    # sentence-transformers keeps its modules in numbered subfolders.
    for file in sorted([*folder.glob("*"), *folder.glob("[0-9]*/*")]):
        if file.suffix in _MODEL_SUFFIXES and file.is_file():
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()

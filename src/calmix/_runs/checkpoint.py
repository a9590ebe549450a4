"""Save the state of training after each epoch, so that an interrupted `train` can resume.

The training loop for images writes and reads that state through a `Checkpoint`. Before it resumes,
`train` opens the same file as an `UnfinishedRun`, to check that the new call matches the first.

The file is in the safetensors format. Its header holds the *plan* that is checked: the seed, the
settings and a hash of the data. Its tensors are the training state, and, under names that start
with "split.", the row numbers of the training, validation and test sets.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import safetensors

from calmix._runs.migrate import check_format
from calmix._runs.migrate.unfinished import upgrade_checkpoint_state, upgrade_plan
from calmix._runs.plans import SavedPlan
from calmix._training.inputs.request import TrainingRequest
from calmix._training.split import Split
from calmix._utils.errors import CalmixError
from calmix._utils.files import CHECKPOINT_FILE, Json, add_prefix, write_file
from calmix._utils.messages import option, plural, quote_path

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Checkpoint:
    """The checkpoint file in a run's folder, which is replaced atomically after each epoch.

    It holds no random state, because every epoch is seeded afresh.

    Attributes:
        header: The plan that a resumed run must share with this one.
        split: The row numbers of each set, so that a resumed run uses the same ones.
        resume: Whether training starts from a checkpoint that is already there.
    """

    folder: Path
    header: SavedPlan
    split: Split
    resume: bool

    def write(self, state: "dict[str, Tensor]") -> None:
        """Replace the checkpoint by this state, together with the split and the header."""
        import torch
        from safetensors.torch import save

        split = {name: torch.tensor(rows) for name, rows in vars(self.split).items()}
        # safetensors refuses tensors that share memory or are not contiguous.
        tensors = {
            name: tensor.detach().cpu().contiguous().clone()
            for name, tensor in (state | add_prefix("split", split)).items()
        }
        metadata = {"calmix": json.dumps(self.header.to_json())}
        write_file(self.folder / CHECKPOINT_FILE, save(tensors, metadata))

    def read(self) -> "dict[str, Tensor] | None":
        """Return the state to resume from, or None to start afresh."""
        if not self.resume or not (self.folder / CHECKPOINT_FILE).exists():
            return None
        with _open(self.folder, framework="pt") as (file, header):
            names = file.keys()
            state = {name: file.get_tensor(name).clone() for name in names}
            return upgrade_checkpoint_state(header, state)


@dataclass(frozen=True)
class UnfinishedRun:
    """An interrupted call of `train`, as its checkpoint records it.

    Attributes:
        saved: The plan from the checkpoint's header.
        split: Its split, or None if an old checkpoint lacks one and it cannot be recovered.
        validation_losses: Each finished epoch's loss, after temperature or variance scaling.
    """

    folder: Path
    saved: SavedPlan
    split: Split | None
    validation_losses: list[float]

    @classmethod
    def read(cls, folder: Path, request: TrainingRequest) -> Self:
        """Read the checkpoint in this folder, for a call that wants to resume it."""
        with _open(folder, framework="np") as (file, header):
            saved = upgrade_plan(header, request, folder)
            names = file.keys()
            if "split.train" in names:
                rows = [file.get_tensor(f"split.{field.name}") for field in fields(Split)]
                split: Split | None = Split(*rows)
            else:  # The oldest file format has no split. `upgrade_plan` tried to recover it.
                split = saved.splits.get(saved.plan["seed"])
            # The two rows are the validation losses before and after scaling.
            _, scaled_losses = file.get_tensor("fit.losses").tolist()
        return cls(folder, saved, split, scaled_losses)

    def check(self, plan: Json) -> None:
        """Raise an error unless each entry of the new call's `plan` equals the saved one."""
        mismatch = self.saved.first_mismatch(plan)
        if mismatch is None:
            return
        if not mismatch.is_in_data:
            raise self.refusal(str(mismatch))
        epochs = plural(len(self.validation_losses), "finished epoch")
        raise CalmixError(
            f"{self.refusal('other images or labels')} If the images are unchanged, this release "
            "reads them differently from the one that started the run. The checkpoint keeps its "
            f"{epochs}, whose lowest validation loss is {min(self.validation_losses):.3f}."
        )

    def refusal(self, started_with: str) -> CalmixError:
        """Return the error for a call that differs from the first, as in "--epochs 3, not 4"."""
        return CalmixError(
            f"Cannot resume {quote_path(self.folder)}: it was started with {started_with}. Repeat "
            f"the first call with {option('resume', True)}, or start again with "
            f"{option('overwrite', True)}."
        )


@contextmanager
def _open(folder: Path, framework: str) -> Iterator[tuple[Any, Json]]:
    """Yield the open file and its header. An error inside the block is reported as damage.

    Tensors are read as NumPy arrays if `framework` is "np", and as torch tensors if it is "pt".
    """
    path = folder / CHECKPOINT_FILE
    try:
        with safetensors.safe_open(path, framework) as file:
            header = json.loads(file.metadata()["calmix"])
            check_format(header, path)
            yield file, header
    except CalmixError:
        raise
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise CalmixError(
            f"{quote_path(path)} is damaged ({error}). Delete it to start again, or pass "
            f"{option('overwrite', True)}."
        ) from None

"""The state of training after an epoch, in one safetensors file that is replaced in one step."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import safetensors

from calmix._errors import CalmixError, option, quote_path
from calmix._folders import CHECKPOINT, Json, prefixed, write_file
from calmix._pipeline.split import Split

FORMAT = 2  # format 1 held no split, and its settings as text


@dataclass(frozen=True)
class Checkpoint:
    """It holds no random state, because every epoch is seeded afresh."""

    folder: Path
    settings: Json  # all that a resumed run must share with this one
    split: Split
    resume: bool

    def write(self, state: dict[str, Any]) -> None:
        import torch
        from safetensors.torch import save

        state = state | prefixed("split", {name: torch.tensor(rows) for name, rows in vars(self.split).items()})
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
        write_file(
            self.folder / CHECKPOINT, save(plain, {"calmix": json.dumps({"format": FORMAT, "settings": self.settings})})
        )

    def read(self) -> dict[str, Any] | None:
        if not self.resume or not (self.folder / CHECKPOINT).exists():
            return None
        with _open(self.folder, "pt") as (file, _):
            return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (it is no mapping)


def read_beginning(folder: Path) -> tuple[Json, Split | None]:
    """The settings and the split that an unfinished run began with. Format 1 has no split."""
    with _open(folder, "np") as (file, header):
        names = [field.name for field in fields(Split)] if header["format"] > 1 else ()
        return dict(header["settings"]), Split(*(file.get_tensor(f"split.{name}") for name in names)) if names else None


@contextmanager
def _open(folder: Path, framework: str) -> Iterator[tuple[Any, Json]]:
    name = quote_path(folder / CHECKPOINT)
    try:
        with safetensors.safe_open(folder / CHECKPOINT, framework) as file:
            header = json.loads(file.metadata()["calmix"])
            if header["format"] > FORMAT:
                raise CalmixError(f"{name} has format {header['format']}. Upgrade calmix to resume it.")
            yield file, header
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, json.JSONDecodeError) as error:
        raise CalmixError(
            f"{name} is damaged ({error}). Delete it to start again, or pass {option('overwrite', True)}."
        ) from None

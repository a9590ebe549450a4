"""The state of training after an epoch, in one safetensors file that is replaced in one step."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from calmix._errors import CalmixError, quote
from calmix._folders import CHECKPOINT, FORMAT, write_file


@dataclass(frozen=True)
class Checkpoint:
    """It holds no random state, because every epoch is seeded afresh."""

    folder: Path
    settings: dict[str, Any]  # all that a resumed run must share with this one
    resume: bool

    def write(self, tensors: dict[str, Tensor]) -> None:
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        described = json.dumps({"format": FORMAT, "settings": self.settings})
        write_file(self.folder / CHECKPOINT, safetensors.torch.save(plain, {"calmix": described}))

    def read(self) -> dict[str, Tensor] | None:
        path = self.folder / CHECKPOINT
        if not self.resume or not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                described = json.loads(file.metadata()["calmix"])
            if described["format"] > FORMAT:
                raise CalmixError(f"{quote(path, 200)} has format {described['format']}. Upgrade calmix to resume it.")
            self._check(described["settings"])
            return safetensors.torch.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError, LookupError, TypeError, json.JSONDecodeError) as error:
            raise CalmixError(f"{quote(path, 200)} is damaged ({error}). Start again with --overwrite.") from None

    def _check(self, saved: dict[str, Any]) -> None:
        for name, value in json.loads(json.dumps(self.settings)).items():
            if saved[name] != value:
                change = "other images or labels" if name == "data" else f"{name} {saved[name]}, not {value}"
                raise CalmixError(
                    f"Cannot resume {quote(self.folder, 200)}: it was started with {change}. Repeat the first command "
                    "with --resume, or start again with --overwrite."
                )

"""The file that says which comparison or tuning a folder holds, so that a second call continues only the same one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calmix._errors import CalmixError, quote
from calmix._folders import FORMAT, METRICS, REPORT, check_folder, holds_files, to_json, write_file
from calmix._training.rows import Rows
from calmix._training.setup import Setup
from calmix.report._findings import Findings
from calmix.report._measures import Json


@dataclass(frozen=True)
class Folder:
    path: Path
    kind: str  # "comparison" or "tuning"

    def saved(self) -> Json | None:
        """The plan of an earlier call. A folder that holds anything else is refused."""
        check_folder(self.path)
        occupied, file = holds_files(self.path), self.path / f"{self.kind}.json"  # another worker may be writing it
        if not file.is_file():
            if occupied:
                raise CalmixError(
                    f"{quote(self.path, 200)} holds other files and is not a {self.kind}. Choose a new or empty folder."
                )
            return None
        try:
            saved = json.loads(file.read_bytes())
            newer, plan = saved["format"] > FORMAT, dict(saved["plan"])
        except (ValueError, LookupError, TypeError):
            raise CalmixError(f"{quote(file, 200)} is damaged, or is not calmix's. Choose another folder.") from None
        if newer:
            raise CalmixError(f"{quote(file, 200)} has format {saved['format']}. Upgrade calmix to continue it.")
        return plan

    def check_same(self, saved: Json | None, plan: Json) -> None:
        for name, value in json.loads(json.dumps(plan)).items():
            if saved is not None and saved.get(name) != value:
                told = f"{name} {_spelled(saved.get(name))}, not {_spelled(value)}"
                raise self.refusal("other rows, columns or splits" if name == "data" else told)

    def refusal(self, difference: str) -> CalmixError:
        return CalmixError(
            f"{quote(self.path, 200)} holds another {self.kind}, with {difference}. Repeat the first command, or "
            "choose another folder."
        )

    def begin(self, plan: Json) -> None:
        write_file(self.path / f"{self.kind}.json", to_json({"format": FORMAT, "plan": plan}).encode())

    def conclude(self, findings: Findings) -> None:
        findings.to_html(self.path / REPORT)
        write_file(self.path / METRICS, to_json(findings.to_dict()).encode())


def plan_of(setup: Setup, rows: Rows, epochs: int | None, data: object) -> Json:
    """What all runs in a folder must share. The data counts by its content, so a file may move."""
    told = {"--epochs": epochs, "--calibrator": setup.calibrator, "--group": rows.group_column}
    made = {name.lower(): rows.facts[name] for name in ("Model", "Augment") if name in rows.facts}
    return {"task": rows.facts["Task"]} | made | {"data": data} | told


def _spelled(value: Any) -> str:
    return "unset" if value is None else quote(value, 120)

"""Check that a call which continues earlier work has the same options and data as the first call.

The *work* is an interrupted `train`, a `compare` (a comparison) or a `tune` (a tuning). The first
call saves a *plan*: a dict of its options and of *digests* (hashes) of its data, such as {"seed":
0, "epochs": 30, "data": "3fa9..."}. A later call builds its own plan, and is refused if
`SavedPlan.first_mismatch` finds a difference.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from calmix._training.options import TrainOptions
from calmix._training.split import Split
from calmix._utils.files import Json
from calmix._utils.messages import option
from calmix._utils.run_folder import FORMAT

# The keys of a plan that a message spells as options, such as --epochs. "task" is not among them,
# because in a plan it also holds the target and the classes.
_OPTION_KEYS = {declared.name for declared in fields(TrainOptions)} - {"task"}
# A plan may lack these keys, which means the same as None. Its study has one name either way.
_OPTIONAL_KEYS = ("learning_rate", "batch_size")


@dataclass(frozen=True)
class EarlierRelease:
    """The part of some work that was done by an earlier calmix version, which trained differently.

    Attributes:
        runs: In a comparison, the folder names of the models that it finished training.
        study: In a tuning, the name that it gave to the Optuna study, which holds the trials.
    """

    runs: Sequence[str]
    study: str


@dataclass(frozen=True)
class Mismatch:
    """An entry of the saved plan that differs from what the present call asks for."""

    key: str
    saved: object
    wanted: object

    @property
    def is_in_data(self) -> bool:
        """Whether the data differ, or are read or split differently."""
        return self.key in ("data", "split")

    def __str__(self) -> str:
        """Name what was saved, as in "--epochs 3, not 4"."""
        if self.key == "model_files":
            return "other files in its model's folder"
        if self.key in _OPTION_KEYS:
            return f"{option(self.key, self.saved)}, not {self.wanted}"
        return f"{self.key} {self.saved}, not {self.wanted}"


@dataclass(frozen=True)
class SavedPlan:
    """The contents of comparison.json, of tuning.json, or of a checkpoint's header.

    Attributes:
        plan: The options, the choices that calmix made, and digests of the data and the split.
        earlier: What an earlier version did, if one began the work.
        splits: Each seed's split of the rows, if it had to be recovered because the work is in the
            oldest file format, which saved none. Otherwise this is empty.
    """

    plan: Json
    earlier: EarlierRelease | None = None
    splits: Mapping[int, Split] = field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        earlier = saved.get("earlier")
        return cls(dict(saved["plan"]), EarlierRelease(**earlier) if earlier else None)

    def to_json(self) -> Json:
        saved: Json = {"format": FORMAT, "plan": self.plan}
        if self.earlier:
            saved["earlier"] = asdict(self.earlier)
        return saved

    @property
    def study(self) -> str:
        """The name of a tuning's Optuna study."""
        return self.earlier.study if self.earlier else study_name(self.plan)

    def first_mismatch(self, wanted_plan: Json) -> Mismatch | None:
        """Return the first entry of `wanted_plan` that this plan does not share."""
        # The round trip turns tuples into lists, as saving did.
        for key, value in json.loads(json.dumps(wanted_plan)).items():
            saved = _comparable(self.plan.get(key))
            wanted = _comparable(value)
            if saved != wanted:
                return Mismatch(key, saved, wanted)
        return None


def study_name(plan: Json) -> str:
    """Name a study for its plan, so that only workers with the same data and options join it."""
    entries = {
        key: value for key, value in plan.items() if value is not None or key not in _OPTIONAL_KEYS
    }
    digest = hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
    return f"calmix-{digest[:12]}"


def _comparable(value: object) -> object:
    """Return a plan's value in the form in which it is compared and shown.

    A mixing method, which is saved as a dict, becomes its title, such as "sk (tau_max=0.1)".
    """
    if isinstance(value, dict) and "name" in value:
        from calmix._training.learners.method_descriptions import method_title

        return method_title(value)
    return "unset" if value is None else value

"""From `--methods` and `--set` to the methods of a comparison, each under its label."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import fields
from typing import NamedTuple

from calmix._errors import CalmixError, check_choice, quote, quote_all
from calmix._training.methods import AUTO
from calmix._training.trainer import Trainer
from calmix.mixing import Method, NoMixup, from_dict
from calmix.mixing._names import METHODS

MAX_METHODS = 50


class Entrant(NamedTuple):
    given: str | Method
    settings: list[str]

    def built(self, trainer: Trainer) -> Method | None:
        """A new one for each run, so that none starts with another's memory."""
        if isinstance(self.given, str):
            return trainer.method(self.given, self.settings)
        return from_dict(self.given.to_dict()) if type(self.given) in METHODS.values() else deepcopy(self.given)

    @property
    def is_baseline(self) -> bool:
        return self.given == NoMixup.name or isinstance(self.given, NoMixup)


def entrants(
    methods: str | Sequence[str | Method] | Mapping[str, str | Method], settings: Sequence[str]
) -> dict[str, Entrant]:
    """No mixing comes first, whether or not it was named."""
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    pairs = list(methods.items()) if isinstance(methods, Mapping) else [_labelled(method) for method in methods]
    for _, method in pairs:
        if not isinstance(method, Method):
            check_choice("method", method, [AUTO, *METHODS])
    found = [(label, Entrant(method, [])) for label, method in pairs]
    if not any(entrant.is_baseline for _, entrant in found):
        found.append((NoMixup.name, Entrant(NoMixup.name, [])))
    if not 2 <= len(found) <= MAX_METHODS:
        raise CalmixError(f"Name from 1 to {MAX_METHODS - 1} methods beside none, as in --methods none,mixup,sk.")
    _check_labels([label for label, _ in found])
    labelled = dict(sorted(found, key=lambda pair: not pair[1].is_baseline))
    for setting in settings:
        _assign(setting, labelled)
    return labelled


def folder_name(label: str) -> str:
    return re.sub(r"\W+", "-", label.casefold()).strip("-")


def _labelled(method: str | Method) -> tuple[str, str | Method]:
    if isinstance(method, Method):
        return method.name, method
    label, _, name = (part.strip() for part in str(method).rpartition("="))
    return label or name, name


def _check_labels(labels: Sequence[str]) -> None:
    for number, label in enumerate(labels):
        if not isinstance(label, str) or not 0 < len(folder_name(label)) <= len(label) <= 40:
            raise CalmixError(f"The label {quote(label)} must be text with a letter or digit, of up to 40 characters.")
        if folder_name(label) in map(folder_name, labels[:number]):
            raise CalmixError(
                f"{quote(label)} is listed twice. Give each its own label, as in --methods sk,mild=sk with "
                "--set mild.tau_max=0.1."
            )


def _assign(setting: str, labelled: Mapping[str, Entrant]) -> None:
    """LABEL.KEY=VALUE goes to one method, and KEY=VALUE to all that have such a setting."""
    first = re.split(r"[.=]", setting)[0].strip()
    if first in labelled and "." in setting.partition("=")[0]:
        labelled[first].settings.append(setting.partition(".")[2])
        return
    kinds = {label: METHODS.get(str(entrant.given), Method) for label, entrant in labelled.items()}
    takers = [label for label in kinds if first.replace("-", "_") in {field.name for field in fields(kinds[label])}]
    if not takers:
        raise CalmixError(
            f"--set {quote(setting)} fits none of {quote_all(labelled)}. Write KEY=VALUE for each method that has that "
            "setting, or METHOD.KEY=VALUE for one."
        )
    for label in takers:
        labelled[label].settings.append(setting)

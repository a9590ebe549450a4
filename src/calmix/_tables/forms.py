"""Which form of predictions a file holds: by its columns' names, or by the options that name others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from calmix._errors import CalmixError, option
from calmix._tables.arrays import ANSWERS, FORMS

PREFIXES = {"probs": "p_", "logits": "logit_"}
LABEL_PREFIX = "label_"
_SCORE_ROLES = ("logits", "probs", "prediction", "confidence", "mean", "std")


@dataclass(frozen=True)
class PredictionColumns:
    """What the user said of the columns. Each field is the option of the same name."""

    label: str | None = None
    correct: str | None = None
    probs: str | None = None
    logits: str | None = None
    prediction: str | None = None
    confidence: str | None = None
    mean: str | None = None
    std: str | None = None
    group: tuple[str, ...] = ()
    weight: str | None = None
    cluster: str | None = None
    positive: str | None = None

    def of_predictions(self) -> dict[str, str]:
        """Those that hold the predictions and the truth, by role."""
        return {role: name for role in ("label", "correct", *_SCORE_ROLES) if (name := getattr(self, role))}

    def or_else(self, earlier: "PredictionColumns", present: Callable[[str], bool]) -> "PredictionColumns":
        """Fill in from the columns that were named earlier, where this file has them too."""
        named_a_form = any(getattr(self, role) for role in _SCORE_ROLES)
        usable: dict[str, Any] = {
            role: names
            for role, names in earlier.of_predictions().items()
            if not getattr(self, role) and not (role in _SCORE_ROLES and named_a_form)
            if present(names) or all(map(present, names.split(",")))
        }
        return replace(self, **usable)


def is_prediction_column(name: str) -> bool:
    """Whether a column of this name would be read back as part of the predictions."""
    folded = name.lower()
    return folded in ("label", *_SCORE_ROLES[2:]) or folded.startswith(tuple(PREFIXES.values()))


def choose_form(roles: PredictionColumns, present: list[tuple[str, ...]], source: str) -> tuple[str, ...] | None:
    """The one that is named, or else the first that is present."""
    named = [form for form in FORMS if any(getattr(roles, role) for role in form if role != "confidence")]
    if roles.correct or (roles.confidence and not roles.prediction):
        answers = roles.correct or (ANSWERS in present and FORMS[2] not in present)
        named = [*(form for form in named if "confidence" not in form), ANSWERS if answers else FORMS[2]]
    if len(named) > 1:
        first, second = (next(role for role in form if getattr(roles, role)) for form in named[:2])
        raise CalmixError(f"{option(first)} and {option(second)} name different kinds of prediction. Give one kind.")
    if not named and ("logits",) in present and ("probs",) in present:
        raise CalmixError(
            f"{source} has both logits and probabilities. Choose with {option('logits')} or {option('probs')}."
        )
    return next(iter(named or present), None)

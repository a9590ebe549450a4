"""Predictions from the arrays of an .npz file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, option, quote, quote_all, quote_path
from calmix._folders import PathLike
from calmix._predictions import Answers, Predictions
from calmix._tables.arrays import ANSWERS, FORMS, as_confidence, from_arrays
from calmix._tables.forms import PredictionColumns, choose_form
from calmix._tables.paths import opened_npz


def from_npz(
    path: PathLike,
    roles: PredictionColumns,
    earlier: PredictionColumns | None = None,
    classes: list[str] | None = None,
    answers: bool = False,
    level: float | None = None,
) -> Predictions:
    arguments = npz_arguments(path, roles, earlier, answers, level)
    if answers and "correct" not in arguments:
        return Answers.of(None, as_confidence(arguments["confidence"]))
    if classes and "y" in arguments and arguments["y"].dtype.kind in "US":
        arguments.setdefault("classes", np.array(classes))
    return from_arrays(arguments)


def npz_arguments(
    path: PathLike,
    roles: PredictionColumns,
    earlier: PredictionColumns | None = None,
    answers: bool = False,
    level: float | None = None,
) -> dict[str, Any]:
    """The file's arrays, under the names of `calmix.audit`'s arguments."""
    source = quote_path(path)
    with opened_npz(path) as stored:
        roles = roles.or_else(earlier or PredictionColumns(), stored.__contains__)
        present = [form for form in FORMS if all((getattr(roles, role) or role) in stored for role in form)]
        wanted = ANSWERS if answers else choose_form(roles, present, source)
        if level is not None and "low" in stored and "high" in stored:
            wanted = (*(wanted or ["mean"] * ("mean" in stored)), "low", "high")
        if wanted is None:
            raise CalmixError(
                f"{source} holds {quote_all(stored) or 'nothing'}. It needs 'labels' with 'probs' or 'logits'; "
                f"name other arrays with {option('label')}, {option('probs')} or {option('logits')}."
            )
        names = {role: getattr(roles, role, None) or role for role in wanted}
        if answers and not roles.correct and "correct" not in stored:
            return {"confidence": _stored(stored, names["confidence"], source)}
        others = {"y": roles.label, "sample_weight": roles.weight, "clusters": roles.cluster}
        optional = {"y": "labels" if "labels" in stored else "label", "classes": "classes"}
        names = {role: name for role, name in optional.items() if name in stored} | names
        arrays = {role: _stored(stored, name, source) for role, name in (*names.items(), *others.items()) if name}
        groups = {name: _stored(stored, name, source) for name in roles.group}
    return arrays | {"groups": groups, "positive": roles.positive, "level": level}


def _stored(stored: Mapping[str, Array], name: str, source: str) -> Array:
    if name not in stored:
        raise CalmixError(f"There is no array {quote(name)} in {source}. It holds {quote_all(stored)}.")
    return stored[name]

"""Reading a predictions file, and the predictions in a table's columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from calmix._arrays import Array, as_clusters, as_logits, as_std
from calmix._errors import CalmixError, option, quote, quote_all, warn
from calmix._folders import PathLike
from calmix._predictions import Answers, Gaussians, MultiLabel, Predictions, Probabilities
from calmix._tables.arrays import (
    ANSWERS,
    FORMS,
    as_confidence,
    implied_normal,
    outcomes,
    read_ends,
    top_labels,
    with_level,
    with_positive,
)
from calmix._tables.forms import LABEL_PREFIX, PREFIXES, PredictionColumns, choose_form
from calmix._tables.npz import from_npz
from calmix._tables.options import ReadOptions, from_arguments
from calmix._tables.paths import is_npz
from calmix._tables.text import find_positive, match, natural_order, no_and_yes

if TYPE_CHECKING:
    from calmix._tables.table import Table

R = TypeVar("R", bound=Predictions | MultiLabel)


def read_predictions(path: PathLike, arguments: Mapping[str, Any]) -> Predictions:
    """`arguments` name its columns, and say how to read it."""
    roles, options = from_arguments(PredictionColumns, arguments), from_arguments(ReadOptions, arguments)
    if is_npz(path):
        return from_npz(path, roles, level=arguments.get("level"))
    import pyarrow  # slow to import, and an .npz file does not need it

    from calmix._tables.read import read_table

    table = read_table(path, options)
    if not roles.label and not table.find("label") and _has_several_labels(table):
        raise CalmixError(f"{table.source} has a column of truths for each label. Pass {option('multilabel', True)}.")
    predictions = from_table(table, roles, level=arguments.get("level"))
    if isinstance(predictions, Gaussians) and "level" in arguments and predictions.low is None and _has_ends(table):
        warn(f"The columns 'low' and 'high' are not judged. To judge them, give their level with {option('level')}.")
    used = [*vars(roles).values(), *roles.group]
    for role, meaning in (("weight", "holds sampling weights"), ("cluster", "marks rows that are not independent")):
        if not getattr(roles, role) and (name := table.find(role)) and name not in used:
            warn(f"The column {quote(name)} is not used. If it {meaning}, pass {option(role, name)}.")
    del table
    pyarrow.default_memory_pool().release_unused()  # the cells' memory, which NumPy could not otherwise reuse
    return predictions


def read_baseline(path: PathLike, arguments: Mapping[str, Any], rows: Predictions) -> Predictions:
    """Another model's predictions for `rows`. It has the columns that `arguments` name, or else the usual ones."""
    earlier = from_arguments(PredictionColumns, arguments)
    classes, answers = rows.classes if isinstance(rows, Probabilities) else None, isinstance(rows, Answers)
    if is_npz(path):
        return from_npz(path, PredictionColumns(), earlier, classes, answers)
    from calmix._tables.read import read_table

    table = read_table(path, from_arguments(ReadOptions, arguments))
    roles = PredictionColumns().or_else(earlier, lambda name: table.find(name) is not None)
    if classes and (roles.label or table.find("label")):  # its own labels tell its columns apart
        roles, classes = replace(roles, positive=earlier.positive), None
    return from_table(table, roles, classes, answers)


def from_table(
    table: "Table",
    roles: PredictionColumns,
    classes: list[str] | None = None,
    answers: bool = False,
    level: float | None = None,
) -> Predictions:
    """A saved calibrator knows its `classes`, which stand in for the labels, or that it takes `answers`."""
    form = ANSWERS if answers else choose_form(roles, _forms_in(table, roles), table.source)
    given = level is not None and _has_ends(table)
    implied = given and (form is None or (form[0] == "mean" and not roles.std and not table.find("std")))
    if form is None and not implied:
        raise CalmixError(
            f"Cannot tell which columns of {table.source} hold predictions; it has {quote_all(table.columns)}. "
            "Name them p_<class>, logit_<class>, prediction and confidence, or mean and std; or point to them with "
            f"{option('probs')}, {option('logits')}, {option('prediction')} or {option('correct')} and "
            f"{option('confidence')}, or {option('mean')} and {option('std')}. Notes above the header need "
            f"{option('skip_rows')}." + f" Intervals in low and high need {option('level')}." * _has_ends(table)
        )
    label = table.resolve(roles.label, "label column") if roles.label else table.find("label")
    predictions: Predictions
    with table.locate_errors():
        low, high = (complete(table, table.resolve(end), infinite=True) if given else None for end in ("low", "high"))
        ends = read_ends(low, high, level)
        if implied or form is None:
            name = table.resolve(roles.mean) if roles.mean else table.find("mean")
            normal: Any = implied_normal(ends, level, complete(table, name) if name else None)
            predictions = Gaussians(y=table.numbers(label) if label else None, **normal)
        elif form[0] in PREFIXES:
            predictions = _scores(table, form[0], roles, label, classes)
        elif form == ANSWERS:
            predictions = _answers(table, roles)
        else:
            first, second = (table.resolve(getattr(roles, role) or role) for role in form)
            spread = complete(table, second)
            if form[0] == "mean":
                truth = table.numbers(label) if label else None
                predictions = Gaussians(y=truth, mean=complete(table, first), std=as_std(spread))
            else:
                confidence, predicted = as_confidence(spread), table.text(first, missing=[""])
                _require_present(table, first, predicted.codes < 0)
                known = [""] if set(predicted.levels) - set(table.text(first).levels) else None
                predictions = top_labels(table.text(label, known) if label else None, predicted, confidence)
    return with_positive(with_roles(with_level(predictions, ends, level, implied), table, roles), roles.positive)


def with_roles(rows: R, table: "Table", roles: PredictionColumns) -> R:
    """With the weights, clusters and groups that `roles` name, and the lines."""
    from calmix._tables.roles import read_clusters, read_groups, read_weights

    labelled, rest = rows.is_labelled(), dict[str, Any](group=read_groups(table, roles.group), line=table.positions)
    if roles.weight and labelled.any():
        rest["weight"] = read_weights(table, roles.weight, labelled)
    if roles.cluster:
        rest["cluster"] = as_clusters(read_clusters(table, roles.cluster, labelled, "cluster"), len(table))
    return replace(rows, **rest)


def _has_several_labels(table: "Table") -> bool:
    names = (name.partition("_")[2] for inputs in PREFIXES for name in prefixed(table, inputs))
    return any(table.find(LABEL_PREFIX + name) for name in names)


def _has_ends(table: "Table") -> bool:
    return bool(table.find("low") and table.find("high"))


def _answers(table: "Table", roles: PredictionColumns) -> Answers:
    if not roles.confidence and not table.find("confidence"):
        raise CalmixError(
            f"Name the column of confidences with {option('confidence')}. {table.source} has "
            f"{quote_all(table.columns, 30)}."
        )
    confidence = as_confidence(complete(table, table.resolve(roles.confidence or "confidence")))
    name = table.resolve(roles.correct) if roles.correct else table.find("correct")
    return Answers.of(outcomes(*table.text(name), f"Column {quote(name)}") if name else None, confidence)


def _forms_in(table: "Table", roles: PredictionColumns) -> list[tuple[str, ...]]:
    """A lone column such as p_value counts only when no other scores do."""
    counts: dict[tuple[str, ...], int] = {(inputs,): len(prefixed(table, inputs)) for inputs in PREFIXES}
    pairs = [form for form in FORMS[2:] if all(table.find(getattr(roles, role) or role) for role in form)]
    plain = [form for form in FORMS[:-1] if counts.get(form, 0) > 1 or form in pairs]
    return (plain or [form for form, count in counts.items() if count]) + [ANSWERS] * (ANSWERS in pairs)


def prefixed(table: "Table", inputs: str) -> list[str]:
    return [name for name in table.columns if name.lower().startswith(PREFIXES[inputs])]


def _require_present(table: "Table", name: str, missing: Array) -> None:
    if missing.any():
        row = int(missing.argmax())
        raise CalmixError(
            f"Column {quote(name)} has no value ({quote(table.cell(name, row))}) in {table.place(row)}. "
            "Predict the row again, or remove it."
        )


def complete(table: "Table", name: str, infinite: bool = False) -> Array:
    values, words = table.parse(name)
    bad = words if infinite else words | np.isinf(values)
    if bad.any():
        row = int(bad.argmax())
        raise CalmixError(
            f"Column {quote(name)} must hold numbers, but has {quote(table.cell(name, row))} in {table.place(row)}. "
            "Correct or remove the row."
        )
    _require_present(table, name, np.isnan(values))
    return values


def _scores(
    table: "Table", inputs: str, roles: PredictionColumns, label: str | None, known: list[str] | None
) -> Probabilities:
    from calmix._tables.roles import read_class_ids

    if named := getattr(roles, inputs):
        names = [table.resolve(name) for name in ([named] if table.find(named) else named.split(","))]
    else:
        names = prefixed(table, inputs)
    prefix = PREFIXES[inputs]
    classes = [name[len(prefix) :] if name.lower().startswith(prefix) else name for name in names]
    if len(set(classes)) < len(classes):
        raise CalmixError(f"The columns {quote_all(names)} name a class twice. Give one column for each class.")
    levels = table.text(label).levels if label else []
    if len(names) == 1:
        classes = _paired(classes[0], known) if known else _two_classes(names[0], classes[0], levels, roles.positive)
    elif named and max(match(levels or known or [], classes), default=0) < 0:
        classes = _classes_by_position(names, known or levels)
    if len(names) > 1 and not named:  # so that the order of the columns changes nothing
        classes, names = map(list, zip(*sorted(zip(classes, names, strict=True), key=_by_class), strict=True))
    values = np.empty((len(table), len(names)))
    for column, name in enumerate(names):
        values[:, column] = complete(table, name, infinite=inputs == "logits")
    scores = Probabilities.from_scores(as_logits(values) if inputs == "logits" else values, inputs, classes)
    y = read_class_ids(table, label, classes) if label else None
    return replace(scores, y=y, positive=1 if len(names) == 1 else None)


def _by_class(pair: tuple[str, str]) -> tuple[bool, float, str]:
    return natural_order(pair[0])


def _paired(named: str, known: list[str]) -> list[str]:
    """A lone column is the second known class's score, unless it is named after the first."""
    if len(known) != 2:
        raise CalmixError(f"There is one column of scores, but the run has {len(known)} classes. Give one for each.")
    return known[::-1] if match([named], known) == [0] else known


def _two_classes(column: str, named: str, levels: list[str], positive: str | None) -> list[str]:
    """The other class, and then the one that a lone column scores."""
    [position] = match([named], levels)
    if position >= 0 and len(levels) <= 2:
        return [*([level for level in levels if level != levels[position]] or [f"not {named}"]), levels[position]]
    if positive is not None and not levels:
        return [f"not {positive}", positive]
    if pair := no_and_yes(levels):
        return pair
    if len(levels) > 2:
        raise CalmixError(
            f"The one column {quote(column)} can score two classes, and there are {len(levels):,} labels: "
            f"{quote_all(levels)}. Correct the labels, or give a column for each class."
        )
    if positive is not None and len(levels) == 2:
        return levels if find_positive(positive, levels) else levels[::-1]
    raise CalmixError(
        f"Cannot tell which class the one column {quote(column)} is the score of; the labels are {quote_all(levels)}. "
        f"Name it p_<class> or logit_<class>, or pass {option('positive')}."
    )


def _classes_by_position(names: list[str], levels: list[str]) -> list[str]:
    """Columns whose names are not labels: each ends in its label, or the labels count or sort in their order."""
    endings = [max((x for x in levels if name.endswith(x)), key=len, default=None) for name in names]
    if None not in endings and len(set(endings)) == len(names):
        return [str(ending) for ending in endings]
    positions = [str(position) for position in range(len(names))]
    if min(match(levels, positions)) >= 0:
        return positions
    ordered = sorted(levels) if any(natural_order(level)[0] for level in levels) else levels
    if len(levels) != len(names) or any(end not in (None, own) for end, own in zip(endings, ordered, strict=True)):
        raise CalmixError(
            f"Cannot pair the columns {quote_all(names)} with the labels {quote_all(levels)}. Name each column "
            f"p_<class> or logit_<class>, or number the labels from 0 to {len(names) - 1} in the columns' order."
        )
    warn(
        "The columns are not named for the labels, so they are taken in the labels' sorted order, as scikit-learn "
        f"writes them: {quote(names[0])} is {quote(ordered[0])}, and so on. To say otherwise, name each p_<class>."
    )
    return ordered

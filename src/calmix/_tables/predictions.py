"""Reading a predictions file. Its column names, or options that name other columns, say what it holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._arrays import Array, as_clusters, as_logits, as_std, check_range
from calmix._errors import CalmixError, option, quote, quote_all, warn
from calmix._folders import PathLike
from calmix._predictions import Gaussians, Predictions, Probabilities
from calmix._tables.arrays import from_arrays, top_labels
from calmix._tables.options import ReadOptions, from_arguments
from calmix._tables.paths import is_npz, opened_npz
from calmix._tables.text import canonical, match, natural_order

if TYPE_CHECKING:
    from calmix._tables.table import Table

# The first one present is used.
_FORMS: tuple[tuple[str, ...], ...] = (("logits",), ("probs",), ("prediction", "confidence"), ("mean", "std"))
_PREFIXES = {"probs": "p_", "logits": "logit_"}
_NO_YES = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))


@dataclass(frozen=True)
class PredictionColumns:
    """The columns that the user named. Each field is the option of the same name."""

    label: str | None = None
    probs: str | None = None
    logits: str | None = None
    prediction: str | None = None
    confidence: str | None = None
    mean: str | None = None
    std: str | None = None
    group: str | None = None
    weight: str | None = None
    cluster: str | None = None

    def or_else(self, earlier: "PredictionColumns", present: Callable[[str], bool]) -> "PredictionColumns":
        """Fill in from the columns that were named earlier, where this file has them too."""
        named_a_form = any(getattr(self, role) for form in _FORMS for role in form)
        usable = {
            role: names
            for role, names in vars(earlier).items()
            if names and not getattr(self, role) and (role == "label" or not named_a_form)
            if present(names) or all(map(present, names.split(",")))
        }
        return replace(self, **usable)


def is_prediction_column(name: str) -> bool:
    """Whether a column of this name would be read back as part of the predictions."""
    folded = name.lower()
    return folded in ("label", *_FORMS[2], *_FORMS[3]) or folded.startswith(tuple(_PREFIXES.values()))


def read_predictions(path: PathLike, arguments: Mapping[str, Any]) -> Predictions:
    """`arguments` name its columns, and say how to read it."""
    roles, options = from_arguments(PredictionColumns, arguments), from_arguments(ReadOptions, arguments)
    if is_npz(path):
        return from_npz(path, roles)
    import pyarrow  # slow to import, and an .npz file does not need it

    from calmix._tables.read import read_table

    table = read_table(path, options)
    predictions = from_table(table, roles)
    for role, meaning in (("weight", "holds sampling weights"), ("cluster", "marks rows that are not independent")):
        if not getattr(roles, role) and (name := table.find(role)) and name not in vars(roles).values():
            warn(f"The column {quote(name)} is not used. If it {meaning}, pass {option(role, name)}.")
    del table
    pyarrow.default_memory_pool().release_unused()  # the cells' memory, which NumPy could not otherwise reuse
    return predictions


def from_npz(path: PathLike, roles: PredictionColumns, earlier: PredictionColumns | None = None) -> Predictions:
    source = quote(path, 200)
    with opened_npz(path) as stored:
        roles = roles.or_else(earlier or PredictionColumns(), stored.__contains__)
        wanted = _form(roles, [form for form in _FORMS if all(role in stored for role in form)], source)
        if wanted is None:
            raise CalmixError(
                f"{source} holds {quote_all(stored) or 'nothing'}. It needs 'labels' with 'probs' or 'logits'; "
                f"name other arrays with {option('label')}, {option('probs')} or {option('logits')}."
            )
        names = {role: getattr(roles, role) or role for role in wanted}
        others = {"y": roles.label, "groups": roles.group, "sample_weight": roles.weight, "clusters": roles.cluster}
        names |= {role: name for role, name in others.items() if name}
        if absent := [name for name in names.values() if name not in stored]:
            raise CalmixError(f"There is no array {quote_all(absent)} in {source}. It holds {quote_all(stored)}.")
        optional = {"y": "labels" if "labels" in stored else "label", "classes": "classes"}
        arrays = {role: stored[name] for role, name in (optional | names).items() if name in stored}
    return from_arrays(arrays.pop("y", None), **arrays)


def _form(roles: PredictionColumns, present: list[tuple[str, ...]], source: str) -> tuple[str, ...] | None:
    named = [form for form in _FORMS if any(getattr(roles, role) for role in form)]
    if len(named) > 1:
        raise CalmixError(
            f"{option(named[0][0])} and {option(named[1][0])} name different kinds of prediction. Give one kind."
        )
    if not named and ("logits",) in present and ("probs",) in present:
        raise CalmixError(
            f"{source} has both logits and probabilities. Choose with {option('logits')} or {option('probs')}."
        )
    return next(iter(named or present), None)


def from_table(table: "Table", roles: PredictionColumns, classes: list[str] | None = None) -> Predictions:
    """`classes` are those of a saved calibrator. They stand in for the labels in telling which column is which."""
    form = _form(roles, _forms_in(table), table.source)
    if form is None:
        raise CalmixError(
            f"Cannot tell which columns of {table.source} hold predictions; it has {quote_all(table.columns)}. "
            "Name them p_<class>, logit_<class>, prediction and confidence, or mean and std; or point to them with "
            f"{option('probs')}, {option('logits')}, {option('prediction')} and {option('confidence')}, or "
            f"{option('mean')} and {option('std')}. Notes above the header need {option('skip_rows')}."
        )
    label = table.resolve(roles.label, "label column") if roles.label else table.find("label")
    predictions: Predictions
    with table.locate_errors():
        if form[0] in _PREFIXES:
            predictions = _scores(table, form[0], getattr(roles, form[0]), label, classes)
        else:
            first, second = (table.resolve(getattr(roles, role) or role) for role in form)
            spread = _complete(table, second)
            if form[0] == "mean":
                truth = table.numbers(label) if label else None
                predictions = Gaussians(y=truth, mean=_complete(table, first), std=as_std(spread))
            else:
                check_range(spread, "The confidence")
                predicted = table.text(first, missing=[""])
                _require_present(table, first, predicted.codes < 0)
                known = [""] if set(predicted.levels) - set(table.text(first).levels) else None
                predictions = top_labels(table.text(label, known) if label else None, predicted, spread)
    from calmix._tables.roles import read_clusters, read_groups, read_weights

    labelled = predictions.is_labelled()
    weight = read_weights(table, roles.weight, labelled) if roles.weight and labelled.any() else None
    cluster = (
        as_clusters(read_clusters(table, roles.cluster, labelled, "cluster"), len(table)) if roles.cluster else None
    )
    group = read_groups(table, roles.group) if roles.group else None
    return replace(predictions, weight=weight, cluster=cluster, group=group, line=table.positions)


def _forms_in(table: "Table") -> list[tuple[str, ...]]:
    """A lone column such as p_value counts only when nothing else does."""
    counts: dict[tuple[str, ...], int] = {(inputs,): len(_prefixed(table, inputs)) for inputs in _PREFIXES}
    plain = [form for form in _FORMS if counts.get(form, 0) > 1 or (len(form) == 2 and all(map(table.find, form)))]
    return plain or [form for form, count in counts.items() if count]


def _prefixed(table: "Table", inputs: str) -> list[str]:
    return [name for name in table.columns if name.lower().startswith(_PREFIXES[inputs])]


def _require_present(table: "Table", name: str, missing: Array) -> None:
    if missing.any():
        row = int(missing.argmax())
        raise CalmixError(
            f"Column {quote(name)} has no value ({quote(table.cell(name, row))}) in {table.place(row)}. "
            "Predict the row again, or remove it."
        )


def _complete(table: "Table", name: str, infinite: bool = False) -> Array:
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
    table: "Table", inputs: str, named: str | None, label: str | None, known: list[str] | None
) -> Probabilities:
    from calmix._tables.roles import read_class_ids

    if named:
        names = [table.resolve(name) for name in ([named] if table.find(named) else named.split(","))]
    else:
        names = _prefixed(table, inputs)
    prefix = _PREFIXES[inputs]
    classes = [name[len(prefix) :] if name.lower().startswith(prefix) else name for name in names]
    if len(set(classes)) < len(classes):
        raise CalmixError(f"The columns {quote_all(names)} name a class twice. Give one column for each class.")
    levels = table.text(label).levels if label else []
    if len(names) == 1:
        classes = _two_classes(names[0], classes[0], levels) if known is None else _paired(classes[0], known)
    elif named and max(match(levels or known or [], classes), default=0) < 0:
        classes = _classes_by_position(names, known or levels)
    if len(names) > 1 and not named:  # so that the order of the columns changes nothing
        classes, names = map(list, zip(*sorted(zip(classes, names, strict=True), key=_by_class), strict=True))
    values = np.empty((len(table), len(names)))
    for column, name in enumerate(names):
        values[:, column] = _complete(table, name, infinite=inputs == "logits")
    scores = Probabilities.from_scores(as_logits(values) if inputs == "logits" else values, inputs, classes)
    return replace(scores, y=read_class_ids(table, label, classes) if label else None)


def _by_class(pair: tuple[str, str]) -> tuple[bool, float, str]:
    return natural_order(pair[0])


def _paired(named: str, known: list[str]) -> list[str]:
    """A lone column is the second known class's score, unless it is named after the first."""
    if len(known) != 2:
        raise CalmixError(f"There is one column of scores, but the run has {len(known)} classes. Give one for each.")
    return known[::-1] if match([named], known) == [0] else known


def _two_classes(column: str, named: str, levels: list[str]) -> list[str]:
    """The negative and the positive class, when a single column holds the positive one's score."""
    [position] = match([named], levels)
    if position >= 0 and len(levels) <= 2:
        return [*([level for level in levels if level != levels[position]] or [f"not {named}"]), levels[position]]
    for pair in _NO_YES:
        spelled = {canonical(level): level for level in levels}
        if set(spelled) <= {canonical(name) for name in pair}:
            return [spelled.get(canonical(name), name) for name in pair]
    raise CalmixError(
        f"Cannot tell which class the one column {quote(column)} is the score of; the labels are {quote_all(levels)}. "
        "With two classes, name it p_<class> or logit_<class>; with more, give a column for each."
    )


def _classes_by_position(names: list[str], levels: list[str]) -> list[str]:
    """Columns whose names are not labels: each ends in its label, or the labels are positions counted from 0."""
    endings = [max((x for x in levels if name.endswith(x)), key=len, default=None) for name in names]
    if None not in endings and len(set(endings)) == len(names):
        return [str(ending) for ending in endings]
    positions = [str(position) for position in range(len(names))]
    if min(match(levels, positions)) < 0:
        raise CalmixError(
            f"Cannot pair the columns {quote_all(names)} with the labels {quote_all(levels)}. Name each column "
            f"p_<class> or logit_<class>, or number the labels from 0 to {len(names) - 1} in the columns' order."
        )
    return positions

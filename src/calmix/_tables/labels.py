"""Reading predictions of several labels a row, from arrays and from files."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._arrays import Array, as_array, as_clusters, as_outcomes, as_risks, as_weights, column_classes
from calmix._errors import CalmixError, option, quote, quote_all, warn
from calmix._folders import PathLike
from calmix._predictions import MultiLabel
from calmix._tables.arrays import as_groups, form_of, outcomes
from calmix._tables.forms import LABEL_PREFIX, PredictionColumns
from calmix._tables.npz import npz_arguments
from calmix._tables.options import ReadOptions, from_arguments
from calmix._tables.paths import is_npz
from calmix._tables.predictions import complete, prefixed, with_roles
from calmix._tables.text import match, natural_order, to_text

if TYPE_CHECKING:
    from calmix._tables.table import Table

MAX_LABELS = 2000


def _build(scores: Any, inputs: str, classes: list[str] | None, **rest: Any) -> MultiLabel:
    from scipy.special import expit

    table = as_risks(scores, inputs)
    if (count := table.shape[1]) > MAX_LABELS:
        raise CalmixError(f"There are {count:,} labels, and the limit is {MAX_LABELS:,}. Take them in parts.")
    classes = classes or [str(number) for number in range(count)]
    if len(set(classes)) != count or len(classes) != count:
        raise CalmixError(f"The {count} labels need {count} different names, not {quote_all(classes)}.")
    if inputs == "probs":
        return MultiLabel(classes=classes, probs=table, **rest)
    return MultiLabel(classes=classes, probs=expit(table.astype(float)), logits=table, **rest)


def _refuse_others(arguments: Mapping[str, Any]) -> None:
    for name in ("positive", "level", "prediction", "confidence", "correct", "mean", "std", "low", "high"):
        if arguments.get(name) is not None:
            raise CalmixError(f"{option(name)} does not go with {option('multilabel', True)}. Leave it out.")


def labels_from_arrays(arguments: Mapping[str, Any]) -> MultiLabel:
    """`arguments` are named as those of `calmix.audit`. Two data frames' columns are matched by name."""
    _refuse_others(arguments)
    [inputs], y, given = form_of(arguments), arguments.get("y"), arguments.get("classes")
    named, truths = column_classes(arguments[inputs]), [_name(str(one)) for one in getattr(y, "columns", ())]
    classes = None if given is None else [to_text(name) for name in as_array(given, "classes").tolist()]
    rows = _build(arguments[inputs], inputs, named or classes or truths)
    if y is not None:
        rows = replace(rows, y=as_outcomes(y, rows.probs.shape)[:, _order(rows.classes, truths)])
    weight, cluster = (
        as_weights(arguments.get("sample_weight"), len(rows)),
        as_clusters(arguments.get("clusters"), len(rows)),
    )
    rows = replace(rows, weight=weight, cluster=cluster, group=as_groups(arguments.get("groups"), len(rows)))
    return align_labels(rows, classes) if classes else rows


def _name(column: str) -> str:
    return column[len(LABEL_PREFIX) :] if column.lower().startswith(LABEL_PREFIX) else column


def _order(wanted: list[str], named: list[str]) -> list[int]:
    """Where each of `wanted` is among `named`. Labels that are only numbered are taken as they come."""
    order, positions = match(wanted, named), list(range(len(wanted)))
    if len(named) == len(wanted) and sorted(order) == positions:
        return order
    if len(named) in (0, len(wanted)) and (not named or list(map(str, positions)) in (wanted, named)):
        return positions
    raise CalmixError(f"The labels {quote_all(named)} are not {quote_all(wanted)}. Give the same ones, named alike.")


def align_labels(rows: MultiLabel, classes: list[str]) -> MultiLabel:
    order = _order(classes, rows.classes)
    columns = {
        name: values[:, order] for name in ("y", "probs", "logits") if (values := getattr(rows, name)) is not None
    }
    return replace(rows, classes=classes, **columns)


def read_labels(path: PathLike, arguments: Mapping[str, Any]) -> MultiLabel:
    """`arguments` name the file's columns, and say how to read it."""
    roles = from_arguments(PredictionColumns, arguments)
    _refuse_others(arguments)
    if is_npz(path):
        return labels_from_arrays(npz_arguments(path, roles))
    from calmix._tables.read import read_table

    return labels_from_table(read_table(path, from_arguments(ReadOptions, arguments)), roles)


def labels_from_table(table: "Table", roles: PredictionColumns, labelled: bool = True) -> MultiLabel:
    """Scores are in p_<name> or logit_<name>, and the truth in label_<name>, unless `roles` name other columns."""
    found = {inputs: prefixed(table, inputs) for inputs in ("probs", "logits")}
    if named := {inputs: getattr(roles, inputs) for inputs in found if getattr(roles, inputs)}:
        found = {inputs: [table.resolve(name) for name in names.split(",")] for inputs, names in named.items()}
    if len(kinds := [inputs for inputs in found if found[inputs]]) != 1:
        raise CalmixError(
            f"{table.source} needs a column label_<name> for each label, and either p_<name> or logit_<name>; or name "
            f"them in order with {option('label')} and {option('probs')}. It has {quote_all(table.columns)}."
        )
    [inputs] = kinds
    scored = found[inputs] if named else sorted(found[inputs], key=lambda name: natural_order(name.partition("_")[2]))
    classes = column_classes(SimpleNamespace(columns=scored))
    with table.locate_errors():
        scores = np.column_stack([complete(table, name, infinite=inputs == "logits") for name in scored])
        rows = _build(scores, inputs, classes, y=_truth(table, classes, roles.label) if labelled else None)
    return with_roles(rows, table, roles)


def _truth(table: "Table", classes: list[str], named: str | None) -> Array | None:
    columns = named.split(",") if named else [LABEL_PREFIX + name for name in classes]
    if len(columns) != len(classes):
        raise CalmixError(f"{option('label')} must name {len(classes)} columns, one for each of {quote_all(classes)}.")
    if not named and not any(map(table.find, columns)):
        return None
    resolved = [table.resolve(name, "label column") for name in columns]
    if unscored := [name for name in table.columns if name.lower().startswith(LABEL_PREFIX) and name not in resolved]:
        warn(f"No column of scores goes with {quote_all(unscored, None)}, so nothing is said of that.")
    return np.column_stack([outcomes(*table.text(name), f"Column {quote(name)}") for name in resolved])

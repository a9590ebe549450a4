"""Finding the predictions among a table's columns or an .npz file's arrays: by their names, or as options name them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from calmix._core.arrays import Array, RowError, class_of
from calmix._core.errors import CalmixError, option, quote, quote_all, quote_path, warn
from calmix._core.files import Json
from calmix._core.options import (
    SCORE_ROLES,
    AuditFileOptions,
    AuditOptions,
    ColumnOptions,
    FileOptions,
    PathLike,
    ReadOptions,
)
from calmix._core.predictions import Answers, MultiLabel, Predictions
from calmix._core.text import Categorical, natural_order
from calmix._io.predictions.arrays import (
    ANSWERS,
    LABEL_PREFIX,
    READERS,
    Expected,
    check_multilabel,
    from_arrays,
    outcomes,
)
from calmix._io.predictions.classes import Scores
from calmix._io.tables.paths import is_npz, opened_npz

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

_PREFIXES = {"probs": "p_", "logits": "logit_"}


def is_prediction_column(name: str) -> bool:
    """Whether a column of this name would be read back as part of the predictions."""
    return name.lower() in ("label", *SCORE_ROLES[2:]) or name.lower().startswith(tuple(_PREFIXES.values()))


def read_file(options: FileOptions) -> Predictions:
    """The predictions that `audit` and `calibrate` take, with their weights, clusters and groups."""
    if options.multilabel:
        check_multilabel(options)
    rows = read_predictions(
        _opened(options.predictions, options), options, Expected(MultiLabel if options.multilabel else None)
    )
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()  # the cells' memory, which NumPy could not otherwise reuse
    return rows


def read_baseline(path: Path, options: FileOptions, rows: Predictions) -> Predictions:
    """Another model's predictions for `rows`. It has the columns that the options name, or else the usual ones."""
    data, expected = _opened(path, options), Expected(type(rows), getattr(rows, "classes", None), options.columns())
    if not isinstance(data, Path) and (data.find(options.label or "label") or data.find("label")):
        expected = expected._replace(classes=None, positive=options.positive)  # its own labels tell its columns apart
    return read_predictions(data, ColumnOptions(), expected)


def _opened(path: Path, options: ReadOptions) -> "Path | Table":
    if is_npz(path):
        return path
    from calmix._io.tables.read import read_table  # pyarrow is slow to import, and an .npz file does not need it

    return read_table(path, options)


def read_predictions(
    data: "PathLike | Table", options: ColumnOptions, expected: Expected, labelled: bool = True
) -> Predictions:
    """From a table, or the name of an .npz file."""
    if isinstance(data, str | os.PathLike):
        with opened_npz(data) as arrays:
            given = _gather(_Arrays(quote_path(data), arrays), options, expected, labelled)
        return from_arrays(given, expected)
    with data.locate_errors():
        return replace(from_arrays(_gather(_Columns(data), options, expected, labelled), expected), line=data.positions)


def _gather(store: "_Store", options: ColumnOptions, expected: Expected, labelled: bool) -> AuditOptions:
    """What the store holds, as the arguments of `calmix.audit`."""
    named, several = options.columns(), expected.form is MultiLabel
    for role, names in expected.columns.items():  # an earlier name holds where this file has it too
        overruled = role in SCORE_ROLES and options.columns().keys() & SCORE_ROLES
        if not overruled and (store.has(names) or all(map(store.has, names.split(",")))):
            named.setdefault(role, names)
    file = options if isinstance(options, FileOptions) else None
    level, given = file.level if file else None, dict[str, Any]()
    if level is not None and store.has("low") and store.has("high"):
        given = {end: store.read(end, end) for end in ("low", "high")}
    roles = ANSWERS if expected.form is Answers else _choose_roles(store, named, several)
    if given and (not roles or (roles[0] == "mean" and not store.has(named.get("std", "std")))):
        roles = ("mean",) if "mean" in named or store.has("mean") else ()
    elif not roles:
        raise CalmixError(store.unknown_form(several))
    for role in roles:
        if role != "correct" or (labelled and (role in named or store.has(role))):
            given[role] = store.read(role, named.get(role))
    if labelled and roles != ANSWERS:
        given["y"] = store.truth(named.get("label"), given, several)
    given |= store.design(file, given) if file else {}
    return AuditOptions(
        **given,
        positive=file.positive if file else expected.positive,
        level=level,
        classes=store.classes,
        multilabel=several,
    )


def _choose_roles(store: "_Store", named: Mapping[str, str], several: bool) -> tuple[str, ...]:
    """Those of the form that is named, or else of the first that is present. A lone p_value counts last."""
    counts: dict[tuple[str, ...], int] = {(inputs,): store.count(inputs) for inputs in _PREFIXES}
    pairs = [roles for roles in READERS if len(roles) == 2 and all(store.has(named.get(one, one)) for one in roles)]
    pairs = [] if several else pairs
    plain = [roles for roles in READERS if roles != ANSWERS and (counts.get(roles, 0) > 1 or roles in pairs)]
    present = [*(plain or [roles for roles in counts if counts[roles]]), *(one for one in pairs if one == ANSWERS)]
    asked = [roles for roles in READERS if named.keys() & set(roles) - {"confidence"}]
    if "correct" in named or ("confidence" in named and "prediction" not in named):
        top = ("prediction", "confidence")
        answers = "correct" in named or (ANSWERS in present and top not in present)
        asked = [*(roles for roles in asked if "confidence" not in roles), ANSWERS if answers else top]
    if len(asked) > 1:
        first, second = (next(role for role in roles if role in named) for roles in asked[:2])
        raise CalmixError(f"{option(first)} and {option(second)} name different kinds of prediction. Give one kind.")
    if not asked and ("logits",) in present and ("probs",) in present:
        raise CalmixError(
            f"{store.source} has both logits and probabilities. Choose with {option('logits')} or {option('probs')}."
        )
    return next(iter(asked or present), ())


class _Arrays:
    """An .npz file, which has an array for each role."""

    def __init__(self, source: str, arrays: Mapping[str, Array]) -> None:
        self.source, self._arrays, self.classes = source, arrays, arrays.get("classes")

    def has(self, name: str) -> bool:
        return name in self._arrays

    def count(self, inputs: str) -> int:
        return 2 if self.has(inputs) else 0  # one array holds every class

    def read(self, role: str, name: str | None) -> Array:
        if not self.has(name := name or role):
            raise CalmixError(f"There is no array {quote(name)} in {self.source}. It holds {quote_all(self._arrays)}.")
        return self._arrays[name]

    def truth(self, name: str | None, given: Json, several: bool) -> Array | None:
        return self.read("y", name) if (name := name or next(filter(self.has, ("labels", "label")), None)) else None

    def design(self, options: FileOptions, given: Json) -> Json:
        named = {"sample_weight": options.weight, "clusters": options.cluster}
        groups = {name: self.read("groups", name) for name in options.group or ()}
        return {role: self.read(role, name) for role, name in named.items() if name} | {"groups": groups}

    def unknown_form(self, several: bool) -> str:
        return (
            f"{self.source} holds {quote_all(self._arrays) or 'nothing'}. It needs 'labels' with 'probs' or 'logits'; "
            f"name other arrays with {option('label')}, {option('probs')} or {option('logits')}."
        )


class _Columns:
    """A table, which has a column for each class."""

    classes = None

    def __init__(self, table: "Table") -> None:
        self.source, self._table = table.source, table

    def has(self, name: str) -> bool:
        return self._table.find(name) is not None

    def count(self, inputs: str) -> int:
        return len(self._prefixed(_PREFIXES[inputs]))

    def _prefixed(self, prefix: str) -> list[str]:
        """In their classes' order, so that the order of the columns changes nothing."""
        names = (name for name in self._table.columns if name.lower().startswith(prefix))
        return sorted(names, key=lambda name: natural_order(name[len(prefix) :]))

    def read(self, role: str, name: str | None) -> Any:
        table = self._table
        if role in _PREFIXES:
            names = self._prefixed(_PREFIXES[role]) if not name else [name] if self.has(name) else name.split(",")
            values = np.empty((len(table), len(names := list(map(table.resolve, names)))))
            for at, column in enumerate(names):
                values[:, at] = self._complete(column, infinite=role == "logits")
            return Scores(values[:, 0] if len(names) == 1 else values, list(map(class_of, names)), not name)
        if role == "confidence" and not name and not self.has(role):
            found = quote_all(table.columns, 30)
            raise CalmixError(f"Name the column of confidences with {option('confidence')}. {self.source} has {found}.")
        column = table.resolve(name or role)
        if role == "correct":
            return table.text(column)
        if role != "prediction":
            return self._complete(column, infinite=role in ("low", "high"))
        self._require_present(column, (predicted := table.text(column, missing=[""])).codes < 0)
        return predicted

    def truth(self, name: str | None, given: Json, several: bool) -> Any:
        table, scores = self._table, given.get("probs", given.get("logits"))
        if several and scores:
            return self._several_truths(name, scores.names)
        if not (column := table.resolve(name, "label column") if name else table.find("label")):
            if scores and any(self.has(LABEL_PREFIX + one) for one in scores.names):
                raise CalmixError(
                    f"{self.source} has a column of truths for each label. Pass {option('multilabel', True)}."
                )
            return None
        if "prediction" in given:  # a class that is predicted, such as NA, is no marker of a missing value
            return table.text(column, [""] if set(given["prediction"].levels) & set(table.missing) else None)
        return table.text(column) if scores else np.ma.masked_invalid(table.numbers(column))

    def _several_truths(self, named: str | None, labels: list[str]) -> Array | None:
        columns = named.split(",") if named else [LABEL_PREFIX + name for name in labels]
        if len(columns) != len(labels):
            raise CalmixError(
                f"{option('label')} must name {len(labels)} columns, one for each of {quote_all(labels)}."
            )
        if not named and not any(map(self.has, columns)):
            return None
        columns = [self._table.resolve(name, "label column") for name in columns]
        if unscored := [name for name in self._prefixed(LABEL_PREFIX) if name not in columns]:
            warn(f"No column of scores goes with {quote_all(unscored, None)}, so nothing is said of that.")
        truths = np.column_stack([outcomes(self._table.text(name), f"Column {quote(name)}") for name in columns])
        return np.where(truths < 0, np.nan, truths)

    def design(self, options: FileOptions, given: Json) -> Json:
        """The weights, clusters and groups. A row with no label needs none."""
        from calmix._io.tables.roles import read_clusters, read_groups, read_weights

        table = self._table
        used = [*options.columns().values(), options.weight, options.cluster, *(options.group or ())]
        for role, meaning in (("weight", "holds sampling weights"), ("cluster", "marks rows that are not independent")):
            if not getattr(options, role) and (name := table.find(role)) and name not in used:
                warn(f"The column {quote(name)} is not used. If it {meaning}, pass {option(role, name)}.")
        has_ends = "std" in given and self.has("low") and self.has("high")
        if has_ends and isinstance(options, AuditFileOptions) and options.level is None:
            warn(
                f"The columns 'low' and 'high' are not judged. To judge them, give their level with {option('level')}."
            )
        if (truth := given.get("correct", given.get("y"))) is None:
            return {}
        known: Any = truth.codes >= 0 if isinstance(truth, Categorical) else ~np.isnan(np.ma.getdata(truth))
        known, groups = known.reshape(len(table), -1).any(axis=1), read_groups(table, options.group or ())
        return {
            "groups": groups and groups.columns,
            "sample_weight": read_weights(table, options.weight, known) if options.weight and known.any() else None,
            "clusters": read_clusters(table, options.cluster, known, "cluster") if options.cluster else None,
        }

    def unknown_form(self, several: bool) -> str:
        found = quote_all(self._table.columns)
        if several:
            return (
                f"{self.source} needs a column label_<name> for each label, and either p_<name> or logit_<name>; or "
                f"name them in order with {option('label')} and {option('probs')}. It has {found}."
            )
        ends = f" Intervals in low and high need {option('level')}." if self.has("low") and self.has("high") else ""
        return (
            f"Cannot tell which columns of {self.source} hold predictions; it has {found}. "
            "Name them p_<class>, logit_<class>, prediction and confidence, or mean and std; or point to them with "
            f"{option('probs')}, {option('logits')}, {option('prediction')} or {option('correct')} and "
            f"{option('confidence')}, or {option('mean')} and {option('std')}. Notes above the header need "
            f"{option('skip_rows')}.{ends}"
        )

    def _require_present(self, column: str, missing: Array) -> None:
        if missing[row := int(missing.argmax())]:
            cell = quote(self._table.cell(column, row))
            raise RowError(f"Column {quote(column)} has no value ({cell})", row, "Predict the row again, or remove it.")

    def _complete(self, column: str, infinite: bool) -> Array:
        values, words = self._table.parse(column)
        if (bad := words if infinite else words | np.isinf(values))[row := int(bad.argmax())]:
            cell = quote(self._table.cell(column, row))
            raise RowError(
                f"Column {quote(column)} must hold numbers, but has {cell}", row, "Correct or remove the row."
            )
        self._require_present(column, np.isnan(values))
        return values


_Store: TypeAlias = _Arrays | _Columns

"""Decide which column of a source has which role. No other module gives a column a role.

A *role* is what a column holds, such as "label" (the observed *truth*), "probs" or "weight".
*Scores* are predictions that are probabilities, logits or log-probabilities. For a table with the
columns y_true, p_cat and p_dog, `resolve_roles` gives the label y_true and the probs p_cat, p_dog.

The user's options come first, then the names that an earlier file had, and then the conventions
of known tools. If that leaves two readings, the error offers the options for each.

Four types from other modules are used throughout:

- A `Source` is a table or an .npz file. `find(name)` returns a column's name as the source spells
  it, or None. `resolve(name)` does the same, but raises an error if there is no such column.
- A `Request` is what a command asks for. It has the user's `columns` by role, their `study` options
  (weights, clusters, follow-up) and `subgroups` (groups, features). Its `expected` describes any
  earlier file that this one must match, such as the one that a calibrator was fitted on.
- A `Header` indexes the source's columns by the role that the user gave or their names suggest.
- `Roles` is the result, with a field for each role. Each `_with_*` step returns a fuller copy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from calmix._io.options import OUTPUT_ROLES, StudyOptions
from calmix._io.predictions.choose import choose_predictions
from calmix._io.predictions.class_names import in_class_order
from calmix._io.predictions.contradictions import check_and_find_risk_class
from calmix._io.predictions.conventions import LABEL_PREFIX, SCORE_ROLES, is_usual_label_name
from calmix._io.predictions.features import find_features
from calmix._io.predictions.header import Header
from calmix._io.predictions.npz_source import NpzSource
from calmix._io.predictions.roles import Request, Roles, UnusedColumns
from calmix._io.predictions.sources import Source
from calmix._io.predictions.truth import TruthFinder
from calmix._io.predictions.unused_follow_up import may_be_duration
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all
from calmix._utils.notes import warn
from calmix._utils.options import as_strings
from calmix._utils.scores import class_of_column

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# Columns with these names are used only if the user asks, and otherwise get a warning. R's caret
# writes rowIndex, which repeats if a row was predicted in several resamples.
_WEIGHT_NAMES = ("weight", "weights", "sample_weight", "sample_weights", "sampling_weight")
_CLUSTER_NAMES = ("cluster", "rowIndex")


def resolve_roles(source: Source, request: Request) -> Roles:
    """Return the role of each column that the request needs."""
    user_columns = _user_columns(source, request)
    reserved = _reserved_columns(source, request)
    header = Header(source, user_columns, reserved, request.expected, request.hidden)

    # The predictions are found first, since they show what the truth must look like.
    roles = _find_predictions(header, request.level)
    if request.expected.is_multilabel:
        roles = _with_label_columns(header, roles, request)
    else:
        roles = _with_truth(header, roles, request)
    roles = _with_intervals(source, roles, request.level)

    if request.is_evaluated and roles.has_truth:  # The model will be judged on these rows.
        unused = _find_unused(header, roles, request)
        roles = _with_context(header, replace(roles, unused=unused), request)
    return roles


def find_named_truth(table: "Table", named: Mapping[str, str]) -> str | None:
    """Return the column that is named as the truth, whatever it holds, or None.

    `named` has any names that the user gave, by role. Failing that, a usual name such as y_true
    counts.
    """
    preferred_name = named.get("label", "label")
    column = table.find(preferred_name) or table.find("label")
    return column or next(filter(is_usual_label_name, table.columns), None)


def _user_columns(source: Source, request: Request) -> dict[str, list[str]]:
    """Return the columns that the user named, by role, as the source spells them."""
    named = {}
    for role, names in _user_and_earlier_names(source, request).items():
        is_truth = role in ("label", "correct")  # "correct" says whether each prediction was right.
        if is_truth and not request.reads_truth:
            continue
        takes_list = role in SCORE_ROLES or (role == "label" and request.expected.is_multilabel)
        noun = "label column" if role == "label" else "column"
        columns = _split_names(source, names) if takes_list else [names]
        named[role] = [source.resolve(column, noun) for column in columns]
    return named


def _user_and_earlier_names(source: Source, request: Request) -> dict[str, str]:
    """Return each role's column names: the user's, or else those that an earlier file had.

    An earlier name counts only if the source has that column. And if the user names any column of
    the model's output, none of the earlier output columns is used.
    """
    names_by_role = dict(request.columns)
    user_names_outputs = any(role in OUTPUT_ROLES for role in request.columns)
    for role, names in request.expected.columns.items():
        if user_names_outputs and role in OUTPUT_ROLES:
            continue
        if all(source.find(name) for name in _split_names(source, names)):
            names_by_role.setdefault(role, names)
    return names_by_role


def _split_names(source: Source, names: str) -> list[str]:
    """Split a list such as "a,b", unless one column has that whole name."""
    return [names] if source.find(names) else names.split(",")


def _reserved_columns(source: Source, request: Request) -> list[str]:
    """Return the columns to which the user gave a use other than the truth or a prediction."""
    names: list[str | None] = list(request.reserved)
    if request.study:
        names += [request.study.weight, request.study.cluster, request.study.follow_up]
    if request.subgroups:
        names += [*as_strings(request.subgroups.group), *as_strings(request.subgroups.features)]
    return [source.find(name) or name for name in names if name]


def _find_predictions(header: Header, level: float | None) -> Roles:
    """Return the predictions' columns.

    If the user gave the `level` of a regression's intervals, such as 0.9, the columns `low` and
    `high` can be the predictions, with no standard deviation (std).
    """
    has_std = bool(header.columns_for("std"))
    is_classifier = any(role in header.user_columns for role in (*SCORE_ROLES, "confidence"))
    if level is not None and not has_std and not is_classifier:
        mean = next(iter(header.columns_for("mean")), None)
        intervals = _with_intervals(header.source, Roles(mean=mean), level)
        if intervals.low:
            return intervals
    return choose_predictions(header)


def _with_intervals(source: Source, roles: Roles, level: float | None) -> Roles:
    """Add the level of the intervals, if there is one, and the columns of their ends."""
    if level is None:
        return roles
    low = source.find("low")
    high = source.find("high")
    if low and high:
        return replace(roles, low=low, high=high, level=level)
    return replace(roles, level=level)


def _with_truth(header: Header, predictions: Roles, request: Request) -> Roles:
    """Add the column of the truth, and check the probabilities against any predicted classes."""
    truth = None
    if request.reads_truth:
        competing = as_strings(request.study.competing) if request.study else ()
        truth = TruthFinder(header, predictions, competing).choose(required=request.is_evaluated)
    # The check may also reveal which class a single column of probabilities is for.
    inferred_class = check_and_find_risk_class(header, predictions, truth)
    if request.is_evaluated and not truth:
        _check_not_multilabel(header.source, predictions.scores, request.can_be_multilabel)
    correct = predictions.correct if request.reads_truth else None
    return replace(predictions, label=truth, correct=correct, inferred_class=inferred_class)


def _check_not_multilabel(source: Source, scores: Sequence[str], has_option: bool) -> None:
    """Raise an error if a column such as label_cat stands beside the scores p_cat."""
    if any(source.find(LABEL_PREFIX + class_of_column(column)) for column in scores):
        remedy = f"Pass {option('multilabel', True)}" if has_option else "Take one label at a time"
        raise CalmixError(f"{source.name} is multi-label, with a column for each label. {remedy}.")


def _with_label_columns(header: Header, predictions: Roles, request: Request) -> Roles:
    """Add a multi-label task's truth, such as label_cat for p_cat, in the order of the scores."""
    if predictions.found_by_name:  # Scores that the user listed stay in the user's order.
        scores = in_class_order(predictions.scores, request.expected.classes or [])
        predictions = Roles.of({predictions.score_role: scores}, predictions.convention)
    if not request.reads_truth:
        return replace(predictions, correct=None)

    source = header.source
    named = header.user_columns.get("label", [])
    if isinstance(source, NpzSource):  # One matrix holds the truth of every label.
        matrices = list(filter(source.find, ("labels", "label")))
        return replace(predictions, label_columns=named or matrices[:1])
    labels = [class_of_column(column) for column in predictions.scores]
    return replace(predictions, label_columns=_find_label_columns(source, named, labels))


def _find_label_columns(source: Source, named: list[str], labels: list[str]) -> list[str]:
    """Return the column of each label's truth: those that the user `named`, or label_<name>.

    The result is empty if the table has none of them.
    """
    names = named or [LABEL_PREFIX + label for label in labels]
    if len(names) != len(labels):
        raise CalmixError(
            f"{option('label')} must name {len(labels)} columns, "
            f"one for each of {quote_all(labels)}."
        )
    if not any(map(source.find, names)):
        return []
    columns = [source.resolve(name, "label column") for name in names]
    unscored = [
        column
        for column in source.columns
        if column.lower().startswith(LABEL_PREFIX) and column not in columns
    ]
    if unscored:
        warn(f"No column of scores goes with {quote_all(unscored, None)}, so it is ignored.")
    return columns


def _find_unused(header: Header, roles: Roles, request: Request) -> UnusedColumns:
    """Find the unused columns that are named like weights, clusters, follow-up or intervals."""
    source = header.source
    study = request.study or StudyOptions()
    used = {*roles.used, *_reserved_columns(source, request)}

    def find_all(names: Sequence[str]) -> list[str]:
        return [column for column in map(source.find, names) if column and column not in used]

    sampling = request.log_sampling or study
    weights = [] if sampling.weight else find_all(_WEIGHT_NAMES)
    clusters = [] if sampling.cluster else find_all(_CLUSTER_NAMES)
    durations = [] if study.follow_up else _find_durations(header, roles)
    # Beside a std, the columns `low` and `high` are judged only if the user gives their level.
    lacks_level = request.can_judge_intervals and roles.std and roles.level is None
    return UnusedColumns(
        weights=weights,
        clusters=[column for column in clusters if _has_repeats(source, column)],
        durations=durations,
        intervals=bool(lacks_level and source.find("low") and source.find("high")),
    )


def _find_durations(header: Header, roles: Roles) -> list[str]:
    """Return the unused columns that may say how long each row was followed up for its label."""
    if not roles.label:
        return []
    source = header.source
    return [
        column
        for column in header.other_columns(roles)
        if may_be_duration(column, source)
        and source.has_value_per_row(column, reference=roles.label)  # An .npz array may not.
    ]


def _has_repeats(source: Source, column: str) -> bool:
    """Return whether a column has fewer distinct values (`levels`) than rows."""
    ids = source.text(column)
    return len(ids.levels) < len(ids.codes)


def _with_context(header: Header, roles: Roles, request: Request) -> Roles:
    """Add the groups, weights, clusters, follow-up and features that the user named."""
    source = header.source

    def resolve(name: str | None, noun: str) -> str | None:
        return source.resolve(name, noun) if name else None

    subgroups = request.subgroups
    if subgroups:
        groups = [source.resolve(name, "group column") for name in as_strings(subgroups.group)]
        roles = replace(roles, groups=groups, categorical_groups=subgroups.categorical)
    if request.study:
        roles = replace(
            roles,
            weight=resolve(request.study.weight, "weight column"),
            cluster=resolve(request.study.cluster, "cluster column"),
            follow_up=resolve(request.study.follow_up, "follow-up column"),
            horizon=request.study.horizon,
        )
    if subgroups:
        roles = replace(roles, features=find_features(header, roles, subgroups))
    return roles

"""Recognise a run's own predictions.csv, and read it with the options that the run had.

A *run* is the folder that `calmix train` or `calmix calibrate` writes. In its predictions.csv, the
columns `weight`, `cluster`, `follow_up`, `low` and `high` need no option. In any other file they
do, since a column `weight` may just as well be a weight in kilograms.

The first three describe the design of the *study*: each row's sampling weight, the cluster (such as
a patient) that it belongs to, and, for a survival outcome, how long it was followed up. A survival
model predicts the risk of an event within a fixed time, the *horizon*.

A `Source` is the open file, and a `Request` holds the options with which it is to be read.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from calmix._io.options import StudyOptions
from calmix._io.predictions.conventions import LABEL_PREFIX
from calmix._io.predictions.roles import Request
from calmix._io.predictions.sources import Source
from calmix._utils.options import as_strings

Value = TypeVar("Value")

# A run's file starts with the column `line` or `row`, and perhaps `file`. The columns after those
# start in one of these ways: for classes, for a regression, or for answers graded right or wrong.
_FIRST_OUTPUTS = (
    ("label", "prediction", "confidence"),
    ("label", "mean", "std"),
    ("correct", "confidence"),
)
# Weights that were scaled to a mean of 1 keep it this closely, even if a spreadsheet rounds them.
_MEAN_WEIGHT_TOLERANCE = 1e-4


def is_run_file(source: Source) -> bool:
    """Return whether the source is laid out as a run writes it, and could not be another file."""
    names = [name for name in source.columns if name != "file"]
    position_column = next((name for name in names if name in ("line", "row")), None)
    if position_column is None:
        return False
    outputs = tuple(names[names.index(position_column) + 1 :])
    if not _starts_as_in_run(outputs):
        return False
    positions = source.numbers(position_column)
    are_whole_numbers = (positions % 1 == 0).all()
    if not are_whole_numbers or len(np.unique(positions)) < len(positions):
        return False
    # Taking a user's own `weight` for sampling weights would change the results, so that needs more
    # proof. A file from `calmix train` has the column outlier_score. In a file from
    # `calmix calibrate`, the weights have a mean of 1.
    if "weight" not in outputs or "outlier_score" in outputs:
        return True
    return bool(abs(source.numbers("weight").mean() - 1) < _MEAN_WEIGHT_TOLERANCE)


def _starts_as_in_run(outputs: tuple[str, ...]) -> bool:
    if any(outputs[: len(first)] == first for first in _FIRST_OUTPUTS):
        return True
    # A multi-label run writes pairs of columns, such as label_cat and p_cat.
    if len(outputs) < 2 or not outputs[0].startswith(LABEL_PREFIX):
        return False
    return outputs[1] == "p_" + outputs[0].removeprefix(LABEL_PREFIX)


def with_run_options(source: Source, request: Request) -> Request:
    """Fill in the options with which a run was judged, so that an audit gives the run's results.

    `request` holds the user's options, which win. A column that the user named as a group keeps
    that use.
    """
    groups = as_strings(request.subgroups.group) if request.subgroups else ()
    available = {name for name in source.columns if name not in groups}
    if "label" in source.columns and not request.expected.is_multilabel:
        # A label column that no option names is found by its name. A column of groups that is
        # called "outcome" would then make the choice ambiguous.
        request = replace(request, columns={"label": "label", **request.columns})
    request = _with_level(source, request, available)
    request = _with_event_class(source, request, available)
    request = _with_study(source, request, available)
    return _with_competing_class(source, request, available)


def _with_level(source: Source, request: Request, available: set[str]) -> Request:
    """Fill in the level of a regression's intervals, which a run repeats in every row."""
    lacks_level = request.can_judge_intervals and request.level is None
    if lacks_level and {"low", "high", "level"} <= available:
        level = _constant_value(source, "level")
        if level is not None and 0 < level < 1:
            return replace(request, level=level)
    return request


def _with_event_class(source: Source, request: Request, available: set[str]) -> Request:
    """Fill in which class is the event of a survival outcome. A run repeats it in every row."""
    if request.study is None or request.positive is not None or "event_class" not in available:
        return request
    if _horizon(source, available) is None:
        return request
    event = next(iter(source.text("event_class").levels), None)
    # A reserved column has a use already, so it is not read as a feature of the rows.
    return replace(request, positive=event, reserved=[*request.reserved, "event_class"])


def _with_study(source: Source, request: Request, available: set[str]) -> Request:
    """Fill in the weights, the clusters and the follow-up, if the command takes those."""
    study = request.study
    if study is None:
        return request
    horizon = _horizon(source, available)
    follow_up = None if horizon is None else "follow_up"
    completed = StudyOptions(
        weight=_or_default(study.weight, "weight" if "weight" in available else None),
        cluster=_or_default(study.cluster, "cluster" if "cluster" in available else None),
        follow_up=_or_default(study.follow_up, follow_up),
        horizon=_or_default(study.horizon, horizon),
        competing=study.competing,
    )
    return replace(request, study=completed)


def _with_competing_class(source: Source, request: Request, available: set[str]) -> Request:
    """Fill in the label of a competing event. A run repeats it in every row."""
    study = request.study
    if study is None or "competing_class" not in available or _horizon(source, available) is None:
        return request
    competing = study.competing or source.text("competing_class").levels
    return replace(
        request,
        study=replace(study, competing=competing),
        reserved=[*request.reserved, "competing_class"],
    )


def _horizon(source: Source, available: set[str]) -> float | None:
    """Return the horizon, which a run repeats in every row, or None if it had no follow-up."""
    if {"follow_up", "horizon"} <= available:
        return _constant_value(source, "horizon")
    return None


def _or_default(value: Value | None, default: Value | None) -> Value | None:
    return default if value is None else value


def _constant_value(source: Source, column: str) -> float | None:
    """Return the number that a column has in every row, or None if it varies."""
    values = np.unique(source.numbers(column))
    return float(values[0]) if len(values) == 1 else None

"""Read a model's predictions together with those of a *baseline*: another model, to compare with.

The baseline's predictions are either other columns of the model's file, or a second file. The rows
of a second file are put in the model's order, as `row_matching.py` describes. Whether the two
models' classes and labels agree is checked later, in `_audit/pairing.py`.

A `Reading` records which column was read as what, such as the label or the probabilities.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.predictions import MultiLabel, Predictions, Probabilities
from calmix._io.options import FileOptions
from calmix._io.predictions.choose import NoPredictionsFound
from calmix._io.predictions.class_names import classes_in
from calmix._io.predictions.conventions import LABEL_PREFIX
from calmix._io.predictions.read import open_file, read_opened_file, read_predictions
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.resolve import find_named_truth
from calmix._io.predictions.roles import Expected, Request
from calmix._io.tables.paths import opened_npz
from calmix._utils.arrays import Array
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote_all, quote_path
from calmix._utils.text import binary_class_pair, match_texts

if TYPE_CHECKING:
    from calmix._io.predictions.row_matching import FileRows
    from calmix._io.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class BaselineSource:
    """The location of a baseline's predictions. At least one of `path` and `probs` is set.

    Attributes:
        path: The baseline's file, or None if it is the model's.
        probs: Its columns of probabilities, joined by commas, or None to recognise them by name.
        ids: The columns that identify a row in both files. Without any, rows pair by position.
    """

    path: Path | None
    probs: str | None
    ids: Sequence[str]

    @property
    def name(self) -> str:
        """The baseline's name in a report: that of its file, or else of its columns."""
        return self.path.name if self.path else str(self.probs)


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A baseline that has been read.

    Attributes:
        predictions: Its predictions, in the order of the model's rows.
        reading: Which of its columns were read as what.
        agreeing_ids: If a second file was paired by position, the ids that confirm that order.
    """

    predictions: Predictions
    reading: Reading
    agreeing_ids: Sequence[str] = ()


def read_with_baseline(
    options: FileOptions, source: BaselineSource, level: float | None
) -> tuple[Predictions, Reading, Baseline]:
    """Read the file of an audit, and its baseline.

    Args:
        options: The command's options.
        source: Where the baseline is.
        level: The level of a regression's prediction intervals, if the user gave it.
    """
    data = open_file(options.predictions, options)
    if source.path is None:
        columns = _baseline_columns(data, source.probs)
        model, reading = read_opened_file(data, options, is_audit=True, level=level, hidden=columns)
        return model, reading, _read_baseline(data, source, options, model, reading)

    from calmix._io.predictions import row_matching  # It imports pyarrow, which is slow.

    model, reading = read_opened_file(data, options, is_audit=True, level=level)
    baseline_data = open_file(source.path, options)
    baseline = _read_baseline(baseline_data, source, options, model, reading)
    model_rows = _file_rows(data, model, reading)
    baseline_rows = _file_rows(baseline_data, baseline.predictions, baseline.reading)
    if source.ids:
        partners = row_matching.match_by_id(model_rows, baseline_rows, source.ids)
        baseline = replace(baseline, predictions=_in_model_order(baseline.predictions, partners))
    else:
        ids = row_matching.check_same_positions(model_rows, baseline_rows, ignored=options.drop)
        baseline = replace(baseline, agreeing_ids=ids)
    return model, reading, baseline


def _baseline_columns(data: "Path | Table", probs: str | None) -> list[str]:
    """Split a list such as "a,b" into columns, unless a table has a column of that whole name."""
    if probs is None:
        return []
    if isinstance(data, Path):
        return probs.split(",")
    names = [probs] if data.find(probs) else probs.split(",")
    return [data.resolve(name) for name in names]


def _read_baseline(
    data: "Path | Table",
    source: BaselineSource,
    options: FileOptions,
    model: Predictions,
    model_reading: Reading,
) -> Baseline:
    """Read the baseline's predictions and any labels, in the order of its own file.

    Where that file has the same column names as the model's, they get the same roles. Its other
    columns are recognised in the usual way.
    """
    if source.probs:
        check_has_probabilities(model)
    with about_baseline():
        columns = _baseline_columns(data, source.probs)
        if columns and isinstance(model, MultiLabel):
            return _read_named_labels(data, columns, model, options.label)
        request = _request(data, source, options, model, model_reading)
        try:
            predictions, reading = read_predictions(data, request)
        except Ambiguous as error:
            raise _without_model_options(error, source, model) from None
    return Baseline(predictions=predictions, reading=reading)


def _without_model_options(
    error: Ambiguous, source: BaselineSource, model: Predictions
) -> CalmixError:
    """Reword an error that offers options for reading a file, since those are for the model's."""
    if source.probs:
        return CalmixError(error.problem)
    problem = error.problem
    if isinstance(error, NoPredictionsFound):
        problem = f"Cannot tell which columns of {quote_path(source.path)} hold predictions."
    remedy = "Give its columns the same names as the model's"
    if isinstance(model, Probabilities | MultiLabel):
        remedy += f", or name its probabilities with {option('baseline_probs')}"
    return CalmixError(f"{problem} {remedy}.")


def _request(
    data: "Path | Table",
    source: BaselineSource,
    options: FileOptions,
    model: Predictions,
    model_reading: Reading,
) -> Request:
    """Return what to ask of the baseline's file, given how the model's was read."""
    # Column names by role, such as {"label": "died"}. Those that the user gave override those that
    # were found in the model's file. A name that the baseline's file lacks is ignored.
    model_columns = model_reading.remembered | options.columns()
    expected = Expected(type(model), columns=model_columns)
    request = Request(columns={"probs": source.probs} if source.probs else {}, expected=expected)
    classes = getattr(model, "classes", None)  # A regression has none.
    scored = _scored_class(model, model_reading, has_named_event=options.positive is not None)

    if isinstance(data, Path) or not find_named_truth(data, model_columns):
        if classes and scored:  # A single column is taken for the second of the known classes.
            classes = [*(name for name in classes if name != scored), scored]
        return replace(request, expected=replace(expected, classes=classes))

    # The table has a column of labels, so its classes are worked out as the model's were.
    positive = options.positive
    may_be_respelled = source.path and classes and binary_class_pair(classes)  # 1 may be True there
    if positive is None and not may_be_respelled:
        positive = scored
    return replace(request, positive=positive, study=options)


def _scored_class(model: Predictions, reading: Reading, *, has_named_event: bool) -> str | None:
    """Return the class that a baseline's only column of scores is for, unless its name says."""
    if not isinstance(model, Probabilities) or len(model.classes) != 2:
        return None
    if reading.single_score_class is not None:
        return reading.single_score_class
    no_and_yes = binary_class_pair(model.classes)
    if no_and_yes:
        return no_and_yes[1]
    return model.classes[model.positive] if has_named_event and model.positive is not None else None


def _read_named_labels(
    data: "Path | Table", columns: list[str], model: MultiLabel, label_columns: str | None
) -> Baseline:
    """Read a multi-label baseline from the columns that the user named.

    Names such as old_cat and old_dog are matched to the labels. Others are taken in their order.
    """
    labels = model.classes
    order = match_texts(labels, classes_in(columns, labels))
    if len(columns) == len(labels) and max(order) < 0:  # No name gives a label.
        order = list(range(len(labels)))
    if sorted(order) != list(range(len(columns))):
        raise CalmixError(
            f"Cannot pair the columns {quote_all(columns)} with the labels {quote_all(labels)}. "
            "Give one column for each label, and name them alike, as in old_<label>."
        )
    truth = label_columns or ",".join(LABEL_PREFIX + label for label in labels)
    request = Request(
        columns={"probs": ",".join(columns[position] for position in order)},
        expected=Expected(MultiLabel, columns={"label": truth}),
    )
    predictions, reading = read_predictions(data, request)
    assert isinstance(predictions, MultiLabel)
    return Baseline(
        predictions=replace(predictions, classes=labels), reading=replace(reading, classes=labels)
    )


def check_has_probabilities(model: Predictions) -> None:
    """Raise an error unless a model can be compared with a baseline's probabilities."""
    if not isinstance(model, Probabilities | MultiLabel):
        raise CalmixError(
            f"{option('baseline_probs')} needs a model with a score for every class, and this one "
            f"has {model.title}. Give the baseline's predictions in that form, with "
            f"{option('baseline')}."
        )


def _file_rows(data: "Path | Table", predictions: Predictions, reading: Reading) -> "FileRows":
    """Describe a file's rows for matching. An .npz file gives its arrays of one value per row."""
    from calmix._io.predictions.row_matching import FileRows
    from calmix._io.tables.cells import to_column
    from calmix._io.tables.table import Table

    context_roles = ("weight", "cluster", "follow_up")  # These are the same for both models.
    outputs = [
        name
        for role, names in reading.columns.items()
        if role not in context_roles
        for name in names
    ]
    if not isinstance(data, Path):
        return FileRows(data, predictions.is_labelled(), outputs)
    n_rows = len(predictions)
    with opened_npz(data) as arrays:
        others = {name: arrays[name] for name in arrays if name not in (*outputs, "classes")}
    columns = {name: to_column(array) for name, array in others.items() if array.shape == (n_rows,)}
    table = Table(quote_path(data), columns, positions=np.arange(n_rows), unit="row")
    return FileRows(table, predictions.is_labelled(), outputs)


def _in_model_order(baseline: Predictions, partners: Array) -> Predictions:
    """Return the baseline's row for each of the model's.

    A partner of -1 belongs to an unlabelled row, which the audit leaves out. It selects the last
    row as a placeholder, whose label is erased.
    """
    ordered = baseline.select(partners)
    if ordered.y is not None:
        ordered.y[partners < 0] = np.nan if ordered.y.dtype.kind == "f" else -1
    return ordered


@contextmanager
def about_baseline() -> Iterator[None]:
    """Make the errors that a block raises say that they concern the baseline."""
    try:
        yield
    except CalmixError as error:
        raise CalmixError(f"In the baseline: {error}") from None

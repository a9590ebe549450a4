"""A whole model: an encoder, a scorer and a post-processor."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, as_argument, spell_options, warn
from calmix._folders import Json
from calmix._pipeline.columns import DecisionOptions, decide, kept_columns
from calmix._pipeline.encoder import Encoder, Input
from calmix._pipeline.postprocessor import PostProcessor
from calmix._pipeline.scorer import Scorer
from calmix._pipeline.task import Task
from calmix._predictions import Answers, Gaussians, MultiLabel, Predictions, Probabilities
from calmix._tables.forms import PredictionColumns
from calmix._tables.options import ReadOptions, from_arguments
from calmix._tables.roles import UnknownLabel

if TYPE_CHECKING:
    import pandas

_READING = (
    "keep",
    *(one.name for kind in (ReadOptions, PredictionColumns) for one in fields(kind) if one.name != "positive"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A calibrated model, from `calmix.load` or from a run's `predictor`. It never changes once built.

    Its fields `encoder`, `scorer` and `postprocessor` are for calmix's own use, and may change between releases.
    """

    encoder: Encoder
    scorer: Scorer
    postprocessor: PostProcessor

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return self.postprocessor.task.name

    @property
    def classes(self) -> list[str] | None:
        """The names of the columns of `predict_proba`, as text. None for a regression."""
        return self.postprocessor.task.classes and list(self.postprocessor.task.classes)

    @property
    def classes_(self) -> Array | None:
        """The classes as `predict` returns them: integers if all are written as integers, and otherwise text."""
        return None if self.classes is None else self._typed_classes.copy()

    @cached_property
    def _typed_classes(self) -> Array:
        return _typed(self.classes)

    def predict(self, data: Any, *, return_std: bool = False) -> Any:
        """The most probable of `classes_` for each row, or a regression's mean. With several labels a row, it is
        1 for each that is at least as likely as not.

        Args:
            data: A record, a list of records, a dict of columns, a data frame or a file name. A saved calibrator also
                takes an array of scores, and a model of images a folder, a list of files or pixels.
            return_std: Whether a regression returns `(mean, std)`.
        """
        predictions = self._predict(data)
        if isinstance(predictions, Gaussians):
            return (predictions.mean, predictions.std) if return_std else predictions.mean
        if return_std:
            raise CalmixError("return_std is for a regression, and this run classifies. Call predict_proba.")
        if isinstance(predictions, MultiLabel):
            return (predictions.probs >= 0.5).astype(int)
        return _typed(predictions.classes)[predictions.prediction]

    def predict_proba(self, data: Any) -> Array:
        """Calibrated probabilities (n, K), in the order of `classes`.

        Args:
            data: A record, a list of records, a dict of columns, a data frame or a file name. A saved calibrator also
                takes an array of scores, and a model of images a folder, a list of files or pixels.
        """
        predictions = self._predict(data)
        if isinstance(predictions, Gaussians):
            raise CalmixError("This run is a regression, so it has no classes. Call predict(data, return_std=True).")
        if not isinstance(predictions, Probabilities | MultiLabel):
            raise CalmixError("This run calibrates the top label's confidence alone. Call predict_frame.")
        return predictions.probs

    def predict_outlier(self, data: Any) -> Array:
        """Whether each row is so unlike the training rows that its confidence means little. 1% of like rows are.

        Args:
            data: A record, a list of records, a dict of columns, a data frame or a file name. A saved calibrator also
                takes an array of scores, and a model of images a folder, a list of files or pixels.
        """
        outlier = self._predict(data, outliers=True).outlier
        if outlier is None:
            raise CalmixError("This run is a calibrator, which knows nothing of the rows that its model learned from.")
        return outlier

    def predict_frame(
        self,
        data: Any,
        *,
        error_rate: float | None = None,
        level: float | None = None,
        per_class: bool = False,
        threshold: float | None = None,
        costs: str | tuple[float, float] | None = None,
        prevalence: float | None = None,
        positive: object = None,
        keep: str | Sequence[str] = (),
        label: str | None = None,
        probs: str | None = None,
        logits: str | None = None,
        prediction: str | None = None,
        confidence: str | None = None,
        mean: str | None = None,
        std: str | None = None,
        encoding: str | None = None,
        sep: str | None = None,
        decimal: str | None = None,
        skip_rows: int = 0,
        sheet: str | None = None,
        na: str | Sequence[str] = (),
        date_order: str | None = None,
    ) -> "pandas.DataFrame":
        """The columns that `calmix predict` writes, with a row for each row of `data` and under its pandas index.

        Args:
            data: A record, a list of records, a dict of columns, a data frame or a file name. A saved calibrator also
                takes an array of scores, and a model of images a folder, a list of files or pixels.
            error_rate: Adds `abstain`, which marks the rows to pass over for at most this share of answers to be wrong.
            level: Adds sets, or intervals, that hold the truth this often.
            per_class: Whether the sets hold the truth that often within each class.
            threshold: Adds `decision`: the positive class from this risk on, and below it the likeliest other class.
            costs: The costs of a false positive and of a false negative, as a pair or as "1:9". They set `threshold`.
            prevalence: The positive class's share among these rows, if it is not as in the run's held-out rows.
            positive: The name of the positive class, if it is not the run's own.
            keep: Columns of `data` to copy across.
            label: The column with the truth, if it is not named as in training.
            probs: For a saved calibrator, the columns, with commas between, of probabilities.
            logits: For a saved calibrator, the columns, with commas between, of logits.
            prediction: For a saved calibrator, the column of predicted classes.
            confidence: For a saved calibrator, the column of confidences.
            mean: For a saved calibrator, the column of means.
            std: For a saved calibrator, the column of standard deviations.
            encoding: A text file's encoding, if it is not UTF-8.
            sep: What separates the cells: one character, or "tab".
            decimal: The decimal mark, "." or ",".
            skip_rows: How many lines stand above the header.
            sheet: The sheet to read from a workbook.
            na: Further markers of a missing value.
            date_order: "dmy", "mdy" or "ymd", where the dates do not show it.
        """
        arguments = dict(locals())
        from_arguments(DecisionOptions, arguments)  # a mistake in them shows before any slow work
        plain = not any(arguments.get(name) for name in _READING)
        if plain and (record := _predict_record(self, data, labelled=True, outliers=True)) is not None:
            columns = _decide(self, record, arguments).columns
        else:
            columns = answer(self, self.encoder.read(data, *reading_options(self, arguments)), arguments).columns
        import pandas

        from calmix._pipeline.frames import as_frame

        if self.classes and self._typed_classes.dtype != object:
            columns |= {name: _typed(columns[name]) for name in ("label", "prediction", "decision") if name in columns}
        return as_frame(columns, data.index if isinstance(data, pandas.DataFrame) else None)

    def __repr__(self) -> str:
        return f"<calmix.Predictor for {self.task}>"

    def _predict(self, data: Any, outliers: bool = False) -> Predictions:
        if (record := _predict_record(self, data, labelled=False, outliers=outliers)) is not None:
            return record
        with spell_options(lambda name, value: f"{as_argument(name, value)} (an argument of predict_frame)"):
            reading = ReadOptions(na=self.encoder.na)
            given = self.encoder.read(data, reading, PredictionColumns(), self.postprocessor.task)
            rows = _predict(self, given, PredictionColumns(), labelled=False, outliers=outliers)
        return Probabilities.from_scores(rows.confidence, "probs", rows.classes) if isinstance(rows, Answers) else rows


def _typed(names: Any) -> Array:
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(name), re.ASCII) for name in set(names))
    return np.array(names, dtype=np.int64 if whole else object)


def score(predictor: Predictor, chunks: Iterable[Any], outliers: bool = True, **rows: Any) -> Predictions:
    """Predictions before calibration, for encoded features. Leaving `outliers` out saves a sixth of the time."""
    task, detector, parts, distances = predictor.postprocessor.task, predictor.postprocessor.outliers, [], []
    if detector is None:
        return next(predictor.scorer.batches(next(iter(chunks))))[0]
    for features in chunks:
        own = []
        for outputs, embeddings in predictor.scorer.batches(features):
            parts.append(outputs)
            own += [detector.scores(embeddings)] if outliers else []
        if outliers and (extreme := predictor.encoder.extremeness(features)) is not None:
            own = [
                np.maximum(np.concatenate(own), np.where(extreme > 1, extreme.clip(max=1e6) * detector.threshold, 0))
            ]
        distances += own
    if outliers:
        rows |= {"outlier": (scores := np.concatenate(distances)) > detector.threshold, "outlier_score": scores}
    return task.predictions(np.concatenate(parts), **rows)


def _predict(
    predictor: Predictor, given: Input, columns: PredictionColumns, labelled: bool, outliers: bool = True
) -> Predictions:
    if not labelled:
        given, columns = given._replace(labelled=False), replace(columns, label=None)
    chunks, rows = predictor.encoder.encode(given, columns, predictor.postprocessor.task)
    return predictor.postprocessor.calibrate(score(predictor, chunks, outliers, **rows))


class Answered(NamedTuple):
    columns: dict[str, Array]
    predictions: Predictions
    decided: Json  # a summary of what the options added


def answer(predictor: Predictor, given: Input, arguments: Mapping[str, Any]) -> Answered:
    """What `predict_frame` and `calmix predict` give, from the `arguments` that they share."""
    named, copied = from_arguments(PredictionColumns, arguments), {}
    try:
        predictions = _predict(predictor, given, named, labelled=True)
    except UnknownLabel as error:  # predicting needs no labels, so a strange one is only copied across
        assert given.table is not None
        assert given.label is not None
        warn(f"{error.args[0]}. The labels were copied as they are.")
        predictions = _predict(predictor, given, named, labelled=False)
        labels = given.table.as_given(given.label) if given.whole else given.table.text(given.label, [""]).strings()
        copied = {"label": labels}
    columns, predictions, decided = _decide(predictor, predictions, arguments)
    columns = copied | columns
    return Answered(kept_columns(given, arguments["keep"] or (), columns) | columns, predictions, decided)


def reading_options(predictor: Predictor, arguments: Mapping[str, Any]) -> tuple[ReadOptions, PredictionColumns, Task]:
    reading = from_arguments(ReadOptions, arguments)
    named, task = from_arguments(PredictionColumns, arguments), predictor.postprocessor.task
    return replace(reading, na=reading.na + predictor.encoder.na), named, task


def _decide(predictor: Predictor, predictions: Predictions, arguments: Mapping[str, Any]) -> Answered:
    predictions, added, decided = decide(
        predictor.postprocessor, predictions, from_arguments(DecisionOptions, arguments)
    )
    return Answered(predictions.columns() | added, predictions, decided)


def _predict_record(predictor: Predictor, data: Any, labelled: bool, outliers: bool) -> Predictions | None:
    if (encoded := predictor.encoder.encode_record(data, predictor.postprocessor.task, labelled)) is None:
        return None
    return predictor.postprocessor.calibrate(score(predictor, encoded[:1], outliers, **encoded[1]))

"""The task of predicting one class for each row.

`Classification` implements the `Task` interface, whose methods `base.py` documents. Training uses
it to read the labels as class ids and to score a model. A saved model uses it to turn logits into
calibrated probabilities, and those into decisions. The *positive* class is the event whose risk is
judged and acted on, such as "fraud".
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from calmix._data.predictions import Predictions, Probabilities, TopLabels, rarer_class
from calmix._data.rows import Rows
from calmix._models.options import PredictOptions
from calmix._models.tasks.base import Task
from calmix._models.tasks.decisions import decide_classes
from calmix._models.tasks.objectives import Link, Objective
from calmix._models.tasks.rules import Decisions
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.notes import suppress_warnings, warn
from calmix._utils.scores import softmax
from calmix._utils.text import find_positive, warn_of_lookalikes
from calmix._utils.validation import check_count
from calmix.calibrators._auto import Auto
from calmix.calibrators._base import BaseCalibrator, Identity, shrink_toward_uniform
from calmix.calibrators._names import CALIBRATORS
from calmix.calibrators._temperature import fit_temperature
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._scores import row_nll

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# A target with more classes than this raises an error.
MAX_CLASSES = 1000
# Up to this many distinct values are accepted as classes, however few rows each has.
FEW_CLASSES = 20
# A class with fewer rows than this draws a warning.
_MIN_CLASS_ROWS = 5
# Target encoding uses only this many of the most frequent classes.
_MAX_ENCODED_CLASSES = 8


@dataclass(frozen=True)
class Classification(Task):
    """Classification. A model's outputs are a logit for each class."""

    kind = "classification"  # The name under which a saved model records this class.
    family = "classification"  # This decides the losses and metrics. Multi-label tasks share it.
    scaling_name = "Temperature"  # `losses` fits temperature scaling.
    importance_metric = "nll"  # The metric for column importance.

    classes: list[str] = field()  # `field()` removes the base class's default of None.

    def __post_init__(self) -> None:
        if self.positive is not None:
            check_count("positive", self.positive, least=0, most=len(self.classes) - 1)

    @classmethod
    def from_column(cls, table: "Table", column: str) -> Self:
        """Take the classes from the column, and check that each can be learned."""
        codes, classes = table.text(column)  # A row's code is its class's index, or -1 if missing.
        labels = codes[codes >= 0]
        # More than `FEW_CLASSES` are accepted only with two rows per class on average.
        max_for_these_rows = max(FEW_CLASSES, len(labels) / 2)
        max_classes = min(MAX_CLASSES, max_for_these_rows)
        if len(classes) > max_classes:
            raise CalmixError(
                f"The target {quote(column)} has {len(classes):,} classes in {len(labels):,} rows "
                f"with a label. The limit is {MAX_CLASSES:,}, with at least two rows per class on "
                f"average. Check {option('target')}, or use {option('task', 'regression')}."
            )
        rare = np.flatnonzero(np.bincount(labels) < _MIN_CLASS_ROWS)
        if len(rare):
            names = quote_all([classes[k] for k in rare], limit=None)
            first_row = int((codes == rare[0]).argmax())
            warn(
                f"Too few rows (under {_MIN_CLASS_ROWS}) to learn the class {names}, "
                f"first seen in {table.place(first_row)}."
            )
        warn_of_lookalikes(f"Column {quote(column)}", classes)
        return cls(column, classes)

    def read(self, table: "Table", column: str) -> Array:
        """Read the labels as class ids, with -1 where they are missing."""
        with table.locate_errors():
            return table.text(column).class_ids(self.classes)

    def fit(self, rows: Rows, positive: object = None) -> Self:
        """Return a copy with its positive class: the named one, or else the rarer of two."""
        absent = np.setdiff1d(range(len(self.classes)), rows.y)
        if len(absent):
            names = quote_all((self.classes[k] for k in absent), limit=None)
            warn(f"The split leaves no row of the class {names} to train on.")
        if positive is None:
            return replace(self, positive=rarer_class(rows, self.classes))
        return replace(self, positive=find_positive(positive, self.classes))

    def encode(self, y: Array) -> Array:
        """Return the class ids as int64, for training."""
        return y.astype(np.int64)

    def strata(self, y: Array) -> Array:
        """Return the class ids, because splits are stratified by class."""
        return y

    def target_matrix(self, y: Array) -> Array:
        """Return a 0/1 column for each of the most frequent classes, for target encoding.

        That encoding represents each value of a categorical feature by the means of these columns.
        With two classes, one column is enough.
        """
        n_columns = 1 if len(self.classes) == 2 else _MAX_ENCODED_CLASSES
        most_frequent = np.argsort(-np.bincount(y), kind="stable")[:n_columns]
        return (y[:, None] == most_frequent).astype(float)

    @property
    def n_outputs(self) -> int:
        """The number of logits for each row, which is the number of classes."""
        return len(self.classes)

    def predictions(self, outputs: Array, **row_fields: Any) -> Probabilities:
        """Turn logits into uncalibrated probabilities, with `row_fields` such as the labels."""
        return Probabilities.from_scores(
            outputs, "logits", self.classes, positive=self.positive, **row_fields
        )

    def objectives(self, rows: Rows) -> Iterator[Objective]:
        """Yield CatBoost's cross-entropy loss. Boosting starts from the log class frequencies."""
        labels = self.encode(rows.y)
        weight = None if rows.weight is None else rows.weight / rows.weight.mean()
        # Adding 0.5 to each count keeps the logit of an absent class finite.
        log_counts = np.log(np.bincount(labels, weights=weight, minlength=self.n_outputs) + 0.5)
        if self.n_outputs == 2:
            log_odds = np.diff(log_counts)  # log(count of class 1 / count of class 0)
            yield Objective(
                Link("logits"), labels, bias=log_odds, settings={"loss_function": "Logloss"}
            )
        else:
            settings = {"loss_function": "MultiClass", "classes_count": self.n_outputs}
            yield Objective(Link("logits"), labels, bias=log_counts, settings=settings)

    def losses(self, outputs: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
        """Return each row's negative log-likelihood (NLL), before and after temperature scaling."""
        with suppress_warnings():
            temperature = fit_temperature(outputs, y, weight)
        raw_probs = softmax(outputs)
        scaled_probs = softmax(outputs, 1 / temperature)
        return row_nll(raw_probs, y), row_nll(scaled_probs, y)

    def relative_gain(self, before: float, after: float) -> float:
        """Return the fraction by which the mean NLL fell."""
        return 1 - after / max(before, 1e-12)

    def new_calibrator(
        self, requested: str | BaseCalibrator, score_kind: str, allow_identity: bool
    ) -> BaseCalibrator:
        """Return an unfitted calibrator, whose input is "probs" or "logits" (`score_kind`)."""
        if not isinstance(requested, str):
            return copy.deepcopy(requested)
        if requested == Auto.name:
            # `Auto` chooses a method by cross-validation. With `keep`, it may choose none.
            return Auto(inputs=score_kind, keep=allow_identity)
        return CALIBRATORS[requested](inputs=score_kind)

    def calibrate(
        self,
        uncalibrated: Predictions,
        calibrator: BaseCalibrator,
        statistics: CalibrationStatistics | None,
        n_training_rows: int,
    ) -> Predictions:
        """Apply the calibrator. `n_training_rows` is 0 for a model that calmix did not train."""
        probs = uncalibrated.apply(calibrator)
        if n_training_rows > 0 and type(calibrator) is not Identity:
            # A finite training set cannot justify certainty, so probabilities stay off 0 and 1.
            # `Identity` is exempt, because it means that the scores are to be left unchanged.
            probs = shrink_toward_uniform(probs, n_training_rows)
        return uncalibrated.with_calibrated(probs)

    def decide(
        self,
        calibrated: Predictions,
        statistics: CalibrationStatistics | None,
        options: PredictOptions,
    ) -> Decisions:
        """Add any decision, abstention and prediction set that the options ask for."""
        # A classifier's predictions hold at least the top class and its confidence.
        assert isinstance(calibrated, TopLabels)
        return decide_classes(calibrated, statistics, options, self.positive)

"""`Predictor`: the public interface of a saved model, ready to serve.

Rows pass through three stages. The encoder makes features of them, the scorer computes raw
predictions, and the post-processor calibrates those. `prediction_steps.py` runs the stages, and the
methods here return the result in the forms that scikit-learn and pandas users expect.

A predictor holds either a model that calmix trained, or only a calibrator of another model's
predictions. An empty row of an input file gets an empty prediction, so that the two line up. Empty
rows at the end of the file are ignored.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from calmix._data.predictions import Predictions
from calmix._models.encoder import Encoder
from calmix._models.gaps import insert_empty_rows, output_row_positions
from calmix._models.options import PredictOptions
from calmix._models.postprocessor import PostProcessor
from calmix._models.prediction_steps import (
    predict_and_decide,
    predict_calibrated,
    with_saved_missing_markers,
)
from calmix._models.scorer import Scorer
from calmix._utils.arguments import expand_method_options
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import as_argument, spell_options
from calmix._utils.text import typed_classes

if TYPE_CHECKING:
    import pandas

# The output columns that hold the name of a class.
_CLASS_COLUMNS = ("label", "prediction", "decision")


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A calibrated model, from `calmix.load` or from a run's `predictor`.

    It never changes once built. Its fields `encoder`, `scorer` and `postprocessor` are for calmix's
    own use, and may change between releases.
    """

    encoder: Encoder
    scorer: Scorer
    postprocessor: PostProcessor

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return self.postprocessor.task.family

    @property
    def classes(self) -> list[str] | None:
        """The names of the columns of `predict_proba`, as text. None for a regression."""
        classes = self.postprocessor.task.classes
        return None if classes is None else list(classes)  # A copy, which the caller may change.

    @property
    def classes_(self) -> Array | None:
        """The classes as `predict` returns them.

        They are integers if all are written as integers, and otherwise text.
        """
        return None if self.classes is None else self._typed_classes.copy()

    @cached_property
    def _typed_classes(self) -> Array:
        """The classes as an array of integers if possible, and otherwise of strings (objects)."""
        return typed_classes(self.classes or [])

    def predict(self, data: Any, *, return_std: bool = False, features: Any = None) -> Any:
        """Predict the most probable of `classes_` for each row, or a regression's mean.

        A multi-label model returns 1 for each label that is at least as likely as not.

        Args:
            data: Rows in any form that `predict_frame` takes.
            return_std: Whether a regression returns `(mean, std)`.
            features: For a calibrator that uses features, if `data` lacks them: a frame or a dict.
        """
        if return_std and not self.postprocessor.task.has_std:
            raise CalmixError(
                "return_std is for a regression, and this run classifies. Call predict_proba."
            )
        predictions, output_positions = self._predict(data, features)
        point = insert_empty_rows(predictions.point(), output_positions)
        if return_std:
            return point, insert_empty_rows(predictions.columns()["std"], output_positions)
        return point

    def predict_proba(self, data: Any, *, features: Any = None) -> Array:
        """Predict calibrated probabilities of shape (n, K), in the order of `classes`.

        Args:
            data: Rows in any form that `predict_frame` takes.
            features: For a calibrator that uses features, if `data` lacks them: a frame or a dict.
        """
        predictions, output_positions = self._predict(data, features)
        return insert_empty_rows(predictions.probabilities(), output_positions)

    def predict_outlier(self, data: Any) -> Array:
        """Flag each out-of-distribution (OOD) row, whose confidence means little.

        About 1% of rows from the training distribution are flagged too.

        Args:
            data: Rows in any form that `predict_frame` takes.
        """
        predictions, output_positions = self._predict(data, score_outliers=True)
        if predictions.outlier is None:
            raise CalmixError(
                "This run is a calibrator, so it cannot detect outliers: it has not seen the "
                "model's training rows."
            )
        return insert_empty_rows(predictions.outlier, output_positions)

    @expand_method_options(PredictOptions)
    def predict_frame(self, options: PredictOptions) -> "pandas.DataFrame":
        """Return the columns that `calmix predict` writes, with a row for each row of `data`.

        If `data` is a pandas frame, the result has its index. If it has decisions,
        `attrs["threshold"]` is their threshold, or for a multi-label model a dict of them by label.
        """
        import pandas  # It is slow to import.

        options = with_saved_missing_markers(self, options)
        rows = self.encoder.read(options.data, options, self.postprocessor.task)
        decisions = predict_and_decide(self, rows)
        columns = decisions.columns
        # Class names are text until here. If all are written as integers, they become integers.
        has_integer_classes = self.classes and self._typed_classes.dtype != object
        if has_integer_classes:
            for name in columns.keys() & _CLASS_COLUMNS:
                columns[name] = typed_classes(columns[name])
        index = options.data.index if isinstance(options.data, pandas.DataFrame) else None
        # Copying the arrays here takes far less time than pandas' own copy, which also merges them.
        copies = {name: values.copy() for name, values in columns.items()}
        frame = pandas.DataFrame(copies, index, copy=False)
        threshold = decisions.rules.decision_threshold
        if threshold is not None:
            frame.attrs["threshold"] = threshold
        output_positions = output_row_positions(rows.table)
        if output_positions is None:
            return frame
        # The input file had empty rows. Each gets an empty row in the output, to keep them aligned.
        n_output_rows = output_positions[-1] + 1
        return frame.set_axis(output_positions).reindex(range(n_output_rows))

    def __repr__(self) -> str:
        return f"<calmix.Predictor for {self.task}>"

    def _predict(
        self, data: Any, features: Any = None, score_outliers: bool = False
    ) -> tuple[Predictions, Array | None]:
        """Return the calibrated predictions, and the output row of each.

        The second result is None unless the input file had empty rows.
        """
        # An error may advise an argument that `predict` lacks, such as `na`. Within this block,
        # messages add "(an argument of predict_frame)" to such a name.
        with spell_options(_as_argument_of_predict_frame):
            options = self._default_options
            if features is not None:
                options = replace(options, data=data, features=features)
            rows = self.encoder.read(data, options, self.postprocessor.task)
            unlabelled = rows._replace(wants_labels=False)
            predictions = predict_calibrated(self, unlabelled, score_outliers=score_outliers)
            return predictions, output_row_positions(rows.table)

    @cached_property
    def _default_options(self) -> PredictOptions:
        """The options for every method but `predict_frame`, built once to keep each call quick.

        `data` is None because the rows go to the encoder directly. `na` holds the markers of a
        missing value that the user named in training.
        """
        return PredictOptions(data=None, na=self.encoder.na)


def _as_argument_of_predict_frame(name: str, value: object) -> str:
    """Format an option's name for a message, and point the user to `predict_frame`."""
    return f"{as_argument(name, value)} (an argument of predict_frame)"

"""The steps from rows that have been read to a predictor's output columns.

`Predictor`'s methods, the command `calmix predict` and training share these functions. Of the three
main ones, each calls the next:

1. `predict_and_decide` adds the decisions that the user asked for, such as abstention.
2. `predict_calibrated` encodes the rows, and calibrates the model's predictions.
3. `predict_uncalibrated` runs the model, and scores how far each row is out of distribution.

A predictor's *encoder* turns rows into features, and its *scorer* is the trained model. A predictor
may instead hold only a calibrator, whose input rows are another model's predictions.

`rows` is either the whole input, or one block of a long file that is predicted block by block.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._data.predictions import Predictions
from calmix._io.predictions.conventions import is_prediction_column
from calmix._models.encoder import Input
from calmix._models.options import PredictOptions
from calmix._models.tasks.rules import Decisions
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix._utils.text import UnknownLabel

if TYPE_CHECKING:
    from calmix._io.tables.table import Table
    from calmix._models.predictor import Predictor

# A cap on `Encoder.extremeness` (how far a row's numbers lie outside their training ranges), which
# keeps the outlier score of an absurdly large value finite.
_MAX_EXTREMENESS = 1e6


def predict_and_decide(predictor: "Predictor", rows: Input) -> Decisions:
    """Predict, and apply the decision rules that the options ask for, such as abstention.

    Returns:
        The predictions, all the output `columns` of `predict_frame` and `calmix predict`, and a
        record of the `rules` that were applied.
    """
    columns = {}
    try:
        predictions = predict_calibrated(predictor, rows)
    except UnknownLabel as error:
        # Predicting needs no labels, so an unknown one is only worth a warning.
        if rows.table is None or rows.label_column is None:
            raise
        warn(f"{error.problem_sentence()} The labels were copied as they are.", "unknown_label")
        predictions = predict_calibrated(predictor, rows._replace(wants_labels=False))
        columns["label"] = _unparsed_labels(rows.table, rows.label_column, rows.is_whole_input)

    postprocessor = predictor.postprocessor
    decisions = postprocessor.task.decide(
        predictions, postprocessor.calibration_statistics, rows.options
    )
    if rows.is_whole_input:
        # If the user named a prevalence, warn if the mean predicted risk clearly differs from it.
        # For a file that is read in blocks, the caller does this after the last block.
        decisions.rules.warn_if_other_population(len(predictions))
    columns |= decisions.predictions.columns() | decisions.columns
    copied_columns = _copied_input_columns(rows, columns)
    return decisions._replace(columns=copied_columns | columns)


def _unparsed_labels(table: "Table", column: str, is_whole_input: bool) -> Array:
    """Return a column of labels without matching them to the model's classes."""
    if is_whole_input:
        return table.as_given(column)
    # The file's other blocks write their labels as text, so this block must too.
    return table.text(column, missing=[""]).strings()


def predict_calibrated(
    predictor: "Predictor", rows: Input, score_outliers: bool = True
) -> Predictions:
    """Encode the rows, run the model on them, and calibrate its predictions."""
    chunks, row_fields = predictor.encoder.encode(rows, predictor.postprocessor.task)
    uncalibrated = predict_uncalibrated(predictor, chunks, score_outliers, **row_fields)
    return predictor.postprocessor.calibrate(uncalibrated)


def predict_uncalibrated(
    predictor: "Predictor", chunks: Iterable[Any], score_outliers: bool = True, **row_fields: Any
) -> Predictions:
    """Return the predictions before calibration.

    Args:
        predictor: The model.
        chunks: The encoded features, in chunks of rows.
        score_outliers: Whether to compute outlier scores. Skipping them saves a sixth of the time.
        **row_fields: Further fields of the result, such as the labels `y`.
    """
    detector = predictor.postprocessor.outlier_detector
    if detector is None:  # Every model that calmix trained has one, so this is a calibrator alone.
        return _given_predictions(predictor, chunks)

    all_outputs = []
    outlier_scores = []
    for features in chunks:
        batch_scores = []
        for outputs, embeddings in predictor.scorer.batches(features):
            all_outputs.append(outputs)
            if score_outliers:
                batch_scores.append(detector.scores(embeddings, outputs))
        if score_outliers:
            extremeness = predictor.encoder.extremeness(features)
            scores = np.concatenate(batch_scores)
            outlier_scores.append(_lift_extreme_scores(scores, extremeness, detector.threshold))
    if score_outliers:
        row_fields["outlier_score"] = np.concatenate(outlier_scores)
        row_fields["outlier"] = row_fields["outlier_score"] > detector.threshold
    return predictor.postprocessor.task.predictions(np.concatenate(all_outputs), **row_fields)


def _given_predictions(predictor: "Predictor", chunks: Iterable[Any]) -> Predictions:
    """Return the other model's predictions, for a predictor that holds only a calibrator.

    Its encoder gives them as one chunk, labels included, and its scorer passes that on unchanged.
    """
    only_chunk = next(iter(chunks))
    predictions, _ = next(predictor.scorer.batches(only_chunk))
    return predictions


def _lift_extreme_scores(scores: Array, extremeness: Array | None, threshold: float) -> Array:
    """Lift the outlier score above the threshold for each row with a far out-of-range number.

    Such a row has an `Encoder.extremeness` above 1. Its embedding can still look ordinary, because
    features are clipped.
    """
    if extremeness is None:
        return scores
    capped = extremeness.clip(max=_MAX_EXTREMENESS)
    # For example, an extremeness of 3 gives a score of at least 3 times the threshold.
    min_scores = np.where(extremeness > 1, capped * threshold, 0)
    return np.maximum(scores, min_scores)


def _copied_input_columns(rows: Input, outputs: dict[str, Array]) -> dict[str, Array]:
    """Return the input columns that the option `keep` copies, unless they are output already."""
    table = rows.table
    kept = {}
    for wanted in rows.options.keep:
        # For a folder or an array of images, calmix makes a table of its own, with this unit.
        if table is None or table.unit == "image":
            raise CalmixError(
                f"{option('keep')} copies a table's columns, and these rows are not a table."
            )
        name = table.resolve(wanted)
        cells = table.as_given(name)
        # The output already has the true labels in its column "label" (or "correct", for answers
        # graded right or wrong). An input column of labels with that name needs no second copy.
        label_outputs = outputs.keys() & {"label", "correct"}
        is_output_as_label = name == rows.label_column and name.lower() in label_outputs
        is_already_output = np.array_equal(cells, outputs.get(name, ()))
        if is_output_as_label or is_already_output:
            continue
        if is_prediction_column(name) or name.lower() in outputs:
            raise CalmixError(
                f"The column {quote(name)} would be mistaken for part of the predictions. "
                "Rename it."
            )
        kept[name] = cells
    return kept


def with_saved_missing_markers(predictor: "Predictor", options: PredictOptions) -> PredictOptions:
    """Add the missing-value markers named in training, such as "-999", to the option `na`."""
    if not predictor.encoder.na:
        return options
    return replace(options, na=(*options.na, *predictor.encoder.na))

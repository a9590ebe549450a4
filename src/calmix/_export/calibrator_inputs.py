"""The inputs of an exported ONNX graph, for a saved calibrator of another model's predictions.

The graph takes what that model predicts: logits, probabilities or a confidence, or a regression's
mean and standard deviation (std). A calibrator may also use multicalibration, which is boosted
trees that correct the predictions within subgroups. The features of those trees are further inputs.

Each input gets synthetic values, on which the export checks that the graph agrees with the Python
model. `GraphInput.sample` holds them for the graph. `GraphInputs.python_sample` and
`GraphInputs.subgroup_features` hold them for the Python model.
"""

import numpy as np

from calmix._data.covariates import ColumnKind
from calmix._data.predictions import MultiLabel, Probabilities
from calmix._export.graph_inputs import (
    SAMPLE_ROWS,
    GraphInput,
    GraphInputs,
    add_date_input,
    add_string_input,
    sample_categories,
)
from calmix._export.precision import outputs_need_float64
from calmix._models.multicalibration.features import MAX_MAGNITUDE
from calmix._models.multicalibration.multicalibrator import Multicalibrator
from calmix._models.postprocessor import PostProcessor
from calmix._models.predictions_encoder import PredictionsEncoder
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix._utils.scores import softmax
from calmix._utils.text import missing_markers


def calibrator_inputs(
    encoder: PredictionsEncoder, postprocessor: PostProcessor, rng: np.random.Generator
) -> GraphInputs:
    """Return the inputs for the other model's predictions, and then any features.

    Args:
        encoder: The form of the predictions that the calibrator was fitted on.
        postprocessor: The fitted calibration.
        rng: The source of the synthetic values.
    """
    task = postprocessor.task
    if isinstance(task, Regression):
        inputs = _regression_inputs(task, rng)
    else:
        inputs = _score_inputs(encoder, task.classes or [], rng)
    multicalibrator = postprocessor.multicalibrator
    if multicalibrator:
        _add_features(inputs, multicalibrator, na_values=encoder.na, rng=rng)
    return inputs


def _score_inputs(
    encoder: PredictionsEncoder, classes: list[str], rng: np.random.Generator
) -> GraphInputs:
    """Return the input of a calibrator of probabilities, logits or confidences."""
    n_columns = max(2, len(classes))  # A calibrator of confidences may know no classes.
    logits = rng.normal(loc=0, scale=3, size=(SAMPLE_ROWS, n_columns))
    binary_probs = 1 / (1 + np.exp(-logits))  # Each column on its own, as for separate labels.
    prediction_type = encoder.form  # The `Predictions` subclass that the calibrator was fitted on.
    if prediction_type not in (Probabilities, MultiLabel):
        # The model gives only its answer and a confidence. The graph needs just the confidence.
        confidence = binary_probs[:, 0].astype(np.float32)
        rows = {"confidence": confidence}
        if classes:
            rows["prediction"] = np.full(SAMPLE_ROWS, classes[0])
        entry = GraphInput("confidence", "float32 (rows)", confidence)
        return GraphInputs([entry], python_sample=rows)

    score_kind = encoder.score_kind  # "logits" or "probs", which is also the input's name.
    if score_kind == "logits":
        scores = logits
    elif prediction_type is Probabilities:
        scores = softmax(logits)
    else:
        scores = binary_probs
    sample = scores[:, : len(classes)].astype(np.float32)
    description = f"float32 (rows, {len(classes)}), in the order of the classes"
    entry = GraphInput(score_kind, description, sample)
    return GraphInputs([entry], python_sample=sample.astype(float))


def _regression_inputs(task: Regression, rng: np.random.Generator) -> GraphInputs:
    """Return the inputs of a calibrator of means and standard deviations.

    The task's `centre` and `scale` are the typical mean and std in the calibration set.
    """
    mean = rng.normal(task.centre, 3 * task.scale, SAMPLE_ROWS)
    std = task.scale * rng.uniform(0.5, 2, SAMPLE_ROWS)
    needs_float64 = outputs_need_float64(mean, std)
    dtype = np.dtype(np.float64 if needs_float64 else np.float32)
    rows = {"mean": mean.astype(dtype), "std": std.astype(dtype)}
    entries = [GraphInput(name, f"{dtype} (rows)", sample) for name, sample in rows.items()]
    return GraphInputs(entries, python_sample=rows, needs_float64_outputs=needs_float64)


def _add_features(
    inputs: GraphInputs,
    multicalibrator: Multicalibrator,
    na_values: tuple[str, ...],
    rng: np.random.Generator,
) -> None:
    """Add an input for each feature of a multicalibration.

    The synthetic numbers lie within 1% of thresholds that are drawn from all the trees' splits, so
    that they fall on both sides of many splits. `na_values` are the user's words for missing.
    """
    # Features are clipped to ±MAX_MAGNITUDE. A threshold of about that size is not a real split: it
    # sets missing values apart, or pads a shallow tree.
    all_thresholds = multicalibrator.forest.borders
    thresholds = all_thresholds[np.abs(all_thresholds) < MAX_MAGNITUDE / 2]
    samples: dict[str, Array | list[str | None]] = {}
    # An encoding holds a feature's name, its kind and, for a category, its values (`levels`).
    for feature in multicalibrator.feature_encodings:
        name = feature.name
        if any(entry.name == name for entry in inputs.entries):
            raise CalmixError(
                f"The feature {quote(name)} has the same name as another input of the graph. "
                "Rename that column, and calibrate again."
            )
        if feature.kind == ColumnKind.CATEGORY:
            categories = feature.levels
            codes = {category: code for code, category in enumerate(categories)}
            # Each word for a missing value, such as "NA", gets the code of the category "" if there
            # is one, and otherwise the code for unknown, -1.
            codes |= dict.fromkeys(missing_markers(na_values), codes.get("", -1))
            strings = sample_categories(categories, rng)
            samples[name] = strings
            add_string_input(inputs, name, strings, codes, unknown_code=-1)
            continue
        sample = rng.choice([np.nan, *thresholds.astype(float)], SAMPLE_ROWS)
        sample *= rng.uniform(0.99, 1.01, SAMPLE_ROWS)
        if feature.kind == ColumnKind.DATE:
            samples[name] = add_date_input(inputs, name, sample)
        else:
            sample = sample.astype(np.float32)
            samples[name] = sample
            description = "float32 (rows), with NaN for missing"
            inputs.entries.append(GraphInput(name, description, sample))
    inputs.subgroup_features = samples

"""`calmix.nn.evaluate`: audit a PyTorch classifier, also under shifts and on unfamiliar inputs.

It is defined here, and not in `calmix.nn`, because it needs the audit and the report above it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from calmix._api.options import AuditOptions
from calmix._audit.audit import audit_predictions
from calmix._audit.ood import measure_ood
from calmix._audit.robustness import CorruptionResult, Robustness, ShiftResult, measure_shift
from calmix._audit.settings import AuditSettings
from calmix._data.corruptions import CORRUPTIONS
from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import MultiLabel, Predictions, Probabilities
from calmix._data.scored import Scored, ScoredSet
from calmix._io.predictions.read import read_arrays
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.notes import collect_warnings, suppress_warnings
from calmix._utils.scores import as_logits
from calmix.nn._scoring import ModelScorer
from calmix.report import Report
from calmix.report._context import ReportContext
from calmix.report._robustness import describe_test_set


def evaluate(
    model: nn.Module,
    loader: Iterable[Any],
    *,
    shifts: Mapping[str, Callable[[Any], Any]] | None = None,
    ood: Mapping[str, Iterable[Any]] | None = None,
    target: str | int = "labels",
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
    output: Callable[[Any], Any] | None = None,
    verbose: bool = True,
) -> Report:
    """Audit a classifier on a test set, under distribution shifts and on unfamiliar inputs.

    A `Calibrated` that was fitted with a `reference` is judged by its own out-of-distribution (OOD)
    score and flag. For any other model the score is low confidence, and nothing is flagged. The
    model's mode is left as it was.

    Args:
        model: The network, on any device, or a fitted `Calibrated`.
        loader: Batches `(x, y, ...)`, or dicts of the labels and the model's keyword arguments. The
            model must not have been trained or calibrated on them.
        shifts: Functions, by name, that change a batch's inputs and leave its labels true. Each
            takes and returns what the model is called with: a tensor, or a tuple or dict of them.
            By default an image model gets noise and blur, on up to 1,000 images. `{}` gives none.
        ood: Loaders, by name, of examples that belong to none of the classes. They need no labels.
        target: The key of the labels in a dict, or their position in a tuple. The items before that
            position are the model's inputs.
        ignore_index: The class id of the examples or positions to leave out.
        class_dim: The axis of the logits that has the classes. A `Calibrated` knows its own.
        output: A function from the model's output to its logits, for a dict or a tuple.
        verbose: Whether to show progress.
    """
    _check_named("shifts", shifts, "function", is_valid=callable)
    _check_named("ood", ood, "loader", is_valid=_is_loader)
    scorer = ModelScorer(
        model,
        target=target,
        ignore_index=ignore_index,
        class_dim=class_dim,
        output=output,
        verbose=verbose,
    )
    with collect_warnings() as notes:
        test_set, corrupted = scorer.score_test_set(loader, shifts)
        ood_results = {
            name: measure_ood(
                test_set.unshifted.unfamiliarity.scores, *scorer.score_ood_set(ood_loader, name)
            )
            for name, ood_loader in (ood or {}).items()
        }
        predictions = _read(test_set)
        uncalibrated = None
        if test_set.uncalibrated_logits is not None:
            uncalibrated = _with_logits(predictions, test_set.uncalibrated_logits)
        settings = AuditSettings(decision_thresholds=scorer.statistics)
        result = audit_predictions(predictions, settings, uncalibrated=uncalibrated)

        shift_results = {
            name: _measure_shift(test_set, predictions, scored)
            for name, scored in test_set.shifted.items()
        }
        if corrupted is not None:
            shift_results = _measure_corruptions(corrupted, like=predictions)
        outlier_rate = test_set.unshifted.unfamiliarity.outlier_rate
        unshifted = measure_shift(predictions, test_set.n_examples, outlier_rate, result.verdict)

        context = ReportContext(
            title=f"Evaluation of {scorer.name}",
            rows_label="test pixels or tokens" if test_set.is_dense else "test examples",
            description=describe_test_set(test_set, scorer.calibrator_name),
            notes=notes,
            calibrator={"name": scorer.calibrator_name} if scorer.calibrator_name else None,
            has_validated_thresholds=scorer.statistics is not None,
            robustness=Robustness(unshifted=unshifted, shifts=shift_results, ood=ood_results),
        )
        return Report(result, context)


def _check_named(argument: str, values: object, kind: str, is_valid: Callable[[Any], bool]) -> None:
    """Raise an error unless an argument is None, or maps names to values of the right kind."""
    if values is None:
        return
    remedy = f'Pass {argument}={{"a name": {kind}}}.'
    if not isinstance(values, Mapping):
        raise CalmixError(f"{argument} is a {type(values).__name__}, and not a dict. {remedy}")
    for name, value in values.items():
        if not isinstance(name, str):
            raise CalmixError(f"{argument} has the key {name!r}, which is not a text. {remedy}")
        if not is_valid(value):
            raise CalmixError(
                f"{argument}[{name!r}] is a {type(value).__name__}, and not a {kind}. {remedy}"
            )


def _is_loader(value: object) -> bool:
    """Tell whether a value gives batches. A tensor would give single examples instead."""
    return isinstance(value, Iterable) and not hasattr(value, "shape")


def _read(scored: ScoredSet) -> Predictions:
    """Pass the unshifted logits through the checks of `calmix.audit`."""
    arguments = AuditOptions(
        scored.y,
        logits=scored.unshifted.logits,
        clusters=scored.examples if scored.is_dense else None,
        multilabel=scored.is_multilabel,
    )
    predictions, _ = read_arrays(arguments, is_dense=scored.is_dense)
    return replace(predictions, row=scored.examples)


def _with_logits(predictions: Predictions, logits: Array) -> Predictions:
    """Return other predictions for the same rows, with the same labels and clusters."""
    if isinstance(predictions, MultiLabel):
        from scipy.special import expit  # slow to import

        return replace(predictions, probs=expit(logits.astype(float)), logits=logits)
    assert isinstance(predictions, Probabilities)
    return Probabilities.from_scores(
        as_logits(logits),
        "logits",
        predictions.classes,
        positive=predictions.positive,
        **predictions.metadata(),
    )


def _measure_shift(scored_set: ScoredSet, unshifted: Predictions, shifted: Scored) -> ShiftResult:
    predictions = _with_logits(unshifted, shifted.logits)
    return measure_shift(predictions, scored_set.n_examples, shifted.unfamiliarity.outlier_rate)


def _measure_corruptions(sample: ScoredSet, like: Predictions) -> dict[str, ShiftResult]:
    """Measure each corruption at every level, and judge the calibration at the highest."""
    with suppress_warnings():  # The whole test set has had the same warnings.
        clean = _read(sample)
    if isinstance(clean, Probabilities) and isinstance(like, Probabilities):
        clean = replace(clean, positive=like.positive)

    def at_level(level: float, scored: Scored) -> CorruptionResult:
        predictions = _with_logits(clean, scored.logits)
        return CorruptionResult.of(level, predictions, scored.unfamiliarity.outlier_rate)

    clean_level = at_level(0, sample.unshifted)
    results = {}
    for name, corruption in CORRUPTIONS.items():
        scored = {strength: sample.shifted[name, strength] for strength in corruption.strengths}
        levels = [at_level(strength, scored[strength]) for strength in corruption.strengths]
        highest = _measure_shift(sample, clean, scored[corruption.strengths[-1]])
        results[name] = replace(highest, levels=[clean_level, *levels])
    return results

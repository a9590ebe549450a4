"""`calmix.nn.calibrate_head`: calibrate a network by rewriting its last linear layer.

This is `calmix.calibrate` on the network's logits, with only the corrections that fold into a
layer's weights. Its report is therefore cross-validated, including the choice of the correction.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import Any, cast

from torch import Tensor, nn

from calmix._api.calibrate import calibrate_arrays
from calmix._api.options import CalibrateOptions
from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.calibrators import Calibrator, PerLabel
from calmix.calibrators._affine import AffineAuto, affine_map
from calmix.mixing._batch import Output, check_output
from calmix.nn._collect import Collected, run_batches
from calmix.nn._fitting import Passes, check_collected
from calmix.nn._head import find_head
from calmix.report import Report


def calibrate_head(
    model: nn.Module,
    loader: Iterable[Any],
    *,
    target: str | int = "labels",
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
    output: Output | None = None,
    verbose: bool = True,
) -> Report:
    """Calibrate a classifier in place, so that its checkpoint needs no calmix.

    Cross-validation chooses between no correction, a temperature, and a temperature with an offset
    for each class. The choice is folded into the weights of the last linear layer that runs. If the
    model's output is not that layer's, an error is raised and the model is left unchanged.

    Args:
        model: The trained network, on any device.
        loader: Examples that the model did not train on, in batches as for `Calibrated.fit`.
        target: The key of the labels in a dict, or their position in a tuple. The items before that
            position are the model's inputs.
        ignore_index: The class id of the examples or positions to leave out.
        class_dim: The axis of the logits that has the classes.
        output: A function from the model's output to its logits, for a dict or a tuple.
        verbose: Whether to show progress.

    Returns:
        An audit in which each example was corrected by a fit that did not see it.
    """
    if not isinstance(model, nn.Module):
        raise CalmixError(f"The model must be an nn.Module, not a {type(model).__name__}.")
    check_output(output)
    _check_not_distributed(loader)

    def run(batch: Any) -> Tensor:
        [rows] = run_batches(model, [batch], target, ignore_index, class_dim, False, output)
        return rows.logits

    loader, trial_batch = _first_labelled_batch(loader, run)
    collected = Passes(model, output, target, ignore_index, class_dim, verbose).collect(
        loader, None
    )
    return fit_and_fold(model, collected, lambda: run(trial_batch))


def fit_and_fold(model: nn.Module, collected: Collected, predict: Callable[[], Tensor]) -> Report:
    """Fit a correction to the logits, fold it into the model's head, and return the report.

    Args:
        model: The network.
        collected: Its logits and the labels, for the whole calibration set.
        predict: Runs the model on one fixed batch, and returns the logits, with the classes last.
    """
    if getattr(getattr(model, "config", None), "problem_type", None) == "regression":
        raise CalmixError(
            'The model\'s problem_type is "regression", so it has no probabilities to calibrate. '
            "To train a classifier, give it at least two labels."
        )
    logits, y = collected
    if not logits.isfinite().all():
        raise CalmixError(
            "Some of the model's logits are NaN or infinite. Check that it does not overflow in "
            "half precision. If it masks classes with -inf, wrap it in calmix.nn.Calibrated."
        )
    n_logits = logits.numel() // len(y)
    if not check_collected(collected):
        y = y.flatten().long()
    head = find_head(model, lambda: predict().reshape(-1, n_logits))
    if y.ndim == 2 and head.n_outputs != n_logits:
        raise CalmixError(
            "One output of the model's head scores all the labels, so they cannot each be "
            "corrected there. Wrap the model in calmix.nn.Calibrated."
        )

    options = CalibrateOptions(
        y,
        logits=logits.flatten() if n_logits == 1 else logits,
        clusters=collected.clusters,
        multilabel=y.ndim == 2,
        calibrator=AffineAuto(inputs="logits", allow_offsets=head.can_shift(n_logits)),
    )
    title = f"Calibration of the layer {quote(head.name)}"
    run = calibrate_arrays(options, title=title, is_dense=collected.clusters is not None)
    fitted = cast(Calibrator | PerLabel, run.predictor.postprocessor.calibrator)
    head.fold(affine_map(fitted, n_logits))
    return run.report


def _first_labelled_batch(
    loader: Iterable[Any], run: Callable[[Any], Tensor]
) -> tuple[Iterable[Any], Any]:
    """Return a loader that still has all its batches, and the first batch that gives any logits."""
    preview = loader
    if isinstance(loader, Iterator):
        loader, preview = tee(loader)
    return loader, next((batch for batch in preview if len(run(batch))), None)


def _check_not_distributed(loader: Iterable[Any]) -> None:
    """Raise an error if the loader gives each process its own share of the examples."""
    # torch's DistributedSampler has `num_replicas`, and Accelerate's shards have `num_processes`.
    parts = [getattr(loader, name, None) for name in ("sampler", "batch_sampler", "dataset")]
    n_shares = max(
        getattr(part, "num_replicas", getattr(part, "num_processes", 1)) for part in parts
    )
    if n_shares > 1:
        raise CalmixError(
            f"The loader divides its examples among {n_shares} processes, which would each get "
            "another correction. Use a loader of the whole validation set, in every process or in "
            "the one that saves the model."
        )

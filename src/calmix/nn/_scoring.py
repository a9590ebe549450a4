"""The passes over the data that `calmix.nn.evaluate` makes. Their results are NumPy arrays.

The test set is read once, and each batch is run as it is and under every shift. So all results are
for the same examples, even if the loader shuffles or is a generator.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calmix._data.scored import Scored, ScoredSet, Unfamiliarity
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.mixing._batch import Output, call_model, check_output
from calmix.mixing._tensors import Inputs, check_class_ids, map_tensors, mapping_to_dict, tensors_in
from calmix.nn._calibrated import Calibrated, Outputs, fitted_facts, run_calibrated
from calmix.nn._collect import (
    BatchOutput,
    as_logits,
    concatenate,
    device_of,
    evaluating,
    flatten_batch,
    labelled_batches,
    unlabelled_batches,
)
from calmix.nn._corruptions import ImageSample, Shift
from calmix.nn._fitting import check_collected
from calmix.nn._sample import BoundedSample

# With a label for each pixel or token, a uniform sample of at most this many is audited...
_MAX_POSITIONS = 2**19
# ...and of at most this many logits under all shifts together, which take 512 MB as float64.
_MAX_DENSE_LOGITS = 2**26


class _Task(NamedTuple):
    """The facts about the model that its first labelled batch shows, and no unlabelled one."""

    n_inputs: int  # The number of items before the labels in a tuple.
    is_dense: bool
    is_multilabel: bool
    has_class_axis: bool  # False if the model gives one logit for each binary label.


class _Rows(NamedTuple):
    """One batch's results, with a row for each label: an example's, a pixel's or a token's."""

    logits: Tensor
    y: Tensor
    examples: Tensor  # The position of each row's example in the test set.
    shifted_logits: list[Tensor]  # One for each shift, in order.
    uncalibrated_logits: Tensor | None


class ModelScorer:
    """A model, and how to read its batches and its output. `evaluate` documents the arguments.

    Attributes:
        name: The name of the network's class.
        calibrator_name: The name of its calibrator, or None for a plain module.
        statistics: Its thresholds for abstention and prediction sets, if it has any.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        target: str | int,
        ignore_index: int,
        class_dim: int,
        output: Output | None,
        verbose: bool,
    ) -> None:
        check_output(output)
        if not isinstance(model, nn.Module):
            raise CalmixError(f"The model must be an nn.Module, not a {type(model).__name__}.")
        self.name = type(model).__name__
        self.calibrator_name: str | None = None
        self.statistics: CalibrationStatistics | None = None
        if isinstance(model, Calibrated):
            if output is not None:
                raise CalmixError("A Calibrated model returns its logits, so leave output= out.")
            self.name = type(model.model).__name__
            facts = fitted_facts(model)
            self.calibrator_name = facts.calibrator_name
            self.statistics = facts.statistics
            class_dim = facts.class_dim
        self._model = model
        self._target = target
        self._ignore_index = ignore_index
        self._class_dim = class_dim
        self._output = output
        self._verbose = verbose
        self._task: _Task | None = None

    def score_test_set(
        self, loader: Iterable[Any], shifts: Mapping[str, Shift] | None
    ) -> tuple[ScoredSet, ScoredSet | None]:
        """Score the test set under the shifts. Without any, score a sample of corrupted images too.

        The corrupted images' results are keyed by the corruption's name and strength.
        """
        batches = labelled_batches(
            self._model, loader, self._target, self._verbose, "the test results"
        )
        if shifts is not None:
            return self._score(batches, shifts), None
        sample = ImageSample()
        test_set = self._score(sample.watch(batches), {})
        sampled = sample.batches()
        if not sampled:
            return test_set, None
        device = device_of(self._model)
        on_device = ((map_tensors(lambda x: x.to(device), inputs), y) for inputs, y in sampled)
        return test_set, self._score(on_device, sample.shifts())

    def score_ood_set(self, loader: Iterable[Any], name: str) -> Unfamiliarity:
        """Score examples whose labels, if they have any, mean nothing. Call it after the above."""
        assert self._task is not None
        batches = unlabelled_batches(
            self._model, loader, self._target, self._task.n_inputs, self._verbose, quote(name)
        )
        with _errors_start_with(f"In ood[{name!r}]"):
            parts = [self._unfamiliarity(inputs, self._run(inputs)) for inputs in batches]
            if not parts:
                raise CalmixError(
                    "The loader gave no example. Check that it is not empty, or an iterator that "
                    "has been used up."
                )
        return _join(parts)

    def _score(
        self, batches: Iterable[tuple[Inputs, Tensor]], shifts: Mapping[Any, Shift]
    ) -> ScoredSet:
        """Run each batch as it is and under every shift."""
        unshifted_unfamiliarity = []
        shifted_unfamiliarity: dict[Hashable, list[Unfamiliarity]] = {key: [] for key in shifts}
        sample = None
        n_examples = 0
        n_labels = 0
        for inputs, y in batches:
            # Each run gets a copy, since a shift or the model may change its inputs in place.
            outputs = self._run(map_tensors(torch.clone, inputs) if shifts else inputs)
            self._task = self._task or self._find_task(inputs, outputs.logits, y)
            if y.is_floating_point() and y.numel() == len(y) and not y.frac().any():
                y = y.long()  # The targets of a binary cross-entropy are floats.
            flat = self._flatten(outputs.logits, y)
            is_labelled = _is_labelled(y, self._ignore_index)
            has_label = is_labelled.any(dim=1).numpy()
            unshifted_unfamiliarity.append(self._unfamiliarity(inputs, outputs, has_label))

            shifted_logits = []
            for key, shift in shifts.items():
                with _errors_start_with(f"Under the shift {key!r}"):
                    shifted_inputs = _apply_shift(shift, inputs, device_of(self._model))
                    shifted = self._run(shifted_inputs)
                    shifted_logits.append(self._flatten(shifted.logits, y).logits)
                    shifted_unfamiliarity[key].append(
                        self._unfamiliarity(shifted_inputs, shifted, has_label)
                    )
            uncalibrated_logits = None
            if outputs.uncalibrated_logits is not None:
                uncalibrated_logits = self._flatten(outputs.uncalibrated_logits, y).logits
            examples = n_examples + is_labelled.nonzero()[:, 0]
            sample = sample or self._new_sample(flat.logits, n_tables=len(shifts) + 2)
            sample.add(_Rows(flat.logits, flat.y, examples, shifted_logits, uncalibrated_logits))
            n_examples += len(y)
            n_labels += len(flat.y)
        kept = sample.batches if sample else []
        return self._scored_set(kept, n_labels, unshifted_unfamiliarity, shifted_unfamiliarity)

    def _scored_set(
        self,
        batches: list[_Rows],
        n_labels: int,
        unshifted_unfamiliarity: list[Unfamiliarity],
        shifted_unfamiliarity: Mapping[Hashable, list[Unfamiliarity]],
    ) -> ScoredSet:
        """Join the batches' results, and check that they are a classifier's."""
        collected = concatenate([BatchOutput(batch.logits, batch.y) for batch in batches])
        is_multilabel = check_collected(collected)
        if not is_multilabel:
            n_classes = max(2, collected.logits.shape[1:].numel())
            check_class_ids(collected.y, n_classes)

        shifted = {}
        for index, (key, unfamiliarity) in enumerate(shifted_unfamiliarity.items()):
            logits = torch.cat([batch.shifted_logits[index] for batch in batches])
            shifted[key] = Scored(logits.numpy(), _join(unfamiliarity))
        uncalibrated = [
            batch.uncalibrated_logits for batch in batches if batch.uncalibrated_logits is not None
        ]
        assert self._task is not None
        return ScoredSet(
            y=collected.y.double().numpy() if is_multilabel else collected.y.numpy(),
            examples=torch.cat([batch.examples for batch in batches]).numpy(),
            n_labels=n_labels,
            is_dense=self._task.is_dense,
            is_multilabel=is_multilabel,
            unshifted=Scored(collected.logits.numpy(), _join(unshifted_unfamiliarity)),
            uncalibrated_logits=torch.cat(uncalibrated).numpy() if uncalibrated else None,
            shifted=shifted,
        )

    def _run(self, inputs: Inputs) -> Outputs:
        with evaluating(self._model):
            if isinstance(self._model, Calibrated):
                return run_calibrated(self._model, inputs)
            return Outputs(as_logits(call_model(self._model, inputs, self._output)))

    def _flatten(self, logits: Tensor, y: Tensor) -> BatchOutput:
        return flatten_batch(logits, y, 0, self._ignore_index, self._class_dim)

    def _find_task(self, inputs: Inputs, logits: Tensor, y: Tensor) -> _Task:
        has_several_labels = y.numel() > len(y) or logits.ndim > 2
        is_multilabel = has_several_labels and y.is_floating_point()
        is_second_item = not isinstance(self._target, int) or self._target == 1
        return _Task(
            n_inputs=1 if is_second_item or not isinstance(inputs, tuple) else len(inputs),
            is_dense=has_several_labels and not is_multilabel,
            is_multilabel=is_multilabel,
            has_class_axis=is_multilabel or logits.numel() != y.numel(),
        )

    def _new_sample(self, logits: Tensor, n_tables: int) -> BoundedSample[_Rows]:
        """Return a store for the rows, which keeps them all unless they are pixels or tokens."""
        assert self._task is not None
        if not self._task.is_dense:
            return BoundedSample(torch.iinfo(torch.int64).max)
        n_classes = logits.shape[1:].numel()
        return BoundedSample(min(_MAX_POSITIONS * n_classes, _MAX_DENSE_LOGITS // n_tables))

    def _unfamiliarity(
        self, inputs: Inputs, outputs: Outputs, is_kept: Array | slice = slice(None)
    ) -> Unfamiliarity:
        """Return the model's own score and flag or, if it has none, its lack of confidence."""
        if outputs.outlier is None or outputs.outlier_score is None:
            scores = self._lack_of_confidence(inputs, outputs.logits).cpu().numpy()[is_kept]
            is_flagged = None
        else:
            scores = outputs.outlier_score.cpu().numpy()[is_kept]
            is_flagged = outputs.outlier.cpu().numpy()[is_kept]
        if np.isnan(scores).any():
            raise CalmixError(
                "The model's output is NaN for an example. Check that the inputs are finite, and "
                "that the model does not overflow in half precision."
            )
        return Unfamiliarity(scores, is_flagged)

    def _lack_of_confidence(self, inputs: Inputs, logits: Tensor) -> Tensor:
        """Return one minus each example's highest probability (Hendrycks and Gimpel 2017).

        Pixels and tokens are averaged without regard to their labels, which an OOD set lacks.
        """
        assert self._task is not None
        if logits.device.type != "mps":  # float32 would round many probabilities to 1.
            logits = logits.double()
        if self._task.is_multilabel:
            doubt = (-logits.amax(dim=1)).sigmoid()
        elif self._task.has_class_axis:
            doubt = 1 - logits.softmax(self._class_dim).amax(self._class_dim)
        else:
            doubt = (-logits.abs()).sigmoid()
        doubt = doubt.reshape(len(doubt), -1)
        is_token = inputs.get("attention_mask") if isinstance(inputs, dict) else None
        if not self._task.is_dense or is_token is None or is_token.shape != doubt.shape:
            return doubt.mean(dim=1)
        return (doubt * is_token).sum(dim=1) / is_token.sum(dim=1).clamp(min=1)


def _is_labelled(y: Tensor, ignore_index: int) -> Tensor:
    """Return a mask (B, positions) of the rows that `flatten_batch` keeps, on the CPU."""
    if y.is_floating_point():
        return torch.ones(len(y), 1, dtype=torch.bool, device="cpu")
    return (y.long() != ignore_index).reshape(len(y), -1).cpu()


def _apply_shift(shift: Shift, inputs: Inputs, device: torch.device | None) -> Inputs:
    """Call a shift on a copy of the inputs, and check that it returns as many examples."""
    copy = map_tensors(torch.clone, inputs)
    is_lone = isinstance(copy, tuple) and len(copy) == 1
    returned = shift(copy[0] if is_lone else copy)
    shifted = mapping_to_dict(returned)
    tensors = tensors_in(shifted)
    if not tensors or tensors[0].shape[:1] != tensors_in(inputs)[0].shape[:1]:
        what = f"the shape {tuple(tensors[0].shape)}" if tensors else f"a {type(returned).__name__}"
        raise CalmixError(
            f"The function returned {what}. It must return the model's inputs as tensors, for the "
            "same examples in the same order."
        )
    return map_tensors(lambda tensor: tensor.to(device), shifted)


def _join(parts: list[Unfamiliarity]) -> Unfamiliarity:
    scores, flags = zip(*parts, strict=True)
    return Unfamiliarity(
        np.concatenate(scores), None if flags[0] is None else np.concatenate(flags)
    )


@contextmanager
def _errors_start_with(place: str) -> Iterator[None]:
    try:
        yield
    except CalmixError as error:
        raise CalmixError(f"{place}: {error}") from None

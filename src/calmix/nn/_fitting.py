"""The passes over the data that `Calibrated.fit` makes, and the fit of its calibrator.

No pass keeps an input or an embedding. The reference set is reduced to running sums, and the logits
of the calibration set to a sample of bounded size.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.scores import as_scores
from calmix.calibrators import Auto, Calibrator, PerLabel
from calmix.calibrators._outliers import EmbeddingMoments, join_layers
from calmix.mixing._batch import Output, call_model
from calmix.mixing._tensors import check_class_ids
from calmix.nn._collect import (
    BatchOutput,
    Collected,
    as_logits,
    concatenate,
    device_of,
    evaluating,
    flatten_batch,
    labelled_batches,
)
from calmix.nn._embeddings import Embedded, choose_middle_layers, run_and_embed
from calmix.nn._outliers import OutlierModule
from calmix.nn._sample import BoundedSample

# A model with an output for each pixel or token is fitted on a sample of at most this many logits.
_MAX_DENSE_LOGITS = 2**25
# Other models get this many, which hold ImageNet's validation set of 50,000 by 1,000.
_MAX_LOGITS = 2**26
# The out-of-distribution threshold is set on a sample of at most this many terms of the score.
_MAX_OUTLIER_TERMS = 2**20


@dataclass(frozen=True)
class Passes:
    """A model, and how to read its batches and its output. `Calibrated` documents the fields."""

    model: nn.Module
    output: Output | None
    target: str | int
    ignore_index: int
    class_dim: int
    verbose: bool

    def fit_reference(self, reference: Iterable[Any]) -> OutlierModule:
        """Fit the class means and the covariance of the embeddings. The threshold is not set."""
        positions = choose_middle_layers(self.model)
        moments: list[EmbeddingMoments] = []  # Those of the embeddings, and of any middle layers.
        for logits, embedded, y in self._run(reference, "the reference", positions):
            assert embedded is not None
            _check_finite(embedded.embeddings, "reference")
            layers = [embedded.embeddings.cpu().numpy()]
            if positions:
                layers.append(join_layers([means.cpu().numpy() for means in embedded.middle]))
            n_classes = max(2, logits.shape[-1]) if logits.ndim == 2 else 2
            has_class_ids = y.numel() == len(y) and not y.double().frac().any()
            # Without one class for each example, all examples share one mean.
            classes = y.flatten().long() if has_class_ids else torch.zeros(len(y), dtype=torch.long)
            is_kept = (classes != self.ignore_index).numpy() | (not has_class_ids)
            if not is_kept.any():
                continue
            check_class_ids(classes[is_kept], n_classes)
            if not moments:
                moments = [EmbeddingMoments(layer.shape[1], n_classes) for layer in layers]
            for sums, layer in zip(moments, layers, strict=True):
                sums.add(layer[is_kept], classes.numpy()[is_kept])
        if not moments:
            raise CalmixError(
                "reference gave no labelled example. Check that it is not empty, or an iterator "
                "that has been used up."
            )
        middle = moments[1].fit() if positions else None
        detector = OutlierModule(moments[0].fit(), middle, positions)
        return detector.to(device_of(self.model) or "cpu")

    def collect(self, loader: Iterable[Any], detector: OutlierModule | None) -> Collected:
        """Return a sample of the logits and labels, and set the threshold of any `detector`."""
        rows: BoundedSample[BatchOutput] | None = None
        terms: BoundedSample[Tensor] = BoundedSample(_MAX_OUTLIER_TERMS)
        n_examples = 0
        positions = None if detector is None else detector.middle_positions
        for logits, embedded, y in self._run(loader, "the logits", positions):
            flat = flatten_batch(logits, y, n_examples, self.ignore_index, self.class_dim)
            n_examples += len(y)
            is_dense = flat.clusters is not None
            rows = rows or BoundedSample(_MAX_DENSE_LOGITS if is_dense else _MAX_LOGITS)
            rows.add(flat)
            if detector is not None and embedded is not None:
                _check_finite(embedded.embeddings, "loader")
                has_one_label = y.numel() == len(y)
                batch_terms = detector.terms(embedded, has_one_label)
                is_kept = y.flatten() != self.ignore_index if has_one_label else slice(None)
                terms.add(batch_terms.cpu()[is_kept])
        collected = concatenate(rows.batches if rows else [])
        if detector is not None:
            n_classes = collected.logits.shape[1] if collected.logits.ndim == 2 else 2
            detector.fit_scale(torch.cat(terms.batches), n_classes)
        return collected

    def _run(
        self, loader: Iterable[Any], name: str, middle_positions: Sequence[int] | None
    ) -> Iterator[tuple[Tensor, Embedded | None, Tensor]]:
        """Yield each batch's logits, embeddings and labels, with the labels on the CPU.

        With `middle_positions=None`, no embeddings are read.
        """
        for inputs, y in labelled_batches(self.model, loader, self.target, self.verbose, name):
            embedded = None
            with evaluating(self.model):
                if middle_positions is not None:
                    embedded = run_and_embed(self.model, inputs, self.output, middle_positions)
                    logits = embedded.logits
                else:
                    logits = as_logits(call_model(self.model, inputs, self.output))
            yield logits, embedded, y.cpu()


def fit_calibrator(template: Calibrator, collected: Collected) -> Calibrator | PerLabel:
    """Fit a copy of the calibrator, or for a multi-label model, one copy for each label."""
    logits, y = collected
    calibrator = copy.deepcopy(template)
    calibrator.inputs = "logits"
    if check_collected(collected):
        return PerLabel(calibrator).fit(logits, y)
    if isinstance(calibrator, Auto):
        return calibrator.fit(logits, y, clusters=collected.clusters)
    return calibrator.fit(logits, y)


def check_collected(collected: Collected) -> bool:
    """Check that these are a classifier's logits and labels, and tell whether it is multi-label."""
    logits, y = collected
    is_multilabel = _is_multilabel(logits, y)
    check_not_probabilities(
        as_scores(logits.flatten() if is_multilabel else logits, "logits"),
        "Remove the softmax or sigmoid at the end of the model, so that it returns logits.",
    )
    return is_multilabel


def _is_multilabel(logits: Tensor, y: Tensor) -> bool:
    """Tell whether the targets are multi-label. Raise an error if they are not class ids either."""
    if not y.is_floating_point() or (y.numel() == len(y) and y.frac().eq(0).all()):
        return False
    is_yes_or_no = (y == 0) | (y == 1) | y.isnan()
    if y.ndim != 2 or y.shape != logits.shape or not is_yes_or_no.all():
        raise CalmixError(
            f"The targets are floats of shape {tuple(y.shape)}, and a classifier needs class ids, "
            "or for a multi-label model a 0 or 1 for each logit, (B, labels). Convert masks of "
            "class ids with y.long(). For a regression, fit VarianceScaling on the result of "
            "calmix.nn.collect."
        )
    if y.sum(dim=1).eq(1).all():
        raise CalmixError(
            "Every target has exactly one 1, so these look like one-hot classes, and not like "
            "multi-label targets. Pass class ids, y.argmax(dim=1). If the model is multi-label, "
            "use examples that include some with several labels or none."
        )
    return True


def _check_finite(embeddings: Tensor, name: str) -> None:
    if not embeddings.isfinite().all():
        raise CalmixError(
            f"The model's embeddings are NaN or infinite for an example in {name}. Check that "
            "example's inputs, and that the model does not overflow in half precision."
        )

"""The torch version of the out-of-distribution (OOD) score in `calmix.calibrators._outliers`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from calmix._data.rows import Rows
from calmix._utils.errors import CalmixError
from calmix._utils.files import strip_prefix
from calmix.calibrators._outliers import TINY, ClassGaussians, ScoreScale
from calmix.nn._buffers import FittedBuffers, required_arrays
from calmix.nn._embeddings import Embedded


class _GaussiansModule(FittedBuffers):
    """The distance that `ClassGaussians` gives, with its fields as buffers."""

    precision = torch.float32  # Reading the matrix is the main cost for a small batch.
    centre: Tensor
    whitening: Tensor
    means: Tensor

    def __init__(self, gaussians: ClassGaussians) -> None:
        super().__init__()
        self.store(gaussians._asdict())

    def forward(self, embeddings: Tensor) -> Tensor:
        if embeddings.shape[1] != len(self.centre):
            raise CalmixError(
                f"The model's embeddings have {embeddings.shape[1]} values, and the "
                f"out-of-distribution score was fitted on {len(self.centre)}. Fit it again on "
                "this model."
            )
        unit = functional.normalize(embeddings.to(self.centre), eps=TINY)
        points = (unit - self.centre) @ self.whitening
        # The quicker mode, by a matrix product, rounds differently for each batch size.
        distances = torch.cdist(points, self.means, compute_mode="donot_use_mm_for_euclid_dist")
        return distances.amin(dim=1)


class OutlierModule(FittedBuffers):
    """The OOD score. Once it has a `ScoreScale`, it also gives the flag.

    Args:
        head: The Gaussians of the embeddings.
        middle: Those of the middle layers, if the model has any.
        middle_positions: Which of the model's convolutions those layers are.
    """

    term_means: Tensor
    term_stds: Tensor
    term_weights: Tensor
    threshold: Tensor

    def __init__(
        self, head: ClassGaussians, middle: ClassGaussians | None, middle_positions: Sequence[int]
    ) -> None:
        super().__init__()
        self.head = _GaussiansModule(head)
        self.middle = None
        self.middle_positions = middle_positions
        if middle is not None:
            self.middle = _GaussiansModule(middle)
            self.middle.store({"positions": middle_positions})

    @classmethod
    def from_state(cls, state: dict[str, Tensor], prefix: str) -> "OutlierModule":
        """Rebuild the module from the entries of a `state_dict` that have the `prefix`."""
        head = ClassGaussians(**required_arrays(state, f"{prefix}.head", ClassGaussians._fields))
        if strip_prefix(f"{prefix}.middle", state):
            arrays = required_arrays(
                state, f"{prefix}.middle", (*ClassGaussians._fields, "positions")
            )
            positions = arrays.pop("positions").astype(int).tolist()
            module = cls(head, ClassGaussians(**arrays), positions)
        else:
            module = cls(head, None, ())
        module.store(required_arrays(state, prefix, ScoreScale._fields))
        return module

    def terms(self, embedded: Embedded, has_one_label: bool) -> Tensor:
        """Return what `score_terms` does, (B, terms). Only `has_one_label` adds the logit."""
        with torch.autocast(embedded.embeddings.device.type, enabled=False):
            distances = [self.head(embedded.embeddings)]
            if self.middle is not None:
                layers = [functional.normalize(means, eps=TINY) for means in embedded.middle]
                distances.append(self.middle(torch.cat(layers, dim=1)))
        terms = torch.stack(distances, dim=1).log1p()
        if not has_one_label:
            return terms
        logits = embedded.logits.reshape(len(terms), -1)
        largest = logits.abs() if logits.shape[1] == 1 else logits.amax(dim=1, keepdim=True)
        return torch.cat([terms, -largest.to(terms)], dim=1)

    def fit_scale(self, held_out_terms: Tensor, n_classes: int) -> None:
        """Standardise the terms and set the threshold, on examples that did not fit the means."""
        n_distances = 1 if self.middle is None else 2
        scale = ScoreScale.fit(held_out_terms.double().numpy(), n_distances, n_classes, Rows())
        self.store(scale._asdict())

    def forward(self, embedded: Embedded, has_one_label: bool) -> tuple[Tensor, Tensor]:
        """Return whether each example is flagged, and its score. A score of NaN is flagged."""
        standardised = (self.terms(embedded, has_one_label) - self.term_means) / self.term_stds
        scores = (functional.softplus(standardised) * self.term_weights).sum(dim=1)
        return ~(scores <= self.threshold), scores.to(embedded.embeddings.dtype)

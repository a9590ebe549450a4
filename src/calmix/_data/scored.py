"""What a PyTorch model gave for a test set, as the arrays that `calmix.nn.evaluate` audits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from calmix._utils.arrays import Array


class Unfamiliarity(NamedTuple):
    """Each example's out-of-distribution score, and its flag if the model has a threshold."""

    scores: Array
    is_flagged: Array | None

    @property
    def outlier_rate(self) -> float | None:
        """The fraction of the examples that are flagged."""
        return None if self.is_flagged is None else float(self.is_flagged.mean())


class Scored(NamedTuple):
    """A model's logits for each row of a labelled set, and its view of each example."""

    logits: Array
    unfamiliarity: Unfamiliarity


@dataclass(frozen=True, kw_only=True)
class ScoredSet:
    """A labelled set, with a row for each example, pixel or token whose label is not ignored.

    Attributes:
        y: Each row's class id, or its multi-label targets.
        examples: The example that each row came from, counted in the order of the loader.
        n_labels: The number of rows before any sampling.
        is_dense: Whether the rows are pixels or tokens.
        is_multilabel: Whether any number of labels may apply to an example.
        unshifted: The results for the inputs as they are.
        uncalibrated_logits: The logits before calibration, if the model is a `Calibrated`.
        shifted: The results under each shift.
    """

    y: Array
    examples: Array
    n_labels: int
    is_dense: bool
    is_multilabel: bool
    unshifted: Scored
    uncalibrated_logits: Array | None
    shifted: Mapping[Any, Scored]

    @property
    def n_examples(self) -> int:
        """The number of examples with a label."""
        return len(self.unshifted.unfamiliarity.scores)

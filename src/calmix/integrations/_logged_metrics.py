"""What both integrations log: the mixing strength, and the validation set's calibration.

The expected calibration error (ECE) and the negative log-likelihood (NLL) are accumulated from the
logits of the framework's own validation pass, so the model does not run again. They are those of
the model as it is, before any calibration.
"""

import copy
import math
from typing import Self

from torch import Tensor

from calmix._utils.errors import CalmixError
from calmix.metrics import Accumulator

STRENGTH_NAME = "mixing_strength"
METRIC_NAMES = ("ece", "nll")

# A batch with more logits than this, as in segmentation, is measured on evenly spaced positions.
# It is a guess at a size that costs little beside the forward pass.
MAX_BATCH_LOGITS = 2**22


class ValidationMetrics:
    """The ECE and the NLL of one validation pass."""

    def __init__(self) -> None:
        self._accumulator: Accumulator | None = None
        self._is_measurable = True

    def update(self, logits: Tensor, y: Tensor) -> None:
        """Add a batch.

        Args:
            logits: (n, K) beside class ids (n,). Or the log-odds of each label, in the shape of
                `y`, whose values are then 0 or 1. Several labels are pooled.
            y: The labels, none of which is to be ignored.
        """
        if not len(y) or not self._is_measurable:
            return
        stride = math.ceil(logits.numel() / MAX_BATCH_LOGITS)
        logits = logits[::stride].double()
        y = y[::stride]
        is_multilabel = y.numel() > len(y)
        if logits.numel() == y.numel():
            logits = logits.flatten()
        if self._accumulator is None:
            self._accumulator = Accumulator(positive=1 if is_multilabel else None)
        try:
            self._accumulator.update(y.flatten(), logits=logits)
        except CalmixError:
            self.give_up()  # Soft labels or NaN logits must not stop a training run.

    def give_up(self) -> None:
        """Note that a batch cannot be measured, so that the rest do not stand for the whole."""
        self._is_measurable = False

    def merge(self, other: Self) -> None:
        """Add the batches that another process has measured."""
        self._is_measurable &= other._is_measurable
        if self._accumulator is None:
            self._accumulator = copy.deepcopy(other._accumulator)
        elif other._accumulator is not None:
            self._accumulator.merge(other._accumulator)

    def compute(self) -> dict[str, float]:
        """Return the metrics by name, or nothing unless every batch could be measured."""
        if self._accumulator is None or not self._is_measurable:
            return {}
        values = self._accumulator.compute()
        return {name: values[name] for name in METRIC_NAMES}

"""Steering the similarity kernel's strength by how much the network memorises."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from calmix._errors import CalmixError, check_count, quote_all
from calmix.mixing._kernel import SKMixup
from calmix.mixing._method import Method, watch_loss

OFF = sys.float_info.min  # a tau_max that mixes no pair, while a memory of embeddings is still kept up
_LOG_RANGE = 8.3
_GAIN = 150.0
_MIXED_SHARE = 0.8


class MixingScheduler:
    """Sets a kernel's `tau_max` after each epoch, as torch's schedulers set a learning rate.

    Mixing pays when a network memorises its rows, and costs when it does not. So `tau_max` starts weak, rises while
    the loss on the mixed training rows is below the validation loss, and falls while it is above. The last fifth of
    the epochs is not mixed, which undoes the underconfidence that mixed targets teach.

    Args:
        method: An `SKMixup`, or a method that wraps one. Its `tau_max` is the most that the scheduler will set.
        epochs: How many epochs the run has.

    >>> scheduler = MixingScheduler(SKMixup(), epochs=20)
    >>> weak = scheduler.tau_max
    >>> scheduler.step(0.9, training_loss=0.3)
    >>> scheduler.tau_max > weak
    True
    """

    def __init__(self, method: Method, *, epochs: int) -> None:
        check_count("epochs", epochs)
        kernel: Any = method
        while not isinstance(kernel, SKMixup):
            if (kernel := getattr(kernel, "mixer", None)) is None:
                raise CalmixError(
                    f"MixingScheduler sets a kernel's tau_max, and {method!r} has none. Give it SKMixup()."
                )
        self._kernel, self._loss = kernel, watch_loss(method)
        highest = math.log(kernel.tau_max)
        self._state = {
            "epochs": epochs,
            "epoch": 0,
            "highest": highest,
            "level": highest - _LOG_RANGE,
            "best": math.inf,
        }
        self._apply()

    @property
    def tau_max(self) -> float:
        """What the kernel now has."""
        return self._kernel.tau_max

    def step(self, validation_loss: float | Tensor, *, training_loss: float | Tensor | None = None) -> None:
        """Call it after each epoch.

        Args:
            validation_loss: The mean loss on held-out rows, unmixed, by the criterion that is trained on.
            training_loss: The epoch's mean loss on the mixed rows. By default it is what the method's steps had; where
                the method only mixes batches, the lowest validation loss so far stands in.
        """
        state, seen = self._state, self._loss.take()
        validation = float(validation_loss)
        training = float(training_loss) if training_loss is not None else state["best"] if seen is None else seen
        if math.isfinite(gap := validation - training):
            level = state["level"] + _GAIN / state["epochs"] * gap
            state["level"] = min(max(level, state["highest"] - _LOG_RANGE), state["highest"])
        state["epoch"], state["best"] = state["epoch"] + 1, min(state["best"], validation)
        self._apply()

    def state_dict(self) -> dict[str, float]:
        """Plain numbers, for a checkpoint at the end of an epoch. The method has a `state_dict` of its own."""
        return dict(self._state)

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        """Restore what `state_dict` returned, and set the kernel by it.

        Args:
            state: What `state_dict` returned.
        """
        if state.keys() != self._state.keys():
            raise CalmixError(f"The state {quote_all(state)} is not a scheduler's. Pass what state_dict() returned.")
        self._state = dict(state)
        self._apply()

    def _apply(self) -> None:
        state = self._state
        self._kernel.tau_max = (
            math.exp(state["level"]) if state["epoch"] < round(_MIXED_SHARE * state["epochs"]) else OFF
        )

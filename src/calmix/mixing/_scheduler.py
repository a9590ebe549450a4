"""Steering the similarity kernel's strength by how much the network memorises."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from calmix._core.errors import CalmixError, check_count, quote_all
from calmix.mixing._kernel import SKMixup
from calmix.mixing._method import Method, watch_loss

_LEAST, _MOST = -6.0, 4.0  # levels: the log of tau_max over the one that the kernel came with
_GAIN, _LEAST_EPOCHS = 250.0, 25  # levels for each nat of gap, over a whole run; a short run would overshoot
_ALLOWANCE = 0.035  # nats for each level: mixed targets raise the training loss even where rows are memorised
STEERED_SHARE, _EASING = 0.8, 10.0  # of the epochs; and the levels given up over the rest


class MixingScheduler:
    """Sets a kernel's `tau_max` after each epoch, as torch's schedulers set a learning rate.

    Mixing pays when a network memorises its rows, and costs when it does not. So `tau_max` starts at a 400th of the
    kernel's own. It rises while the loss on the mixed training rows is below the validation loss, up to 55 times the
    kernel's own, and falls while that loss is well above. Over the last fifth of the epochs it falls ever faster, to
    almost nothing, so that the network ends on clean rows. It is made for a loss in nats, such as cross-entropy.

    Args:
        method: An `SKMixup`, or a method that wraps one. The scheduler changes it in place.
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
        self._state = {"epochs": epochs, "epoch": 0, "base": kernel.tau_max, "level": _LEAST, "best": math.inf}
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
        state, seen, validation = self._state, self._loss.take(), _number(validation_loss)
        training = seen if training_loss is None else _number(training_loss)
        gap = validation - (state["best"] if training is None else training - _ALLOWANCE * (state["level"] - _LEAST))
        state["epoch"], state["best"] = state["epoch"] + 1, min(state["best"], validation)
        if math.isfinite(gap) and not self._eased():
            level = state["level"] + gap * _GAIN / max(state["epochs"], _LEAST_EPOCHS)
            state["level"] = min(max(level, _LEAST), _MOST)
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

    def _eased(self) -> float:
        """How far into the last fifth the coming epoch ends, from 0 to 1."""
        epoch, epochs = self._state["epoch"], self._state["epochs"]
        steered = round(STEERED_SHARE * epochs)
        return min(max((epoch + 1 - steered) / max(1, epochs - steered), 0), 1)

    def _apply(self) -> None:
        self._kernel.tau_max = self._state["base"] * math.exp(self._state["level"] - _EASING * self._eased() ** 2)


def _number(loss: float | Tensor) -> float:
    return float(loss.detach() if isinstance(loss, Tensor) else loss)

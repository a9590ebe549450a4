"""A `MixingScheduler` as a framework's hooks need it: by progress, and with tensors for its state.

SK Mixup (Similarity Kernel Mixup) trains on blends of pairs of examples. Its strength is how far it
blends them, from 0 (not at all) to 1, and a `MixingScheduler` raises it while the model overfits.
Progress is the fraction of the run that is done, from 0 to 1.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from calmix.integrations._processes import mean_over_processes
from calmix.mixing import Method, MixingScheduler, SKMixup
from calmix.mixing._method import innermost

# These entries of the scheduler's state count epochs. A checkpoint has them as fractions of the run
# that saved it, whose length is under `LENGTH_KEY`. Without that, the length is taken as unchanged.
EPOCH_KEYS = ("epoch", "stride")
LENGTH_KEY = "length"


class AdaptiveMixing:
    """The scheduler of one run.

    Args:
        method: An `SKMixup`, or a method that wraps one.
        epochs: The length of the run.
        state: What `state_dict` returned, also in a run of another length; or empty for a new run.
    """

    def __init__(self, method: Method, epochs: float, state: Mapping[str, Tensor]) -> None:
        self._epochs = epochs
        self._scheduler = MixingScheduler(method, epochs=epochs)
        self._was_just_loaded = bool(state)
        if state:
            numbers = {key: value.item() for key, value in state.items()}
            saved_epochs = numbers.pop(LENGTH_KEY, epochs)
            for key in numbers.keys() & EPOCH_KEYS:
                numbers[key] *= saved_epochs
            self._scheduler.load_state_dict(numbers)

    @property
    def strength(self) -> float:
        """The present mixing strength."""
        return self._scheduler.strength

    def before_step(self, progress: float) -> None:
        """Fade the strength, so that a run ends unmixed however seldom it is validated."""
        if self._was_just_loaded:
            self._was_just_loaded = False
            self._rewind_to(progress)
        self._scheduler.fade(progress)

    def pause(self) -> None:
        """Stop mixing until the next call of `before_step`."""
        self._scheduler.fade(1.0)

    def after_validation(self, loss: float, progress: float, n_processes: int) -> None:
        """Update the mixing strength by the validation loss.

        The losses are averaged over the processes, so that all of them get the same strength.
        """
        self._rewind_to(progress)
        state = self._scheduler.state_dict()
        training_loss = None
        if state["steps"]:
            training_loss = mean_over_processes(state["total"] / state["steps"], n_processes)
        validation_loss = mean_over_processes(loss, n_processes)
        self._scheduler.step(validation_loss, training_loss=training_loss, progress=progress)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the scheduler's state, as tensors for a checkpoint."""
        numbers = self._scheduler.state_dict()
        for key in EPOCH_KEYS:
            numbers[key] /= self._epochs
        numbers[LENGTH_KEY] = self._epochs
        return {
            key: torch.tensor(number, dtype=torch.float64, device="cpu")
            for key, number in numbers.items()
        }

    def _rewind_to(self, progress: float) -> None:
        """Move the scheduler back if it is ahead, as after resuming with another length."""
        state = self._scheduler.state_dict()
        state["epoch"] = min(state["epoch"], progress * self._epochs)
        self._scheduler.load_state_dict(state)


def uses_sk_mixup(method: Method) -> bool:
    """Tell whether the method is `SKMixup` or wraps it, so that its strength can be adapted."""
    return isinstance(innermost(method), SKMixup)

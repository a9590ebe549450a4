"""What the Lightning callback and the Hugging Face trainer both do during a training run.

Each holds a `Run`, and calls `begin`, then `before_step`, `after_step` and `after_validation`, and
at last `finish`. The `Run` drives adaptive mixing and `BestModel`. It gives their state, and the
embeddings that a method with `space="memory"` stores, as tensors for the framework's checkpoints.

A stream is a training set without a length. Its length is known once it has been read to the end,
and adaptive mixing waits until then: a model cannot overfit examples that it sees only once.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.files import add_prefix, strip_prefix
from calmix._utils.notes import warn
from calmix.integrations._adaptive import AdaptiveMixing, uses_sk_mixup
from calmix.integrations._logged_metrics import STRENGTH_NAME
from calmix.mixing import Method
from calmix.mixing._scheduler import is_long_enough_to_mix
from calmix.nn import BestModel

MAX_STEPS = 10**9  # the most that `BestModel` accepts
STREAM_LENGTH_KEY = "stream_length"  # in batches

RESUME_REMEDY = (
    "Resume from another checkpoint, or load this one's weights into the model and start a new run."
)


@dataclass(frozen=True, kw_only=True)
class RunLength:
    """The limits on a run, which ends at whichever comes first. One that is not set is inf.

    Args:
        max_epochs: The limit on passes over the training set.
        max_steps: The limit on optimizer steps.
        batches_per_step: How many batches' gradients are accumulated.
        batches_per_epoch: The length of the training loader; inf for a stream.
    """

    max_epochs: float = math.inf
    max_steps: float
    batches_per_step: int
    batches_per_epoch: float

    @property
    def is_known(self) -> bool:
        """Whether the length of an epoch is known."""
        return math.isfinite(self.batches_per_epoch)

    @property
    def epochs(self) -> float:
        """The number of epochs. A stream counts as one until its length is known."""
        if not self.is_known:
            return 1.0
        return min(self.max_epochs, self.max_steps / self._steps_per_epoch)

    @property
    def steps(self) -> int:
        """The number of optimizer steps, or a bound on it while a stream's length is unknown."""
        steps = min(self.max_steps, MAX_STEPS)
        if self.is_known:
            steps = min(steps, self.max_epochs * self._steps_per_epoch)
        return int(steps)

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(self.batches_per_epoch / self.batches_per_step)

    def progress(self, steps: int, epochs: int = 0, batches: int = 0) -> float:
        """Return the fraction that is done after `steps`, or after `epochs` and some `batches`."""
        epochs_done = epochs + min(batches / self.batches_per_epoch, 1)
        return min(max(steps / self.max_steps, epochs_done / self.max_epochs), 1)


class Run:
    """Adaptive mixing and the best weights of a run, which a framework's hooks drive.

    Progress is the fraction of the run that is done, from 0 to 1.

    Args:
        method: The mixing method. A caller that replaces it between runs must also set
            `is_adaptive`.
        keep_best: Whether to end with the best weights.

    Attributes:
        is_adaptive: Whether the next run gets a scheduler, which only SK Mixup can have.
        length: The length of the present run.
        has_new_steps: Whether the model has been trained since the start or the last validation.
    """

    length: RunLength

    def __init__(self, method: Method, keep_best: bool) -> None:
        if not isinstance(method, Method):
            raise CalmixError(
                f"The method must be one of calmix.mixing, such as SKMixup(), not {method!r}."
            )
        if not isinstance(keep_best, bool):
            raise CalmixError(f"keep_best must be True or False, not {keep_best!r}.")
        self.method = method
        self.keep_best = keep_best
        self.is_adaptive = uses_sk_mixup(method)
        self.has_new_steps = False
        self._mixing: AdaptiveMixing | None = None
        self._best: BestModel | None = None
        self._n_processes = 1
        self._stream_length: int | None = None
        # The frameworks read a checkpoint before training starts, so it waits here for `begin`.
        self._loaded_state: dict[str, Tensor] | None = None
        self._warn_if_not_adapted = True

    @property
    def needs_validation(self) -> bool:
        """Whether anything depends on the validation set."""
        return self.is_adaptive or self.keep_best

    def values_to_log(self) -> dict[str, float]:
        """Return the latest step's mixing strength by its name in a log, if it is adapted."""
        return {} if self._mixing is None else {STRENGTH_NAME: self._mixing.strength}

    def begin(self, model: nn.Module, length: RunLength, n_processes: int, resumed: bool) -> None:
        """Start a run afresh, or continue from the loaded or the present state if `resumed`."""
        state = self.state_dict() if resumed else {}
        self._loaded_state = None
        if resumed and self.is_adaptive and not strip_prefix("scheduler", state):
            raise CalmixError(
                "The checkpoint does not hold the state of adaptive mixing, so the run cannot "
                f"continue as it was. {RESUME_REMEDY}"
            )
        self._stream_length = None
        if not length.is_known and STREAM_LENGTH_KEY in state:
            self._stream_length = int(state[STREAM_LENGTH_KEY])
            length = replace(length, batches_per_epoch=self._stream_length)
        self.length = length
        self._model = model
        self._n_processes = n_processes
        self.has_new_steps = False
        is_too_short_to_mix = length.is_known and not is_long_enough_to_mix(length.epochs)
        self._warn_if_not_adapted = not resumed and not is_too_short_to_mix
        self._build(state)

    def end_stream(self, n_batches: int) -> None:
        """Plan the run anew if a stream has ended for the first time, after `n_batches`."""
        if self.length.is_known or not n_batches:
            return
        self._stream_length = n_batches
        self.length = replace(self.length, batches_per_epoch=n_batches)
        self._build(self.state_dict())

    def before_step(self, progress: float) -> None:
        """Set the mixing strength for the coming step."""
        self.has_new_steps = True
        if self._mixing is None:
            return
        if self.length.is_known:
            self._mixing.before_step(progress)
        else:
            self._mixing.pause()
        if self._warn_if_not_adapted and progress > 0.5:
            self._warn_if_not_adapted = False
            warn(f"Half the run has passed without mixing, because {self._why_not_adapted()}")

    def after_step(self) -> None:
        """Update the average of the weights. Call it after each optimizer step."""
        if self._best is not None:
            self._best.update()

    def after_validation(self, loss: float, progress: float) -> None:
        """Update the mixing strength by the validation loss."""
        self.has_new_steps = False
        if self._mixing is not None and self.length.is_known:
            self._warn_if_not_adapted = False
            self._mixing.after_validation(loss, progress, self._n_processes)

    def keep_if_best(self, score: Callable[[], float]) -> None:
        """Score the average of the weights. `score` must give every process the same loss."""
        if self._best is not None:
            self._best.validate_by(score)

    def finish(self) -> None:
        """Load the best weights into the model, if they are being kept."""
        if self._best is not None:
            self._best.restore()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state for a checkpoint; or until the next `begin`, the one that was loaded."""
        if self._loaded_state is not None:
            return self._loaded_state
        state = add_prefix("method", self.method.state_dict())
        if self._mixing is not None:
            state |= add_prefix("scheduler", self._mixing.state_dict())
        if self._best is not None:
            state |= add_prefix("best", self._best.state_dict())
        if self._stream_length is not None:
            state[STREAM_LENGTH_KEY] = torch.tensor(self._stream_length, device="cpu")
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Keep a checkpoint's state for the next `begin`."""
        self._loaded_state = dict(state)

    def _build(self, state: Mapping[str, Tensor]) -> None:
        """Build the scheduler and the `BestModel` for the run's length, from a state or afresh."""
        self._mixing = None
        if self.is_adaptive:
            scheduler_state = strip_prefix("scheduler", state)
            self._mixing = AdaptiveMixing(self.method, self.length.epochs, scheduler_state)
        # In a new run the state is empty, and loading that clears any stored embeddings.
        self.method.load_state_dict(strip_prefix("method", state))

        self._best = None
        if self.keep_best:
            self._best = BestModel(self._model, steps=self.length.steps)
            best_state = strip_prefix("best", state)
            if best_state:
                self._best.load_state_dict(best_state)

    def _why_not_adapted(self) -> str:
        if self.length.is_known:
            return "adaptive mixing starts only after the first validation. Validate more often."
        return (
            "the training set has no length and has not ended, so no example is known to repeat. "
            "If the examples do repeat, let the data set end after each pass over them."
        )

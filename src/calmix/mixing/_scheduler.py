"""Adaptive mixing: set the strength of SK Mixup by how much the network overfits.

The method is calmix's own; docs/kernel.md gives the results. Mixing helps a network that overfits
and hurts one that does not, so the scheduler compares the validation loss with the training loss
and keeps one number, the mixing strength, from 0 (no mixing) to 1. A run has four phases:

1. Detection. The strength is 0, unless a sign of overfitting or of wrong labels sets it to 1.
2. Feedback. It rises while the gap between the losses is above a target, and falls while below.
3. Fade-out. It falls linearly to 0.
4. The last steps are unmixed.

Overfitting does not prove that mixing will help, so there are two safeguards. Mixing never starts
with few epochs left, because a network needs many to gain from it. And after a detection it is on
trial: unless the validation loss soon improves clearly, it pauses until that loss does.

SK Mixup (Similarity Kernel Mixup) mixes more with a larger `tau_max`, and reaches more distant
pairs with a larger `tau_std`. The strength scales both. The scheduler never writes to the method's
settings: `SKMixup` asks for both values whenever it draws, and reports each step's training loss.

The constants were designed together, on the design tasks of benchmarks/regimes.py.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, distributed

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix._utils.validation import check_positive
from calmix.mixing._kernel import KernelSettings, SKMixup
from calmix.mixing._method import Method, innermost

# Where the phases begin and end, as fractions of the run.
DETECTION_END = 0.2
FULL_STRENGTH_END = 0.35  # after a detection, feedback waits until here
FADE_START = 0.7
FADE_END = 0.95
PROGRESS_TOLERANCE = 1e-6  # allows for rounding in the caller's `progress`

# Mixing starts only if this many epochs are left. It harmed fine-tunes of 5 to 20 epochs.
MIN_EPOCHS_LEFT = 20

# A trial lasts this fraction of the run. The validation loss may still be falling when it starts,
# so its first half only sets a reference. In the second, the loss must fall by this gap, or 14%.
# Where it did not, as in a head on pretrained embeddings, longer mixing did harm. Mixing can also
# hide real progress, which then shows within an epoch or two of the pause.
TRIAL_LENGTH = 0.15
TRIAL_GAP = 0.15

# A gap is the difference between two losses over their mean: see `_relative_gap`.
OVERFITTING_GAP = 0.3  # a validation loss that is 35% above the training loss
LABEL_NOISE_GAP = 0.1  # a training loss that is 10% above an earlier validation loss

# The gap that feedback aims at. It falls as the strength rises, because mixed examples have a
# higher training loss whether or not the network overfits.
TARGET_GAP_UNMIXED = 0.2
TARGET_GAP_AT_FULL_STRENGTH = -0.4

# Over a fraction f of the run, the strength changes by FEEDBACK_GAIN · f · (gap − target).
FEEDBACK_GAIN = 20.0
MAX_FEEDBACK_ERROR = 0.3  # so going from 0 to 1 takes at least 1 / (20 · 0.3), a sixth of the run

# At strength s, tau_max is multiplied by 20 · s⁵, and tau_std by 4^(s³). The kernel thus widens
# only near full strength, where rare and distant examples are mixed too.
TAU_MAX_FACTOR = 20
TAU_MAX_POWER = 5
TAU_STD_FACTOR = 4
TAU_STD_POWER = 3
MIN_STRENGTH = 0.01  # this multiplies tau_max by 2e-9, so any lower strength counts as 0

# The key under which each field of `SchedulerState` is saved. Users' checkpoints have these keys.
SAVED_KEYS = {
    "epoch": "epoch",
    "epochs_per_step": "stride",
    "strength": "strength",
    "feedback_start": "held",
    "best_validation_loss": "best",
    "base_tau_max": "base",
    "base_tau_std": "width",
    "training_loss_sum": "total",
    "training_steps": "steps",
    "trial_reference": "trial_reference",
    "trial_end": "trial_end",
}

# The keys that older releases saved, which can still be loaded.
FORMAT_3_KEYS = set(SAVED_KEYS.values()) - {"trial_reference", "trial_end"}
FORMAT_2_KEYS = {"epochs", "epoch", "base", "level", "best"}


@dataclass(kw_only=True)
class SchedulerState:
    """Everything that a scheduler needs to continue a run.

    Args:
        base_tau_max: The method's `tau_max` when the run began, which the strength scales.
        base_tau_std: The method's `tau_std` when the run began.
        epoch: How many epochs are done. It is fractional if `step` is given `progress`.
        epochs_per_step: How many epochs lay between the last two calls of `step`.
        strength: The mixing strength before the fade-out, from 0 to 1.
        feedback_start: The fraction of the run from which feedback changes the strength.
        best_validation_loss: The lowest validation loss so far.
        training_loss_sum: The sum of the training losses since the last `step`. It stays on the
            model's device, so that no training step waits for a GPU.
        training_steps: How many losses that sum has.
        trial_reference: The lowest validation loss until halfway through the trial, or infinity
            before a detection.
        trial_end: The fraction of the run from which the trial is judged, or infinity before a
            detection and once the trial is passed.
    """

    base_tau_max: float
    base_tau_std: float
    epoch: float = 0.0
    epochs_per_step: float = 1.0
    strength: float = 0.0
    feedback_start: float = DETECTION_END
    best_validation_loss: float = math.inf
    training_loss_sum: float | Tensor = 0.0
    training_steps: int = 0
    trial_reference: float = math.inf
    trial_end: float = math.inf


class MixingScheduler:
    """A schedule for the strength of SK Mixup, used like torch's learning rate schedulers.

    A run starts unmixed. In its first fifth, a sign of overfitting or of wrong labels sets the full
    strength at once, because a network does not unlearn what it has overfitted. If the validation
    loss does not then improve clearly, mixing pauses until it does. Otherwise the strength rises
    while the training loss is well below the validation loss, and falls while it is not. From 70%
    of the run it fades, and the last 5% is unmixed. Only the ratio of the losses counts.

    Mixing never starts with fewer than 20 epochs left. A run of up to 20 epochs, such as most
    fine-tunes, is therefore exactly a plain run.

    At strength s, from 0 to 1, the method mixes with 20 · s⁵ times the `tau_max`, and 4^(s³) times
    the `tau_std`, that it had when the scheduler was built. Its own settings are left as they are.

    Args:
        method: An `SKMixup`, or a method that wraps one. It follows this scheduler until another
            is built for it.
        epochs: How many epochs the run has, that is, passes over the training set.

    The attribute `strength` is the mixing strength now in use. At 0, a step is a plain step.

    >>> method = SKMixup()
    >>> scheduler = MixingScheduler(method, epochs=50)
    >>> scheduler.tau_max < 1e-6
    True
    >>> scheduler.step(0.9, training_loss=0.3)
    >>> scheduler.tau_max, method.tau_max
    (20.0, 1.0)
    """

    def __init__(self, method: Method, *, epochs: float) -> None:
        check_positive("epochs", epochs)
        mixer = innermost(method)
        if not isinstance(mixer, SKMixup):
            raise CalmixError(
                f"MixingScheduler adapts the strength of SK Mixup, and cannot adapt {method!r}. "
                "Give it SKMixup()."
            )
        self._epochs = epochs
        self.strength = 0.0
        self._state = SchedulerState(base_tau_max=mixer.tau_max, base_tau_std=mixer.tau_std)
        self._fade_until_next_step()
        mixer.follow_schedule(self)

    @property
    def is_active(self) -> bool:
        """Whether the method must compute embeddings and draw weights in the coming steps."""
        if self.strength > 0:
            return True
        # Another process may be mixing, and its extra forward pass waits for this process's.
        is_distributed = distributed.is_available() and distributed.is_initialized()
        could_mix = is_long_enough_to_mix(self._epochs)
        return is_distributed and could_mix and distributed.get_world_size() > 1

    @property
    def kernel_settings(self) -> KernelSettings:
        """The `tau_max` and `tau_std` for the present strength."""
        strength = max(self.strength, MIN_STRENGTH)  # tau_max must be positive
        return KernelSettings(
            tau_max=self._state.base_tau_max * TAU_MAX_FACTOR * strength**TAU_MAX_POWER,
            tau_std=self._state.base_tau_std * TAU_STD_FACTOR ** (strength**TAU_STD_POWER),
        )

    @property
    def tau_max(self) -> float:
        """The `tau_max` with which the method now mixes."""
        return self.kernel_settings.tau_max

    def step(
        self,
        validation_loss: float | Tensor,
        *,
        training_loss: float | Tensor | None = None,
        progress: float | None = None,
    ) -> None:
        """Update the mixing strength. Call it after each validation.

        Args:
            validation_loss: The mean loss on the validation set, unmixed, by the criterion that
                the model is trained on.
            training_loss: The mean loss on the mixed examples since the last call. By default it
                is the mean over the method's own steps. In a regression, or where the method only
                mixes batches, the lowest validation loss so far stands in for it.
            progress: The fraction of the run that is done, from 0 to 1. Without it, each call
                counts as one epoch.
        """
        state = self._state
        epoch = state.epoch + 1 if progress is None else float(progress) * self._epochs
        start = state.epoch / self._epochs
        end = epoch / self._epochs
        self._check_progress(start, end)

        training = self._take_mean_training_loss()
        if training_loss is not None:
            training = _as_float(training_loss)
        validation = _as_float(validation_loss)
        self._update_strength(validation, training, start, end)

        state.best_validation_loss = min(state.best_validation_loss, validation)
        if epoch != state.epoch:
            state.epochs_per_step = epoch - state.epoch
        state.epoch = epoch
        self._fade_until_next_step()

    def state_dict(self) -> dict[str, float]:
        """Return the state as plain numbers. The method has a `state_dict` of its own."""
        saved = {key: getattr(self._state, field) for field, key in SAVED_KEYS.items()}
        saved["total"] = float(self._state.training_loss_sum)
        return saved

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        """Continue from a saved state, also one that an earlier release saved.

        Args:
            state: What `state_dict` returned.
        """
        if state.keys() == FORMAT_2_KEYS:
            state = self.state_dict() | _convert_format_2(state)
        elif state.keys() == FORMAT_3_KEYS:
            state = {**state, "trial_reference": math.inf, "trial_end": math.inf}
        if state.keys() != set(SAVED_KEYS.values()):
            raise CalmixError(
                f"The state {quote_all(state)} is not a scheduler's. "
                "Pass what state_dict() returned."
            )
        values = {field: state[key] for field, key in SAVED_KEYS.items()}
        training_steps = int(values.pop("training_steps"))
        self._state = SchedulerState(**values, training_steps=training_steps)
        self._fade_until_next_step()

    def record_training_loss(self, loss: Tensor) -> None:
        """Add one step's loss to the mean training loss. `SKMixup` calls it."""
        self._state.training_loss_sum = self._state.training_loss_sum + loss.detach()
        self._state.training_steps += 1

    def fade(self, progress: float) -> None:
        """Set `strength` for a fraction of the run. The integrations call it at every step."""
        remaining = _clip((FADE_END - progress) / (FADE_END - FADE_START), 0, 1)
        strength = self._state.strength * remaining
        self.strength = strength if strength > MIN_STRENGTH else 0.0

    def _fade_until_next_step(self) -> None:
        """Fade to the middle of the coming interval, assuming that it is as long as the last."""
        middle = self._state.epoch + self._state.epochs_per_step / 2
        self.fade(middle / self._epochs)

    def _check_progress(self, start: float, end: float) -> None:
        if not start - PROGRESS_TOLERANCE <= end <= 1 + PROGRESS_TOLERANCE:
            raise CalmixError(
                f"The scheduler is at {start:.0%} of its {self._epochs:g} epochs, and cannot step "
                f"to {end:.0%}. Step once an epoch, or pass progress=, the fraction of the run "
                "that is done. A new run needs a new scheduler."
            )

    def _take_mean_training_loss(self) -> float | None:
        """Return the mean of the recorded losses, or None if there are none, and clear them."""
        state = self._state
        mean = None
        if state.training_steps:
            mean = float(state.training_loss_sum) / state.training_steps
        state.training_loss_sum = 0.0
        state.training_steps = 0
        return mean

    def _update_strength(
        self, validation: float, training: float | None, start: float, end: float
    ) -> None:
        """Update the strength by the losses between the fractions `start` and `end` of the run."""
        state = self._state
        epochs_left = (1 - end + PROGRESS_TOLERANCE) * self._epochs
        if state.strength == 0 and epochs_left < MIN_EPOCHS_LEFT:
            return
        lowest = min(state.best_validation_loss, validation)
        if training is None:
            # Then the only sign of overfitting is a validation loss that climbs from its lowest.
            self._apply_feedback(_relative_gap(validation, lowest) - OVERFITTING_GAP, start, end)
            return

        trial_left = state.trial_end - end
        if TRIAL_LENGTH / 2 - PROGRESS_TOLERANCE <= trial_left < math.inf:
            state.trial_reference = lowest
        elif trial_left <= PROGRESS_TOLERANCE:
            if _relative_gap(state.trial_reference, lowest) < TRIAL_GAP:
                state.strength = 0.0
                return
            state.strength = 1.0
            state.trial_end = math.inf

        has_had_trial = math.isfinite(state.trial_reference)
        can_detect = end <= DETECTION_END + PROGRESS_TOLERANCE and not has_had_trial
        if can_detect and _needs_full_strength(validation, training, state.best_validation_loss):
            self._start_trial(lowest, end)
        target_range = TARGET_GAP_AT_FULL_STRENGTH - TARGET_GAP_UNMIXED
        target_gap = TARGET_GAP_UNMIXED + target_range * state.strength
        self._apply_feedback(_relative_gap(validation, training) - target_gap, start, end)

    def _start_trial(self, lowest_loss: float, progress: float) -> None:
        """Mix at full strength, and remember the validation loss that mixing must improve on."""
        state = self._state
        state.strength = 1.0
        state.feedback_start = FULL_STRENGTH_END
        state.trial_reference = lowest_loss
        state.trial_end = progress + TRIAL_LENGTH

    def _apply_feedback(self, error: float, start: float, end: float) -> None:
        """Move the strength by `error`, the gap minus its target, over the feedback phase only."""
        if math.isnan(error):  # a loss was not finite
            return
        state = self._state
        duration = max(min(end, FADE_START) - max(start, state.feedback_start), 0)
        error = _clip(error, -MAX_FEEDBACK_ERROR, MAX_FEEDBACK_ERROR)
        state.strength = _clip(state.strength + FEEDBACK_GAIN * duration * error, 0, 1)


def is_long_enough_to_mix(epochs: float) -> bool:
    """Tell whether a scheduler could ever start mixing in a run of this many epochs."""
    return epochs > MIN_EPOCHS_LEFT


def _needs_full_strength(validation: float, training: float, earlier_best: float) -> bool:
    """Tell whether the losses early in a run show overfitting or wrong labels.

    The validation loss is noisy at that stage, so both signs use its lowest value so far.
    """
    overfits = _relative_gap(min(earlier_best, validation), training) > OVERFITTING_GAP
    # The training loss is a mean over the epoch, so it lags behind the latest validation loss.
    # No lag explains a training loss above an earlier validation loss.
    has_wrong_labels = _relative_gap(training, earlier_best) > LABEL_NOISE_GAP
    return overfits or has_wrong_labels


def _relative_gap(first: float, second: float) -> float:
    """Return `first` minus `second`, over their mean size. It is NaN if either is not finite."""
    total_size = abs(first) + abs(second)
    if total_size == 0:
        return 0.0
    return 2 * (first - second) / total_size


def _convert_format_2(state: Mapping[str, float]) -> dict[str, float]:
    """Return what carries over from format 2, whose "level" is log(tau_max / base)."""
    strength = (math.exp(state["level"]) / TAU_MAX_FACTOR) ** (1 / TAU_MAX_POWER)
    return {
        "epoch": state["epoch"],
        "base": state["base"],
        "best": state["best"],
        "strength": min(strength, 1),
    }


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _as_float(loss: float | Tensor) -> float:
    return float(loss.detach() if isinstance(loss, Tensor) else loss)

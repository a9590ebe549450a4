"""Keep a moving average of a network's weights, as it was at the best epoch of a run.

Two ideas make this better than ordinary early stopping:

- An exponential moving average of the weights is less noisy than the weights of any one step
  (Izmailov et al. 2018, https://arxiv.org/abs/1803.05407).
- An epoch is judged by its validation loss after temperature scaling (Berta et al. 2025,
  https://arxiv.org/abs/2501.19195). The raw loss rises as soon as a network grows overconfident,
  although calibration will correct that, and the network may still be improving otherwise.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.files import add_prefix, strip_prefix
from calmix._utils.validation import check_count
from calmix.mixing._batch import Output
from calmix.mixing._labels import Criterion
from calmix.mixing._tensors import at_least_float32
from calmix.nn._collect import collect
from calmix.nn._validation import selection_loss, validation_loss

# The average looks back over about this fraction of the run...
WINDOW_OF_RUN = 0.05
# ...but over no more than this fraction of the steps so far, so that it forgets the first weights.
# On the design tasks of benchmarks/regimes.py, this pair beat (0.15, 0.25) and (0.3, 0.5).
WINDOW_OF_STEPS_DONE = 0.1


class BestModel:
    """A moving average of a network's weights, and a copy of it from the best epoch.

    After each epoch, `validate` scores the average by its validation loss after temperature
    scaling. `restore` loads the best average into the model. It does not calibrate the model: use
    `Calibrated` for that.

    It stores two copies of the trainable parameters and the buffers: the average on the model's
    device, and the best on the CPU. Frozen parameters are not copied.

    Args:
        model: The network.
        steps: How many optimizer steps the run has, which sets how far the average looks back.

    >>> model = torch.nn.Linear(2, 2)
    >>> best = BestModel(model, steps=10)
    >>> best.update()  # after each optimizer step
    >>> loss = best.validate([(torch.randn(8, 2), torch.arange(8) % 2)])  # after each epoch
    >>> best.restore()  # at the end
    """

    def __init__(self, model: nn.Module, *, steps: int) -> None:
        if not isinstance(model, nn.Module):
            raise CalmixError(f"BestModel needs an nn.Module, not a {type(model).__name__}.")
        check_count("steps", steps)
        self.model = model
        self._steps = steps
        self._steps_done = 0
        self._average: dict[str, Tensor] = {}
        self._best: dict[str, Tensor] = {}
        self._best_loss = math.inf

    @torch.no_grad()
    def update(self) -> None:
        """Move the average toward the model's weights. Call it after each optimizer step."""
        self._steps_done += 1
        window = min(WINDOW_OF_RUN * self._steps, WINDOW_OF_STEPS_DONE * self._steps_done)
        averages = []
        latest = []
        for name, tensor in self._trained_tensors().items():
            if name not in self._average or not tensor.is_floating_point():
                self._start_average(name, tensor)
                continue
            self._average[name] = self._average[name].to(tensor.device)
            averages.append(self._average[name])
            latest.append(at_least_float32(tensor))
        if averages:
            move_averages = get_ema_multi_avg_fn(decay=1 - 1 / max(window, 1))
            move_averages(averages, latest, self._steps_done)

    def validate(
        self,
        loader: Iterable[Any],
        criterion: Criterion | None = None,
        *,
        target: str | int = "labels",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
        output: Output | None = None,
    ) -> float:
        """Score the average on the validation set, and remember it if it is the best so far.

        Args:
            loader: The validation set, as for `collect`. It is read twice.
            criterion: The loss that the model is trained on. Class ids default to cross-entropy,
                and float targets need one, such as `F.mse_loss`.
            target: The key of the labels in a dict, or their position in a tuple.
            ignore_index: The class id of the examples or positions to leave out.
            class_dim: The axis of the logits that has the classes.
            output: A function from the model's output to its logits, for a dict or a tuple.

        Returns:
            The validation loss of the model as it is, with no average and no temperature. This is
            the loss that `MixingScheduler.step` takes.
        """

        def predict() -> tuple[Tensor, Tensor]:
            return collect(
                self.model,
                loader,
                target=target,
                ignore_index=ignore_index,
                class_dim=class_dim,
                output=output,
                verbose=False,
            )

        outputs, y = predict()
        loss = validation_loss(outputs, y, criterion)
        self.validate_by(lambda: selection_loss(*predict(), criterion))
        return loss

    def validate_by(self, score: Callable[[], float]) -> None:
        """Do what `validate` does, for a loop that computes a validation loss of its own.

        Args:
            score: Returns the model's loss. It is called with the average loaded into the model.
        """
        with self._average_loaded():
            loss = score()
            if loss < self._best_loss:
                self._best_loss = loss
                self._best = _copy_to_cpu(self._trained_tensors())

    def restore(self) -> None:
        """Load the best weights into the model. Call it at the end of the run."""
        if not self._best:
            raise CalmixError(
                "BestModel has no weights to restore. Call validate after each epoch, and check "
                "that the validation loss is finite."
            )
        self._load(self._best)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the average, the best weights and the counters, for a checkpoint."""
        counters = {
            "steps_done": torch.tensor(self._steps_done, device="cpu"),
            "best_loss": torch.tensor(self._best_loss, dtype=torch.float64, device="cpu"),
        }
        return counters | add_prefix("average", self._average) | add_prefix("best", self._best)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from a saved state.

        Args:
            state: What `state_dict` returned.
        """
        average = strip_prefix("average", state)
        best = strip_prefix("best", state)
        unknown_names = (average.keys() | best.keys()) - self._all_tensors().keys()
        if unknown_names or not {"steps_done", "best_loss"} <= state.keys():
            raise CalmixError(
                "This is not the state of a BestModel for this model. Pass what state_dict() "
                "returned."
            )
        self._steps_done = int(state["steps_done"])
        self._best_loss = float(state["best_loss"])
        self._average = {name: tensor.clone() for name, tensor in average.items()}
        self._best = _copy_to_cpu(best)

    def _all_tensors(self) -> dict[str, Tensor]:
        """Return the model's own parameters and saved buffers, and not copies of them."""
        state = self.model.state_dict(keep_vars=True)
        return {name: value for name, value in state.items() if isinstance(value, Tensor)}

    def _trained_tensors(self) -> dict[str, Tensor]:
        """Return the buffers, and the parameters that are being trained or have been."""
        return {
            name: tensor
            for name, tensor in self._all_tensors().items()
            if tensor.requires_grad or name in self._average or not isinstance(tensor, nn.Parameter)
        }

    def _start_average(self, name: str, tensor: Tensor) -> None:
        """Set a tensor's average to its value. Half precision would round small updates away."""
        value = at_least_float32(tensor) if tensor.is_floating_point() else tensor
        self._average[name] = value.detach().clone(memory_format=torch.preserve_format)
        if self._best and name not in self._best:
            # The layer was frozen at the best epoch, and has taken only one step since.
            self._best |= _copy_to_cpu({name: tensor})

    @contextmanager
    def _average_loaded(self) -> Iterator[None]:
        """Give the model the averaged weights during the block."""
        own_weights = _copy_to_cpu(self._trained_tensors())
        try:
            self._load(self._average)
            yield
        finally:
            self._load(own_weights)

    @torch.no_grad()
    def _load(self, weights: Mapping[str, Tensor]) -> None:
        """Copy the weights into the model's tensors, so that its optimizer still holds those."""
        tensors = self._all_tensors()
        for name, value in weights.items():
            tensors[name].copy_(value)
        torch.clear_autocast_cache()  # Autocast would go on using its casts of the old weights.


def _copy_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}

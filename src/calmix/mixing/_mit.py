"""Mixup inference in training, or MIT (Wang et al. 2023), which mixes inputs but not targets.

Each pair (a, b) is mixed twice, with a high weight and a low one. If the network were linear, each
output would be w · f(a) + (1 − w) · f(b). These two equations are solved for f(a) and f(b), which
are trained on the unmixed targets of a and b. In shapes, B is the batch size.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_positive
from calmix.mixing._batch import Batch, Model, call_model
from calmix.mixing._beta import sample_beta
from calmix.mixing._hooks import as_module
from calmix.mixing._layers import MODEL_INPUT, LayerHooks, Transform, as_layer_names
from calmix.mixing._method import Method, ModuleT, Step
from calmix.mixing._mix import Mix
from calmix.mixing._tensors import (
    at_least_float32,
    broadcastable,
    check_floats,
    concatenate_batches,
    map_tensors,
)

# How many pairs of weights are drawn in search of one whose difference is at least the margin.
REJECTION_TRIES = 32
# Solving divides by the difference between the two weights, which is at least the margin.
MIN_MARGIN = 0.01


@dataclass(kw_only=True)
class MIT(Method):
    """A method that mixes each pair twice, and solves the two outputs for the unmixed ones.

    The two weights lie on either side of ½ and differ by at least `margin`. With no `layers` this
    is MIT-L, which solves at the output. With `layers`, named as in `ManifoldMixup` or "auto", it
    is MIT-A: it also solves after each of them, and mixes again with new weights. Both mixes share
    BatchNorm's statistics. A layer that runs several times is mixed only the first time.

    Args:
        alpha: The weights are drawn from Beta(alpha, alpha).
        margin: The least difference between a pair's two weights.
        layers: The layers after which to solve and mix again.
    """

    name = "mit"
    alpha: float = 1.0
    margin: float = 0.5
    layers: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        check_positive("alpha", self.alpha)
        if not isinstance(self.margin, numbers.Real) or not MIN_MARGIN <= self.margin <= 1:
            raise CalmixError(
                f"margin must be from {MIN_MARGIN} to 1, not {self.margin!r}: the solution divides "
                "by it."
            )
        self.layers = as_layer_names(self.layers)
        if not isinstance(self.layers, str) and MODEL_INPUT in self.layers:
            raise CalmixError('MIT always mixes the input. Leave "input" out of layers.')
        self._hooks: LayerHooks = LayerHooks(self.layers)

    def attach(self, model: ModuleT) -> ModuleT:
        self._hooks.attach(model)
        return model

    def detach(self) -> None:
        self._hooks.detach()

    def _step(self, model: Model, batch: Batch) -> Step:
        """Run both mixes in one pass, unmix the outputs, and average the two examples' losses."""
        check_floats(batch.x)
        device = batch.first_input.device
        layers = []
        if self.layers:
            layers = self._hooks.names(as_module(model, "mixing at its layers"), batch.x)
        partner = torch.randperm(batch.size, device=device)
        input_weights, *layer_weights = self._draw_weights(1 + len(layers), batch.size, device)
        high_mix = Mix(partner, input_weights[0])
        low_mix = Mix(partner, input_weights[1])
        x = concatenate_batches([high_mix(batch.x), low_mix(batch.x)])  # (2B, ...)

        unmixer = _Unmixer(input_weights)
        if layers:
            transforms = {
                layer: unmixer.remix_with(weights)
                for layer, weights in zip(layers, layer_weights, strict=True)
            }
            module = as_module(model, "MIT")
            output = self._hooks.run(
                module,
                lambda: call_model(model, x, batch.output),
                transforms,
                batch_size=2 * batch.size,
            )
        else:
            output = call_model(model, x, batch.output)

        own_output = map_tensors(lambda mixed: _unmix(mixed, unmixer.weights)[0], output)
        partner_output = map_tensors(lambda mixed: _unmix(mixed, unmixer.weights)[1], output)
        # A weight of 0 keeps nothing of the example, so this mix gives the partner's targets.
        only_partner = Mix(partner, weight=torch.zeros_like(high_mix.weight))
        loss = (batch.loss(own_output) + batch.loss(partner_output, only_partner)) / 2
        return Step(loss=loss, output=own_output, mix=high_mix)

    def _draw_weights(self, count: int, batch_size: int, device: torch.device) -> Tensor:
        """Draw `count` sets of a high and a low weight for each example, (count, 2, B).

        This is rejection sampling with all the tries drawn at once, since a loop would wait for the
        device. Where no try keeps the margin, the weights are ½ ± margin / 2.
        """
        shape = (count, 2, batch_size)
        offsets = (sample_beta(self.alpha, (REJECTION_TRIES, *shape), device) - 0.5).abs()
        is_accepted = offsets.sum(dim=2, keepdim=True) >= self.margin
        first_accepted = is_accepted.int().argmax(dim=0, keepdim=True)
        offsets = offsets.gather(0, first_accepted.expand(1, *shape))[0]
        offsets = torch.where(is_accepted.any(dim=0), offsets, self.margin / 2)
        return torch.stack([0.5 + offsets[:, 0], 0.5 - offsets[:, 1]], dim=1)


def _unmix(mixed: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Extrapolate two mixes (2B, ...), made with `weights` (2, B), to the weights 1 and 0."""
    at_high, at_low = at_least_float32(mixed).chunk(2)
    high = broadcastable(weights[0], at_high)
    low = broadcastable(weights[1], at_low)
    slope = (at_high - at_low) / (high - low)
    return at_high + (1 - high) * slope, at_low - low * slope


class _Unmixer:
    """A record of the `weights` (2, B) with which the activations are mixed, during one pass.

    The layers need not run in the order in which they were named, so each transform looks here for
    the weights that it must undo.
    """

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self._previous_weights = weights

    def remix_with(self, new_weights: Tensor) -> Transform:
        """Return a transform that unmixes a layer's activations and mixes them anew."""
        is_first_tensor = True

        def remix(mixed: Tensor) -> Tensor:
            nonlocal is_first_tensor
            # A layer may return several tensors, and all were mixed with the same earlier weights.
            if is_first_tensor:
                is_first_tensor = False
                self._previous_weights = self.weights
                self.weights = new_weights
            unmixed, partner = _unmix(mixed, self._previous_weights)
            mixes = [partner.lerp(unmixed, broadcastable(w, unmixed)) for w in new_weights]
            return torch.cat(mixes).to(mixed.dtype)

        return remix

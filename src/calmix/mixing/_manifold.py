"""Manifold Mixup (Verma et al. 2019): Mixup of the hidden activations at a random layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix.mixing._batch import Batch, Model
from calmix.mixing._cutmix import CutMix
from calmix.mixing._hooks import as_module
from calmix.mixing._layers import AUTO, MODEL_INPUT, LayerHooks, Transform, as_layer_names
from calmix.mixing._method import Mixer, ModuleT, Step
from calmix.mixing._mixup import Mixup
from calmix.mixing._tensors import tensors_in
from calmix.mixing._tokens import align_last_tokens, count_choices, last_token_mask
from calmix.mixing._wrappers import Wrapper


@dataclass(kw_only=True)
class ManifoldMixup(Wrapper):
    """A method that mixes the activations at one layer, drawn afresh in each step.

    It can mix models that take token ids. Partners always come from the batch.

    Args:
        mixer: The `Mixer` that draws the partners and weights.
        layers: Names from `model.named_modules()`, each meaning that layer's output; "name:input"
            means its input, and "input" the model's. "auto" is the model's input, if that is
            floats, with every stage of an `nn.Sequential` or else the input of the last
            `nn.Linear` that runs, or without one of the last convolution.
    """

    name = "manifold"
    mixer: Mixer = field(default_factory=lambda: Mixup(alpha=2.0))
    layers: str | Sequence[str] = AUTO

    def __post_init__(self) -> None:
        super().__post_init__()
        self.layers = as_layer_names(self.layers)
        if not self.layers:
            raise CalmixError(
                'ManifoldMixup needs a layer to mix at. Name some, or leave layers="auto".'
            )
        if isinstance(getattr(self.mixer, "mixer", self.mixer), CutMix):
            raise CalmixError(
                "CutMix's box fits the image, not a hidden layer. Wrap Mixup or SKMixup instead."
            )
        self._hooks = LayerHooks(self.layers)

    def attach(self, model: ModuleT) -> ModuleT:
        self._hooks.attach(model)
        return super().attach(model)

    def detach(self) -> None:
        self._hooks.detach()
        super().detach()

    def with_dataset(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Self:
        return self  # a partner outside the batch has no activations

    def _step(self, model: Model, batch: Batch) -> Step:
        """Draw a layer and a mix, and apply the mix when the training pass reaches that layer."""
        module = as_module(model, "mixing at its layers")
        layer = self._draw_layer(module, batch) if self.mixer.is_active else MODEL_INPUT
        [mix] = self.mixer.draw_mixes(model, batch)
        batch.before_pass(mix)

        x = batch.x
        transforms: dict[str, Transform] = {}
        if layer == MODEL_INPUT:
            x = mix(x)
        else:
            transforms[layer] = align_last_tokens(mix, last_token_mask(module, x))
        output = self._hooks.run(
            module,
            lambda: self.mixer.run_model(model, x, batch, mix),
            transforms,
            batch.size,
            count_choices(x),
        )
        return Step(batch.loss(output, mix), output, mix)

    def _draw_layer(self, model: nn.Module, batch: Batch) -> str:
        """Draw the name of the layer to mix at, uniformly."""
        names = self._hooks.names(model, batch.x)
        if self.layers == AUTO:
            are_floats = all(tensor.is_floating_point() for tensor in tensors_in(batch.x))
            includes_input = are_floats or not names
        else:
            includes_input = MODEL_INPUT in self.layers
        if includes_input:
            self.mixer.check_inputs(batch.x)
            names = [MODEL_INPUT, *names]
        return names[int(torch.randint(len(names), (), device="cpu"))]

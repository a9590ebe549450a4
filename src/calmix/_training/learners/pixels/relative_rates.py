"""Learning rates for fine-tuning a backbone with BatchNorm, in proportion to each layer's weights.

AdamW moves a weight by about the learning rate in each step, however large the weight is. A layer
that BatchNorm follows computes the same function at any scale, so only the relative change counts,
and that scale depends on how the model was pretrained. The filters of timm's "resnet18.a1_in1k"
have a root mean square of about 0.24, and those of "resnet18.tv_in1k" about 0.03. No single
learning rate suits both.

So each layer's rate is a fraction of the root mean square of its pretrained weights. The fraction
is smaller for early layers, whose features need the least change, and smaller in a long run.
"""

import math

from torch import nn

from calmix._utils.files import Json

# The last layers' peak rate as a fraction of their weights, in a run of up to `_SHORT_RUN_STEPS`.
_RELATIVE_RATE = 0.02
# The first layer's fraction is about this many times the last's. In between it is geometric.
_FIRST_LAYER_FACTOR = 0.2
# Both were chosen in runs of about this many steps, on the design sets of
# benchmarks/fine_tuning.py. Noisy steps add up as the square root of their number, so a longer run
# divides its rates by that, and strays no further from the pretrained weights.
_SHORT_RUN_STEPS = 100
# Smaller weights count as this large, so that a layer whose weights are 0 can still learn.
_MIN_WEIGHT_SCALE = 0.01


def relative_rate_groups(backbone: nn.Module, n_steps: int) -> list[Json]:
    """Return an optimizer's parameter groups, one for each layer, for a run of `n_steps`.

    The first group is the last convolution or linear layer.
    """
    layers = _parameters_by_layer(backbone)
    last_layer_fraction = _RELATIVE_RATE * min(1, math.sqrt(_SHORT_RUN_STEPS / n_steps))
    filter_groups = []
    other_groups = []
    for layers_above, parameters in enumerate(reversed(layers)):
        weight = parameters[0].detach()  # A layer's bias gets the rate of its weight.
        weight_scale = max(weight.square().mean().sqrt().item(), _MIN_WEIGHT_SCALE)
        depth_factor = _FIRST_LAYER_FACTOR ** (layers_above / len(layers))
        group = {"params": parameters, "lr": last_layer_fraction * depth_factor * weight_scale}
        if weight.ndim > 1:
            filter_groups.append(group)
        else:
            other_groups.append(group)
    return filter_groups + other_groups


def _parameters_by_layer(network: nn.Module) -> list[list[nn.Parameter]]:
    """Return each layer's parameters, in the order in which the network defines its layers."""
    layers: dict[str, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        layer_name, _, _ = name.rpartition(".")
        layers.setdefault(layer_name, []).append(parameter)
    return list(layers.values())

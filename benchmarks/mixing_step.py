"""Measure a training step's time and peak memory under each mixing method, against a bare step.

A step is the forward pass, the backward pass and the SGD update, on random 32×32 images. The bare
step uses plain cross-entropy, and the table gives ratios to it. The three networks are one of five
layers, calmix's small ConvNet, and ResNet-18.

    python mixing_step.py [--device cuda]
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import torch
from common import MEGABYTE, make_parser, median_seconds, print_table
from torch import nn
from torch.nn import functional

from calmix import mixing
from calmix._models.networks.resnets import convnet, resnet
from calmix._training.learners.cost import allocations


def sk_mixup_at_strength_zero() -> mixing.SKMixup:
    method = mixing.SKMixup()
    mixing.MixingScheduler(method, epochs=100)  # The strength is 0 until the scheduler steps.
    return method


METHODS = {
    "`NoMixup`": mixing.NoMixup,
    "`SKMixup`, adaptive, at strength 0": sk_mixup_at_strength_zero,
    "`SKMixup`, memory": partial(mixing.SKMixup, space="memory"),
    "`SKMixup`, embedding": mixing.SKMixup,
    "`Mixup`": mixing.Mixup,
    "`CutMix`": mixing.CutMix,
    "`ManifoldMixup`": mixing.ManifoldMixup,
    "`LocalMixup`": mixing.LocalMixup,
    "`CMixup`": mixing.CMixup,
    "`QuantileMixup`": mixing.QuantileMixup,
    "`MixupIO`": mixing.MixupIO,
    "`RegMixup`": mixing.RegMixup,
    "`MIT`, L": mixing.MIT,
    "`MIT`, A": partial(mixing.MIT, layers="auto"),
    "`RankMixup`": mixing.RankMixup,
}
BARE = "bare cross-entropy"
CLASSES = 10
NO_SCALING = {"mean": [0.0] * 3, "std": [1.0] * 3}
DATASET_SIZE = 50_000  # the batch's example ids are drawn from a data set of CIFAR-10's size


@dataclass(frozen=True)
class Workload:
    """The size of one network's measurement."""

    batch_size: int
    rounds: int  # how many turns each method gets
    steps_per_round: int = 1


@dataclass(frozen=True)
class RelativeCost:
    """A step's median time and peak tensor memory, over those of the bare step."""

    time: float
    memory: float


def five_layer_network() -> nn.Module:
    """Build a network so small that the fixed cost of mixing shows."""
    widths = (3, 16, 32, 64, 64)
    blocks = [
        nn.Sequential(
            nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
        )
        for in_channels, out_channels in pairwise(widths)
    ]
    head = nn.Linear(widths[-1], CLASSES)
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def resnet18() -> nn.Module:
    return resnet(CLASSES, blocks=[2, 2, 2, 2], **NO_SCALING)


class Step:
    """A training step of one network, on one batch of random images."""

    def __init__(self, network: nn.Module, batch_size: int, device: torch.device) -> None:
        """Move the network to the device, and draw the batch."""
        self.network = network.to(device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
        x = torch.randn(batch_size, 3, 32, 32, device=device)
        self.x = x.contiguous(memory_format=torch.channels_last)
        self.y = torch.randint(CLASSES, (batch_size,), device=device)
        self.ids = torch.randperm(DATASET_SIZE)[:batch_size]

    def __call__(self, method: mixing.Method | None) -> None:
        """Take the step with a mixing method, or with bare cross-entropy if there is none."""
        self.optimizer.zero_grad()
        if method is None:
            loss = functional.cross_entropy(self.network(self.x), self.y)
        else:
            loss = method.loss(self.network, self.x, self.y, ids=self.ids)
        loss.backward()
        self.optimizer.step()


def measure_steps(
    network: nn.Module, workload: Workload, device: torch.device
) -> dict[str, RelativeCost]:
    """Print the cost of a bare step on this network, and return each method's relative cost."""
    step = Step(network, workload.batch_size, device)
    steps = {BARE: partial(step, method=None)}
    steps |= {name: partial(step, make_method()) for name, make_method in METHODS.items()}
    synchronize = torch.get_device_module(device).synchronize
    seconds = median_seconds(
        steps, workload.rounds, repeats=workload.steps_per_round, synchronize=synchronize
    )
    peak_bytes = {}
    for name, take_step in steps.items():
        step.optimizer.zero_grad()  # so that freeing the last step's gradients is not counted
        with allocations(device) as sizes:
            take_step()
        peak_bytes[name] = max(accumulate(sizes))  # a release has a negative size
    print(
        f"A bare step of {workload.batch_size} rows takes {seconds[BARE] * 1e3:.1f} ms "
        f"and {peak_bytes[BARE] / MEGABYTE:.0f} MB."
    )
    return {
        name: RelativeCost(seconds[name] / seconds[BARE], peak_bytes[name] / peak_bytes[BARE])
        for name in METHODS
    }


def choose_workloads(device: torch.device, *, tiny: bool) -> tuple[Workload, Workload]:
    """Return the workloads of the ConvNet and of ResNet-18."""
    if tiny:
        return Workload(batch_size=4, rounds=1), Workload(batch_size=2, rounds=1)
    if device.type == "cuda":
        workload = Workload(batch_size=128, rounds=15, steps_per_round=10)
        return workload, workload
    # On a CPU, many rounds of a smaller batch give a steadier ratio for ResNet-18.
    return Workload(batch_size=128, rounds=50), Workload(batch_size=16, rounds=30)


def main() -> None:
    """Measure the three networks, and print a line for each method."""
    parser = make_parser(__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    convnet_workload, resnet_workload = choose_workloads(options.device, tiny=options.tiny)
    five_layer_workload = replace(convnet_workload, rounds=4 * convnet_workload.rounds)

    network = convnet(CLASSES, stride=2, width=32, **NO_SCALING)
    convnet_costs = measure_steps(network, convnet_workload, options.device)
    resnet_costs = measure_steps(resnet18(), resnet_workload, options.device)
    five_layer_costs = measure_steps(five_layer_network(), five_layer_workload, options.device)

    header = [
        "Method",
        "Five layers, time",
        "ConvNet, time",
        "ConvNet, memory",
        "ResNet-18, time",
        "ResNet-18, memory",
    ]
    lines = [
        [
            name,
            f"{five_layer_costs[name].time:.2f}",
            f"{convnet_costs[name].time:.2f}",
            f"{convnet_costs[name].memory:.2f}",
            f"{resnet_costs[name].time:.2f}",
            f"{resnet_costs[name].memory:.2f}",
        ]
        for name in METHODS
    ]
    print_table(header, lines)


if __name__ == "__main__":
    main()

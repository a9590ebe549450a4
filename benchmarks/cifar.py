"""Compare SK Mixup with the other mixing methods on CIFAR-10, in a plain training loop.

The protocol "quick" trains five convolutional layers on a CPU. The protocol "paper" trains
ResNet-34 as in the SK Mixup paper (https://arxiv.org/abs/2311.01434), and needs a GPU. The table
gives the test accuracy, the NLL and ECE before and after temperature scaling, and a step's cost.

Finished runs and epochs are kept in --out, so a second call continues. Steps are timed separately,
after all training. Calls with different --methods can therefore train at the same time, provided
that the table is taken from a last call on its own.

    python cifar.py quick --data DIR
    python cifar.py paper --methods none mixup sk sk-memory steered
"""

import argparse
import copy
import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from common import MEGABYTE, cached, format_mean_and_std, make_parser, median_seconds, print_table
from scipy.special import softmax
from torch import Tensor, nn
from torch.optim import lr_scheduler

from calmix import calibrators, metrics, mixing
from calmix._models.networks.resnets import Standardise, resnet
from calmix._training.inputs.images.sources import from_public
from calmix._training.learners.cost import measure_step
from calmix._training.learners.pixels.augment import Augment
from calmix._training.learners.pixels.processes import gains_from_bf16

METHODS = {
    "none": mixing.NoMixup(),
    "mixup": mixing.Mixup(),
    "sk": mixing.SKMixup(),
    "sk-memory": mixing.SKMixup(space="memory"),
    "steered": mixing.SKMixup(space="memory"),  # adaptive mixing, with a MixingScheduler
    "cutmix": mixing.CutMix(),
    "manifold": mixing.ManifoldMixup(),
    "local": mixing.LocalMixup(),
    "cmixup": mixing.CMixup(),
    "mixup-io": mixing.MixupIO(),
    "regmixup": mixing.RegMixup(),
    "mit-l": mixing.MIT(),
    "mit-a": mixing.MIT(layers="auto"),
    "rankmixup": mixing.RankMixup(),
    "nearest-quarter": mixing.QuantileMixup(high=0.25),
    "farthest-quarter": mixing.QuantileMixup(low=0.75, high=1),
}
EPOCHS = {"quick": 30, "paper": 200}
WEIGHT_DECAY = {"quick": 5e-4, "paper": 1e-4}
LEARNING_RATE = 0.1
BATCH_SIZE = 128
PREDICTION_BATCH_SIZE = 500
CLASSES = 10
SCALING_IMAGES = 5000  # each colour's mean and standard deviation come from this many images
QUICK_WIDTHS = (32, 64, 64, 128, 128)
QUICK_STRIDES = (2, 2, 1, 2, 1)
RESNET34_BLOCKS = (3, 4, 6, 3)

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The module whose `get_rng_state` and `set_rng_state` cover the random draws on that device.
RNG_MODULE = torch.cuda if DEVICE.type == "cuda" else torch


@dataclass(frozen=True)
class Images:
    """Labelled images on the training device."""

    x: Tensor  # uint8, of shape (images, height, width, channels)
    y: Tensor

    @classmethod
    def from_arrays(cls, x: np.ndarray, y: np.ndarray) -> Self:
        """Copy pixels and labels to the device."""
        return cls(torch.tensor(x, device=DEVICE), torch.tensor(y, device=DEVICE).long())


@dataclass(frozen=True)
class Splits:
    """The three sets. The validation set fits the temperature and guides adaptive mixing."""

    train: Images
    validation: Images
    test: Images


def download_cifar10() -> tuple[Images, Images]:
    """Return all of CIFAR-10's training images and test images."""
    parts = {}
    for name, listing in from_public("cifar10").items():
        class_indices = listing.table.text("label").among(listing.classes)
        parts[name] = Images.from_arrays(listing.items, class_indices)
    return parts["train"], parts["test"]


def read_npz(path: Path) -> Images:
    with np.load(path) as file:
        return Images.from_arrays(file["x"], file["y"])


def load_splits(data: Path | None) -> Splits:
    """Load the sample in `data`, or else all of CIFAR-10, and validate on the last tenth."""
    if data is None:
        train, test = download_cifar10()
    else:
        train = read_npz(data / "images/cifar10_train_10k.npz")
        test = read_npz(data / "images/cifar10_test_5k.npz")
    train_size = len(train.y) - len(train.y) // 10
    return Splits(
        train=Images(train.x[:train_size], train.y[:train_size]),
        validation=Images(train.x[train_size:], train.y[train_size:]),
        test=test,
    )


def make_network(protocol: str, x: Tensor) -> nn.Module:
    """Build the protocol's network, which standardises its inputs by the training images `x`."""
    pixels = x[:SCALING_IMAGES].float()
    mean = pixels.mean(dim=(0, 1, 2)).tolist()
    std = pixels.std(dim=(0, 1, 2)).tolist()
    if protocol == "paper":
        return resnet(CLASSES, RESNET34_BLOCKS, mean, std)

    channels = pairwise((3, *QUICK_WIDTHS))
    blocks = [
        nn.Sequential(
            nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )
        for (inputs, outputs), stride in zip(channels, QUICK_STRIDES, strict=True)
    ]
    blocks[0].insert(0, Standardise(mean, std))
    classifier = nn.Linear(QUICK_WIDTHS[-1], CLASSES)
    return nn.Sequential(*blocks, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier))


def flip_at_random(pixels: Tensor) -> Tensor:
    """Mirror about half of a batch of shape (images, height, width, channels)."""
    unflipped = torch.rand(len(pixels), 1, 1, 1, device=DEVICE) < 0.5
    return torch.where(unflipped, pixels, pixels.flip(2))


def to_network_input(pixels: Tensor) -> Tensor:
    """Convert a batch of uint8 images to floats of shape (images, channels, height, width)."""
    return pixels.permute(0, 3, 1, 2).float()


class Trainer:
    """A new network, with its optimizer, learning-rate schedule, augmentation and mixing method."""

    def __init__(self, train: Images, protocol: str, method_name: str, epochs: int) -> None:
        """Build everything for a run of `epochs` epochs on the images `train`."""
        self.train = train
        self.method = copy.deepcopy(METHODS[method_name])
        self.model = make_network(protocol, train.x).to(DEVICE, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(),
            lr=LEARNING_RATE,
            momentum=0.9,
            weight_decay=WEIGHT_DECAY[protocol],
            nesterov=True,
            fused=True,
        )
        steps = epochs * math.ceil(len(train.y) / BATCH_SIZE)
        if protocol == "quick":
            self.lr_schedule = lr_scheduler.OneCycleLR(
                self.optimizer, max_lr=LEARNING_RATE, total_steps=steps
            )
            self.augment = flip_at_random
        else:
            milestones = [steps // 2, 3 * steps // 4]
            self.lr_schedule = lr_scheduler.MultiStepLR(self.optimizer, milestones)
            self.augment = Augment(crop=True, flip=True).shift_and_flip
        self.mixing_scheduler = None
        if method_name == "steered":
            self.mixing_scheduler = mixing.MixingScheduler(self.method, epochs=epochs)
        self.autocast = torch.autocast(
            DEVICE.type, torch.bfloat16, enabled=gains_from_bf16(DEVICE.type)
        )

    def step(self, ids: Tensor) -> None:
        """Take one optimizer step on the training images with these indices."""
        batch = ids.to(DEVICE, non_blocking=True)
        with self.autocast:
            x = to_network_input(self.augment(self.train.x[batch]))
            loss = self.method.loss(self.model, x, self.train.y[batch], ids=ids)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.lr_schedule.step()

    def train_epoch(self, order: Tensor, validation: Images) -> None:
        """Train on the images in this order, and then adapt the mixing if it is adaptive."""
        self.model.train()
        for ids in order.split(BATCH_SIZE):
            self.step(ids)
        if self.mixing_scheduler is not None:
            logits = self.predict_logits(validation)
            self.mixing_scheduler.step(nn.functional.cross_entropy(logits, validation.y))

    @torch.no_grad()
    def predict_logits(self, images: Images) -> Tensor:
        """Put the model in evaluation mode, and return its logits of shape (images, classes)."""
        self.model.eval()
        batches = images.x.split(PREDICTION_BATCH_SIZE)
        return torch.cat([self.model(to_network_input(batch)) for batch in batches])

    def save_checkpoint(self, path: Path, finished_epochs: int) -> None:
        """Save all that is needed to resume, so that an interrupted write does no harm."""
        states = {key: part.state_dict() for key, part in self._stateful_parts().items()}
        states["random"] = RNG_MODULE.get_rng_state()
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        torch.save((finished_epochs, states), unfinished)
        unfinished.replace(path)

    def load_checkpoint(self, path: Path) -> int:
        """Restore a saved state, and return the number of epochs that it had finished."""
        finished_epochs, states = torch.load(path)
        RNG_MODULE.set_rng_state(states["random"])
        for key, part in self._stateful_parts().items():
            part.load_state_dict(states[key])
        return finished_epochs

    def _stateful_parts(self) -> dict:
        """Return everything that has a `state_dict`, by its key in a checkpoint."""
        parts = {
            "model": self.model,
            "optimizer": self.optimizer,
            "schedule": self.lr_schedule,
            "method": self.method,
        }
        if self.mixing_scheduler is not None:
            parts["scheduler"] = self.mixing_scheduler
        return parts


def train_and_predict(
    splits: Splits, protocol: str, method_name: str, seed: int, epochs: int, checkpoint: Path
) -> dict[str, np.ndarray]:
    """Return a trained network's validation and test logits. Resuming does not change them."""
    torch.manual_seed(seed)
    trainer = Trainer(splits.train, protocol, method_name, epochs)
    finished_epochs = trainer.load_checkpoint(checkpoint) if checkpoint.exists() else 0
    rng = np.random.default_rng(seed)
    for epoch in range(epochs):
        # A finished epoch's order is drawn too, so that the later epochs get the same orders.
        order = torch.tensor(rng.permutation(len(splits.train.y)))
        if epoch >= finished_epochs:
            trainer.train_epoch(order, splits.validation)
            trainer.save_checkpoint(checkpoint, finished_epochs=epoch + 1)
    return {
        "validation": trainer.predict_logits(splits.validation).cpu().numpy(),
        "test": trainer.predict_logits(splits.test).cpu().numpy(),
    }


def load_or_train(
    splits: Splits, options: argparse.Namespace, method_name: str, seed: int
) -> dict[str, np.ndarray]:
    """Return a run's logits from --out, and train it first if it is not finished."""
    protocol = options.protocol
    epochs = options.epochs or EPOCHS[protocol]
    path = options.out / f"{protocol}-{len(splits.train.y)}-{epochs}-{method_name}-{seed}.npz"
    checkpoint = path.with_suffix(".pt")
    compute = partial(train_and_predict, splits, protocol, method_name, seed, epochs, checkpoint)
    logits = cached(path, compute)
    checkpoint.unlink(missing_ok=True)
    return logits


def score(logits: dict[str, np.ndarray], splits: Splits) -> list[float]:
    """Return the test accuracy, and the NLL and the ECE before and after temperature scaling."""
    y = splits.test.y
    before = softmax(logits["test"].astype(float), axis=1)
    calibrator = calibrators.Temperature(inputs="logits")
    after = calibrator.fit(logits["validation"], splits.validation.y).predict_proba(logits["test"])
    return [
        metrics.accuracy(y, before),
        metrics.nll(y, before),
        metrics.nll(y, after),
        metrics.ece(y, before),
        metrics.ece(y, after),
    ]


def measure_costs(
    train: Images, protocol: str, method_names: list[str], rounds: int
) -> dict[str, list[str]]:
    """Return each method's step time over that of no mixing, peak memory and forward passes."""
    ids = torch.arange(min(BATCH_SIZE, len(train.y)))
    steps = {}
    costs = {}
    for name in dict.fromkeys(["none", *method_names]):
        # The schedule must last for the timed steps, one that warms up and one that is profiled.
        trainer = Trainer(train, protocol, name, epochs=rounds + 2)
        with measure_step(trainer.model, len(ids)) as cost:
            trainer.step(ids)
        costs[name] = cost
        steps[name] = partial(trainer.step, ids)
    seconds = median_seconds(steps, rounds, synchronize=torch.get_device_module(DEVICE).synchronize)
    return {
        name: [
            f"{seconds[name] / seconds['none']:.2f}",
            f"{costs[name].peak_bytes / MEGABYTE:.0f}",
            f"{costs[name].passes:g}",
        ]
        for name in method_names
    }


def main() -> None:
    """Train each method with each seed, time their steps, and print the table."""
    parser = make_parser(__doc__, out="build/cifar")
    parser.add_argument("protocol", choices=list(EPOCHS))
    parser.add_argument(
        "--data", type=Path, help="holds the sample; without it, all of CIFAR-10 is downloaded"
    )
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--rounds", type=int, default=40, help="steps timed for each method")
    options = parser.parse_args()
    splits = load_splits(options.data)

    scores_by_method: dict[str, list[list[float]]] = {name: [] for name in options.methods}
    for seed in range(options.seeds):
        for name, scores in scores_by_method.items():
            scores.append(score(load_or_train(splits, options, name, seed), splits))
    costs = measure_costs(splits.train, options.protocol, options.methods, options.rounds)

    lines = []
    for name, scores in scores_by_method.items():
        by_metric = np.transpose(scores)  # (metrics, seeds)
        lines.append([name, *map(format_mean_and_std, by_metric), *costs[name]])
    metric_titles = ["Accuracy", "NLL, before", "NLL, after", "ECE, before", "ECE, after"]
    print_table(["", *metric_titles, "Time", "Peak MB", "Forward passes"], lines)


if __name__ == "__main__":
    main()

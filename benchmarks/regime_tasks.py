"""The tasks of regimes.py that train from scratch: their settings, data and networks.

Each seed draws its own training, validation and test sets from a task's data set.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from common import cached
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.optim.lr_scheduler import ConstantLR, LRScheduler
from torch.utils.data import TensorDataset

MAX_VALIDATION_ROWS = 250
MAX_TEST_ROWS = 3000
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT_ROWS = 3000  # only this many texts of a data set are embedded
TEXT_BATCH_SIZE = 32
# In a data set whose name ends in "-rare", the first few classes keep only every tenth row.
RARE_CLASSES = 3
RARE_CLASS_STRIDE = 10


@dataclass(frozen=True)
class TaskData:
    """One seed's data, ready for the network."""

    train: TensorDataset
    validation: TensorDataset
    test: TensorDataset
    outputs: int  # the number of classes, or 1 for a regression

    @classmethod
    def from_rows(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        train_rows: np.ndarray,
        validation_rows: np.ndarray,
        test_rows: np.ndarray,
        outputs: int,
    ) -> Self:
        def subset(rows: np.ndarray) -> TensorDataset:
            return TensorDataset(torch.tensor(x[rows]), torch.tensor(y[rows]))

        return cls(subset(train_rows), subset(validation_rows), subset(test_rows), outputs)


@dataclass(frozen=True)
class Task:
    """A data set, with the settings to train on it."""

    source: str  # "digits", "cifar10", or a file under --data without its suffix
    training_rows: int
    epochs: int
    width: int = 128
    learning_rate: float = 0.003
    batch_size: int = 64
    label_noise: float = 0.0  # the fraction of the training labels that are drawn at random
    noisy_test: bool = False  # whether the validation and test labels have that noise too
    augment: bool = False
    has_tokens: bool = False  # texts arrive as embeddings

    @property
    def title(self) -> str:
        """Describe the task, for the table and for the name of its folder of results."""
        parts = [self.source.split("/")[-1], f"{self.training_rows:,} rows"]
        if self.label_noise:
            which = "all" if self.noisy_test else "training"
            parts.append(f"{self.label_noise:.0%} of {which} labels random")
        if self.augment:
            parts.append("augmented")
        return ", ".join(parts)

    @property
    def is_regression(self) -> bool:
        return self.source.startswith("regression")

    def draw_data(self, seed: int, data: Path, out: Path) -> TaskData:
        """Split the data set, standardise it by its training rows, and add the label noise."""
        x, y = load_source(self.source, data, out)
        rng = np.random.default_rng(seed)
        validation_size = min(MAX_VALIDATION_ROWS, (len(y) - self.training_rows) // 2)
        ends = np.cumsum([self.training_rows, validation_size, MAX_TEST_ROWS])
        train_rows, validation_rows, test_rows, _unused = np.split(rng.permutation(len(y)), ends)

        # A table's columns each have their own unit. Pixels and embeddings share one scale.
        is_table = self.source.startswith(("classification", "regression"))
        mean = x[train_rows].mean(axis=0)
        std = x[train_rows].std(axis=0 if is_table else None)
        x = ((x - mean) / np.where(std > 0, std, 1)).astype(np.float32)

        if self.is_regression:
            outputs = 1
            y = ((y - y[train_rows].mean()) / y[train_rows].std())[:, None]
        else:
            outputs = int(y.max()) + 1
            noisy_rows = np.arange(len(y)) if self.noisy_test else train_rows
            y = add_label_noise(y, self.label_noise, noisy_rows, rng)
        return TaskData.from_rows(x, y, train_rows, validation_rows, test_rows, outputs)

    def make_network(self, data: TaskData) -> nn.Module:
        """Build a ConvNet for images, one hidden layer for embeddings, or two for a table."""
        x, _ = data.train.tensors
        if x.ndim == 4:
            return make_convnet(self.width, data.outputs)
        layers = [nn.Linear(x.shape[1], self.width), nn.ReLU()]
        if not self.source.startswith("text"):
            layers += [nn.Linear(self.width, self.width), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(self.width, data.outputs))

    def make_schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        """Return the learning rate's schedule, which is constant and holds the optimizer."""
        optimizer = torch.optim.AdamW(model.parameters(), self.learning_rate, fused=True)
        return ConstantLR(optimizer, factor=1)


# Adaptive mixing was designed on these tasks, with other seeds.
DESIGN_TASKS = [
    Task("digits", 300, epochs=100),
    Task("digits", 300, epochs=100, label_noise=0.2),
    Task("classification/vehicle", 400, epochs=100, learning_rate=0.001),
    Task("classification/phoneme", 3000, epochs=40),
    Task("classification/soybean", 250, epochs=100, batch_size=32),
    Task("classification/yeast", 700, epochs=50, label_noise=0.2, noisy_test=True),
    Task("classification/letter", 4000, epochs=10),
    Task("regression/concrete", 500, epochs=100),
    Task("regression/airfoil", 900, epochs=80),
    Task("text/trec", 1000, epochs=30, learning_rate=0.001),
    Task("cifar10", 1000, epochs=30, width=16),
    Task("digits-rare", 500, epochs=60),
    Task("text/banking77", 770, epochs=40),
]
# These had no part in its design.
UNSEEN_TASKS = [
    Task("classification/segment", 300, epochs=100, width=256, learning_rate=0.001),
    Task("classification/satimage", 1000, epochs=60, label_noise=0.2),
    Task("classification/credit_g", 500, epochs=50, learning_rate=0.001),
    Task("classification/spambase", 2000, epochs=30, label_noise=0.1, noisy_test=True),
    Task("classification/mammography", 3000, epochs=30),  # one row in 43 has the rare class
    Task("classification/letter", 1000, epochs=80),
    Task("classification/adult", 8000, epochs=8, batch_size=128),
    Task("regression/kin8nm", 1000, epochs=80),
    Task("regression/no2", 200, epochs=100),
    Task("text/banking77", 1500, epochs=25, width=256, learning_rate=0.001),
    Task("cifar10", 1000, epochs=40, width=16, augment=True),
    Task("classification/segment-rare", 600, epochs=60),
]


@torch.no_grad()
def embed(texts: list[str]) -> np.ndarray:
    """Return the mean of each text's token embeddings."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
    encoder = AutoModel.from_pretrained(TEXT_ENCODER)
    embeddings = []
    for start in range(0, len(texts), TEXT_BATCH_SIZE):
        batch = texts[start : start + TEXT_BATCH_SIZE]
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        hidden = encoder(**tokens).last_hidden_state
        embeddings.append((hidden * mask).sum(dim=1) / mask.sum(dim=1))
    return torch.cat(embeddings).numpy()


def load_small_cifar10(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return CIFAR-10 images halved to 16 pixels a side, channels first, and their labels."""
    file = np.load(data / "images/cifar10_test_5k.npz")
    halved = file["x"].reshape(-1, 16, 2, 16, 2, 3).mean(axis=(2, 4))
    return halved.transpose(0, 3, 1, 2), file["y"]


def load_text_embeddings(source: str, data: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings and labels of a sample of the texts, cached in `out`."""
    frame = pd.read_csv(data / f"{source}_train.csv").sample(TEXT_ROWS, random_state=0)
    saved = cached(out / f"{source}.npz", lambda: {"x": embed(frame["text"].tolist())})
    y, _ = pd.factorize(frame.iloc[:, 1], sort=True)
    return saved["x"], y


def load_table(source: str, data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return one-hot encoded and imputed features, and the target, which is the last column."""
    frame = pd.read_csv(data / f"{source}.csv", na_values="?")
    frame = frame.drop(columns="Sequence_Name", errors="ignore")  # yeast's identifier
    features = pd.get_dummies(frame.iloc[:, :-1]).astype(float)
    x = features.fillna(features.median()).to_numpy()
    target = frame.iloc[:, -1]
    if source.startswith("regression"):
        return x, target.to_numpy(np.float32)
    y, _ = pd.factorize(target, sort=True)
    return x, y


@cache
def load_source(source: str, data: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a whole data set's inputs and targets. Text embeddings are kept in `out`."""
    if source.endswith("-rare"):
        x, y = load_source(source.removesuffix("-rare"), data, out)
        keep = (y >= RARE_CLASSES) | (np.arange(len(y)) % RARE_CLASS_STRIDE == 0)
        return x[keep], y[keep]
    if source == "digits":
        return load_digits(return_X_y=True)
    if source == "cifar10":
        return load_small_cifar10(data)
    if source.startswith("text"):
        return load_text_embeddings(source, data, out)
    return load_table(source, data)


def add_label_noise(
    y: np.ndarray, fraction: float, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the class ids, with about this fraction of those in `rows` drawn at random."""
    is_random = (rng.random(len(y)) < fraction) & np.isin(np.arange(len(y)), rows)
    return np.where(is_random, rng.integers(y.max() + 1, size=len(y)), y)


def make_convnet(width: int, outputs: int) -> nn.Module:
    """Build three blocks of convolution and pooling, for images of 16 × 16 pixels."""
    channels = [3, width, 2 * width, 4 * width]
    blocks = [
        nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
        )
        for in_channels, out_channels in pairwise(channels)
    ]
    head = nn.Linear(channels[-1] * 2 * 2, outputs)  # three poolings leave 2 × 2 pixels
    return nn.Sequential(*blocks, nn.Flatten(), head).to(memory_format=torch.channels_last)


def flip_and_shift(images: Tensor) -> Tensor:
    """Mirror each image at random, and shift the whole batch by up to two pixels."""
    unflipped = torch.rand(len(images), 1, 1, 1) < 0.5
    images = torch.where(unflipped, images, images.flip(3))
    shifts = torch.randint(-2, 3, (2,)).tolist()
    return images.roll(shifts, dims=(2, 3))

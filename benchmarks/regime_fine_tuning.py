"""The fine-tuning tasks of regimes.py: a pretrained ResNet-18 on images, and MiniLM on texts.

Each trains the whole network with AdamW and a one-cycle schedule. The images are small and few,
so that a run takes at most about a minute of one core. Each seed draws its own training, validation
and test sets from a task's data set.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from regime_tasks import MAX_VALIDATION_ROWS, TEXT_ENCODER, TaskData, add_label_noise
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

IMAGE_NETWORK = "resnet18.a1_in1k"
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
PHOTO_SIZE = 48  # pixels a side; CIFAR keeps its own 32
MAX_TOKENS = 24
MAX_TEST_EXAMPLES = 1000

IMAGE_LEARNING_RATE = 2e-3
ENCODER_LEARNING_RATE = 1e-4
TEXT_HEAD_LEARNING_RATE = 3e-3


@dataclass(frozen=True)
class FineTuningTask:
    """A data set, with the settings to fine-tune a pretrained network on it."""

    source: str  # "clothing", "cifar10", "cifar100", or a name that starts with "text/"
    training_rows: int
    epochs: int
    label_noise: float = 0.0  # the fraction of the training labels that are drawn at random
    augment: bool = False
    batch_size: int = 32
    is_regression: bool = False

    @property
    def has_tokens(self) -> bool:
        return self.source.startswith("text/")

    @property
    def title(self) -> str:
        """Describe the task, for the table and for the name of its folder of results."""
        network = "MiniLM" if self.has_tokens else "ResNet-18"
        parts = [f"{network} on {self.source.split('/')[-1]}", f"{self.training_rows:,} examples"]
        if self.label_noise:
            parts.append(f"{self.label_noise:.0%} of training labels random")
        if self.augment:
            parts.append("augmented")
        return ", ".join(parts)

    def draw_data(self, seed: int, data: Path, out: Path) -> TaskData:
        """Split the data set, and add the label noise."""
        x, y = load_examples(self.source, data)
        rng = np.random.default_rng(seed)
        ends = np.cumsum([self.training_rows, MAX_VALIDATION_ROWS, MAX_TEST_EXAMPLES])
        train_rows, validation_rows, test_rows, _unused = np.split(rng.permutation(len(y)), ends)
        n_classes = int(y.max()) + 1
        y = add_label_noise(y, self.label_noise, train_rows, rng)
        return TaskData.from_rows(x, y, train_rows, validation_rows, test_rows, n_classes)

    def make_network(self, data: TaskData) -> nn.Module:
        if self.has_tokens:
            return TextClassifier(data.outputs)
        import timm

        network = timm.create_model(IMAGE_NETWORK, pretrained=True, num_classes=data.outputs)
        return network.to(memory_format=torch.channels_last)

    def make_schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        """Return the learning rate's schedule, which holds the optimizer."""
        if self.has_tokens:
            parts = [model.encoder.encoder, model.head]  # The token embeddings stay frozen.
            rates = [ENCODER_LEARNING_RATE, TEXT_HEAD_LEARNING_RATE]
        else:
            parts = [model]
            rates = [IMAGE_LEARNING_RATE]
        optimizer = torch.optim.AdamW([{"params": part.parameters()} for part in parts], fused=True)
        return OneCycleLR(optimizer, rates, total_steps=steps)


DESIGN_FINE_TUNES = [
    FineTuningTask("clothing", 600, epochs=5),
    FineTuningTask("cifar10", 500, epochs=20, augment=True),
    FineTuningTask("cifar10", 600, epochs=12, label_noise=0.3),
    FineTuningTask("text/trec", 400, epochs=6),
    FineTuningTask("clothing", 300, epochs=30),
]
UNSEEN_FINE_TUNES = [
    FineTuningTask("cifar100", 1500, epochs=3),
    FineTuningTask("clothing", 500, epochs=15, augment=True),
    FineTuningTask("text/banking77", 600, epochs=5),
    FineTuningTask("cifar10", 300, epochs=30, label_noise=0.3),
]


class TextClassifier(nn.Module):
    """A pretrained encoder, mean pooling and a linear head, for token ids padded with 0."""

    def __init__(self, n_classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder = AutoModel.from_pretrained(TEXT_ENCODER, add_pooling_layer=False)
        self.encoder.embeddings.requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, n_classes)

    def forward(self, token_ids: Tensor) -> Tensor:
        longest = int((token_ids > 0).sum(dim=1).max())
        token_ids = token_ids[:, :longest]
        mask = token_ids > 0
        hidden = self.encoder(token_ids, attention_mask=mask).last_hidden_state
        pooled = (hidden * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        return self.head(pooled)


@cache
def load_examples(source: str, data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a whole data set's inputs, ready for the network, and its class ids."""
    if source.startswith("text/"):
        return load_token_ids(data / f"{source}_train.csv")
    if source == "clothing":
        pixels, y = load_photos(data / "images/clothing")
    else:
        file = np.load(data / f"images/{source}_train_10k.npz")
        pixels = file["x"]
        y = file["y"].astype(np.int64)
    normalised = (pixels.astype(np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return normalised.transpose(0, 3, 1, 2), y


def load_photos(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the photos of both the training and the test folder, cropped to small squares."""
    paths = sorted(folder.glob("*/*/*.jpg"))
    size = (PHOTO_SIZE, PHOTO_SIZE)
    photos = [ImageOps.fit(Image.open(path).convert("RGB"), size) for path in paths]
    y, _ = pd.factorize(np.array([path.parent.name for path in paths]), sort=True)
    return np.stack(photos), y


def load_token_ids(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from transformers import AutoTokenizer

    frame = pd.read_csv(path).drop_duplicates("text")
    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
    tokens = tokenizer(frame["text"].tolist(), padding=True, truncation=True, max_length=MAX_TOKENS)
    y, _ = pd.factorize(frame.iloc[:, 1], sort=True)
    return np.array(tokens["input_ids"]), y

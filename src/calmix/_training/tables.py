"""Training on a table: fit each candidate method, and keep the best."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from calmix import _models
from calmix._arrays import Array
from calmix._saved.predictor import Run
from calmix._saved.table_model import TableModel
from calmix._training.cluster import Cluster
from calmix._training.conclude import calibrated_model, for_network, tested, units_of
from calmix._training.layout import Layout
from calmix._training.loop import Job, Recipe, fit
from calmix._training.methods import title
from calmix._training.objectives import OBJECTIVES
from calmix._training.table_rows import TableRows
from calmix.mixing import Method

Progress: TypeAlias = Callable[[str, float, int], None]  # what is being trained, the epochs done, and those planned

_WIDTH, _DEPTH = 128, 3
_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 3000, 20, 300


class _Feed:
    def training(self, x: Array, batches: Sequence[Array], device: torch.device) -> Iterator[Tensor]:
        return (torch.from_numpy(x[batch]).to(device, non_blocking=True) for batch in batches)

    def clean(self, x: Array, device: torch.device) -> Iterator[Tensor]:
        return (part.to(device) for part in torch.from_numpy(x).split(8192))

    def whole(self, x: Array, device: torch.device) -> Tensor:
        return torch.from_numpy(x).to(device)


def train(
    rows: TableRows,
    methods: Sequence[Method],
    *,
    epochs: int | None = None,
    seed: int = 0,
    calibrator: str = "auto",
    progress: Progress = lambda *_: None,
    notes: Sequence[str] = (),
) -> Run:
    architecture = {
        "kind": "mlp",
        "inputs": rows.schema.width,
        "outputs": rows.outputs,
        "width": _WIDTH,
        "depth": _DEPTH,
    }
    training, validation = (for_network(part, units_of(rows)) for part in (rows.training, rows.validation))
    cluster, recipe = Cluster.start(Layout(), heavy=False), _recipe(architecture, len(training.y), epochs)
    job = Job(cluster, _Feed(), OBJECTIVES[rows.target.task], training, validation, recipe, seed)
    fits = [fit(job, method, partial(progress, title(method))) for method in methods]
    best = min(fits, key=lambda candidate: candidate.score)
    model = calibrated_model(TableModel, rows, architecture, best, seed, calibrator, _schema=rows.schema)
    return tested(model, rows, best, fits, notes)


def _recipe(architecture: dict[str, Any], rows: int, epochs: int | None) -> Recipe:
    """About the same number of steps whatever the table's size. Epochs that are asked for are all run."""
    batch_size = int(np.clip(2 ** round(math.log2(rows / 16)), 32, 512))
    planned = int(np.clip(_STEPS * batch_size // rows, _LEAST_EPOCHS, _MOST_EPOCHS))
    return Recipe(
        lambda: _models.build(architecture),
        lambda network: torch.optim.AdamW(network.parameters(), 0.01, (0.9, 0.95), weight_decay=0.02, fused=True),
        epochs or planned,
        batch_size,
        patience=epochs or planned // 3,
        warm_up=0.03,
        threads=1 if batch_size * max(_WIDTH, architecture["inputs"]) < 40_000 else None,  # too little work to share
    )

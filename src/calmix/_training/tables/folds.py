"""The training loop for tables. A network has a member for each fold, which learns from all the other folds.

A batch comes from one fold, so that no mix brings a member a row that it will be scored on.
"""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calmix._arrays import Array
from calmix._models import weights_of
from calmix._models.mlp import mlp
from calmix._training.fit import Fit, Watch
from calmix._training.objectives import Objective
from calmix._training.steps import check_finite, contained, reseed, schedule
from calmix._training.tables.descent import Descent
from calmix._training.tables.rows import TableRows
from calmix._training.tables.shapes import Shape
from calmix.mixing import Method

_WARM_UP = 0.05
_AVERAGED_EPOCHS = 3
_SAMPLE_ROWS, _CHUNK_ROWS = 20_000, 512
_SHARED_WORK = 2**24  # multiplications in a step, below which a second thread costs more than it saves


@dataclass
class Trial(Fit):
    """One network, trained one way."""

    shape: Shape = field(kw_only=True)
    output: Array = field(default_factory=lambda: np.empty(0))  # out of fold, for the judged rows, at the kept epoch
    dropped: bool = False


@dataclass(frozen=True)
class Folds:
    rows: TableRows
    y: Array  # as the network sees it
    objective: Objective
    watch: Watch = field(default_factory=Watch)

    def fit(
        self,
        shape: Shape,
        method: Method,
        seed: tuple[int, ...],
        progress: Callable[[float, int], None],
        hopeless: Callable[[Trial], bool],
    ) -> Trial:
        device, trial, outputs = self._device, Trial(method, shape=shape), self.rows.outputs
        work = shape.batch_size * shape.weights(self.rows.schema.width, outputs)
        with contained(device, 1 if work < _SHARED_WORK else None):
            reseed(device, *seed)
            network = self._network(shape).to(device)
            steps = sum(self._batch_counts(shape.batch_size))
            descent = Descent(network, shape.decay, _AVERAGED_EPOCHS * steps)
            method, rng = copy.deepcopy(method), np.random.default_rng(seed)
            methods = [method.with_dataset(*self._taken(torch.from_numpy(rows))) for rows in self._members]
            for epoch in range(1, shape.epochs + 1):
                start = time.perf_counter()
                for fold, ids in self._batches(shape.batch_size, rng):
                    network.head.learners, done = self._learners[fold], (descent.steps + 0.5) / steps
                    x, y, weight = self._taken(ids)
                    with self.watch.step(trial, network, len(ids)):
                        step = methods[fold].step(network, x, y, self._criterion, ids=ids, sample_weight=weight)
                        step.loss.backward()
                        descent.step(shape.rate * schedule(done / shape.epochs, _WARM_UP))
                    progress(done, shape.epochs)
                output = self._out_of_fold(descent.average)
                check_finite(epoch, step.loss.item(), output)
                if trial.note_losses(*self.losses(output)):
                    trial.weights, trial.output = weights_of(descent.average), output
                trial.note_pairs(step.mix, x)
                trial.seconds += time.perf_counter() - start
                self.watch.epoch(trial, shape.epochs)
                trial.dropped = epoch < shape.epochs and hopeless(trial)
                if trial.dropped or epoch - trial.kept_epoch >= shape.patience:
                    break
        return trial

    def losses(self, output: Array) -> tuple[float, float]:
        return self.objective.losses(output, self.y[self.rows.judged])

    def row_losses(self, output: Array) -> Array:
        return self.objective.row_losses(output, self.y[self.rows.judged])[1]

    def _network(self, shape: Shape) -> Any:
        network: Any = mlp(self.rows.schema.width, self.rows.outputs, **shape.network)
        sample = torch.from_numpy(self.rows.training.x[:_SAMPLE_ROWS])  # the rows are in random order
        network.block1[0].place(sample, torch.from_numpy(self.rows.numbers[: shape.network["numbers"]]))
        return network

    def _criterion(self, output: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
        return self.objective.criterion(output[1], targets[:, None]).mean(dim=1)

    @cached_property
    def _device(self) -> torch.device:
        """A step has too little arithmetic to gain from bfloat16, Apple's GPU or more processes, so no Fabric."""
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor | None]:
        device, weights = self._device, self.rows.weights
        weight = None if weights is None else torch.from_numpy(weights).to(device, torch.float32)
        return torch.from_numpy(self.rows.training.x).to(device), torch.from_numpy(self.y).to(device), weight

    @cached_property
    def _members(self) -> list[Array]:
        return [np.flatnonzero(self.rows.folds == fold) for fold in range(self.rows.fold_count)]

    def _taken(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, y, weight), index = self._tensors, ids.to(self._device, non_blocking=True)
        return x.index_select(0, index), y.index_select(0, index), None if weight is None else weight[index]

    @cached_property
    def _learners(self) -> list[Tensor]:
        members = torch.arange(self.rows.fold_count, device=self._device)
        return [members[members != fold] for fold in members]

    def _batch_counts(self, size: int) -> list[int]:
        return [max(1, round(len(rows) / size)) for rows in self._members]

    def _batches(self, size: int, rng: np.random.Generator) -> Iterator[tuple[int, Tensor]]:
        """The folds take turns, so that no member goes long without a gradient."""
        batches = [
            ((number + 0.5) / count, fold, batch)
            for fold, (rows, count) in enumerate(zip(self._members, self._batch_counts(size), strict=True))
            for number, batch in enumerate(np.array_split(rng.permutation(rows), count))
        ]
        return ((fold, torch.from_numpy(batch)) for _, fold, batch in sorted(batches, key=lambda one: one[:2]))

    @cached_property
    def _grid(self) -> tuple[Tensor, Array]:
        """The judged rows in a column for each fold, padded with row 0; and each judged row's line in it."""
        folds, lines = self.rows.folds[self.rows.judged], np.empty(len(self.rows.judged), int)
        for fold in range(self.rows.fold_count):
            lines[folds == fold] = np.arange(np.count_nonzero(folds == fold))
        grid = np.zeros((lines.max() + 1, self.rows.fold_count), np.int64)
        grid[lines, folds] = self.rows.judged
        return torch.from_numpy(grid).to(self._device), lines

    def _out_of_fold(self, network: nn.Module) -> Array:
        grid, lines = self._grid
        output = torch.cat([network(self._tensors[0][part]) for part in grid.split(_CHUNK_ROWS)])
        return output.cpu().double().numpy()[lines, self.rows.folds[self.rows.judged]]

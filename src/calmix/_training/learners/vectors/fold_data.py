"""The training rows as tensors, arranged for training all cross-validation folds' MLPs at once.

A `FoldMLP` holds one model for each fold, side by side, and model k must never learn from fold k.
So `FoldData` draws each batch from a single fold, and all the other folds' models learn from it.
Then even mixup, which blends the rows of a batch, never shows a model a row that it is scored on.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calmix._data.dataset import Datasets
from calmix._models.tasks.base import Task
from calmix._training.learners.vectors.candidates import HeldOut
from calmix._utils.arrays import Array
from calmix.mixing._tensors import to_device

_EVALUATION_BATCH_SIZE = 512


class Batch(NamedTuple):
    """Some training rows of one fold."""

    epoch_fraction: float  # when in the epoch the batch is used, from 0 to 1
    fold: int
    indices: Array


class FoldData:
    """The training rows on a device, and which of them are in each fold."""

    def __init__(self, data: Datasets, task: Task, n_folds: int, device: torch.device) -> None:
        train = data.train
        self.device = device
        self.x = torch.from_numpy(train.features).to(device)
        self._y = torch.from_numpy(task.encode(train.y)).to(device)
        self._sample_weight = None
        if train.weight is not None:
            self._sample_weight = torch.from_numpy(train.weight).to(device, torch.float32)

        self.indices_by_fold = [np.flatnonzero(data.folds == fold) for fold in range(n_folds)]
        models = torch.arange(n_folds, device=device)
        # Entry k lists the models that may learn from fold k, which are all but model k.
        self.models_that_learn_from = [models[models != fold] for fold in range(n_folds)]

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the features, targets and sample weights of some training rows."""
        indices = to_device(indices, self.device)
        sample_weight = None if self._sample_weight is None else self._sample_weight[indices]
        return self.x.index_select(0, indices), self._y.index_select(0, indices), sample_weight

    def batches_per_fold(self, batch_size: int) -> list[int]:
        """Return the number of batches that each fold has in an epoch."""
        return [max(1, round(len(indices) / batch_size)) for indices in self.indices_by_fold]

    def shuffled_batches(self, batch_size: int, rng: np.random.Generator) -> list[Batch]:
        """Split each fold into batches, and spread each fold's batches evenly over the epoch."""
        batches = []
        for fold, n_batches in enumerate(self.batches_per_fold(batch_size)):
            shuffled = rng.permutation(self.indices_by_fold[fold])
            for number, indices in enumerate(np.array_split(shuffled, n_batches)):
                epoch_fraction = (number + 0.5) / n_batches
                batches.append(Batch(epoch_fraction, fold, indices))
        return sorted(batches, key=lambda batch: (batch.epoch_fraction, batch.fold))

    def held_out_outputs(self, network: nn.Module, held_out: HeldOut) -> Array:
        """Return the outputs of a `FoldMLP`, which is in eval mode, for the held-out rows.

        A training row is predicted by its own fold's model. A row of a separate validation set gets
        the mean of all the models.
        """
        if held_out.folds is not None:
            return self._out_of_fold_outputs(network, held_out.train_indices, held_out.folds)
        x = torch.from_numpy(held_out.rows.features).to(self.device)
        chunks = [network(chunk) for chunk in x.split(_EVALUATION_BATCH_SIZE)]
        return torch.cat([chunk.cpu().double().mean(dim=1) for chunk in chunks]).numpy()

    def _out_of_fold_outputs(self, network: nn.Module, indices: Array, folds: Array) -> Array:
        """Predict the training rows with these `indices`, each by the model of its own fold."""
        n_folds = len(self.indices_by_fold)
        positions_by_fold = [np.flatnonzero(folds == fold) for fold in range(n_folds)]
        # Column k of the grid lists the rows of fold k, and is fed to model k alone. Shorter
        # columns are padded with row 0, whose outputs are discarded below.
        columns = [torch.from_numpy(indices[positions]) for positions in positions_by_fold]
        grid = nn.utils.rnn.pad_sequence(columns).to(self.device)
        chunks = [network(self.x[chunk]) for chunk in grid.split(_EVALUATION_BATCH_SIZE)]
        grid_outputs = torch.cat(chunks).cpu().double().numpy()  # (grid rows, folds, outputs)

        outputs = np.empty((len(indices), grid_outputs.shape[2]))
        for fold, positions in enumerate(positions_by_fold):
            outputs[positions] = grid_outputs[: len(positions), fold]
        return outputs

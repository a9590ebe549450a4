"""The building blocks of training on pixels, which no result shows one by one."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import blobs

from calmix._data.rows import Rows
from calmix._models.networks.batches import to_network_input
from calmix._models.networks.fastnet import Whitening
from calmix._models.outliers import TrainedModel, fit_detector, restore_detector
from calmix._training.learners.history import History
from calmix._training.learners.pixels.augment import Augment
from calmix._training.learners.pixels.feed import Loader
from calmix._training.learners.pixels.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(8, 72), (40, 12)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalise(left * torch.linspace(1, 10, min(shape)) @ right) @ right.T
    assert torch.allclose(values, values.diag().diag(), atol=1e-4)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.3


def test_muon_is_torchs_sgd_but_for_filters(device):
    filters = (
        torch.randn(6, 4, 3, 3, device=device)
        .to(memory_format=torch.channels_last)
        .requires_grad_()
    )
    own, theirs = (torch.ones(5, device=device, requires_grad=True) for _ in range(2))
    settings = {"lr": 0.1, "momentum": 0.85, "weight_decay": 0.01}
    muon = Muon([{"params": [own], **settings}, {"params": [filters], "lr": 0.1, "momentum": 0.0}])
    sgd = torch.optim.SGD([theirs], nesterov=True, **settings)
    for _ in range(3):
        own.grad = torch.randn_like(own)
        filters.grad = torch.randn_like(filters)
        theirs.grad = own.grad.clone()
        step = orthogonalise(filters.grad.flatten(1)).reshape(filters.shape)
        expected = filters.detach() * 6**0.5 / filters.norm() - 0.1 * step
        muon.step()
        sgd.step()
        assert torch.allclose(own, theirs)
        assert torch.allclose(filters, expected, atol=1e-5)


def test_whitening_decorrelates_patches():
    pixels = to_network_input(torch.from_numpy(blobs(300)[0]))
    whitening = Whitening(2)
    whitening.fit(pixels)
    with torch.autocast("cpu"):
        plus, minus = whitening(pixels).movedim(1, 0).flatten(1).chunk(2)
    assert torch.allclose(plus.cov(), torch.eye(12), atol=0.01)
    assert torch.allclose(plus, -minus)


@pytest.mark.parametrize(("tolerance", "kept"), [(0, 2), (0.03, 4)])
def test_an_earlier_epoch_is_kept_only_if_clearly_better(tolerance, kept):
    history = History(None, tolerance=tolerance)
    saved = [
        epoch
        for epoch, loss in enumerate([1, 0.5, 0.5, 0.52, 0.6], start=1)
        if history.record_losses(9, loss)
    ]
    assert saved[-1] == history.best_epoch == kept


@dataclass
class ProcessIds:
    size = (8, 8)
    in_memory = False

    def __getitem__(self, rows):
        return self

    def read(self):
        return np.array([os.getpid()])


def test_workers_outlive_an_epoch():
    loader = Loader(ProcessIds(), Augment(), torch.device("cpu"), steps_per_epoch=4, n_processes=1)
    first, second = ([int(one) for one in loader.epoch([np.arange(2)] * steps)] for steps in (4, 3))
    assert (len(first), len(second)) == (4, 3)
    assert set(second) <= set(first) - {os.getpid()}


@pytest.mark.parametrize("neighbours", [False, True])
def test_earlier_layers_find_what_the_last_ignores_at_one_false_alarm_in_a_hundred(neighbours):
    rng = np.random.default_rng(0)

    def draw(rows, tint=0.0):
        early = rng.normal(5, 1, (rows, 1)) + rng.normal(0, 0.1, (rows, 6)) + [tint, 0, 0, 0, 0, 0]
        return np.hstack([early, np.zeros((rows, 2)), rng.normal(size=(rows, 10))]).astype(
            np.float32
        )

    rates = []
    for _ in range(30):
        model = TrainedModel(1000, draw(300), draw(500), Rows(y=np.zeros(500)), True, (8,))
        detector = fit_detector(model._replace(prefers_neighbours=neighbours))
        detector = restore_detector(*detector.dump())
        rates.append(
            [(detector.scores(draw(1000, tint)) > detector.threshold).mean() for tint in (0, 1)]
        )
    false_alarms, found = np.mean(rates, axis=0)
    assert 0.007 < false_alarms < 0.013
    assert found > 0.9

"""`BestModel`: the moving average of the weights, the choice of an epoch, and its saved state."""

import copy
import math

import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn import functional

from calmix import CalmixError
from calmix.nn import BestModel


def noisy_loader(rows=400):
    """Return one batch whose labels follow the larger of two inputs, with some mistakes."""
    x = torch.randn(rows, 2)
    return [(x, (x + 0.7 * torch.randn_like(x)).argmax(dim=1))]


def set_weight(model, weight):
    with torch.no_grad():
        model.weight.copy_(torch.as_tensor(weight))


def train(model, best, optimizer, loader, epochs):
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            if best:
                best.update()
        if best:
            best.validate(loader)


def test_the_average_removes_the_noise_of_single_steps():
    model = nn.Linear(2, 2, bias=False)
    best = BestModel(model, steps=1000)
    for _ in range(1000):
        set_weight(model, torch.eye(2) + torch.randn(2, 2))
        best.update()
    best.validate(noisy_loader())
    best.restore()
    torch.testing.assert_close(model.weight.data, torch.eye(2), rtol=0, atol=0.4)


def test_an_overconfident_epoch_wins_if_it_is_better_after_temperature_scaling():
    model, loader = nn.Linear(2, 2, bias=False), noisy_loader()
    best = BestModel(model, steps=3)
    ignores_one_input = torch.tensor([[1.0, 0], [0, 0]])
    overconfident = 6 * torch.eye(2)
    losses = []
    for weight in (ignores_one_input, overconfident, ignores_one_input):
        set_weight(model, weight)
        best.update()
        losses.append(best.validate(loader))
    best.restore()
    assert losses[1] > losses[0]
    assert torch.equal(model.weight, overconfident)


def test_a_validation_set_without_mistakes_does_not_favour_an_untrained_model():
    """A low temperature would give the first weights a loss of 0, although their margin is tiny."""
    model, loader = nn.Linear(2, 2, bias=False), [(torch.eye(2), torch.arange(2))]
    best = BestModel(model, steps=2)
    for scale in (0.5, 5):
        set_weight(model, scale * torch.eye(2))
        best.update()
        best.validate(loader)
    best.restore()
    assert model.weight[0, 0] == 5


def test_it_does_not_disturb_training():
    loader = noisy_loader(32)
    start = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    states = []
    for keeps_best in (False, True):
        torch.manual_seed(0)
        model = copy.deepcopy(start)
        best = BestModel(model, steps=40) if keeps_best else None
        train(model, best, torch.optim.Adam(model.parameters()), loader, epochs=40)
        assert model.training
        states.append(model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_validate_returns_the_plain_loss_of_the_live_weights():
    model, loader = nn.Linear(2, 2), noisy_loader()
    best = BestModel(model, steps=100)
    train(model, best, torch.optim.SGD(model.parameters(), 1), loader * 30, epochs=1)
    x, y = loader[0]
    assert best.validate(loader) == pytest.approx(functional.cross_entropy(model(x), y).item())


def test_a_regression_is_judged_by_its_criterion():
    model, x = nn.Linear(1, 1, bias=False), torch.randn(20, 1)
    best = BestModel(model, steps=3)
    for weight in (0.0, 2.0, 5.0):
        set_weight(model, weight)
        best.update()
        best.validate([(x, 2 * x)], functional.mse_loss)
    best.restore()
    assert model.weight.item() == 2
    with pytest.raises(CalmixError, match="Float targets need a criterion"):
        best.validate([(x, 2 * x)])


def test_a_run_that_diverges_keeps_its_earlier_weights():
    model, loader = nn.Linear(2, 2, bias=False), noisy_loader()
    best = BestModel(model, steps=2)
    for scale in (1, math.nan):
        set_weight(model, scale * torch.eye(2))
        best.update()
        best.validate(loader)
    best.restore()
    assert torch.equal(model.weight, torch.eye(2))


def test_its_state_continues_a_run():
    loader = noisy_loader(32) * 10
    start = nn.Linear(2, 2)
    weights = []
    for resumes in (False, True):
        model = copy.deepcopy(start)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        best = BestModel(model, steps=60)
        train(model, best, optimizer, loader, epochs=3)
        if resumes:
            state = load(save(best.state_dict()))
            best = BestModel(model, steps=60)
            best.load_state_dict(state)
        train(model, best, optimizer, loader, epochs=3)
        best.restore()
        weights.append(model.weight)
    assert torch.equal(*weights)


def test_frozen_parameters_are_not_copied():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2))
    best = BestModel(model, steps=1)
    best.update()
    best.validate(noisy_loader())
    names = set(best.state_dict())
    assert "best.1.weight" in names
    assert not any(".0." in name for name in names)


def test_refusals():
    best = BestModel(nn.Linear(2, 2), steps=1)
    with pytest.raises(CalmixError, match="Call validate"):
        best.restore()
    with pytest.raises(CalmixError, match="not the state of a BestModel"):
        best.load_state_dict({"weight": torch.ones(1)})
    with pytest.raises(CalmixError, match="steps"):
        BestModel(nn.Linear(2, 2), steps=0)

import json
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from calmix import CalmixError
from calmix.mixing._kernel import SKMixup
from calmix.mixing._manifold import ManifoldMixup
from calmix.mixing._mixup import Mixup
from calmix.mixing._scheduler import MixingScheduler
from calmix.mixing._swap import FeatureSwap
from calmix.mixing._wrappers import RegMixup


def course(method, rows, width, epochs=40):
    """tau_max in each epoch, on labels of which a part is noise."""
    x = torch.randn(rows + 1000, 20)
    y = (x[:, :3] + 0.5 * torch.randn(len(x), 3)).argmax(dim=1)
    model = nn.Sequential(nn.Linear(20, width), nn.ReLU(), nn.Linear(width, 3))
    optimizer, scheduler, strengths = (
        torch.optim.Adam(model.parameters(), 0.02),
        MixingScheduler(method, epochs=epochs),
        [],
    )
    for _ in range(epochs):
        strengths.append(scheduler.tau_max)
        for batch in torch.randperm(rows).chunk(4):
            optimizer.zero_grad()
            method.loss(model, x[batch], y[batch]).backward()
            optimizer.step()
        scheduler.step(functional.cross_entropy(model(x[rows:]), y[rows:]))
    return strengths


@pytest.mark.parametrize(
    "wrap", [lambda kernel: kernel, lambda kernel: RegMixup(mixer=kernel), lambda kernel: ManifoldMixup(mixer=kernel)]
)
def test_it_mixes_a_network_that_memorises_and_eases_off(wrap):
    kernel = SKMixup()
    strengths = course(wrap(kernel), rows=100, width=128)
    assert strengths[0] < 0.01
    assert strengths[31] > 1
    assert strengths[31:] == sorted(set(strengths[31:]), reverse=True)
    assert kernel.tau_max == strengths[-1] == pytest.approx(strengths[31] / math.exp(10))


def test_it_leaves_a_network_that_cannot_memorise_nearly_unmixed():
    assert max(course(SKMixup(), rows=4000, width=4)) < 0.05


def test_without_a_training_loss_it_follows_the_validation_loss():
    scheduler = MixingScheduler(kernel := SKMixup(space="input"), epochs=50)
    weakest = kernel.tau_max
    for loss in (2.0, 1.5, math.nan, 1.0):
        scheduler.step(loss)
    assert kernel.tau_max == weakest
    scheduler.step(1.3)
    assert kernel.tau_max > 2 * weakest


def test_scoring_without_gradients_is_not_training():
    scheduler = MixingScheduler(method := SKMixup(), epochs=50)
    weakest = method.tau_max
    with torch.no_grad():
        method.loss(nn.Linear(2, 2), torch.randn(8, 2), torch.arange(8) % 2)
    scheduler.step(9.0)
    assert method.tau_max == weakest


@pytest.mark.parametrize("stop", [0, 3, 9])
def test_its_state_continues_a_run(stop):
    first, second = MixingScheduler(SKMixup(tau_max=0.5), epochs=10), MixingScheduler(SKMixup(), epochs=10)
    for _ in range(stop):
        first.step(1.0, training_loss=0.9)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for _ in range(3):
        assert first.tau_max == second.tau_max
        for scheduler in (first, second):
            scheduler.step(1.0, training_loss=torch.tensor(0.9, requires_grad=True))


def test_refusals():
    with pytest.raises(CalmixError, match="Give it SKMixup"):
        MixingScheduler(RegMixup(mixer=Mixup()), epochs=10)
    with pytest.raises(CalmixError, match="epochs must be"):
        MixingScheduler(SKMixup(), epochs=0)
    with pytest.raises(CalmixError, match="not a scheduler's"):
        MixingScheduler(SKMixup(), epochs=10).load_state_dict({"memory": 1})


def test_a_swap_takes_whole_features_and_the_kernels_weights(device):
    x, y = torch.randn(400, 2000, device=device), torch.arange(400, device=device)
    points, mixes = x[:, :2], []
    for method in (SKMixup(), FeatureSwap()):
        torch.manual_seed(0)
        mixes.append(method.step(lambda x: x[:, :400], x, y, features=points).mix)
    kernel, swap = mixes
    mixed, moved = swap(x), swap.partner != y
    assert ((mixed == x) | (mixed == x[swap.partner])).all()
    assert torch.allclose(swap.targets(y, 400).diag()[moved], (mixed == x).float().mean(dim=1)[moved])
    assert torch.allclose(swap.weight, kernel.weight, atol=0.05)

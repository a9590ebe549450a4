"""Adaptive mixing: how the strength follows the losses, and how its state is saved."""

import json
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

from calmix import CalmixError
from calmix.mixing import ManifoldMixup, MixingScheduler, Mixup, NoMixup, RegMixup, SKMixup


def train(method, rows, width, epochs=40, scheduled=None):
    """Train on partly random labels, and return tau_max in each epoch and after the last."""
    x = torch.randn(rows + 1000, 20)
    y = (x[:, :3] + 0.5 * torch.randn(len(x), 3)).argmax(dim=1)
    model = nn.Sequential(nn.Linear(20, width), nn.ReLU(), nn.Linear(width, 3))
    optimizer, strengths = torch.optim.Adam(model.parameters(), 0.02), []
    scheduler = MixingScheduler(scheduled or method, epochs=epochs)
    for _ in range(epochs):
        strengths.append(scheduler.tau_max)
        for batch in torch.randperm(rows).chunk(4):
            optimizer.zero_grad()
            method.loss(model, x[batch], y[batch], ids=batch).backward()
            optimizer.step()
        scheduler.step(functional.cross_entropy(model(x[rows:]), y[rows:]))
    return [*strengths, scheduler.tau_max]


def assert_draws_like(scheduled, fixed):
    """Check that a scheduled method draws the weights of a fixed one, folded to at least ½."""
    points = torch.randn(100, 4)
    with torch.random.fork_rng():
        expected = fixed.draw(points).weight
    torch.testing.assert_close(scheduled.draw(points).weight, expected.maximum(1 - expected))


def scripted_run(calls=40, scale=1.0, later_validation=0.8):
    """Map the progress to tau_max, for a network that overfits at first, and then no longer."""
    scheduler, strengths = MixingScheduler(SKMixup(), epochs=40), {}
    for call in range(1, calls + 1):
        progress = call / calls
        validation, training = (1.0, 0.5) if progress <= 0.1 else (later_validation, 1.3)
        scheduler.step(validation * scale, training_loss=training * scale, progress=progress)
        strengths[progress] = scheduler.tau_max
    return strengths


@pytest.mark.parametrize(
    "wrap",
    [
        lambda kernel: kernel,
        lambda kernel: RegMixup(mixer=kernel),
        lambda kernel: ManifoldMixup(mixer=kernel),
    ],
)
def test_it_mixes_a_network_that_overfits_and_ends_clean(wrap):
    kernel = SKMixup()
    strengths = train(wrap(kernel), rows=100, width=128, scheduled=kernel)
    assert max(strengths[:15]) == 20
    assert strengths[-1] == max(strengths[0], *strengths[38:]) < 1e-6
    assert kernel == SKMixup()


def test_a_loss_that_was_falling_anyway_does_not_pass_the_trial():
    scheduler = MixingScheduler(SKMixup(), epochs=40)
    for validation_loss in (1.0, 0.8, 0.7, 0.7, 0.7, 0.7, 0.7):
        assert scheduler.strength == (validation_loss < 1)
        scheduler.step(validation_loss, training_loss=0.5)
    assert scheduler.strength == 0


def test_mixing_goes_on_only_if_the_validation_loss_improves():
    improves = scripted_run(later_validation=0.8)
    stalls = scripted_run(later_validation=0.95)
    assert improves[0.15] == stalls[0.15] == 20
    assert improves[0.3] == 20
    assert max(tau_max for progress, tau_max in stalls.items() if progress >= 0.2) < 1e-6


@pytest.mark.parametrize(("paused_epochs", "resumes"), [(2, True), (70, False)])
def test_paused_mixing_resumes_if_the_loss_improves_in_good_time(paused_epochs, resumes):
    scheduler = MixingScheduler(SKMixup(), epochs=100)
    for _ in range(16):
        scheduler.step(1.0, training_loss=0.1)
    for _ in range(paused_epochs):
        assert scheduler.strength == 0
        scheduler.step(0.95, training_loss=0.01)
    scheduler.step(0.8, training_loss=0.01)
    assert (scheduler.strength > 0) == resumes


@pytest.mark.parametrize("epochs", [3, 20])
def test_a_short_run_is_exactly_a_plain_run(epochs):
    weights = []
    for method in (NoMixup(), SKMixup()):
        torch.manual_seed(0)
        x, y = torch.randn(32, 8), torch.arange(32) % 2
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 2))
        optimizer = torch.optim.Adam(model.parameters())
        scheduler = MixingScheduler(method if method != NoMixup() else SKMixup(), epochs=epochs)
        for epoch in range(epochs):
            optimizer.zero_grad()
            method.loss(model, x, y).backward()
            optimizer.step()
            scheduler.step(10.0 + epoch)  # far above the training loss, and rising
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_it_never_mixes_a_network_that_cannot_overfit():
    assert max(train(SKMixup(), rows=4000, width=4)) < 1e-6


@pytest.mark.parametrize(("training", "mixes"), [(1.4, True), (1.0, False)])
def test_a_training_loss_above_the_validation_loss_before_it_means_wrong_labels(training, mixes):
    scheduler = MixingScheduler(SKMixup(), epochs=40)
    scheduler.step(1.1, training_loss=2.0)
    scheduler.step(0.7, training_loss=training)
    assert (scheduler.tau_max > 1) == mixes


def test_a_weak_kernel_leaves_every_row_in_its_place():
    method = SKMixup(space="input")
    scheduler = MixingScheduler(method, epochs=1)
    x = torch.randn(500, 4)
    assert torch.equal(method(x, x)[0], x)
    as_in_the_paper = SKMixup(tau_max=scheduler.tau_max)
    assert as_in_the_paper.draw(x).weight.mean() == pytest.approx(0.5, abs=0.1)


def test_the_methods_settings_are_never_overwritten():
    method = RegMixup(mixer=SKMixup(tau_max=0.5, tau_std=0.3))
    settings = method.to_dict()
    scheduler = MixingScheduler(method, epochs=40)
    scheduler.step(1.0, training_loss=0.1)
    scheduler.load_state_dict(MixingScheduler(SKMixup(), epochs=40).state_dict())
    assert method.to_dict() == settings


def test_a_loaders_worker_gets_the_present_strength():
    method = SKMixup()
    MixingScheduler(method, epochs=40).step(1.0, training_loss=0.1)
    assert_draws_like(pickle.loads(pickle.dumps(method)), SKMixup(tau_max=20, tau_std=1))


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_scale_of_the_loss_changes_nothing(scale):
    assert scripted_run(scale=scale) == pytest.approx(scripted_run())


@pytest.mark.parametrize("calls", [10, 80])
def test_it_steers_by_the_share_that_is_done(calls):
    strengths = scripted_run(calls=calls)
    assert (
        strengths[0.1]
        == strengths[0.3]
        == 20
        > strengths[0.4]
        > 10
        > strengths[0.6]
        >= strengths[1.0]
    )


@pytest.mark.parametrize("progress", [None, 0.5, 1.1, math.nan])
def test_it_cannot_step_back_or_past_the_end(progress):
    scheduler = MixingScheduler(SKMixup(), epochs=2)
    scheduler.step(1.0)
    scheduler.step(1.0)
    with pytest.raises(CalmixError, match="at 100% of its 2 epochs"):
        scheduler.step(1.0, progress=progress)


def test_a_second_scheduler_starts_as_the_first_did():
    method, runs = SKMixup(space="memory", tau_max=0.5, tau_std=0.3), []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append(train(method, rows=100, width=16, epochs=30))
    assert runs[0] == runs[1]
    method.tau_max = 2.0
    scheduler = MixingScheduler(method, epochs=40)
    scheduler.step(1.0, training_loss=0.1)
    assert scheduler.tau_max == 40
    assert_draws_like(method, SKMixup(tau_max=40, tau_std=1.2))


def test_without_a_training_loss_it_follows_the_validation_loss():
    strengths = []
    for losses in ([2.0, 1.5, math.nan, 1.0, 0.7], [2.0, 1.5, math.nan, 3.0, 3.5]):
        scheduler = MixingScheduler(SKMixup(space="input"), epochs=50)
        for call, loss in enumerate(losses, 1):
            scheduler.step(loss, progress=call / 10)
        strengths.append(scheduler.tau_max)
    assert strengths[0] < 1e-6 < 1 < strengths[1]


@pytest.mark.parametrize(
    ("criterion", "counts"),
    [
        (functional.mse_loss, False),
        (lambda output, y: (output - y).abs().mean(), False),
        (functional.cross_entropy, True),
        (nn.BCEWithLogitsLoss(), True),
    ],
)
def test_a_regressions_training_loss_is_no_sign_of_overfitting(criterion, counts):
    method = SKMixup()
    scheduler = MixingScheduler(method, epochs=50)
    method.loss(nn.Linear(2, 2), torch.randn(8, 2), torch.rand(8, 2), criterion)
    scheduler.step(99.0)
    assert (scheduler.tau_max > 1) == counts


def test_scoring_without_gradients_is_not_training():
    method = SKMixup()
    scheduler = MixingScheduler(method, epochs=50)
    with torch.no_grad():
        method.loss(nn.Linear(2, 2), torch.randn(8, 2), torch.arange(8) % 2)
    scheduler.step(9.0)
    assert scheduler.tau_max < 1e-6


@pytest.mark.parametrize("stop", [0, 4, 10])
def test_its_state_continues_a_run(stop):
    first = MixingScheduler(SKMixup(tau_max=0.5), epochs=30)
    second = MixingScheduler(SKMixup(), epochs=30)
    for _ in range(stop):
        first.step(1.0, training_loss=0.7)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for _ in range(10):
        assert first.tau_max == second.tau_max
        for scheduler in (first, second):
            scheduler.step(1.0, training_loss=torch.tensor(0.7, requires_grad=True))


def test_a_state_of_format_2_goes_on_at_the_same_tau_max():
    scheduler = MixingScheduler(SKMixup(), epochs=10)
    scheduler.load_state_dict({"epochs": 10, "epoch": 4, "base": 0.5, "level": -2.0, "best": 0.7})
    assert scheduler.tau_max == pytest.approx(0.5 * math.exp(-2))
    assert scheduler.state_dict()["epoch"] == 4


def test_refusals():
    with pytest.raises(CalmixError, match="Give it SKMixup"):
        MixingScheduler(RegMixup(mixer=Mixup()), epochs=10)
    with pytest.raises(CalmixError, match="epochs must be"):
        MixingScheduler(SKMixup(), epochs=0)
    with pytest.raises(CalmixError, match="not a scheduler's"):
        MixingScheduler(SKMixup(), epochs=10).load_state_dict({"memory": 1})


@pytest.mark.parametrize(("epochs", "passes"), [(20, 1), (21, 2)])
def test_a_process_that_does_not_mix_keeps_in_step_with_those_that_may(epochs, passes, monkeypatch):
    """A forward pass of DistributedDataParallel waits for that of every other process."""
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    method, model, calls = SKMixup(), nn.Linear(2, 2), []
    model.register_forward_hook(lambda *_: calls.append(1))
    MixingScheduler(method, epochs=epochs)
    method.loss(model, torch.randn(8, 2), torch.arange(8) % 2)
    assert len(calls) == passes

"""`calibrate_head` folds a correction into the last layer, or leaves the model unchanged."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from calmix import CalmixError, Report
from calmix.calibrators._affine import TemperatureWithOffsets
from calmix.nn import calibrate_head


def inputs(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def draw_classes(logits):
    return torch.distributions.Categorical(logits=logits.float()).sample()


def network(n_logits=3, bias=True):
    """Return a network whose logits have a standard deviation of several units."""
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, n_logits, bias=bias))
    nn.init.normal_(model[2].weight, std=3)
    return model.requires_grad_(False)


def mean_gap(first, second):
    return float((first - second).abs().mean())


class Wrapped(nn.Module):
    """A network that declares its head first, and has a last step of any kind."""

    def __init__(self, last_step):
        super().__init__()
        self.head = nn.Linear(8, 3)
        self.body = nn.Linear(4, 8)
        self.last_step = last_step

    def forward(self, x):
        return self.last_step(self.head(self.body(x) * 10), x)


@pytest.mark.parametrize(
    ("offsets", "dtype", "name"),
    [
        ([0, 0, 0], torch.float32, "temperature"),
        ([1.5, 0, -1], torch.float32, "temperature-with-offsets"),
        ([1.5, 0, -1], torch.bfloat16, "temperature-with-offsets"),
        ([1.5, 0, -1], torch.float16, "temperature-with-offsets"),
    ],
)
def test_it_recovers_the_true_probabilities(offsets, dtype, name):
    model = network().to(dtype).train()
    x = inputs(2000, 4).to(dtype)
    true_logits = model(x).float() / 4 + torch.tensor(offsets)
    before = copy.deepcopy(model)
    weight = model[2].weight
    batches = zip(x.split(500), draw_classes(true_logits).split(500), strict=True)

    report = calibrate_head(model, batches)

    assert isinstance(report, Report)
    assert report.to_dict()["calibrator"]["name"] == name
    assert mean_gap(model(x).float().softmax(1), true_logits.softmax(1)) < 0.02
    assert_close(model[0].state_dict(), before[0].state_dict(), rtol=0, atol=0)
    assert model.state_dict().keys() == before.state_dict().keys()
    assert model[2].weight is weight
    assert weight.dtype == dtype
    assert model.training


def test_calibrating_again_changes_nothing():
    model = network()
    x = inputs(600, 4)
    loader = [(x, draw_classes(model(x) / 4 + torch.tensor([1.5, 0, -1])))]
    calibrate_head(model, loader)
    once = copy.deepcopy(model.state_dict())
    assert calibrate_head(model, loader).to_dict()["calibrator"]["name"] == "none"
    assert_close(model.state_dict(), once, rtol=0, atol=0)


def test_the_report_does_not_judge_the_correction_on_the_examples_that_fitted_it():
    model = network(n_logits=20)
    x = inputs(300, 4)
    y = draw_classes(model(x) / 4 + torch.linspace(-2, 2, 20))
    report = calibrate_head(model, [(x, y)]).to_dict()
    fitted_nll = float(functional.cross_entropy(model(x), y))
    # Twenty parameters flatter 300 examples by about 20 / 300 (Akaike).
    assert report["metrics"]["nll"]["value"] > fitted_nll + 0.03


def test_a_head_without_a_bias_gets_a_temperature_and_a_report_of_what_remains():
    model = network(bias=False)
    x = inputs(1500, 4)
    logits = model(x)
    report = calibrate_head(model, [(x, draw_classes(logits / 4 + torch.tensor([1.5, 0, -1])))])
    temperature = report.to_dict()["calibrator"]["temperature"]
    assert model[2].bias is None
    assert_close(model(x), logits / temperature)
    assert "class_rate" in [finding["kind"] for finding in report.verdict["findings"]]


@pytest.mark.parametrize("labels", ["ids", "floats", "column"])
def test_one_logit(labels):
    model = network(n_logits=1)
    x = inputs(1500, 4)
    risk = (model(x) / 4 - 2).sigmoid()
    column = risk.bernoulli()
    y = {"ids": column[:, 0].long(), "floats": column[:, 0], "column": column}[labels]
    calibrate_head(model, [(x, y)])
    assert mean_gap(model(x).sigmoid(), risk) < 0.02


def test_each_label_of_a_multilabel_head_gets_its_own_correction():
    model = network()
    x = inputs(1500, 4)
    risks = (model(x) / torch.tensor([2, 4, 8]) + torch.tensor([0, -2, 1])).sigmoid()
    calibrate_head(model, [(x, risks.bernoulli())])
    assert mean_gap(model(x).sigmoid(), risks) < 0.025


def test_a_segmentation_network_with_a_dict_and_ignored_pixels():
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
    model.requires_grad_(False)
    x = inputs(40, 2, 4, 4) * 20
    x[:, :, :2] = 0  # Equal pixels must not join all the images into one cluster.
    true_logits = model(x) / 4 + torch.tensor([1.0, 0, -1])[:, None, None]
    y = draw_classes(true_logits.movedim(1, -1))
    y[:2] = 255
    hook = model.register_forward_hook(lambda _, __, logits: {"out": logits})
    loader = [(x[:2], y[:2]), (x[2:], y[2:])]
    calibrate_head(model, loader, ignore_index=255, output=lambda returned: returned["out"])
    hook.remove()
    assert mean_gap(model(x).softmax(1), true_logits.softmax(1)) < 0.02


def test_multiple_choice_gets_a_temperature():
    model = nn.Sequential(network(n_logits=1), nn.Flatten())
    x = inputs(1000, 5, 4)
    true_logits = model(x) / 4
    calibrate_head(model, [(x, draw_classes(true_logits))])
    assert mean_gap(model(x).softmax(1), true_logits.softmax(1)) < 0.02


def test_the_head_is_the_layer_that_runs_last_also_under_autocast():
    model = Wrapped(lambda logits, x: logits)
    x = inputs(1000, 4)
    with torch.autocast("cpu", torch.bfloat16):
        true_logits = model(x).detach().float() / 4
        calibrate_head(model, [(x, draw_classes(true_logits))])
        assert mean_gap(model(x).detach().float().softmax(1), true_logits.softmax(1)) < 0.02


def tied():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 3), nn.Linear(3, 3))
    model[2].weight = model[1].weight
    return model


def used_twice():
    layer = nn.Linear(3, 3)
    return nn.Sequential(nn.Linear(4, 3), layer, layer)


NOT_THE_OUTPUT = "is not the output of its last linear layer"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Wrapped(lambda logits, x: logits.softmax(1)), "Remove the softmax"),
        (lambda: Wrapped(lambda logits, x: logits.log_softmax(1)), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: logits * 2), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: logits + x[:, :3] / 10), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: logits.flip(1)), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: 30 * (logits / 30).tanh()), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: x[:, :3]), NOT_THE_OUTPUT),
        (lambda: Wrapped(lambda logits, x: logits[:, :2]), NOT_THE_OUTPUT),
        (lambda: nn.Sequential(network(bias=False), nn.ReLU()), NOT_THE_OUTPUT),
        (used_twice, NOT_THE_OUTPUT),
        (tied, "are tied to '1.weight'"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), "computed from other"),
        (lambda: Wrapped(lambda logits, x: logits / 0), "NaN or infinite"),
        (nn.Identity, "runs no nn.Linear"),
    ],
)
def test_a_model_that_cannot_take_the_correction_is_left_unchanged(build, message):
    model = build()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(CalmixError, match=message):
        calibrate_head(model, [(inputs(60, 4), torch.arange(60) % 2)])
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(module._forward_hooks for module in model.modules())


def test_weights_that_would_overflow_are_not_written():
    model = nn.Linear(1, 1, bias=False).half().requires_grad_(False)
    model.weight.fill_(2**15)
    x = (inputs(500, 1) / 2**16).half()
    with pytest.raises(CalmixError, match=r"too large for torch\.float16"):
        calibrate_head(model, [(x, (model(x).float() * 6).sigmoid().bernoulli())])
    assert model.weight == 2**15


def test_unsuitable_loaders():
    x = inputs(60, 4)
    dataset = TensorDataset(x, torch.arange(60) % 3)
    share = DataLoader(dataset, 10, sampler=DistributedSampler(dataset, num_replicas=2, rank=0))
    loaders = {
        "among 2 processes": share,
        "no labelled row": [],
        "at least 10": [dataset[:6]],
        "needs class ids": [(x, inputs(60, 3))],
        "one-hot": [(x, torch.eye(3).repeat(20, 1))],
    }
    for message, loader in loaders.items():
        with pytest.raises(CalmixError, match=message):
            calibrate_head(network(), loader)


def test_the_offsets_and_the_temperature_stay_finite_if_the_classes_are_separable():
    logits = 2 * np.eye(3).repeat(20, axis=0)
    y = logits.argmax(axis=1)
    probs = TemperatureWithOffsets(inputs="logits").fit(logits, y).predict_proba(logits)
    assert probs.max() == pytest.approx((60 + 1 / 3) / 61, abs=1e-3)

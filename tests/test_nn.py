"""`calmix.nn`: collecting a model's logits, and its calibrator as a torch module."""

import copy

import numpy as np
import pytest
import torch
from support import simulated
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from calmix import CalmixError, calibrators, metrics
from calmix.mixing import WithIds
from calmix.nn import Calibrated, collect

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")

# These exported names need arguments, or do not calibrate class scores.
OTHERS = {"Calibrator", "Conformal", "PerLabel", "PriorShift", "VarianceScaling", "load"}
NAMES = [getattr(calibrators, name).name for name in calibrators.__all__ if name not in OTHERS]


def identity_model(classes):
    """Return a model whose logits are its inputs."""
    model = nn.Linear(classes, classes, bias=False)
    nn.init.eye_(model.weight)
    return model


def rows(classes, count=600):
    y, logits = simulated(count, classes=classes, temperature=3)
    return torch.tensor(logits).float(), torch.tensor(y)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", [*NAMES, "prior"])
def test_torch_agrees_with_numpy_and_loads_into_a_fresh_wrapper(name, classes, device):
    calibrator = name
    if name == "prior":
        frequencies = np.arange(1, classes + 1)
        calibrator = calibrators.PriorShift(frequencies / frequencies.sum())
    x, y = rows(classes)
    fitted = Calibrated(identity_model(classes).to(device), calibrator).fit([(x, y)])
    new = torch.cat([x, torch.randn(200, classes) * 40, torch.zeros(1, classes)]).to(device)
    expected = fitted.calibrator_.predict_proba(new)
    assert fitted(new).exp().detach().cpu().numpy() == pytest.approx(expected, abs=1e-5)
    fresh = nn.Sequential(Calibrated(nn.Linear(classes, classes, bias=False))).to(device)
    fresh.load_state_dict(nn.Sequential(fitted).state_dict())
    assert torch.equal(fresh(new), fitted(new))
    assert torch.equal(copy.deepcopy(fitted).half().float()(new), fitted(new))


@pytest.mark.parametrize("name", ["capped", "quadratic", "spline", "isotonic", "structured-matrix"])
def test_it_compiles_and_exports(name):
    torch.compiler.reset()
    x, y = rows(3)
    fitted = Calibrated(identity_model(3), name).fit([(x, y)])
    assert_close(torch.compile(fitted, backend="eager", fullgraph=True)(x), fitted(x))
    exported = torch.export.export(
        fitted, (x[:5],), dynamic_shapes=(({0: torch.export.Dim("rows")},),)
    )
    assert_close(exported.module()(x), fitted(x))


def test_loaders_of_tuples_and_dicts_leave_the_mode_alone():
    class Two(nn.Module):
        def forward(self, a, b):
            return {"logits": a + b}

    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    x, y = rows(3, 20)
    expected = model.eval()(x)
    model[1].train()
    named = [
        {"image": item, "kind": label, "file": "a.png"} for item, label in zip(x, y, strict=True)
    ]
    for collected in (
        collect(model, DataLoader(WithIds(TensorDataset(x, y)), 8)),
        collect(model, DataLoader(WithIds(named), 8), target="kind"),
        collect(Two(), iter([{"b": expected, "a": 0 * x, "labels": y}])),
        collect(Two(), [(expected, 0 * x, y)], target=2),
    ):
        assert_close(tuple(collected), (expected, y))
    assert [item.training for item in model.modules()] == [False, False, True]
    with pytest.raises(CalmixError, match="target="):
        collect(model, DataLoader(named))
    with pytest.raises(CalmixError, match="no labelled row"):
        collect(model, [])
    with pytest.raises(CalmixError, match="not fitted"):
        Calibrated(model)(x)


@pytest.mark.parametrize("class_dim", [1, -1])
def test_dense_ids(class_dim, monkeypatch):
    flat, labels = rows(3, 6000)
    logits = flat.view(60, 10, 10, 3).movedim(-1, class_dim)
    y = labels.view(60, 10, 10).clone()
    y[:, 0] = 255
    layout = {"ignore_index": 255, "class_dim": class_dim}
    loader = DataLoader(TensorDataset(logits, y), 7)
    collected = collect(nn.Identity(), loader, **layout)
    assert_close(collected.logits, flat[y.flatten() != 255])
    assert collected.clusters.tolist() == np.arange(60).repeat(90).tolist()
    temperature = calibrators.Temperature("logits").fit(logits, y, **layout)
    assert (
        temperature.temperature_ == calibrators.Temperature("logits").fit(*collected).temperature_
    )
    # Reaching the real limit would take hundreds of megabytes.
    monkeypatch.setattr("calmix.nn._fitting._MAX_DENSE_LOGITS", 9000)
    fitted = Calibrated(nn.Identity()).fit(loader, **layout)
    expected = temperature.predict_proba(logits)
    assert fitted(logits).exp().numpy() == pytest.approx(expected, abs=0.03)

    probs = logits.softmax(class_dim)
    total = metrics.Accumulator(**layout).update([0], [[1.0, 0]]).reset()
    for part, ids in [*loader, (logits, torch.full_like(y, 255))]:
        total.update(ids, logits=part)
    flat_probs = collected.logits.softmax(dim=1)
    for name, value in total.compute().items():
        metric = getattr(metrics, name)
        assert metric(y, probs, **layout) == pytest.approx(value, abs=1e-5)
        assert metric(collected.y, flat_probs) == pytest.approx(value, abs=1e-5)
    by_image = metrics.interval(metrics.nll, collected.y, flat_probs, clusters=collected.clusters)
    assert metrics.interval(metrics.nll, y, probs, **layout) == pytest.approx(by_image, abs=1e-5)


def test_ignored_rows_and_a_wrong_axis():
    assert metrics.accuracy([1, -100, 0], [0.9, 0.9, 0.9], sample_weight=[3, 5, 1]) == 0.75
    with pytest.raises(CalmixError, match="class_dim=-1"):
        metrics.nll(np.zeros((2, 5), int), np.full((2, 5, 4), 0.25))
    with pytest.raises(CalmixError, match="Every label"):
        metrics.nll([-100], [0.5])


@pytest.mark.parametrize("shape", [(600,), (600, 1)])
def test_one_logit_and_float_labels(shape):
    logits, y = rows(2)
    x = logits.diff().view(shape)
    fitted = Calibrated(nn.Identity(), "platt").fit([(x, y.float().view(shape))])
    expected = fitted.calibrator_.predict_proba(logits)
    assert fitted(x).exp().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_an_absent_option_gets_exactly_nothing(name, tmp_path):
    logits, y = rows(5)
    logits[:, 0] += 4  # This makes "auto" need terms for each class.
    logits[::2, 4][y[::2] != 4] = -torch.inf
    fitted = Calibrated(nn.Identity(), name).fit([(logits, y)])
    fitted.calibrator_.save(tmp_path / "saved")
    probs = calibrators.load(tmp_path / "saved").predict_proba(logits)
    assert ((probs == 0) == logits.isinf().numpy()).all()
    assert torch.equal(fitted(logits).isinf(), logits.isinf())
    assert fitted(logits).exp().numpy() == pytest.approx(probs, abs=1e-5)


def test_a_zero_is_not_trusted_as_a_probability_or_once_it_was_wrong():
    logits, y = rows(5)
    logits[:, 0] += 4
    logits[::2, 4][y[::2] != 4] = -torch.inf
    probs = logits.softmax(dim=1)
    assert calibrators.Auto().fit(probs, y).predict_proba(probs).all()
    logits[0, y[0]] = -torch.inf
    assert Calibrated(nn.Identity()).fit([(logits, y)])(logits).isfinite().all()


def test_a_temperature_takes_any_number_of_options():
    logits, y = rows(5)
    fitted = Calibrated(nn.Identity(), "temperature").fit([(logits, y)])
    expected = (logits[:, :4] / fitted.calibrator_.temperature_).log_softmax(dim=1)
    assert_close(fitted(logits[:, :4]), expected)
    with pytest.raises(CalmixError, match="gives 4 classes"):
        Calibrated(nn.Identity(), "platt").fit([(logits, y)])(logits[:, :4])


def test_a_state_loads_whether_or_not_either_side_is_compiled():
    def forms(model):
        return Calibrated(model), Calibrated(torch.compile(model, backend="eager"))

    logits, y = rows(3)
    for fitted in forms(identity_model(3)):
        fitted.fit([(logits, y)])
        for state in (fitted.state_dict(), torch.compile(fitted).state_dict()):
            for fresh in forms(nn.Linear(3, 3, bias=False)):
                fresh.load_state_dict(state)
                assert_close(fresh(logits), fitted(logits))


@pytest.mark.parametrize("kind", [calibrators.Spline, calibrators.StructuredMatrix])
def test_what_follows_autos_choice_is_applied_and_loaded_in_order(kind, monkeypatch):
    logits, y = rows(3)

    # Data rarely call for both a final temperature and an offset, so they are set by hand.
    def fit_with_every_stage(auto, logits, y):
        auto.calibrator_ = kind("logits").fit(logits, y)
        auto.temperature_ = 0.7
        auto.offsets_ = np.array([0.0, 1.0, 0.0])

    monkeypatch.setattr(calibrators.Auto, "_fit", fit_with_every_stage)
    fitted = Calibrated(nn.Identity()).fit([(logits, y)])
    fresh = Calibrated(nn.Identity())
    fresh.load_state_dict(fitted.state_dict())

    expected = fitted.calibrator_.predict_proba(logits)
    assert fitted(logits).exp().numpy() == pytest.approx(expected, abs=1e-5)
    assert torch.equal(fresh(logits), fitted(logits))


def test_a_state_with_part_of_a_stage_is_refused():
    state = Calibrated(nn.Identity(), "platt").fit([rows(3)]).state_dict()
    del state["calibrator.bounds"]
    with pytest.raises(CalmixError, match="coefficients"):
        Calibrated(nn.Identity()).load_state_dict(state, strict=False)


def test_the_calibrator_follows_the_model_into_shared_memory_and_out_of_the_meta_device():
    x, y = rows(3)
    fitted = Calibrated(identity_model(3), "platt").fit([(x, y)])
    assert all(buffer.is_shared() for buffer in fitted.share_memory().buffers())
    fresh = copy.deepcopy(fitted).to("meta").to_empty(device="cpu")
    fresh.load_state_dict(fitted.state_dict())
    assert torch.equal(fresh(x), fitted(x))


def test_replacing_collected_logits_keeps_the_clusters():
    masks = torch.zeros(2, 4, dtype=torch.int64)
    collected = collect(nn.Identity(), [(torch.randn(2, 3, 4), masks)])
    assert collected._replace(logits=2 * collected.logits).clusters is collected.clusters

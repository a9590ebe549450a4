"""`Calibrated.predict`: prediction sets, abstention, the OOD flag, and `output=`."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.testing import assert_close

from calmix import CalmixError, CalmixWarning, mixing
from calmix._data.rows import Rows
from calmix._models.outliers import TrainedModel, fit_detector
from calmix.calibrators._outliers import EmbeddingMoments
from calmix.nn import BestModel, Calibrated, collect
from calmix.nn._embeddings import MiddleLayers, choose_middle_layers, run_and_embed

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")

CLASSES = 4
WIDTH = 12
CENTRES = 2.5 * torch.eye(CLASSES, WIDTH)


def blobs(count, seed):
    """Return examples around one centre for each class, which hardly vary in their last feature."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (count,), generator=generator)
    x = CENTRES[y] + torch.randn(count, WIDTH, generator=generator)
    x[:, -1] *= 0.05
    return x, y


def overconfident_model():
    model = nn.Linear(WIDTH, CLASSES, bias=False)
    model.weight.data = 3 * CENTRES
    return model


def fit(calibrator="temperature", model=None, seed=0):
    calibrated = Calibrated(model or overconfident_model(), calibrator)
    return calibrated.fit([blobs(300, 2 * seed)], reference=[blobs(200, 2 * seed + 1)])


def test_a_calibrator_for_one_logit_refuses_a_model_with_several():
    x, y = blobs(100, seed=0)
    calibrated = Calibrated(nn.Linear(WIDTH, 1), "temperature").fit([(x, y % 2)])
    calibrated.model = overconfident_model()
    with pytest.raises(CalmixError, match="one logit for each example"):
        calibrated(x)


class Returning(nn.Module):
    """A model whose logits are inside a dict or a tuple."""

    def __init__(self, model, wrap):
        super().__init__()
        self.model = model
        self.wrap = wrap

    def forward(self, x):
        return self.wrap(self.model(x))


@pytest.mark.parametrize("calibrator", ["temperature", "structured-matrix"])
def test_the_guarantees_hold_over_calibration_sets(calibrator):
    x, y = blobs(5000, seed=1000)
    coverages = []
    error_rates = []
    false_alarms = []
    for seed in range(25):
        result = fit(calibrator, seed=seed).predict(x, level=0.95, error_rate=0.1)
        coverages.append(result.set[range(len(y)), y].float().mean())
        error_rates.append((result.prediction != y)[~result.abstain].float().mean())
        false_alarms.append(result.outlier.float().mean())
    assert 0.943 < np.mean(coverages) < 0.965
    assert np.sum(np.array(error_rates) > 0.1) <= 3
    assert np.nanmean(error_rates) > 0.02  # It does not merely abstain.
    assert 0.005 < np.mean(false_alarms) < 0.015


def test_everything_survives_a_state_dict(device):
    fitted = fit("auto", overconfident_model().to(device))
    x, _ = blobs(50, seed=9)
    expected = fitted.predict(x, level=0.9, error_rate=0.2)
    assert all(tensor.device.type == torch.device(device).type for tensor in expected)
    assert not expected.probs.requires_grad
    assert_close(expected.probs, fitted(x.to(device)).exp())
    assert torch.equal(expected.prediction, expected.probs.argmax(dim=1))

    fresh = Calibrated(nn.Linear(WIDTH, CLASSES, bias=False).to(device))
    assert "not fitted" in repr(fresh)
    fresh.load_state_dict(load(save(fitted.state_dict())))
    for other in (fresh, copy.deepcopy(fitted), pickle.loads(pickle.dumps(fitted))):
        assert_close(other.predict(x, level=0.9, error_rate=0.2), expected, rtol=0, atol=0)
        assert f"calibrator={fitted.calibrator_.calibrator_.name!r}" in repr(other)


def test_what_was_not_asked_for_is_none_and_a_partial_state_is_refused():
    x, _ = blobs(5, seed=9)
    plain = Calibrated(overconfident_model(), "temperature").fit([blobs(300, 0)])
    assert plain.predict(x)[3:] == (None, None, None, None)
    with pytest.raises(CalmixError, match="fraction"):
        plain.predict(x, level=90)
    with pytest.warns(CalmixWarning, match="No row can be answered"):
        assert plain.predict(x, error_rate=0.001).abstain.all()

    fitted = fit()
    state = fitted.state_dict()
    del state["detector.threshold"]
    with pytest.raises(CalmixError, match=r"detector\.threshold"):
        plain.load_state_dict(state, strict=False)
    # A state without statistics must not be served with those of an earlier fit.
    kept = ("model", "calibrator")
    fitted.load_state_dict({key: value for key, value in state.items() if key.startswith(kept)})
    assert fitted.predict(x).outlier is None
    with pytest.raises(CalmixError, match="fit"):
        fitted.predict(x, level=0.9)


def test_unfamiliar_and_broken_inputs_are_flagged():
    x, _ = blobs(200, seed=9)
    x[:, -1] = 8
    x[0] = torch.nan
    result = fit().predict(x, level=0.9, error_rate=0.2)
    assert result.outlier.float().mean() > 0.95
    assert result.outlier[0]
    assert result.abstain[0]
    assert result.set[0].all()


def test_predict_leaves_the_model_alone_and_works_compiled_and_in_threads():
    model = nn.Sequential(nn.Dropout(), overconfident_model())
    fitted = fit(model=model)
    batches = [blobs(count, seed=9)[0] for count in range(1, 40)]
    expected = [fitted.predict(x) for x in batches]
    assert model.training
    assert not model[1]._forward_pre_hooks
    model.eval()
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fitted.predict, batches)), expected)
    compiled = torch.compile(model, backend="eager")
    compiled(batches[5])
    assert_close(fit(model=compiled).predict(batches[5]), expected[5])


def test_a_segmentation_network_that_returns_a_dict():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 3, 1))
    model = Returning(network, lambda logits: {"out": logits})
    x = torch.randn(180, 3, 6, 5)
    y = torch.distributions.Categorical(logits=4 * network(x).movedim(1, -1)).sample()
    loader = [(x[:60], y[:60])]
    with pytest.raises(CalmixError, match="output="):
        Calibrated(model).fit(loader)
    with pytest.raises(CalmixError, match="function"):
        Calibrated(model, output="out")
    fitted = Calibrated(model, "temperature", output=lambda returned: returned["out"])
    fitted.fit(loader, reference=[(x[60:120], y[60:120])])
    result = fitted.predict(x[120:], level=0.9, error_rate=0.4)
    assert result.probs.shape == result.set.shape == (60, 3, 6, 5)
    assert result.prediction.shape == result.abstain.shape == (60, 6, 5)
    assert result.set.gather(1, y[120:, None]).float().mean() == pytest.approx(0.9, abs=0.03)
    assert result.outlier.float().mean() < 0.1
    assert fitted.predict(x[:9] + 3).outlier.all()


@pytest.mark.parametrize(
    "method",
    [
        mixing.Mixup(),
        mixing.SKMixup(),
        mixing.SKMixup(space="memory"),
        mixing.ManifoldMixup(),
        mixing.RegMixup(),
        mixing.MIT(),
        mixing.LocalMixup(),
    ],
    ids=lambda method: method.name,
)
def test_output_gets_what_the_model_returned(method):
    x, y = blobs(16, seed=0)
    network = nn.Sequential(nn.Linear(WIDTH, WIDTH), overconfident_model())
    losses = []
    for wrap, output in [
        (lambda logits: logits, None),
        (lambda logits: {"logits": 0 * logits, "out": logits}, lambda returned: returned["out"]),
        (lambda logits: (None, logits), lambda returned: returned[1]),
    ]:
        model = Returning(network, wrap)
        assert_close(collect(model, [(x, y)], output=output).logits, network(x))
        loss = BestModel(model, steps=1).validate([(x, y)], output=output)
        assert loss == pytest.approx(nn.functional.cross_entropy(network(x), y).item())
        torch.manual_seed(0)
        losses.append(copy.deepcopy(method).loss(model, x, y, ids=torch.arange(16), output=output))
    assert losses[0] == losses[1] == losses[2]


def test_a_multi_label_head():
    torch.manual_seed(0)
    model = overconfident_model()
    x, classes = blobs(3000, seed=0)
    risks = (model(x).detach() / 6 - 1).sigmoid()
    y = risks.bernoulli()
    fitted = Calibrated(model, "platt").fit([(x[500:], y[500:])], reference=[(x[:500], y[:500])])
    result = fitted.predict(x)
    assert (result.probs - risks).abs().mean() < 0.02
    assert_close(result.probs, fitted(x).sigmoid())
    assert torch.equal(result.prediction, result.probs > 0.5)
    assert result.outlier.float().mean() < 0.02
    fresh = Calibrated(model)
    fresh.load_state_dict(fitted.state_dict())
    assert_close(fresh.predict(x), result)
    with pytest.raises(CalmixError, match="multi-label"):
        fitted.predict(x, level=0.9)
    with pytest.raises(CalmixError, match="one-hot"):
        fresh.fit([(x, nn.functional.one_hot(classes).float())])
    with pytest.raises(CalmixError, match="0 or 1"):
        fresh.fit([(x, risks)])


def test_one_logit_gives_sets_of_two_classes():
    torch.manual_seed(0)
    model = nn.Linear(WIDTH, 1)
    x, _ = blobs(3000, seed=0)
    y = (4 * model(x)).sigmoid().bernoulli().detach()
    fitted = Calibrated(model, "platt").fit([(x[:999], y[:999])], reference=[(x[-99:], y[-99:])])
    result = fitted.predict(x[999:-99], level=0.95)
    assert result.set.gather(1, y[999:-99].long()).float().mean() == pytest.approx(0.95, abs=0.02)
    assert result.outlier.float().mean() < 0.03


def test_fit_keeps_a_bounded_sample(monkeypatch):
    # Reaching the real limit would take hundreds of megabytes.
    monkeypatch.setattr("calmix.nn._fitting._MAX_LOGITS", 500 * CLASSES)
    loader = (blobs(100, seed) for seed in range(50))
    fitted = Calibrated(overconfident_model(), "temperature").fit(loader)
    assert 200 < len(fitted.state_dict()["decisions.scores"]) <= 500
    assert fitted.calibrator_.temperature_ == pytest.approx(3, rel=0.25)


def test_middle_layers_find_noise_and_torch_agrees_with_the_detector_of_train():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1)]
    # Nothing of the image reaches this head, as if training had taught it to ignore textures.
    layers[-1].weight.data.zero_()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    smooth = nn.functional.interpolate(torch.randn(900, 3, 3, 3), size=16, mode="bilinear")
    smooth *= 0.3
    y = torch.arange(300) % 2
    reference, held_out, familiar = smooth.split(300)
    fitted = Calibrated(model, "none").fit([(held_out, y)], reference=[(reference, y)])
    fresh = Calibrated(model)
    fresh.load_state_dict(fitted.state_dict())
    noise = torch.randn(50, 3, 16, 16)
    assert fresh.predict(noise).outlier.float().mean() > 0.9
    assert fresh.predict(familiar).outlier.float().mean() < 0.04

    @torch.no_grad()
    def embed(x):
        logits, embeddings, middle = run_and_embed(model, x, None, choose_middle_layers(model))
        return torch.cat([*middle, embeddings], dim=1).numpy(), logits.numpy()

    embeddings, logits = embed(held_out)
    widths = MiddleLayers(model.modules(), choose_middle_layers(model)).widths
    trained = TrainedModel(
        600, embed(reference)[0], embeddings, Rows(), True, widths, logits=logits
    )
    detector = fit_detector(trained._replace(reference_labels=y.numpy()))
    scores = fresh.predict(noise).outlier_score.numpy()
    assert scores == pytest.approx(detector.scores(*embed(noise)), rel=1e-3)


def test_no_saved_mean_is_that_of_a_rare_class():
    points = np.random.default_rng(0).normal(size=(23, 6))
    for sizes, n_means in [([10, 10, 3], 2), ([17, 3, 3], 2), ([20, 1, 2], 1)]:
        classes = np.repeat([0, 1, 2], sizes)
        assert len(EmbeddingMoments(6, 3).add(points, classes).fit().means) == n_means

import json

import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from torch import nn

import calmix
from calmix import CalmixError, metrics
from calmix._audit.ood import measure_ood
from calmix.nn import Calibrated, _scoring, collect, evaluate


def linear(*shape):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 3))


def batches(model, shape, n_batches=4, size=100, mean=0.0):
    """Return batches whose labels are drawn from the model, which is therefore calibrated."""
    loader = []
    for _ in range(n_batches):
        x = mean + 3 * torch.randn(size, *shape)
        logits = model(x).detach().movedim(1, -1)
        loader.append((x, torch.distributions.Categorical(logits=logits).sample()))
    return loader


def test_a_plain_module_is_audited_and_scored_by_its_confidence():
    model = linear(8)
    loader = batches(model, [8])
    faint = [0.5 * torch.randn(50, 8), 0.5 * torch.randn(50, 8)]
    shifts = {"louder": lambda x: x.mul_(5), "same": lambda x: x}
    report = evaluate(model, iter(loader), shifts=shifts, ood={"faint": faint})
    content = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert model.training

    logits, y = collect(model, loader)
    assert report.metrics == calmix.audit(y, logits=logits).metrics
    assert content["shifts"]["same"]["ece"] == content["metrics"]["ece"]
    louder = content["shifts"]["louder"]
    expected_ece = metrics.ece(y, model(5 * torch.cat([x for x, _ in loader])).softmax(1))
    assert louder["ece"]["value"] == pytest.approx(expected_ece, abs=1e-5)
    assert louder["status"] == "overconfident"
    assert "under the shift 'louder'." in report.verdict["text"]

    familiar = 1 - logits.softmax(1).amax(1).numpy()
    unfamiliar = 1 - model(torch.cat(faint)).detach().softmax(1).amax(1).numpy()
    result = content["ood"]["faint"]
    expected_auroc = roc_auc_score(np.arange(500) >= 400, np.append(familiar, unfamiliar))
    assert result["auroc"]["value"] == pytest.approx(expected_auroc, abs=1e-4)
    passed = np.mean(unfamiliar <= np.sort(familiar)[379])
    assert result["fpr_at_95_tpr"]["value"] == pytest.approx(passed)
    assert result["score"] == "confidence"
    assert result["flagged"] is None
    assert content["outliers"] is None


def test_a_calibrated_model_is_judged_by_its_own_flag_and_thresholds():
    model = linear(1, 4, 4)
    shape = [1, 4, 4]
    train, validation, test = (batches(model, shape, n_batches=3, mean=5) for _ in range(3))
    calibrated = Calibrated(model, "temperature").fit(validation, reference=train)
    x_ood = torch.randn(60, *shape)
    ood = {"labelled": [(x_ood, torch.full((60,), 99))], "<bare>": [(x_ood,)]}
    report = evaluate(calibrated, test, ood=ood)
    content = report.to_dict()

    flagged = calibrated.predict(x_ood).outlier.double().mean().item()
    assert flagged > 0.5
    assert content["ood"]["labelled"]["flagged"]["value"] == pytest.approx(flagged)
    assert content["ood"]["labelled"]["score"] == "outlier_score"
    assert content["ood"]["<bare>"] == content["ood"]["labelled"]
    logits, y = collect(model, test)
    assert content["uncalibrated"]["nll"]["value"] == pytest.approx(
        metrics.nll(y, logits.softmax(1))
    )
    answers = calibrated.predict(torch.cat([x for x, _ in test]), level=0.9)
    assert content["outliers"] == pytest.approx(answers.outlier.double().mean().item())
    [sets] = [rule for rule in content["conformal"] if rule["level"] == 0.9]
    assert sets["size"] == pytest.approx(answers.set.sum(1).double().mean().item())

    page = report.to_html()
    for text in ("Under noise", "Under blur", "FPR at 95% TPR", "AURC", "&lt;bare&gt;"):
        assert text in page
    assert "chosen on validation data" in page


class Rescaled(nn.Module):
    """A model that takes its images in another scale and layout."""

    def __init__(self, model, undo):
        super().__init__()
        self.model = model
        self.undo = undo

    def forward(self, pixel_values):
        return self.model(self.undo(pixel_values))


def test_noise_and_blur_do_not_depend_on_how_the_images_are_normalised():
    model = linear(3, 6, 6)
    images = torch.rand(200, 3, 6, 6)
    y = model(images).argmax(1)
    mean = torch.tensor([0.2, 0.5, 0.9]).view(3, 1, 1)
    std = torch.tensor([0.1, 0.3, 2.0]).view(3, 1, 1)

    def confidences(undo, inputs):
        loader = [{"pixel_values": inputs, "labels": y}]
        shifts = evaluate(Rescaled(model, undo), loader).to_dict()["shifts"]
        assert list(shifts) == ["noise", "blur"]
        assert shifts["noise"]["levels"][0]["accuracy"]["value"] == 1
        assert shifts["noise"]["accuracy"]["value"] < 0.9
        return [level["confidence"]["value"] for name in shifts for level in shifts[name]["levels"]]

    expected = pytest.approx(confidences(lambda x: x, images), abs=1e-5)
    assert confidences(lambda x: x * std + mean, (images - mean) / std) == expected
    assert confidences(lambda x: x.movedim(-1, 1) / 255, images.movedim(1, -1) * 255) == expected


def test_only_an_image_model_gets_shifts_by_default():
    model = linear(8)
    assert evaluate(model, batches(model, [8], 1)).to_dict()["shifts"] == {}
    model = linear(1, 4, 4)
    assert evaluate(model, batches(model, [1, 4, 4], 1), shifts={}).to_dict()["shifts"] == {}
    shifts = evaluate(model, batches(model, [1, 4, 4], 12)).to_dict()["shifts"]
    assert 400 < shifts["blur"]["examples"] <= 1000


def test_the_pixels_of_a_segmentation_model_are_sampled_and_clustered(monkeypatch):
    monkeypatch.setattr(_scoring, "_MAX_POSITIONS", 1000)
    torch.manual_seed(0)
    model = nn.Conv2d(1, 3, 1)
    loader = batches(model, [1, 8, 8], n_batches=3, size=10)
    for _, masks in loader:
        masks[:, 0] = 255
    report = evaluate(model, loader, ignore_index=255, ood={"flat": [torch.zeros(5, 1, 8, 8)]})
    content = report.to_dict()
    assert content["clusters"] == 30
    assert 500 < content["rows"] <= 1000
    assert "1,680 labelled pixels" in content["description"]["Rows"]
    assert content["shifts"]["noise"]["examples"] == 30
    assert content["ood"]["flat"]["auroc"]["value"] == 1


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 3)

    def forward(self, input_ids, attention_mask):
        assert attention_mask.shape == input_ids.shape
        return {"scores": self.embedding(input_ids)}


def test_padding_does_not_count_in_the_score_of_a_text():
    torch.manual_seed(0)
    ids = torch.randint(1, 20, (40, 6))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    padded = {key: nn.functional.pad(value, (0, 10)) for key, value in inputs.items()}
    report = evaluate(
        Tagger(),
        [inputs | {"labels": ids % 3}],
        shifts={"typos": lambda x: x | {"input_ids": x["input_ids"] - 1}},
        ood={"padded": [padded]},
        class_dim=-1,
        output=lambda returned: returned["scores"],
    ).to_dict()
    assert report["clusters"] == 40
    assert report["shifts"]["typos"]["nll"] != report["metrics"]["nll"]
    assert report["ood"]["padded"]["auroc"]["value"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_binary_and_multi_label_heads(n_outputs, is_calibrated):
    torch.manual_seed(0)
    model = nn.Linear(4, n_outputs)
    x = 3 * torch.randn(200, 4)
    y = torch.bernoulli(model(x).detach().sigmoid())
    accuracy = ((model(x) > 0) == y).double().mean().item()
    if is_calibrated:
        model = Calibrated(model, "temperature").fit([(x, y)])
    report = evaluate(model, [(x, y)], shifts={"same": lambda x: x}, ood={"faint": [x / 10]})
    content = report.to_dict()
    assert content["task"] == ("classification" if n_outputs == 1 else "multilabel")
    assert content["shifts"]["same"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert content["ood"]["faint"]["auroc"]["value"] > 0.6
    if n_outputs == 2 and is_calibrated:
        assert "Out-of-distribution detection" in report.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shifts": [abs]}, "shifts is a list"),
        ({"shifts": {"a": 3}}, "not a function"),
        ({"shifts": {"a": lambda _: None}}, "Under the shift 'a'.*NoneType"),
        ({"shifts": {"a": lambda x: x[:1]}}, "same examples"),
        ({"shifts": {"a": lambda x: x * torch.nan}}, "Under the shift 'a'.*NaN"),
        ({"ood": {"a": torch.zeros(5, 8)}}, "not a loader"),
        ({"ood": {"a": []}}, r"ood\['a'\].*no example"),
    ],
)
def test_errors_name_the_argument(options, message):
    model = linear(8)
    with pytest.raises(CalmixError, match=message):
        evaluate(model, batches(model, [8], 1), **options)


def test_what_is_not_a_classifier_is_refused():
    model = linear(8)
    [(x, y)] = batches(model, [8], 1)
    with pytest.raises(CalmixError, match="not fitted"):
        evaluate(Calibrated(model), [(x, y)])
    with pytest.raises(CalmixError, match="Remove the softmax"):
        evaluate(nn.Sequential(model, nn.Softmax(1)), [(x, y)])
    with pytest.raises(CalmixError, match="needs class ids"):
        evaluate(nn.Linear(8, 1), [(x, torch.randn(100))])
    with pytest.raises(CalmixError, match="no labelled row"):
        evaluate(model, [])


@pytest.mark.parametrize(("n_familiar", "n_ood"), [(40, 1000), (1000, 40), (300, 300)])
def test_the_interval_of_the_false_positive_rate_holds_the_truth(n_familiar, n_ood):
    rng = np.random.default_rng(0)
    truth = norm.cdf(norm.ppf(0.95) - 2)
    results = [
        measure_ood(rng.normal(size=n_familiar), rng.normal(2, size=n_ood), None)
        for _ in range(200)
    ]
    rates = [result.false_positive_rate for result in results]
    assert np.mean([rate.low <= truth <= rate.high for rate in rates]) >= 0.92

"""The recipe for fine-tuning, on a tiny network with random weights in a folder."""

import json

import numpy as np
import pytest
import torch
from support import blobs, prepare, refusal, run, run_json, save_tiny_resnet
from torch import nn

import calmix
from calmix._models.networks.pixel_scorer import augmented_views
from calmix._training.learners.base import Callback
from calmix._training.learners.pixels.learner import PixelLearner
from calmix._training.learners.pixels.relative_rates import relative_rate_groups
from calmix.mixing import SKMixup


@pytest.fixture
def model(tmp_path):
    save_tiny_resnet(tmp_path / "model")
    return f"timm/{tmp_path / 'model'}"


@pytest.fixture
def images(tmp_path):
    x, y = blobs(60)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    return tmp_path / "x.npz"


def interrupt(*_):
    raise KeyboardInterrupt


def use_the_older_recipe(patch):
    """Make the default mix, and the saved plan lack the recipe's version, as in release 0.1.0."""
    settings = PixelLearner.settings.fget

    def without_version(learner):
        return {key: value for key, value in settings(learner).items() if key != "recipe_version"}

    patch.setattr(PixelLearner, "settings", property(without_version))
    patch.setattr(PixelLearner, "default_method", lambda _: SKMixup(tau_max=0.01))


def test_the_default_is_no_mixing_and_a_named_method_mixes(images, model):
    runs = {
        method: calmix.train(images, model=model, epochs=1, method=method)
        for method in ("auto", "none", "mixup")
    }
    heads = {method: made.predictor.scorer.weights["head.weight"] for method, made in runs.items()}
    assert np.array_equal(heads["auto"], heads["none"])
    assert not np.array_equal(heads["mixup"], heads["none"])
    assert runs["auto"].report.to_dict()["description"]["Method"] == "none"
    assert runs["mixup"].report.to_dict()["description"]["Method"] == "mixup"


def test_a_regression_is_not_mixed_or_predicted_from_other_views(tmp_path, model):
    x, _ = blobs(60)
    np.savez(tmp_path / "x.npz", x=x, y=np.linspace(0, 1, 60))
    learner = prepare(tmp_path / "x.npz", model=model).prepared.learner
    assert learner.default_method().name == "none"
    assert learner.recipe.architecture["views"] == {}


def test_each_layers_rate_follows_its_weights_its_depth_and_the_length_of_the_run():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4))
    first, last, norm = network
    nn.init.constant_(first.weight, 0.1)
    nn.init.constant_(last.weight, 0.1)
    nn.init.zeros_(norm.weight)

    def rates(n_steps):
        groups = relative_rate_groups(network, n_steps)
        assert groups[0]["params"][0] is last.weight  # The option learning_rate sets this group's.
        return {weight: group["lr"] for group in groups for weight in group["params"]}

    short = rates(100)
    assert short.keys() == set(network.parameters())
    assert short[first.weight] < short[last.weight] == short[last.bias]
    assert short[norm.weight] > 0
    assert rates(10) == short
    assert rates(400)[last.weight] == pytest.approx(short[last.weight] / 2)
    nn.init.constant_(last.weight, 0.8)
    assert rates(100)[last.weight] == pytest.approx(8 * short[last.weight])


@pytest.mark.parametrize(("augment", "columns"), [("crop", [2, 3, 4]), ("crop-flip", [29, 28, 27])])
def test_the_second_view_is_mirrored_only_if_training_images_are(images, model, augment, columns):
    recipe = prepare(images, model=model, augment=augment).prepared.learner.recipe
    pixels = torch.arange(32.0).expand(1, 3, 32, 32)
    unchanged, second = augmented_views(pixels, **recipe.architecture["views"])
    assert torch.equal(unchanged, pixels)
    assert second[0, 0, 0, :3].tolist() == columns


def test_a_resumed_run_is_identical_and_exports(images, model, tmp_path, monkeypatch):
    command = ["train", images, "--model", model, "--augment", "crop-flip", "--epochs", 2]
    run(*command, "--out", tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(Callback, "epoch", interrupt)
        run(*command, "--out", tmp_path / "broken", status=130)
    assert "--method none, not mixup" in refusal(
        *command, "--out", tmp_path / "broken", "--resume", "--method", "mixup"
    )
    run(*command, "--out", tmp_path / "broken", "--resume")
    whole = calmix.load(tmp_path / "whole").scorer.weights
    resumed = calmix.load(tmp_path / "broken").scorer.weights
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)
    exported = run_json("export", tmp_path / "whole", "--out", tmp_path / "model.onnx")
    assert exported["difference"] < 1e-4


def test_a_checkpoint_of_the_older_recipe_keeps_its_method(images, model, tmp_path, monkeypatch):
    command = ["train", images, "--model", model, "--epochs", 2, "--out", tmp_path / "run"]
    with monkeypatch.context() as patch:
        use_the_older_recipe(patch)
        patch.setattr(Callback, "epoch", interrupt)
        run(*command, status=130)
    result = run_json(*command, "--resume")
    assert result["description"]["Method"] == "sk (tau_max=0.01)"


def test_a_comparison_notes_the_runs_of_the_older_recipe(images, model, tmp_path, monkeypatch):
    options = ["--model", model, "--methods", "auto", "--epochs", 1]
    with monkeypatch.context() as patch:
        use_the_older_recipe(patch)
        run("compare", images, *options, "--seeds", 1, "--out", tmp_path / "old")
    run("compare", images, *options, "--seeds", 2, "--out", tmp_path / "old")
    saved = json.loads((tmp_path / "old/comparison.json").read_text())
    assert saved["earlier"]["runs"] == ["auto-0", "none-0"]

    for _ in range(2):  # Today's work is not taken for older work when it is opened again.
        run("compare", images, *options, "--seeds", 1, "--out", tmp_path / "new")
    assert "earlier" not in json.loads((tmp_path / "new/comparison.json").read_text())

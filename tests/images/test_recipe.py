import numpy as np
import pytest
import torch
from support import blobs, prepare

import calmix


def recipe_for(tmp_path, shape, count=30):
    x = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    np.savez(tmp_path / "x.npz", x=x, y=np.arange(count) % 2)
    return prepare(tmp_path / "x.npz", model="fastnet", size=max(shape)).prepared.learner.recipe


@pytest.mark.parametrize(
    "shape", [(8, 8), (9, 64), (16, 16), (28, 28), (32, 32), (48, 64), (128, 128)]
)
def test_the_network_suits_any_size(tmp_path, shape):
    maps = recipe_for(tmp_path, shape).network()[:-2](torch.rand(2, 3, *shape))
    assert 3 <= min(maps.shape[2:]) <= 5


def test_an_image_faces_the_other_way_in_each_epoch(tmp_path):
    recipe = recipe_for(tmp_path, (32, 32))
    pixels = torch.arange(32, dtype=torch.uint8)[:, None].expand(6, 32, 32, 3)
    first, second = (
        recipe.augmented(pixels, torch.arange(6), epoch)[:, 0, :, 0] for epoch in (1, 2)
    )
    assert (
        (first[:, 5] < first[:, 25]).tolist()
        == (second[:, 5] > second[:, 25]).tolist()
        == [False, True] * 3
    )


def test_a_mirror_image_gets_the_same_answer_and_the_steering_is_shown(tmp_path, monkeypatch):
    # These images are too easy to need mixing.
    monkeypatch.setattr("calmix.mixing._scheduler.OVERFITTING_GAP", -2)
    monkeypatch.setattr("calmix.mixing._scheduler.MIN_EPOCHS_LEFT", 0)
    x, y = blobs(60)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    made = calmix.train(tmp_path / "x.npz", epochs=5, calibrator="none")
    actual = made.predictor.predict_proba(x)
    assert actual == pytest.approx(made.predictor.predict_proba(x[:, :, ::-1]), abs=1e-5)
    first, steered, *_, eased = made.report.to_dict()["steering"]["tau_max"]
    assert max(first, eased) < steered / 100
    assert "Mixing strength" in made.report.to_html()


def test_it_learns_in_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "calmix._training.learners.pixels.processes.gains_from_bf16", lambda kind: True
    )
    x, y = blobs(60, size=8)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    assert calmix.train(tmp_path / "x.npz", epochs=4).report.metrics["accuracy"]["value"] == 1

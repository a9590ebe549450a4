"""The out-of-distribution flag of image models, on networks with random weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import blobs, save_tiny_resnet
from torch import nn

import calmix
from calmix.nn import Calibrated
from calmix.nn._sharpness import sharpness


def blur(images):
    return np.stack([Image.fromarray(image).resize((16, 16)).resize((32, 32)) for image in images])


def halve_the_resolution(images):
    small = images[:, ::2, ::2]
    return small.repeat(2, axis=1).repeat(2, axis=2)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_saved_run_flags_blurred_images(tmp_path, freeze):
    save_tiny_resnet(tmp_path / "model")
    x, y = blobs(120, size=32)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    options = {"model": f"timm/{tmp_path / 'model'}", "epochs": 1, "method": "none"}
    calmix.train(tmp_path / "x.npz", freeze=freeze, out=tmp_path / "run", **options)
    loaded = calmix.load(tmp_path / "run")
    familiar, _ = blobs(60, seed=1, size=32)
    assert loaded.predict_outlier(familiar).mean() < 0.2
    assert loaded.predict_outlier(blur(familiar)).mean() > 0.95


def test_calibrated_flags_a_lower_resolution_that_the_network_cannot_see():
    torch.manual_seed(0)
    # The convolution reads only every second pixel, which the lower resolution keeps.
    layers = [nn.Conv2d(3, 8, 1, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)]
    x, y = blobs(900)

    def as_input(images):
        return torch.from_numpy(images).permute(0, 3, 1, 2) / 255

    reference, held_out, familiar = zip(
        as_input(x).split(300), torch.tensor(y).split(300), strict=True
    )
    fitted = Calibrated(nn.Sequential(*layers), "none").fit([held_out], reference=[reference])
    assert fitted.predict(familiar[0]).outlier.float().mean() < 0.04
    assert fitted.predict(as_input(halve_the_resolution(x[600:]))).outlier.all()


def test_sharpness_doubles_at_each_order_for_a_checkerboard_and_is_finite_for_one_pixel():
    checkerboard = (torch.arange(8)[:, None] + torch.arange(6)) % 2
    assert sharpness(checkerboard.expand(1, 3, 8, 6).half()).tolist() == [[2, 4, 8, 16]]
    assert sharpness(torch.ones(1, 3, 1, 1)).tolist() == [[0, 0, 0, 0]]

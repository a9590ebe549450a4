"""The exact pixels that decoding and augmentation give."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from support import prepare

from calmix import CalmixError
from calmix._models.images.arrays import as_images
from calmix._models.images.decode import Decoder
from calmix._models.images.files import size_of
from calmix._models.images.high_bit_depth import high_bit_depth_values
from calmix._models.images.images import Images
from calmix._models.images.inspection import inspect
from calmix._training.learners.pixels.augment import Augment

GREY = np.repeat(
    np.repeat(np.array([[0, 80, 160], [240, 120, 40]], np.uint8), 16, axis=0), 16, axis=1
)
RGB = np.repeat(GREY[..., None], 3, axis=2)


def decode(path, size):
    return Decoder(size)(path)


def as_pixels(x, name):
    x = as_images(x, name)
    return Images.from_raw(x, Decoder(x.shape[1:3])).read()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("grey.png", lambda: Image.fromarray(GREY)),
        ("alpha.PNG", lambda: Image.fromarray(RGB).convert("RGBA")),
        ("grey-alpha.png", lambda: Image.fromarray(GREY).convert("LA")),
        ("palette.gif", lambda: Image.fromarray(RGB).quantize()),
        ("cmyk.JPG", lambda: Image.fromarray(RGB).convert("CMYK")),
        ("16-bit.png", lambda: Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("16-bit.tif", lambda: Image.fromarray(GREY.astype(">u2") * 257)),
        ("float.tiff", lambda: Image.fromarray(GREY / np.float32(255))),
        ("café.bmp", lambda: Image.fromarray(RGB)),
        ("large.jpeg", lambda: Image.fromarray(RGB).resize((960, 640), Image.Resampling.NEAREST)),
        ("wider.png", lambda: Image.fromarray(np.pad(GREY, ((0, 0), (30, 30)), "edge"))),
    ],
)
def test_every_way_of_saving_gives_the_same_pixels(tmp_path, name, make):
    make().save(tmp_path / name)
    pixels = decode(str(tmp_path / name), (32, 48))
    assert pixels.dtype == np.uint8
    assert np.abs(pixels.astype(int) - RGB)[8::16, 8::16].max() <= 2


@pytest.mark.parametrize("name", ["turned.jpg", "turned.tiff"])
def test_exif_rotation(name, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif)
    assert size_of(str(tmp_path / name)) == (32, 48)
    assert np.abs(decode(str(tmp_path / name), (32, 48)).astype(int) - RGB).max() <= 2


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (8, 8), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert decode(str(tmp_path / "clear.png"), (8, 8)).min() == 255


@pytest.mark.parametrize(
    "x",
    [
        GREY[None],
        GREY[None, None],
        RGB[None].transpose(0, 3, 1, 2),
        RGB[None] / 255,
        RGB[None].astype(np.float32),
        RGB[None].astype(np.int64),
        RGB[None].astype(np.uint16) * 257,
        np.dstack([RGB, np.full_like(GREY, 255)])[None],
    ],
)
def test_arrays(x):
    assert np.array_equal(as_pixels(x, "x"), RGB[None])


def test_the_batched_crop_and_flip_is_torchvisions(device):
    from torchvision.transforms.v2 import functional

    image = torch.randint(256, (16, 24, 3), dtype=torch.uint8)
    padded = functional.pad(image.permute(2, 0, 1), [3, 2], padding_mode="reflect")
    crops = [functional.crop(padded, top, left, 16, 24) for top in range(5) for left in range(7)]
    possible = {
        view.permute(1, 2, 0).numpy().tobytes() for crop in crops for view in (crop, crop.flip(2))
    }
    batch = Augment(crop=True, flip=True).shift_and_flip(image.to(device).expand(2000, -1, -1, -1))
    assert {view.tobytes() for view in batch.cpu().numpy()} == possible


def test_an_array_from_0_to_1_is_a_near_duplicate_of_its_8_bit_version():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    as_floats = inspect(pixels / 255, array_max=1)
    assert as_floats.fingerprint == inspect(pixels).fingerprint
    assert as_floats.projection == pytest.approx(inspect(pixels).projection)


def deep_png(values):
    """Pillow writes no 16-bit colour. Each row is stored as its difference from the one above."""

    def chunk(name, content):
        return (
            struct.pack(">I", len(content))
            + name
            + content
            + struct.pack(">I", zlib.crc32(name + content))
        )

    rows = np.diff(
        values.astype(">u2").view(np.uint8).reshape(len(values), -1), axis=0, prepend=np.uint8(0)
    )
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    content = zlib.compress(b"".join(b"\2" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", content)
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_colour_keeps_its_depth(tmp_path, bits):
    for number, image in enumerate(
        np.random.default_rng(0).integers(2**bits, size=(30, 12, 16, 3))
    ):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        file = tmp_path / "ab"[number % 2] / f"{number}.png"
        file.write_bytes(deep_png(image))
    assert np.array_equal(high_bit_depth_values(str(file)), image)
    pixels = prepare(tmp_path).prepared.learner.data.train.features.read()
    assert len(np.unique(pixels)) > 200


def test_a_matrix_is_not_a_batch_of_images():
    with pytest.raises(CalmixError, match="shape"):
        as_pixels(GREY, "x")

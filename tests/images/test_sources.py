import sys
import unicodedata

import numpy as np
import pytest
from support import blobs, prepare, write_csv, write_images

from calmix import CalmixError, CalmixWarning


def prepared(path, target=None, **options):
    return prepare(path, target, **options).prepared


def parts(rows):
    return rows.learner.data.train, rows.learner.data.validation, rows.test


def sizes(rows):
    return [len(part) for part in parts(rows)]


def colours(rows):
    """The class names that go with red, green and blue, which must be the same in every part."""
    pairs = set()
    for part in parts(rows):
        pairs |= set(
            zip(part.features.read().mean(axis=(1, 2)).argmax(axis=1), part.y, strict=True)
        )
    return [rows.learner.task.classes[label] for _, label in sorted(pairs)]


@pytest.mark.filterwarnings("error::calmix.CalmixWarning")
def test_class_folders_with_clutter(tmp_path):
    paths, _ = write_images(
        tmp_path, 30, classes=("train", "NA", unicodedata.normalize("NFD", "café"))
    )
    for name in (
        ".DS_Store",
        "train/._0.png",
        "train/Thumbs.db",
        "__MACOSX/train/0.png",
        ".ipynb_checkpoints/0.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("clutter")
    (tmp_path / "NA/older").mkdir()
    paths[1].rename(tmp_path / "NA/older/1.PNG")
    (tmp_path / "NA/loop").symlink_to(tmp_path / "NA")
    rows = prepared(tmp_path)
    assert (colours(rows), sum(sizes(rows))) == (["train", "NA", "café"], 30)


def test_other_files_are_passed_over_aloud(tmp_path):
    write_images(tmp_path, 30)
    (tmp_path / "red/photo.heic").write_text("")
    with pytest.warns(CalmixWarning, match="1 file .*photo.heic"):
        prepared(tmp_path)


def test_parts_above_the_classes(tmp_path):
    for part, count in (("Train", 30), ("valid", 9), ("test", 2)):
        write_images(tmp_path / part, count, seed=count)
    rows = prepared(tmp_path)
    assert (sizes(rows), colours(rows)) == ([30, 9, 2], ["red", "green", "blue"])
    write_images(tmp_path / "test", 1, classes=["pink"])
    with pytest.raises(CalmixError, match=r"'pink' .* not one of the classes"):
        prepared(tmp_path)


def test_a_table_of_paths(tmp_path):
    paths, y = write_images(tmp_path / "photos", 30)
    files = [str(path.relative_to(tmp_path)).replace("/", "\\") for path in paths]
    table = write_csv(
        tmp_path / "t.csv",
        {"photo": files, "colour": np.array(["r", "g", "b"])[y], "grams": y + np.arange(30) / 99},
    )
    assert colours(prepared(table, "colour")) == ["r", "g", "b"]
    assert prepared(table, "grams").learner.task.family == "regression"
    assert prepare(table, "colour", drop="photo").prepared.encoder.kind == "table"
    paths[4].unlink()
    with pytest.raises(CalmixError, match=r"Cannot find 1 image of column 'photo' .*4.png"):
        prepared(table, "colour")


def test_class_ids_keep_their_names(tmp_path):
    x, y = blobs(30)
    np.savez(tmp_path / "train.npz", x=x, y=y, classes=["red", "green", "blue"])
    x, y = blobs(30, seed=1)
    np.savez(tmp_path / "ids.npz", x=x, y=y[:, None])
    np.savez(tmp_path / "reordered.npz", x=x, y=2 - y, classes=["blue", "green", "red"])
    for test in ("ids.npz", "reordered.npz"):
        actual = colours(prepared(tmp_path / "train.npz", test=tmp_path / test))
        assert actual == ["red", "green", "blue"]


def test_a_public_set_by_name(tmp_path, monkeypatch):
    from torchvision import datasets

    class Fake:
        classes = ("red", "green", "blue")

        def __init__(self, root, train, download):
            print("Downloading")
            self.data, self.targets = blobs(30) if train else blobs(6, seed=1)

    def offline(*_, **__):
        raise RuntimeError("Error downloading:\nno route")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "CIFAR10", Fake)
    monkeypatch.setattr(datasets, "FashionMNIST", offline)
    assert sizes(prepared(tmp_path.relative_to(tmp_path) / "CIFAR-10")) == [24, 6, 6]
    with pytest.raises(
        CalmixError, match="Cannot download fashion-mnist: Error downloading: no route"
    ):
        prepared(tmp_path.relative_to(tmp_path) / "fashion_mnist")


@pytest.mark.parametrize("in_memory", [True, False])
def test_every_unreadable_image_is_named_first(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("calmix._models.images.images.IN_MEMORY_BYTES", 10**9 * in_memory)
    paths, _ = write_images(tmp_path, 30)
    assert prepared(tmp_path).learner.data.train.features.in_memory == in_memory
    paths[7].write_bytes(paths[7].read_bytes()[:200])
    paths[20].write_text("<html>")
    with pytest.raises(CalmixError, match="Cannot read 2 images") as raised:
        prepared(tmp_path)
    assert all(
        text in str(raised.value) for text in ("7.png", "truncated", "20.png", "not in a known")
    )


def test_folders_that_are_not_classes(tmp_path):
    with pytest.raises(CalmixError, match="no images"):
        prepared(tmp_path)
    write_images(tmp_path, 30)
    with pytest.raises(CalmixError, match="no folder for each class"):
        prepared(tmp_path / "red")
    (tmp_path / "pink").mkdir()
    with pytest.raises(CalmixError, match=r"class 'pink' .* has no images"):
        prepared(tmp_path)


@pytest.mark.parametrize(
    ("shape", "options", "model", "size"),
    [
        ((28, 28), {}, "fastnet", (28, 28)),
        ((32, 64), {}, "fastnet", (32, 64)),
        ((90, 70), {"freeze": False}, "timm/resnet18.a1_in1k", (96, 96)),
        ((300, 400), {"augment": "crop"}, "timm/resnet18.a1_in1k", (224, 224)),
        ((300, 400), {"model": "resnet34"}, "resnet34", (48, 64)),
        ((32, 32), {"model": "timm/vit_tiny_patch16_224"}, "timm/vit_tiny_patch16_224", (224, 224)),
        ((32, 32), {"size": 16}, "fastnet", (16, 16)),
    ],
)
def test_the_model_and_size_suit_the_images(tmp_path, shape, options, model, size):
    np.savez(tmp_path / "x.npz", x=np.zeros((30, *shape), np.uint8), y=np.arange(30) % 2)
    rows = prepared(tmp_path / "x.npz", **options)
    assert (rows.learner.recipe.model, rows.test.features.read().shape[1:3]) == (model, size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "resnet-18"}, "Did you mean 'resnet18'"),
        ({"model": "timm/resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"model": "timm/hf-hub:someone/model"}, "timm has no model"),
        ({"model": "timm/vit_tiny_patch16_224", "size": 32}, "224×224 pixels only"),
        ({"augment": "rand-augment"}, "Did you mean 'randaugment'"),
        ({"size": 10**6}, "size= must"),
    ],
)
def test_bad_options(tmp_path, options, message):
    write_images(tmp_path, 30)
    with pytest.raises(CalmixError, match=message):
        prepared(tmp_path, **options)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    write_images(tmp_path, 30)
    for name in ("timm", "torchvision.transforms"):
        monkeypatch.setitem(sys.modules, name, None)
    assert prepared(tmp_path).learner.recipe.model == "fastnet"
    for options in ({"model": "timm/resnet18"}, {"augment": "jitter"}):
        with pytest.raises(CalmixError, match=r'pip install ".\[vision\]"'):
            prepared(tmp_path, **options)

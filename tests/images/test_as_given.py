"""Images as people really hand them over."""

import numpy as np
import pytest
from PIL import Image
from support import blobs, prepare, write_csv, write_images

import calmix
from calmix import CalmixError, CalmixWarning

CLASSES = ["blue", "green", "red"]
strict = pytest.mark.filterwarnings("error::calmix.CalmixWarning")


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_images(folder, 60)
    return calmix.train(folder, epochs=3, calibrator="none").predictor


def sizes(experiment):
    datasets = experiment.datasets
    return [len(datasets.train), len(datasets.validation), len(datasets.test)]


@strict
def test_one_image_gives_one_prediction(predictor):
    x = blobs(4, seed=1)[0]
    images = [Image.fromarray(one) for one in x]
    expected = predictor.predict_proba(x)
    for one in (x[0], x[0] / 255, images[0], images[0].convert("RGBA"), images[:1]):
        assert predictor.predict_proba(one) == pytest.approx(expected[:1], abs=1e-4)
    for grey in (x[0, :, :, 0], x[0, :, :, :1], images[0].convert("L")):
        assert predictor.predict_proba(grey).shape == (1, 3)
    assert predictor.predict_proba([images[0], images[1].resize((40, 30))]).shape == (2, 3)
    assert predictor.predict_proba(x[..., 0]).shape == (4, 3)
    with pytest.warns(CalmixWarning, match="three grey images"):
        predictor.predict_proba(x[0].transpose(2, 0, 1))


@strict
@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "TestSet"),
        ("archive/train2017", "archive/test2017"),
    ],
)
def test_parts_under_other_names(tmp_path, train, test):
    write_images(tmp_path / train, 30)
    write_images(tmp_path / test, 9, seed=1)
    train, test = (tmp_path / part.partition("/seg")[0] for part in (train, test))
    for experiment in (prepare(tmp_path), prepare(train, test=test)):
        assert (experiment.data.loaded.task.classes, sizes(experiment)) == (CLASSES, [24, 6, 9])


def test_classes_a_level_down_are_named(tmp_path):
    for seed, site in enumerate(("north", "steam_train")):
        write_images(tmp_path / site, 30, seed)
    with pytest.warns(
        CalmixWarning, match="taken to be 'north', 'steam_train'.* 'blue', 'green', 'red'"
    ):
        prepare(tmp_path)


@pytest.mark.parametrize("kind", ["png", "tif", "uint16", "int16", "float32"])
@pytest.mark.parametrize(("low", "high"), [(0, 120), (0, 4095), (30_000, 31_000)])
def test_deep_images_have_one_scale_which_is_saved(tmp_path, kind, low, high):
    y = np.arange(45) % 3
    x = np.rint(
        low + (high - low) * (np.random.default_rng(0).random((45, 16, 16)) + y[:, None, None]) / 3
    )
    if kind in ("png", "tif"):
        data = tmp_path / "scans"
        given = [data / f"{label}/{number}.{kind}" for number, label in enumerate(y)]
        for path, values in zip(given, x, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.astype(np.uint16)).save(path)
    else:
        given = x.astype(kind)
        data = tmp_path / "scans.npz"
        np.savez(data, x=given, y=y)
    pixels = prepare(data).prepared.learner.data.train.features.read()
    assert len(np.unique(pixels)) > 120
    if (kind, high) in (("png", 120), ("uint16", 4095)):
        calmix.train(data, epochs=30, out=tmp_path / "run")
        predictor = calmix.load(tmp_path / "run")
        assert predictor.predict(given).tolist() == y.tolist()
        actual = predictor.predict_proba(given[:1])
        assert actual == pytest.approx(predictor.predict_proba(given)[:1], abs=1e-4)
        with pytest.warns(CalmixWarning, match="those of 1 image lie well outside"):
            predictor.predict(x[2:3].astype(np.uint16) * 9)


def test_a_dark_image_alone_is_read_as_in_a_batch(tmp_path):
    x, y = blobs(30)
    np.savez(tmp_path / "x.npz", x=x.astype(np.float32), y=y)
    predictor = calmix.train(tmp_path / "x.npz", epochs=2).predictor
    batch = np.stack([x[0] % 2, x[1]]).astype(np.float32)
    actual = predictor.predict_proba(batch[:1])
    assert actual == pytest.approx(predictor.predict_proba(batch)[:1], abs=1e-4)
    assert predictor.predict_proba(x / 255) == pytest.approx(predictor.predict_proba(x), abs=1e-4)


def listed(folder, name, count=30, seed=0):
    x, y = blobs(count, seed)
    folder.mkdir(parents=True)
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(folder / f"{name.format(number)}.png")
    return [name.format(number) for number in range(count)], y


@strict
@pytest.mark.parametrize(
    ("folder", "cell"),
    [("train", "{}.png"), ("train", "{}"), ("train", "train/{}"), ("images/train/part1", "{}")],
)
def test_names_without_their_folder_or_suffix(tmp_path, folder, cell):
    names, y = listed(tmp_path / folder, "{}")
    listed(tmp_path / "test", "{}", seed=1)
    table = write_csv(tmp_path / "trainLabels.csv", {"id": map(cell.format, names), "label": y})
    train = prepare(table, "label").prepared.learner.data.train
    assert np.array_equal(train.features.read(), blobs(30)[0][train.position])


def test_names_that_are_unclear_or_lost(tmp_path):
    names, y = listed(tmp_path / "a", "scan_{}")
    columns = {"image": names, "age": np.arange(30) % 7, "label": y}
    table = write_csv(tmp_path / "labels.csv", columns)
    with pytest.warns(CalmixWarning, match="'image' matches the names of images.*model="):
        assert prepare(table, "label").prepared.encoder.kind == "table"
    assert prepare(table, "label", model="fastnet").prepared.encoder.kind == "images"
    listed(tmp_path / "b", "scan_{}")
    with pytest.raises(
        CalmixError, match=r"'scan_0' .* could be .*a/scan_0.png.* or .*b/scan_0.png"
    ):
        prepare(table, "label", drop="age")
    write_csv(table, columns | {"image": [f"gone_{name}.jpg" for name in names]})
    with pytest.warns(CalmixWarning, match="'image' names images that are not in or below"):
        prepare(table, "label")
    with pytest.raises(CalmixError, match=r"Cannot find 30 images.*Put the table beside"):
        prepare(table, "label", drop="age")


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_further_pages_are_spoken_of(tmp_path, predictor, suffix):
    write_images(tmp_path, 30)
    first, *others = map(Image.fromarray, blobs(3, seed=1)[0])
    first.save(tmp_path / f"red/stack.{suffix}", save_all=True, append_images=others)
    for read in (prepare, predictor.predict):
        with pytest.warns(CalmixWarning, match=f"first page .* 1 file .*red/stack.{suffix}"):
            read(tmp_path)

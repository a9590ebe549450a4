import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import contents, flowers, run

import calmix
from calmix import CalmixError, _folders

RELEASED = Path(__file__).parent / "runs"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(RELEASED / "1-blend-classification", tmp_path / "run"))


@pytest.mark.parametrize("path", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_released_runs_keep_their_predictions(path, tmp_path):
    """Each folder was written once, in the format that starts its name. Never write one again."""
    run("predict", path, path / "input.csv", "--out", tmp_path / "out.csv", *(path / "options.txt").read_text().split())
    expected = pd.read_csv(path / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[expected.columns], expected, rtol=1e-4)


@pytest.mark.parametrize("target", ["kind", "price"])
def test_a_loaded_run_predicts_exactly_what_it_did(target, tmp_path):
    made = calmix.train(flowers(), target, drop={"kind", "price"} - {target}, method="sk", epochs=3)
    new = pd.DataFrame(flowers(50, seed=1))
    made.save(tmp_path / "run", overwrite=False)
    results = [
        one.predict_proba(new) if target == "kind" else one.predict(new, return_std=True)
        for one in (made.predictor, calmix.load(tmp_path / "run"))
    ]
    assert np.array_equal(*results)


def test_the_wrong_question(folder):
    with pytest.raises(CalmixError, match="predict_proba"):
        calmix.load(folder).predict(flowers(), return_std=True)
    with pytest.raises(CalmixError, match="data frame"):
        calmix.load(folder).predict(np.zeros((2, 3)))
    with pytest.raises(CalmixError, match="no column 'length'"):
        calmix.load(folder).predict({"width": [1], "soil": ["clay"]})
    with pytest.raises(CalmixError, match="return_std"):
        calmix.load(RELEASED / "1-blend-regression").predict_proba(flowers())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.update(format=3), "has format 3.*Upgrade"),
        (lambda model: model.update(format="1"), "damaged"),
        (lambda model: model.pop("schema"), "lacks 'schema'"),
        (lambda model: model["architecture"].update(kind="os.system"), "Unknown kind of network"),
        (lambda model: model["architecture"]["networks"][0].update(width=10**9), "damaged"),
        (lambda model: model["calibrator"].update(name="builtins.eval"), "Unknown calibrator"),
        (lambda model: model["calibrator"].update(fitted={}, parts={}), "damaged"),
        (lambda model: model["classes"].pop(), "damaged"),
        (lambda model: model["schema"]["columns"].pop(), "damaged"),
        (lambda model: model["schema"]["columns"][0].update(scale="wide"), "damaged"),
    ],
)
def test_a_changed_description(folder, change, message):
    model = json.loads((folder / "model.json").read_text())
    change(model)
    (folder / "model.json").write_text(json.dumps(model))
    with pytest.raises(CalmixError, match=message):
        calmix.load(folder)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-3] + b"\xff\xff\xff"])
def test_a_damaged_file(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(CalmixError, match=f"damaged.*{name}"):
        calmix.load(folder)


def test_what_is_not_a_run(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(CalmixError, match="not a run"):
            calmix.load(path)


@pytest.mark.parametrize("survived", range(8))
def test_a_crash_leaves_the_old_run_or_the_new_one(tmp_path, monkeypatch, survived):
    def write(number):
        _folders.write_run(tmp_path, {"n": number}, {"n": np.array([number])}, {"metrics.json": b"%d" % number}, True)

    def failing(function):
        def call(*arguments):
            calls.append(1)
            if len(calls) > survived:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    write(0)
    calls = []
    with monkeypatch.context() as patch:
        for owner, name in ((_folders, "_write_through"), (Path, "rename"), (Path, "replace"), (Path, "rmdir")):
            patch.setattr(owner, name, failing(getattr(owner, name)))
        with pytest.raises(KeyboardInterrupt):
            write(1)
    with _folders.read_run(tmp_path) as (model, tensors):
        assert model["n"] == tensors["n"][0] == (survived > 3)
    write(2)
    assert contents(tmp_path)["metrics.json"] == b"2"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_released_conformal_keeps_its_sets():
    path = RELEASED.parent / "conformal/2-sets"
    expected = json.loads((path / "expected.json").read_text())
    assert calmix.calibrators.load(path).predict_set(expected["probs"]).tolist() == expected["sets"]

"""A saved calibrator detects drift in the features that its multicalibration uses."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from scenarios import risks, shifted
from support import run_json

import calmix
from calmix import CalmixWarning


def patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n_rows),
            "dose": rng.choice([0.1, 0.3, 0.7], n_rows),
            "region": rng.choice(["north", "south", "west"], n_rows),
            "seen": (np.datetime64("2020-01-01") + rng.integers(900, size=n_rows)).astype(str),
            "p_1": risks(rng, n_rows, 0.2),
        }
    )
    risk_factors = [frame.age > 60, frame.dose > 0.5, frame.region == "north", frame.seen > "2021"]
    odds_ratio = 4.0 ** (np.sum(risk_factors, axis=0) - 1)
    return frame.assign(label=rng.random(n_rows) < shifted(frame.p_1, odds_ratio)).astype(
        {"label": int}
    )


def calibrate(frame, names, **options):
    return calmix.calibrate(
        frame.label, frame.p_1, features=frame[names], calibrator="platt", **options
    )


def drift_warnings(predictor, rows, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        predictor.predict_proba(rows, **options)
    return [str(warning.message) for warning in caught if "differ from" in str(warning.message)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feature_drift") / "run"
    calibrate(patients(1500, 0), ["age", "dose", "region", "seen"], out=folder)
    return folder


CHANGES = [
    ("region", "new_levels", lambda column: column.str[0]),
    ("region", "newly_missing", lambda column: None),
    ("region", "shifted", lambda column: "north"),
    ("age", "newly_missing", lambda column: np.nan),
    ("age", "out_of_range", lambda column: column * 12),
    ("age", "out_of_range", lambda column: column / 100),
    ("dose", "shifted", lambda column: column.clip(upper=0.3)),
    ("seen", "newly_missing", lambda column: None),
    ("seen", "out_of_range", lambda column: column.str.replace("^20", "21", regex=True)),
]


@pytest.mark.parametrize(("name", "kind", "change"), CHANGES)
def test_a_changed_feature_is_drift(saved, tmp_path, monkeypatch, name, kind, change):
    new = patients(600, 1)
    new[name] = change(new[name])
    new.to_csv(tmp_path / "new.csv", index=False)
    for block_rows in (16_384, 250):
        monkeypatch.setattr("calmix._io.tables.read._MAX_BLOCK_ROWS", block_rows)
        result = run_json("predict", saved, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
        [drift] = result["drift"]
        assert (drift["column"], drift["kind"]) == (name, kind)
    predictor = calmix.load(saved)
    [warning] = drift_warnings(predictor, new)
    assert warning.startswith("These features differ")
    assert drift["text"] in warning
    assert drift_warnings(predictor, new.p_1.to_numpy(), features=new) == [warning]


def test_a_single_record_is_checked(saved):
    predictor = calmix.load(saved)
    record = {"p_1": 0.2, "age": 40, "dose": 0.3, "region": "North", "seen": "2021-01-01"}
    assert drift_warnings(predictor, record) == []
    for name, value in [("age", 480), ("age", None), ("region", "N"), ("region", "")]:
        [warning] = drift_warnings(predictor, record | {name: value})
        assert f"'{name}'" in warning
        assert "this row" in warning


def test_arrays_in_a_file_are_checked(saved, tmp_path):
    new = patients(200, 1)
    texts = {name: new[name].to_numpy(str) for name in ("region", "seen")}
    np.savez(tmp_path / "new.npz", probs=new.p_1, age=new.age * 12, dose=new.dose, **texts)
    with pytest.warns(CalmixWarning, match="'age' is outside its range"):
        calmix.load(saved).predict(tmp_path / "new.npz")


def test_rows_like_the_calibration_set_are_not_drift(saved):
    predictor = calmix.load(saved)
    for seed, n_rows in enumerate([1, 10, 100, 1000, 5000], start=1):
        new = patients(n_rows, seed)
        assert drift_warnings(predictor, new) == []
        assert drift_warnings(predictor, new.astype({"dose": np.float32})) == []


def test_weights_give_the_features_of_the_population():
    frame = patients(4000, 0)
    is_oversampled = (frame.age > 60) & (frame.region == "north")
    is_kept = is_oversampled | (frame.index % 5 == 0)
    weight = np.where(is_oversampled, 1, 5)[is_kept]
    predictor = calibrate(frame[is_kept], ["age", "region"], sample_weight=weight).predictor
    assert drift_warnings(predictor, patients(4000, 1)) == []
    [warning] = drift_warnings(predictor, frame[is_kept])
    assert "'age' has shifted up" in warning
    assert "'region' is 'north'" in warning


def test_rare_levels_are_neither_saved_nor_drift(tmp_path):
    def customers(n_rows, seed):
        rng = np.random.default_rng(seed)
        number = np.where(rng.random(n_rows) < 0.2, 0, rng.integers(1, 100, n_rows))
        risk = risks(rng, n_rows, 0.2)
        label = rng.random(n_rows) < shifted(risk, np.where(number == 0, 9, 1))
        return pd.DataFrame({"shop": [f"<{n}>" for n in number], "p_1": risk, "label": label * 1})

    frame = customers(3000, 0)
    predictor = calibrate(frame, ["shop"], out=tmp_path / "run").predictor
    files = [tmp_path / "run" / name for name in ("model.json", "weights.safetensors")]
    content = b"".join(file.read_bytes() for file in files)
    for shop, count in frame.shop.value_counts().items():
        assert (f'"{shop}"'.encode() in content) == (count >= 25)

    new = customers(10_000, 1)
    assert drift_warnings(predictor, new) == []
    [warning] = drift_warnings(predictor, new.assign(shop=new.shop.str.strip("<>")))
    assert "'shop' has new or rare levels in 10,000 of 10,000 rows" in warning


def test_a_calibrator_without_the_summary_still_predicts(saved, tmp_path):
    older = shutil.copytree(saved, tmp_path / "older")
    model = json.loads((older / "model.json").read_text())
    del model["encoder"]["feature_profile"]
    (older / "model.json").write_text(json.dumps(model))
    new = patients(50, 1)
    expected = calmix.load(saved).predict_proba(new)
    assert np.array_equal(calmix.load(older).predict_proba(new), expected)

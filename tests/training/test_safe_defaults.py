"""Training corrects or refuses data that would give a wrong score or identify a person."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from support import (
    flowers,
    one_feature_table,
    refusal,
    run,
    run_json,
    saved_encoder,
    train_briefly,
    write_csv,
)

import calmix
from calmix import CalmixError, CalmixWarning

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
QUICK = {"method": "none", "epochs": 2}


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("kind", lambda t: t.kind.map({"a": "red", "b": "blue", "c": "green"})),
        ("kind", lambda t: t.kind.map({"a": 7.5, "b": -1, "c": 3})),
        ("kind", lambda t: t.kind.map({"a": "red", "b": "blue"})),
        ("amount", lambda t: (t.amount * -1.19).round(2)),
        ("amount", lambda t: np.log(t.amount).mask(t.index < 30)),
    ],
)
def test_the_target_in_another_form_stops_training(target, leak, tmp_path):
    data = one_feature_table().assign(leak=leak)
    with pytest.raises(CalmixError, match=r"drop='leak'.*allow_leak='leak'"):
        train_briefly(data, target)
    train_briefly(data, target, drop="leak", out=tmp_path)
    schema = saved_encoder(tmp_path)["schema"]
    assert "leak" not in [*schema["left_out"], *(column["name"] for column in schema["columns"])]
    with pytest.warns(CalmixWarning, match="'leak' alone predicts"):
        train_briefly(data, target, allow_leak="LEAK")


def test_a_target_may_leak_through_several_columns_or_through_what_is_missing():
    data = one_feature_table()
    with pytest.raises(CalmixError, match="columns 'is_a', 'is_b' are the target"):
        train_briefly(data.assign(is_a=data.kind == "a", is_b=data.kind == "b"), "kind")
    with pytest.raises(CalmixError, match="'refund' is the target"):
        train_briefly(
            data.assign(kind=data.kind == "a", refund=data.amount.where(data.kind == "a")), "kind"
        )


def test_a_strong_column_is_named_in_the_verdict_and_an_estimator_only_warns(tmp_path):
    frame = load_iris(as_frame=True).frame
    assert "alone predicts" in calmix.train(frame, "target", **QUICK).report.verdict["headline"]
    file = tmp_path / "t.csv"
    frame.assign(copy=frame.target).to_csv(file, index=False)
    command = ["train", file, "--target", "target", "--out", tmp_path / "run"]
    command += ["--epochs", 2, "--method", "none"]
    assert "--drop copy; if it is, pass --allow-leak copy" in refusal(*command)
    assert "'copy'" in run_json(*command, "--allow-leak", "copy")["verdict"]["headline"]
    with pytest.warns(CalmixWarning, match="is the target in another form"):
        calmix.MixupClassifier(**QUICK).fit(frame, frame.target)


def test_labels_that_look_alike_are_asked_about():
    data = flowers() | {"kind": ["Rose"] * 9 + flowers()["kind"][9:]}
    with pytest.raises(CalmixError, match="'Rose', 'rose', which look alike"):
        train_briefly(data, "kind", drop="price")
    made = train_briefly(data, "kind", drop="price", task="classification")
    assert len(made.predictor.classes) == 4


@pytest.mark.parametrize("markers", [[-999], [-999.25], [97, 98, 99], [-9999, 9999], [-99, -88]])
def test_markers_are_found_at_either_end(markers):
    ordinary = np.random.default_rng(0).integers(1, 30, 300)
    values = np.concatenate([ordinary, np.repeat(markers, 5)], dtype=float)
    with pytest.raises(CalmixError, match="If that means missing") as raised:
        train_briefly({"x": np.sin(np.arange(len(values))), "y": values}, "y", task="regression")
    named = re.findall(r"na='([^']+)'", str(raised.value))
    assert sorted(map(float, named)) == markers


def test_a_marker_in_a_feature_is_missing_in_new_rows_too(tmp_path):
    data = one_feature_table().drop(columns="amount")
    marked = data.assign(x=data.x.mask(data.index % 7 == 0, -999))
    empty = data.assign(x=data.x.mask(data.index % 7 == 0))
    calmix.train(marked, "kind", out=tmp_path, **QUICK)
    expected = calmix.train(empty, "kind", **QUICK).predictor.predict_proba(empty)
    assert np.allclose(calmix.load(tmp_path).predict_proba(marked), expected)


@pytest.mark.parametrize(("shops", "copies"), [(3, 1), (150, 1), (150, 6)])
def test_nothing_is_kept_of_a_rare_level(shops, copies, tmp_path):
    rng = np.random.default_rng(0)
    mail = [f"person{n // 2}@example.org" for n in range(600)]
    mail += [f"shop{n % shops}" for n in range(1500)]
    data = pd.DataFrame(
        {"mail": mail, "x": rng.normal(size=2100), "salary": rng.normal(5e4, 1e4, 2100)}
    )
    options = QUICK | {"epochs": 1, "categorical": "mail"}
    calmix.train(pd.concat([data] * copies), "salary", out=tmp_path / "run", **options)
    saved = b"".join(path.read_bytes() for path in (tmp_path / "run").iterdir())
    assert b"shop1" in saved
    assert b"example.org" not in saved


def test_one_missing_value_in_a_thousand_is_no_drift(tmp_path):
    calmix.train(
        one_feature_table(2000).drop(columns="amount"), "kind", out=tmp_path / "run", **QUICK
    )
    file = write_csv(
        tmp_path / "new.csv", {"x": ["NA", *np.random.default_rng(1).normal(size=999)]}
    )
    result = run("predict", tmp_path / "run", file, "--out", tmp_path / "out.csv")
    assert "Warning" not in result.stderr

"""Exporting checks itself on trained-up rows. These tests serve real ones, as a user would."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from support import ROOT, contents, mixed_table, refusal, run, run_json, simulated

import calmix

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
SAVED = ROOT / "tests/saved/runs"


def export_and_load(folder, tmp_path):
    run("export", folder, "--out", tmp_path / "model.onnx")
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    return onnxruntime.InferenceSession(tmp_path / "model.onnx")


@pytest.mark.parametrize("target", ["kind", "price"])
def test_a_table_by_its_columns(target, tmp_path):
    known = mixed_table(700, 0).rename(columns={"width": "mean"})
    new = mixed_table(33, 1).rename(columns={"width": "mean"})
    model = "trees" if target == "kind" else "auto"
    trained = calmix.train(
        known,
        target,
        drop={"kind", "price"} - {target},
        epochs=2,
        model=model,
        out=tmp_path / "run",
    )
    session = export_and_load(tmp_path / "run", tmp_path)
    given = new.assign(sown=(pd.to_datetime(new["sown"]) - pd.Timestamp(0)).dt.total_seconds())
    types = {"tensor(float)": np.float32, "tensor(double)": float}
    feed = {}
    for graph_input in session.get_inputs():
        column = given[graph_input.name]
        if graph_input.type in types:
            feed[graph_input.name] = pd.to_numeric(column).to_numpy(types[graph_input.type])
        else:
            feed[graph_input.name] = np.array(column.fillna("").map(str), object)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == trained.predictor.classes
    assert "parses no dates" in metadata["limits"]
    if target == "price":
        outputs = session.run(["calibrated_mean", "calibrated_std"], feed)
        expected = trained.predictor.predict(new, return_std=True)
        assert np.array(outputs) == pytest.approx(np.array(expected), rel=1e-4)
        return
    [probs] = session.run(["probabilities"], feed)
    answers = trained.predictor.predict_frame(new, level=0.9)
    assert probs == pytest.approx(trained.predictor.predict_proba(new), abs=1e-4)
    least = json.loads(metadata["thresholds"])["conformal"]["0.9"]
    assert (probs >= least).sum(axis=1).clip(1).tolist() == answers["set_size"].tolist()


@pytest.mark.parametrize(
    "name",
    [
        "1-blend-classification",
        "1-isotonic",
        "1-platt",
        "1-top-labels",
        "1-variance",
        "2-fastnet",
        "2-labels",
    ],
)
def test_saved_runs(name, tmp_path):
    assert run_json("export", SAVED / name, "--out", tmp_path / "model.onnx")["difference"] < 1e-4
    if name == "1-blend-classification":  # It has an MLP with SiLU, which runs in float64.
        # onnxruntime up to 1.29 fuses these pairs into kernels that exist only for float32.
        nodes = onnx.load(tmp_path / "model.onnx").graph.node
        source = {output: node.op_type for node in nodes for output in node.output}
        pairs = {(source.get(value), node.op_type) for node in nodes for value in node.input}
        assert not pairs & {("Sigmoid", "Mul"), ("Transpose", "MatMul")}


@pytest.mark.parametrize("kind", [calmix.calibrators.Capped, calmix.calibrators.Spline])
def test_the_calibrators_that_bend(kind, tmp_path):
    y, logits = simulated(500, temperature=3)
    fitted = kind(inputs="logits").fit(logits, y)
    fitted.save(tmp_path / "run")
    [probs] = export_and_load(tmp_path / "run", tmp_path).run(
        None, {"logits": logits.astype(np.float32)}
    )
    assert probs == pytest.approx(fitted.predict_proba(logits), abs=1e-4)


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("calmix._export.TOLERANCE", 0)  # No real run is known to exceed it.
    message = refusal("export", SAVED / "1-temperature", "--out", tmp_path / "model.onnx")
    assert "differs from the run" in message
    assert not list(tmp_path.iterdir())


def test_a_skewed_regression_far_from_zero_has_the_ends_that_predict_gives(tmp_path, capfd):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000).astype(np.float32)
    for centre in (0, 1.7e9):
        data = {
            "x": np.where(np.arange(1000) % 9, x, -999),
            "y": centre + 5 * np.exp(x / 2 + rng.normal(0, 0.8, 1000)),
        }
        trained = calmix.train(
            data, "y", method="none", epochs=2, out=tmp_path / "run", overwrite=True
        )
        capfd.readouterr()
        session = export_and_load(tmp_path / "run", tmp_path)
        assert not capfd.readouterr().err
        outputs = session.run(["mean", "low", "high"], {"x": data["x"].astype(np.float32)})
        expected = trained.predictor.predict_frame(data, level=0.9)[["mean", "low", "high"]]
        assert np.abs(np.array(outputs).T - expected.to_numpy()).max() < 0.01
        assert outputs[1].min() >= 0


def test_a_graph_replaces_no_other_file(tmp_path):
    out = tmp_path / "mine.onnx"
    out.write_text("mine")
    assert "--overwrite" in refusal("export", SAVED / "1-temperature", "--out", out)
    csv_file = tmp_path / "mine.csv"
    assert ".onnx" in refusal("export", SAVED / "1-temperature", "--out", csv_file, "--overwrite")
    assert contents(tmp_path) == {"mine.onnx": b"mine"}

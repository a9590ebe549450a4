"""Python does what the command line does, and says what is wrong in its own terms."""

import ast
import dataclasses
import inspect
import json
import pickle
import re
import subprocess
import sys

import interface
import pandas as pd
import pytest
import typer
from support import contents, flowers, gaussians, run, run_json, simulated, write_csv

import calmix
from calmix import CalmixError
from calmix.cli import app
from calmix.mixing import RegMixup, SKMixup

QUICK = {"drop": "price", "method": "sk", "epochs": 3}


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "flowers.csv", flowers())


def test_train_and_predict_give_what_the_commands_do(table, tmp_path, capsys):
    frame = pd.read_csv(table)
    made = calmix.train(frame, "kind", settings={"tau_max": 0.1}, group="soil", **QUICK)
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [table])
    options = "--target kind --drop price --method sk --set tau_max=0.1 --epochs 3 --group soil"
    result = run_json("train", table, *options.split(), "--out", tmp_path / "command")
    assert (made.report.metrics, made.report.verdict) == (result["metrics"], result["verdict"])
    made.save(tmp_path / "python")
    actual = contents(tmp_path / "python")["model.json"]
    assert actual == contents(tmp_path / "command")["model.json"]
    rules = ["--level", 0.8, "--error-rate", 0.3, "--keep", "soil"]
    run("predict", tmp_path / "command", table, *rules, "--out", tmp_path / "out.parquet")
    predicted = made.predictor.predict_frame(frame, level=0.8, error_rate=0.3, keep="soil")
    pd.testing.assert_frame_equal(predicted, pd.read_parquet(tmp_path / "out.parquet"))
    assert made.report.verdict["headline"] in repr(made)
    with pytest.raises(CalmixError, match="overwrite=True"):
        made.save(tmp_path / "python")


def test_a_frame_keeps_its_index_and_the_type_of_its_classes(table):
    frame = pd.read_csv(table).assign(
        kind=lambda rows: rows.kind.map({"iris": 3, "lily": 10, "rose": 20})
    )
    predictor = calmix.train(frame, "kind", **QUICK).predictor
    rows = frame[50::7]
    assert (predictor.classes, predictor.classes_.tolist()) == (["3", "10", "20"], [3, 10, 20])
    predicted = predictor.predict_frame(rows)
    assert predicted["label"].equals(rows["kind"])
    actual = predicted["prediction"].tolist()
    assert actual == predictor.classes_[predictor.predict_proba(rows).argmax(axis=1)].tolist()


def test_a_run_cannot_be_changed_and_its_predictor_pickles():
    made = calmix.train(flowers(), "price", method="none", epochs=1)
    for owner, name in (
        (made, "report"),
        (made.predictor, "scorer"),
        (made.predictor.postprocessor, "calibrator"),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(owner, name, None)
    made.report.metrics.clear()
    made.report.verdict.clear()
    assert len(made.report.metrics) == 7
    assert "findings" in made.report.verdict
    assert made.predictor.classes_ is None
    unpickled = pickle.loads(pickle.dumps(made.predictor))
    assert (unpickled.predict(flowers(5)) == made.predictor.predict(flowers(5))).all()


def test_calibrate_gives_what_the_command_does(tmp_path):
    y, logits = simulated(400, temperature=3)
    file = write_csv(
        tmp_path / "p.csv", {"label": y} | {f"logit_{k}": logits[:, k] for k in range(3)}
    )
    made = calmix.calibrate(y, logits=logits, out=tmp_path / "python")
    expected = run_json("calibrate", file, "--out", tmp_path / "command")["metrics"]
    assert made.report.metrics == expected
    actual = contents(tmp_path / "python")["model.json"]
    assert actual == contents(tmp_path / "command")["model.json"]
    from_command = calmix.load(tmp_path / "command").predict_proba(file)[:, 0]
    assert (made.predictor.predict_frame(logits)["p_0"] == from_command).all()
    y, mean, std = gaussians(1000, scale=2)
    predicted = calmix.calibrate(y, mean=mean, std=std).predictor.predict_frame(
        {"mean": mean, "std": std}, level=0.9
    )
    assert ((predicted.low < y) & (y < predicted.high)).mean() == pytest.approx(0.9, abs=0.02)


def test_tune_takes_a_frame_or_a_file_and_a_method(table, tmp_path):
    options = {
        "drop": "price",
        "epochs": 2,
        "trials": 2,
        "method": RegMixup(mixer=SKMixup(space="input")),
    }
    from_frame = calmix.tune(
        pd.read_csv(table), "kind", out=tmp_path / "a", settings={"eta": 0.5}, **options
    )
    from_file = calmix.tune(
        table, "kind", out=tmp_path / "b", settings={"eta": 0.5}, **options
    ).to_dict()
    assert isinstance(from_frame, calmix.Tuning)
    assert from_frame.to_dict()["trials"] == from_file["trials"]
    assert from_frame.to_dict()["command"] is None
    method = run_json(*from_file["command"].split()[1:])["method"]
    assert (method["eta"], method["mixer"]["space"]) == (0.5, "input")
    assert method["mixer"]["tau_max"] == from_file["best"]["settings"]["mixer.tau_max"]


@pytest.mark.parametrize("name", ["train", "compare", "tune"])
def test_every_option_is_an_argument(name):
    options = {option.name for option in typer.main.get_command(app).commands[name].params}
    expected = set(inspect.signature(getattr(calmix, name)).parameters) - {"verbose"}
    assert options - {"json"} == expected


@pytest.mark.parametrize(
    ("options", "in_python", "in_a_shell"),
    [
        ({}, "with target=", "with --target"),
        ({"target": "kind", "epochs": 0}, "epochs= must", "--epochs must"),
        (
            {"target": "kind", "split_by": "soil", "time": "length"},
            "split_by= and time=",
            "--split-by and --time",
        ),
        ({"target": "price", "task": "classification"}, "task='regression'", "--task regression"),
        ({"target": "kind", "weight": "soil"}, "pass na='", "pass --na "),
        ({"target": "kind", "size": 8}, "size= is for images", "--size is for images"),
    ],
)
def test_errors_speak_the_callers_language(table, tmp_path, options, in_python, in_a_shell):
    with pytest.raises(CalmixError, match=re.escape(in_python)) as raised:
        calmix.train(table, **options)
    assert "--" not in str(raised.value)
    flags = [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    assert in_a_shell in run("train", table, *flags, "--out", tmp_path / "run", status=2).stderr


def has_flag_in_a_string(path):
    """Return whether a string in the file, other than a docstring, spells a command-line flag."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    texts = [str(node.value) for node in constants if node not in docstrings]
    return any(re.search(r"--[a-z]{2}", text) for text in texts)


def test_no_message_outside_the_command_line_names_a_flag():
    package = interface.RECORD.parents[1] / "src/calmix"
    files = [path for path in package.rglob("*.py") if path.parent.name != "cli"]
    found = {path.relative_to(package).as_posix() for path in files if has_flag_in_a_string(path)}
    assert found <= {
        "_utils/messages.py",  # It spells each option for the caller.
        "_runs/migrate/format_1.py",  # It reads keys that were saved as flags.
        "report/_advice.py",  # This and the next write whole shell commands.
        "report/_train_command.py",
    }


def test_an_estimator_points_to_train_for_an_option_that_it_lacks():
    frame = pd.DataFrame({"x": [*map(str, range(99)), "unknown"]})
    with pytest.raises(
        CalmixError, match=r"na='unknown' \(an argument of calmix.train\).* categorical='x'\."
    ):
        calmix.MixupClassifier().fit(frame, [0, 1] * 50)


def test_every_public_name_lists_its_arguments():
    for path, value in interface.public_names():
        name = path.rpartition(".")[2]
        members = interface.members(value) if inspect.isclass(value) else {}
        assert name == "__version__" or inspect.getdoc(value), path
        constructed = (
            callable(value)
            and name not in interface.ONLY_RETURNED
            and not name.startswith("Calmix")
        )
        functions = [getattr(value, key) for key in members if inspect.isfunction(members[key])]
        if constructed:
            functions.append(value)
        for function in functions:
            listed = re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE)
            arguments = [key for key in inspect.signature(function).parameters if key != "self"]
            assert listed == arguments, (path, function)


def test_a_saved_table_model_predicts_without_torch(tmp_path):
    calmix.train(flowers(), "kind", out=tmp_path, **QUICK)
    script = (
        "import sys, calmix; "
        f"calmix.load('.').predict_frame({json.dumps(flowers(2))}); print('torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stdout == "False\n", done.stderr

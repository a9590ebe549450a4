"""Fine-tuning a text encoder, with a tiny one whose weights are random."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import FILLER, TOPICS, describe, prepare, refusal, run_json, tickets

import calmix
from calmix._training.learners.base import Callback
from calmix._training.learners.texts import loop, network, plan, tokens

pytestmark = pytest.mark.filterwarnings("ignore:All .* rows are classified correctly")


@pytest.fixture(autouse=True)
def quick_training(monkeypatch):
    """Train the frozen heads briefly, and the encoder in float32 on every processor."""
    monkeypatch.setattr(network, "gains_from_bf16", lambda _: False)
    monkeypatch.setattr("calmix._training.learners.vectors.recipes._HEAD_REFERENCE_EPOCHS", 1)


def shuffled_words(rows=300, seed=0):
    """Texts whose `opens` says which of two words comes first, which their mean embedding hides."""
    rng = np.random.default_rng(seed)
    words = [
        [*rng.permutation([TOPICS[0], TOPICS[1]]), *rng.choice(FILLER, 4)] for _ in range(rows)
    ]
    return pd.DataFrame(
        {
            "body": [" ".join(text) for text in words],
            "opens": [text[0] == TOPICS[0] for text in words],
        }
    )


def options_for(encoder, **changes):
    """The tiny encoder has learned nothing, so it needs larger steps than a pretrained one."""
    options = {"text": "body", "text_model": encoder, "method": "none", "learning_rate": 0.01}
    return options | changes


def fit(frame, target, **options):
    experiment = prepare(frame, target, **options)
    return experiment.fit(experiment.build_method(options["method"], {}), Callback())


def weight_of_fine_tuned(model):
    return model.training.details.candidates[-1].weight


def test_a_fine_tuned_run_is_better_predicts_offline_and_exports(encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "own")
    frame = shuffled_words()
    frame.loc[:1, "body"] = [None, "very " * 50]
    frame.to_csv(tmp_path / "train.csv", index=False)
    new = shuffled_words(150, seed=1)
    new.to_csv(tmp_path / "test.csv", index=False)
    command = [
        "train",
        tmp_path / "train.csv",
        "--target",
        "opens",
        "--test",
        tmp_path / "test.csv",
    ]
    command += ["--text", "body", "--text-model", own, "--method", "none"]
    frozen = run_json(*command, "--freeze", "--out", tmp_path / "frozen")
    tuned = run_json(*command, "--learning-rate", 0.01, "--out", tmp_path / "run")
    assert tuned["metrics"]["nll"]["value"] < 0.7 * frozen["metrics"]["nll"]["value"]
    assert "fine-tuned encoder" in tuned["description"]["Model"]
    assert "3 copies of the encoder for 4 epochs" in tuned["description"]["Plan"]

    shutil.rmtree(own)
    answers = calmix.load(tmp_path / "run").predict_frame(new[["body"]])
    reported = pd.read_csv(tmp_path / "run/predictions.csv")
    assert answers["confidence"].to_numpy() == pytest.approx(reported["confidence"], abs=1e-4)
    strange = pd.DataFrame({"body": [*new["body"][:20], "zebra quartz quartz"]})
    flags = calmix.load(tmp_path / "run").predict_frame(strange)
    assert flags["outlier"].iloc[-1]
    assert answers["outlier"].mean() < 0.05

    exported = run_json("export", tmp_path / "run", "--out", tmp_path / "model.onnx")
    assert exported["difference"] < 1e-4


def test_a_regression_uses_two_texts_another_column_and_weights(encoder, monkeypatch):
    monkeypatch.setattr(tokens, "_MAX_TOKENS_IN_PART", 80)  # Each batch then has two parts.
    frame = shuffled_words(400)
    other = tickets(400)
    frame = frame.assign(
        title=other["body"],
        age=other["age"],
        weight=np.resize([1, 2], 400),
        hours=3.0 * frame.pop("opens") + other["hours"],
    )
    options = options_for(encoder, text=["body", "title"], weight="weight")
    result = calmix.train(frame[:300], "hours", **options)
    assert "fine-tuned encoder" in result.report.to_dict()["description"]["Model"]
    new = frame[300:]
    errors = result.predictor.predict(new[["title", "age", "body"]]) - new["hours"]
    # Without one of the three columns, the error would be at least 1.45.
    assert errors.std() < 1.2


@pytest.mark.filterwarnings("ignore:These rows differ")
@pytest.mark.parametrize("in_time", [False, True])
def test_a_single_copy_is_calibrated_on_rows_that_it_never_saw(encoder, monkeypatch, in_time):
    monkeypatch.setattr(plan, "_MANY_ROWS", 100)
    trained_on = set()
    accumulate = loop.FineTuner._accumulate_gradient

    def record_rows(self, run, parts, *arguments):
        trained_on.update(self._train.position[np.concatenate(parts)])
        accumulate(self, run, parts, *arguments)

    monkeypatch.setattr(loop.FineTuner, "_accumulate_gradient", record_rows)
    frame = shuffled_words(400).assign(day=np.arange(400) // 2)
    split = {"time": "day"} if in_time else {"drop": "day"}
    experiment = prepare(frame, "opens", **options_for(encoder), **split)
    model = experiment.fit(experiment.build_method("none", {}), Callback())
    assert weight_of_fine_tuned(model) > 0.5

    data = experiment.datasets
    calibration = data.validation if in_time else data.train[data.folds % 5 == 0]
    assert model.held_out.y.tolist() == calibration.y.tolist()
    assert trained_on == set(data.train.position) - set(calibration.position)
    # The saved encoder made these predictions. Only any frozen heads beside it are averaged.
    predictor = model.predictor
    calibrated = predictor.postprocessor.calibrate(model.held_out).probabilities()
    served = predictor.predict_proba(frame.iloc[calibration.position])
    assert served == pytest.approx(calibrated, abs=0.05)


@pytest.mark.filterwarnings("ignore:The scores predict the labels no better than chance")
def test_no_copy_is_scored_on_its_own_rows_so_noise_looks_like_noise(encoder):
    frame = shuffled_words(120)
    frame["body"] += tickets(120)["body"].radd(" ")
    frame["opens"] = np.random.default_rng(0).random(120) < 0.5
    model = fit(frame, "opens", **options_for(encoder, learning_rate=0.01, epochs=8))
    assert model.training.details.candidates[-1].curve.kept_nll > 0.6


def test_the_test_rows_do_not_change_the_model(encoder):
    frame = shuffled_words(200)
    frame["body"] += " a"  # No test text below is a duplicate of these.
    probabilities = []
    for test in (shuffled_words(40, seed=1), shuffled_words(90, seed=2).assign(body="my login")):
        model = fit(frame, "opens", test=test, **options_for(encoder))
        assert weight_of_fine_tuned(model) > 0
        probabilities.append(model.predictor.predict_proba(frame[:20]))
    assert probabilities[0] == pytest.approx(probabilities[1], abs=1e-3)


def test_bfloat16_trains_as_well(encoder, monkeypatch):
    monkeypatch.setattr(network, "gains_from_bf16", lambda _: True)
    model = fit(shuffled_words(200), "opens", **options_for(encoder))
    assert model.training.validation_nll < 0.3


def test_a_failed_fine_tuning_leaves_the_frozen_model(encoder):
    frame = tickets(150)[["body", "topic"]]
    ruined = fit(frame, "topic", **options_for(encoder, learning_rate=5))
    frozen = fit(frame, "topic", **options_for(encoder, learning_rate=None, freeze=True))
    assert weight_of_fine_tuned(ruined) == 0
    assert ruined.predictor.encoder.fine_tuned_embedder is None
    assert np.array_equal(*(model.predictor.predict_proba(frame) for model in (ruined, frozen)))


def test_an_average_that_is_worse_than_the_copies_is_not_served(encoder, monkeypatch):
    def ruined_average(weights_by_copy):
        return [0 * weight for weight in weights_by_copy[0]]

    monkeypatch.setattr(loop, "_average", ruined_average)
    model = fit(shuffled_words(), "opens", **options_for(encoder))
    new = shuffled_words(100, seed=1)
    assert np.mean(model.predictor.predict_proba(new).argmax(axis=1) == new["opens"]) > 0.85


def test_the_default_is_the_best_plan_that_takes_ten_minutes_at_most(encoder, monkeypatch):
    monkeypatch.setattr(plan, "_MIN_ROWS_FOR_SINGLE_COPY", 100)
    frame = tickets(200)[["body", "topic"]]
    options = {"text": "body", "text_model": encoder}
    monkeypatch.setattr(plan, "flops_per_second", lambda _: 1)
    flops = prepare(frame, "topic", freeze=False, **options).setup.details.fine_tuning.seconds

    def describe_plan(minutes, **changes):
        monkeypatch.setattr(plan, "flops_per_second", lambda _: flops / (60 * minutes))
        return describe(frame, "topic", **options, **changes).get("Plan")

    assert describe_plan(9).startswith("fine-tune 3 copies of the encoder")
    assert describe_plan(15).startswith("fine-tune the encoder")
    assert describe_plan(60).startswith("no fine-tuning, which would take about 60 minutes")
    assert describe_plan(1, freeze=True) is None
    assert "about 60 minutes" in describe_plan(60, freeze=False)
    chosen = describe_plan(60, epochs=2, batch_size=5, learning_rate=3e-5)
    assert "for 2 epochs, in batches of 5 at a learning rate of 3e-05" in chosen


def test_a_comparison_fine_tunes_only_on_request_and_records_that(encoder, tmp_path):
    frame = tickets(60)[["body", "topic"]]
    methods = ["sk", "cmixup", "manifold", "rankmixup"]
    options = {"text": "body", "text_model": encoder, "methods": methods, "seeds": 1, "epochs": 1}
    result = calmix.compare(frame, "topic", freeze=False, out=tmp_path, **options)
    assert result.to_dict()["failed"] == []
    assert json.loads((tmp_path / "comparison.json").read_text())["plan"]["freeze"] is False
    tried = json.loads((tmp_path / "runs/sk-0/metrics.json").read_text())["description"]["Tried"]
    assert "fine-tuned encoder, sk" in tried
    with pytest.raises(calmix.CalmixError, match="freeze=False, not True"):
        calmix.compare(frame, "topic", out=tmp_path, **options)


def test_a_frozen_encoder_takes_no_learning_rate(encoder, tmp_path):
    tickets(60).to_csv(tmp_path / "t.csv", index=False)
    command = ["train", tmp_path / "t.csv", "--target", "topic", "--out", tmp_path / "run"]
    message = refusal(*command, "--text", "body", "--freeze", "--batch-size", 8)
    assert "--batch-size 8 is for fine-tuning" in message
    assert "which --text names" in refusal(*command, "--no-freeze")

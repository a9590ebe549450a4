"""Training on columns of text, with a tiny frozen encoder."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import (
    FILLER,
    SPECIAL_TOKENS,
    TOPICS,
    refusal,
    run_json,
    saved_encoder,
    tickets,
    train_briefly,
    write_csv,
)

import calmix
from calmix import CalmixWarning


def test_a_saved_run_predicts_without_its_encoder(encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "own")
    frame = tickets()[["body", "topic"]]
    frame.loc[:2, "body"] = ["", None, "very " * 50]
    file = tmp_path / "tickets.csv"
    frame.to_csv(file, index=False)
    options = ["--target", "topic", "--text", "body", "--text-model", own, "--freeze"]
    summary = run_json("train", file, *options, "--out", tmp_path / "run")
    assert summary["metrics"]["accuracy"]["value"] > 0.9
    assert any("1 text longer than the encoder takes" in note for note in summary["notes"])
    model = summary["description"]["Model"]
    mixing = summary["description"]["Mixing"]
    assert "same seed unmixed" in mixing
    assert ("beside its control" in mixing) == ("swap" in model and "MLP head, unmixed" in model)
    assert str(tmp_path) not in (tmp_path / "run/report.html").read_text()
    shutil.rmtree(own)
    new = pd.concat(
        [tickets(50, seed=1), pd.DataFrame({"body": ["zebra quartz quartz", None]})],
        ignore_index=True,
    )
    answers = calmix.load(tmp_path / "run").predict_frame(new[["body"]])
    assert np.mean(answers["prediction"] == new["topic"]) > 0.85
    assert answers["outlier"][50]
    assert answers["outlier"][:50].mean() < 0.1


def test_other_columns_are_used_beside_it_in_a_regression(encoder):
    known = tickets()
    new = tickets(100, seed=1)
    model = calmix.MixupRegressor(text="body", text_model=encoder, random_state=0).fit(
        known[["body", "age"]], known["hours"]
    )
    assert model.score(new[["body", "age"]], new["hours"]) > 0.85


@pytest.mark.parametrize(
    ("foreign", "chosen"), [(0, "english"), (30, "multilingual"), (100, "multilingual")]
)
def test_texts_get_an_encoder_that_can_read_them(encoder, tmp_path, monkeypatch, foreign, chosen):
    import transformers

    other = shutil.copytree(encoder, tmp_path / "multilingual")
    english = shutil.copytree(encoder, tmp_path / "english")
    frame = tickets(100)[["body", "topic"]]
    words = dict(zip(TOPICS + FILLER, "退登送一这很我是不", strict=True))
    (other / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words.values()]), "utf-8")
    (other / "tokenizer.json").unlink()
    transformers.BertTokenizer.from_pretrained(other).save_pretrained(other)
    monkeypatch.setattr("calmix._training.inputs.tables.texts.DEFAULT_MODEL", str(english))
    monkeypatch.setattr("calmix._training.inputs.tables.texts.MULTILINGUAL_MODEL", str(other))
    frame["body"] = [
        "".join(map(words.get, one.split())) if row < foreign else one
        for row, one in enumerate(frame.body)
    ]
    train_briefly(frame, "topic", text="body", freeze=True, out=tmp_path / "run")
    assert saved_encoder(tmp_path / "run")["text_encoder"]["name"] == chosen
    if foreign == 100:
        with pytest.warns(CalmixWarning, match="does not know 100% of the tokens"):
            train_briefly(frame, "topic", text="body", text_model=encoder, freeze=True)


def test_a_comparison_is_refused_once_its_encoder_has_changed(encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "own")
    options = {
        "text": "body",
        "text_model": own,
        "methods": "swap",
        "seeds": 1,
        "epochs": 1,
        "out": tmp_path / "out",
    }
    calmix.compare(tickets(60), "topic", **options)
    weights = bytearray((own / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (own / "model.safetensors").write_bytes(weights)
    with pytest.raises(calmix.CalmixError, match="other files in its model's folder"):
        calmix.compare(tickets(60), "topic", **options)


def test_free_text_that_is_left_out_names_the_flag(tmp_path):
    frame = tickets(100)
    with pytest.warns(CalmixWarning, match="free text in 'body' is left out.*text='body'"):
        calmix.train(frame, "topic", drop="hours", method="none", epochs=1)
    file = write_csv(tmp_path / "t.csv", dict(frame[["body", "topic"]]))
    train = ["train", file, "--target", "topic", "--out", tmp_path / "r"]
    assert "--text body" in refusal(*train)
    assert "another role" in refusal(*train, "--text", "topic")
    assert "Name it with --text" in refusal(*train, "--text-model", "x")
    assert "Give a folder that its library saved" in refusal(
        *train, "--text", "body", "--text-model", tmp_path
    )

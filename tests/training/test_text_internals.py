"""The embedding of texts: how tokens are pooled, and how often a text is embedded."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import (
    tickets,
)

import calmix
from calmix._models.networks.text import TextEmbedder
from calmix._training.learners.texts.network import _copy_to_train
from calmix._training.learners.texts.plan import weights_to_train


def test_a_comparison_embeds_each_text_once(encoder, tmp_path, monkeypatch):
    frame = tickets(120)[["body", "topic"]]
    batch_sizes = []
    embed = TextEmbedder.__call__

    def counting_embed(self, token_ids):
        batch_sizes.append(len(token_ids))
        return embed(self, token_ids)

    monkeypatch.setattr(TextEmbedder, "__call__", counting_embed)
    options = {"text": "body", "text_model": encoder, "epochs": 2}
    result = calmix.compare(frame, "topic", methods="swap", seeds=2, out=tmp_path / "a", **options)
    assert result.to_dict()["failed"] == []
    assert sum(batch_sizes) == frame["body"].nunique()
    frame.to_csv(tmp_path / "t.csv", index=False)
    tuning = calmix.tune(
        tmp_path / "t.csv", "topic", method="swap", trials=1, out=tmp_path / "b", **options
    )
    assert "--text body --text-model" in tuning.to_dict()["command"]
    assert "--freeze" in tuning.to_dict()["command"]  # The trials were frozen, and `train` is not.


@pytest.mark.parametrize(
    "pooling", [{"pooling_mode_cls_token": True}, {"pooling_mode": "lasttoken"}, None]
)
def test_an_encoder_keeps_its_own_pooling(encoder, tmp_path, pooling):
    import transformers

    folder = shutil.copytree(encoder, tmp_path / "own")
    given = ["my refund", "the login is not very"]
    if pooling:
        kinds = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in kinds.items()
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    embedder = TextEmbedder.load(str(folder))
    [(rows, ids, _)] = embedder.batches(given)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(given[0], return_tensors="pt")
    states = (
        transformers.AutoModel.from_pretrained(folder)(**tokens)
        .last_hidden_state[0]
        .detach()
        .numpy()
    )
    if pooling is None:
        expected = states.mean(axis=0)
    else:
        pooled = states[-1] if pooling.get("pooling_mode") == "lasttoken" else states[0]
        expected = pooled / np.linalg.norm(pooled)
    assert embedder(ids)[rows == 0][0] == pytest.approx(expected, abs=1e-5)
    if pooling:
        (folder / "1_Pooling/config.json").unlink()
        with pytest.raises(calmix.CalmixError, match=r"1_Pooling/config\.json', which is missing"):
            TextEmbedder.load(str(folder))


@pytest.mark.parametrize(
    ("transformer_path", "include_prompt", "message"),
    [("", False, "prompt 'query: ' out of the pooling"), ("0_Transformer", True, "top folder")],
)
def test_an_encoder_setting_that_is_not_followed_is_warned_of(
    encoder, tmp_path, transformer_path, include_prompt, message
):
    folder = shutil.copytree(encoder, tmp_path / "own")
    (folder / "1_Pooling").mkdir()
    files = {
        "modules.json": [
            {"type": "sentence_transformers.models.Transformer", "path": transformer_path},
            {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
        ],
        "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": include_prompt},
        "config_sentence_transformers.json": {
            "prompts": {"query": "query: "},
            "default_prompt_name": "query",
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    with pytest.warns(calmix.CalmixWarning, match=message):
        TextEmbedder.load(str(folder))


def test_unknown_tokens_are_counted_for_wordpiece_and_unigram_tokenizers(encoder):
    from tokenizers import Tokenizer, models

    wordpiece = TextEmbedder.load(str(encoder))
    assert wordpiece.unknown_token_fraction(["中"]) == 1

    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -1.0)], unk_id=0))
    weights = wordpiece.weights | {"tokenizer": np.frombuffer(tokenizer.to_str().encode(), "uint8")}
    unigram = TextEmbedder(wordpiece.architecture, weights)
    assert unigram.unknown_token_fraction(["a中aa"]) == 0.25


def test_a_broken_folder_in_the_working_directory_is_no_failed_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    with pytest.raises(calmix.CalmixError, match="Cannot load hf/mine"):
        TextEmbedder.load("mine")


@pytest.mark.parametrize("kind", ["old weight names", "encoder-decoder"])
def test_a_fine_tuned_encoder_is_rebuilt_from_its_changed_weights(encoder, tmp_path, kind):
    import transformers

    folder = shutil.copytree(encoder, tmp_path / "own")
    if kind == "encoder-decoder":
        config = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1)
        transformers.T5Model(config).save_pretrained(folder)
    else:
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        renamed = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
            for name, array in weights.items()
        }
        safetensors.numpy.save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    frozen = TextEmbedder.load(str(folder))
    [(_, ids, _)] = frozen.batches(["my refund", "the login is not very"])
    before = frozen(ids)
    network = _copy_to_train(frozen.network)
    with torch.no_grad():
        for weight in weights_to_train(network):
            weight += torch.linspace(-0.2, 0.2, weight.shape[-1])
        expected = network(torch.from_numpy(ids)).numpy()

    changed = frozen.with_network(network).weights_changed_from(frozen)
    assert not any("word_embeddings" in name or "decoder" in name for name in changed)
    rebuilt = TextEmbedder(frozen.architecture, frozen.weights | changed)
    assert rebuilt(ids) == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(frozen(ids), before)
    assert not np.allclose(before, expected, atol=1e-3)

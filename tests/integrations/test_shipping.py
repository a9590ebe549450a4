"""Train, calibrate and save a model, and serve it in a process that never imports calmix."""

import json
import subprocess
import sys

import peft
import pytest
import timm
import torch
import transformers
from tiny_trainers import OwnModel, build_trainer, encoder, gpt2, texts
from torch.testing import assert_close

from calmix import CalmixError
from calmix.mixing import NoMixup, SKMixup
from calmix.nn import calibrate_head

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]
SENTENCES = ["a b c", "g f", "d d e a"]

SERVER = """
import json, sys
sys.modules["calmix"] = None  # Importing it now raises an error.
import timm, torch, transformers

folder, sentences = sys.argv[1], sys.argv[2:]
served = {}
for name in ("whole", "adapter"):
    classify = transformers.pipeline("text-classification", f"{folder}/{name}", device="cpu")
    answers = [classify(sentence, top_k=None) for sentence in sentences]
    by_label = [sorted(answer, key=lambda score: score["label"]) for answer in answers]
    served[name] = [[score["score"] for score in answer] for answer in by_label]
model = timm.create_model("test_resnet", num_classes=3, checkpoint_path=f"{folder}/timm.pth")
served["timm"] = model.eval()(torch.load(f"{folder}/images.pt")).softmax(1).tolist()
print(json.dumps(served))
"""


def logits_of(model, inputs):
    with torch.no_grad():
        return model.eval()(**inputs).logits


def as_rows(inputs, labels):
    columns = inputs | {"labels": labels}
    return [{name: column[i] for name, column in columns.items()} for i in range(len(labels))]


def draw_classes(logits):
    return torch.distributions.Categorical(logits=logits).sample()


def build_tokenizer():
    return transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)})


def with_lora(model, **settings):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["query"], **settings))


def train_calibrate_and_save(model, folder):
    """Return the calibrated model's probabilities for the sentences."""
    tokenizer = build_tokenizer()
    options = {"processing_class": tokenizer, "keep_best": True}
    trainer = build_trainer(folder, model, options=options, max_steps=2, learning_rate=0.01)
    trainer.train()
    # Labels for which the model is known to be overconfident and biased.
    inputs = texts(400)
    raw_logits = logits_of(model, inputs)
    true_logits = raw_logits / 3 + torch.tensor([1.0, 0, -1])
    trainer.args.per_device_eval_batch_size = 150
    trainer.calibrate(as_rows(inputs, draw_classes(true_logits)))
    trainer.save_model()

    raw_gap = (raw_logits.softmax(1) - true_logits.softmax(1)).abs().mean()
    gap = (logits_of(model, inputs).softmax(1) - true_logits.softmax(1)).abs().mean()
    assert gap < 0.04 < raw_gap / 2
    return logits_of(model, tokenizer(SENTENCES, padding=True, return_tensors="pt")).softmax(1)


def train_and_calibrate_with_timm(folder):
    model = timm.create_model("test_resnet", num_classes=3)
    images = torch.randn(200, 3, 16, 16)
    y = draw_classes(torch.tensor([2.0, 0, -1]).expand(200, 3))
    SKMixup().loss(model, images[:16], y[:16]).backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    calibrate_head(model, [(images, y)])
    torch.save(model.state_dict(), folder / "timm.pth")
    torch.save(images[:3].clone(), folder / "images.pt")
    with torch.no_grad():
        probs = model.eval()(images).softmax(1)
    assert_close(probs.mean(0), y.bincount() / 200, atol=0.01, rtol=0)
    return probs[:3]


def test_the_saved_models_are_calibrated_without_calmix(tmp_path):
    encoder().save_pretrained(tmp_path / "base")
    build_tokenizer().save_pretrained(tmp_path / "base")  # An adapter's pipeline reads it there.
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    adapted = with_lora(base, task_type="SEQ_CLS")
    expected = {
        "whole": train_calibrate_and_save(encoder(), tmp_path / "whole"),
        "adapter": train_calibrate_and_save(adapted, tmp_path / "adapter"),
        "timm": train_and_calibrate_with_timm(tmp_path),
    }
    assert not (tmp_path / "adapter/model.safetensors").exists()

    command = [sys.executable, "-c", SERVER, tmp_path, *SENTENCES]
    server = subprocess.run(command, capture_output=True, text=True, check=False)
    assert server.returncode == 0, server.stderr
    served = json.loads(server.stdout.splitlines()[-1])
    assert_close({name: torch.tensor(probs) for name, probs in served.items()}, expected)


def calibrate(folder, model, inputs, labels):
    trainer = build_trainer(folder, model, NoMixup(), per_device_eval_batch_size=128)
    return trainer.calibrate(as_rows(inputs, labels))


def test_a_decoder_whose_head_has_no_bias_and_scores_every_token(tmp_path):
    model = gpt2()
    torch.nn.init.normal_(model.score.weight)
    inputs = texts(300)
    logits = logits_of(model, inputs)
    report = calibrate(tmp_path, model, inputs, draw_classes(logits / 4))
    temperature = report.to_dict()["calibrator"]["temperature"]
    assert temperature == pytest.approx(4, rel=0.25)
    assert_close(logits_of(model, inputs), logits / temperature)


def test_tokens_are_calibrated_as_calibrate_head_does_it(tmp_path):
    model, twin = (encoder(transformers.BertForTokenClassification) for _ in range(2))
    inputs = texts(200)
    labels = draw_classes(logits_of(model, inputs) / 3).where(inputs["input_ids"] > 0, -100)
    report = calibrate(tmp_path, model, inputs, labels)
    expected = calibrate_head(twin, [inputs | {"labels": labels}], class_dim=-1)
    assert report.to_dict()["calibrator"]["name"] != "none"
    assert report.to_dict()["metrics"]["nll"] == pytest.approx(expected.to_dict()["metrics"]["nll"])
    assert_close(model.state_dict(), twin.state_dict())


def test_a_multilabel_model(tmp_path):
    model = encoder(problem_type="multi_label_classification")
    inputs = texts(400)
    risks = (logits_of(model, inputs) / 3 - 1).sigmoid()
    calibrate(tmp_path, model, inputs, risks.bernoulli())
    assert (logits_of(model, inputs).sigmoid() - risks).abs().mean() < 0.05


def test_a_model_that_needs_its_labels_and_has_several_evaluation_sets(tmp_path):
    inputs = {"input_ids": texts(200)["input_ids"]}
    sets = {
        "first": as_rows(inputs, (torch.arange(200) % 10).clamp(max=2)),
        "second": as_rows(inputs, torch.arange(200) % 3)[:50],
    }
    trainer = build_trainer(tmp_path, OwnModel(), options={"eval_dataset": sets})
    trainer.args.per_device_eval_batch_size = 200
    assert trainer.calibrate().to_dict()["rows"] == 200
    _, logits = trainer.model(inputs["input_ids"], torch.zeros(200).long())
    assert logits.softmax(1)[:, 2].mean().item() == pytest.approx(0.8, abs=0.01)
    assert trainer.calibrate("second").to_dict()["rows"] == 50
    with pytest.raises(CalmixError, match="'second'"):
        trainer.calibrate("secnod")


@pytest.mark.parametrize(
    ("build", "labels", "message"),
    [
        (lambda: with_lora(encoder()), torch.arange(32) % 3, "List the head in modules_to_save"),
        (lambda: gpt2(labels=1), torch.arange(32.0) % 2, "no probabilities to calibrate"),
        (lambda: encoder(transformers.BertForMaskedLM), torch.ones(32, 8).long(), "are tied to"),
    ],
    ids=["adapter", "regression", "tied"],
)
def test_refusals(build, labels, message, tmp_path):
    with pytest.raises(CalmixError, match=message):
        calibrate(tmp_path, build(), texts(), labels)


def test_a_merged_adapter_can_be_calibrated(tmp_path):
    model = with_lora(encoder()).merge_and_unload()
    assert calibrate(tmp_path, model, texts(), torch.arange(32) % 3).to_dict()["rows"] == 32


def test_it_needs_labelled_examples(tmp_path):
    trainer = build_trainer(tmp_path, gpt2(), options={"eval_dataset": None})
    with pytest.raises(CalmixError, match="Give it an eval_dataset"):
        trainer.calibrate()
    with pytest.raises(CalmixError, match="needs a class id"):
        trainer.calibrate([{"input_ids": ids} for ids in texts()["input_ids"]])

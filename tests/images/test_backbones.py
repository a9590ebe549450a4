"""Pretrained models, as tiny ones with random weights in folders, so that nothing is downloaded."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from support import (
    blobs,
    contents,
    prepare,
    refusal,
    run,
    run_json,
    save_tiny_resnet,
    write_csv,
    write_images,
)

import calmix
from calmix import CalmixError
from calmix._models import embeddings
from calmix._models.networks.pixel_scorer import ImageEmbedder
from calmix.mixing import CutMix, ManifoldMixup, Mixup, RegMixup

TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VISION = TINY | {"image_size": 32, "patch_size": 8}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
COLOURS = np.array(["red", "green", "blue"])


def hugging_face(kind):
    """A tiny model of this kind, and its image processor."""
    t = transformers
    if kind == "dinov2":
        return t.Dinov2Model(t.Dinov2Config(**VISION)), t.BitImageProcessor(**CROPPED)
    if kind == "vit":
        model = t.ViTForImageClassification(t.ViTConfig(**VISION))  # its files have no pooler
        return model, t.ViTImageProcessor(size={"height": 32, "width": 32})
    if kind == "clip":
        model = t.CLIPModel(t.CLIPConfig(text_config=TINY, vision_config=VISION))
        return model, t.CLIPImageProcessor(**CROPPED)
    resnet = t.ResNetModel(t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]))
    if kind == "resnet":
        return resnet, t.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    return resnet, t.MobileViTImageProcessor(**CROPPED)  # blue first, and not standardised


def save_model(kind, folder):
    """Returns the model's name, and its library's own way from an image to the embedding."""
    if kind == "timm":
        model = save_tiny_resnet(folder)
        model.reset_classifier(0)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return f"timm/{folder}", lambda image: model(transform(image)[None])
    model, processor = hugging_face(kind)
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)

    def embed(image):
        output = getattr(model, "vision_model", model.base_model)(
            processor(image, return_tensors="pt").pixel_values
        )
        if kind in ("resnet", "blue first"):
            return output.pooler_output.flatten(1)
        tokens = output.last_hidden_state
        return torch.cat(
            [tokens[:, 0] if kind == "vit" else output.pooler_output, tokens.mean(dim=1)], dim=1
        )

    return f"hf/{folder}", embed


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path / "photos", 60, size=70)
    return tmp_path / "photos"


@pytest.fixture
def default(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "calmix._training.inputs.images.models._DEFAULT_FROZEN_MODEL",
        save_model("dinov2", tmp_path / "tiny")[0],
    )
    monkeypatch.setattr(
        "calmix._training.inputs.images.models._DEFAULT_FINE_TUNED_MODEL",
        save_model("timm", tmp_path / "tuned")[0],
    )


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch that a backbone embeds."""
    sizes = []
    embed = ImageEmbedder.__call__

    def counting(self, pixels):
        sizes.append(len(pixels))
        return embed(self, pixels)

    monkeypatch.setattr(ImageEmbedder, "__call__", counting)
    return sizes


@pytest.mark.filterwarnings("error:.*pads or crops")
@pytest.mark.parametrize("kind", ["dinov2", "vit", "clip", "resnet", "blue first", "timm"])
def test_a_saved_run_embeds_as_the_models_own_library_does(photos, tmp_path, kind):
    name, embed = save_model(kind, tmp_path / "model")
    made = calmix.train(
        photos, model=name, freeze=True, epochs=2, method="none", out=tmp_path / "run"
    )
    shutil.rmtree(tmp_path / "model")
    loaded = calmix.load(tmp_path / "run")
    assert np.array_equal(loaded.predict_proba(photos), made.predictor.predict_proba(photos))
    assert not any(
        str(tmp_path).encode() in content for content in contents(tmp_path / "run").values()
    )
    image = Image.fromarray(blobs(1, size=3)[0][0]).resize((150, 100), Image.Resampling.BICUBIC)
    embedder = loaded.encoder.backbone.embedder
    own = embedder(loaded.encoder.decoder(image)[None].copy())
    own = own[:, sum(embedder.early_layer_widths) :]
    with torch.no_grad():
        theirs = embed(image).numpy()
    assert np.linalg.norm(own - theirs) < 0.03 * np.linalg.norm(theirs)


@pytest.mark.parametrize("kind", ["dinov2", "resnet", "timm"])
def test_fine_tuning(photos, tmp_path, kind):
    name, _ = save_model(kind, tmp_path / "model")
    made = calmix.train(photos, model=name, freeze=False, epochs=2, out=tmp_path / "run")
    start = prepare(photos, model=name, freeze=True).prepared.encoder.backbone.embedder.weights
    tuned = made.predictor.scorer.weights
    changed = [key for key in start if not np.array_equal(start[key], tuned[key])]
    assert len(changed) > 5
    shutil.rmtree(tmp_path / "model")
    assert np.array_equal(
        calmix.load(tmp_path / "run").predict_proba(photos), made.predictor.predict_proba(photos)
    )


@pytest.mark.usefixtures("default")
def test_photos_get_heads_on_a_frozen_backbone(photos, tmp_path):
    result = run_json("train", photos, "--out", tmp_path / "run")
    tried = [
        (one["network"], one["method"]["name"], one["control"]) for one in result["candidates"]
    ]
    expected = [("hidden", "none", True), ("linear", "none", False), ("hidden", "swap", False)]
    assert tried == expected
    assert "frozen" in result["description"]["Backbone"]
    assert [len(result["robustness"][name]) for name in ("noise", "blur")] == [3, 3]
    assert len(list((tmp_path / "run").iterdir())) == 5
    x, y = blobs(30, seed=3, size=70)
    predictor = calmix.load(tmp_path / "run")
    assert (predictor.predict(x) == COLOURS[y]).all()
    assert predictor.predict_outlier(np.full((1, 70, 70, 3), (250, 250, 0), np.uint8)).all()


@pytest.mark.usefixtures("default")
def test_a_regression_on_photos(tmp_path):
    paths, y = write_images(tmp_path, 90, size=70)
    amounts = 100 * y + np.random.default_rng(0).normal(size=90)
    table = write_csv(tmp_path / "t.csv", {"path": paths, "grams": amounts})
    assert calmix.train(table, "grams").report.metrics["rmse"]["value"] < 15


@pytest.mark.usefixtures("default")
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"augment": "crop"}, "fine-tuned because of augment='crop'"),
        ({"method": "cutmix"}, "because of CutMix"),
        ({"method": "regmixup", "settings": ["mixer=cutmix"]}, "because of CutMix"),
        ({"method": RegMixup(mixer=CutMix())}, "because of CutMix"),
        ({"method": ManifoldMixup(layers=["body.1.layer1"])}, "because of the setting layers"),
        (
            {"method": type("Mine", (Mixup,), {"__module__": "mine"})()},
            "because of the method Mine",
        ),
        ({"model": "timm/tuned"}, "as timm's models are without freeze=True"),
        ({"freeze": False}, "pretrained, and fine-tuned)"),
    ],
)
def test_what_needs_pixels_fine_tunes_and_says_so(photos, tmp_path, monkeypatch, options, said):
    monkeypatch.chdir(tmp_path)
    assert (
        said in calmix.train(photos, epochs=1, **options).report.to_dict()["description"]["Model"]
    )


@pytest.mark.usefixtures("default")
def test_options_that_contradict_freezing(photos, tmp_path):
    command = ["train", photos, "--freeze", "--out", tmp_path / "run"]
    assert "--augment crop needs the pixels" in refusal(*command, "--augment", "crop")
    assert "CutMix needs the pixels" in refusal(*command, "--method", "cutmix")
    assert "--devices needs the pixels" in refusal(*command, "--devices", 2)
    assert "Unknown method" in refusal(*command, "--method", "swop")
    assert not (tmp_path / "run").exists()
    assert "needs a pretrained model" in refusal(*command, "--model", "convnet")
    message = refusal(*command, "--model", save_model("vit", tmp_path / "vit")[0], "--size", 48)
    assert "Leave --size out" in message
    table = write_csv(tmp_path / "t.csv", {"a": range(30), "y": [0, 1] * 15})
    message = refusal("train", table, "--target", "y", "--no-freeze", *command[3:])
    assert "--no-freeze is for images" in message


def test_a_models_own_code_never_runs(photos, tmp_path):
    name, _ = save_model("dinov2", tmp_path / "model")
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "model/config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    assert "auto_map" not in json.dumps(prepare(photos, model=name).prepared.encoder.dump()[0])
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(CalmixError, match="code of its own"):
        prepare(photos, model=name)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(CalmixError, match="Cannot load hf/"):
        prepare(photos, model=f"hf/{photos}")


@pytest.mark.usefixtures("default")
@pytest.mark.usefixtures("prompt_progress")
def test_embedding_goes_on_where_it_stopped(photos, tmp_path, monkeypatch, embedded):
    def interrupting(*arguments):
        write(*arguments)
        if len(embedded) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr("calmix._models.images.frozen._BATCH_PIXELS", 10 * 32**2)
    command = ["train", photos, "--epochs", 2, "--out"]
    write = embeddings.write_file
    with monkeypatch.context() as patch:
        patch.setattr(embeddings, "write_file", interrupting)
        said = run(*command, tmp_path / "broken", status=130).stderr
    assert all(
        text in said
        for text in ("Embedding the images: image 10 of 60", "embeddings so far are saved")
    )
    next((tmp_path / "broken/.embeddings").iterdir()).write_bytes(b"damaged")
    embedded.clear()
    assert "from the beginning" not in run(*command, tmp_path / "broken", "--resume").stderr
    resumed = sum(embedded)
    run(*command, tmp_path / "whole")
    assert sum(embedded) - 2 * resumed == 30
    assert contents(tmp_path / "broken")["model.json"] == contents(tmp_path / "whole")["model.json"]


@pytest.mark.usefixtures("default")
@pytest.mark.parametrize(
    "command", ["compare --methods swap --seeds 2", "tune --method swap --trials 2"]
)
def test_studies_embed_once(photos, tmp_path, embedded, command):
    name, *options = command.split()
    for _ in range(2):
        result = run_json(
            name, photos, *options, "--freeze", "--epochs", 2, "--out", tmp_path / "out"
        )
    assert sum(embedded) == 60
    if name == "tune":
        assert "--freeze" in result["command"]
    else:
        assert not result["failed"]
    assert "another" in refusal(
        name, photos, *options, "--no-freeze", "--epochs", 2, "--out", tmp_path / "out"
    )


def test_a_masked_autoencoder_sees_the_whole_image(tmp_path):
    transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)).save_pretrained(tmp_path / "mae")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "mae"
    )
    write_images(tmp_path / "photos", 30)
    calmix.train(
        tmp_path / "photos",
        model=f"hf/{tmp_path}/mae",
        method="none",
        epochs=2,
        out=tmp_path / "run",
    )
    model = calmix.load(tmp_path / "run")
    x = blobs(6, seed=1)[0]
    assert np.array_equal(model.predict_proba(x), model.predict_proba(x))

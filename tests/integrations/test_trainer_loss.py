"""`MixingTrainer` trains on the loss that `Trainer` trains on, with mixing and without."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest
import torch
import transformers
from tiny_trainers import (
    OwnModel,
    build_trainer,
    class_row,
    encoder,
    focal_loss,
    gpt2,
    noise_row,
    plain_twin,
    texts,
    weighted_loss,
)
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from calmix import CalmixError
from calmix.mixing import (
    MIT,
    LocalMixup,
    ManifoldMixup,
    Method,
    Mix,
    Mixer,
    Mixup,
    NoMixup,
    RankMixup,
    RegMixup,
    SKMixup,
)

pytestmark = pytest.mark.filterwarnings("error::calmix.CalmixWarning")


@dataclass(kw_only=True)
class WithPrevious(Mixer):
    """A mixer that pairs each example with the one before it."""

    weight: float = 0.75

    def draw(self, points):
        partner = torch.arange(len(points)).roll(1)
        return Mix(partner, torch.full((len(points),), self.weight))


class NamedTargets(OwnModel):
    def forward(self, input_ids, targets):
        loss, logits = super().forward(input_ids, targets)
        return {"loss": loss, "scores": logits}


class Dividing(OwnModel):
    """A model that divides by the number of labels in the whole optimizer step."""

    def forward(self, input_ids, labels, **options):
        _, logits = super().forward(input_ids, labels)
        total = functional.cross_entropy(logits, labels, reduction="sum")
        return {"loss": total / options["num_items_in_batch"], "logits": logits}


def summed_loss(outputs, labels, num_items_in_batch):
    return functional.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


def balanced_loss(logits, labels):
    weights = 1 / (1 + labels.bincount(minlength=3))
    return functional.cross_entropy(logits, labels, weight=weights)


def labelled(labels):
    return lambda ids: {"input_ids": ids, "labels": labels(ids)}


def choices_row(ids):
    return {"input_ids": torch.stack([ids, ids.flip(0), ids.roll(1)]), "labels": ids[0] % 3}


class Case(NamedTuple):
    model: Any
    row: Any = class_row
    settings: Any = None
    options: Any = None

    def trainer(self, folder, method, **settings):
        settings = {"optim": "sgd", "learning_rate": 0.1} | (self.settings or {}) | settings
        return build_trainer(folder, self.model(), method, self.row, self.options, **settings)


ACCUMULATED = {"gradient_accumulation_steps": 2}
CRITERION_CASES = {
    "bert": Case(encoder, settings=ACCUMULATED),
    "xlm-roberta": Case(lambda: encoder(transformers.XLMRobertaForSequenceClassification)),
    "camembert": Case(lambda: encoder(transformers.CamembertForSequenceClassification)),
    "decoder": Case(gpt2, settings=ACCUMULATED),
    "class weights": Case(OwnModel),
    "tuple": Case(lambda: encoder(return_dict=False)),
    "label_names": Case(
        NamedTargets,
        lambda ids: {"input_ids": ids, "targets": ids[0] % 3},
        {"label_names": ["targets"]},
    ),
    "column": Case(encoder, labelled(lambda ids: ids[:1] % 3)),
    "choices": Case(lambda: encoder(transformers.BertForMultipleChoice), choices_row),
    "smoothed": Case(gpt2, settings={"label_smoothing_factor": 0.3} | ACCUMULATED),
    "regression": Case(lambda: gpt2(labels=1), labelled(lambda ids: ids[0] / 3)),
    "multi-label": Case(gpt2, labelled(lambda ids: (ids[:3] % 2).float())),
    "tokens": Case(
        lambda: gpt2(transformers.GPT2ForTokenClassification),
        labelled(lambda ids: (ids % 3).where(ids > 0, -100)),
    ),
    "divided by the count": Case(Dividing, settings=ACCUMULATED),
    "compute_loss_func": Case(gpt2, class_row, ACCUMULATED, {"compute_loss_func": summed_loss}),
}
OTHER_CASES = {
    "soft labels": Case(
        lambda: encoder(transformers.DebertaV2ForSequenceClassification, pooler_hidden_size=16),
        labelled(lambda ids: ids[:3].float().softmax(0)),
    ),
    "focal": Case(lambda: OwnModel(focal_loss)),
    "weights from each batch": Case(lambda: OwnModel(balanced_loss)),
}
CASES = CRITERION_CASES | OTHER_CASES


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


@pytest.mark.parametrize("name", CASES)
def test_unmixed_it_gives_the_weights_of_the_plain_trainer(name, tmp_path):
    ours = CASES[name].trainer(tmp_path, NoMixup(), num_train_epochs=1)
    ours.train()
    plain = plain_twin(ours, CASES[name].model())
    plain.train()
    assert_close(ours.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", [*CRITERION_CASES, "soft labels"])
def test_mixing_that_only_reorders_the_batch_trains_as_the_plain_trainer(name, tmp_path):
    """With the weight 0, any error in the head, the labels or the loss's scale would show."""
    ours = CASES[name].trainer(tmp_path, WithPrevious(weight=0.0), num_train_epochs=1)
    our_loss = ours.train().training_loss
    plain = plain_twin(ours, CASES[name].model())
    assert our_loss == pytest.approx(plain.train().training_loss, rel=1e-4)
    assert_close(ours.model.state_dict(), plain.model.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_sk_mixup_trains_every_kind_of_model(name, tmp_path):
    trainer = CASES[name].trainer(tmp_path, SKMixup(), max_steps=1)
    trainer.eval_dataset = None
    with pytest.warns(match="not adapted"):
        assert 0 < trainer.train().training_loss < 100


def mixed_and_expected_losses(trainer, loss, n_draws):
    batch = first_batch(trainer)
    model, y = trainer.model.train(), batch["labels"]
    _, logits = model(**batch)
    logits = 0.75 * logits + 0.25 * logits.roll(1, 0)  # the head is linear
    expected = 0.75 * loss(logits, y) + 0.25 * loss(logits, y.roll(1))
    losses = torch.stack([trainer.compute_loss(model, batch) for _ in range(n_draws)])
    return losses.detach(), expected.detach()


def test_a_mixed_batch_has_the_models_class_weights(tmp_path):
    trainer = build_trainer(tmp_path, OwnModel(), WithPrevious())
    losses, expected = mixed_and_expected_losses(trainer, weighted_loss, n_draws=1)
    assert_close(losses[0], expected)


def test_any_other_loss_is_right_on_average(tmp_path):
    model = OwnModel(focal_loss)
    nn.init.normal_(model.head.weight, std=3)  # so that the two labels' losses differ
    trainer = build_trainer(tmp_path, model, WithPrevious())
    losses, expected = mixed_and_expected_losses(trainer, focal_loss, n_draws=400)
    standard_error = losses.std() / len(losses) ** 0.5
    assert 0 < standard_error < 0.02 * expected
    assert abs(losses.mean() - expected) < 4 * standard_error


def test_class_ids_that_are_floats_are_never_blended(tmp_path):
    seen = []

    def loss(logits, labels):
        seen.append(labels)
        return focal_loss(logits, labels.long())

    row = labelled(lambda ids: (ids[0] % 3).float())
    build_trainer(tmp_path, OwnModel(loss), Mixup(), row, max_steps=2).train()
    assert torch.cat(seen).unique().tolist() == [0, 1, 2]


def test_class_weights_that_change_with_the_epoch_are_followed(tmp_path):
    class Reweighting(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, model, **_):
            model.loss = weighted_loss

    def train(method):
        model = OwnModel(functional.cross_entropy)
        options = {"callbacks": [Reweighting]}
        build_trainer(
            tmp_path, model, method, options=options, optim="sgd", learning_rate=1
        ).train()
        return model.state_dict()

    assert_close(train(WithPrevious(weight=1.0)), train(NoMixup()))


class FloatModel(OwnModel):
    def forward(self, features, labels):
        logits = self.head(features)
        return self.loss(logits, labels), logits


class OwnStep(Method):
    def step(self, *args, **kwargs):
        return Mixup().step(*args, **kwargs)


@pytest.mark.parametrize("method", [RegMixup, RankMixup, MIT, LocalMixup, OwnStep])
def test_a_method_that_scores_the_logits_itself_needs_one_of_torchs_criteria(method, tmp_path):
    def train(loss):
        def row(ids):
            return {"features": ids.repeat(2) / 10, "labels": ids[0] % 3}

        return build_trainer(tmp_path, FloatModel(loss), method(), row, max_steps=1).train()

    assert train(weighted_loss).training_loss != train(functional.cross_entropy).training_loss
    for loss in (focal_loss, balanced_loss):
        with pytest.raises(CalmixError, match="scores the logits itself"):
            train(loss)


def test_models_that_it_would_mix_wrongly_are_refused(tmp_path):
    class TwoTasks(OwnModel):
        def forward(self, input_ids, labels, other_labels):
            return super().forward(input_ids, labels)

    def row(ids):
        return class_row(ids) | {"other_labels": ids[1] % 3}

    with pytest.raises(CalmixError, match="several heads"):
        build_trainer(tmp_path, TwoTasks(), row=row).train()
    method = ManifoldMixup(layers=["tokens"])
    assert build_trainer(tmp_path, TwoTasks(), method, row, max_steps=1).train().training_loss > 0
    with pytest.raises(CalmixError, match="generates text"):
        build_trainer(tmp_path, gpt2(transformers.GPT2LMHeadModel))


@pytest.mark.parametrize("method", [Mixup, lambda: SKMixup(space="memory")])
def test_a_compiled_text_model_stays_compiled(method, monkeypatch, tmp_path):
    # With an old accelerate, the arguments set this variable, which must not outlast the test.
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "no")

    class Watched(OwnModel):
        def forward(self, input_ids, labels):
            if torch.is_grad_enabled():
                self.eager_steps += not torch.compiler.is_compiling()
            return super().forward(input_ids, labels)

    def train(**settings):
        model = Watched()
        model.register_buffer("eager_steps", torch.tensor(0), persistent=False)
        settings |= {"max_steps": 60, "learning_rate": 0.03}
        build_trainer(tmp_path, model, method(), noise_row, **settings).train()
        return model

    eager = train()
    compiled = train(torch_compile=True, torch_compile_backend="eager")
    assert (eager.eager_steps, compiled.eager_steps) == (60, 0)
    assert_close(compiled.state_dict(), eager.state_dict())
    assert not compiled.head._forward_pre_hooks


@pytest.mark.parametrize("layers", ["auto", ["transformer.ln_f"]])
def test_a_decoder_mixes_and_measures_each_rows_last_token(layers):
    model, x, y = gpt2(), texts(), torch.arange(32) % 3
    step = ManifoldMixup(mixer=SKMixup(), layers=layers).step(model, x, y)
    assert_close(step.output, step.mix(model(**x).logits))
    last = model.transformer(**x).last_hidden_state[
        torch.arange(32), x["attention_mask"].sum(dim=1) - 1
    ]
    distance = (last - last[step.mix.partner]).square().sum(dim=1)
    assert_close(step.mix.distance, distance / distance.mean())

"""Adaptive mixing, checkpoints and `keep_best` in the real Hugging Face Trainer."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import torchrun
from tiny_trainers import (
    OwnModel,
    build_trainer,
    encoder,
    gpt2,
    noise_row,
    plain_twin,
    rows,
)
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import IterableDataset, default_collate

from calmix import CalmixError, CalmixWarning, metrics
from calmix.integrations._trainer_validation import score_weights
from calmix.mixing import MixingScheduler, NoMixup, SKMixup
from calmix.nn import BestModel

pytestmark = pytest.mark.filterwarnings("error::calmix.CalmixWarning")

OVERFITTING = {"row": noise_row, "learning_rate": 0.03, "lr_scheduler_type": "constant"}


class Strengths(transformers.TrainerCallback):
    """A record of the mixing strength in each step."""

    def __init__(self, trainer):
        self.method = trainer.method
        self.values = []
        trainer.add_callback(self)

    def on_optimizer_step(self, *args, **kwargs):
        self.values.append(self.method._schedule.strength)


@pytest.fixture
def scheduler_steps(monkeypatch):
    """Record the validation loss and the keywords of each step of a scheduler."""
    calls = []
    step = MixingScheduler.step

    def record(self, loss, **keywords):
        calls.append({"loss": loss, **keywords})
        step(self, loss, **keywords)

    monkeypatch.setattr(MixingScheduler, "step", record)
    return calls


@pytest.mark.parametrize(
    ("step", "strategy"), [(9, "no"), (8, "no"), (8, "epoch")], ids=["within", "end", "asked"]
)
def test_it_resumes_as_if_never_stopped(step, strategy, tmp_path):
    settings = {"num_train_epochs": 30, "save_strategy": "steps", "save_steps": step}
    settings |= OVERFITTING | {"eval_strategy": strategy, "options": {"keep_best": True}}
    whole = build_trainer(tmp_path, OwnModel(), SKMixup(space="memory"), **settings)
    whole_strengths = Strengths(whole)
    whole.train()
    resumed = build_trainer(tmp_path, OwnModel(), SKMixup(space="memory"), **settings)
    resumed_strengths = Strengths(resumed)
    resumed.train(str(tmp_path / f"checkpoint-{step}"))

    assert max(resumed_strengths.values) > 0
    assert resumed_strengths.values == pytest.approx(whole_strengths.values[step:])
    assert_close(resumed.model.state_dict(), whole.model.state_dict())
    assert_close(resumed._run.state_dict(), whole._run.state_dict(), equal_nan=True)
    assert whole.method.state_dict()["memory"][:32].isfinite().all()
    assert whole_strengths.values[-1] == 0
    assert whole.method == SKMixup(space="memory")
    assert sum("eval_loss" in logged for logged in whole.state.log_history) == 30


@pytest.mark.parametrize("has_length", [True, False], ids=["today", "format 3"])
def test_a_short_run_that_is_resumed_as_a_long_one_mixes(has_length, scheduler_steps, tmp_path):
    settings = OVERFITTING | {"save_strategy": "steps"}
    build_trainer(tmp_path, OwnModel(), num_train_epochs=3, **settings).train()
    path = tmp_path / "checkpoint-6/mixing.safetensors"
    state = {key: value.clone() for key, value in load_file(path).items()}
    assert state["scheduler.epoch"] == 1  # the fraction that is done
    if not has_length:
        keys = ("epoch", "stride", "strength", "held", "best", "base", "width", "total", "steps")
        save_file({f"scheduler.{key}": state[f"scheduler.{key}"] for key in keys}, path)

    longer = build_trainer(tmp_path, OwnModel(), num_train_epochs=30, **settings)
    strengths = Strengths(longer)
    longer.train(resume_from_checkpoint=True)
    assert longer.method._schedule._epochs == 30
    progress = [call["progress"] for call in scheduler_steps[3:]]
    assert progress == pytest.approx([epoch / 30 for epoch in range(4, 31)])
    assert max(strengths.values) > 0.5
    assert strengths.values[-1] == 0


@pytest.mark.parametrize("damage", ["missing", "cut", "of another method"])
def test_a_checkpoint_without_the_mixing_state_is_an_error(damage, tmp_path):
    settings = {"max_steps": 6, "save_strategy": "steps", "save_steps": 4}
    method = NoMixup() if damage == "of another method" else None
    build_trainer(tmp_path, OwnModel(), method, **settings).train()
    path = tmp_path / "checkpoint-4/mixing.safetensors"
    if damage == "missing":
        path.unlink()
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(CalmixError, match="cannot continue as it was"):
        build_trainer(tmp_path, OwnModel(), **settings).train(str(path.parent))
    stateless = build_trainer(tmp_path, OwnModel(), NoMixup(), **settings)
    assert stateless.train(str(path.parent)).global_step == 6


def test_only_the_first_evaluation_set_controls_the_mixing(scheduler_steps, tmp_path):
    class EvaluatesTrainingSet(transformers.TrainerCallback):
        def on_epoch_end(self, *args, **kwargs):
            trainer.evaluate(trainer.train_dataset, metric_key_prefix="eval_training")

    sets = {"hard": rows(noise_row)[32:], "easy": rows()[:32]}
    trainer = build_trainer(tmp_path, OwnModel(), options={"eval_dataset": sets})
    trainer.callback_handler.callbacks.insert(0, EvaluatesTrainingSet())
    trainer.train()
    history = trainer.state.log_history
    losses = [logged["eval_hard_loss"] for logged in history if "eval_hard_loss" in logged]
    assert [call["loss"] for call in scheduler_steps] == losses
    assert len(losses) == 3


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("model", [gpt2, encoder])
def test_accumulation_leaves_the_two_losses_comparable(model, smoothing, scheduler_steps, tmp_path):
    settings = {"gradient_accumulation_steps": 2, "label_smoothing_factor": smoothing}
    options = {"eval_dataset": rows()[:32]}
    build_trainer(
        tmp_path, model(), options=options, learning_rate=0, max_steps=1, **settings
    ).train()
    [call] = scheduler_steps
    assert call["training_loss"] == pytest.approx(call["loss"], rel=1e-4)


def test_at_zero_strength_it_makes_the_plain_trainers_passes(tmp_path):
    ours = build_trainer(tmp_path, encoder(dropout=0.3), num_train_epochs=30, learning_rate=1e-5)
    passes = []
    ours.model.register_forward_hook(lambda model, *_: passes.append(model.training))

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 4

    ours.eval_dataset = ours.train_dataset
    ours.add_callback(Stop)
    strengths = Strengths(ours)
    ours.train()
    plain = plain_twin(ours, encoder(dropout=0.3))
    plain.add_callback(Stop)
    plain.train()
    assert strengths.values == [0] * 4
    assert sum(passes) == 4
    assert_close(ours.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


class Stream(IterableDataset):
    def __init__(self, repeats=1):
        self.rows = rows(noise_row)[:32] * repeats

    def __iter__(self):
        return iter(self.rows)


def test_a_stream_is_measured_in_its_first_pass(tmp_path):
    options = {"train_dataset": Stream(), "keep_best": True}
    trainer = build_trainer(tmp_path, OwnModel(), options=options, max_steps=60, **OVERFITTING)
    strengths = Strengths(trainer)
    trainer.train()
    assert trainer.method._schedule._epochs == 30
    assert max(strengths.values) > 0.5
    assert strengths.values[-1] == 0

    endless = build_trainer(tmp_path, OwnModel(), options={"train_dataset": Stream(9)}, max_steps=6)
    with pytest.warns(CalmixWarning, match="has no length and has not ended"):
        endless.train()


def test_it_never_leaves_mixing_off_unsaid(tmp_path):
    default, chosen = (
        build_trainer(tmp_path, gpt2(), method, max_steps=1)
        for method in (None, SKMixup(tau_max=0.5))
    )
    default.eval_dataset = chosen.eval_dataset = None
    with pytest.raises(CalmixError, match="Give it an eval_dataset"):
        default.train()
    with pytest.warns(CalmixWarning, match="not adapted"):
        chosen.train()
    assert chosen.method.tau_max == 0.5
    assert chosen.method.draw(torch.randn(500, 2)).weight.min() < 0.5  # no scheduler folds them


def test_it_follows_a_method_that_was_assigned_after_construction(tmp_path):
    trainer = build_trainer(tmp_path, OwnModel(), NoMixup(), max_steps=1)
    trainer.method = SKMixup()
    trainer.train()
    assert not trainer.method.is_active
    trainer.method = NoMixup()
    trainer.train()
    assert not trainer._run.state_dict()


@pytest.mark.parametrize("task", ["classes", "regression"])
def test_keep_best_gives_what_best_model_gives_in_a_plain_trainer(task, tmp_path):
    def row(ids):
        noise = noise_row(ids)
        return noise if task == "classes" else noise | {"labels": noise["labels"] / 2}

    n_outputs, criterion = (3, None) if task == "classes" else (1, functional.mse_loss)
    settings = OVERFITTING | {"row": row, "num_train_epochs": 8, "per_device_eval_batch_size": 15}
    options = {"keep_best": True}
    ours = build_trainer(tmp_path, gpt2(labels=n_outputs), NoMixup(), options=options, **settings)
    ours.train()

    plain = plain_twin(ours, gpt2(labels=n_outputs))
    best = BestModel(plain.model, steps=16)

    class Keeper(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            best.update()

        def on_epoch_end(self, *args, **kwargs):
            best.validate([default_collate(ours.eval_dataset.dataset)], criterion)

    plain.add_callback(Keeper)
    plain.train()
    last_weights = plain.model.score.weight.clone()
    best.restore()
    assert not torch.equal(last_weights, plain.model.score.weight)
    assert_close(ours.model.state_dict(), plain.model.state_dict())


def test_keep_best_scores_the_last_weights_however_seldom_it_evaluates(tmp_path):
    settings = {"eval_strategy": "epoch", "eval_delay": 100, "options": {"keep_best": True}}
    trainer = build_trainer(tmp_path, OwnModel(), NoMixup(), **settings)
    trainer.train()
    assert trainer._run.state_dict()["best.best_loss"].isfinite()


def test_keep_best_refusals(tmp_path):
    options = {"keep_best": True, "eval_dataset": None}
    with pytest.raises(CalmixError, match="Give it an eval_dataset"):
        build_trainer(tmp_path, OwnModel(), NoMixup(), options=options).train()
    settings = {"load_best_model_at_end": True, "eval_strategy": "epoch", "save_strategy": "epoch"}
    with pytest.raises(CalmixError, match="Use only one"):
        build_trainer(tmp_path, OwnModel(), options={"keep_best": True}, **settings).train()
    unlabelled = {"eval_dataset": [{"input_ids": row["input_ids"]} for row in rows()]}
    with pytest.raises(CalmixError, match="gave no 'eval_loss'"):
        build_trainer(tmp_path, gpt2(), options=unlabelled, max_steps=1).train()


class Logs(transformers.TrainerCallback):
    """What the callbacks of TensorBoard, MLflow and W&B are given."""

    def __init__(self, trainer):
        self.entries = []
        trainer.add_callback(self)

    def on_log(self, args, state, control, logs, **_):
        self.entries.append(dict(logs))


def test_it_logs_the_strength_and_the_calibration(tmp_path):
    settings = OVERFITTING | {"num_train_epochs": 30, "logging_steps": 1}
    trainer = build_trainer(tmp_path, OwnModel(), **settings)
    strengths = Strengths(trainer)
    logs = Logs(trainer)
    trainer.train()
    steps = [entry for entry in logs.entries if "loss" in entry]
    evaluations = [entry for entry in logs.entries if "eval_loss" in entry]
    assert max(strengths.values) > 0
    assert [entry["mixing_strength"] for entry in steps] == strengths.values
    assert [entry["mixing_strength"] for entry in evaluations] == strengths.values[1::2]

    batch = default_collate(trainer.eval_dataset.dataset)
    probs = trainer.model(**batch)[1].detach().softmax(1)
    assert evaluations[-1]["eval_ece"] == pytest.approx(metrics.ece(batch["labels"], probs), 1e-4)
    assert evaluations[-1]["eval_nll"] == pytest.approx(metrics.nll(batch["labels"], probs), 1e-4)


@pytest.mark.parametrize("task", ["tokens", "multi-label", "regression", "diverged"])
def test_it_logs_the_calibration_of_any_classifier_and_of_nothing_else(task, tmp_path):
    model, make_labels = {
        "tokens": (encoder(transformers.BertForTokenClassification), lambda ids: ids % 3),
        "multi-label": (encoder(), lambda ids: (ids[:3] % 2).float()),
        "regression": (gpt2(labels=1), lambda ids: (ids[0] % 2).float()),
        "diverged": (encoder(), lambda ids: ids[0] % 3),
    }[task]
    if task == "diverged":
        model.classifier.bias.data.fill_(torch.nan)
    trainer = build_trainer(
        tmp_path, model, row=lambda ids: {"input_ids": ids, "labels": make_labels(ids)}
    )
    trainer.args.per_device_eval_batch_size = 5
    logged = trainer.evaluate()
    if task in ("tokens", "multi-label"):
        assert logged["eval_nll"] == pytest.approx(logged["eval_loss"], rel=1e-5)
    else:
        assert not logged.keys() & {"eval_nll", "eval_ece"}


def test_the_users_own_metric_keeps_its_name(tmp_path):
    options = {"compute_metrics": lambda predictions: {"ece": len(predictions.label_ids)}}
    logged = build_trainer(tmp_path, gpt2(), options=options).evaluate()
    assert logged["eval_ece"] == 15
    assert logged["eval_nll"] == pytest.approx(logged["eval_loss"], rel=1e-5)


TWO_PROCESSES = """
import copy, os, sys, torch
sys.path[:0] = [sys.argv[2], sys.argv[2] + "/integrations"]
sys.path.remove(sys.argv[2] + "/uninstalled")  # it hides torchmetrics, which Lightning needs
import test_lightning, test_trainer
from tiny_trainers import OwnModel, build_trainer
from calmix.integrations._trainer_validation import score_weights

settings = test_trainer.OVERFITTING | {"num_train_epochs": 30, "ddp_backend": "gloo"}
settings |= {"per_device_train_batch_size": 8, "per_device_eval_batch_size": 3}
trainer = build_trainer(sys.argv[1], OwnModel(), options={"keep_best": True}, **settings)
strengths = test_trainer.Strengths(trainer)
trainer.train()
trained = copy.deepcopy(trainer.model.state_dict())
score = score_weights(trainer)
nll = trainer.evaluate()["eval_nll"]
trainer.calibrate(test_trainer.mostly_class_zero())
module = test_lightning.fit(keep_best=True, max_epochs=30, devices=2, strategy="ddp")
results = {
    "trainer": (strengths.values, trained, score, nll),
    "calibrated": trainer.model.state_dict(),
    "lightning": (module.strengths, module.state_dict()),
    "logged": module.trainer.callback_metrics["val_ece"],
}
torch.save(results, f"{sys.argv[1]}/{os.environ['RANK']}.pt")
"""


def mostly_class_zero():
    """Return an odd number of rows, so that one process's last batch is filled up."""
    return [row | {"labels": row["labels"] * (i % 4 == 0)} for i, row in enumerate(rows())]


def test_two_processes_agree_in_both_integrations(request, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    torchrun(tmp_path / "script.py", tmp_path, request.path.parents[1])
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    assert max(first["lightning"][0]) > 0
    strengths, weights, score, nll = first["trainer"]
    assert max(strengths) > 0
    alone = build_trainer(tmp_path, OwnModel(), row=noise_row)
    alone.model.load_state_dict(weights)
    assert score == pytest.approx(score_weights(alone), rel=1e-5)
    assert nll == pytest.approx(alone.evaluate()["eval_nll"], rel=1e-5)
    alone.calibrate(mostly_class_zero())
    assert not torch.equal(first["calibrated"]["head.bias"], weights["head.bias"])
    assert_close(first["calibrated"], alone.model.state_dict(), rtol=1e-3, atol=1e-3)

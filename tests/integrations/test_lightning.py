"""Adaptive mixing, checkpoints and `keep_best` in the real Lightning."""

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from calmix import CalmixError, CalmixWarning, metrics
from calmix.integrations.lightning import MixingCallback
from calmix.mixing import NoMixup, SKMixup, WithIds
from calmix.nn import BestModel

pytestmark = pytest.mark.filterwarnings("error::calmix.CalmixWarning")

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(160, 20, generator=GENERATOR)
Y = (X[:, :3] + torch.randn(160, 3, generator=GENERATOR)).argmax(dim=1)
TRAINING_SET = WithIds(TensorDataset(X[:64], Y[:64]))  # two batches
VALIDATION_SET = TensorDataset(X[64:], Y[64:])


class Module(lightning.LightningModule):
    """A network that overfits in a few epochs."""

    def __init__(self, method=None):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 3))
        self.method = method or SKMixup(space="memory")
        self.strengths = []

    def training_step(self, batch):
        torch.manual_seed(self.global_step)  # Lightning saves no random state
        schedule = getattr(self.method, "_schedule", None)
        self.strengths.append(schedule and schedule.strength)
        return self.method.loss(self.network, batch[0], batch[1], ids=batch[2])

    def validation_step(self, batch):
        self.log("val_loss", functional.cross_entropy(self.network(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


class Stream(IterableDataset):
    def __iter__(self):
        return (TRAINING_SET[index] for index in range(len(TRAINING_SET)))


def fit(*more, module=None, callback=None, keep_best=False, data=None, resume=None, **settings):
    module = module or Module()
    callback = callback or MixingCallback(module.method, keep_best=keep_best)
    trainer = lightning.Trainer(
        callbacks=[callback, *more],
        enable_checkpointing=any(isinstance(other, ModelCheckpoint) for other in more),
        logger=settings.pop("logger", False),
        enable_progress_bar=False,
        enable_model_summary=False,
        accelerator="cpu",
        **settings,
    )
    loaders = DataLoader(data or TRAINING_SET, 32), DataLoader(VALIDATION_SET, 40)
    trainer.fit(module, *loaders, ckpt_path=resume)
    return module


@pytest.mark.parametrize(
    "settings",
    [
        {"max_epochs": 30, "val_check_interval": 0.5},
        {"max_epochs": 30, "check_val_every_n_epoch": 2},
        {"max_steps": 60, "val_check_interval": 3, "check_val_every_n_epoch": None},
        {"max_epochs": 1000, "max_steps": 30, "accumulate_grad_batches": 2},
        {"max_epochs": 30, "data": Stream()},
        {"max_steps": 60, "data": Stream(), "val_check_interval": 1},
    ],
)
def test_the_scheduler_follows_the_runs_length(settings):
    module = fit(**settings)
    assert module.method._schedule._epochs == 30
    assert len(module.strengths) == 60
    assert max(module.strengths) > 0.5
    assert module.strengths[0] == module.strengths[-2] == module.strengths[-1] == 0


def test_one_pass_over_a_stream_is_not_mixed():
    assert fit(max_epochs=1, data=Stream(), val_check_interval=1).strengths == [0, 0]


def test_it_says_when_it_has_nothing_to_adapt_to():
    with pytest.warns(CalmixWarning, match="Validate more often"):
        fit(max_epochs=30, check_val_every_n_epoch=30)


@pytest.mark.parametrize("data", [TRAINING_SET, Stream()], ids=["data set", "stream"])
def test_it_resumes_as_if_never_stopped(data, tmp_path):
    settings = {"max_epochs": 30, "keep_best": True, "data": data}
    checkpoints = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1, every_n_epochs=4)
    whole = fit(checkpoints, **settings)
    resumed = fit(resume=tmp_path / "epoch=3.ckpt", **settings)
    assert max(resumed.strengths) > 0
    assert resumed.strengths == pytest.approx(whole.strengths[8:])
    assert_close(resumed.state_dict(), whole.state_dict())


def test_a_short_run_that_is_resumed_as_a_long_one_mixes(tmp_path):
    fit(ModelCheckpoint(tmp_path, "short"), max_epochs=3)
    strengths = fit(max_epochs=30, resume=tmp_path / "short.ckpt").strengths
    assert max(strengths) > 0.5
    assert strengths[-1] == 0


def test_a_checkpoint_without_the_mixing_state_is_an_error(tmp_path):
    fit(ModelCheckpoint(tmp_path, "plain"), module=Module(NoMixup()), max_epochs=1)
    with pytest.raises(CalmixError, match="cannot continue as it was"):
        fit(max_epochs=2, resume=tmp_path / "plain.ckpt")


def test_a_method_that_the_module_does_not_use_is_an_error():
    with pytest.raises(CalmixError, match="Pass the very object"):
        fit(callback=MixingCallback(SKMixup(space="memory")), max_epochs=30)

    method = SKMixup(space="input")

    class MixesWithoutHolding(Module):
        def training_step(self, batch):
            x, y = method(batch[0], batch[1], num_classes=3)
            return functional.cross_entropy(self.network(x), y)

    module = fit(module=MixesWithoutHolding(), callback=MixingCallback(method), max_epochs=2)
    assert module.trainer.global_step == 4


def test_refusals():
    module = Module()
    with pytest.raises(CalmixError, match="logs 'val_loss', and no 'nll'"):
        fit(module=module, callback=MixingCallback(module.method, "nll"), max_epochs=1)
    with pytest.raises(CalmixError, match="validation loader"):
        fit(max_epochs=1, limit_val_batches=0)
    with pytest.raises(CalmixError, match="Set max_epochs or max_steps"):
        fit(max_epochs=-1)
    with pytest.raises(CalmixError, match="such as SKMixup"):
        MixingCallback("sk")


@pytest.mark.parametrize(("accumulated", "every"), [(1, 1), (2, 1), (1, 100)])
def test_keep_best_gives_what_best_model_gives_in_a_plain_loop(accumulated, every):
    class Scaled(Module):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [2 * batch[0], *batch[1:]]

    settings = {"accumulate_grad_batches": accumulated, "check_val_every_n_epoch": every}
    ours = fit(module=Scaled(NoMixup()), keep_best=True, max_epochs=12, **settings)

    plain = Module()
    optimizer = plain.configure_optimizers()
    best = BestModel(plain.network, steps=24 // accumulated)
    for epoch in range(1, 13):
        for index, (x, y, _) in enumerate(DataLoader(TRAINING_SET, 32), start=1):
            (functional.cross_entropy(plain.network(2 * x), y) / accumulated).backward()
            if index % accumulated == 0:
                optimizer.step()
                optimizer.zero_grad()
                best.update()
        if epoch % every == 0 or epoch == 12:
            best.validate([(2 * X[64:], Y[64:])])
    last_weights = plain.network[0].weight.clone()
    best.restore()
    assert not torch.equal(last_weights, plain.network[0].weight)
    assert_close(ours.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [(lambda x: 5 * x + 3, "but the module logged"), (lambda x: x.flatten(1), "could not run")],
)
def test_keep_best_notices_work_that_the_steps_do_on_the_batch(prepare, message):
    class Preparing(Module):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            if message == "could not run":
                return [batch[0].view(-1, 4, 5), *batch[1:]]
            return batch

        def training_step(self, batch):
            return super().training_step([prepare(batch[0]), *batch[1:]])

        def validation_step(self, batch):
            super().validation_step([prepare(batch[0]), batch[1]])

    with pytest.raises(CalmixError, match=f"{message}.*on_after_batch_transfer"):
        fit(module=Preparing(NoMixup()), keep_best=True, max_epochs=10)


def test_keep_best_refuses_another_average():
    with pytest.raises(CalmixError, match="Use only one"):
        fit(StochasticWeightAveraging(0.01), keep_best=True, max_epochs=2)


def test_it_logs_the_strength_and_the_calibration_without_another_pass(tmp_path):
    module = Module()
    passes = []
    hook = module.network.register_forward_hook(lambda layer, *_: passes.append(layer.training))
    logger = CSVLogger(tmp_path)
    checkpoint = ModelCheckpoint(tmp_path, monitor="val_ece")
    settings = {"max_epochs": 30, "logger": logger, "num_sanity_val_steps": 0}
    fit(checkpoint, module=module, log_every_n_steps=1, **settings)
    hook.remove()
    assert passes.count(False) == 30 * 3
    assert not module.network._forward_hooks

    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").groupby("step").first()
    assert max(module.strengths) > 0
    assert list(logged["mixing_strength"]) == pytest.approx(module.strengths[1::2])
    assert list(logged["val_nll"]) == pytest.approx(list(logged["val_loss"]), rel=1e-5)
    probs = module.network(X[64:]).detach().softmax(1)
    assert logged["val_ece"].iloc[-1] == pytest.approx(metrics.ece(Y[64:], probs), rel=1e-4)
    assert checkpoint.best_model_score.item() == pytest.approx(logged["val_ece"].min())


def test_it_logs_no_calibration_for_labels_that_the_module_does_not_use():
    class Relabelling(Module):
        def training_step(self, batch):
            return super().training_step([batch[0], (batch[1] + 1) % 3, batch[2]])

        def validation_step(self, batch):
            super().validation_step([batch[0], (batch[1] + 1) % 3])

    module = fit(module=Relabelling(), max_epochs=4, check_val_every_n_epoch=4)
    assert module.trainer.callback_metrics.keys() == {"val_loss", "mixing_strength"}


def test_the_modules_own_metric_keeps_its_name():
    class WithOwnEce(Module):
        def on_validation_epoch_end(self):
            self.log("val_ece", 7.0)

    logged = fit(module=WithOwnEce(NoMixup()), max_epochs=2).trainer.callback_metrics
    assert logged.keys() == {"val_loss", "val_ece", "val_nll"}
    assert logged["val_ece"] == 7

"""The recipe for images, from the network and its mixing to a calibrated model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from calmix import _models
from calmix._errors import CalmixError, plural
from calmix._images.feed import ImageFeed, in_order
from calmix._saved.image_model import ImageModel
from calmix._saved.outliers import REFERENCE_ROWS
from calmix._saved.predictor import Run
from calmix._training.conclude import Fitted, Story, assembled, calibrate, for_network, units_of
from calmix._training.fit import Fit, Watch
from calmix._training.images import exhibits, loop
from calmix._training.images.checkpoint import Checkpoint
from calmix._training.images.cluster import Cluster
from calmix._training.images.loop import Job, Recipe
from calmix._training.images.rows import SMALL, ImageRows
from calmix._training.layout import Layout
from calmix._training.methods import named, title
from calmix._training.objectives import OBJECTIVES
from calmix._training.rows import Examples
from calmix._training.steps import Progress
from calmix.mixing import Method, SKMixup

_FEW_EPOCHS = 10  # the memory mixes nothing in the first epoch, which is too much to give up of fewer than these
_REFRESH_ROWS = 2048
_STOPPING_ROWS = 1000  # of the validation images, scored after each epoch; all of them serve calibration


def planned_epochs(rows: ImageRows) -> int:
    count = len(rows.training.y)
    if rows.pretrained:
        return int(np.clip(20_000 // count, 3, 12))
    return int(np.clip(270_000 // count, 10, 60)) if rows.model == "convnet" else 60


def chosen_method(name: str, settings: Sequence[str], rows: ImageRows, epochs: int) -> Method:
    """A run on images is too long to repeat for several candidates, so "auto" is one setting."""
    if method := named(name, settings, rows.target.task):
        return method
    if rows.target.classes is None:
        return SKMixup(space="label", tau_max=0.01, tau_std=0.5)
    # A short run underfits, and strong mixing then costs accuracy. The paper's tau_max of 1 is for 200 epochs.
    tau_max = round(float(np.clip((epochs / 200) ** 3, 0.01, 1)), 2)
    return SKMixup(space="memory" if epochs >= _FEW_EPOCHS else "embedding", tau_max=tau_max)


def fit(
    rows: ImageRows,
    method: Method,
    *,
    epochs: int,
    folder: Path | None,
    resume: bool,
    layout: Layout,
    seed: int,
    calibrator: str,
    progress: Progress,
    watch: Watch,
) -> Fitted | None:
    """Only the first process gets a result. The others help to train."""
    recipe = _recipe(rows, epochs, layout.size)
    settings = {"--seed": seed, "--model": rows.model, "size": rows.training.x.size, "data": rows.digests()[0]}
    settings |= {"--augment": str(rows.augment), "--method": title(method), "--epochs": epochs}
    checkpoint = None if folder is None else Checkpoint(folder, settings | {"batches of": recipe.batch_size}, resume)
    if checkpoint:
        checkpoint.read()  # refuses before other processes start
    training, validation = (for_network(part, units_of(rows)) for part in (rows.training, rows.validation))
    stopping = np.random.default_rng(seed).permutation(len(validation.y))[:_STOPPING_ROWS]
    validation = Examples(validation.x[stopping], validation.y[stopping])
    cluster, feed = Cluster.start(layout), ImageFeed(rows.augment, layout.devices)
    job = Job(cluster, feed, OBJECTIVES[rows.target.task], training, validation, recipe, seed, watch)
    best = loop.fit(job, method, partial(progress, title(method)), checkpoint)
    rank = cluster.rank
    cluster.stop()
    if rank:
        return None
    facts = rows.facts | _refresh_batch_norm(job, rows, best) | {"Method": title(method)}
    facts["Stopped"] = f"kept epoch {best.kept_epoch} after {plural(len(best.raw), 'epoch')}"
    own = {"_rows": len(training.y) + len(rows.validation.y), "_size": rows.training.x.size, "_column": rows.column}
    known = rows.training.x[:REFERENCE_ROWS]  # the rows are in random order
    model = assembled(ImageModel, rows, rows.architecture, best.weights, method, seed, known, **own)
    output, scores = model._outputs(model._batches(rows.validation.x))
    model._outliers.set_threshold(scores)
    held_out = calibrate(model, output, rows.validation.y, calibrator)
    score = job.objective.losses(output, for_network(rows.validation, model._units).y)[1] + model._log_scale
    return Fitted(model, Story(rows.source, facts, best, [best], [{}]), held_out, score)


def add_exhibits(run: Run, rows: ImageRows, best: Fit, seed: int) -> None:
    assert isinstance(run.predictor, ImageModel)
    speed = len(rows.training.y) * len(best.raw) / best.seconds
    stress, galleries = exhibits.stress(run.predictor, rows, seed), exhibits.galleries(run, rows, best)
    run.report._add({"robustness": stress, "pictures_per_second": speed}, galleries=galleries)


def _recipe(rows: ImageRows, epochs: int, processes: int) -> Recipe:
    count, small = len(rows.training.y), max(rows.training.x.size) <= SMALL and not rows.pretrained
    batch_size = max(128 if small and count >= 4000 else 32, 16 * processes)
    if count < 4 * processes:
        raise CalmixError(f"{count} training images are too few to share among {processes} processes. Use fewer.")

    def network() -> nn.Module:
        built = _models.build(rows.architecture, **({"pretrained": True} if rows.pretrained else {}))
        return built.to(memory_format=torch.channels_last)

    def optimizer(network: nn.Module) -> torch.optim.Optimizer:
        if rows.architecture["kind"] != "timm":
            if not rows.target.classes:  # squared error has no bound on its gradient, and SGD diverges on it
                return torch.optim.AdamW(network.parameters(), 0.005, weight_decay=0.1, fused=True)
            return torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=2e-3, nesterov=True, fused=True)
        # Weights that BatchNorm rescales can take larger steps than a pretrained transformer's.
        rates = (1e-3, 1e-3) if not rows.pretrained else (7e-4, 7e-3) if _batch_norms(network) else (3e-5, 1e-3)
        groups = [
            {"params": part.parameters(), "lr": rate} for part, rate in zip(network.children(), rates, strict=True)
        ]
        return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)

    return Recipe(network, optimizer, epochs, batch_size)


def _batch_norms(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules())


@torch.no_grad()
def _refresh_batch_norm(job: Job, rows: ImageRows, best: Fit) -> dict[str, str]:
    """BatchNorm learned its statistics from mixed images. Try those of clean ones, and keep the better."""
    device = job.cluster.fabric.device
    network = _models.restore(rows.architecture, best.weights).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not _batch_norms(network):
        return {}
    with job.cluster.fabric.autocast(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(job.seed)  # for any dropout
        torch.optim.swa_utils.update_bn(in_order(job.training.x[:_REFRESH_ROWS], device), network)
        output = torch.cat([network(inputs) for inputs in in_order(job.validation.x, device)]).cpu().double().numpy()
    refreshed = job.objective.losses(output, job.validation.y)[1] if np.isfinite(output).all() else np.inf
    if refreshed < best.score:
        best.weights = _models.weights_of(network)
    outcome = "refreshed on clean images" if refreshed < best.score else "left as trained; a refresh did not help"
    return {"BatchNorm": f"{outcome} (validation NLL {refreshed:.3f} with it, {best.score:.3f} without)"}

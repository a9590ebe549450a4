"""Training on pixels: one long run of one network, in one process or several."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from calmix._errors import plural
from calmix._folders import Json
from calmix._learners.base import Callback, History, Learner, Trained
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.methods import method_title
from calmix._learners.pixels.feed import in_order
from calmix._learners.pixels.loop import Loop
from calmix._learners.pixels.networks import PixelScorer, has_batch_norm, restore_network
from calmix._learners.pixels.processes import Processes
from calmix._learners.pixels.recipe import Recipe
from calmix._learners.steps import weights_of
from calmix._pipeline.layout import ProcessLayout
from calmix._pipeline.postprocessor import REFERENCE_ROWS, Network
from calmix.mixing import ManifoldMixup, Method, SKMixup
from calmix.report._sections import Gallery

_FEW_EPOCHS = 10  # the memory mixes nothing in the first epoch, which is too much to give up of fewer than these
_REFRESH_ROWS = 2048
_STOPPING_ROWS = 1000  # of the validation images, scored after each epoch; all of them serve calibration


@dataclass(frozen=True, kw_only=True)
class PixelLearner(Learner):
    recipe: Recipe
    layout: ProcessLayout

    @property
    def planned_epochs(self) -> int:
        return self.epochs or self.recipe.epochs(len(self.data.train))

    @property
    def settings(self) -> Json:
        recipe, batch_size = self.recipe, self.recipe.batch_size(len(self.data.train), self.layout.size)
        return {"model": recipe.model, "size": recipe.size, "augment": asdict(recipe.augment), "batch_size": batch_size}

    def default_method(self) -> Method:
        """A run on images is too long to repeat for several candidates, so "auto" is one setting."""
        if not self.task.classes:
            return SKMixup(space="label", tau_max=0.01, tau_std=0.5)
        # A short run underfits, and strong mixing then costs accuracy. The paper's tau_max of 1 is for 200 epochs.
        tau_max = round(float(np.clip((self.planned_epochs / 200) ** 3, 0.01, 1)), 2)
        return SKMixup(space="memory" if self.planned_epochs >= _FEW_EPOCHS else "embedding", tau_max=tau_max)

    def fit(
        self, method: Method | None, seed: int, callback: Callback, checkpoint: Checkpoint | None = None
    ) -> Trained:
        """Every process but the first only helps to train, and then exits."""
        train, _, validation, _ = self.data
        assert validation is not None
        stopping = validation[np.random.default_rng(seed).permutation(len(validation))[:_STOPPING_ROWS]]
        loop = Loop(self, self.recipe, self.settings["batch_size"], stopping, Processes.start(self.layout), seed)
        history = loop.fit(method or self.default_method(), callback, checkpoint)
        if not loop.processes.stop():
            raise SystemExit(0)
        description = self._refresh_batch_norm(loop, history) | {"Method": method_title(history.method)}
        description["Stopped"] = f"kept epoch {history.kept_epoch} after {plural(len(history.raw), 'epoch')}"
        scorer = PixelScorer(self.recipe.architecture, history.weights)
        known, (outputs, unseen) = scorer(train.features[:REFERENCE_ROWS])[1], scorer(validation.features)
        network = Network(len(train) + len(validation), known, unseen, validation, scorer.unit_length)
        summary = self.summarise(history, [history], [{}], self.losses(outputs, validation)[1])
        extra = summary.extra | {"pictures_per_second": len(train) * len(history.raw) / history.seconds}
        summary = replace(summary, description=description, extra=extra, mixes=_sample_mixes(history))
        return Trained(scorer, replace(validation, features=outputs), network, summary)

    @torch.no_grad()
    def _refresh_batch_norm(self, loop: Loop, history: History) -> dict[str, str]:
        """BatchNorm learned its statistics from mixed images. Try those of clean ones, and keep the better."""
        fabric = loop.processes.fabric
        network = restore_network(self.recipe.architecture, history.weights, fabric.device)
        if not has_batch_norm(network):
            return {}
        with fabric.autocast(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(loop.seed)  # for any dropout
            torch.optim.swa_utils.update_bn(in_order(self.data.train.features[:_REFRESH_ROWS], fabric.device), network)
            outputs = (
                torch.cat([network(x) for x in in_order(loop.stopping.features, fabric.device)]).cpu().double().numpy()
            )
        refreshed = self.losses(outputs, loop.stopping)[1] if np.isfinite(outputs).all() else np.inf
        if refreshed < history.score:
            history.weights = weights_of(network)
        outcome = (
            "refreshed on clean images" if refreshed < history.score else "left as trained; a refresh did not help"
        )
        return {"BatchNorm": f"{outcome} (validation NLL {refreshed:.3f} with it, {history.score:.3f} without)"}


def _sample_mixes(history: History) -> Gallery | None:
    # Manifold Mixup mixes activations, of which no image is a fair likeness.
    if (
        not history.sampled_pairs().size
        or not len(history.examples["inputs"])
        or isinstance(history.method, ManifoldMixup)
    ):
        return None
    images = np.rint(history.examples["inputs"]).astype(np.uint8).transpose(0, 2, 3, 1)
    return Gallery(
        list(images), [[f"distance {far:.2f}", f"weight {own:.2f}"] for far, own in history.examples["pairs"].T]
    )

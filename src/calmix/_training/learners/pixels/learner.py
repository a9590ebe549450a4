"""Training or fine-tuning one network on images, in one process or several.

`PixelLearner.fit` runs the training loop, keeps the best epoch, and returns the model with its
outputs for the validation set, on which the caller fits a calibrator.

By default, a network that starts from scratch trains with SK Mixup (similarity kernel mixup), which
blends near pairs of images more strongly than distant ones. Training on images takes too long to
repeat for several strengths, so a classifier's strength, `tau_max`, is adapted during the run. A
pretrained network is fine-tuned without mixing. See `default_method`.
"""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from calmix._data.dataset import Dataset
from calmix._models.networks.pixel_scorer import PixelScorer
from calmix._models.networks.pretrained import model_title
from calmix._models.outliers import TrainedModel
from calmix._training.data_options import MIN_BATCH_SIZE
from calmix._training.learners.base import Callback, CheckpointStore, Learner, TrainingResult
from calmix._training.learners.history import History, total_cost
from calmix._training.learners.method_descriptions import summarise_method
from calmix._training.learners.pixels.base_recipe import ImageRecipe
from calmix._training.learners.pixels.batch_norm import final_weights
from calmix._training.learners.pixels.loop import PixelLoop
from calmix._training.learners.pixels.processes import Processes
from calmix._training.learners.task_settings import settings_for
from calmix._training.options import BACKBONE_RECIPE_VERSION
from calmix._training.summary import (
    AdaptiveMixing,
    BatchNormRefresh,
    ImageDetails,
    MixedImages,
    TrainingSummary,
)
from calmix._utils.devices import ProcessLayout
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import option
from calmix.mixing import ManifoldMixup, Method, MixingScheduler, NoMixup, SKMixup

# Each process needs at least this many training images, and by default this many in a batch.
_MIN_IMAGES_PER_PROCESS = 4
_MIN_BATCH_SIZE_PER_PROCESS = 16
# The outlier detector gets at most this many training images as its reference.
_MAX_REFERENCE_IMAGES = 2560


@dataclass(frozen=True, kw_only=True)
class PixelLearner(Learner):
    """A learner that trains or fine-tunes a network on images."""

    recipe: ImageRecipe  # the network, its optimizer and its schedule
    layout: ProcessLayout  # the machines and devices that train together
    # The user's choices. None leaves each to the recipe.
    learning_rate: float | None
    requested_batch_size: int | None

    @property
    def planned_epochs(self) -> int:
        return self.epochs or self.recipe.epochs(len(self.data.train))

    @property
    def batch_size(self) -> int:
        """The number of images in a step, over all processes."""
        n_images = len(self.data.train)
        n_processes = self.layout.size
        if n_images < _MIN_IMAGES_PER_PROCESS * n_processes:
            raise CalmixError(
                f"{n_images} training images are too few to share among {n_processes} processes. "
                "Use fewer."
            )
        requested = self.requested_batch_size
        if requested is None:
            return max(self.recipe.batch_size(n_images), _MIN_BATCH_SIZE_PER_PROCESS * n_processes)
        smallest = MIN_BATCH_SIZE * n_processes
        if requested < smallest:
            raise CalmixError(
                f"{option('batch_size', requested)} is too small to share among {n_processes} "
                f"processes. Use at least {smallest}."
            )
        return min(requested, n_images)

    @property
    def settings(self) -> Json:
        settings: Json = {
            "model": model_title(self.recipe.model),
            "size": self.recipe.size,
            "augment": asdict(self.recipe.augment),
            "batch_size": self.batch_size,
        }
        if "/" in self.recipe.model:  # as in timm/NAME and hf/NAME
            settings["recipe_version"] = BACKBONE_RECIPE_VERSION
        return settings

    def default_method(self) -> Method | None:
        """Return the fixed method for a pretrained model or a regression, and otherwise None.

        None means that a scheduler adapts the mixing strength, `tau_max`, during training.
        """
        if self.recipe.pretrained:
            # Fine-tuning is too short to gain from mixed images. Even weak mixing raises its loss.
            return NoMixup()
        regression_settings = settings_for(self.task).sk_mixup_for_images
        if regression_settings is not None:
            return SKMixup(**regression_settings)
        return None

    def fit(
        self,
        method: Method | None,
        seed: int,
        callback: Callback,
        checkpoint: CheckpointStore | None = None,
    ) -> TrainingResult:
        """Train the network. Every process but the first only helps to train, and then exits."""
        # A Hugging Face model may have layers, such as a pooler, that get no gradient.
        has_unused_weights = self.recipe.architecture["kind"] == "hf"
        processes = Processes.start(self.layout, has_unused_weights)
        method = method or self.default_method()
        scheduler = None
        if method is None:  # No fixed setting applies, so adapt the mixing strength while training.
            method = SKMixup(space="memory")
            scheduler = MixingScheduler(method, epochs=self.planned_epochs)
        loop = PixelLoop(
            learner=self,
            recipe=self.recipe,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            monitored_images=self._monitored_images(seed),
            processes=processes,
            seed=seed,
            callback=callback,
            scheduler=scheduler,
        )
        history = loop.fit(method, checkpoint)
        is_main_process = processes.is_main_process
        processes.stop()
        if not is_main_process:
            raise SystemExit(0)
        return self._training_result(loop, history)

    def _monitored_images(self, seed: int) -> Dataset:
        """Return the random sample of the validation set that is scored after each epoch."""
        validation = self.data.validation
        assert validation is not None
        shuffled = np.random.default_rng(seed).permutation(len(validation))
        return validation[shuffled[: self.recipe.n_monitored_images]]

    def _training_result(self, loop: PixelLoop, history: History) -> TrainingResult:
        """Build the final model, and run it for the calibrator and the outlier detector."""
        validation = self.data.validation
        assert validation is not None
        weights, batch_norm = final_weights(loop, history)
        scorer = PixelScorer(self.recipe.architecture, weights, is_new=True)
        # The outlier detector compares the embeddings of unseen images with those of training
        # images. If they come in many clusters, such as patients, one image of each is taken.
        train = self.data.train
        reference_rows = train.one_row_per_person()[:_MAX_REFERENCE_IMAGES]
        _, train_embeddings = scorer(train.features[reference_rows])
        outputs, validation_embeddings = scorer(validation.features)
        # `TrainedModel` holds no weights, only what the outlier detector and calibrator need.
        outlier_data = TrainedModel(
            n_rows=len(train) + len(validation),
            reference_embeddings=train_embeddings,
            held_out_embeddings=validation_embeddings,
            held_out_rows=validation,
            unit_length=scorer.unit_length,
            early_layer_widths=scorer.early_layer_widths,
            logits=outputs if self.task.classes and not scorer.is_fastnet else None,
            reference_labels=train.y[reference_rows],
            prefers_neighbours=scorer.is_fastnet,
        )
        # The calibrator's input is the validation set, with the outputs in place of the images.
        held_out = replace(validation, features=outputs)
        summary = self._summarise(history, held_out, batch_norm)
        return TrainingResult(
            scorer=scorer, calibration_set=held_out, outlier_data=outlier_data, summary=summary
        )

    def _summarise(
        self, history: History, held_out: Dataset, batch_norm: BatchNormRefresh | None
    ) -> TrainingSummary:
        """Describe the training for the report. `held_out.features` are the final outputs."""
        details = ImageDetails(
            images_per_second=len(self.data.train) * history.epochs_done / history.seconds,
            adaptive_mixing=_adaptive_mixing(history),
            batch_norm=batch_norm,
            mixed_images=_mixed_images(history),
        )
        scaled_nll = self.losses(held_out.features, held_out).scaled
        return TrainingSummary(
            # A regression's target was standardised, and the offset restores its own units.
            validation_nll=scaled_nll + self.task.nll_offset,
            method=summarise_method(history.method),
            curve=history.curve(self.task.nll_offset),
            scaling_name=self.task.scaling_name,
            mixed_pairs=history.sampled_pairs(),
            cost=total_cost([history]),
            versions={"torch": str(torch.__version__)},
            details=details,
        )


def _adaptive_mixing(history: History) -> AdaptiveMixing | None:
    """Return each epoch's mixing strength and losses, or None if the strength was fixed."""
    if not history.schedule:
        return None
    return AdaptiveMixing(
        tau_max=[epoch.tau_max for epoch in history.schedule],
        training_loss=[epoch.training_loss for epoch in history.schedule],
        validation_loss=history.raw_nlls,
    )


def _mixed_images(history: History) -> MixedImages | None:
    """Return the mixed images for the report's gallery, if there are any to show."""
    examples = history.examples
    if not history.has_mixed or examples is None or not len(examples.inputs):
        return None
    if isinstance(history.method, ManifoldMixup):
        # It mixes activations, which no image shows fairly.
        return None
    images = np.rint(examples.inputs).astype(np.uint8).transpose(0, 2, 3, 1)  # channels last
    return MixedImages(images=images, distance=examples.distance, weight=examples.weight)

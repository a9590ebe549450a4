"""A record of how training was set up: the task, the sizes of the sets, and the chosen networks.

A `TrainingSetup` is filled in once the data are split and encoded, before any training.
`calmix.report` turns it into the description that a verbose call prints and that the report shows.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from calmix._models.encoder import Encoder
from calmix._models.tasks.base import Task

if TYPE_CHECKING:
    from calmix._training.learners.pixels.base_recipe import ImageRecipe
    from calmix._training.learners.texts.plan import FineTuningPlan


@dataclass(frozen=True, kw_only=True)
class TextEncoderSetup:
    """The pretrained model that embeds a table's texts, and whether it is fine-tuned.

    Attributes:
        name: The model's name.
        max_tokens: The length at which a text is cut.
        chosen_for_language: Whether calmix chose it because many texts are not English.
        fine_tuning: How it is fine-tuned, or None if it stays frozen.
        frozen_by_default: Whether it stays frozen although the user did not ask for that.
        skipped_seconds: The time that fine-tuning would take, if that is why it stays frozen.
    """

    name: str
    max_tokens: int
    chosen_for_language: bool
    fine_tuning: "FineTuningPlan | None" = None
    frozen_by_default: bool = False
    skipped_seconds: float | None = None


@dataclass(frozen=True)
class ModelChoice:
    """A network for images, and how it is used.

    Attributes:
        model: Its name, such as "resnet18", "hf/NAME" (Hugging Face) or "timm/NAME", where NAME may
            be a local folder. None means the default network, which is trained from scratch.
        frozen: Whether its weights stay fixed. It then only embeds the images, and a smaller model
            is trained on the embeddings.
        fine_tuning_forced_by: The option or Mixup variant, such as CutMix, that rules out freezing
            because it works on pixels and not on embeddings. None if there is none.
        fine_tuned_as_timm_default: Whether it is fine-tuned only because that is calmix's default
            for models from the library timm.
    """

    model: str | None
    frozen: bool
    fine_tuning_forced_by: str | None = None
    fine_tuned_as_timm_default: bool = False

    @property
    def has_own_preprocessing(self) -> bool:
        """Whether the model is loaded together with its own preprocessing.

        That holds for a frozen model, a Hugging Face model, and a timm model in a local folder.
        """
        library, _, name = (self.model or "").partition("/")
        if self.frozen or library == "hf":
            return True
        local_config = os.path.expanduser(f"{name}/config.json")
        return library == "timm" and os.path.isfile(local_config)


@dataclass(frozen=True, kw_only=True)
class ImageSetup:
    """The network that was chosen for an image dataset, and how it is trained.

    Attributes:
        model: The network's name, without the folders of a local one.
        choice: Whether the network is frozen or fine-tuned, and the reason for fine-tuning.
        recipe: How it is trained, or None if it is frozen.
        unused_columns: If the images are listed in a table, the columns that are ignored.
    """

    model: str
    choice: ModelChoice
    recipe: "ImageRecipe | None"
    unused_columns: Sequence[str]


InputSetup: TypeAlias = TextEncoderSetup | ImageSetup


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """The setup of training on one split of the data.

    It holds no rows of the data, because a fitted scikit-learn estimator keeps this object.

    Attributes:
        data_name: What to call the data in a title.
        task: The target column, and whether it is a class or a number.
        train_rows: The size of the training set.
        n_folds: The number of cross-validation folds, or 0.
        validation_rows: The size of the validation set, or 0 if the folds serve instead.
        test_rows: The size of the test set, or 0.
        time_column: The column of times by which the rows were split, if any.
        cluster_column: A column, such as a patient id, whose rows with the same value all go into
            the same set or fold.
        weight_column: The column of sample weights, if any.
        encoder: The fitted preprocessing, which turns raw input into the model's features.
        details: The text encoder or the image network, if there is one.
        device: The type of the device that trains, such as "cuda".
        device_title: The device for display, which includes the name of a GPU.
    """

    data_name: str
    task: Task
    train_rows: int
    n_folds: int
    validation_rows: int
    test_rows: int
    time_column: str | None
    cluster_column: str | None
    weight_column: str | None
    encoder: Encoder
    details: InputSetup | None
    device: str
    device_title: str

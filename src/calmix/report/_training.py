"""The text, JSON keys and plots that say how a model was trained, in the report of `calmix train`.

`describe_training` converts the `TrainingSummary` that training returns into a `TrainingReport`.
The model is either an ensemble, which `_ensemble.py` describes, or one network that was trained on
images, which is described here.

Mixing means Mixup or a variant, such as Similarity Kernel (SK) Mixup: training on weighted averages
of pairs of examples. With adaptive mixing, its strength `tau_max` changes from epoch to epoch. The
loss is the negative log-likelihood (NLL).
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

from calmix._training.summary import (
    AdaptiveMixing,
    BatchNormRefresh,
    EnsembleDetails,
    ImageDetails,
    MixedImages,
    TrainingSummary,
)
from calmix._utils.arrays import Array
from calmix._utils.files import Json
from calmix._utils.messages import plural
from calmix.report._ensemble import describe_ensemble, ensemble_json

# With a tau_max no larger than this, hardly any pair is mixed.
_NEGLIGIBLE_TAU_MAX = 1e-6


@dataclass(frozen=True)
class Gallery:
    """Images to show side by side."""

    images: Sequence[Array]  # uint8 (H, W, 3)
    captions: Sequence[Sequence[str]]  # the lines under each


@dataclass(frozen=True, kw_only=True)
class TrainingReport:
    """The part of a report that is about training.

    Attributes:
        description: The lines for the table of how the model was made, by heading.
        json_keys: The keys to add to the report's JSON.
        curves: The learning curves, by their names in the legend.
        kept_point: The point on the curves whose checkpoint was kept, counted from 1.
        rounds_per_point: The boosting rounds between two points, or 0 if the points are epochs.
        tau_max: The mixing strength in each epoch, if mixing was adaptive.
        pair_distances: The distance between the two examples, for a sample of the mixed pairs.
        pair_weights: The mixing weights of the same pairs.
        pairs_method: The name of the method that mixed those pairs.
        mixed_images: Examples of mixed images, if there are any.
    """

    description: dict[str, str]
    json_keys: Json
    curves: dict[str, list[float]]
    kept_point: int
    rounds_per_point: int
    tau_max: list[float] | None
    pair_distances: Array
    pair_weights: Array
    pairs_method: str
    mixed_images: Gallery | None


def describe_training(summary: TrainingSummary) -> TrainingReport:
    """Put the record of a training into words, JSON keys and series to plot."""
    curve = summary.curve
    details = summary.details
    # The validation NLL is plotted as it is, and after temperature or variance scaling.
    curves = {"Validation": curve.raw_nll, f"{summary.scaling_name}-scaled": curve.scaled_nll}
    json_keys: Json = {
        "method": summary.method.settings,
        "epochs": {"run": len(curve.raw_nll), "kept": curve.kept_point},
    }
    pairs_method = summary.mixed_pairs.method.title
    tau_max = None
    mixed_images = None

    if isinstance(details, EnsembleDetails):
        description = describe_ensemble(details)
        json_keys |= ensemble_json(summary, details)
    else:
        description = _describe_image_training(summary, details)
        json_keys |= _image_training_json(summary, details)
        if details.mixed_images:
            mixed_images = _gallery(details.mixed_images)
        if details.adaptive_mixing:
            curves["Training, mixed"] = details.adaptive_mixing.training_loss
            tau_max = details.adaptive_mixing.tau_max
            pairs_method = "SK Mixup"

    return TrainingReport(
        description=description,
        json_keys=json_keys,
        curves=curves,
        kept_point=curve.kept_point,
        rounds_per_point=curve.rounds_per_point or 0,
        tau_max=tau_max,
        pair_distances=summary.mixed_pairs.distance,
        pair_weights=summary.mixed_pairs.weight,
        pairs_method=pairs_method,
        mixed_images=mixed_images,
    )


def training_figures(report: TrainingReport) -> dict[str, str]:
    """Draw those of the figures "learning", "strength" and "mixing" that apply, as SVG."""
    # matplotlib is slow to import.
    from calmix.plots._training import draw_learning, draw_strength, draw_weights
    from calmix.report._html import svg

    draw = partial(
        draw_learning,
        curves=report.curves,
        kept_point=report.kept_point,
        rounds_per_point=report.rounds_per_point,
    )
    figures: dict[str, str] = {"learning": svg("Learning curve", draw)}
    if report.tau_max:
        draw = partial(draw_strength, tau_max=report.tau_max)
        figures["strength"] = svg("Mixing strength", draw, left=0.19)
    if len(report.pair_weights):
        draw = partial(draw_weights, distance=report.pair_distances, weight=report.pair_weights)
        figures["mixing"] = svg("Mixing weights against distance", draw)
    return figures


def _describe_image_training(summary: TrainingSummary, details: ImageDetails) -> dict[str, str]:
    """Describe an image network's training, as a dict from heading to text."""
    description = {}
    if details.batch_norm:
        description["BatchNorm"] = _describe_batch_norm(details.batch_norm)
    if details.adaptive_mixing:
        description["Method"] = _describe_adaptive_mixing(details.adaptive_mixing)
    else:
        description["Method"] = summary.method.title
    epochs = plural(len(summary.curve.raw_nll), "epoch")
    description["Stopped"] = f"kept epoch {summary.curve.kept_point} after {epochs}"
    return description


def _describe_batch_norm(refresh: BatchNormRefresh) -> str:
    """Say whether recomputing BatchNorm statistics on clean images lowered the NLL."""
    if refresh.helped:
        outcome = "refreshed on clean images"
    else:
        outcome = "left as trained; a refresh did not help"
    losses = f"{refresh.refreshed:.3f} with it, {refresh.as_trained:.3f} without"
    return f"{outcome} (validation NLL {losses})"


def _describe_adaptive_mixing(mixing: AdaptiveMixing) -> str:
    """Name the method ("sk" is SK Mixup), and give the highest mixing strength it reached."""
    peak = max(mixing.tau_max)
    if peak > _NEGLIGIBLE_TAU_MAX:
        return f"adaptive sk (space=memory), with the mixing strength tau_max up to {peak:.2g}"
    return "adaptive sk (space=memory), with mixing off throughout"


def _image_training_json(summary: TrainingSummary, details: ImageDetails) -> Json:
    """Return the JSON keys on the training of an image network."""
    keys: Json = {
        "candidates": [
            {"method": summary.method.settings, "validation_nll": summary.curve.kept_nll}
        ],
        "pictures_per_second": details.images_per_second,
        "validation_nll": summary.validation_nll,
    }
    if details.adaptive_mixing:
        keys["steering"] = asdict(details.adaptive_mixing)  # Users' programs rely on this name.
    return keys


def _gallery(mixed: MixedImages) -> Gallery:
    """Caption each mixed image with the distance between its two sources and the mixing weight."""
    captions = [
        [f"distance {distance:.2f}", f"weight {weight:.2f}"]
        for distance, weight in zip(mixed.distance, mixed.weight, strict=True)
    ]
    return Gallery(list(mixed.images), captions)

"""The names under which the progress line and the report show the models that calmix trains.

Training identifies each model by a `ModelLabel`: its kind (a multilayer perceptron, boosted trees,
or a network on pixels), its variant, and its mixing method, such as Mixup. The words are chosen
here, so that the training code holds no text for the user.
"""

from calmix._training.summary import ModelLabel, TrainingProgress
from calmix._utils.progress import Progress

# Display names by (kind, variant) of a `ModelLabel`. An unlisted model is shown as its variant.
_TITLES = {
    ("mlp", "stepped"): "MLP with piecewise-linear embeddings",
    ("mlp", "smooth"): "plain MLP",
    ("mlp", "large"): "larger MLP",
    ("mlp", "hidden"): "MLP head",
    ("mlp", "linear"): "linear head",
    ("mlp", "fine-tuned"): "fine-tuned encoder",
    ("trees", "trees"): "boosted trees",
    ("trees", "log-trees"): "boosted trees on the log scale",
}


def model_title(label: ModelLabel) -> str:
    """Name a model, such as "plain MLP, unmixed" or "boosted trees"."""
    if label.kind == "pixels":  # a network that is trained on images
        return "adaptive SK Mixup" if label.adaptive else label.method.title
    title = _TITLES.get((label.kind, label.variant), label.variant)
    if label.kind != "mlp":  # Trees are never trained with mixing.
        return title
    mixing = label.method.title if label.method.mixes else "unmixed"
    return f"{title}, {mixing}"


def with_titles(progress: Progress) -> TrainingProgress:
    """Wrap a progress callback that takes text, so that it accepts a `ModelLabel` instead."""

    def update(label: ModelLabel, done: float, planned: int) -> None:
        progress(model_title(label), done, planned)

    return update

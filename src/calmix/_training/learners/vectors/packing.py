"""Converting a selected ensemble into the form that is saved and served.

That form is what `EnsembleScorer` takes: a JSON description, and a dict of named arrays. Their keys
are part of the format of saved runs.
"""

from typing import TYPE_CHECKING

import numpy as np

from calmix._training.learners.vectors.candidates import Candidate
from calmix._training.learners.vectors.search import Ensemble
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, add_prefix

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# An ensemble without a network detects outliers in this many of its most used features.
_MAX_EMBEDDING_FEATURES = 64


def pack_ensemble(ensemble: Ensemble, learner: "VectorLearner") -> tuple[Json, Tensors]:
    """Return the ensemble's description and its members' parameters."""
    # Networks come first, because the outlier detector reads the first member's hidden layer.
    members = sorted(ensemble.members, key=lambda member: not member.has_hidden_layer)
    member_descriptions = []
    parameters: Tensors = {}
    for index, member in enumerate(members):
        settings, member_parameters = member.saved()
        weight = ensemble.weight_of(member)
        description = {"kind": member.kind, "share": weight, "settings": settings}
        if member.is_fine_tuned:
            description["fine_tuned"] = True
        member_descriptions.append(description)
        parameters |= add_prefix(f"members.{index}", member_parameters)

    n_features = learner.data.train.features.shape[1]
    architecture: Json = {
        "inputs": n_features,
        "outputs": learner.task.n_outputs,
        "members": member_descriptions,
    }
    if any(member.is_fine_tuned for member in members):
        # The fine-tuned encoder's embeddings follow the frozen encoder's, and are as wide.
        architecture["first_fine_tuned"] = n_features
        architecture["inputs"] += n_features - learner.first_embedded
    if learner.task.has_std:
        # A regression has two outputs, the mean and the log standard deviation (std). The scorer
        # takes the weighted sum of each over the members, and divides it by its divisor. Trees
        # predict no std, so the second divisor is the total weight of the members that do.
        std_weight = sum(ensemble.weight_of(each) for each in members if each.predicts_std)
        std_divisor = std_weight if std_weight else 1
        architecture["divisors"] = [1, std_divisor]

    # Two keys can tell the outlier detector to read input features in place of a hidden layer.
    if learner.backbone:  # The features from this index on are a pretrained model's embedding.
        architecture["first_embedded"] = learner.first_embedded
    elif not members[0].has_hidden_layer:  # There are only trees, which have no hidden layer.
        architecture["embedding"] = _most_used_features(members, n_features).tolist()
    if learner.early_layer_widths:
        architecture["early_layer_widths"] = list(learner.early_layer_widths)
    return architecture, parameters


def _most_used_features(members: list[Candidate], n_features: int) -> Array:
    """Return the indices of the features that the members split on most often."""
    uses = np.concatenate([member.features_used() for member in members])
    use_counts = np.bincount(uses, minlength=n_features)
    return np.argsort(-use_counts, kind="stable")[:_MAX_EMBEDDING_FEATURES]

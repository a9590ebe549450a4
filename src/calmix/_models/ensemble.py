"""The trained model for feature vectors: a weighted mean of networks and trees, in plain NumPy.

The vectors are a table's encoded columns, or the embeddings from a frozen pretrained network. Each
member of the ensemble is a multilayer perceptron (MLP) or a forest of boosted trees. For each row,
`EnsembleScorer` returns two things:

- The uncalibrated outputs: a logit for each class, or a regression's mean and log std.
- An embedding, which the outlier detector compares with those of the training rows.

An image's vector may start with statistics of the pretrained network's earlier layers. No member
reads those, and they are passed on at the start of the embedding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from calmix._models.forest import Forest
from calmix._models.mlp import MLPMember
from calmix._models.scorer import Scorer
from calmix._models.tasks.objectives import Link
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, strip_prefix
from calmix._utils.validation import check_count, lookup

# This many rows are scored at a time, which bounds the memory.
_CHUNK_ROWS = 4096
# A saved model with more members than this is taken to be damaged.
_MAX_MEMBERS = 100

# A member maps features (rows, features) to its outputs (rows, outputs) and its embeddings
# (rows, width), which are None if it has no hidden layer.
Member: TypeAlias = Callable[[Array], tuple[Array, Array | None]]


class EnsembleScorer(Scorer):
    """A weighted mean of members, rebuilt from the JSON and the arrays that training saved."""

    kind = "ensemble"

    def __init__(self, architecture: Json, weights: Tensors, dtype: type = float) -> None:
        super().__init__(architecture, weights)
        self._ensemble = _Ensemble.from_saved(architecture, weights, dtype)
        # The outlier detector compares a pretrained network's embeddings by direction alone.
        self.unit_length = self._ensemble.has_pretrained_features
        self.early_layer_widths = tuple(architecture.get("early_layer_widths", ()))

    def in_float32(self) -> Scorer:
        """Return the same model, with its networks computing in float32 instead of float64."""
        return EnsembleScorer(self.architecture, self.weights, np.float32)

    def batches(self, features: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the uncalibrated outputs and the embeddings, for one chunk of rows at a time."""
        for start in range(0, len(features), _CHUNK_ROWS):
            yield self._score(features[start : start + _CHUNK_ROWS])

    def _score(self, features: Array) -> tuple[Array, Array]:
        if not self.early_layer_widths:
            return self._ensemble.predict(features)
        early_layers, x = np.hsplit(features, [sum(self.early_layer_widths)])
        outputs, embeddings = self._ensemble.predict(x)
        return outputs, np.hstack([early_layers, embeddings])


class _StdCorrection(NamedTuple):
    """A correction of a regression's std, learned from the ensemble's held-out errors."""

    power: float  # From 0 to 1: how far the networks' own std is trusted.
    forest: Forest

    def corrected_log_std(self, x: Array, mean: Array, log_std: Array) -> Array:
        """Return power · log std + forest(features, predicted mean)."""
        forest_input = np.column_stack([x, mean.astype(np.float32)])
        return self.power * log_std + self.forest(forest_input)[:, 0]


@dataclass(frozen=True, kw_only=True)
class _Ensemble:
    """The members, and the way to combine them.

    Attributes:
        members: The networks and forests.
        member_weights: Each member's weight in the mean.
        member_features: The features that each member reads.
        total_weights: For each output, the total weight of the members that predict it, by which
            their weighted sum is divided. Trees predict no log std, so a regression with trees of
            weight 0.4 has [1, 0.6]. Other outputs have 1.
        std_correction: The last step for a regression's log std, if training fitted one.
        embedding_columns: The features that serve as the embedding: those from a pretrained
            network, or those that the trees use most. If None, the embedding is instead the
            hidden layer of the first member, which is then a network.
        has_pretrained_features: Whether those features come from a pretrained network.
    """

    members: list[Member]
    member_weights: list[float]
    member_features: list[slice | list[int]]
    total_weights: Array
    std_correction: _StdCorrection | None
    embedding_columns: slice | list[int] | None
    has_pretrained_features: bool

    def predict(self, x: Array) -> tuple[Array, Array]:
        """Return the members' weighted mean output, and the float32 embeddings."""
        results = [
            member(x[:, features])
            for member, features in zip(self.members, self.member_features, strict=True)
        ]
        member_outputs, member_embeddings = zip(*results, strict=True)

        pairs = zip(self.member_weights, member_outputs, strict=True)
        outputs = sum(weight * output for weight, output in pairs) / self.total_weights
        if self.std_correction is not None:
            mean, log_std = outputs.T
            outputs[:, 1] = self.std_correction.corrected_log_std(x, mean, log_std)

        if self.embedding_columns is None:
            embeddings = member_embeddings[0]
        else:
            embeddings = x[:, self.embedding_columns]
        return outputs, embeddings.astype(np.float32)

    @classmethod
    def from_saved(cls, saved: Json, tensors: Tensors, dtype: type) -> Self:
        """Parse the saved format. The networks will compute in `dtype`.

        Some saved keys have other names than the fields: "share" is a member's weight, "divisors"
        is `total_weights`, and "spread" is `std_correction`.
        """
        check_count("The number of members", len(saved["members"]), least=1, most=_MAX_MEMBERS)
        members = []
        for index, member in enumerate(saved["members"]):
            member_class = lookup("kind of member", member["kind"], MEMBERS)
            member_tensors = strip_prefix(f"members.{index}", tensors)
            members.append(member_class(member["settings"], member_tensors, dtype))

        std_correction = None
        if "spread" in saved:
            forest = Forest(**strip_prefix("spread", tensors))
            std_correction = _StdCorrection(saved["spread"]["power"], forest)

        embedding_columns = saved.get("embedding")
        has_pretrained_features = "first_embedded" in saved
        if has_pretrained_features:
            # The pretrained network's features are the last columns, but for those of a
            # fine-tuned copy, which has seen the training rows and so is of no use to the detector.
            embedding_columns = slice(saved["first_embedded"], saved.get("first_fine_tuned"))

        return cls(
            members=members,
            member_weights=[member["share"] for member in saved["members"]],
            member_features=[features_of_member(saved, member) for member in saved["members"]],
            total_weights=np.array(saved.get("divisors", 1)),
            std_correction=std_correction,
            embedding_columns=embedding_columns,
            has_pretrained_features=has_pretrained_features,
        )


def features_of_member(ensemble: Json, member: Json) -> slice | list[int]:
    """Return the index of the features that a member of a saved ensemble reads.

    A member reads all of them, unless a text encoder was fine-tuned. The features are then

        the other columns | the frozen encoder's embeddings | the fine-tuned encoder's embeddings

    and each member reads the other columns, and the embeddings that it was trained on.
    """
    if not member.get("fine_tuned"):
        return slice(ensemble.get("first_fine_tuned"))
    other_columns = range(ensemble["first_embedded"])
    embeddings = range(ensemble["first_fine_tuned"], ensemble["inputs"])
    return [*other_columns, *embeddings]


class TreesMember:
    """Boosted trees as a member. They have no embedding, and ignore the networks' `dtype`."""

    def __init__(self, settings: Json, weights: Tensors, dtype: type) -> None:
        # Trees are summed on a scale of their own, such as log-odds, which a `Link` converts.
        self._sums_to_outputs = Link(settings["link"], settings["offset"])
        self._forest = Forest(**weights)

    def __call__(self, x: Array) -> tuple[Array, None]:
        return self._sums_to_outputs(self._forest(x)), None


# The class of each kind of member, by its name in a saved model and in the option `model`.
# docs/architecture.md lists the steps to add a kind.
MEMBERS: dict[str, Callable[[Json, Tensors, type], Member]] = {
    "mlp": MLPMember,
    "trees": TreesMember,
}

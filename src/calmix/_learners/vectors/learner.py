"""Training on vectors: search among networks and trees, and build their ensemble."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from calmix._arrays import Array
from calmix._errors import CalmixError, option
from calmix._folders import Json, Tensors, prefixed
from calmix._learners.base import Callback, Learner, Trained
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.vectors.held_out import HeldOut
from calmix._learners.vectors.loop import Loop, Trial
from calmix._learners.vectors.recipes import Recipe, heads, larger, recipes
from calmix._learners.vectors.search import Ensemble, Search
from calmix._learners.vectors.summary import summarise
from calmix._learners.vectors.trees import MOST_CLASSES, Grower, Trees
from calmix._pipeline.outliers import REFERENCE_ROWS, Network
from calmix._pipeline.scorer import EnsembleScorer
from calmix.mixing import Method, NoMixup

_UNSEEN_ROWS = 20_000
_EMBEDDED_FEATURES = 64
_LARGER_ROWS = range(5000, 100_000)  # with fewer, a larger network gains little; with more, it takes too long


@dataclass(frozen=True, kw_only=True)
class VectorLearner(Learner):
    numbers: Array = field(default_factory=lambda: np.empty(0, np.int64))  # get a piecewise-linear embedding
    model: str = "mlp"  # or "trees", or "auto" for both
    backbone: Json | None = None  # its settings, if the features are its embeddings
    first_embedded: int = 0  # the features before this one are then a table's other columns
    controls: bool = True  # format 1 had none, and its comparisons continue without

    @property
    def recipes(self) -> list[Recipe]:
        rows, members = len(self.data.train), int(self.data.folds.max()) + 1
        if self.backbone:
            return heads(rows, len(self.numbers), members, self.epochs)
        return recipes(self.task, rows, len(self.numbers), members, self.epochs)

    @property
    def settings(self) -> Json:
        return self.backbone | {"freeze": True} if self.backbone else {}

    @property
    def device(self) -> torch.device:
        """A step has too little arithmetic to gain from Apple's GPU."""
        return torch.device("cpu") if (device := super().device).type == "mps" else device

    @property
    def planned_epochs(self) -> int:
        return self.recipes[0].epochs

    def fit(
        self, method: Method | None, seed: int, callback: Callback, checkpoint: Checkpoint | None = None
    ) -> Trained:
        with_trees = self._takes_trees(method)
        held_out = HeldOut.of(self.data, self.task.outputs, few_folds=with_trees)
        search, grower = (
            Search(Loop(self, held_out, self.numbers, callback), seed),
            Grower(self, held_out, len(self.numbers), seed, callback),
        )
        if self.backbone:
            search.run_heads(self.recipes, method)
        elif self.model != "trees":
            search.run(self.recipes, method, self.controls)
            if self.model == "auto" and not method and not self.epochs and len(self.data.train) in _LARGER_ROWS:
                search.run_larger(larger(self.recipes[1]))
        choice = search.choose(only_if_clear=not self.backbone) if search.base else None  # on tables, a tie at best
        if with_trees:
            search.run_trees(grower, choice.kept if choice else None)
        kept = search.with_trees(choice)
        (architecture, weights), outputs = self._parts(kept), kept.outputs
        if with_trees and not self.task.classes:
            power, spread, outputs = grower.spread(np.column_stack([outputs[:, 0], kept.log_std]))
            if spread:
                architecture["spread"], weights = {"power": power}, weights | prefixed("spread", spread.tensors())
            kept = kept._replace(outputs=outputs, score=self.losses(outputs, held_out.rows)[1])
        scorer = EnsembleScorer(architecture, weights)
        return Trained(
            scorer, replace(held_out.rows, features=outputs), self._network(scorer), summarise(search, choice, kept)
        )

    def _takes_trees(self, method: Method | None) -> bool:
        """A method that was named is studied in the networks alone."""
        if self.model == "trees" and not isinstance(method, NoMixup | None):
            raise CalmixError(
                f"{option('method')} mixes a network's rows, and {option('model', 'trees')} has none. Leave one out."
            )
        return self.model == "trees" or (self.model == "auto" and not method and self.task.outputs <= MOST_CLASSES)

    def _parts(self, ensemble: Ensemble) -> tuple[Json, Tensors]:
        architecture: Json = {
            "kind": "blend",
            "inputs": self.data.train.features.shape[1],
            "outputs": self.task.outputs,
        }
        architecture |= {"shares": [], "networks": []} | ({"embedded": True} if self.backbone else {})
        architecture |= {"first_embedded": self.first_embedded} if self.first_embedded else {}
        weights: Tensors = {}
        asked = np.zeros(architecture["inputs"], int)
        for one, share in zip(ensemble.members, ensemble.shares, strict=True):
            if isinstance(one, Trial):
                weights |= prefixed(f"networks.{len(architecture['networks'])}", one.weights)
                architecture["shares"].append(share)
                architecture["networks"].append(one.recipe.architecture)
            elif isinstance(one, Trees) and one.forest:
                forests = architecture.setdefault("forests", [])
                weights |= prefixed(f"forests.{len(forests)}", one.forest.tensors())
                forests.append({"share": share, "link": one.link.name, "offset": one.link.offset})
                asked += np.bincount(one.forest.features[np.isfinite(one.forest.borders)], minlength=len(asked))
        if not architecture["networks"]:
            architecture["embedding"] = np.argsort(-asked, kind="stable")[:_EMBEDDED_FEATURES].tolist()
        return architecture, weights

    def _network(self, scorer: EnsembleScorer) -> Network:
        """Embeddings are the first member's, to which the first fold's rows are new."""
        train, folds, validation, _ = self.data
        unseen = validation or train[np.flatnonzero(folds == 0)[:_UNSEEN_ROWS]]
        unseen = unseen[:: -(-len(unseen) // _UNSEEN_ROWS)]
        known, new = (scorer(x)[1] for x in (train.features[np.flatnonzero(folds)[:REFERENCE_ROWS]], unseen.features))
        return Network(len(train) + len(validation or ()), known, new, unseen, scorer.unit_length)

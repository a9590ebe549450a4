"""Training on vectors: search, build the ensemble, and say what mixing did."""

from dataclasses import dataclass, field, replace

import numpy as np

from calmix._arrays import Array
from calmix._errors import plural
from calmix._folders import Json, Tensors, prefixed
from calmix._learners.base import Callback, Learner, Trained
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.methods import method_title
from calmix._learners.vectors.loop import Loop, Trial
from calmix._learners.vectors.recipes import Recipe, heads, recipes
from calmix._learners.vectors.search import Ensemble, Search
from calmix._pipeline.outliers import REFERENCE_ROWS, Network
from calmix._pipeline.scorer import EnsembleScorer
from calmix.mixing import Method, NoMixup
from calmix.report._sections import TrainingSummary

_UNSEEN_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class VectorLearner(Learner):
    numbers: Array = field(default_factory=lambda: np.empty(0, np.int64))  # get a piecewise-linear embedding
    backbone: Json | None = None  # its settings, if the features are its embeddings
    controls: bool = True  # format 1 had none, and its comparisons continue without

    @property
    def recipes(self) -> list[Recipe]:
        rows, members = len(self.data.train), int(self.data.folds.max()) + 1
        if self.backbone:
            return heads(rows, members, self.epochs)
        return recipes(self.task, rows, len(self.numbers), members, self.epochs)

    @property
    def settings(self) -> Json:
        return self.backbone | {"freeze": True} if self.backbone else {}

    @property
    def planned_epochs(self) -> int:
        return self.recipes[0].epochs

    def fit(
        self, method: Method | None, seed: int, callback: Callback, checkpoint: Checkpoint | None = None
    ) -> Trained:
        search = Search(Loop(self, self.numbers, callback), seed)
        if self.backbone:
            search.run_heads(self.recipes, method)
        else:
            search.run(self.recipes, method, self.controls)
        kept, mixed, control = search.choose(only_if_clear=not self.backbone)  # on tables, it is a tie at best
        scorer, summary = self._scorer(kept), self._summarise_search(search, kept, mixed, control)
        return Trained(scorer, replace(search.loop.held_out, features=kept.outputs), self._network(scorer), summary)

    def _scorer(self, ensemble: Ensemble) -> EnsembleScorer:
        architecture = {"kind": "blend", "inputs": self.data.train.features.shape[1], "outputs": self.task.outputs}
        architecture |= {"shares": ensemble.shares, "networks": [one.recipe.architecture for one in ensemble.trials]}
        architecture |= {"embedded": True} if self.backbone else {}
        weights: Tensors = {}
        for number, trial in enumerate(ensemble.trials):
            weights |= prefixed(f"networks.{number}", trial.weights)
        return EnsembleScorer(architecture, weights)

    def _network(self, scorer: EnsembleScorer) -> Network:
        """Embeddings are the first member's, to which the first fold's rows are new."""
        train, folds, validation, _ = self.data
        unseen = validation or train[np.flatnonzero(folds == 0)[:_UNSEEN_ROWS]]
        unseen = unseen[:: -(-len(unseen) // _UNSEEN_ROWS)]
        known, new = (scorer(x)[1] for x in (train.features[np.flatnonzero(folds)[:REFERENCE_ROWS]], unseen.features))
        return Network(len(train) + len(validation or ()), known, new, unseen, scorer.unit_length)

    def _summarise_search(self, search: Search, kept: Ensemble, mixed: Ensemble, control: Ensemble) -> TrainingSummary:
        trials, scores = search.base + search.mixed + search.controls, {"blend": kept.score}
        shares = dict(zip(map(id, kept.trials), kept.shares, strict=True))
        details: list[Json] = [
            {"network": one.recipe.key, "share": shares.get(id(one), 0.0), "dropped": one.dropped}
            | {"seed": list(one.seed), "control": one.is_control}
            for one in trials
        ]
        description = {
            "Model": " + ".join(f"{shares[id(one)]:.0%} {_name(one)}" for one in kept.trials),
            "Tried": "; ".join(f"{_name(one)} ({self._outcome(one)})" for one in trials),
        }
        if search.controls:
            one, twin = min(zip(search.mixed, search.controls, strict=True), key=lambda pair: pair[0].score)
            scores |= {"blend_mixed": mixed.score, "blend_unmixed": control.score}
            scores |= {"one_network": one.score, "one_network_unmixed": twin.score}
            text = f"against the same seed unmixed, it {_change(search, twin.outputs, one.outputs)} in one network"
            together = (
                f"; against as many networks, it {_change(search, control.outputs, mixed.outputs)} in the ensemble"
            )
            text += " by the time it was dropped" if one.dropped else together
            description["Mixing"] = f"{text}. It is {'left out' if kept is control else 'used'}"
        summary = self.summarise(kept.trials[0], trials, details, kept.score)
        extra = summary.extra | {"out_of_fold_nll": {key: nll + self.task.nll_offset for key, nll in scores.items()}}
        return replace(summary, description=description, extra=extra)

    def _outcome(self, trial: Trial) -> str:
        if trial.dropped:
            return f"dropped after {plural(len(trial.raw), 'epoch')}"
        return f"held-out NLL {trial.score + self.task.nll_offset:.3f} at epoch {trial.kept_epoch} of {len(trial.raw)}"


def _change(search: Search, before: Array, after: Array) -> str:
    gain, margin = search.gain(before, after)
    if abs(gain) < 5e-4:
        return "changed nothing"
    return f"{'gained' if gain > 0 else 'lost'} {abs(gain):.3f} of NLL{' (within chance)' * (abs(gain) <= margin)}"


def _name(trial: Trial) -> str:
    mixing = "unmixed" if type(trial.method) is NoMixup else method_title(trial.method)
    return f"{trial.recipe.title}, {mixing}{' control' * trial.is_control}"

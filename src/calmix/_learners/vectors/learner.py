"""Training on vectors: search, build the ensemble, and say what mixing did."""

from dataclasses import dataclass, replace

import numpy as np

from calmix._arrays import Array
from calmix._errors import plural
from calmix._folders import Json, Tensors, prefixed
from calmix._learners.base import Callback, Learner, Trained
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.methods import method_title
from calmix._learners.vectors.loop import Loop, Trial
from calmix._learners.vectors.recipes import Recipe, recipes
from calmix._learners.vectors.search import Ensemble, Search
from calmix._pipeline.postprocessor import REFERENCE_ROWS, Network
from calmix._pipeline.scorer import EnsembleScorer
from calmix.mixing import Method, NoMixup

_UNSEEN_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class VectorLearner(Learner):
    numbers: Array  # the features that get a piecewise-linear embedding
    controls: bool = True  # format 1 had none, and its comparisons continue without

    @property
    def recipes(self) -> list[Recipe]:
        return recipes(self.task, len(self.data.train), len(self.numbers), int(self.data.folds.max()) + 1, self.epochs)

    @property
    def planned_epochs(self) -> int:
        return self.recipes[0].epochs

    def fit(
        self, method: Method | None, seed: int, callback: Callback, checkpoint: Checkpoint | None = None
    ) -> Trained:
        train, folds, validation, _ = self.data
        search = Search(Loop(self, self.numbers, callback), seed)
        search.run(self.recipes, method, self.controls)
        kept, mixed, control = search.choose()
        architecture = {"kind": "blend", "inputs": train.features.shape[1], "outputs": self.task.outputs}
        architecture |= {"shares": kept.shares, "networks": [trial.recipe.architecture for trial in kept.trials]}
        weights: Tensors = {}
        for number, trial in enumerate(kept.trials):
            weights |= prefixed(f"networks.{number}", trial.weights)
        scorer = EnsembleScorer(architecture, weights)
        # Embeddings are the first member's, to which the first fold's rows are new.
        known = scorer(train.features[np.flatnonzero(folds)[:REFERENCE_ROWS]])[1]
        unseen = (
            train[np.flatnonzero(folds == 0)[:_UNSEEN_ROWS]]
            if validation is None
            else validation[:: -(-len(validation) // _UNSEEN_ROWS)]
        )
        network = Network(
            len(train) + len(validation or ()), known, scorer(unseen.features)[1], unseen, scorer.unit_length
        )

        trials, shares = (
            search.base + search.mixed + search.controls,
            dict(zip(map(id, kept.trials), kept.shares, strict=True)),
        )
        controls = set(map(id, search.controls))
        details: list[Json] = [
            {"network": one.recipe.key, "share": shares.get(id(one), 0.0), "dropped": one.dropped}
            | {"seed": list(one.seed), "control": id(one) in controls}
            for one in trials
        ]
        description = {
            "Model": " + ".join(f"{shares[id(one)]:.0%} {_name(one)}" for one in kept.trials),
            "Tried": "; ".join(
                f"{_name(one)}{', as the control' * (id(one) in controls)} {self._outcome(one)}" for one in trials
            ),
        }
        scores = {"blend": kept.score}
        if search.controls:
            one, twin = min(zip(search.mixed, search.controls, strict=True), key=lambda pair: pair[0].score)
            scores |= {"blend_mixed": mixed.score, "blend_unmixed": control.score}
            scores |= {"one_network": one.score, "one_network_unmixed": twin.score}
            description["Mixing"] = self._what_mixing_did(search, one, twin, mixed, control, used=kept is not control)
        summary = self.summarise(kept.trials[0], trials, details, kept.score)
        extra = summary.extra | {"out_of_fold_nll": {key: nll + self.task.nll_offset for key, nll in scores.items()}}
        held_out = replace(search.loop.held_out, features=kept.outputs)
        return Trained(scorer, held_out, network, replace(summary, description=description, extra=extra))

    def _outcome(self, trial: Trial) -> str:
        if trial.dropped:
            return f"(dropped after {plural(len(trial.raw), 'epoch')})"
        return (
            f"(held-out NLL {trial.score + self.task.nll_offset:.3f} at epoch {trial.kept_epoch} of {len(trial.raw)})"
        )

    def _what_mixing_did(
        self, search: Search, one: Trial, twin: Trial, mixed: Ensemble, control: Ensemble, used: bool
    ) -> str:
        def change(before: Array, after: Array) -> str:
            gain, margin = search.gain(before, after)
            chance = ", which is within chance," * (abs(gain) <= margin)
            return (
                "changed nothing"
                if abs(gain) < 5e-4
                else f"{'gained' if gain > 0 else 'lost'} {abs(gain):.3f} of NLL{chance}"
            )

        text = f"against the same seed unmixed, it {change(twin.outputs, one.outputs)} in one network"
        if one.dropped:
            return f"{text} by the time it was dropped. It is left out"
        text += f"; against as many networks unmixed, it {change(control.outputs, mixed.outputs)} in the ensemble"
        return f"{text}. It is {'used' if used else 'left out'}"


def _name(trial: Trial) -> str:
    return f"{trial.recipe.title}, {'unmixed' if type(trial.method) is NoMixup else method_title(trial.method)}"

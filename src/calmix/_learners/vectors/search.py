"""Which networks to train, with which mixing, and with what shares they join the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._learners.base import Member
from calmix._learners.vectors.loop import Loop, Trial
from calmix._learners.vectors.recipes import Recipe
from calmix._learners.vectors.trees import Grower, Trees
from calmix.mixing import FeatureSwap, Method, NoMixup, SKMixup

# From mild to strong. The paper's tau_max of 1 turns half a batch into near averages, which clean tables cannot bear.
_KERNELS = {
    "classification": [SKMixup(tau_max=0.03, tau_std=1.0), SKMixup(tau_max=0.3, tau_std=0.5), SKMixup()],
    "regression": [SKMixup(space="label", tau_max=tau_max, tau_std=0.5) for tau_max in (0.01, 0.1, 1.0)],
}
_SWAPS = {"classification": FeatureSwap(), "regression": FeatureSwap(space="label", tau_max=0.1, tau_std=0.5)}
_FIRST_LOOK, _HOPELESS = 0.2, 0.2  # the share of its epochs that a network gets, and by how much it may then trail
_CLEAR = 2  # standard errors: a smaller gain seldom holds on new rows
_WORTH_MORE = 0.02  # the gain from mixing that earns a stronger kernel its turn
_HEAD_START = 0.05  # of the first recipe, which overfits sooner and so has more to gain from mixing
_LATE, _CLEAN = 0.9, 0.8  # the share of its epochs in which a network improved, and of the loss that it removed
_ENSEMBLE_PARTS = 8
_FIRST_ROUNDS = 80  # that trees get before they may be dropped


class Ensemble(NamedTuple):
    members: list[Member]  # from the largest share down
    shares: list[float]
    outputs: Array
    score: float

    @property
    def log_std(self) -> Array:
        """A regression's, which is from the networks alone."""
        shares = np.array(self.shares) * [isinstance(one, Trial) for one in self.members]
        return (
            np.average([one.outputs[:, 1] for one in self.members], 0, shares)
            if shares.any()
            else 0 * self.outputs[:, 1]
        )


class Choice(NamedTuple):
    """Among the networks: the ensemble to keep, the one with the mixed networks, and its control."""

    kept: Ensemble
    mixed: Ensemble
    control: Ensemble


@dataclass
class Search:
    loop: Loop
    seed: int
    base: list[Trial] = field(default_factory=list)  # one for each recipe
    mixed: list[Trial] = field(default_factory=list)
    controls: list[Trial] = field(default_factory=list)  # for each of `mixed`, the same network and seed unmixed
    trees: list[Trees] = field(default_factory=list)

    def run(self, recipes: Sequence[Recipe], method: Method | None, with_controls: bool) -> None:
        """Train each recipe with `method`. With none named, go on to mix one recipe for as long as that pays."""
        task = self.loop.learner.task
        for recipe in recipes:
            self.base.append(self._try(recipe, method or NoMixup(), self.base[:], _HOPELESS))
        first, best = self.base[0], min(self.base, key=lambda trial: trial.score)
        best = best if task.gain(first.score, best.score) > _HEAD_START else first
        for kernel in _KERNELS[task.name] if method is None else ():
            self.mixed.append(mixed := self._try(best.recipe, kernel, [best], leeway=0))
            if with_controls:
                self.controls.append(self._control(mixed))
            if mixed.dropped or task.gain(best.score, mixed.score) < _WORTH_MORE:
                break
            best = mixed

    def run_larger(self, recipe: Recipe) -> None:
        """It gets a turn if the best network was improving to the end, on rows with little noise."""
        learner, best = self.loop.learner, min(self.base, key=lambda trial: trial.score)
        constant = np.tile(best.outputs.mean(axis=0), (len(best.outputs), 1))
        gain = learner.task.gain(learner.losses(constant, self.loop.held_out)[1], best.score)
        if best.kept_epoch >= _LATE * best.recipe.epochs and gain > _CLEAN:
            self.base.append(self._try(recipe, NoMixup(), (), leeway=0))

    def run_heads(self, recipes: Sequence[Recipe], method: Method | None) -> None:
        """As `run`, on embeddings. There mixing often pays late, and a head is cheap, so none is dropped."""
        for recipe in recipes:
            self.base.append(self._try(recipe, method or NoMixup(), (), leeway=0))
        if method is None:
            self.mixed.append(self._try(recipes[0], _SWAPS[self.loop.learner.task.name], (), leeway=0))
            self.controls.append(self._control(self.mixed[0]))

    def run_trees(self, grower: Grower, networks: Ensemble | None) -> None:
        """Trees are dropped when they would add nothing to the networks, and are not about to catch up with them."""
        learner, rows = self.loop.learner, self.loop.held_out

        def hopeless(trees: Trees, outputs: Array) -> bool:
            if networks is None or trees.rounds < _FIRST_ROUNDS:
                return False
            joined = learner.losses(networks.outputs + (outputs - networks.outputs) / _ENSEMBLE_PARTS, rows)[1]
            return joined >= networks.score and trees.best_case > networks.score

        log_std = networks.outputs[:, 1] if networks and not learner.task.classes else None
        self.trees += [grower.fit(link, log_std, hopeless) for link in grower.links()]

    def choose(self, only_if_clear: bool = True) -> Choice:
        """Mixed networks must do better than their controls, and `only_if_clear` clearly improve on the first ones."""
        base = self.ensemble(self.base)
        mixed, control = (
            base if all(trial.dropped for trial in more) else self.ensemble(self.base + more)
            for more in (self.mixed, self.controls)
        )
        gain, margin = self.gain(base.outputs, mixed.outputs)
        pays = (gain > margin or not only_if_clear) and mixed.score < control.score
        return Choice(mixed if pays else control, mixed, control)

    def with_trees(self, choice: Choice | None) -> Ensemble:
        """The ensemble is chosen afresh, since the network that suits the trees best may not have had a share."""
        if choice and all(trees.dropped for trees in self.trees):
            return choice.kept
        more = self.mixed if choice and choice.kept is not choice.control else self.controls
        return self.ensemble([*self.base, *more, *self.trees])

    def gain(self, before: Array, after: Array) -> tuple[float, float]:
        """The fall in held-out NLL between two outputs, and how much of that chance could give."""
        rows, task = self.loop.held_out, self.loop.learner.task
        gains = task.losses(before, rows.y, rows.weight)[1] - task.losses(after, rows.y, rows.weight)[1]
        return rows.average(gains), _CLEAR * rows.standard_error(gains)

    def ensemble(self, trials: Sequence[Member]) -> Ensemble:
        """Greedy selection with replacement (Caruana et al. 2004), on held-out NLL after scaling."""
        trials = [trial for trial in trials if not trial.dropped]
        counts, total, found = np.zeros(len(trials)), np.zeros_like(trials[0].outputs), []
        for parts in range(1, _ENSEMBLE_PARTS + 1):
            scores = [self.loop.learner.losses((total + one.outputs) / parts, self.loop.held_out)[1] for one in trials]
            chosen = int(np.argmin(scores))
            counts[chosen] += 1
            total = total + trials[chosen].outputs
            order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            shares = (counts[order] / parts).tolist()
            found.append(Ensemble([trials[number] for number in order], shares, total / parts, scores[chosen]))
        return min(found, key=lambda ensemble: ensemble.score)

    def _try(self, recipe: Recipe, method: Method, rivals: Sequence[Trial], leeway: float) -> Trial:
        """It is dropped once it trails, by more than `leeway`, what a rival had reached after as many epochs."""
        learner = self.loop.learner

        def hopeless(trial: Trial) -> bool:
            epochs = len(trial.scaled)
            if learner.epochs is not None or not rivals or epochs < _FIRST_LOOK * recipe.epochs:
                return False
            return learner.task.gain(min(min(rival.scaled[:epochs]) for rival in rivals), trial.score) < -leeway

        return self.loop.fit(Trial(method, recipe=recipe, seed=(self.seed, len(self.base + self.mixed))), hopeless)

    def _control(self, mixed: Trial) -> Trial:
        """It has the same starting weights and batches, and is dropped when the mixed one was."""
        control = Trial(NoMixup(), recipe=mixed.recipe, seed=mixed.seed, is_control=True)
        self.loop.fit(control, lambda trial: mixed.dropped and len(trial.raw) >= len(mixed.raw))
        control.dropped = mixed.dropped
        return control

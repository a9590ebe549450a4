"""MLPs as members of the ensemble: which to train, with which mixing, and whether that mixing pays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from calmix._core.arrays import Array
from calmix._learners.vectors.loop import Loop, Trial
from calmix._learners.vectors.recipes import Recipe, larger
from calmix._learners.vectors.search import Ensemble, MixingOutcome, Search
from calmix.mixing._kernel import SKMixup
from calmix.mixing._method import Method
from calmix.mixing._mixup import NoMixup
from calmix.mixing._swap import FeatureSwap

_FIRST_LOOK, _LEEWAY = 0.2, 0.2  # the share of its epochs that a network gets, and by how much it may then trail
_WORTH_MORE = 0.02  # the gain from mixing that earns a stronger kernel its turn
_HEAD_START = 0.05  # of the first recipe, which overfits sooner and so has more to gain from mixing
_LATE, _CLEAN = 0.9, 0.8  # the share of its epochs in which a network improved, and of the loss that it removed
_LARGER_ROWS = range(5000, 100_000)  # with fewer, a larger network gains little; with more, it takes too long


def train(search: Search) -> None:
    learner, method = search.learner, search.method
    networks = Networks(search, Loop(learner, search.held_out, learner.numbers, search.callback))
    if learner.backbone:
        networks.run_heads(learner.recipes, method)
    else:
        networks.run(learner.recipes, method)
        if learner.model == "auto" and not method and not learner.epochs and len(learner.data.train) in _LARGER_ROWS:
            networks.run_larger(larger(learner.recipes[1]))
    choice = networks.choose(only_if_clear=not learner.backbone)  # on tables, a tie at best
    search.tried += [*networks.base, *networks.mixed, *networks.controls]
    search.eligible += [*networks.base, *(networks.controls if choice.kept is choice.control else networks.mixed)]
    search.best, search.mixing = choice.kept, networks.outcome(choice) if networks.controls else None


class MixingChoice(NamedTuple):
    """The ensemble to keep, the one with the mixed networks, and its control."""

    kept: Ensemble
    mixed: Ensemble
    control: Ensemble


@dataclass
class Networks:
    search: Search
    loop: Loop
    base: list[Trial] = field(default_factory=list)  # one for each recipe
    mixed: list[Trial] = field(default_factory=list)
    controls: list[Trial] = field(default_factory=list)  # for each of `mixed`, the same network and seed unmixed

    def run(self, recipes: Sequence[Recipe], method: Method | None) -> None:
        """Train each recipe with `method`. With none named, go on to mix one recipe for as long as that pays."""
        task = self.loop.learner.task
        for recipe in recipes:
            self.base.append(self._try(recipe, method or NoMixup(), self.base[:], _LEEWAY))
        first, best = self.base[0], min(self.base, key=lambda trial: trial.score)
        best = best if task.gain(first.score, best.score) > _HEAD_START else first
        for kernel in task.kernels if method is None else ():
            self.mixed.append(mixed := self._try(best.recipe, SKMixup(**kernel), [best], leeway=0))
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
            self.mixed.append(self._try(recipes[0], FeatureSwap(**self.loop.learner.task.swap), (), leeway=0))
            self.controls.append(self._control(self.mixed[0]))

    def choose(self, only_if_clear: bool = True) -> MixingChoice:
        """Mixed networks must do better than their controls, and `only_if_clear` clearly improve on the first ones."""
        base = self.search.ensemble(self.base)
        mixed, control = (
            base if all(trial.dropped for trial in more) else self.search.ensemble(self.base + more)
            for more in (self.mixed, self.controls)
        )
        gain, margin = self.search.gain(base.outputs, mixed.outputs)
        pays = (gain > margin or not only_if_clear) and mixed.score < control.score
        return MixingChoice(mixed if pays else control, mixed, control)

    def outcome(self, choice: MixingChoice) -> MixingOutcome:
        one, twin = min(zip(self.mixed, self.controls, strict=True), key=lambda pair: pair[0].score)
        scores = {"blend_mixed": choice.mixed.score, "blend_unmixed": choice.control.score}
        text = f"against the same seed unmixed, it {_change(self.search, twin.outputs, one.outputs)} in one network"
        if one.dropped:
            text += " by the time it was dropped"
        else:
            together = _change(self.search, choice.control.outputs, choice.mixed.outputs)
            text += f"; against as many networks, it {together} in the ensemble"
        return MixingOutcome(text, scores | {"one_network": one.score, "one_network_unmixed": twin.score})

    def _try(self, recipe: Recipe, method: Method, rivals: Sequence[Trial], leeway: float) -> Trial:
        """It is dropped once it trails, by more than `leeway`, what a rival had reached after as many epochs."""
        learner = self.loop.learner

        def should_stop(trial: Trial) -> bool:
            epochs = len(trial.scaled)
            if learner.epochs is not None or not rivals or epochs < _FIRST_LOOK * recipe.epochs:
                return False
            return learner.task.gain(min(min(rival.scaled[:epochs]) for rival in rivals), trial.score) < -leeway

        return self.loop.fit(
            Trial(method, recipe=recipe, seed=(self.search.seed, len(self.base + self.mixed))), should_stop
        )

    def _control(self, mixed: Trial) -> Trial:
        """It has the same starting weights and batches, and is dropped when the mixed one was."""
        control = Trial(NoMixup(), recipe=mixed.recipe, seed=mixed.seed, is_control=True)
        self.loop.fit(control, lambda trial: mixed.dropped and len(trial.raw) >= len(mixed.raw))
        control.dropped = mixed.dropped
        return control


def _change(search: Search, before: Array, after: Array) -> str:
    gain, margin = search.gain(before, after)
    if abs(gain) < 5e-4:
        return "changed nothing"
    chance = " (within chance)" if abs(gain) <= margin else ""
    return f"{'gained' if gain > 0 else 'lost'} {abs(gain):.3f} of NLL{chance}"

"""Which networks to train on a table, with which mixing, and in what shares to blend them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._training.methods import title
from calmix._training.steps import Progress
from calmix._training.tables.folds import Folds, Trial
from calmix._training.tables.shapes import Shape
from calmix.mixing import Method, NoMixup, SKMixup

# From mild to strong. The paper's tau_max of 1 turns half a batch into near averages, which clean tables cannot bear.
_KERNELS = {
    "classification": [SKMixup(tau_max=0.03, tau_std=1.0), SKMixup(tau_max=0.3, tau_std=0.5), SKMixup()],
    "regression": [SKMixup(space="label", tau_max=tau_max, tau_std=0.5) for tau_max in (0.01, 0.1, 1.0)],
}
_FIRST_LOOK, _HOPELESS = 0.2, 0.2  # the share of its epochs that a network gets, and by how much it may then trail
_CLEAR = 2  # standard errors by which mixing must improve the blend: a smaller gain seldom holds on new rows
_WORTH_MORE = 0.02  # the gain from mixing that earns a stronger kernel its turn
_HEAD_START = 0.05  # of the first shape, which overfits sooner and so has more to gain from mixing
_BLEND_PARTS = 8


class Blended(NamedTuple):
    trials: list[Trial]  # from the largest share down
    shares: list[float]
    output: Array
    score: float


@dataclass
class Search:
    folds: Folds
    seed: int
    progress: Progress
    dropping: bool
    trials: list[Trial] = field(default_factory=list)

    def run(self, shapes: Sequence[Shape], method: Method | None) -> None:
        """Train each shape with `method`. With none named, go on to mix one shape for as long as that pays."""
        for shape in shapes:
            self._try(shape, method or NoMixup(), self.trials[:], _HOPELESS)
        first, best = self.trials[0], min(self.trials, key=lambda trial: trial.score)
        best = best if self.gain(first.score, best.score) > _HEAD_START else first
        for kernel in _KERNELS[self.folds.rows.target.task] if method is None else ():
            mixed = self._try(best.shape, kernel, [best], leeway=0)
            if mixed.dropped or self.gain(best.score, mixed.score) < _WORTH_MORE:
                break
            best = mixed

    def gain(self, before: float, after: float) -> float:
        """The share by which NLL fell; for a regression, whose NLL has no natural zero, the spread it implies."""
        return 1 - (after / max(before, 1e-12) if self.folds.rows.target.classes else math.exp(min(after - before, 50)))

    def chosen(self) -> Blended:
        every, unmixed = self.blend(self.trials), self.unmixed
        if len(unmixed) in (0, len(self.trials)):
            return every
        plain = self.blend(unmixed)
        gains = self.folds.row_losses(plain.output) - self.folds.row_losses(every.output)
        return every if gains.mean() > _CLEAR * gains.std() / math.sqrt(len(gains)) else plain

    @property
    def unmixed(self) -> list[Trial]:
        return [trial for trial in self.trials if isinstance(trial.method, NoMixup)]

    def blend(self, trials: Sequence[Trial]) -> Blended:
        """Greedy selection with replacement (Caruana et al. 2004), on out-of-fold NLL after rescaling."""
        trials = [trial for trial in trials if not trial.dropped]
        counts, total, found = np.zeros(len(trials)), np.zeros_like(trials[0].output), []
        for parts in range(1, _BLEND_PARTS + 1):
            scores = [self.folds.losses((total + trial.output) / parts)[1] for trial in trials]
            chosen = int(np.argmin(scores))
            counts[chosen] += 1
            total = total + trials[chosen].output
            order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            shares = (counts[order] / parts).tolist()
            found.append(Blended([trials[number] for number in order], shares, total / parts, scores[chosen]))
        return min(found, key=lambda blended: blended.score)

    def _try(self, shape: Shape, method: Method, rivals: Sequence[Trial], leeway: float) -> Trial:
        """It is dropped once it trails, by more than `leeway`, what a rival had reached after as many epochs."""

        def hopeless(trial: Trial) -> bool:
            epochs = len(trial.rescaled)
            if not (self.dropping and rivals) or epochs < _FIRST_LOOK * shape.epochs:
                return False
            return self.gain(min(min(rival.rescaled[:epochs]) for rival in rivals), trial.score) < -leeway

        progress = partial(self.progress, f"{title(method)}, {shape.name} network")
        self.trials.append(self.folds.fit(shape, method, (self.seed, len(self.trials)), progress, hopeless))
        return self.trials[-1]

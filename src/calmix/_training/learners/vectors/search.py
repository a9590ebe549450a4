"""The search for an ensemble: the models trained so far, and the choice of their weights.

`VectorLearner.fit` creates an `EnsembleSearch`, and passes it to the functions that train networks
and trees. They hand their trained models, the candidates, to `add`, which selects the best ensemble
of all candidates so far.

An ensemble's outputs are the weighted mean of its members' outputs. The weights come from greedy
selection with replacement (Caruana et al. 2004, "Ensemble selection from libraries of models"). It
minimises the negative log-likelihood (NLL) on held-out rows, after temperature or variance scaling.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from calmix._training.learners.base import Callback
from calmix._training.learners.vectors.candidates import Candidate, HeldOut
from calmix._training.summary import (
    Gain,
    MixingComparison,
)
from calmix._utils.arrays import Array
from calmix.mixing import Method

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# Greedy selection makes this many picks, so a member's weight is at least 1 / SELECTION_STEPS.
SELECTION_STEPS = 8
# Every member slows every prediction. So the member with the lowest weight is kept only if it
# lowers the loss by this fraction.
_MIN_MEMBER_GAIN = 0.001
# A gain of fewer standard errors than this seldom holds on new rows.
_MARGIN_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Ensemble:
    """A weighted mean of candidates."""

    members: list[Candidate]  # from the largest weight down
    weights: list[float]  # they sum to 1
    outputs: Array  # for the held-out rows
    nll: float  # the NLL of `outputs`, after scaling

    def weight_of(self, candidate: Candidate) -> float:
        """Return a candidate's weight, which is 0 if it is no member."""
        pairs = zip(self.members, self.weights, strict=True)
        return next((weight for member, weight in pairs if member is candidate), 0.0)

    def log_std(self) -> Array:
        """Return a regression's predicted log standard deviation (std) for each held-out row.

        It is the weighted mean over the members that predict a std, or 0 if none does. A member's
        two output columns are the mean and the log std.
        """
        weights = [
            self.weight_of(member) if member.predicts_std else 0.0 for member in self.members
        ]
        if not any(weights):
            return np.zeros(len(self.outputs))
        log_stds = [member.outputs[:, 1] for member in self.members]
        return np.average(log_stds, axis=0, weights=weights)


@dataclass
class EnsembleSearch:
    """The candidates so far and their best ensemble, with what is needed to train more."""

    learner: "VectorLearner"  # supplies the data, the task and the user's options
    held_out: HeldOut  # the rows on which every candidate is scored
    method: Method | None  # the mixup variant that the user named; None to try whether mixup helps
    seed: int
    callback: Callback

    tried: list[Candidate] = field(default_factory=list)  # all of them, for the report
    eligible: list[Candidate] = field(default_factory=list)  # those that may be selected
    best: Ensemble | None = None  # the ensemble of the eligible candidates so far
    mixing: MixingComparison | None = None  # the result of the trial of mixup, if it was run

    def add(self, candidates: Sequence[Candidate], eligible: bool = True) -> None:
        """Record trained candidates and, if they are eligible, select the ensemble again.

        Selection starts afresh, since the best partner of a new candidate may have had no weight.
        """
        self.tried += candidates
        if eligible and not all(candidate.abandoned for candidate in candidates):
            self.eligible += candidates
            self.best = self.select(self.eligible)

    def nll_of(self, outputs: Array) -> float:
        """Return the NLL, after scaling, of outputs for the held-out rows."""
        return self.learner.losses(outputs, self.held_out.rows).scaled

    def paired_gain(self, before: Array, after: Array) -> Gain:
        """Return the fall in held-out NLL from one set of outputs to another.

        The result's `noise_margin` is the largest fall that chance could explain: two standard
        errors of the row-by-row differences.
        """
        rows = self.held_out.rows
        _, losses_before = self.learner.task.losses(before, rows.y, rows.weight)
        _, losses_after = self.learner.task.losses(after, rows.y, rows.weight)
        gains = losses_before - losses_after
        return Gain(rows.average(gains), _MARGIN_STANDARD_ERRORS * rows.standard_error(gains))

    def select(self, candidates: Sequence[Candidate]) -> Ensemble:
        """Return the best greedy ensemble, less any members that add next to nothing."""
        fully_trained = [candidate for candidate in candidates if not candidate.abandoned]
        ensemble = self._select_greedily(fully_trained)
        if len(ensemble.members) == 1:
            return ensemble
        smaller = self.select(ensemble.members[:-1])  # without the member of least weight
        if self.learner.task.relative_gain(smaller.nll, ensemble.nll) > _MIN_MEMBER_GAIN:
            return ensemble
        return smaller

    def _select_greedily(self, candidates: Sequence[Candidate]) -> Ensemble:
        """Repeatedly add the candidate that helps most, and return the best ensemble on the way."""
        picks = np.zeros(len(candidates))  # how often each has been added
        output_sum = np.zeros_like(candidates[0].outputs)
        ensembles = []
        n_steps = SELECTION_STEPS if len(candidates) > 1 else 1
        for n_picks in range(1, n_steps + 1):
            nlls = [
                self.nll_of((output_sum + candidate.outputs) / n_picks) for candidate in candidates
            ]
            chosen = int(np.argmin(nlls))
            picks[chosen] += 1
            output_sum = output_sum + candidates[chosen].outputs

            n_members = np.count_nonzero(picks)
            most_picked_first = np.argsort(-picks, kind="stable")[:n_members]
            members = [candidates[index] for index in most_picked_first]
            weights = (picks[most_picked_first] / n_picks).tolist()
            ensembles.append(Ensemble(members, weights, output_sum / n_picks, nlls[chosen]))
        return min(ensembles, key=lambda ensemble: ensemble.nll)

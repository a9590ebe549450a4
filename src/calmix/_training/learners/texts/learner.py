"""Training on a table with text, with both a frozen and a fine-tuned encoder.

`FineTuningLearner.fit` takes these steps:

1. Train the ensemble of heads on the frozen embeddings, exactly as without fine-tuning.
2. Fine-tune the encoder (`loop.py`).
3. Choose the fine-tuned model's weight in the ensemble, from 0 to 1, by the held-out negative
   log-likelihood (NLL). With a weight of 0, the result is that of step 1.

A copy of the encoder learns from fewer rows than a frozen head does, two thirds against nine tenths
for example, although the final models have both seen all of them. So the weight is chosen against
*peers*: frozen heads that are trained again on the same rows as the copies.
"""

from dataclasses import asdict, dataclass, replace

import numpy as np

from calmix._models.tables.encoder import TableEncoder
from calmix._training.learners.base import Callback, CheckpointStore, Learner, TrainingResult
from calmix._training.learners.texts.loop import HEAD_PARAMETERS, FineTunedCandidate, FineTuner
from calmix._training.learners.texts.plan import FineTuningPlan
from calmix._training.learners.texts.tokens import TableTokens
from calmix._training.learners.vectors.candidates import HeldOut, NetworkCandidate
from calmix._training.learners.vectors.learner import VectorLearner
from calmix._training.learners.vectors.search import SELECTION_STEPS, Ensemble, EnsembleSearch
from calmix._utils.arrays import Array
from calmix._utils.files import Json
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._temperature import fit_temperature
from calmix.mixing import Method, NoMixup

# The fine-tuned model doubles the time to predict, so it must lower the NLL by this fraction. It is
# a rule of thumb.
_MIN_GAIN = 0.005
# `_match_temperature` scales by at most this factor, up or down. A temperature can be extreme if a
# model makes no mistakes, or has learned nothing.
_MAX_FACTOR = 4


@dataclass(frozen=True, kw_only=True)
class FineTuningLearner(Learner):
    """A learner that keeps the frozen heads, a fine-tuned encoder, or both.

    Attributes:
        frozen: The learner of the heads on the frozen embeddings. They choose their own epochs.
        encoder: The table's encoder, which holds the pretrained model.
        tokens: The token ids of the table's texts.
        plan: How to fine-tune.
    """

    frozen: VectorLearner
    encoder: TableEncoder
    tokens: TableTokens
    plan: FineTuningPlan

    @property
    def planned_epochs(self) -> int:
        return self.epochs or self.plan.epochs

    @property
    def settings(self) -> Json:
        recipe = asdict(self.plan)
        del recipe["seconds"]  # This depends on the machine, and does not change the model.
        return self.frozen.settings | {"freeze": False, "fine-tuning": recipe}

    def fit(
        self,
        method: Method | None,
        seed: int,
        callback: Callback,
        checkpoint: CheckpointStore | None = None,
    ) -> TrainingResult:
        """Train both kinds of model, and return their best ensemble. `checkpoint` is not used."""
        assert self.encoder.embedder is not None
        search = self.frozen.search(method, seed, callback)
        peers = self._train_peers(search)
        scored, held_out = self._rows_to_score(search.held_out)

        [probe] = [
            candidate
            for candidate in peers.tried
            if isinstance(candidate, NetworkCandidate) and candidate.recipe.architecture.depth == 0
        ]
        # In so short a run, mixing has gained nothing. It is used only if the user names a method.
        fine_tuner = FineTuner(self, held_out, callback)
        trained = fine_tuner.fit(probe, method or NoMixup(), seed=(seed, len(search.tried)))
        fine_tuned = trained.candidate
        search.add([fine_tuned], eligible=False)

        assert search.best is not None
        assert peers.best is not None
        frozen_outputs = search.best.outputs[scored]
        if self.task.classes:
            _match_temperature(fine_tuned, frozen_outputs, held_out)
        weight = self._choose_weight(fine_tuned.outputs, peers.best.outputs[scored], held_out)
        if weight == 0:
            return self.frozen.result(search)

        outputs = weight * fine_tuned.outputs + (1 - weight) * frozen_outputs
        nll = self.losses(outputs, held_out.rows).scaled
        ensemble = _with_member(search.best, fine_tuned, weight, outputs, nll)
        result = self.frozen.result(replace(search, held_out=held_out, best=ensemble))
        embedder = self.encoder.embedder.with_network(trained.network)
        # A mean of models is less noisy than the single ones that the calibrator sees, so its
        # logits are scaled up (`vectors/sharpening.py`). The copies have memorised their training
        # rows, so their noise cannot be measured there, and that of the peers stands in for it.
        own_sharpening = peers.learner.sharpening(peers) if trained.is_averaged else 1.0
        sharpening = weight * own_sharpening + (1 - weight) * self.frozen.sharpening(search)
        return result._replace(
            encoder=self.encoder.with_fine_tuned(embedder),
            outlier_data=result.outlier_data._replace(sharpening=sharpening),
        )

    def _train_peers(self, search: EnsembleSearch) -> EnsembleSearch:
        """Train the frozen heads again in the folds of the plan, unless those are the same."""
        folds = self.data.folds % self.plan.n_folds
        if self.data.validation is not None or np.array_equal(folds, self.data.folds):
            return search
        learner = replace(self.frozen, data=self.data._replace(folds=folds))
        return learner.search(search.method, search.seed, Callback(search.callback.progress))

    def _rows_to_score(self, held_out: HeldOut) -> tuple[Array, HeldOut]:
        """Return those held-out rows that a copy of the encoder leaves out, and their indices."""
        if held_out.folds is None or self.plan.n_copies > 1:
            return np.arange(len(held_out.rows)), held_out
        # The single copy's fold serves as a validation set.
        indices = np.flatnonzero(held_out.folds % self.plan.n_folds == 0)
        return indices, HeldOut(held_out.rows[indices], None, held_out.train_indices[indices])

    def _choose_weight(self, fine_tuned: Array, frozen: Array, held_out: HeldOut) -> float:
        """Return the fine-tuned model's weight in the best weighted mean of these outputs."""
        weights = np.linspace(0, 1, SELECTION_STEPS + 1)
        nlls = [
            self.losses(weight * fine_tuned + (1 - weight) * frozen, held_out.rows).scaled
            for weight in weights
        ]
        best = int(np.argmin(nlls))
        is_worthwhile = self.task.relative_gain(nlls[0], nlls[best]) > _MIN_GAIN
        return float(weights[best]) if is_worthwhile else 0.0


def _match_temperature(
    fine_tuned: FineTunedCandidate, frozen_logits: Array, held_out: HeldOut
) -> None:
    """Scale the fine-tuned head in place, so that it needs the same temperature as the frozen ones.

    Otherwise the model with the larger logits would count for more than its weight says.
    """
    rows = held_out.rows
    with suppress_warnings():
        own_temperature = fit_temperature(fine_tuned.outputs, rows.y, rows.weight)
        frozen_temperature = fit_temperature(frozen_logits, rows.y, rows.weight)
    factor = float(np.clip(frozen_temperature / own_temperature, 1 / _MAX_FACTOR, _MAX_FACTOR))
    fine_tuned.outputs = factor * fine_tuned.outputs
    for name in HEAD_PARAMETERS:
        fine_tuned.best_parameters[name] = factor * fine_tuned.best_parameters[name]


def _with_member(
    ensemble: Ensemble, member: FineTunedCandidate, weight: float, outputs: Array, nll: float
) -> Ensemble:
    """Add a member with this weight. `outputs` and `nll` are those of the new ensemble."""
    members = [member, *ensemble.members]
    weights = [weight, *((1 - weight) * old_weight for old_weight in ensemble.weights)]
    order = [index for index in np.argsort(np.negative(weights), kind="stable") if weights[index]]
    return Ensemble(
        members=[members[index] for index in order],
        weights=[weights[index] for index in order],
        outputs=outputs,
        nll=nll,
    )

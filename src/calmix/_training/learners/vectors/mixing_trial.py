"""A controlled trial of whether mixup helps the ensemble, run if the user named no method.

Mixing (mixup or a variant) trains on blends of pairs of examples, and helps on some tables only.

1. One network that was trained without mixing is chosen as the control.
2. It is trained again from the same initial weights and on the same batches, with stronger and
   stronger mixing, so that any difference is due to mixing.
3. The mixed networks may join the ensemble only if *replacing* the control with the best of them
   improves the ensemble by more than chance would. Simply adding that network would prove nothing,
   since any further network tends to help.

If the features are embeddings from a pretrained model (the backbone), step 3 is waived. A network
costs little beside that model, and helps because its errors differ from those of the others.

Networks are compared by their negative log-likelihood (NLL) on held-out rows, after temperature or
variance scaling. The thresholds below are fractions of an NLL, and a `Gain` is a difference of two.
"""

from collections.abc import Sequence

from calmix._models.tasks.base import Task
from calmix._training.learners.task_settings import settings_for
from calmix._training.learners.vectors.candidates import NetworkCandidate
from calmix._training.learners.vectors.loop import NetworkTrainer
from calmix._training.learners.vectors.search import EnsembleSearch
from calmix._training.summary import Gain, MixingComparison
from calmix.mixing import FeatureSwap, Method, SKMixup

# The control is normally the first network, the MLP with piecewise-linear encodings of numeric
# features. It overfits sooner than the plain MLP, and so has more to gain from mixing. Another
# network becomes the control only if its NLL is better by more than this fraction.
_MIN_LEAD_FOR_CONTROL = 0.05
# Stronger mixing is tried only if the previous strength improved the NLL by this fraction.
_MIN_GAIN_FOR_STRONGER_MIXING = 0.02
# A mixed network is abandoned unless it beats the previous network of the trial by this fraction.
# On the benchmark tables, no network with a smaller lead earned a place in the ensemble.
_MIN_LEAD = 0.005
# If the ensemble so far has no network, it takes a larger lead to earn a place.
_MIN_LEAD_WITHOUT_NETWORKS = 0.1


def try_mixing(search: EnsembleSearch) -> None:
    """Run the trial, and add its networks and its result to a search that has unmixed networks."""
    unmixed = [candidate for candidate in search.tried if isinstance(candidate, NetworkCandidate)]
    task = search.learner.task
    defaults = settings_for(task)
    methods: list[Method]
    if search.learner.backbone:
        # The features are a pretrained model's embeddings. Only one method is tried on those, which
        # exchanges features between two examples.
        methods = [FeatureSwap(**defaults.feature_swap_for_embeddings)]
        control = unmixed[0]
    else:
        # On a table, Similarity Kernel Mixup is tried at several strengths, from mild to strong.
        methods = [SKMixup(**arguments) for arguments in defaults.sk_mixup_for_tables]
        control = _choose_control(task, unmixed)
    control.is_control = True

    assert search.best is not None
    has_network = any(isinstance(member, NetworkCandidate) for member in search.best.members)
    min_lead = _MIN_LEAD if has_network else _MIN_LEAD_WITHOUT_NETWORKS

    trainer = NetworkTrainer(search.learner, search.held_out, search.callback)
    mixed = []
    previous = control
    for method in methods:
        network = NetworkCandidate(method, recipe=control.recipe, seed=control.seed)
        trainer.fit(network, rivals=[previous], min_lead=min_lead)
        mixed.append(network)
        gain = task.relative_gain(previous.best_nll, network.best_nll)
        if network.abandoned or gain < _MIN_GAIN_FOR_STRONGER_MIXING:
            break
        previous = network
    judge_mixing(search, control, mixed)


def _choose_control(task: Task, unmixed: Sequence[NetworkCandidate]) -> NetworkCandidate:
    """Return the first network, unless another is clearly better."""
    first = unmixed[0]
    best = min(unmixed, key=lambda network: network.best_nll)
    if task.relative_gain(first.best_nll, best.best_nll) > _MIN_LEAD_FOR_CONTROL:
        return best
    return first


def judge_mixing(
    search: EnsembleSearch, control: NetworkCandidate, mixed: Sequence[NetworkCandidate]
) -> None:
    """Compare the best mixed network with the control, and add the mixed networks to the search."""
    # Networks that finished training rank before any that were abandoned.
    challenger = min(mixed, key=lambda network: (network.abandoned, network.best_nll))
    unmixed_ensemble = search.best
    assert unmixed_ensemble is not None

    if challenger.abandoned:
        # It stopped early, so for the report it is compared with the control at the same epoch.
        control_nll = min(control.scaled_nlls[: challenger.epochs_done])
        network_gain = Gain(control_nll - challenger.best_nll)
        mixed_ensemble = unmixed_ensemble
        ensemble_gain = None
        may_join = False
    else:
        control_nll = control.best_nll
        network_gain = search.paired_gain(control.outputs, challenger.outputs)
        # `search.eligible` lists the possible members, and `select` finds their best ensemble.
        control_replaced = [challenger if each is control else each for each in search.eligible]
        mixed_ensemble = search.select(control_replaced)
        ensemble_gain = search.paired_gain(unmixed_ensemble.outputs, mixed_ensemble.outputs)
        # `noise_margin` is the largest gain that chance could explain.
        is_significant = ensemble_gain.value > ensemble_gain.noise_margin
        may_join = is_significant or bool(search.learner.backbone)

    search.mixing = MixingComparison(
        network_mixed=challenger.best_nll,
        network_unmixed=control_nll,
        ensemble_mixed=mixed_ensemble.nll,
        ensemble_unmixed=unmixed_ensemble.nll,
        network_gain=network_gain,
        ensemble_gain=ensemble_gain,
        epochs=challenger.epochs_done,
    )
    # The report lists the mixed networks even if they may not join the ensemble.
    search.add(mixed, eligible=may_join)

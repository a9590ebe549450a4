"""Describing a finished search for an ensemble, for the report.

The summary lists every candidate model that was tried, those that became members of the ensemble,
and whether mixup helped.

Losses are negative log-likelihoods (NLL) on held-out rows. A regression trains on a standardised
target, which shifts every NLL by a constant. Adding the task's `nll_offset` restores the target's
own units. For a classification the offset is 0.
"""

from dataclasses import replace

import torch

from calmix._training.learners.history import total_cost
from calmix._training.learners.method_descriptions import summarise_method
from calmix._training.learners.vectors.candidates import Candidate
from calmix._training.learners.vectors.search import Ensemble, EnsembleSearch
from calmix._training.summary import (
    CandidateSummary,
    EnsembleDetails,
    MixingComparison,
    TrainingSummary,
)


def summarise_search(search: EnsembleSearch, ensemble: Ensemble) -> TrainingSummary:
    """Describe the search that ended in this ensemble."""
    task = search.learner.task
    nll_offset = task.nll_offset
    networks = [member for member in ensemble.members if member.has_hidden_layer]
    # The report shows one learning curve: that of the network with the most weight, if any.
    main_member = networks[0] if networks else ensemble.members[0]
    # It plots the pairs that mixup blended for the best member that was trained with it.
    mixed_members = [member for member in ensemble.members if member.has_mixed]
    best_mixed = min(mixed_members, key=lambda member: member.best_nll, default=main_member)

    mixing = _in_target_units(search.mixing, nll_offset) if search.mixing else None
    details = EnsembleDetails(
        candidates=[_summarise_candidate(each, ensemble, nll_offset) for each in search.tried],
        members=[_summarise_candidate(each, ensemble, nll_offset) for each in ensemble.members],
        mixing=mixing,
    )
    return TrainingSummary(
        validation_nll=ensemble.nll + nll_offset,
        method=summarise_method(main_member.method),
        curve=main_member.curve(nll_offset),
        scaling_name=task.scaling_name,
        mixed_pairs=best_mixed.sampled_pairs(),
        cost=total_cost(search.tried),
        versions={"torch": str(torch.__version__)},
        details=details,
    )


def _summarise_candidate(
    candidate: Candidate, ensemble: Ensemble, nll_offset: float
) -> CandidateSummary:
    return CandidateSummary(
        label=candidate.label,
        curve=candidate.curve(nll_offset),
        seed=candidate.seed,
        weight=ensemble.weight_of(candidate),
        dropped=candidate.abandoned,
        is_control=candidate.is_control,
    )


def _in_target_units(mixing: MixingComparison, nll_offset: float) -> MixingComparison:
    """Add the offset to each NLL in the comparison with and without mixup."""
    return replace(
        mixing,
        network_mixed=mixing.network_mixed + nll_offset,
        network_unmixed=mixing.network_unmixed + nll_offset,
        ensemble_mixed=mixing.ensemble_mixed + nll_offset,
        ensemble_unmixed=mixing.ensemble_unmixed + nll_offset,
    )

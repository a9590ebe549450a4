"""The lines and the JSON keys that describe an ensemble, in the report of `calmix train`.

Training tries several candidate models, and drops any that falls behind. The chosen ones, the
members, are averaged with weights. To show whether mixing (Mixup or a variant) helped, one network
is also trained without it from the same seed: the control. All scores are negative log-likelihoods
(NLL), for which lower is better.
"""

from calmix._training.summary import (
    CandidateSummary,
    EnsembleDetails,
    Gain,
    MixingComparison,
    TrainingSummary,
)
from calmix._utils.files import Json
from calmix._utils.messages import plural
from calmix.report._model_titles import model_title

# A smaller change in NLL would be printed as 0.000.
_MIN_VISIBLE_GAIN = 5e-4


def describe_ensemble(details: EnsembleDetails) -> dict[str, str]:
    """List the ensemble's members, all candidates tried, and the effect of mixing."""
    members = [f"{member.weight:.0%} {model_title(member.label)}" for member in details.members]
    tried = [
        f"{model_title(candidate.label)} ({_describe_candidate(candidate)})"
        for candidate in details.candidates
    ]
    description = {"Model": " + ".join(members), "Tried": "; ".join(tried)}
    if details.mixing:
        description["Mixing"] = _describe_mixing(details.mixing, details.members)
    return description


def _describe_candidate(candidate: CandidateSummary) -> str:
    """Give a candidate's validation NLL and kept epoch or round, or say when it was dropped."""
    curve = candidate.curve
    unit = "round" if curve.rounds_per_point else "epoch"
    # A network's learning curve has a point for each epoch, and that of trees for several rounds.
    units_per_point = curve.rounds_per_point or 1
    n_trained = units_per_point * len(curve.raw_nll)
    if candidate.dropped:
        return f"dropped after {plural(n_trained, unit)}"
    kept = units_per_point * curve.kept_point
    return f"validation NLL {curve.kept_nll:.3f} at {unit} {kept} of {n_trained}"


def _describe_mixing(mixing: MixingComparison, members: list[CandidateSummary]) -> str:
    """Say what mixing gained over the same network without it, and whether it is used."""
    if mixing.ensemble_gain is None:
        in_ensemble = f"was dropped after {plural(mixing.epochs, 'epoch')}"
    else:
        in_ensemble = f"{_describe_gain(mixing.ensemble_gain)} in the ensemble"

    if not any(member.label.method.mixes for member in members):
        decision = "left out"
    elif any(member.is_control for member in members):
        decision = "used beside its control, the same network without mixing"
    else:
        decision = "used"
    return (
        f"compared with the same seed unmixed, it {_describe_gain(mixing.network_gain)} "
        f"in one network, and {in_ensemble}. It is {decision}"
    )


def _describe_gain(gain: Gain) -> str:
    """Return a phrase such as "gained 0.012 of NLL". A gain is a decrease in NLL."""
    size = abs(gain.value)
    if size < _MIN_VISIBLE_GAIN:
        return "changed nothing"
    verb = "gained" if gain.value > 0 else "lost"
    chance = " (within chance)" if size <= gain.noise_margin else ""
    return f"{verb} {size:.3f} of NLL{chance}"


def ensemble_json(summary: TrainingSummary, details: EnsembleDetails) -> Json:
    """Return the JSON of an ensemble's candidates, and of its NLL with and without mixing."""
    # Users' programs rely on these keys, in which the ensemble is called "blend".
    scores = {"blend": summary.validation_nll}
    if details.mixing:
        scores |= {
            "one_network": details.mixing.network_mixed,
            "one_network_unmixed": details.mixing.network_unmixed,
            "blend_mixed": details.mixing.ensemble_mixed,
            "blend_unmixed": details.mixing.ensemble_unmixed,
        }
    return {
        "candidates": [_candidate_json(candidate) for candidate in details.candidates],
        "out_of_fold_nll": scores,
    }


def _candidate_json(candidate: CandidateSummary) -> Json:
    """Return the JSON of one model that was tried for the ensemble."""
    curve = candidate.curve
    content: Json = {
        "method": candidate.label.method.settings,
        "validation_nll": curve.kept_nll,
        "share": candidate.weight,
        "dropped": candidate.dropped,
        "seed": list(candidate.seed),
        "network": candidate.label.variant,
        "control": candidate.is_control,
    }
    if curve.rounds_per_point:
        content["rounds"] = curve.rounds_per_point * curve.kept_point
    return content

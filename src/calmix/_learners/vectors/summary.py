"""Saying what a search tried, what it kept, and what mixing did."""

from dataclasses import replace

from calmix._arrays import Array
from calmix._errors import plural
from calmix._folders import Json
from calmix._learners.base import Member
from calmix._learners.vectors.boosting import STRIDE
from calmix._learners.vectors.loop import Trial
from calmix._learners.vectors.search import Choice, Ensemble, Search
from calmix._learners.vectors.trees import Trees
from calmix.report._sections import TrainingSummary


def summarise(search: Search, choice: Choice | None, kept: Ensemble) -> TrainingSummary:
    """The learning curve is that of the network with the largest share, and of the trees if no network has one."""
    learner, members = search.loop.learner, [*search.base, *search.mixed, *search.controls, *search.trees]
    shares, scores = dict(zip(map(id, kept.members), kept.shares, strict=True)), {"blend": kept.score}
    details = [{"share": shares.get(id(one), 0.0), "dropped": one.dropped} | _details(one) for one in members]
    description = {
        "Model": " + ".join(f"{shares[id(one)]:.0%} {one.title}" for one in kept.members),
        "Tried": "; ".join(f"{one.title} ({_outcome(one, learner.task.nll_offset)})" for one in members),
    }
    if choice and search.controls:
        one, twin = min(zip(search.mixed, search.controls, strict=True), key=lambda pair: pair[0].score)
        scores |= {"blend_mixed": choice.mixed.score, "blend_unmixed": choice.control.score}
        scores |= {"one_network": one.score, "one_network_unmixed": twin.score}
        text = f"against the same seed unmixed, it {_change(search, twin.outputs, one.outputs)} in one network"
        together = _change(search, choice.control.outputs, choice.mixed.outputs)
        text += (
            " by the time it was dropped"
            if one.dropped
            else f"; against as many networks, it {together} in the ensemble"
        )
        description["Mixing"] = f"{text}. It is {'used' if shares.keys() & map(id, search.mixed) else 'left out'}"
    best = min(kept.members, key=lambda one: isinstance(one, Trees))
    summary = learner.summarise(best, members, details, kept.score)
    extra = {"out_of_fold_nll": {key: nll + learner.task.nll_offset for key, nll in scores.items()}}
    summary = replace(summary, description=description, extra=summary.extra | extra)
    return replace(summary, rounds=STRIDE) if isinstance(best, Trees) else summary


def _details(member: Member) -> Json:
    if isinstance(member, Trial):
        return {"network": member.recipe.key, "seed": list(member.seed), "control": member.is_control}
    assert isinstance(member, Trees)
    key = "log-trees" if member.link.name == "log" else "trees"
    return {"network": key, "seed": list(member.seed), "control": False, "rounds": STRIDE * member.kept_epoch}


def _outcome(member: Member, offset: float) -> str:
    unit, step = ("round", STRIDE) if isinstance(member, Trees) else ("epoch", 1)
    if member.dropped:
        return f"dropped after {plural(step * len(member.raw), unit)}"
    return f"held-out NLL {member.score + offset:.3f} at {unit} {step * member.kept_epoch} of {step * len(member.raw)}"


def _change(search: Search, before: Array, after: Array) -> str:
    gain, margin = search.gain(before, after)
    if abs(gain) < 5e-4:
        return "changed nothing"
    return f"{'gained' if gain > 0 else 'lost'} {abs(gain):.3f} of NLL{' (within chance)' * (abs(gain) <= margin)}"

"""The columns that a prediction gains on request: a decision, whether to abstain, a set or interval, and copies."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calmix._arrays import Array, log
from calmix._errors import CalmixError, check_fraction, option, quote, quote_all, warn
from calmix._folders import Json, finite
from calmix._pipeline.encoder import Input
from calmix._pipeline.postprocessor import PostProcessor
from calmix._predictions import Gaussians, MultiLabel, Predictions, Probabilities, TopLabels
from calmix._tables.forms import is_prediction_column
from calmix._tables.text import find_positive, no_and_yes
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._prior import shift_prior
from calmix.calibrators._thresholds import Thresholds
from calmix.metrics._risk import reaches
from calmix.report._decisions import worst_class


@dataclass(frozen=True)
class DecisionOptions:
    """Each field is the option of the same name."""

    error_rate: float | None = None
    level: float | None = None
    per_class: bool = False
    threshold: float | None = None
    costs: Any = None
    prevalence: float | None = None
    positive: object = None

    def __post_init__(self) -> None:
        for name in ("error_rate", "level", "threshold", "prevalence"):
            if (value := getattr(self, name)) is not None:
                check_fraction(option(name), value)
        if self.costs is not None and self.threshold:
            raise CalmixError(f"{option('threshold')} and {option('costs')} both set the threshold. Give one.")
        if self.per_class and not self.level:
            raise CalmixError(f"{option('per_class', True)} shapes the sets of {option('level')}. Give a level too.")
        if self.prevalence and (self.error_rate or (self.level and not self.per_class)):
            raise CalmixError(
                f"{option('error_rate' if self.error_rate else 'level')} rests on the held-out rows' prevalence, so "
                f"its promise would not hold with {option('prevalence')}. Sets with {option('per_class', True)} do."
            )

    def risk_threshold(self) -> float | None:
        if self.costs is None:
            return self.threshold
        try:
            false_positive, false_negative = map(
                float, self.costs.split(":") if isinstance(self.costs, str) else self.costs
            )
        except (TypeError, ValueError):
            false_positive = false_negative = math.nan
        if not (0 < false_positive < math.inf and 0 < false_negative < math.inf):
            raise CalmixError(
                f"{option('costs')} takes the cost of a false positive and that of a false negative, both above 0, as "
                f"in {option('costs', '1:9')}; not {quote(self.costs)}."
            )
        return false_positive / (false_positive + false_negative)


def decide(
    post: PostProcessor, rows: Predictions, asked: DecisionOptions
) -> tuple[Predictions, dict[str, Array], Json]:
    """The predictions at the prevalence that was asked for; the columns that they gain; and a summary of those."""
    columns: dict[str, Array] = {}
    summary: Json = {}
    if isinstance(rows, MultiLabel):
        return rows, _decide_labels(rows, asked), summary
    shifted = rows
    if needs := [name for name in ("prevalence", "threshold", "costs", "positive") if getattr(asked, name) is not None]:
        rows = _scored(rows, needs[0])
        positive = _positive(post, rows.classes, asked.positive)
        if asked.prevalence:
            shifted, summary["prevalence"] = _shift(_held_out(post, "prevalence"), rows, positive, asked.prevalence)
        if threshold := asked.risk_threshold():
            columns["decision"], summary["decision"] = _decision(shifted, positive, threshold)
    if asked.per_class:
        _scored(rows, "per_class")
    if asked.error_rate:
        columns["abstain"], summary["abstain"] = _abstain(_held_out(post, "error_rate"), rows, asked.error_rate)
    if asked.level and isinstance(rows, Gaussians):
        wide: Any = _held_out(post, "level").with_intervals(rows, asked.level)
        columns |= {"low": wide.low, "high": wide.high}
        summary["conformal"] = {"level": asked.level, "size": finite(np.mean(wide.high - wide.low))}
    elif asked.level:
        sets, summary["conformal"] = _sets(_held_out(post, "level"), rows, shifted, asked.level, asked.per_class)
        columns |= sets
    return shifted, columns, summary


def _decide_labels(rows: MultiLabel, asked: DecisionOptions) -> dict[str, Array]:
    for name in ("error_rate", "level", "prevalence", "positive"):
        if getattr(asked, name) is not None:
            raise CalmixError(f"{option(name)} needs one class a row, and this run has several labels. Leave it out.")
    if not (threshold := asked.risk_threshold()):
        return {}
    return {f"decision_{name}": reaches(rows.probs[:, k], threshold) for k, name in enumerate(rows.classes)}


def _scored(rows: Predictions, asked: str) -> Probabilities:
    if not isinstance(rows, Probabilities):
        raise CalmixError(f"{option(asked)} needs a probability for each class, and this run gives none. Leave it out.")
    return rows


def _held_out(post: PostProcessor, asked: str) -> Thresholds:
    if post.thresholds is None:
        raise CalmixError(
            f"{option(asked)} needs held-out rows, which this run lacks. Fit it again with calmix's calibrate."
        )
    return post.thresholds


def _positive(post: PostProcessor, classes: list[str], named: object) -> int:
    if named is not None:
        return find_positive(named, classes)
    if post.task.positive is not None:
        return post.task.positive
    if len(classes) == 2 and (pair := no_and_yes(classes)):
        return classes.index(pair[1])
    raise CalmixError(
        f"This run does not say which of {quote_all(classes)} is the event. Name it with {option('positive')}."
    )


def _shift(thresholds: Thresholds, rows: Probabilities, positive: int, prevalence: float) -> tuple[Probabilities, Json]:
    """The other classes keep their proportions."""
    old = float(thresholds.require("prior", "prevalence")[positive])
    if not 0 < old < 1:
        raise CalmixError(
            f"{option('prevalence')} needs the old prevalence of {quote(rows.classes[positive])}, and {old:.0%} of the "
            "run's held-out rows had that class. Fit it again on rows of every class."
        )
    is_event = np.arange(len(rows.classes)) == positive
    priors = (np.where(is_event, share, 1 - share) for share in (old, prevalence))
    summary = {"positive": rows.classes[positive], "old": old, "new": prevalence}
    return rows.with_probs(shift_prior(log(rows.probs), *priors)), summary


def _decision(rows: Any, positive: int, threshold: float) -> tuple[Array, Json]:
    """The positive class where its risk reaches the threshold, and elsewhere the likeliest of the others."""
    acted = reaches(rows.probs[:, positive], threshold)
    other = np.delete(rows.probs, positive, axis=1).argmax(axis=1)
    decision = np.array(rows.classes, dtype=object)[np.where(acted, positive, other + (other >= positive))]
    return decision, {"positive": rows.classes[positive], "threshold": threshold, "acted": rows.average(acted)}


def _abstain(thresholds: Thresholds, rows: Predictions, error_rate: float) -> tuple[Array, Json]:
    if (least := thresholds.abstention(error_rate)) is None:
        warn(
            f"No row can be answered at an error rate of {error_rate:g}: the run's held-out rows are too few, or "
            "too often wrong, to show that any confidence is that safe. Every row is marked to abstain."
        )
    assert isinstance(rows, TopLabels)
    abstain = rows.confidence < (np.inf if least is None else least)
    return abstain, {"error_rate": error_rate, "threshold": least, "answered": rows.average(~abstain)}


def _sets(
    thresholds: Thresholds, rows: Any, shifted: Any, level: float, per_class: bool
) -> tuple[dict[str, Array], Json]:
    """A class's own threshold holds at any prevalence, for the probabilities on which it was set."""
    threshold = thresholds.conformal_by_class(level, rows.classes) if per_class else thresholds.conformal(level)
    members = conformal_sets(rows.probs, rows.prediction, threshold)
    members[np.arange(len(rows)), shifted.prediction] = True
    sizes, names = members.sum(axis=1), np.array(rows.classes, dtype=object)
    _, examples, which = np.unique(np.packbits(members, axis=1), axis=0, return_index=True, return_inverse=True)
    sets = [json.dumps(list(names[members[row]]), ensure_ascii=False) for row in examples]
    summary = {"level": level, "size": finite(sizes.mean()), "per_class": per_class, "worst_class": None}
    if covered := thresholds.covered_by_class(threshold):
        summary |= worst_class(*covered, rows.classes)
    return {"set": np.array(sets, dtype=object)[which.ravel()], "set_size": sizes}, summary


def kept_columns(given: Input, keep: str | Sequence[str], written: dict[str, Array]) -> dict[str, Array]:
    kept, table = {}, given.table
    for wanted in [keep] if isinstance(keep, str) else keep:
        if table is None or table.unit == "image":
            raise CalmixError(f"{option('keep')} copies a table's columns, and these rows are not a table.")
        cells = table.as_given(name := table.resolve(wanted))
        if (name.lower() in ("label", "correct") and name == given.label and name.lower() in written) or np.array_equal(
            cells, written.get(name, ())
        ):
            continue  # it is written anyway
        if is_prediction_column(name) or name.lower() in written:
            raise CalmixError(f"The column {quote(name)} would be mistaken for part of the predictions. Rename it.")
        kept[name] = cells
    return kept

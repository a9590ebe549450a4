"""The keys "verdict" and "tolerances" in the JSON of an audit.

The verdict has a status and its text, followed by a list of findings: the problems that the audit
detected. Each finding gives its kind, its estimated size, and the rows that it concerns. Users'
programs rely on the keys, which docs/reports.md describes.
"""

from calmix._audit.findings import (
    Condition,
    Direction,
    Finding,
    Kind,
    LevelCondition,
    Quantity,
    Status,
)
from calmix._audit.skill import NoSkill, SkillFinding, TooGood
from calmix._audit.tolerances import Tolerances
from calmix._utils.files import Json, finite_or_none
from calmix.metrics._estimates import Interval
from calmix.report._json import estimate_json
from calmix.report._places import condition_ends
from calmix.report._worded_verdict import WordedFinding, WordedVerdict

# The key "direction" compares the predicted value with the observed one. Intervals that are too
# narrow predict a coverage that is too high.
_DIRECTION_NAMES = {
    Direction.TOO_HIGH: "too_high",
    Direction.TOO_LOW: "too_low",
    Direction.TOO_NARROW: "too_high",
    Direction.TOO_WIDE: "too_low",
    Direction.TOO_EXTREME: "too_extreme",
    Direction.TOO_MODERATE: "too_moderate",
    Direction.MIXED: "mixed",
}


def verdict_json(verdict: WordedVerdict) -> Json:
    """Convert an audit's verdict, with its findings."""
    content = verdict.to_dict()
    content["findings"] = [_finding_json(finding) for finding in verdict.findings]
    if verdict.status is Status.INCONCLUSIVE:
        content["rows_needed"] = verdict.rows_needed
    if verdict.baseline_outcome:
        content["baseline"] = verdict.baseline_outcome
    return content


def tolerances_json(tolerances: Tolerances, task: str) -> Json:
    """Convert the largest errors that the user accepts. A limit that is not in force is null."""
    if task == "regression":
        return {"gap": finite_or_none(tolerances.gap), "bias": finite_or_none(tolerances.bias)}
    return {"gap": finite_or_none(tolerances.gap), "factor": finite_or_none(tolerances.factor)}


def _finding_json(worded: WordedFinding) -> Json:
    """Convert one finding: its kind, its text, its estimated size, and the rows it concerns."""
    finding = worded.finding
    content = {"kind": finding.kind.value, "text": worded.text, "material": worded.is_material}
    content |= estimate_json(reported_value(finding))
    if isinstance(finding, Finding):  # a calibration error, and not a lack of skill
        content["direction"] = _DIRECTION_NAMES[finding.direction]
        content |= _place_json(finding)
    if worded.label is not None:
        content["label"] = worded.label
    return content


def reported_value(finding: Finding | SkillFinding) -> Interval:
    """Return the statistic that a finding gives as its "value", which depends on its kind."""
    match finding:
        case NoSkill():
            return finding.loss_reduction
        case TooGood():
            return finding.value
        case Finding(kind=Kind.CLASS_RATE):
            assert finding.observed_expected is not None
            return finding.observed_expected
        case Finding(kind=Kind.COVERAGE | Kind.SLOPE) | Finding(quantity=Quantity.ECE):
            return finding.comparison.observed  # the coverage, the slope or the ECE itself
    return finding.comparison.gap  # predicted minus observed


def _place_json(finding: Finding) -> Json:
    """Return the keys that locate an error in a range of predictions, or in a subgroup."""
    content: Json = {}
    if finding.subset:  # the size and the means of that range or subgroup
        content["rows"] = finding.subset.rows
        content["predicted"] = finite_or_none(finding.subset.predicted)
        content["observed"] = finite_or_none(finding.subset.observed)
    if finding.place.range:
        content["from"] = finding.place.range.low
        content["to"] = finding.place.range.high
    if finding.place.segment:  # a subgroup that is defined by conditions on features
        content["rule"] = [_condition_json(condition) for condition in finding.place.segment]
    return content


def _condition_json(condition: Condition) -> Json:
    """Convert a condition such as "sex is 'f'" (a category, or level) or "age is at least 60"."""
    if isinstance(condition, LevelCondition):
        return {"column": condition.column, "levels": [condition.level]}
    low, high = condition_ends(condition)
    return {"column": condition.column, "low": low, "high": high}

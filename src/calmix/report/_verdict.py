"""From the findings to one sentence on whether the model can be trusted, and one on what to do."""

from collections.abc import Iterable
from typing import NamedTuple

from calmix._core.errors import TOO_GOOD, Note, as_flag, plural
from calmix._core.files import Json
from calmix._core.predictions import Predictions
from calmix.report._auditor import Auditor
from calmix.report._findings import MISCALIBRATED, REVERSED, Finding, OpenQuestion, group_title
from calmix.report._result import make_verdict

_ORDER = "class_rate", "confidence", "bias", "coverage", "level", "group"
_NO_SKILL_ADVICE = "It does not tell one row from another, so don't rank or choose rows by it."
_REVERSED_ADVICE = (
    "Before anything else, check that the labels are coded as the model's were, and that each column of scores is "
    "named for its own class."
)


class Verdict(NamedTuple):
    status: str
    headline: str
    text: str
    advice: str
    findings: list[Finding]  # the gravest first, and any lack of skill last

    def with_doubts(self, notes: Iterable[Note]) -> "Verdict":
        """What the predictions cannot show: that the rows may have flattered the model."""
        doubts = [note.text.rpartition(" If ") for note in notes if note.kind == TOO_GOOD]
        advice = f"Apart from that, {self.advice[:1].lower()}{self.advice[1:]}" if doubts else self.advice
        return self._replace(
            headline=" ".join([self.headline, *(fact for fact, _, _ in doubts)]),
            advice=" ".join([*(f"If {rest}" for _, _, rest in doubts), advice]),
        )

    def to_dict(self) -> Json:
        return make_verdict(*self[:4]) | {"findings": [finding.to_dict() for finding in self.findings]}


def judge(auditor: Auditor[Predictions], summary: Json, bins: int, labels: int) -> Verdict:
    """`labels` is 0, or the number of audits that make one verdict on several labels."""
    (faults, questions), (_, limits) = auditor.check(summary, bins, 1 / max(1, labels)), auditor.tolerances()
    faults.sort(key=lambda fault: fault.sort_key, reverse=True)
    if faults:
        status, headline, text, advice = _with_faults(faults, questions, summary, limits, labels)
    elif questions:
        status, headline = "inconclusive", "No fault found, though these rows are too few to rule one out."
        text = f"{auditor.averages(summary)} {_could_hide(questions, summary)}"
        advice = "Nothing here speaks against the model. Where an error of that size matters, check it on more rows."
    else:
        status, headline = "calibrated", "The model is well calibrated."
        places = f"overall{', in each group,' if auditor.rows.group else ''} and on average along its predictions"
        text = f"{auditor.averages(summary)} The rows rule out {limits}, {places}."
        advice = "Its confidence can be taken at face value on rows like these."
    if not (no_skill := auditor.check_skill()):
        return Verdict(status, headline, text, advice, faults)
    if no_skill.claim == REVERSED:
        headline = f"{no_skill.headline()} Taken as they are, {headline[0].lower()}{headline[1:]}"
        return Verdict(status, headline, text, _REVERSED_ADVICE, [*faults, no_skill])
    but = f"The model is calibrated, but {no_skill.claim}."
    headline = but if status == "calibrated" else _and_also(headline, no_skill, faults)
    return Verdict(
        status, headline, text, f"{advice} {_NO_SKILL_ADVICE}" if faults else _NO_SKILL_ADVICE, [*faults, no_skill]
    )


def further_findings(verdict: Json) -> list[Json]:
    """Those that the verdict does not open with."""
    return verdict["findings"][verdict["status"] not in ("calibrated", "inconclusive") :]


def _and_also(headline: str, finding: Finding, faults: list[Finding]) -> str:
    subject = "The model" if not faults else "Overall it" if faults[0].group else "It"
    return f"{headline} {finding.headline(subject)}"


def _with_faults(
    faults: list[Finding], questions: list[OpenQuestion], summary: Json, limits: str, labels: int
) -> tuple[str, str, str, str]:
    first = faults[0]
    leading = next((one for one in faults if one.status != MISCALIBRATED and one.material == first.material), first)
    headline = first.headline() if leading is first else _and_also(first.headline(), leading, faults)
    text, groups = first.detail, [one.group for one in faults if one.group and one.material]
    if groups and groups != [first.group]:
        how = "materially off" if all(one.group for one in faults) else "further off than elsewhere"
        text += f" It is {how} in {plural(len(groups), 'group')}: {', '.join(map(group_title, groups))}."
    if first.material:
        return leading.status, headline, text, _remedy([one for one in faults if one.material], summary, labels)
    if questions:
        text += f" That is within the tolerances. {_could_hide(questions, summary)}"
        return leading.status, headline, text, "Where an error of that size matters, check it on more rows."
    text += f" The rows rule out {limits}."
    if all(one.slight for one in faults):
        return leading.status, headline, text, "That is small enough to ignore for most uses."
    return leading.status, headline, text, f"That is no material error. {_remedy(faults, summary, labels)}"


def _remedy(faults: list[Finding], summary: Json, labels: int) -> str:
    remedies = []
    if any(one.correctable for one in faults) and (faults[0].correctable or summary["task"] == "classification"):
        if "uncalibrated" in summary:
            remedies.append("Calibration did not remove this. Calibrate on more rows, or on rows more like these.")
        else:
            command = f"calmix calibrate {as_flag('multilabel', True)}" if labels else "calmix calibrate"
            remedies.append(f"Correct it with `{command}`, using rows that the model did not train on.")
    if any(one.group for one in faults):
        remedies.append("One calibrator for all rows cannot correct a group: calibrate each apart, or retrain.")
    if any(one.kind == "bias" for one in faults):
        remedies.append("Calibration leaves the predictions as they are, so correct the bias or retrain the model.")
    return " ".join(remedies) or "Trust its intervals on average at most: one scale for all rows cannot correct this."


def _could_hide(questions: list[OpenQuestion], summary: Json) -> str:
    widest = {question.kind: question.text for question in sorted(questions, key=lambda question: question.reach)}
    simple = not (summary["weighted"] or summary["clusters"])
    rows = plural(round(summary["effective_rows"]), "row" if simple else "effective row")
    return f"What could still hide in {rows}: {'; '.join(widest[kind] for kind in sorted(widest, key=_ORDER.index))}."

"""From the findings to one sentence on whether the model can be trusted, and one on what to do."""

from calmix._errors import plural
from calmix._folders import Json
from calmix._predictions import Gaussians, Predictions
from calmix.report._class_checks import check_classes
from calmix.report._findings import BIAS, FACTOR, GAP, MISCALIBRATED, Doubt, Finding, group_title, percent
from calmix.report._regression_checks import check_regression, coverage_tolerance, intervals_title
from calmix.report._result import make_verdict
from calmix.report._risk import tally
from calmix.report._skill import check_skill

_ORDER = "class_rate", "confidence", "bias", "coverage", "level", "group"
_NO_SKILL_ADVICE = "It does not tell one row from another, so don't rank or choose rows by it."


def tolerances(rows: Predictions) -> Json:
    if not isinstance(rows, Gaussians):
        return {"gap": GAP, "factor": FACTOR}
    return {"gap": coverage_tolerance(rows), "bias": None if rows.implied else BIAS}


def tolerance_words(summary: Json) -> str:
    gap = f"a gap of {100 * summary['tolerances']['gap']:g} points"
    if summary["task"] == "classification":
        return f"{gap}, or a factor of {FACTOR:g} in a class's count or in the mistakes"
    return f"{gap} in coverage" + f", or a bias of {BIAS:g} predicted stds" * bool(summary["tolerances"]["bias"])


def judge(rows: Predictions, summary: Json, bins: int, share: float) -> tuple[Json, list[Finding]]:
    """The verdict, and the faults behind it, gravest first."""
    faults, doubts = (
        check_regression(rows, bins) if isinstance(rows, Gaussians) else check_classes(rows, summary, share)
    )
    faults.sort(key=lambda fault: fault.gravity, reverse=True)
    if faults:
        status, headline, text, advice = _with_faults(faults, doubts, summary)
    elif doubts:
        status, headline = "inconclusive", "No fault found, though these rows are too few to rule one out."
        text = f"{_averages(rows, summary)} {_could_hide(doubts, summary)}"
        advice = "Nothing here speaks against the model. Where an error of that size matters, check it on more rows."
    else:
        status, headline = "calibrated", "The model is well calibrated."
        places = f"overall{', in each group,' if rows.group else ''} and on average along its predictions"
        text = f"{_averages(rows, summary)} The rows rule out {tolerance_words(summary)}, {places}."
        advice = "Its confidence can be taken at face value on rows like these."
    if no_skill := check_skill(rows):
        if status == "calibrated":
            headline = no_skill.headline.replace("The model is", "The model is calibrated, but")
        else:
            headline = _and_also(headline, no_skill, faults)
        advice = f"{advice} {_NO_SKILL_ADVICE}" if faults else _NO_SKILL_ADVICE
    findings = [finding.to_dict() for finding in (*faults, *filter(None, [no_skill]))]
    return make_verdict(status, headline, text, advice) | {"findings": findings}, faults


def further_findings(verdict: Json) -> list[Json]:
    """Those that the verdict does not open with."""
    return verdict["findings"][verdict["status"] not in ("calibrated", "inconclusive") :]


def _and_also(headline: str, finding: Finding, faults: list[Finding]) -> str:
    subject = "The model" if not faults else "Overall it" if faults[0].group else "It"
    return f"{headline} {finding.headline.replace('The model', subject, 1)}"


def _with_faults(faults: list[Finding], doubts: list[Doubt], summary: Json) -> tuple[str, str, str, str]:
    first = faults[0]
    leading = next((one for one in faults if one.status != MISCALIBRATED and one.material == first.material), first)
    headline = first.headline if leading is first else _and_also(first.headline, leading, faults)
    text, groups = first.detail, [one.group for one in faults if one.group and one.material]
    if groups and groups != [first.group]:
        how = "materially off" if all(one.group for one in faults) else "further off than elsewhere"
        text += f" It is {how} in {plural(len(groups), 'group')}: {', '.join(map(group_title, groups))}."
    if first.material:
        return leading.status, headline, text, _remedy([one for one in faults if one.material], summary)
    if doubts:
        text += f" That is within the tolerances. {_could_hide(doubts, summary)}"
        return leading.status, headline, text, "Where an error of that size matters, check it on more rows."
    text += f" The rows rule out {tolerance_words(summary)}."
    if all(one.slight for one in faults):
        return leading.status, headline, text, "That is small enough to ignore for most uses."
    return leading.status, headline, text, f"That is no material error. {_remedy(faults, summary)}"


def _remedy(faults: list[Finding], summary: Json) -> str:
    remedies = []
    if any(one.correctable for one in faults) and (faults[0].correctable or summary["task"] == "classification"):
        if "uncalibrated" in summary:
            remedies.append("Calibration did not remove this. Calibrate on more rows, or on rows more like these.")
        else:
            remedies.append("Correct it with `calmix calibrate`, using rows that the model did not train on.")
    if any(one.group for one in faults):
        remedies.append("One calibrator for all rows cannot correct a group: calibrate each apart, or retrain.")
    if any(one.kind == "bias" for one in faults):
        remedies.append("Calibration leaves the predictions as they are, so correct the bias or retrain the model.")
    return " ".join(remedies) or "Trust its intervals on average at most: one scale for all rows cannot correct this."


def _averages(rows: Predictions, summary: Json) -> str:
    if isinstance(rows, Gaussians):
        return f"Its {intervals_title(rows)} hold {percent(rows.average(rows.inside()))} of the true values."
    if len(rows.classes) == 2 and (risk := summary.get("risk")):
        return tally(risk)
    sure, right = rows.average(rows.confidence), summary["metrics"]["accuracy"]["value"]
    return f"On average it is {percent(sure)} sure, and it is right {percent(right)} of the time."


def _could_hide(doubts: list[Doubt], summary: Json) -> str:
    widest = {doubt.kind: doubt.text for doubt in sorted(doubts, key=lambda doubt: doubt.reach)}
    simple = not (summary["weighted"] or summary["clusters"])
    rows = plural(round(summary["effective_rows"]), "row" if simple else "effective row")
    return f"What could still hide in {rows}: {'; '.join(widest[kind] for kind in sorted(widest, key=_ORDER.index))}."

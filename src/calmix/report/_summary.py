"""From predictions to the figures and the verdict that a report holds."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from calmix._core.errors import plural, suppress_warnings
from calmix._core.files import Json
from calmix._core.predictions import Answers, Gaussians, Predictions, Probabilities, TopLabels
from calmix.calibrators._thresholds import Thresholds
from calmix.metrics._binned import check_bins
from calmix.metrics._risk import certain_rows_note
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.report._auditor import Auditor
from calmix.report._baseline import compare_with, on_same_rows
from calmix.report._classification import AnswersAuditor, BriefAuditor, ProbabilitiesAuditor, TopLabelsAuditor
from calmix.report._format import measure
from calmix.report._groups import check_groups, measure_groups
from calmix.report._regression import GaussiansAuditor
from calmix.report._review import Review
from calmix.report._risk import as_thresholds
from calmix.report._sections import Sections
from calmix.report._verdict import Verdict, judge

AUDITORS: dict[type[Predictions], Callable[[Any], Auditor[Predictions]]] = {
    Probabilities: ProbabilitiesAuditor,
    TopLabels: TopLabelsAuditor,
    Answers: AnswersAuditor,
    Gaussians: GaussiansAuditor,
}


def auditor(rows: Predictions) -> Auditor[Predictions]:
    return AUDITORS[type(rows)](rows)


class Audit(NamedTuple):
    """What is to be audited."""

    predictions: Predictions
    sections: Sections
    uncalibrated: Predictions | None = None
    baseline: Predictions | None = None
    thresholds: Thresholds | None = None  # for abstaining and for sets; by default, from these rows
    risk_thresholds: Any = None
    bins: int = 15


class Audited(NamedTuple):
    summary: Json
    verdict: Verdict
    models: dict[str, Any]  # the predictions to draw, by title


def summarise(audit: Audit, labels: int = 0, brief: bool = False) -> Audited:
    """`labels` is the number of audits that make one verdict, if this is one of several."""
    predictions, sections, before, baseline, thresholds, cuts, bins = audit
    check_bins(bins)
    rows, cuts = predictions.labelled(), as_thresholds(cuts, predictions)
    before = before and before.labelled()
    if rows.group:
        check_groups(rows.group)
    own: Any = BriefAuditor(cast(Probabilities, rows)) if brief else auditor(rows)
    without = BriefAuditor.left_out if brief else ()
    models = {"": rows} if before is None else {"After calibration": rows, "Before": before}
    if baseline is not None:
        baseline = on_same_rows(baseline, predictions, own)
        with suppress_warnings():
            models = {"The model": rows, "The baseline": (baseline := baseline.labelled())}
    summary: Json = {"task": rows.task, "rows": len(rows), "effective_rows": rows.effective_rows()}
    summary["weighted"] = rows.weight is not None
    summary["clusters"] = None if rows.cluster is None else len(np.unique(rows.cluster))
    summary |= {"metrics": measure(rows, bins, without)}
    summary |= {"uncalibrated": measure(before, bins, without)} if before else {}
    summary |= own.figures(before, bins, cuts) | {"tolerances": own.tolerances()[0]}
    summary["verdict"] = (verdict := judge(own, summary, bins, labels).with_doubts(sections.notes)).to_dict()
    if rows.group:
        summary["groups"] = measure_groups(
            own, rows.group, bins, {one.group for one in verdict.findings if one.material}
        )
    if baseline is not None:
        summary["baseline"] = compare_with(baseline, rows, sections.baseline, bins, cuts)
    with suppress_warnings():
        summary |= own.decisions(thresholds or Thresholds.fit(rows, by_class=False))
    summary |= {
        "review": Review().add(rows).to_dict(),
        "notes": [note.text for note in sections.notes] + own_notes(summary),
    }
    return Audited(summary | {"description": sections.description} | sections.extra, verdict, models)


def own_notes(summary: Json) -> list[str]:
    """Those that were no warnings."""
    notes, risk = [], summary.get("risk", {})
    if zeros := summary.get("zero_probability_rows"):
        notes.append(
            f"The true class has a probability of exactly 0 in {plural(zeros, 'row')}, which makes NLL "
            f"infinite. The NLL shown puts {ZERO_STAND_IN:g} in place of those zeros."
        )
    if risk.get("certain_rows") and risk["calibration_intercept"]:
        notes.append(certain_rows_note(risk["certain_rows"], risk["certain_and_wrong"]))
    return notes


def tolerance_words(audited: Audited) -> str:
    return auditor(next(iter(audited.models.values()))).tolerances()[1]

"""The report on several labels a row: an audit of each as a binary risk, and one verdict on them all."""

from dataclasses import replace
from functools import partial
from typing import Any

from calmix._errors import CalmixError, as_flag, plural, quote, quote_all, suppress_warnings, warn
from calmix._folders import Json
from calmix._predictions import MultiLabel
from calmix._tables.labels import align_labels
from calmix.report._report import Report, gravity
from calmix.report._result import make_verdict
from calmix.report._sections import Sections
from calmix.report._verdict import further_findings, tolerance_words

_PLOTTED = 12
_CLEAR = "calibrated", "inconclusive"


class LabelsReport(Report):
    """The labels share the verdict's rate of false alarms, and are listed worst first."""

    def __init__(
        self,
        predictions: MultiLabel,
        *,
        bins: int = 15,
        uncalibrated: MultiLabel | None = None,
        sections: Sections,
        baseline: MultiLabel | None = None,
        risk_thresholds: Any = None,
    ) -> None:
        if predictions.y is None:
            raise CalmixError("The predictions have no labels. Add a column label_<name> for each, or pass y.")
        names, rows = predictions.classes, predictions.labelled()
        if not (known := (rows.y >= 0).sum(axis=0)).all():
            raise CalmixError(f"No row says whether {quote(names[known.argmin()])} applies. Leave that label out.")
        if unknown := int(rows.y.size - known.sum()):
            warn(f"Left out {plural(unknown, 'cell')} in which a label is not known.")
        if baseline is not None:
            baseline = align_labels(baseline, names)
            baseline = (
                baseline
                if baseline.y is not None or len(baseline) != len(predictions)
                else replace(baseline, y=predictions.y)
            )
        self._sections, self._risks, reports = sections, dict[str, dict[str, Any]](), {}
        for k, name in enumerate(names):
            with suppress_warnings():
                before = uncalibrated.label(k).labelled() if uncalibrated else None
                other: Any = baseline.label(k) if baseline else None
                reports[name] = Report(
                    own := predictions.label(k),
                    bins=bins,
                    uncalibrated=before,
                    sections=Sections(baseline=sections.baseline),
                    baseline=other,
                    risk_thresholds=risk_thresholds,
                    share=1 / len(names),
                )
                self._risks[name] = (
                    {"After calibration": own.labelled(), "Before": before} if before else {"": own.labelled()}
                )
        labels = [{"label": name} | report.to_dict() for name, report in reports.items()]
        labels.sort(key=lambda one: (gravity(reports[one["label"]]), _doubt(one)), reverse=True)
        summary = {
            "task": rows.task,
            "rows": len(rows),
            "classes": names,
            "verdict": _verdict(labels),
            "labels": labels,
        }
        summary |= {"metrics": {one["label"]: one["metrics"] for one in labels}, "notes": list(sections.notes)}
        self._summary = summary | {"description": sections.description} | sections.extra

    def _render(self) -> str:
        from calmix.plots._risk import draw_smooth  # matplotlib takes a second to import
        from calmix.report._html import fill_template, svg

        labels, figures = self._summary["labels"], {}
        for name in (one["label"] for one in labels[:_PLOTTED]):
            risks = {key: rows.events(1) for key, rows in self._risks[name].items()}
            figures[name] = svg(f"Calibration curve of {name}", partial(draw_smooth, models=risks))
        return fill_template(
            "labels.html",
            self._sections.title,
            f"{self._summary['rows']:,} {self._sections.rows_are}, {plural(len(labels), 'label')}",
            figures,
            report=self._summary,
            further=further_findings(self._summary["verdict"]),
            tolerances=tolerance_words(labels[0]),
            outcome=outcome,
        )


def _doubt(label: Json) -> tuple[bool, float]:
    return label["verdict"]["status"] != "calibrated", label["risk"]["ici"]["high"]


def outcome(label: Json) -> str:
    """In a few words."""
    verdict = label["verdict"]
    words = {"calibrated": "well calibrated", "inconclusive": "too few rows to tell"}.get(verdict["status"])
    words = words or ("material fault" if verdict["findings"][0]["material"] else "fault within the tolerances")
    return words + "; no skill" * any(one["kind"] == "no_skill" for one in verdict["findings"])


def _verdict(labels: list[Json]) -> Json:
    findings = [
        finding | {"label": one["label"], "text": _about(one["label"], finding["text"])}
        for one in labels
        for finding in one["verdict"]["findings"]
    ]
    findings.sort(key=lambda one: (not one["material"], one["kind"] == "no_skill"))
    worst, of_all = labels[0]["verdict"], f"of the {plural(len(labels), 'label')}"
    faulty = [one["label"] for one in labels if one["verdict"]["status"] not in _CLEAR]
    unsure = sum(one["verdict"]["status"] == "inconclusive" for one in labels)
    headline, text, advice = worst["headline"], worst["text"], worst["advice"]
    if faulty:
        headline = _about(faulty[0], headline)
        text += f" Faults were found in {len(faulty):,} {of_all}: {quote_all(faulty, None)}."
        text += f" In {unsure:,} more, the rows are too few to rule one out." * bool(unsure)
        if unsure and not findings[0]["material"]:
            advice = "Where an error of that size matters, check it on more rows."
    elif unsure:
        headline = f"No fault found, though for {unsure:,} {of_all} these rows are too few to rule one out."
        text = _about(labels[0]["label"], text)
    else:
        headline, text = "Every label is well calibrated.", f"For each, the rows rule out {tolerance_words(labels[0])}."
        advice = "Its risks can be taken at face value on rows like these."
    if blind := [one["label"] for one in findings if one["kind"] == "no_skill"]:
        headline += f" It is no better than the base rate for {plural(len(blind), 'label')}." * (blind != faulty[:1])
    advice = advice.replace("`calmix calibrate`", f"`calmix calibrate {as_flag('multilabel', True)}`")
    return make_verdict(worst["status"], headline, text, advice) | {"findings": findings}


def _about(label: str, sentence: str) -> str:
    if quote(label) in sentence.partition(". ")[0]:
        return sentence
    return f"For {quote(label)}, {sentence[0].lower()}{sentence[1:]}"

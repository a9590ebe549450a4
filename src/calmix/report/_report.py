"""From predictions to a `Report`."""

from typing import Any

import numpy as np

from calmix._errors import plural, suppress_warnings
from calmix._folders import Json
from calmix._predictions import Gaussians, Predictions, Probabilities, TopLabels, effective_rows
from calmix.calibrators._thresholds import Thresholds
from calmix.metrics._binned import check_bins
from calmix.metrics._decomposition import decompose_classes
from calmix.metrics._noise import floor_of
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.report._baseline import compare_with, on_same_rows
from calmix.report._decisions import abstention, conformal, review
from calmix.report._format import measure
from calmix.report._groups import check_groups, measure_groups
from calmix.report._regression_checks import measure_intervals
from calmix.report._result import Result
from calmix.report._risk import as_thresholds, measure_risk
from calmix.report._sections import Sections
from calmix.report._verdict import further_findings, judge, tolerances

_MAX_DECOMPOSED_CELLS = 10_000_000  # the decomposition sorts every class's probabilities


class Report(Result):
    """The result of `calmix.audit`, and a run's `report`. Print it for the verdict; a notebook shows the whole page."""

    def __init__(
        self,
        predictions: Predictions,
        *,
        bins: int = 15,
        uncalibrated: Predictions | None = None,
        thresholds: Thresholds | None = None,
        sections: Sections | None = None,
        baseline: Predictions | None = None,
        risk_thresholds: Any = None,
        share: float = 1.0,
    ) -> None:
        check_bins(bins)
        rows, cuts = predictions.labelled(), as_thresholds(risk_thresholds, predictions)
        if rows.group:
            check_groups(rows.group)
        self._sections, self._bins, self._own_thresholds = sections or Sections(), bins, thresholds is None
        self._rows = {"": rows} if uncalibrated is None else {"After calibration": rows, "Before": uncalibrated}
        if baseline is not None:
            baseline = on_same_rows(baseline, predictions)
            with suppress_warnings():
                self._rows = {"The model": rows, "The baseline": baseline.labelled()}
        summary: Json = {"task": rows.task, "rows": len(rows), "effective_rows": effective_rows(rows)}
        summary |= {
            "weighted": rows.weight is not None,
            "clusters": None if rows.cluster is None else len(np.unique(rows.cluster)),
        }
        summary |= _measure(rows, uncalibrated, bins, cuts)
        summary["tolerances"] = tolerances(rows)
        summary["verdict"], faults = judge(rows, summary, bins, share)
        self._gravity = max((fault.gravity for fault in faults), default=(False, -1.0))
        if rows.group:
            summary["groups"] = measure_groups(rows, bins, {fault.group for fault in faults if fault.material})
        if baseline is not None:
            summary["baseline"] = compare_with(self._rows["The baseline"], rows, self._sections.baseline, bins, cuts)
        thresholds, notes = thresholds or Thresholds.fit(rows, by_class=False), list(self._sections.notes)
        if isinstance(rows, TopLabels):
            summary["abstain"] = abstention(thresholds, rows.events())
        if isinstance(rows, Probabilities | Gaussians):
            summary["conformal"] = conformal(thresholds, rows)
        if zeros := summary.get("zero_probability_rows"):
            notes.append(
                f"The true class has a probability of exactly 0 in {plural(zeros, 'row')}, which makes NLL "
                f"infinite. The NLL shown puts {ZERO_STAND_IN:g} in place of those zeros."
            )
        summary |= {"review": review(rows), "notes": notes, "description": self._sections.description}
        self._summary = summary | self._sections.extra

    @property
    def metrics(self) -> Json:
        """Each metric's `value`, `low` and `high`, by name; None where the predictions do not define it."""
        return self.to_dict()["metrics"]

    def __repr__(self) -> str:
        further = [finding["text"] for finding in further_findings(self._summary["verdict"])]
        compared = [self._summary["baseline"]["text"]] if "baseline" in self._summary else []
        return "\n".join([super().__repr__(), *further, *compared])

    def _render(self) -> str:
        from calmix.report._page import render  # matplotlib takes a second to import

        return render(self._summary, self._rows, self._sections, self._bins, self._own_thresholds)


def gravity(report: Report) -> tuple[bool, float]:
    """Of its gravest fault."""
    return vars(report)["_gravity"]


def _measure(rows: Predictions, uncalibrated: Predictions | None, bins: int, cuts: list[float]) -> Json:
    summary: Json = {"metrics": measure(rows, bins)}
    if uncalibrated is not None:
        summary["uncalibrated"] = measure(uncalibrated, bins)
    if isinstance(rows, Gaussians) and rows.low is not None:
        summary["intervals"] = measure_intervals(rows)
    if isinstance(rows, TopLabels):
        summary |= {"classes": rows.classes, "bins": bins, "noise_floor": floor_of(rows.events(), bins)._asdict()}
    if isinstance(rows, Probabilities):
        summary["zero_probability_rows"] = int((rows.true_probability == 0).sum())
        small = rows.probs.size <= _MAX_DECOMPOSED_CELLS
        summary["brier_decomposition"] = decompose_classes(rows)._asdict() if small else None
        if rows.positive is not None:
            summary["risk"] = measure_risk(rows, cuts)
            if isinstance(uncalibrated, Probabilities):
                summary["uncalibrated_risk"] = measure_risk(uncalibrated, ())
    return summary

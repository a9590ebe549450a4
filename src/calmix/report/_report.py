"""From predictions to a `Report`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calmix._arrays import ArrayLike
from calmix._errors import CalmixError, collect_warnings, plural, quote, suppress_warnings
from calmix._folders import Json
from calmix._predictions import Gaussians, Predictions, Probabilities, TopLabels, effective_rows
from calmix._tables.arrays import ANSWERS, form_of, from_arrays
from calmix._tables.predictions import read_baseline, read_predictions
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
        summary["verdict"], faults = judge(rows, summary, bins)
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


def audit(
    y: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    correct: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    level: float | None = None,
    groups: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: object = None,
    thresholds: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    bins: int = 15,
    sample_weight: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Report:
    """Judge a model's confidence on rows that it did not train on.

    Args:
        y: The truth, (n,): class ids, class names or numbers. It is not needed with `correct`.
        probs: Probabilities (n, K), or (n,) for class 1. A data frame's columns are matched to the classes by name.
        logits: Logits of the same shape, in place of `probs`.
        prediction: The predicted classes, (n,), in place of `probs`.
        confidence: Each predicted class's probability, (n,).
        correct: Whether each answer was right, (n,), in place of `y` and `prediction`.
        mean: A regression's predicted means, (n,).
        std: Its predicted standard deviations, (n,).
        low: The lower ends of a regression's intervals, (n,). With `high`, they may stand in for `mean` and `std`.
        high: Their upper ends, (n,).
        level: The share of the targets that the intervals should hold. Without `low` and `high`, the normal's are
            judged.
        groups: Any labels, (n,), or a data frame or dict of such columns. Each group is judged too.
        classes: The names of the K columns, which `y` may then hold.
        positive: The name of the class whose risk is judged. By default it is the one that a lone column scores, or
            the rarer of two.
        thresholds: Risks at which to give the confusion counts and the net benefit.
        baseline: Another model's predictions for the same rows, in the same form: an array, or a pair such as
            `(mean, std)` or `(correct, confidence)`. The report gains the paired differences.
        bins: How many bins to use.
        sample_weight: Sampling weights, (n,). Their scale means nothing.
        clusters: Any labels, (n,). Rows that share one are not independent.

    >>> audit([1] * 100 + [0] * 900, [0.3] * 1000).verdict["findings"][0]["kind"]
    'class_rate'
    """
    arguments = dict(locals())
    with collect_warnings() as notes:
        rows, other = from_arrays(arguments), None if baseline is None else _baseline(arguments)
        return Report(rows, bins=bins, sections=Sections(notes=notes), baseline=other, risk_thresholds=thresholds)


def _baseline(arguments: Mapping[str, Any]) -> Predictions:
    form, given = form_of(arguments), arguments["baseline"]
    if len(form) == 1 or (form == ANSWERS and np.ndim(given) == 1):
        form, given = form[-1:], [given]
    if not isinstance(given, tuple | list) or len(given) != len(form):
        raise CalmixError(f"baseline must be a pair of arrays, like the predictions: ({', '.join(form)}).")
    try:
        return from_arrays(
            {**arguments} | dict.fromkeys(("groups", "low", "high", "level")) | dict(zip(form, given, strict=True))
        )
    except CalmixError as error:
        raise CalmixError(f"In the baseline: {error}") from None


def audit_file(path: Path, bins: int, arguments: Mapping[str, Any]) -> Report:
    other = arguments["baseline"]
    with collect_warnings() as notes:
        rows = read_predictions(path, arguments)
        rows = replace(rows, logits=None) if isinstance(rows, Probabilities) else rows  # lets go of their memory
        sections = Sections(title=f"Audit of {quote(path.name)}", notes=notes, baseline=other.name if other else "")
        baseline = other and read_baseline(other, arguments, rows)
        return Report(rows, bins=bins, sections=sections, baseline=baseline, risk_thresholds=arguments["threshold"])

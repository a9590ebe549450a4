"""From predictions to a `Report`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calmix._arrays import ArrayLike
from calmix._errors import collect_warnings, plural, quote, quote_all
from calmix._folders import Json
from calmix._predictions import Gaussians, Predictions, Probabilities, effective_rows
from calmix._tables.arrays import from_arrays
from calmix._tables.predictions import read_predictions
from calmix.calibrators._thresholds import Thresholds
from calmix.metrics._binned import check_bins
from calmix.metrics._decomposition import decompose_classes
from calmix.metrics._noise import floor_of
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.report._decisions import abstention, conformal, review
from calmix.report._format import measure
from calmix.report._groups import compare_groups
from calmix.report._result import Result
from calmix.report._sections import Sections
from calmix.report._verdict import judge_classes, judge_spread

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
    ) -> None:
        check_bins(bins)
        rows = predictions.labelled()
        self._sections, self._bins, self._own_thresholds = sections or Sections(), bins, thresholds is None
        self._rows = {"": rows} if uncalibrated is None else {"After calibration": rows, "Before": uncalibrated}
        summary: Json = {"task": rows.task, "rows": len(rows), "effective_rows": effective_rows(rows)}
        summary |= {
            "weighted": rows.weight is not None,
            "clusters": None if rows.cluster is None else len(np.unique(rows.cluster)),
        }
        summary["metrics"] = measure(rows, bins)
        if uncalibrated is not None:
            summary["uncalibrated"] = measure(uncalibrated, bins)
        thresholds, notes = thresholds or Thresholds.fit(rows), []
        if isinstance(rows, Gaussians):
            summary["verdict"] = judge_spread(rows, summary, bins)
        else:
            summary |= {"classes": rows.classes, "bins": bins, "noise_floor": floor_of(rows.events(), bins)._asdict()}
            summary |= {"verdict": judge_classes(rows, summary), "abstain": abstention(thresholds, rows.events())}
        if isinstance(rows, Probabilities):
            summary["zero_probability_rows"] = zeros = int((rows.true_probability == 0).sum())
            small = rows.probs.size <= _MAX_DECOMPOSED_CELLS
            summary["brier_decomposition"] = decompose_classes(rows)._asdict() if small else None
            if zeros:
                notes.append(
                    f"The true class has a probability of exactly 0 in {plural(zeros, 'row')}, which makes NLL "
                    f"infinite. The NLL shown puts {ZERO_STAND_IN:g} in place of those zeros."
                )
        if isinstance(rows, Probabilities | Gaussians):
            summary["conformal"] = conformal(thresholds, rows)
        summary["review"] = review(rows)
        if rows.group is not None:
            summary["groups"] = compare_groups(rows, rows.group, bins)
            if worse := [group["group"] for group in summary["groups"] if group["served_worse"]]:
                summary["verdict"]["text"] += f" It serves this group worse than the rest: {quote_all(worse)}."
        summary |= {"notes": [*self._sections.notes, *notes], "description": self._sections.description}
        self._summary = summary | self._sections.extra

    @property
    def metrics(self) -> Json:
        """Each metric's `value`, `low` and `high`, by name; None where the predictions do not define it."""
        return self.to_dict()["metrics"]

    def _render(self) -> str:
        from calmix.report._page import render  # matplotlib takes a second to import

        return render(self._summary, self._rows, self._sections, self._bins, self._own_thresholds)


def audit(
    y: ArrayLike,
    probs: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    bins: int = 15,
    sample_weight: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Report:
    """Judge a model's confidence on rows that it did not train on.

    Args:
        y: The truth, (n,): class ids, class names or numbers.
        probs: Probabilities (n, K), or (n,) for class 1.
        logits: Logits of the same shape, in place of `probs`.
        prediction: The predicted classes, (n,), in place of `probs`.
        confidence: Each predicted class's probability, (n,).
        mean: A regression's predicted means, (n,).
        std: Its predicted standard deviations, (n,).
        groups: Any labels, (n,), by which the report breaks its results down.
        classes: The names of the K columns, which `y` may then hold.
        bins: How many bins to use.
        sample_weight: Sampling weights, (n,). Their scale means nothing.
        clusters: Any labels, (n,). Rows that share one are not independent.

    >>> audit([1] * 60 + [0] * 40, [0.95] * 100).verdict["headline"]
    'The model is overconfident, by 35.0 points.'
    """
    arrays = {"probs": probs, "logits": logits, "prediction": prediction, "confidence": confidence, "mean": mean}
    return Report(from_arrays(y, groups, classes, sample_weight, clusters, std=std, **arrays), bins=bins)


def audit_file(path: Path, bins: int, arguments: Mapping[str, Any]) -> Report:
    with collect_warnings() as notes:
        rows = read_predictions(path, arguments)
        rows = replace(rows, logits=None) if isinstance(rows, Probabilities) else rows  # lets go of their memory
        return Report(rows, bins=bins, sections=Sections(title=f"Audit of {quote(path.name)}", notes=notes))

"""From predictions to a `Report`."""

from dataclasses import replace
from typing import Any

from calmix._arrays import ArrayLike
from calmix._errors import plural, quote_all
from calmix._tables.arrays import from_arrays
from calmix._tables.forms import Predictions
from calmix.calibrators._guards import Guards
from calmix.metrics._binned import check_bins
from calmix.metrics._decomposition import decompose_classes
from calmix.metrics._noise import floor_of
from calmix.metrics._rows import Classified, Events, Gaussians
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.report._context import Context
from calmix.report._decisions import abstention, conformal, review
from calmix.report._findings import Findings
from calmix.report._groups import compare_groups
from calmix.report._measures import AnyRows, Json, measure, top_label
from calmix.report._verdict import judge_classes, judge_spread

_MAX_DECOMPOSED_CELLS = 10_000_000  # the decomposition sorts every class's probabilities


class Report(Findings):
    """The result of `calmix.audit`. Print it for the verdict; in a notebook it shows as the whole page."""

    def __init__(
        self,
        predictions: Predictions,
        *,
        bins: int = 15,
        uncalibrated: Predictions | None = None,
        guards: Guards | None = None,
        context: Context | None = None,
    ) -> None:
        check_bins(bins)
        predictions = predictions.labelled().as_probabilities()
        self._context, self._bins, self._own_guards = context or Context(), bins, guards is None
        rows = predictions.rows()
        summary: Json = {"task": predictions.task, "rows": len(rows), "metrics": measure(rows, bins)}
        self._classes: list[str] = getattr(predictions, "classes", [])
        self._rows: dict[str, AnyRows] = {"": rows}
        if uncalibrated is not None:
            before = uncalibrated.labelled().rows()
            self._rows = {"After calibration": rows, "Before": before}
            summary["uncalibrated"] = measure(before, bins)
        guards, notes, repaired = guards or Guards.fit(rows), [], uncalibrated is not None
        if isinstance(rows, Gaussians):
            summary["verdict"] = judge_spread(rows, summary["metrics"], repaired)
        else:
            floor = floor_of(top_label(rows), bins)
            summary["verdict"] = judge_classes(rows, summary["metrics"], floor.p_value, bins, repaired)
            summary |= {"classes": self._classes, "bins": bins, "noise_floor": floor._asdict()}
            summary["abstain"] = abstention(guards, top_label(rows))
        if isinstance(rows, Classified):
            summary |= _of_all_classes(rows)
            if zeros := summary["zero_probability_rows"]:
                notes.append(
                    f"The true class has a probability of exactly 0 in {plural(zeros, 'row')}, which makes NLL "
                    f"infinite. The NLL shown puts {ZERO_STAND_IN:g} in place of those zeros."
                )
        if not isinstance(rows, Events):
            summary["conformal"] = conformal(guards, rows)
        summary["review"] = review(predictions)
        if predictions.group is not None:
            grouped = rows if isinstance(rows, Gaussians) else top_label(rows)
            summary["groups"] = compare_groups(grouped, predictions.group, bins)
            if worse := [group["group"] for group in summary["groups"] if group["served_worse"]]:
                summary["verdict"]["text"] += f" It serves this group worse than the rest: {quote_all(worse)}."
        self._summary: Json = summary | {"notes": [*self._context.notes, *notes]} | self._context.extra

    def _render(self) -> str:
        from calmix.report._page import render  # matplotlib takes a second to import

        return render(self._summary, self._rows, self._context, self._bins, self._own_guards)

    def _add(self, keys: Json, **context: Any) -> None:
        """Add what was worked out from the report itself, or beside it."""
        self._summary |= keys
        self._context = replace(self._context, **context)


def _of_all_classes(rows: Classified) -> Json:
    small = rows.probs.size <= _MAX_DECOMPOSED_CELLS
    return {
        "zero_probability_rows": int((rows.true_probability == 0).sum()),
        "brier_decomposition": decompose_classes(rows)._asdict() if small else None,
    }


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
) -> Report:
    """Judge a model's confidence on rows that it did not train on.

    Give `probs` or `logits`, (n, K) or (n,) for class 1; or the `prediction` and its `confidence`; or a regression's
    `mean` and `std`. `classes` names the columns, and lets `y` hold those names. `groups` adds a result for each.

    >>> audit([1] * 60 + [0] * 40, [0.95] * 100).to_dict()["verdict"]["headline"]
    'The model is overconfident, by 35.0 points.'
    """
    arrays = {"probs": probs, "logits": logits, "prediction": prediction, "confidence": confidence}
    return Report(from_arrays(y, groups, classes, mean=mean, std=std, **arrays), bins=bins)

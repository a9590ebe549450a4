"""`calmix.audit`, for arrays and for a file of predictions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calmix._arrays import ArrayLike
from calmix._errors import CalmixError, collect_warnings, quote
from calmix._predictions import Probabilities
from calmix._tables.arrays import ANSWERS, form_of, from_arrays
from calmix._tables.labels import labels_from_arrays, read_labels
from calmix._tables.predictions import read_baseline, read_predictions
from calmix.report._labels import LabelsReport
from calmix.report._report import Report
from calmix.report._sections import Sections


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
    multilabel: bool = False,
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
        multilabel: Whether `y` and the scores are (n, L), for labels that do not exclude each other. Each is judged as
            a binary risk, and NaN in `y` means that it is not known.

    >>> audit([1] * 100 + [0] * 900, [0.3] * 1000).verdict["findings"][0]["kind"]
    'class_rate'
    """
    arguments = dict(locals())
    with collect_warnings() as notes:
        read: Any = labels_from_arrays if multilabel else from_arrays
        rows, other = read(arguments), None if baseline is None else _baseline(arguments, read)
        kind = LabelsReport if multilabel else Report
        return kind(rows, bins=bins, sections=Sections(notes=notes), baseline=other, risk_thresholds=thresholds)


def _baseline(arguments: Mapping[str, Any], read: Callable[[Mapping[str, Any]], Any]) -> Any:
    form, given = form_of(arguments), arguments["baseline"]
    if len(form) == 1 or (form == ANSWERS and np.ndim(given) == 1):
        form, given = form[-1:], [given]
    if not isinstance(given, tuple | list) or len(given) != len(form):
        raise CalmixError(f"baseline must be a pair of arrays, like the predictions: ({', '.join(form)}).")
    try:
        return read(
            {**arguments} | dict.fromkeys(("groups", "low", "high", "level")) | dict(zip(form, given, strict=True))
        )
    except CalmixError as error:
        raise CalmixError(f"In the baseline: {error}") from None


def audit_file(path: Path, bins: int, arguments: Mapping[str, Any]) -> Report:
    other = arguments["baseline"]
    with collect_warnings() as notes:
        sections = Sections(title=f"Audit of {quote(path.name)}", notes=notes, baseline=other.name if other else "")
        shared = {"bins": bins, "sections": sections, "risk_thresholds": arguments["threshold"]}
        if arguments["multilabel"]:
            plain = {**arguments} | dict.fromkeys(("group", "weight", "cluster"))
            return LabelsReport(read_labels(path, arguments), baseline=other and read_labels(other, plain), **shared)
        rows = read_predictions(path, arguments)
        rows = replace(rows, logits=None) if isinstance(rows, Probabilities) else rows  # lets go of their memory
        return Report(rows, baseline=other and read_baseline(other, arguments, rows), **shared)

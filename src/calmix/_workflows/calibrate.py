"""`calmix.calibrate`, for arrays and for a file of predictions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calmix._arrays import ArrayLike
from calmix._errors import CalmixError, collect_warnings, plural, quote
from calmix._folders import PathLike, check_writable
from calmix._inputs.predictions import PredictionsEncoder
from calmix._pipeline.postprocessor import check_calibrator, fit_postprocessor
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.run import Run
from calmix._pipeline.scorer import IdentityScorer
from calmix._pipeline.task import make_task
from calmix._predictions import MultiLabel
from calmix._tables.arrays import from_arrays
from calmix._tables.forms import PredictionColumns
from calmix._tables.labels import labels_from_arrays, read_labels
from calmix._tables.options import from_arguments
from calmix._tables.predictions import read_predictions
from calmix.calibrators import Calibrator, VarianceScaling
from calmix.calibrators._auto import FOLDS, MIN_ROWS
from calmix.calibrators._base import check_saveable
from calmix.report import Report
from calmix.report._groups import check_groups
from calmix.report._labels import LabelsReport
from calmix.report._sections import Sections


def calibrate(
    y: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    *,
    out: PathLike | None = None,
    calibrator: str | Calibrator | VarianceScaling = "auto",
    logits: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    correct: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: object = None,
    sample_weight: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    multilabel: bool = False,
    overwrite: bool = False,
) -> Run:
    """Fit a calibrator to a model's predictions for rows that it did not train on. The report is cross-validated.

    Args:
        y: The truth, (n,): class ids, class names or numbers. It is not needed with `correct`.
        probs: Probabilities (n, K), or (n,) for class 1.
        out: A folder to save the run in. Without one, nothing is written.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a copy is fitted.
        logits: Logits of the same shape, in place of `probs`.
        prediction: The predicted classes, (n,), in place of `probs`.
        confidence: Each predicted class's probability, (n,).
        correct: Whether each answer was right, (n,), in place of `y` and `prediction`.
        mean: A regression's predicted means, (n,).
        std: Its predicted standard deviations, (n,).
        groups: Any labels, (n,), or a data frame or dict of such columns. The report judges each group too.
        classes: The names of the K columns, which `y` may then hold.
        positive: The name of the class whose risk is judged and decided on. By default it is the one that a lone column
            scores, or the rarer of two.
        sample_weight: Sampling weights, (n,). Their scale means nothing.
        clusters: Any labels, (n,). Rows that share one are not independent.
        multilabel: Whether `y` and the scores are (n, L), for labels that do not exclude each other.
        overwrite: Whether to replace a run that is already there.

    >>> run = calibrate([1, 1, 1, 0] * 10, [0.99] * 40, calibrator="temperature")
    >>> run.predictor.predict_proba([0.99]).round(2)
    array([[0.25, 0.75]])
    """
    arguments = dict(locals())
    _check(calibrator, out, overwrite)
    with collect_warnings() as notes:
        sections = Sections(title="Calibration", notes=notes)
        run = _calibrate(
            (labels_from_arrays if multilabel else from_arrays)(arguments), calibrator, PredictionColumns(), sections
        )
    if out is not None:
        run.save(out, overwrite=overwrite)
    return run


def calibrate_file(path: Path, out: Path, overwrite: bool, options: Mapping[str, Any]) -> Run:
    calibrator, columns = options["calibrator"], from_arguments(PredictionColumns, options)
    _check(calibrator, out, overwrite, path)
    with collect_warnings() as notes:
        sections = Sections(title=f"Calibration of {quote(path.name)}", notes=notes)
        run = _calibrate(
            (read_labels if options["multilabel"] else read_predictions)(path, options), calibrator, columns, sections
        )
    run.save(out, overwrite=overwrite)
    return run


def _check(calibrator: Any, out: PathLike | None, overwrite: bool, *inputs: Path) -> None:
    check_calibrator(calibrator)
    if out is not None:
        check_saveable(calibrator)
        check_writable(Path(out), overwrite, inputs)


def _calibrate(given: Any, calibrator: Any, columns: PredictionColumns, sections: Sections) -> Run:
    before = given.labelled()
    check_calibrator(calibrator, given.task, weighted=before.weight is not None)
    if len(before) < MIN_ROWS:
        raise CalmixError(
            f"There are {plural(len(before), 'labelled row')}, and checking a calibrator takes at least {MIN_ROWS}. "
            "Give more rows; a few hundred make one worth having."
        )
    if before.cluster is not None and not np.ptp(before.cluster):
        raise CalmixError("All rows are in one cluster, so none can be held out to check a calibrator. Give several.")
    if before.group:
        check_groups(before.group)
    task = make_task("label", getattr(before, "classes", None), None, getattr(before, "positive", None))
    post, after = fit_postprocessor(task, before, calibrator)
    text, summary = post.describe()
    checked = f"{FOLDS}-fold cross-validation: each row was calibrated by a fit that did not see it"
    description, extra = {"Calibrator": text, "Checked by": checked}, {"calibrator": summary}
    sections = replace(sections, rows_are="rows, cross-validated", description=description, extra=extra)
    encoder = PredictionsEncoder(form=before.form, inputs=getattr(post.calibrator, "inputs", "probs"), columns=columns)
    kind: Any = LabelsReport if isinstance(after, MultiLabel) else Report
    report = kind(after, uncalibrated=before, sections=sections)
    return Run(Predictor(encoder, IdentityScorer(), post), report, after)

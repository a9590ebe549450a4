"""The descriptive statistics that an audit reports beside its verdict.

The verdict says whether a model is calibrated. `measure_all` adds everything else that a report
shows, such as the metrics, the tables by group and the comparison with a baseline model. None of
this affects the verdict. Each statistic is computed in a module of its own, and this one only
decides which of them apply to the predictions at hand. audit.py and multilabel.py call it, with
the rows that `labelled_rows` has selected.

What applies depends on the form of the predictions:

- `Gaussians`: a regression's mean and standard deviation, and perhaps intervals, `low` to `high`.
- `TopLabels`: a classifier's predicted class, and its probability (the confidence).
- `Probabilities`: a subclass of `TopLabels` with a probability for every class. One class may be
  the `positive` one, such as "fraud", whose probability is called the risk.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from calmix._audit.bands import measure_bands, measure_intervals
from calmix._audit.baseline import compare_with_baseline
from calmix._audit.decisions import (
    AbstentionResult,
    ConformalResult,
    measure_abstention,
    measure_conformal,
)
from calmix._audit.groups import measure_groups
from calmix._audit.metrics import measure_metrics
from calmix._audit.results import AuditedRows, AuditResult, ClassifierResult, SearchedFeatures
from calmix._audit.review import Review
from calmix._audit.risk import measure_risk, positive_class
from calmix._audit.settings import AuditSettings
from calmix._audit.verdict import Verdict
from calmix._data.covariates import Covariates
from calmix._data.predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._decomposition import decompose_classes
from calmix.metrics._noise import simulate_noise_floor

# The Brier decomposition sorts every class's probabilities, so it is skipped where
# rows × classes exceeds this.
_MAX_DECOMPOSED_VALUES = 10_000_000

# For a binary risk, only the JSON and the page show these metrics.
_DETAILED_METRICS = ("adaptive_ece", "smooth_ece", "classwise_ece", "mce", "aurc")

# The metrics that `measure_all` leaves out if `brief` is set.
_SLOW_METRICS = (*_DETAILED_METRICS, "ici")


def measure_all(
    rows: AuditedRows,
    verdict: Verdict,
    settings: AuditSettings,
    risk_thresholds: Sequence[float],
    *,
    brief: bool = False,
) -> AuditResult:
    """Add the descriptive statistics to a verdict, which makes a whole audit.

    Args:
        rows: The labelled predictions of the audited model, and of any that it is compared with.
        verdict: The verdict on the audited model.
        settings: The audit's settings.
        risk_thresholds: The checked values of `settings.risk_thresholds`.
        brief: Whether to leave out the slow statistics, as a task with very many labels does.
    """
    model = rows.model
    if model.features is not None:  # No statistic needs them, and each subset would copy them.
        model = replace(model, features=None)
    bins = settings.bins
    with_details = settings.with_details and not brief
    skipped_metrics: Collection[str] = ()
    if brief:
        skipped_metrics = _SLOW_METRICS
    elif not with_details and verdict.positive_class is not None:  # a binary risk
        skipped_metrics = _DETAILED_METRICS

    uncalibrated_metrics = None
    if rows.uncalibrated is not None:
        uncalibrated_metrics = measure_metrics(rows.uncalibrated, bins, skipped_metrics)

    classifier = None
    if isinstance(model, TopLabels):  # any classifier
        classifier = _measure_classifier(
            model, rows.uncalibrated, verdict, bins, risk_thresholds, skipped_metrics
        )
        if not brief:
            classifier = _with_slow_statistics(classifier, model, verdict, with_details)

    intervals = None
    if isinstance(model, Gaussians) and model.low is not None:  # a regression with intervals
        intervals = measure_intervals(model)

    baseline = None
    if rows.baseline is not None:
        baseline = compare_with_baseline(model, rows.baseline, bins, risk_thresholds)

    abstention, conformal = _measure_decisions(model, settings) if with_details else ([], [])
    # A "material" finding is a significant error that may exceed a tolerance.
    miscalibrated_groups = {finding.place.group for finding in verdict.material_findings}
    return AuditResult(
        rows=_rows_to_keep(rows),
        verdict=verdict,
        metrics=measure_metrics(model, bins, skipped_metrics),
        uncalibrated_metrics=uncalibrated_metrics,
        classifier=classifier,
        intervals=intervals,
        features=searched_features(rows.model.features),
        groups=measure_groups(model, bins, miscalibrated_groups),
        baseline=baseline,
        abstention=abstention,
        conformal=conformal,
        review=Review.of(model.uncensored()),  # without the rows that were lost to follow-up
    )


def _rows_to_keep(rows: AuditedRows) -> AuditedRows:
    """Return the rows that a result keeps for its plots.

    Users share reports, so the features are dropped. The copies also lack the sorted probabilities
    that the statistics have cached.
    """
    uncalibrated = None if rows.uncalibrated is None else replace(rows.uncalibrated)
    baseline = None if rows.baseline is None else replace(rows.baseline)
    model = replace(rows.model, features=None)
    return AuditedRows(model=model, uncalibrated=uncalibrated, baseline=baseline)


def _measure_classifier(
    rows: TopLabels,
    uncalibrated: Predictions | None,
    verdict: Verdict,
    bins: int,
    risk_thresholds: Sequence[float],
    skipped_metrics: Collection[str],
) -> ClassifierResult:
    """Compute the quick statistics that this form of predictions allows."""
    # Without a positive class, the event is that the predicted class is right.
    bands = measure_bands(rows.events(positive_class(rows)))
    result = ClassifierResult(classes=rows.classes, bins=bins, bands=bands)
    if not isinstance(rows, Probabilities):  # Only the predicted class has a probability.
        return result
    # Count the rows whose label has probability 0, among those whose outcome is known.
    n_zeros = int((rows.uncensored().true_probability == 0).sum())
    result = replace(result, zero_probability_rows=n_zeros)
    if rows.positive is None:
        return result
    risk = measure_risk(rows, risk_thresholds, skipped_metrics, slope=verdict.slope)
    result = replace(result, risk=risk)
    if isinstance(uncalibrated, Probabilities):
        result = replace(result, uncalibrated_risk=measure_risk(uncalibrated, skip=skipped_metrics))
    return result


def _with_slow_statistics(
    result: ClassifierResult, rows: TopLabels, verdict: Verdict, with_details: bool
) -> ClassifierResult:
    """Add the noise floor and, `with_details`, the decomposition of the Brier score.

    The noise floor is the expected calibration error (ECE) that chance alone would give.
    """
    # The verdict's tests may have simulated the noise floor already.
    noise_floor = verdict.noise_floor or simulate_noise_floor(rows.events(), result.bins)
    result = replace(result, noise_floor=noise_floor)
    if (
        with_details
        and isinstance(rows, Probabilities)
        and rows.probs.size <= _MAX_DECOMPOSED_VALUES
    ):
        return replace(result, brier_decomposition=decompose_classes(rows))
    return result


def _measure_decisions(
    rows: Predictions, settings: AuditSettings
) -> tuple[list[AbstentionResult] | None, list[ConformalResult] | None]:
    """Measure abstention and conformal prediction, fitting thresholds if none were given."""
    # Warnings of too few rows are not needed, because the report's tables show the same thing.
    with suppress_warnings():
        thresholds = settings.decision_thresholds or CalibrationStatistics.fit(rows, by_class=False)
        return measure_abstention(rows, thresholds), measure_conformal(rows, thresholds)


def labelled_rows(
    predictions: Predictions, uncalibrated: Predictions | None, baseline: Predictions | None
) -> AuditedRows:
    """Select the labelled rows of each model. Only the audited model keeps its features."""
    model = predictions.labelled()
    if uncalibrated is not None:
        uncalibrated = replace(uncalibrated.labelled(), features=None)
    if baseline is not None:
        with suppress_warnings():  # selecting the model's rows has issued the same warnings
            baseline = baseline.labelled()
    return AuditedRows(model=model, uncalibrated=uncalibrated, baseline=baseline)


def searched_features(features: Covariates | None) -> SearchedFeatures | None:
    """List the features in which the audit looked for miscalibrated subsets of the rows."""
    if features is None:
        return None
    return SearchedFeatures(list(features.columns), dict(features.passed_over))

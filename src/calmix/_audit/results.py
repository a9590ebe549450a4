"""What an audit returns: a verdict, and the descriptive statistics that a report shows beside it.

An audit says whether a model's predictions are calibrated. audit.py builds these records, and
`calmix.report` turns them into text, JSON or HTML. `AuditResult` is for a regression or an ordinary
classifier, and `MultiLabelResult` holds one `AuditResult` for each label of a multi-label task.

The ECE is the expected calibration error. A risk is the probability of the positive class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calmix._audit.bands import Band, IntervalResult
from calmix._audit.baseline import BaselineResult
from calmix._audit.decisions import AbstentionResult, ConformalResult
from calmix._audit.findings import Status
from calmix._audit.groups import GroupResult
from calmix._audit.metrics import Metrics
from calmix._audit.review import Review
from calmix._audit.risk import RiskResult
from calmix._audit.verdict import Verdict
from calmix._data.predictions import Predictions
from calmix.metrics._decomposition import BrierDecomposition
from calmix.metrics._noise import NoiseFloor


@dataclass(frozen=True)
class SearchedFeatures:
    """The features in which the audit looked for miscalibrated subsets of the rows.

    Attributes:
        names: The features that were searched.
        passed_over: Maps each feature that was not searched to the reason.
    """

    names: Sequence[str]
    passed_over: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ClassifierResult:
    """The statistics that only a classifier has.

    Attributes:
        classes: The classes' names.
        bins: The number of bins of the binned metrics.
        bands: The observed and predicted rates in quantile bins of the risk, or of the confidence.
        noise_floor: The ECE that chance alone would give.
        zero_probability_rows: The number of rows whose true class has a probability of 0. It is
            None if the model gave only the probability of its predicted class.
        brier_decomposition: The parts of the Brier score, unless there are too many probabilities.
        risk: The statistics of the positive class, if there is one.
        uncalibrated_risk: The positive class's statistics before calibration.
    """

    classes: Sequence[str]
    bins: int
    bands: Sequence[Band]
    noise_floor: NoiseFloor | None = None
    zero_probability_rows: int | None = None
    brier_decomposition: BrierDecomposition | None = None
    risk: RiskResult | None = None
    uncalibrated_risk: RiskResult | None = None


@dataclass(frozen=True, kw_only=True)
class AuditedRows:
    """The labelled predictions of each model in an audit, all for the same rows.

    Attributes:
        model: The predictions that are audited.
        uncalibrated: The same model's predictions before calibration, if given.
        baseline: Another model's predictions to compare with, if given.
    """

    model: Predictions
    uncalibrated: Predictions | None = None
    baseline: Predictions | None = None


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    """The audit of single-label predictions. A part that does not apply is None.

    Attributes:
        rows: The predictions that the report plots, without their features.
        verdict: Whether they are calibrated.
        metrics: Their metrics.
        uncalibrated_verdict: The verdict before calibration, which only `audit_calibration` gives.
        uncalibrated_metrics: The metrics before calibration.
        classifier: The statistics that only a classifier has.
        intervals: The coverage of the intervals that a regression gave.
        features: The features in which the audit looked for miscalibrated subsets of the rows.
        groups: The metrics of each group.
        baseline: The comparison with a baseline model.
        abstention: The results of answering only when the model is confident enough.
        conformal: The results of conformal prediction.
        review: The least certain rows and the most confident mistakes, for a person to check.
    """

    rows: AuditedRows
    verdict: Verdict
    metrics: Metrics
    uncalibrated_verdict: Verdict | None = None
    uncalibrated_metrics: Metrics | None
    classifier: ClassifierResult | None
    intervals: IntervalResult | None
    features: SearchedFeatures | None
    groups: Sequence[GroupResult]
    baseline: BaselineResult | None
    abstention: Sequence[AbstentionResult] | None
    conformal: Sequence[ConformalResult] | None
    review: Review

    @property
    def risk(self) -> RiskResult | None:
        """The statistics of the positive class, if there is one."""
        return self.classifier.risk if self.classifier else None

    @property
    def is_binary_risk(self) -> bool:
        """Whether there are exactly two classes, one of which is the positive class."""
        if self.classifier is None or self.classifier.risk is None:
            return False
        return len(self.classifier.classes) == 2

    @property
    def ece_lower_limit(self) -> float | None:
        """The ECE's lower confidence limit, which `--max-ece` tests, or None for a regression."""
        ece = self.metrics.get("ece")
        return ece.low if ece else None


@dataclass(frozen=True)
class MultiLabelVerdict:
    """One verdict on several labels.

    Attributes:
        labels: Each label's own verdict, the worst first.
        rows_needed: The sample size needed for a verdict on every label, if any is inconclusive.
    """

    labels: Mapping[str, Verdict]
    rows_needed: int | None

    @property
    def worst(self) -> Verdict:
        """The verdict on the worst label."""
        return next(iter(self.labels.values()))

    @property
    def status(self) -> Status:
        """The status of the worst label."""
        return self.worst.status

    @property
    def is_too_good(self) -> bool:
        """Whether any label is predicted so well that it has probably leaked."""
        return any(verdict.is_too_good for verdict in self.labels.values())


@dataclass(frozen=True, kw_only=True)
class MultiLabelResult:
    """The audit of multi-label predictions.

    Attributes:
        n_rows: The number of rows in which any label is known.
        classes: The labels' names, in the order in which they were given.
        labels: The audit of each label as a binary risk, the worst first.
        verdict: The verdict on all of them.
        baseline: The comparison with a baseline model, over all labels together.
        uncalibrated_verdict: The verdict before calibration, which only `audit_calibration` gives.
        features: The features in which the audit looked for miscalibrated subsets of the rows.
    """

    n_rows: int
    classes: Sequence[str]
    labels: Mapping[str, AuditResult]
    verdict: MultiLabelVerdict
    baseline: BaselineResult | None = None
    uncalibrated_verdict: MultiLabelVerdict | None = None
    features: SearchedFeatures | None

    @property
    def ece_lower_limit(self) -> float:
        """The largest lower confidence limit of any label's ECE."""
        return max(label.ece_lower_limit or 0.0 for label in self.labels.values())

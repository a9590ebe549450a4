"""The audit of a multi-label classifier, which gives each row a probability for several labels.

Here a *label* is one tag that may apply to a row, such as "sports" or "politics" for an article.
The truth, `y`, says for each row and each label whether it applies, or that this is not known.

Each label is audited as a binary classification, and the verdict on the model is that of its worst
label. Testing many labels would raise the chance of a false alarm, so the significance level is
divided equally among them (a Bonferroni correction).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calmix._audit.baseline import compare_all_labels
from calmix._audit.findings import Status, severity_order
from calmix._audit.measurements import labelled_rows, measure_all, searched_features
from calmix._audit.missing_labels import with_unlabelled_rows
from calmix._audit.results import AuditResult, MultiLabelResult, MultiLabelVerdict
from calmix._audit.risk import parse_risk_thresholds
from calmix._audit.sample_size import rows_needed
from calmix._audit.search.alphas import FALSE_ALARM_RATE
from calmix._audit.settings import AuditSettings
from calmix._audit.verdict import Verdict, judge
from calmix._data.predictions import MultiLabel, Predictions
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural, quote
from calmix._utils.notes import suppress_warnings, warn_of_exclusion

# Some statistics are slow to compute. With up to this many labels, every label gets them.
_MAX_FULLY_MEASURED_LABELS = 100

# With more labels, only this many of the worst get the slow statistics.
_WORST_LABELS = 20


def audit_multilabel(
    predictions: MultiLabel,
    settings: AuditSettings,
    uncalibrated: Predictions | None = None,
    baseline: Predictions | None = None,
) -> MultiLabelResult:
    """Audit each label, and order the labels with the worst first.

    Args:
        predictions: The probabilities of all the labels. `predictions.label(index)` gives one
            label's as the predictions of a binary classifier.
        settings: The audit's options.
        uncalibrated: The predictions from which `predictions` were calibrated, so with the same
            labels in the same order. Their metrics are then given too.
        baseline: Another model's predictions to compare with, as `pair_baseline` returns them.
    """
    n_rows = _check_known_labels(predictions)
    names = predictions.classes
    risk_thresholds = parse_risk_thresholds(settings.risk_thresholds, predictions.label(0))
    verdicts = judge_labels(predictions, settings)

    def measure(name: str, brief: bool) -> AuditResult:
        """Compute one label's statistics, without the slow ones if `brief`."""
        index = names.index(name)
        with suppress_warnings():
            rows = labelled_rows(
                predictions.label(index),
                _select_label(uncalibrated, index),
                _select_label(baseline, index),
            )
            return measure_all(rows, verdicts[name], settings, risk_thresholds, brief=brief)

    has_many_labels = len(names) > _MAX_FULLY_MEASURED_LABELS
    results = {name: measure(name, brief=has_many_labels) for name in names}
    worst_first = sorted(names, key=lambda name: _badness(results[name]), reverse=True)
    if has_many_labels:  # Now that the worst are known, measure them again in full.
        for name in worst_first[:_WORST_LABELS]:
            results[name] = measure(name, brief=False)

    verdict = _combine_verdicts({name: verdicts[name] for name in worst_first}, n_rows)
    comparison = None
    if isinstance(baseline, MultiLabel):
        with suppress_warnings():  # `_check_known_labels` has warned of the unlabelled rows.
            comparison = compare_all_labels(predictions.labelled(), baseline.labelled())
    return MultiLabelResult(
        n_rows=n_rows,
        classes=names,
        labels={name: results[name] for name in worst_first},
        verdict=verdict,
        baseline=comparison,
        features=searched_features(predictions.features),
    )


def judge_labels(predictions: MultiLabel, settings: AuditSettings) -> dict[str, Verdict]:
    """Return the verdict on each label, at a Bonferroni-corrected significance level."""
    alpha = FALSE_ALARM_RATE / len(predictions.classes)
    verdicts = {}
    for index, name in enumerate(predictions.classes):
        label = predictions.label(index)
        left_out = [
            part.label(index) for part in settings.unlabelled if isinstance(part, MultiLabel)
        ]
        label_settings = with_unlabelled_rows(replace(settings, unlabelled=left_out), label)
        with suppress_warnings():  # otherwise each label would warn of its own unknown values
            verdicts[name] = judge(label.labelled(), label_settings, alpha)
    return _without_chance_matches(verdicts)


def _without_chance_matches(verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
    """Drop the finding that labels match like training rows, unless at least half of them do.

    One label among very many can match that closely by chance, whereas a fit matches them all.
    """
    matching = [name for name, verdict in verdicts.items() if verdict.matches_like_training_rows]
    if 2 * len(matching) >= len(verdicts):
        return verdicts
    return verdicts | {name: replace(verdicts[name], skill=None) for name in matching}


def _combine_verdicts(verdicts: dict[str, Verdict], n_rows: int) -> MultiLabelVerdict:
    """Join the labels' verdicts, with the sample size that would settle any inconclusive ones."""
    inconclusive = [each for each in verdicts.values() if each.status is Status.INCONCLUSIVE]
    if not any(verdict.has_too_few_rows for verdict in inconclusive):
        return MultiLabelVerdict(verdicts, rows_needed=None)
    # The recommended sample size must narrow every label's confidence intervals at once.
    tolerance_in_standard_errors = np.concatenate(
        [verdict.tolerance_in_standard_errors for verdict in verdicts.values()]
    )
    return MultiLabelVerdict(verdicts, rows_needed(tolerance_in_standard_errors, n_rows))


def _check_known_labels(predictions: MultiLabel) -> int:
    """Check that every label is known in some row, and count the rows in which any is known."""
    if predictions.y is None:
        raise CalmixError(
            "The predictions have no labels. Add a column label_<name> for each, or pass y."
        )
    y = predictions.labelled().y  # (rows, labels): 1, 0, or -1 where unknown
    n_known = (y >= 0).sum(axis=0)
    if not n_known.all():
        name = predictions.classes[n_known.argmin()]
        raise CalmixError(f"No row says whether {quote(name)} applies. Leave that label out.")
    n_unknown = int(y.size - n_known.sum())
    if n_unknown:
        warn_of_exclusion(f"Left out {plural(n_unknown, 'cell')} in which a label is not known.")
    return len(y)


def _select_label(predictions: Predictions | None, index: int) -> Predictions | None:
    """Return one label's predictions as those of a binary classifier, if any were given."""
    if predictions is None:
        return None
    assert isinstance(predictions, MultiLabel)
    return predictions.label(index)


class _Badness(NamedTuple):
    """A sort key that is largest for the worst label. Earlier fields take precedence."""

    worst_finding: tuple[bool, float]  # whether it may exceed a tolerance, and its severity
    is_unconfirmed: bool  # whether the verdict is anything but "calibrated"
    error_upper_limit: float  # the upper confidence limit of the mean calibration error


def _badness(result: AuditResult) -> _Badness:
    """Return the sort key of one label's audit."""
    verdict = result.verdict
    below_any_finding = (False, -1.0)
    assert result.risk is not None
    calibration_error = result.risk.metrics["ici"]  # the integrated calibration index
    if calibration_error is None:  # skipped or undefined, so use the expected calibration error
        calibration_error = result.metrics["ece"]
    assert calibration_error is not None
    return _Badness(
        worst_finding=max(map(severity_order, verdict.findings), default=below_any_finding),
        is_unconfirmed=verdict.status is not Status.CALIBRATED,
        error_upper_limit=calibration_error.high,
    )

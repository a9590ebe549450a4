"""Apply decision rules to a classifier's predictions.

`Classification.decide` calls `decide_classes` for `calmix predict` and `Predictor.predict_frame`.
Each rule runs only if its option is given:

- `prevalence` adjusts the probabilities to a population with another class balance (prior shift).
- `threshold` or `costs` adds the column "decision": the class to act on at that risk threshold.
- `min_recall` or `min_precision` adds that column too, at a threshold that is chosen to reach it.
- `error_rate` adds the column "abstain", which marks the predictions of too low a confidence.
- `level` adds the columns "set" and "set_size": a conformal prediction set with that coverage.

A *risk* is the probability of the positive class, which is the event to act on. Most rules need
statistics of the calibration set, which are saved with the model: its prevalence, its error rate at
each confidence, and its conformal scores. Each rule also returns a record for the report.

`TopLabels` holds each row's predicted class and its confidence. Its subclass `Probabilities` has a
probability for every class too, which the first three rules need.
"""

import json

import numpy as np

from calmix._data.predictions import Probabilities, TopLabels
from calmix._models.options import THRESHOLD_OPTIONS, PredictOptions, RateTarget
from calmix._models.tasks.guaranteed_thresholds import guaranteed_threshold
from calmix._models.tasks.rules import (
    AbstentionRule,
    AppliedRules,
    ClassCoverage,
    DecisionRule,
    Decisions,
    PrevalenceShift,
    SetRule,
)
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.scores import log_probabilities
from calmix._utils.text import binary_class_pair, find_positive
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._prior import shift_prior
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._risk import reaches_threshold


def decide_classes(
    predictions: TopLabels,
    statistics: CalibrationStatistics | None,
    options: PredictOptions,
    saved_positive: int | None,
) -> Decisions:
    """Apply the rules that the options ask for. `saved_positive` is a class's index.

    The decision uses the risks after any shift to a new prevalence. Abstention and the prediction
    sets use the risks before that shift, because their thresholds were fitted on unshifted risks.
    """
    shifted = predictions
    columns: dict[str, Array] = {}
    # Each of these records stays None unless its rule runs.
    shift = None
    decision = None
    abstention = None
    sets = None
    risk_threshold = options.risk_threshold()
    target = options.rate_target()

    if not isinstance(predictions, Probabilities):
        refuse_class_options(options)
    elif target and len(predictions.classes) > 2:
        raise CalmixError(
            f"{option(target.option_name)} needs two classes, and this run has "
            f"{len(predictions.classes)}. Fit it again on one class against the rest, or give "
            f"{option('threshold')}."
        )
    elif options.prevalence or risk_threshold or target or options.positive is not None:
        # A class that the user named is checked even if no rule needs it.
        positive = _choose_positive(predictions.classes, options.positive, saved_positive)
        if options.prevalence:
            statistics = require_statistics(statistics, "prevalence")
            shifted, shift = _shift_prevalence(
                statistics, predictions, positive, options.prevalence
            )
        if target:
            name = predictions.classes[positive]
            risk_threshold = guaranteed_threshold(statistics, target, positive, name, shift)
        if risk_threshold is not None:
            columns["decision"], decision = _decide_by_risk(
                shifted, positive, risk_threshold, target
            )

    if options.error_rate:
        statistics = require_statistics(statistics, "error_rate")
        columns["abstain"], abstention = _abstain(statistics, predictions, options.error_rate)

    if options.level:
        statistics = require_statistics(statistics, "level")
        in_set, sets = _predict_sets(
            statistics, predictions, shifted, options.level, options.per_class
        )
        columns["set"] = _sets_as_text(in_set, predictions.classes)
        columns["set_size"] = in_set.sum(axis=1)

    rules = AppliedRules(prevalence=shift, decision=decision, abstention=abstention, sets=sets)
    return Decisions(shifted, columns, rules)


def refuse_class_options(options: PredictOptions) -> None:
    """Raise an error if any option was given that needs a probability for each class."""
    names = ("prevalence", *THRESHOLD_OPTIONS, "positive")
    refused = [name for name in names if getattr(options, name) is not None]
    if options.per_class:
        refused.append("per_class")
    if refused:
        raise CalmixError(
            f"{option(refused[0])} needs a probability for each class, and this run gives none. "
            "Leave it out."
        )


def require_statistics(
    statistics: CalibrationStatistics | None, option_name: str
) -> CalibrationStatistics:
    """Return the statistics, or raise an error that names the option that needs them."""
    if statistics is None:
        raise CalmixError(
            f"{option(option_name)} needs statistics of a calibration set, which this run lacks. "
            "Fit it again with calmix's calibrate."
        )
    return statistics


def _choose_positive(classes: list[str], named: object, saved_positive: int | None) -> int:
    """Return the index of the positive class.

    It is the class that the user named, or else the saved one, or else the second of two classes
    that are named like "no" and "yes".
    """
    if named is not None:
        return find_positive(named, classes)
    if saved_positive is not None:
        return saved_positive
    no_yes = binary_class_pair(classes) if len(classes) == 2 else None
    if no_yes:
        _, yes = no_yes
        return classes.index(yes)
    raise CalmixError(
        f"This run does not say which of {quote_all(classes)} is the event. "
        f"Name it with {option('positive')}."
    )


def _shift_prevalence(
    statistics: CalibrationStatistics, predictions: Probabilities, positive: int, prevalence: float
) -> tuple[Probabilities, PrevalenceShift]:
    """Move the positive class to a new prevalence. The other classes keep their proportions."""
    name = predictions.classes[positive]
    old_prevalence = float(statistics.prior()[positive])
    if not 0 < old_prevalence < 1:
        raise CalmixError(
            f"{option('prevalence')} needs the old prevalence of {quote(name)}, and "
            f"{old_prevalence:.0%} of the run's calibration rows had that class. "
            "Fit it again on rows of every class."
        )
    is_positive = np.arange(len(predictions.classes)) == positive
    # Only the ratio new / old matters, so all the other classes can share one pair of values.
    old_prior = np.where(is_positive, old_prevalence, 1 - old_prevalence)
    new_prior = np.where(is_positive, prevalence, 1 - prevalence)
    shifted_probs = shift_prior(log_probabilities(predictions.probs), old_prior, new_prior)
    shifted = predictions.with_calibrated(shifted_probs)
    mean_risk = shifted.average(shifted.probs[:, positive])
    return shifted, PrevalenceShift(name, old_prevalence, prevalence, mean_risk)


def _decide_by_risk(
    predictions: TopLabels, positive: int, threshold: float, target: RateTarget | None
) -> tuple[Array, DecisionRule]:
    """Choose the positive class where its risk reaches the threshold, else the likeliest other."""
    probs = predictions.probabilities()
    chooses_positive = reaches_threshold(probs[:, positive], threshold)
    other_classes = np.delete(np.arange(len(predictions.classes)), positive)
    likeliest_other = other_classes[probs[:, other_classes].argmax(axis=1)]
    names = np.array(predictions.classes, dtype=object)
    decision = names[np.where(chooses_positive, positive, likeliest_other)]
    fraction_positive = predictions.average(chooses_positive)
    rule = DecisionRule(predictions.classes[positive], threshold, fraction_positive, target)
    return decision, rule


def _abstain(
    statistics: CalibrationStatistics, predictions: TopLabels, error_rate: float
) -> tuple[Array, AbstentionRule]:
    """Mark the rows whose confidence is too low to keep the answers within the error rate."""
    min_confidence = statistics.abstention_or_warn(error_rate)
    if min_confidence is None:
        abstain = np.ones(len(predictions), bool)
    else:
        abstain = predictions.confidence < min_confidence
    return abstain, AbstentionRule(error_rate, min_confidence, predictions.average(~abstain))


def _predict_sets(
    statistics: CalibrationStatistics,
    predictions: TopLabels,
    shifted: TopLabels,
    coverage: float,
    per_class: bool,
) -> tuple[Array, SetRule]:
    """Return the prediction sets as a mask (n, K), and a record of the rule.

    The sets come from the unshifted probabilities, on which the thresholds were fitted. A per-class
    threshold then holds at any prevalence. The output's predicted class comes from the `shifted`
    probabilities, and is added to each set, so that no prediction lies outside its own set.
    """
    threshold: Array | float
    if per_class:
        threshold = statistics.conformal_by_class(coverage, predictions.classes)
    else:
        threshold = statistics.conformal(coverage)
    in_set = conformal_sets(predictions.probabilities(), predictions.prediction, threshold)
    in_set[np.arange(len(predictions)), shifted.prediction] = True

    # The sets can reach their coverage on average, and still miss nearly all rows of a rare class.
    # So the class with the lowest coverage is reported too.
    class_coverages = statistics.coverage_by_class(threshold)
    worst_class = None
    if class_coverages is not None:
        worst = int(np.nanargmin(class_coverages))
        worst_class = ClassCoverage(predictions.classes[worst], float(class_coverages[worst]))
    mean_size = float(in_set.sum(axis=1).mean())
    return in_set, SetRule(coverage, per_class, mean_size, worst_class)


def _sets_as_text(in_set: Array, classes: list[str]) -> Array:
    """Write each row's set as a JSON list of class names. Equal sets are formatted only once."""
    names = np.array(classes, dtype=object)
    packed = np.packbits(in_set, axis=1)  # Eight classes to a byte, which is quicker to compare.
    _, first_rows, set_of_row = np.unique(packed, axis=0, return_index=True, return_inverse=True)
    texts = [json.dumps(list(names[in_set[row]]), ensure_ascii=False) for row in first_rows]
    return np.array(texts, dtype=object)[set_of_row.ravel()]

"""Two checks beside calibration: whether predictions are useless, and whether they are too good.

A model that always predicts the base rate is perfectly calibrated, but useless. A nearly perfect
model has probably seen the labels. An audit warns of both, without changing its verdict.

Skill is the fraction by which a model lowers the loss of the best constant prediction. The loss,
and the score that can be too good, depend on the form of the predictions:

    form                                             loss             too good by
    a regression's mean and std (`Gaussians`)        squared error    explained variance
    every class's probability (`Probabilities`)      log loss         accuracy; AUROC if binary
    a predicted class and confidence (`TopLabels`)   error rate       accuracy

The AUROC is the area under the receiver operating characteristic (ROC) curve.

Probabilities are also too good if they are better calibrated than chance allows (training_rows.py).
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, TypeAlias

import numpy as np

from calmix._audit.findings import Kind
from calmix._audit.losses import Losses, log_losses, squared_errors, zero_one_losses
from calmix._audit.training_rows import matches_like_training_rows
from calmix._data.predictions import Answers, Gaussians, Predictions, Probabilities, TopLabels
from calmix.metrics._estimates import Interval, Mean, Proportion, two_sided_z
from calmix.metrics._risk import auroc_estimate, observed_expected_estimate

# The limits below are rules of thumb, chosen so that a warning is given only in clear cases.

# A model lacks skill if the rows rule out that it lowers a constant prediction's loss by this much.
_MIN_SKILL = 0.05

# A classifier is judged only with this many rows outside its most frequent class, because with
# fewer the result may be luck.
_MIN_MINORITY_ROWS = 30

# Calibration is called too good only with this many. With fewer, the counts take so few values that
# an exact match may be a coincidence.
_MIN_FITTED_MINORITY_ROWS = 10

# A regression is called too good only with this many rows, for the same reason.
_MIN_REGRESSION_ROWS = 30

# A classifier is too good if it makes at most this fraction of the mistakes of one without skill.
_PERFECT_MISTAKE_FRACTION = 0.002

# A regression is too good if it leaves less than this fraction of the variance unexplained.
_PERFECT_VARIANCE_FRACTION = 0.001

# Predictions are called reversed if, at this confidence level, they fall as the labels rise.
_REVERSAL_CONFIDENCE = 0.9999

# Reversed predictions must also raise a constant prediction's loss by more than this fraction.
_REVERSAL_LOSS_INCREASE = 0.05

# A covariance smaller than this is a rounding error.
_ROUNDING = 1e-12


class Loss(Enum):
    """The loss by which a model is compared with a constant prediction."""

    ERROR_RATE = auto()
    NLL = auto()  # negative log likelihood, or log loss
    SQUARED_ERROR = auto()


class Score(Enum):
    """The score by which a model is judged to be almost perfect. Its ideal is 1."""

    ACCURACY = auto()
    AUROC = auto()
    EXPLAINED_VARIANCE = auto()
    OBSERVED_EXPECTED = auto()  # the O:E ratio, which like the slope is too close to 1


@dataclass(frozen=True, kw_only=True)
class NoSkill:
    """A finding that the predictions are hardly better than a constant, or are worse.

    Attributes:
        loss: The loss that was compared.
        loss_reduction: The fraction by which the model lowers a constant prediction's loss.
        is_reversed: Whether the predictions clearly fall as the labels rise.
    """

    kind: ClassVar[Kind] = Kind.NO_SKILL
    loss: Loss
    loss_reduction: Interval
    is_reversed: bool


@dataclass(frozen=True, kw_only=True)
class TooGood:
    """A finding that the predictions are too good to be true.

    Attributes:
        score: The score that is almost perfect.
        value: Its value.
        correct_rows: The number of rows that were predicted correctly, if the score is accuracy.
    """

    kind: ClassVar[Kind] = Kind.TOO_GOOD
    score: Score
    value: Interval
    correct_rows: int = 0


SkillFinding: TypeAlias = NoSkill | TooGood


def check_skill(rows: Predictions, *, may_be_training_rows: bool) -> SkillFinding | None:
    """Return a finding if labelled predictions are too good or have no skill.

    `may_be_training_rows` says whether to check for calibration that is too good, as well.
    """
    if isinstance(rows, Gaussians):
        return _check_regression(rows)
    assert isinstance(rows, TopLabels)
    finding = _check_classifier(rows)
    if finding is None and may_be_training_rows and isinstance(rows, Probabilities):
        return _perfect_calibration(rows)
    return finding


def _check_regression(rows: Gaussians) -> SkillFinding | None:
    """Judge a regression by its squared errors."""
    losses = squared_errors(rows)
    too_good = _perfect_regression(rows, losses)
    if too_good:
        return too_good
    return _lack_of_skill(rows, losses, Loss.SQUARED_ERROR, has_enough_rows=True)


def _check_classifier(rows: TopLabels) -> SkillFinding | None:
    """Judge a classifier by its probabilities if it gives them all, or else by its mistakes."""
    if isinstance(rows, Answers):
        # These are graded answers, such as a language model's to a test. Only the confidence and
        # whether each answer was right are known, so treat them as a binary classification.
        labels_and_weights = rows.metadata()
        rows = Probabilities.from_scores(rows.confidence, "probs", **labels_and_weights)
    if isinstance(rows, Probabilities) and len(rows.classes) == 2:
        too_good = _perfect_ranking(rows)
    else:
        too_good = _perfect_accuracy(rows)
    if too_good:
        return too_good

    if isinstance(rows, Probabilities):
        loss = Loss.NLL
        losses = log_losses(rows)
    else:
        loss = Loss.ERROR_RATE
        losses = zero_one_losses(rows)
    # A constant prediction has no skill, however few rows the rarer classes have.
    is_constant = not losses.covariance.any()  # Every row's term in the covariance is then 0.
    has_enough_rows = is_constant or _minority_rows(rows) >= _MIN_MINORITY_ROWS
    return _lack_of_skill(rows, losses, loss, has_enough_rows=has_enough_rows)


def _lack_of_skill(
    rows: Predictions, losses: Losses, loss: Loss, *, has_enough_rows: bool
) -> NoSkill | None:
    """Test the skill, 1 − the model's mean loss / a constant prediction's mean loss.

    A model lacks skill if the skill's 95% interval lies below `_MIN_SKILL`. A useful model of a
    rare event can have that little too, so a model is never reported if its predictions have a
    significant positive covariance with the labels.

    Args:
        rows: The predictions, for their weights and clusters.
        losses: Each row's loss under the `model` and under the `constant` prediction, and its term
            in the `covariance` of the predictions with the labels.
        loss: Which loss that is.
        has_enough_rows: Whether the rows suffice to conclude that there is no skill. Clearly
            reversed predictions are reported in any case.
    """
    constant_loss = rows.average(losses.constant)
    if not constant_loss > 0:  # All labels are the same, so there is nothing to improve on.
        return None
    covariance = rows.average(losses.covariance)
    standard_error = rows.standard_error(losses.covariance)
    has_signal = covariance > two_sided_z(0.95) * standard_error + _ROUNDING
    if has_signal:
        return None

    skill = Mean((losses.constant - losses.model) / constant_loss, rows).interval()
    reversal_threshold = -two_sided_z(_REVERSAL_CONFIDENCE) * standard_error - _ROUNDING
    has_negative_signal = covariance < reversal_threshold
    is_reversed = bool(has_negative_signal and skill.high < -_REVERSAL_LOSS_INCREASE)
    if is_reversed or (has_enough_rows and skill.high < _MIN_SKILL):
        return NoSkill(loss=loss, loss_reduction=skill, is_reversed=is_reversed)
    return None


def _minority_rows(rows: TopLabels) -> int:
    """Count the rows outside the most frequent class."""
    return int(len(rows) - np.bincount(rows.y).max())


def _perfect_accuracy(rows: TopLabels) -> TooGood | None:
    """Return a finding if there are almost no mistakes, relative to the minority classes' rows."""
    is_correct = rows.prediction == rows.y
    n_minority = _minority_rows(rows)
    n_mistakes = (~is_correct).sum()
    # Always predicting the most frequent class would make `n_minority` mistakes.
    if n_minority < _MIN_MINORITY_ROWS or n_mistakes > _PERFECT_MISTAKE_FRACTION * n_minority:
        return None
    return TooGood(
        score=Score.ACCURACY,
        value=Proportion(is_correct, rows).interval(),
        correct_rows=int(is_correct.sum()),
    )


def _perfect_ranking(rows: Probabilities) -> TooGood | None:
    """Return a finding if a binary classifier's AUROC is almost 1.

    Accuracy would not do, because risks that all lie below ½ can still separate two classes.
    """
    # Take class 1's probabilities, leaving out any rows that were lost to follow-up (censored).
    forecasts = rows.events(1).uncensored()
    is_positive = forecasts.y
    negatives = forecasts.probability[~is_positive]
    positives = forecasts.probability[is_positive]
    if min(len(negatives), len(positives)) < _MIN_MINORITY_ROWS:
        return None
    # A model without skill puts half of all pairs in the wrong order.
    min_auroc = 1 - _PERFECT_MISTAKE_FRACTION / 2
    # The pairs that are in the wrong order across one cut rule out most models, with no sorting.
    cut = negatives.mean()
    if np.mean(positives <= cut) * np.mean(negatives >= cut) > 1 - min_auroc:
        return None
    # The AUROC is the fraction of the negatives that rank below a positive row, on average.
    negatives_below = np.searchsorted(np.sort(negatives), positives)
    if negatives_below.mean() < min_auroc * len(negatives):
        return None
    return TooGood(score=Score.AUROC, value=auroc_estimate(rows).interval())


def _perfect_calibration(rows: Probabilities) -> TooGood | None:
    """Return a finding if the predictions match the labels as a fit to these rows would."""
    checked_class = int(np.bincount(rows.y).argmax()) if rows.positive is None else rows.positive
    if _minority_rows(rows) < _MIN_FITTED_MINORITY_ROWS:
        return None
    if not matches_like_training_rows(rows, checked_class):
        return None
    ratio = observed_expected_estimate(rows, checked_class).interval()
    return TooGood(score=Score.OBSERVED_EXPECTED, value=ratio)


def _perfect_regression(rows: Gaussians, losses: Losses) -> TooGood | None:
    """Return a finding if almost none of the targets' variance is left unexplained."""
    variance = rows.average(losses.constant)  # the mean squared error of predicting the mean
    is_perfect = rows.average(losses.model) < _PERFECT_VARIANCE_FRACTION * variance
    if len(rows) < _MIN_REGRESSION_ROWS or not is_perfect:
        return None
    explained = Mean(1 - losses.model / variance, rows).interval()
    return TooGood(score=Score.EXPLAINED_VARIANCE, value=explained)

"""Records of the decision rules that were applied to predictions, and of what each rule did.

When predicting, a user may ask for a prevalence shift, a decision at a risk threshold, abstention,
or conformal prediction sets or intervals. `decisions.py` and `regression.py` apply those rules, and
return `Decisions`. Each record holds a rule's settings and one average over the rows, such as the
fraction answered. `report/_calibrator.py` turns the records into JSON. `AppliedRules` holds
them all, merges them over the blocks of a long file, and checks the prevalence that was named.

A *risk* is the probability of the positive class, which is the event to act on.
"""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple, Self, TypeVar

import numpy as np

from calmix._data.predictions import Predictions
from calmix._models.options import RateTarget
from calmix._utils.arrays import Array
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix.metrics._distributions import FALSE_ALARMS

# After a prevalence shift, the mean risk should be close to the prevalence that the user gave. A
# warning is issued only if the odds of the two differ by more than this factor.
_MAX_ODDS_RATIO = 1.25


@dataclass(frozen=True)
class PrevalenceShift:
    """The risks were adjusted to a population where the positive class is rarer or commoner."""

    positive: str
    old: float  # Its prevalence in the calibration set.
    new: float  # The prevalence that the user gave.
    mean_risk: float  # After the shift.


@dataclass(frozen=True)
class DecisionRule:
    """The decision is class `positive` wherever its risk reaches the `threshold`."""

    positive: str
    threshold: float
    acted: float  # The fraction of rows with that decision.
    target: RateTarget | None = None  # What the threshold was chosen to reach, if it was not given.


@dataclass(frozen=True)
class AbstentionRule:
    """The model answers a row only if its confidence reaches a threshold, and else abstains.

    Attributes:
        error_rate: The error rate that the user accepts among the answered rows.
        threshold: The lowest confidence that is answered, or None if no row is answered.
        answered: The fraction of the rows that were answered.
    """

    error_rate: float
    threshold: float | None
    answered: float


@dataclass(frozen=True)
class ClassCoverage:
    """The fraction of one class's calibration rows whose prediction set holds that class."""

    name: str
    coverage: float


@dataclass(frozen=True)
class SetRule:
    """Conformal prediction sets, whose coverage holds overall or in each class."""

    coverage: float  # The coverage that was asked for, such as 0.9.
    per_class: bool
    mean_size: float  # The mean number of classes in a set.
    # The class with the lowest coverage, or None if no conformal scores were saved by class.
    worst_class: ClassCoverage | None


@dataclass(frozen=True)
class IntervalRule:
    """Conformal prediction intervals."""

    coverage: float  # The coverage that was asked for, such as 0.9.
    mean_width: float  # Infinite if the calibration rows are too few for that coverage.


_Rule = TypeVar("_Rule", PrevalenceShift, DecisionRule, AbstentionRule, SetRule, IntervalRule)


@dataclass(frozen=True, kw_only=True)
class AppliedRules:
    """A record for each rule that the user asked for, and None for each other rule."""

    prevalence: PrevalenceShift | None = None
    decision: DecisionRule | None = None
    label_decisions: tuple[DecisionRule, ...] = ()  # A multi-label run has one for each label.
    abstention: AbstentionRule | None = None
    sets: SetRule | None = None
    intervals: IntervalRule | None = None

    @property
    def decision_threshold(self) -> float | dict[str, float] | None:
        """The threshold of the decisions, by label for a multi-label run, or None if none ran."""
        if self.label_decisions:
            return {rule.positive: rule.threshold for rule in self.label_decisions}
        return self.decision.threshold if self.decision else None

    def merge(self, n_rows: int, later: Self, n_later_rows: int) -> "AppliedRules":
        """Combine the results for `n_rows` with those of the same rules for a later block.

        A long file is predicted a block of rows at a time.
        """

        def pooled(first: _Rule | None, second: _Rule | None, mean_field: str) -> _Rule | None:
            """Average the one field that depends on the rows, weighted by the blocks' lengths."""
            if first is None or second is None:
                return second
            total = n_rows * getattr(first, mean_field) + n_later_rows * getattr(second, mean_field)
            return replace(second, **{mean_field: total / (n_rows + n_later_rows)})

        label_decisions = [
            pooled(first, second, "acted") or second
            for first, second in zip_longest(self.label_decisions, later.label_decisions)
        ]
        return AppliedRules(
            prevalence=pooled(self.prevalence, later.prevalence, "mean_risk"),
            decision=pooled(self.decision, later.decision, "acted"),
            label_decisions=tuple(label_decisions),
            abstention=pooled(self.abstention, later.abstention, "answered"),
            sets=pooled(self.sets, later.sets, "mean_size"),
            intervals=pooled(self.intervals, later.intervals, "mean_width"),
        )

    def warn_if_other_population(self, n_rows: int) -> None:
        """Warn if the rows are clearly not from a population with the prevalence that was named.

        If the prevalence is really p, the shifted risks have an expected value of p. By Hoeffding's
        (1963) bound, the chance that the mean of n risks is as far from p as the observed mean m is
        at most 2 exp(-n KL(m, p)), where KL is the divergence between two Bernoulli distributions.
        """
        shift = self.prevalence
        if shift is None:
            return
        from scipy.special import logit, rel_entr

        mean_risk = min(shift.mean_risk, 1)  # Rounding may have pushed the mean just above 1.
        divergence = rel_entr(mean_risk, shift.new) + rel_entr(1 - mean_risk, 1 - shift.new)
        # `FALSE_ALARMS` is the accepted chance of warning about rows that do fit the prevalence.
        # This is the condition 2 exp(-n KL) < FALSE_ALARMS, in logarithms.
        is_significant = n_rows * divergence > -np.log(FALSE_ALARMS / 2)
        is_large = abs(logit(mean_risk) - logit(shift.new)) > np.log(_MAX_ODDS_RATIO)
        if is_significant and is_large:
            warn(
                f"These rows do not come from a population with a prevalence of {shift.new:g}: "
                f"after the shift, their risks of {quote(shift.positive)} average {mean_risk:.3g}. "
                "Unless they are a selected part of that population, check "
                f"{option('prevalence')}, since their risks would be wrong."
            )


class Decisions(NamedTuple):
    """The result of applying the decision rules to some predictions.

    Attributes:
        predictions: The predictions, after any prevalence shift.
        columns: The output columns that the rules add, such as an interval's "low" and "high".
        rules: The record of each rule that was applied.
    """

    predictions: Predictions
    columns: dict[str, Array]
    rules: AppliedRules = AppliedRules()

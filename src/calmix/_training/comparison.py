"""The results of `calmix.compare`, which tests whether variants of Mixup beat training without it.

Each variant ("method") is trained with several seeds, and each such training is a run. A run is
compared with its baseline: the run without mixing that has the same seed, and so the same test
rows. Methods are identified by the labels under which the user listed them, such as "sk".

    ComparisonResult
        plan: ComparisonPlan                what was to be trained
        methods[label]: MethodResult        one method, over all its seeds
            runs: [ComparedRun]             each seed's scores, with its baseline's
            differences: Difference         for each metric, before and after calibration
        failed: [FailedRun]

These classes are plain data. `paired_differences.py` computes them, and the report shows them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from calmix._training.run_scores import Cost, RunScores, Stage
from calmix._utils.files import Json
from calmix.metrics._estimates import Interval


@dataclass(frozen=True, kw_only=True)
class ComparisonPlan:
    """The runs that a comparison sets out to train.

    Attributes:
        task: "classification" or "regression".
        n_seeds: The number of seeds with which each method is trained.
        epochs: The number of epochs, which is the same for every run.
        methods: Each label's method, as saved: its name and hyperparameters. No mixing comes first.
    """

    task: str
    n_seeds: int
    epochs: int
    methods: Mapping[str, Json]

    @property
    def baseline_label(self) -> str:
        """The label of the method that does not mix."""
        return next(iter(self.methods))


@dataclass(frozen=True)
class ComparedRun:
    """A finished run, paired with its baseline.

    `baseline` is None if this run is itself a baseline, or if its seed has no usable one.
    """

    seed: int
    scores: RunScores
    baseline: RunScores | None


@dataclass(frozen=True)
class FailedRun:
    """A run that raised an error."""

    method: str
    seed: int
    error: str


class Outcome(StrEnum):
    """A method's result against no mixing: unclear if the confidence interval includes 0."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class Difference:
    """A metric's value in a method's run minus that in its baseline, averaged over the seeds."""

    interval: Interval  # the mean difference, with its 95% confidence interval
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """The results of one method over its seeds.

    `means` and `differences` are indexed first by `Stage` (before or after calibration), and then
    by the metric's name: `means[Stage.CALIBRATED]["nll"]`.

    Attributes:
        runs: The finished runs, in the order of their seeds.
        means: The mean over seeds of each metric, and of the ends of its confidence interval.
        n_pairs: The number of runs that have a baseline.
        differences: The differences from the baselines, or None if no run has one.
        cost: The median of each cost over the runs, so that one slow run does not distort it.
        time_ratio: The median of a run's training time divided by its baseline's, or None likewise.
    """

    runs: Sequence[ComparedRun]
    means: Mapping[Stage, Mapping[str, Interval]]
    n_pairs: int
    differences: Mapping[Stage, Mapping[str, Difference]] | None
    cost: Cost
    time_ratio: float | None


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    """The results of a comparison.

    Attributes:
        plan: The runs that were to be trained.
        test_rows: The size of the first run's test set.
        metrics: The names of the metrics that are defined in every run.
        methods: The results of each method that has a finished run, by its label.
        failed: The runs that raised an error.
    """

    plan: ComparisonPlan
    test_rows: int
    metrics: Sequence[str]
    methods: Mapping[str, MethodResult]
    failed: Sequence[FailedRun]

    @property
    def primary_metric(self) -> str:
        """The one metric on which the verdict rests: the negative log-likelihood (NLL).

        A verdict that tested many metrics would find differences by chance.
        """
        return "gaussian_nll" if self.plan.task == "regression" else "nll"

    def primary_differences(self, stage: Stage) -> dict[str, Difference]:
        """Map the label of each method that has a baseline to its difference in NLL."""
        return {
            label: method.differences[stage][self.primary_metric]
            for label, method in self.methods.items()
            if method.differences
        }

    def methods_with_outcome(self, stage: Stage, outcome: Outcome) -> list[str]:
        """Return the labels of the methods with this outcome, the largest fall in NLL first."""
        nll_changes = {
            label: np.nan_to_num(difference.interval.value)
            for label, difference in self.primary_differences(stage).items()
            if difference.outcome is outcome
        }
        return sorted(nll_changes, key=lambda label: nll_changes[label])


def folder_name(label: str) -> str:
    """Return a method's label as it appears in folder names: "SK mild" gives "sk-mild"."""
    return re.sub(r"\W+", "-", label.casefold()).strip("-")

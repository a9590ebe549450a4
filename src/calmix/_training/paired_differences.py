"""The statistics of `calmix.compare`: each variant of Mixup against no mixing, paired by seed.

Each variant ("method") is trained with several seeds, and each such training is a run. Its baseline
is the run without mixing that has the same seed. The two have the same test rows, so most of the
noise cancels in their difference.

For each metric, before and after calibration:

1. Subtract the baseline's value from the run's, and average that over the seeds.
2. Give the mean a confidence interval that adds two variances: that over seeds, and that from the
   sample of test rows. The second comes from a block jackknife, for which every run has saved its
   metrics with one block of test rows left out at a time.
3. Call the method better or worse only if that interval excludes 0.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from calmix._training.comparison import (
    ComparedRun,
    ComparisonPlan,
    ComparisonResult,
    Difference,
    FailedRun,
    MethodResult,
    Outcome,
)
from calmix._training.run_scores import Cost, MetricScore, RunScores, Stage
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval
from calmix.metrics._interval import over_seeds_and_rows
from calmix.metrics._table import METRICS, metrics_for


class _Pair(NamedTuple):
    """The scores of two runs with the same seed: one with a method, and one without mixing."""

    method: RunScores
    baseline: RunScores


def compare_runs(
    plan: ComparisonPlan,
    runs_by_label: Mapping[str, Sequence[ComparedRun]],
    failed: Sequence[FailedRun],
) -> ComparisonResult:
    """Compute each method's mean metrics, and its differences from no mixing.

    Args:
        plan: The task, and the runs that were to be trained.
        runs_by_label: Each method's finished runs, under the label that the user gave the method.
            There must be at least one run in all.
        failed: The runs that raised an error, which are only passed on to the result.
    """
    all_runs = [run for runs in runs_by_label.values() for run in runs]
    metric_names = _metrics_defined_in_all(all_runs, plan.task)
    first_scores = all_runs[0].scores
    return ComparisonResult(
        plan=plan,
        test_rows=int(first_scores.block_sizes.sum()),
        metrics=metric_names,
        methods={
            label: _summarise_method(runs, metric_names)
            for label, runs in runs_by_label.items()
            if runs
        },
        failed=failed,
    )


def _metrics_defined_in_all(runs: Sequence[ComparedRun], task: str) -> list[str]:
    """Return the names of the metrics that every run and baseline has, calibrated and not."""
    all_scores = [run.scores for run in runs] + [run.baseline for run in runs if run.baseline]
    metric_sets = [scores.stages[stage].metrics for scores in all_scores for stage in Stage]
    candidates = metrics_for(task, compared=True)
    return [name for name in candidates if all(name in metrics for metrics in metric_sets)]


def _summarise_method(runs: Sequence[ComparedRun], metric_names: Sequence[str]) -> MethodResult:
    """Summarise one method's runs over their seeds."""
    pairs = [_Pair(run.scores, run.baseline) for run in runs if run.baseline]
    differences = None
    if pairs:
        differences = {
            stage: {name: _paired_difference(pairs, stage, name) for name in metric_names}
            for stage in Stage
        }
    means = {
        stage: {name: _mean_interval(runs, stage, name) for name in metric_names} for stage in Stage
    }
    return MethodResult(
        runs=runs,
        means=means,
        n_pairs=len(pairs),
        differences=differences,
        cost=_median_cost([run.scores.cost for run in runs]),
        time_ratio=_median_time_ratio(pairs) if pairs else None,
    )


def _paired_difference(pairs: Sequence[_Pair], stage: Stage, metric_name: str) -> Difference:
    """Estimate a metric's mean difference, method minus baseline, and say which did better."""
    method_scores = [pair.method.metric(stage, metric_name) for pair in pairs]
    baseline_scores = [pair.baseline.metric(stage, metric_name) for pair in pairs]
    # Leaving out an empty block changes nothing, so such blocks do not count in the jackknife.
    block_has_rows = np.sum([pair.method.block_sizes for pair in pairs], axis=0) > 0
    method_values = _value_matrix(method_scores, block_has_rows)
    baseline_values = _value_matrix(baseline_scores, block_has_rows)
    difference = over_seeds_and_rows(method_values - baseline_values)

    excludes_zero = difference.low > 0 or difference.high < 0
    if not excludes_zero:
        return Difference(difference, Outcome.UNCLEAR)
    ideal = METRICS[metric_name].ideal  # such as 1 for accuracy; None if lower is better
    if ideal is None:
        is_better = difference.value < 0
    else:
        method_gap = abs(_mean_value(method_scores) - ideal)
        baseline_gap = abs(_mean_value(baseline_scores) - ideal)
        is_better = method_gap < baseline_gap
    return Difference(difference, Outcome.BETTER if is_better else Outcome.WORSE)


def _value_matrix(scores_by_seed: Sequence[MetricScore], block_has_rows: Array) -> Array:
    """Return (seeds, 1 + blocks): a metric on all the test rows, and then without each block."""
    return np.array(
        [
            np.append(score.interval.value, score.jackknife_values[block_has_rows])
            for score in scores_by_seed
        ]
    )


def _mean_value(scores_by_seed: Sequence[MetricScore]) -> float:
    """Average a metric's value on all the test rows over the seeds."""
    return float(np.mean([score.interval.value for score in scores_by_seed]))


def _mean_interval(runs: Sequence[ComparedRun], stage: Stage, metric_name: str) -> Interval:
    """Average a metric's value, and each end of its confidence interval, over the runs."""
    intervals = [run.scores.metric(stage, metric_name).interval for run in runs]
    value, low, high = np.mean(intervals, axis=0)
    return Interval(value, low, high)


def _median_cost(costs: Sequence[Cost]) -> Cost:
    """Return the median of each measure of cost."""
    return Cost(
        seconds=float(np.median([cost.seconds for cost in costs])),
        training_seconds=float(np.median([cost.training_seconds for cost in costs])),
        forward_passes=float(np.median([cost.forward_passes for cost in costs])),
        peak_memory_mb=float(np.median([cost.peak_memory_mb for cost in costs])),
    )


def _median_time_ratio(pairs: Sequence[_Pair]) -> float:
    """Return how many times longer the method trains than its baseline, as a median over seeds."""
    ratios = [
        method.cost.training_seconds / baseline.cost.training_seconds for method, baseline in pairs
    ]
    return float(np.median(ratios))

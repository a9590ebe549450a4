"""Reduce one trained model to the test scores that `calmix.compare` saves and compares.

`compare` trains each variant of Mixup with several seeds, and each such training is a run. A run
is scored before and after calibration, and its time and memory are recorded.

To tell whether two runs really differ, one must know how much their metrics depend on the sample of
test rows. A block jackknife estimates that: the test rows are divided into blocks, and each metric
is computed again with one block left out at a time. `paired_differences.py` turns those values into
confidence intervals.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from calmix._audit.metrics import Metrics
from calmix._data.dataset import Dataset
from calmix._data.predictions import BinaryForecasts, Gaussians, Predictions
from calmix._data.splits import N_JACKKNIFE_BLOCKS, jackknife_blocks
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval
from calmix.metrics._table import Metric, metrics_for

if TYPE_CHECKING:
    from calmix._training.evaluation import Evaluation


class Stage(StrEnum):
    """Whether predictions are scored after or before calibration. The values are JSON keys."""

    CALIBRATED = "metrics"
    UNCALIBRATED = "uncalibrated"


@dataclass(frozen=True)
class Cost:
    """The cost of a run.

    Attributes:
        seconds: The time for the whole run, with its report.
        training_seconds: The time for training alone.
        forward_passes: The passes through the network in one training step.
        peak_memory_mb: The memory of the weights and of one step's tensors.
    """

    seconds: float
    training_seconds: float
    forward_passes: float
    peak_memory_mb: float


@dataclass(frozen=True)
class MetricScore:
    """One metric of one run.

    Attributes:
        interval: Its value on all the test rows, with a confidence interval.
        jackknife_values: Its value with each block left out in turn, or NaN where it is undefined.
    """

    interval: Interval
    jackknife_values: Array


@dataclass(frozen=True)
class StageScores:
    """A run's results, either before or after calibration.

    Attributes:
        metrics: The score of each metric, by its name.
        diagram_data: What a reliability diagram needs of the n test rows, stacked for saving. For a
            classifier it is (2, n): whether each prediction is correct, and its confidence. For a
            regression it is (3, n): the target, and the predicted mean and standard deviation.
    """

    metrics: Mapping[str, MetricScore]
    diagram_data: Array


@dataclass(frozen=True, kw_only=True)
class RunScores:
    """All that a comparison keeps of one run.

    Attributes:
        block_sizes: The number of test rows in each block of the jackknife.
        weight: Each test row's sample weight, if there are any.
        cluster: Each test row's group of dependent rows, such as its patient, if there are any.
        stages: The results before and after calibration.
        cost: The time and memory that the run took.
    """

    block_sizes: Array
    weight: Array | None
    cluster: Array | None
    stages: Mapping[Stage, StageScores]
    cost: Cost

    def metric(self, stage: Stage, name: str) -> MetricScore:
        """Return the score of the metric with this name, before or after calibration."""
        return self.stages[stage].metrics[name]

    def predictions(self, stage: Stage) -> BinaryForecasts | Gaussians:
        """Rebuild the test predictions in the form that a reliability diagram takes."""
        arrays = self.stages[stage].diagram_data
        is_regression = len(arrays) == 3  # See `StageScores.diagram_data`.
        if is_regression:
            y, mean, std = arrays
            return Gaussians(y=y, mean=mean, std=std, weight=self.weight, cluster=self.cluster)
        is_correct, confidence = arrays
        return BinaryForecasts(
            y=is_correct.astype(bool),
            probability=confidence,
            weight=self.weight,
            cluster=self.cluster,
        )


def score_run(evaluation: "Evaluation", test: Dataset, seconds: float) -> RunScores:
    """Return a finished run's test metrics, each with its jackknife values, and its cost.

    Args:
        evaluation: The trained model, its test predictions, and their metrics.
        test: The test rows.
        seconds: The time that the whole run took.
    """
    # The blocks are not drawn from the run's seed, so runs with the same test rows share them.
    block_of_row = jackknife_blocks(test.position, test.cluster, test.time)
    calibrated_metrics = evaluation.audit.metrics
    uncalibrated_metrics = evaluation.audit.uncalibrated_metrics
    assert uncalibrated_metrics is not None
    calibrated = _score_stage(evaluation.calibrated, calibrated_metrics, block_of_row)
    uncalibrated = _score_stage(evaluation.uncalibrated, uncalibrated_metrics, block_of_row)

    training_cost = evaluation.model.training.cost
    return RunScores(
        block_sizes=np.bincount(block_of_row, minlength=N_JACKKNIFE_BLOCKS),
        weight=evaluation.calibrated.weight,
        cluster=evaluation.calibrated.cluster,
        stages={Stage.CALIBRATED: calibrated, Stage.UNCALIBRATED: uncalibrated},
        cost=Cost(
            seconds=seconds,
            training_seconds=training_cost.training_seconds,
            forward_passes=training_cost.forward_passes,
            peak_memory_mb=training_cost.peak_memory_mb,
        ),
    )


def _score_stage(
    predictions: Predictions, metrics_on_all_rows: Metrics, block_of_row: Array
) -> StageScores:
    """Add jackknife values to each metric that comparisons show and that these rows define."""
    jackknife_samples = [predictions[block_of_row != block] for block in range(N_JACKKNIFE_BLOCKS)]
    scores = {}
    for name, metric in metrics_for(predictions.task, compared=True).items():
        interval = metrics_on_all_rows[name]
        if interval is not None:
            values = [_value_or_nan(metric, sample) for sample in jackknife_samples]
            scores[name] = MetricScore(interval, jackknife_values=np.array(values))
    return StageScores(scores, diagram_data=np.stack(predictions.reliability_arrays()))


def _value_or_nan(metric: Metric, predictions: Predictions) -> float:
    """Return the metric's value, or NaN if there are no rows or it is undefined for them."""
    estimate = metric.estimate(predictions) if len(predictions) else None
    return np.nan if estimate is None else estimate.value

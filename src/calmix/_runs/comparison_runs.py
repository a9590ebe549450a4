"""Save the scores of the models that `calmix compare` trains, and pair each with its baseline.

A *run* is one mixing method trained with one seed, in the folder `runs/METHOD-SEED`. Its *baseline*
is the run without mixing that has the same seed, and so the same test rows. `compare` calls
`write_scores` after each run, and builds its report from `ComparisonRuns.finished`.

A comparison may have been begun by an earlier calmix version that trained differently. Its runs are
called *earlier* runs. They are never paired with runs of the current version, because a difference
could come from the version, such as another choice of calibrator, and not from mixing. If a seed
has an earlier baseline and current runs, a second baseline is trained for them, in
`baselines/SEED`.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy

from calmix._runs.plans import EarlierRelease
from calmix._training.comparison import ComparedRun, folder_name
from calmix._training.run_scores import Cost, MetricScore, RunScores, Stage, StageScores
from calmix._utils.files import Tensors, strip_prefix, write_file
from calmix._utils.run_folder import is_run
from calmix.metrics._estimates import Interval

# This file is written last, so a run that has it is finished.
SCORES = "scores.safetensors"


@dataclass(frozen=True)
class ComparisonRuns:
    """The runs in a comparison's folder.

    Attributes:
        labels: The names under which the methods are shown. The first is the baseline's.
        earlier_runs: The folder names of the runs that an earlier version finished.
        keeps_models: Whether a finished run has a saved model, and not only a report.
    """

    folder: Path
    labels: Sequence[str]
    earlier_runs: Sequence[str]
    keeps_models: bool

    @classmethod
    def open(
        cls, folder: Path, labels: Sequence[str], earlier: EarlierRelease | None, keeps_models: bool
    ) -> Self:
        """Open the runs. A damaged run is not listed as earlier, because it will be retrained."""
        runs = cls(folder, labels, earlier_runs=(), keeps_models=keeps_models)
        names = earlier.runs if earlier else ()
        intact = [name for name in names if runs.read(folder / "runs" / name)]
        return replace(runs, earlier_runs=intact)

    def path(self, label: str, seed: int) -> Path:
        return self.folder / "runs" / f"{folder_name(label)}-{seed}"

    def second_baseline_path(self, seed: int) -> Path:
        return self.folder / "baselines" / str(seed)

    def read(self, path: Path) -> RunScores | None:
        """Return a finished run's scores, or None if they are missing or damaged."""
        if self.keeps_models and not is_run(path):
            return None
        try:
            return _from_tensors(safetensors.numpy.load((path / SCORES).read_bytes()))
        except (OSError, safetensors.SafetensorError, LookupError, TypeError):
            return None

    def needs_second_baseline(self, seed: int) -> bool:
        """Return whether this seed has an earlier baseline, and a finished current run."""
        baseline, *others = (self.path(label, seed) for label in self.labels)
        if baseline.name not in self.earlier_runs:
            return False
        return any(path.name not in self.earlier_runs and self.read(path) for path in others)

    def finished(self, seeds: int) -> dict[str, list[ComparedRun]]:
        """Map each label to its finished runs, in the order of their seeds."""
        runs: dict[str, list[ComparedRun]] = {label: [] for label in self.labels}
        for seed in range(seeds):
            for label in self.labels:
                scores = self.read(self.path(label, seed))
                if scores is None:
                    continue
                baseline = self._baseline(label, seed)
                # Confidence intervals come from a jackknife, which leaves out one block of test
                # rows at a time. Two runs can be paired only if they have the same blocks.
                if baseline and not np.array_equal(scores.block_sizes, baseline.block_sizes):
                    baseline = None
                runs[label].append(ComparedRun(seed, scores, baseline))
        return runs

    def _baseline(self, label: str, seed: int) -> RunScores | None:
        """Return the run without mixing that has the same seed and the same version."""
        if label == self.labels[0]:
            return None
        baseline = self.path(self.labels[0], seed)
        is_earlier = self.path(label, seed).name in self.earlier_runs
        if is_earlier == (baseline.name in self.earlier_runs):
            return self.read(baseline)
        return None if is_earlier else self.read(self.second_baseline_path(seed))


def write_scores(path: Path, scores: RunScores) -> None:
    """Save a run's scores in its folder, which marks it as finished."""
    write_file(path / SCORES, safetensors.numpy.save(_to_tensors(scores)))


def _to_tensors(scores: RunScores) -> Tensors:
    """Flatten the scores into named arrays, whose names are a saved format.

    Each run is scored at two stages, before and after calibration, and STAGE names one of them.

    - "STAGE.METRIC": the value, the two ends of its confidence interval, and its jackknife values.
    - "STAGE.rows": each test row's prediction, for the reliability diagram.
    - "blocks": the number of test rows in each jackknife block.
    - "cost.NAME": one measure of time or memory.
    - "weight" and "cluster": those of the test rows, if they have any.
    """
    tensors = {"blocks": scores.block_sizes}
    for name, value in asdict(scores.cost).items():
        tensors[f"cost.{name}"] = np.array(float(value))
    if scores.weight is not None:
        tensors["weight"] = scores.weight
    if scores.cluster is not None:
        tensors["cluster"] = scores.cluster
    for stage, stage_scores in scores.stages.items():
        for name, score in stage_scores.metrics.items():
            tensors[f"{stage}.{name}"] = np.array([*score.interval, *score.jackknife_values], float)
        tensors[f"{stage}.rows"] = stage_scores.diagram_data
    return tensors


def _from_tensors(tensors: Tensors) -> RunScores:
    """Rebuild the scores from the arrays of `_to_tensors`."""
    stages = {}
    for stage in Stage:
        saved = strip_prefix(stage, tensors)
        diagram_data = saved.pop("rows")
        # The first three numbers are the value and its interval, and the rest are the jackknife's.
        metrics = {
            name: MetricScore(Interval(*values[:3]), values[3:]) for name, values in saved.items()
        }
        stages[stage] = StageScores(metrics, diagram_data)
    cost = Cost(*(float(tensors[f"cost.{field.name}"]) for field in fields(Cost)))
    return RunScores(
        block_sizes=tensors["blocks"],
        weight=tensors.get("weight"),
        cluster=tensors.get("cluster"),
        stages=stages,
        cost=cost,
    )

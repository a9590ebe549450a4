"""What a comparison keeps of one run: enough to pair it with any other, and to draw it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array
from calmix._folders import Tensors, prefixed, under
from calmix.metrics._rows import Events, Gaussians
from calmix.report._measures import MEASURES, Json, top_label
from calmix.report._report import Report

COMPARED = {
    "classification": ("accuracy", "nll", "brier", "ece", "adaptive_ece"),
    "regression": ("rmse", "mape", "gaussian_nll", "crps", "uce", "ence", "coverage"),
}
DECIDING = {"classification": "nll", "regression": "gaussian_nll"}
STAGES = {"metrics": "After calibration", "uncalibrated": "Before calibration"}
COSTS = "seconds", "training_seconds", "forward_passes", "peak_memory_mb"


@dataclass(frozen=True)
class Scored:
    """Under "STAGE.METRIC" are the value, its interval's ends, and the value without each block of test rows."""

    tensors: Tensors

    @classmethod
    def of(cls, report: Report, blocks: Array, block_count: int) -> Self:
        summary, tensors = report._summary, {"blocks": np.bincount(blocks, minlength=block_count)}
        kept = [np.flatnonzero(blocks != block) for block in range(block_count)]
        for stage, rows in zip(STAGES, report._rows.values(), strict=True):
            keys = [key for key in COMPARED[summary["task"]] if summary[stage][key]]
            parts = (rows.take(index) if len(index) else None for index in kept)
            without = [[part and MEASURES[key].estimate(part, report._bins).value for key in keys] for part in parts]  # type: ignore[union-attr]
            for key, *values in zip(keys, *without, strict=True):
                tensors[f"{stage}.{key}"] = np.array([*summary[stage][key].values(), *values], float)
            if isinstance(rows, Gaussians):
                tensors[f"{stage}.rows"] = np.stack([rows.y, rows.mean, rows.std])
            else:
                tensors[f"{stage}.rows"] = np.stack([top_label(rows).y, top_label(rows).probability])
        return cls(tensors)

    def costing(self, **costs: float) -> "Scored":
        return Scored(self.tensors | prefixed("cost", {name: np.array(float(costs[name])) for name in COSTS}))

    @property
    def cost(self) -> Json:
        return {name: float(under("cost", self.tensors)[name]) for name in COSTS}

    def has(self, key: str) -> bool:
        return all(f"{stage}.{key}" in self.tensors for stage in STAGES)

    def interval(self, stage: str, key: str) -> Array:
        return self.tensors[f"{stage}.{key}"][:3]

    def jackknifed(self, stage: str, key: str) -> Array:
        return np.delete(self.tensors[f"{stage}.{key}"], [1, 2])

    def rows(self, stage: str) -> Events | Gaussians:
        y, *predicted = self.tensors[f"{stage}.rows"]
        return Events(y.astype(bool), None, predicted[0]) if len(predicted) == 1 else Gaussians.of(y, *predicted)

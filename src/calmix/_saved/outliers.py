"""Flagging rows that lie far from all the training rows, where no calibration says what the confidence is worth."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from calmix._arrays import Array

REFERENCE_ROWS = 2048
FALSE_ALARMS = 0.01


@dataclass
class Outliers:
    """The score is the distance to the nearest of a sample of training embeddings (Sun et al. 2022).

    For pictures, embeddings are scaled to unit length first: an unfamiliar picture excites few features, and would
    otherwise look close to everything. In a table, it is an extreme row that makes a long embedding.
    """

    reference: Array  # float32 (rows, width)
    unit_length: bool
    threshold: float = math.inf

    def scores(self, embedding: Tensor) -> Array:
        points, reference = embedding.cpu().double(), torch.from_numpy(self.reference).double()
        if self.unit_length:
            points, reference = functional.normalize(points), functional.normalize(reference)
        nearest = torch.addmm(reference.square().sum(dim=1), points, reference.T, alpha=-2).argmin(dim=1)
        return (points - reference[nearest]).norm(dim=1).numpy()

    def set_threshold(self, held_out: Array) -> None:
        """With fewer than 99 rows this is their largest score, and one new row in n + 1 exceeds it."""
        rank = min(len(held_out), math.ceil((len(held_out) + 1) * (1 - FALSE_ALARMS)))
        self.threshold = float(np.sort(held_out)[rank - 1]) * (1 + 1e-6) + 1e-5  # rounding alone flags nothing

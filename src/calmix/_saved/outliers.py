"""Flagging rows that lie far from all the training rows, where no calibration says what the confidence is worth."""

import math
from dataclasses import dataclass
from functools import cached_property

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

    For images, embeddings are scaled to unit length first: an unfamiliar image excites few features, and would
    otherwise look close to everything. In a table, it is an extreme row that makes a long embedding.
    """

    reference: Array  # float32 (rows, width)
    unit_length: bool
    threshold: float = math.inf

    def scores(self, embedding: Tensor) -> Array:
        points, (reference, centre, centred, lengths) = self._scaled(embedding.cpu().float()), self._index
        nearest = torch.addmm(lengths, points - centre, centred, alpha=-2).numpy().argmin(axis=1)
        return (points.double() - reference[nearest]).norm(dim=1).numpy()

    def _scaled(self, points: Tensor) -> Tensor:
        return functional.normalize(points) if self.unit_length else points

    @cached_property
    def _index(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The product form of a distance cancels digits, so the common offset goes first."""
        reference = self._scaled(torch.from_numpy(self.reference))
        centred = reference - reference.mean(dim=0)
        return reference, reference.mean(dim=0), centred.T.contiguous(), centred.square().sum(dim=1)

    def set_threshold(self, held_out: Array) -> None:
        """With fewer than 99 rows this is their largest score, and one new row in n + 1 exceeds it."""
        rank = min(len(held_out), math.ceil((len(held_out) + 1) * (1 - FALSE_ALARMS)))
        self.threshold = float(np.sort(held_out)[rank - 1]) * (1 + 1e-6) + 1e-5  # rounding alone flags nothing

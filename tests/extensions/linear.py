"""A kind of ensemble member: least squares, for a regression."""

from dataclasses import dataclass

import numpy as np
import torch

from calmix._export.scorers import MEMBER_MODULES
from calmix._models.ensemble import MEMBERS
from calmix._training.learners.vectors.candidates import Candidate
from calmix._training.learners.vectors.learner import TRAINERS
from calmix.mixing import NoMixup


class LinearMember:
    """The scorer, in NumPy. The first row of the coefficients is the intercept."""

    def __init__(self, settings, weights, dtype):
        self.coefficients = weights["coefficients"]

    def __call__(self, x):
        return x @ self.coefficients[1:] + self.coefficients[0], None


class LinearModule(torch.nn.Module):
    """The same in torch, for export."""

    def __init__(self, settings, weights):
        super().__init__()
        self.coefficients = torch.tensor(weights["coefficients"])

    def forward(self, x):
        return x.double() @ self.coefficients[1:] + self.coefficients[0]


@dataclass
class LinearCandidate(Candidate):
    kind = "linear"
    variant = "least squares"

    def saved(self):
        return {}, self.best_parameters

    def features_used(self):
        return np.arange(len(self.best_parameters["coefficients"]) - 1)


def train_linear(search):
    """Fit a model for each fold, and add their mean to the search."""
    learner = search.learner
    held_out = search.held_out
    rows = learner.data.train
    folds = learner.data.folds
    x = np.column_stack([np.ones(len(rows)), rows.features])
    y = np.column_stack([learner.task.encode(rows.y), np.zeros(len(rows))])  # the log std is 0

    fits = [np.linalg.lstsq(x[folds != k], y[folds != k])[0] for k in range(learner.n_folds)]
    by_fold = np.array(fits)
    outputs = np.einsum("ij,ijk->ik", x[held_out.train_indices], by_fold[held_out.folds])
    candidate = LinearCandidate(NoMixup(), {"coefficients": by_fold.mean(axis=0)}, outputs=outputs)
    candidate.record_losses(*learner.losses(outputs, held_out.rows))
    search.add([candidate])


def register(monkeypatch):
    """List each part in its own layer, for the length of a test."""
    monkeypatch.setitem(MEMBERS, "linear", LinearMember)
    monkeypatch.setitem(TRAINERS, "linear", train_linear)
    monkeypatch.setitem(MEMBER_MODULES, "linear", LinearModule)

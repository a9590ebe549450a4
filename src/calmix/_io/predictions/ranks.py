"""The strength of the evidence that a set of columns is a file's predictions.

A file often has several such sets, called *candidates*. `candidates.py` finds them, and keeps those
of the best rank. *Scores* are probabilities or logits, and a *lone* score is a single column for
one of two classes. A *top label* is a predicted class with its confidence.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from calmix._io.predictions.roles import Roles


class Rank(IntEnum):
    """The strength of the evidence for a candidate, from the strongest to the weakest.

    A lower value is stronger, so `min` gives the best rank.
    """

    # The examples are column names, in a file whose labels are cat and dog.
    # A score for each class: prob_cat and prob_dog.
    EVERY_CLASS = auto()
    # calmix's own names, p_<class>, in columns that do not sum to 1 or that name other classes.
    # They rank high so that the user is told of that fault.
    CALMIX_SCORES = auto()
    # A top label under calmix's own names: prediction and confidence.
    CALMIX_TOP_LABEL = auto()
    # A regression's mean and std.
    MEAN_AND_STD = auto()
    # A lone score whose name gives one of the labels: prob_cat.
    NAMED_CLASS = auto()
    # Log-probabilities that name the labels: logprob_cat and logprob_dog.
    LOGPROBS = auto()
    # A lone score, y_prob, beside a column of labels; or another tool's top label: y_pred and conf.
    LIKELY = auto()
    # Two columns that may not belong together: correct and confidence, or y_pred and std.
    LOOSE_PAIR = auto()
    # Weak evidence, such as y_prob with no column of labels.
    POSSIBLE = auto()
    # The name fits, but the values do not: risk, with values far above 1.
    UNLIKELY = auto()


class Ranked(NamedTuple):
    """A candidate with its rank. The `Roles` name only the columns of the predictions."""

    rank: Rank
    candidate: Roles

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

    EVERY_CLASS = auto()  # a score for each class
    CALMIX_SCORES = auto()  # columns p_<class> that do not sum to 1, or whose classes are no labels
    CALMIX_TOP_LABEL = auto()  # the columns `prediction` and `confidence`
    MEAN_AND_STD = auto()  # a regression's mean and standard deviation
    NAMED_CLASS = auto()  # one score, whose name gives one of the labels
    LOGPROBS = auto()  # columns logprob_<class> that name the labels
    LIKELY = auto()  # a lone score beside a label column, or another tool's top label
    LOOSE_PAIR = auto()  # `correct` with a confidence, or a prediction with a std
    POSSIBLE = auto()  # a lone score with no label column, or other weak evidence
    UNLIKELY = auto()  # the names fit, but the values do not


class Ranked(NamedTuple):
    """A candidate with its rank. The `Roles` name only the columns of the predictions."""

    rank: Rank
    candidate: Roles

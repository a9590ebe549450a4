"""Catch scores that were given as the wrong kind, such as probabilities passed as logits.

Such a mistake would not fail by itself: a softmax of probabilities gives valid but wrong results.
So a classifier's scores pass through `check_score_kind` before they are converted.
"""

from calmix._io.predictions.logprobs import check_not_logprobs
from calmix._io.predictions.roles import Expected
from calmix._io.predictions.scores import Scores
from calmix._utils.messages import option
from calmix._utils.mistaken_logits import check_not_probabilities


def check_score_kind(scores: Scores, expected: Expected) -> None:
    """Raise an error if the values contradict the kind of scores that they were given as.

    Args:
        scores: The values, with their kind as `role`: "probs", "logits" or "logprobs".
        expected: Its `classes` are set if earlier rows, such as a saved calibrator's, fixed them.
    """
    if scores.role == "probs":
        file_columns = scores.columns if scores.is_from_source else ()
        check_not_logprobs(scores.values, file_columns)
    elif scores.role == "logits":
        check_not_probabilities(scores.values, _remedy_for_probabilities(scores, expected))


def _remedy_for_probabilities(scores: Scores, expected: Expected) -> str:
    if expected.classes and not scores.columns:  # a bare array for a calibrator fitted on logits
        return "Pass logits, as before, or give probabilities in columns named p_<class>."
    return f"Pass probabilities with {option('probs')}, in place of {option('logits')}."

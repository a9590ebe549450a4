"""Find the sets of columns that could be a file's predictions, when the user has named none.

A file often has several: probabilities for every class, say, beside the predicted class and its
confidence. Each such set is a *candidate*, held as a `Roles`, and has a `Rank` for the strength of
the evidence. `choose.py` takes the best candidate, and asks the user if there is a tie or none.

The `Header` says which role each column's name suggests, and by which tool's naming *convention*.
`CALMIX` is calmix's own convention. *Scores* are probabilities, logits or log-probabilities.
"""

import re
from collections.abc import Iterator

from calmix._data.predictions import Gaussians, Probabilities
from calmix._io.predictions.conventions import CALMIX
from calmix._io.predictions.header import MAX_SUM_ERROR, Header
from calmix._io.predictions.label_named_scores import scores_named_for_labels
from calmix._io.predictions.ranks import Rank, Ranked
from calmix._io.predictions.roles import Roles
from calmix._io.predictions.score_candidates import ScoreFinder

# Words in a column's name for which the column is offered to the user as possible logits.
_LOGIT_WORDS = re.compile("score|margin|odds", re.IGNORECASE)


def best_candidates(header: Header) -> list[Roles]:
    """Return the candidates of the best rank, in an order that does not depend on the file."""
    finder = ScoreFinder(header)
    ranked = [*finder.probs_and_logits(), *finder.logprobs(), *_pair_candidates(header)]
    has_strong_candidate = any(rank < Rank.LIKELY for rank, _ in ranked)  # Lower is stronger.
    if not has_strong_candidate:
        ranked += scores_named_for_labels(header)  # columns such as No and Yes
    # Prefer the expected type. If no candidate has it, a later check reports the mismatch.
    of_expected_type = [entry for entry in ranked if _has_expected_type(header, entry.candidate)]
    ranked = of_expected_type or ranked
    best_rank = min((rank for rank, _ in ranked), default=None)
    best = [candidate for rank, candidate in ranked if rank == best_rank]
    return sorted(best, key=lambda candidate: candidate.used)


def _has_expected_type(header: Header, candidate: Roles) -> bool:
    """Return whether a candidate is of the kind that a saved calibrator or earlier rows had."""
    if header.expected.prediction_type is Probabilities:
        return bool(candidate.scores)
    if header.expected.prediction_type is Gaussians:
        return bool(candidate.std)
    return True


def _pair_candidates(header: Header) -> Iterator[Ranked]:
    """Yield the candidates that are a pair of columns.

    A confidence goes with the predicted class, or with whether that was `correct`. A regression's
    std goes with its mean, or else with a column that is named as a prediction.
    """
    predictions = header.best_columns_for("prediction")
    for confidence in header.best_columns_for("confidence"):
        for prediction in predictions:
            convention = header.recognised[prediction].convention
            has_calmix_names = (
                convention is CALMIX and header.recognised[confidence].convention is CALMIX
            )
            pair = Roles(prediction=prediction, confidence=confidence, convention=convention)
            yield Ranked(Rank.CALMIX_TOP_LABEL if has_calmix_names else Rank.LIKELY, pair)
        for correct in header.columns_for("correct"):
            pair = Roles(correct=correct, confidence=confidence, convention=CALMIX)
            yield Ranked(Rank.LOOSE_PAIR, pair)

    means = header.columns_for("mean")
    for std in header.best_columns_for("std"):
        for mean in means or predictions:
            pair = Roles(mean=mean, std=std, convention=CALMIX)
            yield Ranked(Rank.MEAN_AND_STD if means else Rank.LOOSE_PAIR, pair)


def guess_candidates(header: Header) -> Iterator[Roles]:
    """Yield guesses from the values, for an error to offer if the names give no candidate."""
    unassigned = [column for column in header.free if column not in header.columns_for("label")]
    fractions = list(filter(header.holds_fractions, unassigned))  # values from 0 to 1
    if len(fractions) > 1 and header.sum_error(fractions) < MAX_SUM_ERROR:  # They sum to 1.
        yield Roles(probs=fractions)
        return

    predictions = header.predicted_class_columns
    label_column = header.source.find("label")
    if not predictions and label_column:  # some tools call their own answer "label"
        predictions = [label_column]
    for column in fractions:
        yield Roles(probs=[column])
        for correct in header.columns_for("correct"):
            yield Roles(correct=correct, confidence=column)
        for prediction in predictions:
            yield Roles(prediction=prediction, confidence=column)
    for column in filter(_LOGIT_WORDS.search, unassigned):
        yield Roles(logits=[column])

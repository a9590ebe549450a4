"""Settle on one set of columns as the predictions, for `resolve_roles`.

A *role* is what a column holds, and a `Roles` says which columns have each role. A *form* is a
tuple of roles that make up predictions, such as ("probs",) or ("mean", "std"). Two have names:

    TOP_LABELS   ("prediction", "confidence")   a predicted class, and its probability
    ANSWERS      ("correct", "confidence")      whether an answer, such as a language model's, was
                                                right, and the model's confidence in it

The `Header` describes the file. Its `user_columns` are the columns that the user's options name, by
role, and `columns_for(role)` falls back on those whose names suggest the role. Its `expected` says
what is known beforehand, such as the type of predictions that a saved calibrator was fitted on.

The user's options decide, or else the best *candidate* does: the set of columns whose names and
values best fit one form. If there are several candidates or none, the error offers the options for
each way to read the file. The *truth* is the column of observed labels or targets.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from calmix._data.predictions import Answers
from calmix._io.predictions.candidates import best_candidates, guess_candidates
from calmix._io.predictions.contradictions import check_and_find_risk_class
from calmix._io.predictions.header import Header
from calmix._io.predictions.offers import MAX_OFFERED_READINGS, offer_readings
from calmix._io.predictions.roles import ANSWERS, FORMS, MEANINGS, TOP_LABELS, Form, Roles
from calmix._io.predictions.truth import TruthFinder
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote_all
from calmix._utils.mistaken_logits import look_like_probabilities

# An error lists at most this many of the file's columns.
_MAX_LISTED_COLUMNS = 30


class NoPredictionsFound(Ambiguous):
    """The error for a source in which no column is recognised as a prediction."""


def choose_predictions(header: Header) -> Roles:
    """Return the roles of the columns that hold the predictions."""
    form = _requested_form(header)
    if form:
        return _complete_form(header, form)

    candidates = best_candidates(header)
    if header.expected.is_multilabel:
        candidates = [candidate for candidate in candidates if candidate.scores]
    if not candidates:
        raise _no_predictions_error(header)
    if len(candidates) > 1:
        roles = {role for candidate in candidates for role in candidate.by_role()}
        if roles == {"probs", "logits"}:
            problem = f"{header.source.name} has both logits and probabilities."
        else:
            problem = f"{header.source.name} has more than one set of predictions."
        raise Ambiguous(problem, _offer_with_truths(header, candidates))
    return candidates[0]


def _requested_form(header: Header) -> Form | None:
    """Return the form of predictions that the user's options imply, or None if they imply none.

    For example, the option `mean` implies ("mean", "std"). Together with `probs`, it is an error.
    """
    forms = [
        form
        for form in FORMS
        if form not in (TOP_LABELS, ANSWERS) and any(role in header.user_columns for role in form)
    ]
    form_with_confidence = _requested_form_with_confidence(header)
    if form_with_confidence:
        forms.append(form_with_confidence)
    if len(forms) > 1:
        first, second = (_option_behind(form, header) for form in forms[:2])
        raise CalmixError(
            f"{first} and {second} name different kinds of prediction. Give one kind."
        )
    return forms[0] if forms else None


def _requested_form_with_confidence(header: Header) -> Form | None:
    """Return which of the two forms that have a confidence is asked for, if either is."""
    if header.expected.prediction_type is Answers or "correct" in header.user_columns:
        return ANSWERS  # even if a predicted class stands beside `correct`
    if "prediction" in header.user_columns:
        return TOP_LABELS
    if "confidence" not in header.user_columns:
        return None
    # The file's other columns show what the confidence goes with.
    if header.columns_for("correct") and not header.columns_for("prediction"):
        return ANSWERS
    return TOP_LABELS


def _option_behind(form: Form, header: Header) -> str:
    """Return the option by which the user asked for this form, as a message spells it."""
    named_roles = [role for role in form if role in header.user_columns]
    if named_roles:
        return option(named_roles[0])
    # The user named none of its columns, so this is `ANSWERS`, which `header.expected` asked for.
    return option("confidence")


def _complete_form(header: Header, form: Form) -> Roles:
    """Return the user's columns for a form. The other column of a pair is found by its name."""
    if len(form) == 1:
        return Roles.of({form[0]: header.user_columns[form[0]]})
    columns = {role: header.best_columns_for(role) for role in form}
    if form == ANSWERS and not columns["correct"]:  # New answers have not been graded yet.
        del columns["correct"]
    for role, matches in columns.items():
        if len(matches) != 1:
            content = "confidences" if role == "confidence" else MEANINGS[role]
            raise CalmixError(
                f"Name the column of {content} with {option(role)}. {header.source.name} has "
                f"{quote_all(header.source.columns, _MAX_LISTED_COLUMNS)}."
            )
    return Roles.of(columns)


def _offer_with_truths(
    header: Header, candidates: Sequence[Roles]
) -> dict[str, dict[str, str | None]]:
    """Offer each candidate with each possible truth, so that every offered command is complete.

    The result maps a description of each way to read the file to the options that select it.
    """
    if header.expected.is_multilabel or "label" in header.user_columns:
        return offer_readings(header, candidates)
    complete = []
    for candidate in candidates:
        if candidate.correct:  # That column takes the place of the truth.
            complete.append(candidate)
        else:
            truths = TruthFinder(header, candidate).search().columns
            complete += [replace(candidate, label=truth) for truth in truths]
    return offer_readings(header, complete or candidates)


def _no_predictions_error(header: Header) -> CalmixError:
    """Return an error that lists the usual names, and offers guesses that the values allow."""
    source = header.source
    columns = quote_all(source.columns, _MAX_LISTED_COLUMNS) or "nothing"
    if header.expected.is_multilabel:
        return CalmixError(
            f"{source.name} needs a column label_<name> for each label, and either p_<name> or "
            f"logit_<name>; or name them in order with {option('label')} and {option('probs')}. "
            f"It has {columns}."
        )
    problem = (
        f"Cannot tell which columns of {source.name} hold predictions; it has {columns}. "
        "Name them p_<class>, logit_<class>, logprob_<class>, prediction and confidence, or mean "
        f"and std; or point to them with {option('probs')}, {option('logits')}, "
        f"{option('logprobs')}, {option('prediction')} or "
        f"{option('correct')} and {option('confidence')}, or {option('mean')} and {option('std')}. "
        f"Notes above the header need {option('skip_rows')}."
    )
    if source.find("low") and source.find("high"):
        problem += f" Intervals in low and high need {option('level')}."
    guesses = islice(guess_candidates(header), MAX_OFFERED_READINGS)
    plausible = [guess for guess in guesses if not _is_contradicted(header, guess)]
    return NoPredictionsFound(problem, _offer_with_truths(header, plausible))


def _is_contradicted(header: Header, guess: Roles) -> bool:
    """Return whether following a guess would only lead to another error."""
    if guess.logits and look_like_probabilities(header.source.numbers(guess.logits[0])):
        return True
    try:
        truths = TruthFinder(header, guess).search().columns
        # This raises an error if the values contradict the guess.
        check_and_find_risk_class(header, guess, truths[0] if truths else None)
    except CalmixError:
        return True
    return False

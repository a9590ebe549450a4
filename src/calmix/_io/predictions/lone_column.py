"""Decide which of two classes a *lone* column, the only column of scores, is for.

*Scores* are probabilities, logits or log-probabilities. The first rule that applies decides:

1. The column's name gives a class, as p_cat does, or the predicted classes show it.
2. The name ends in a label, as model_a_cat does.
3. The user named the positive class.
4. The classes have a default order, such as no and yes, and the column is for the second.

If none applies, an error asks the user. docs/files.md gives the rules in full.
"""

from calmix._io.predictions.class_names import NO_MATCH, respell_as_labels, split_words
from calmix._io.predictions.conventions import class_in
from calmix._io.predictions.evidence import are_higher_in
from calmix._io.predictions.scores import Scores
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.text import (
    Categorical,
    Matcher,
    binary_class_pair,
    find_positive,
    is_non_numeric,
)

# After one of these words, as in "not_fraud", a label does not name the scored class.
_NEGATIONS = frozenset({"no", "non", "not", "never", "without"})


def classes_of_lone_column(
    scores: Scores, truth: Categorical | None, known: list[str] | None, positive: object
) -> list[str]:
    """Return [other class, scored class] for a lone column.

    Args:
        scores: The column.
        truth: The observed labels, if there are any.
        known: The classes of a saved calibrator, or those that the caller listed.
        positive: The class that the user named as the event, if any.
    """
    labels = truth.levels if truth else []
    column = scores.columns[0] if scores.columns else ""
    _check_two_classes(column, labels, known)
    if positive is not None and not labels and not known:
        return [f"not {positive}", str(positive)]

    # The default order is that of the known classes, or else a pair such as [no, yes] or [0, 1].
    default_order = known if known and column else binary_class_pair(labels)
    classes = default_order or labels
    scored = _class_given_by_name(scores, column, classes)
    if scored:
        return _with_other_class(scored, classes)

    named_class = class_in(column)
    names_a_class = named_class != column
    # With the column p_cat and "dog" as the only label, cat is a class that no row has. This does
    # not hold for p_model beside the label 0, whose other class must be 1.
    is_word_beside_pair = default_order and is_non_numeric(named_class)
    may_name_absent_class = names_a_class and not is_word_beside_pair
    if may_name_absent_class and len(labels) == 1 and not known and positive is None:
        return [labels[0], named_class]

    # The "cat" in "model_cat" is surely a class, but the 0 in "model0" or the "no" in "case_no" may
    # not be. Such an ending counts only with known classes, in a name of a form like p_<class>.
    ending = _label_at_end(column, classes)
    if ending:
        is_distinctive = is_non_numeric(ending) and not binary_class_pair(classes)
        if is_distinctive or (known and names_a_class):
            ordered = _with_other_class(ending, classes)
            _check_not_reversed(scores, truth=None if known else truth, classes=ordered)
            return ordered

    event = None
    if positive is not None and len(classes) > 1:
        event = classes[find_positive(positive, classes)]
    # Naming 0 as the event does not by itself mean that the model scores 0, and not 1.
    if event and (not default_order or event == ending):
        return _with_other_class(event, classes)

    # A name that ends in the unscored class, as "model0" does, is ambiguous without an event.
    if default_order and (event or ending != default_order[0]):
        unscored = default_order[0]
        if unscored in (event, ending):
            _check_not_reversed(scores, truth, default_order)
        return default_order
    raise _unknown_class_error(scores, classes, can_choose=not known)


def _check_two_classes(column: str, labels: list[str], known: list[str] | None) -> None:
    if known and len(known) != 2 and column:
        raise CalmixError(
            f"There is one column of scores, but there are {len(known)} classes. Give one for each."
        )
    if not known and len(labels) > 2:
        raise CalmixError(
            f"One column of scores is for two classes, and there are {len(labels):,} labels: "
            f"{quote_all(labels)}. Correct the labels, or give a column for each class."
        )


def _class_given_by_name(scores: Scores, column: str, classes: list[str]) -> str | None:
    """Return the class that a lone column's name gives, or that the predicted classes show."""
    named_class = class_in(column)
    # Beside the label column BAD, the name P_BAD1 gives the class 1.
    without_target = named_class.lower().removeprefix(scores.target.lower()).lstrip("_")
    matcher = Matcher(classes)
    for name in (named_class, column, without_target, scores.shown_class):
        if name:
            [respelled] = respell_as_labels([name], classes)
            position = matcher.level(respelled, NO_MATCH)
            if position != NO_MATCH:
                return classes[position]
    return None


def _with_other_class(scored: str, classes: list[str]) -> list[str]:
    """Return [other class, scored class], and make up a name if there is no other class."""
    other = next((name for name in classes if name != scored), f"not {scored}")
    return [other, scored]


def _label_at_end(column: str, labels: list[str]) -> str | None:
    """Return the longest label with which the name ends, unless a negation stands before it."""
    words = split_words(column)
    for label in sorted(labels, key=len)[::-1]:
        label_words = split_words(label)
        if label_words and words[-len(label_words) :] == label_words:
            preceding = words[: -len(label_words)]
            is_negated = not _NEGATIONS.isdisjoint(preceding)
            return None if is_negated else label
    return None


def _check_not_reversed(scores: Scores, truth: Categorical | None, classes: list[str]) -> None:
    """Raise an error if scores that are taken for the second class rise with the first."""
    if truth and are_higher_in(scores.values, truth.among(classes) == 0):
        raise CalmixError(
            f"One column of scores is taken for the class {quote(classes[1])}, but these are "
            f"higher in the rows of {quote(classes[0])}. Name the column "
            f"{scores.name_template}, or give a column for each class."
        )


def _unknown_class_error(scores: Scores, classes: list[str], can_choose: bool) -> Ambiguous:
    subject = quote(scores.columns[0]) if scores.columns else "the one column of scores"
    choices = classes if can_choose and len(classes) == 2 else []
    return Ambiguous(
        f"Cannot tell which class {subject} is for; the labels are {quote_all(classes)}. "
        f"Name it {scores.name_template}.",
        {f"If it is for {quote(name)}": {"positive": name} for name in choices},
    )

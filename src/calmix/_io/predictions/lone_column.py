"""Decide which of two classes a *lone* column, the only column of scores, is for.

*Scores* are probabilities, logits or log-probabilities. The *event* is the class that the user
named with the option `positive`. `classes.name_classes` calls this module, in which the first rule
that applies decides:

1. The column's name gives one of the classes, as p_cat does. Or the file also has the predicted
   classes, and one of them is predicted wherever the score is high.
2. The name gives a class that no row has, as p_cat does if every label is dog.
3. The name ends in a class, as model_a_cat does.
4. The user named the event.
5. The classes have a default order, such as no and yes, and the column is for the second.

If none applies, an error asks the user. docs/files.md summarises the rules for users.
"""

from dataclasses import dataclass
from functools import cached_property

from calmix._io.predictions.class_names import NO_MATCH, respell_as_labels, split_words
from calmix._io.predictions.conventions import class_in
from calmix._io.predictions.evidence import are_higher_in
from calmix._io.predictions.scores import Scores
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.text import (
    Categorical,
    Matcher,
    binary_class_pair,
    find_positive,
    is_non_numeric,
)

# After one of these words, as in "not_fraud", a label does not name the scored class.
_NEGATIONS = frozenset({"no", "non", "not", "never", "without"})


@dataclass(frozen=True, kw_only=True)
class _Clues:
    """What the rules know about a lone column.

    Attributes:
        scores: The column.
        column: Its name, or "" for an array.
        truth: Each row's observed label, if there are any.
        labels: The distinct observed labels.
        known: The classes of a saved calibrator, or those that the caller listed.
        positive: The event as the user wrote it, or None.
        default_order: Two classes of which a model usually scores the second, or None. For a
            column with a name, they are the `known` classes, if any. Otherwise they are the pair
            that the labels belong to, if that is [0, 1], [-1, 1], [false, true] or [no, yes].
    """

    scores: Scores
    column: str
    truth: Categorical | None
    labels: list[str]
    known: list[str] | None
    positive: object
    default_order: list[str] | None

    @property
    def classes(self) -> list[str]:
        """The classes to choose from."""
        return self.default_order or self.labels

    @property
    def has_class_template(self) -> bool:
        """Whether the name has a form such as p_<class>, whatever stands for the class."""
        return class_in(self.column) != self.column  # It returns any other name whole.

    @cached_property
    def class_at_end(self) -> str | None:
        """The class with which the name ends, if any."""
        return _label_at_end(self.column, self.classes)

    @cached_property
    def event(self) -> str | None:
        """The class that `positive` names, if there are two to choose from."""
        if self.positive is None or len(self.classes) < 2:
            return None
        return self.classes[find_positive(self.positive, self.classes)]


def classes_of_lone_column(
    scores: Scores, truth: Categorical | None, known: list[str] | None, positive: object
) -> list[str]:
    """Return [other class, scored class] for a lone column. `_Clues` describes the arguments."""
    labels = truth.levels if truth else []
    column = scores.columns[0] if scores.columns else ""
    _check_two_classes(column, labels, known)
    if positive is not None and not labels and not known:  # The event is all that is known.
        return [f"not {positive}", str(positive)]

    clues = _Clues(
        scores=scores,
        column=column,
        truth=truth,
        labels=labels,
        known=known,
        positive=positive,
        default_order=known if known and column else binary_class_pair(labels),
    )
    # Each rule returns [other class, scored class], or None if it does not apply.
    for rule in (_by_name, _by_absent_class, _by_end_of_name, _by_event, _by_default_order):
        classes = rule(clues)
        if classes:
            return classes
    raise _unknown_class_error(scores, clues.classes, can_choose=not known)


def _by_name(clues: _Clues) -> list[str] | None:
    """Take the class that the column's name gives, or else the one that other columns imply."""
    classes = clues.classes
    named_class = class_in(clues.column)  # "cat" for p_cat
    # Beside the label column Late, the name P_Late1 gives the class 1.
    label_name = clues.scores.label_name.lower()
    after_label_name = named_class.lower().removeprefix(label_name).lstrip("_")
    matcher = Matcher(classes)
    for name in (named_class, clues.column, after_label_name, clues.scores.inferred_class):
        if not name:
            continue
        [respelled] = respell_as_labels([name], classes)  # "high.risk" becomes "high risk"
        position = matcher.level(respelled, NO_MATCH)
        if position != NO_MATCH:
            return _with_other_class(classes[position], classes)
    return None


def _by_absent_class(clues: _Clues) -> list[str] | None:
    """Take cat from the name p_cat if every label is dog, and nothing more is known."""
    if clues.known or clues.positive is not None:
        return None
    if len(clues.labels) != 1 or not clues.has_class_template:
        return None
    named_class = class_in(clues.column)
    # If every label is 0, the default order [0, 1] supplies the other class. A word, such as the
    # "model" in p_model, is then not taken for a class.
    if clues.default_order and is_non_numeric(named_class):
        return None
    return [clues.labels[0], named_class]


def _by_end_of_name(clues: _Clues) -> list[str] | None:
    """Take the class with which the name ends, if that can hardly be a coincidence.

    The "cat" in model_cat is surely a class, but the 0 in model0 or the "no" in case_no may not be.
    Such an ending counts only with known classes, in a name of a form like p_<class>.
    """
    scored = clues.class_at_end
    if not scored:
        return None
    is_distinctive = is_non_numeric(scored) and not binary_class_pair(clues.classes)
    is_known_class_in_template = clues.known and clues.has_class_template
    if not (is_distinctive or is_known_class_in_template):
        return None
    classes = _with_other_class(scored, clues.classes)
    if not clues.known:
        _check_not_reversed(clues.scores, clues.truth, classes)
    return classes


def _by_event(clues: _Clues) -> list[str] | None:
    """Take the event. If the classes have a default order, the name must end in the event too."""
    if not clues.event:
        return None
    # A user who names 0 as the event may still have a model that scores 1, as most do.
    if clues.default_order and clues.event != clues.class_at_end:
        return None
    return _with_other_class(clues.event, clues.classes)


def _by_default_order(clues: _Clues) -> list[str] | None:
    """Take the second class of the default order, such as the 1 of [0, 1].

    Two signs could point to the first class: the name ends in it, as model0 does, or it is the
    event. With the first sign and no event, this rule does not apply. Otherwise, either sign
    raises an error if the scores are higher in the first class's rows too.
    """
    if not clues.default_order:
        return None
    first_class = clues.default_order[0]
    if clues.class_at_end == first_class and not clues.event:
        return None
    if first_class in (clues.event, clues.class_at_end):
        _check_not_reversed(clues.scores, clues.truth, clues.default_order)
    return clues.default_order


def _check_two_classes(column: str, labels: list[str], known: list[str] | None) -> None:
    """Raise an error if the task has other than the two classes that one column can score."""
    if known and len(known) != 2 and column:
        raise CalmixError(
            f"There is one column of scores, but there are {len(known)} classes. Give one for each."
        )
    if not known and len(labels) > 2:
        raise CalmixError(
            f"One column of scores is for two classes, and there are {len(labels):,} labels: "
            f"{quote_all(labels)}. Correct the labels, or give a column for each class. If one is "
            f"a competing event, run an audit with {option('follow_up')}, {option('horizon')} and "
            f"{option('competing')}."
        )


def _with_other_class(scored: str, classes: list[str]) -> list[str]:
    """Return [other class, scored class], and make up a name if there is no other class."""
    other = next((name for name in classes if name != scored), f"not {scored}")
    return [other, scored]


def _label_at_end(column: str, labels: list[str]) -> str | None:
    """Return the longest label with which the name ends, unless a negation stands before it.

    With the labels "risk" and "high risk", modelHighRisk gives "high risk", and no_risk gives None.
    """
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
    if not truth:
        return
    is_first_class = truth.among(classes) == 0  # `among` gives each row's position in the list.
    if are_higher_in(scores.values, is_first_class):
        raise CalmixError(
            f"One column of scores is taken for the class {quote(classes[1])}, but these are "
            f"higher in the rows of {quote(classes[0])}. Name the column "
            f"{scores.name_template}, or give a column for each class."
        )


def _unknown_class_error(scores: Scores, classes: list[str], can_choose: bool) -> Ambiguous:
    """Return an error that asks for the class. With `can_choose`, it offers each as the event."""
    subject = quote(scores.columns[0]) if scores.columns else "the one column of scores"
    choices = classes if can_choose and len(classes) == 2 else []
    return Ambiguous(
        f"Cannot tell which class {subject} is for; the labels are {quote_all(classes)}. "
        f"Name it {scores.name_template}.",
        {f"If it is for {quote(name)}": {"positive": name} for name in choices},
    )

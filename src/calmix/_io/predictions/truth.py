"""Find the column that holds the *truth*: the observed labels, or a regression's targets.

Two mistakes would give a confident and wrong report: taking the model's *answer* (its predicted
class) for the truth, and taking a feature that happens to have the same values. Where either is
possible, an error asks the user.

A column *fits* if its values could be the truth for these predictions. *Scores* are probabilities
or logits. A *convention* is the way in which the tool that wrote the file names its columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calmix._io.columns.ids import name_suggests_row_id
from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.evidence import are_associated, class_above_threshold
from calmix._io.predictions.header import MIN_FITTING_FRACTION, Header
from calmix._io.predictions.roles import Roles
from calmix._io.predictions.sources import Source
from calmix._utils.errors import Ambiguous
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.text import Categorical, binary_class_pair, is_non_numeric, numbered_classes

# The conventions' names that always mean the truth. Some tools use the others, such as "label",
# for their own answer.
_UNMISTAKABLE_TEMPLATES = frozenset(
    {"y_true", "true", "true_label", "true_class", "truth", "ground_truth"}
    | {"actual", "observed", "obs", "F_@", "_FROM_"}
)


@dataclass(frozen=True)
class PossibleTruths:
    """The columns that could be the truth.

    Attributes:
        columns: The columns, with the likeliest first.
        are_named: Whether their names say so. Otherwise they are only the columns left over whose
            values fit.
    """

    columns: list[str]
    are_named: bool = True


class TruthFinder:
    """The search for the truth that goes with one set of predictions."""

    def __init__(self, header: Header, predictions: Roles) -> None:
        self.header = header
        self.predictions = predictions
        self.source = header.source

    def choose(self, required: bool) -> str | None:
        """Return the column of the truth, or None if there is none.

        Args:
            required: Whether the caller needs a truth. If not, only a name makes a column one.

        Raises:
            Ambiguous: If the user must say which column it is.
        """
        truths = self.search(required)
        if not truths.columns:
            return None
        column = truths.columns[0]
        if "label" in self.header.named:
            return column

        is_only = len(truths.columns) == 1
        if truths.are_named and not is_only:
            raise self._ambiguous(
                f"More than one column of {self.source.name} could be the truth: "
                f"{quote_all(truths.columns)}.",
                truths.columns,
            )
        if not truths.are_named and not (is_only and self._can_only_be_truth(column)):
            raise self._ambiguous(
                f"No column of {self.source.name} is named as the truth. "
                f"Name it with {option('label')}.",
                truths.columns,
            )
        if required and (not truths.are_named or self._could_name_answer(column)):
            self._check_is_not_answer(column)
        return column

    def search(self, required: bool = True) -> PossibleTruths:
        """Return the columns that could be the truth. `required` is as for `choose`."""
        if self.predictions.confidence and not self.predictions.prediction:
            return PossibleTruths([])  # answers are graded, and have no label
        if "label" in self.header.named:
            return PossibleTruths(self.header.named["label"])

        named = self._columns_named_as_truth()
        if len(named) == 1 and named[0].lower() == "label":
            return PossibleTruths(named)
        is_plausible = self._has_few_values if required else self._fits_or_is_empty
        plausible = list(filter(is_plausible, named))
        if plausible or not required:
            return PossibleTruths(self._without_duplicates(plausible))

        leftovers = list(filter(self._fits, self.header.other_columns(self.predictions, named)))
        if named and not leftovers:
            return PossibleTruths(named[:1])  # reading it will say what is wrong with its values
        return PossibleTruths(leftovers, are_named=False)

    def _ambiguous(self, problem: str, columns: Sequence[str]) -> Ambiguous:
        return Ambiguous(problem, self.header.offer([Roles(label=column) for column in columns]))

    @property
    def _tool_keeps_target_name(self) -> bool:
        convention = self.predictions.convention
        return convention is not None and convention.keeps_target_name

    def _columns_named_as_truth(self) -> list[str]:
        """Return the columns with a usual name for the truth, or with the predicted target's."""
        convention = self.predictions.convention
        answer_names = convention.prediction.split() if convention else []
        columns = []
        for column in self.header.columns_for("label"):
            if column in self.predictions.used or column.lower() in answer_names:
                continue
            target = self.header.recognised[column].target
            if not target or self._predictions_mention(target, column):
                columns.append(column)
        for column in self.header.other_columns(self.predictions, columns):
            if self._predictions_mention(column, column) and self._fits(column):
                columns.append(column)
        return columns

    def _predictions_mention(self, target: str, class_column: str) -> bool:
        """Return whether the predictions are named for this target, as P_BAD1 is for BAD."""
        columns = self.predictions.scores or self.predictions.used[:1]
        return self.header.are_named_for(columns, target, class_column)

    def _class_count(self) -> int:
        """Return how many classes the predictions appear to have."""
        scores = self.predictions.scores
        if not scores:
            return max(2, len(self._predicted_levels()))
        values = self.source.sample.numbers(scores[0])
        return values.shape[1] if values.ndim > 1 else max(2, len(scores))

    def _predicted_levels(self) -> list[str]:
        prediction = self.predictions.prediction
        return self.header.levels([prediction] if prediction else [])

    def _fits_or_is_empty(self, column: str) -> bool:
        return self._fits(column) or not self.source.sample.text(column).levels

    def _has_few_values(self, column: str) -> bool:
        """Return whether a column fits, or has about as many values as there are classes."""
        if self._fits(column):
            return True
        if self.predictions.is_regression:
            return False
        codes = self.source.sample.text(column).codes
        counts = np.sort(np.bincount(codes[codes >= 0]))
        n_labelled = counts.sum()
        n_in_commonest = counts[-self._class_count() :].sum()
        return bool(n_labelled > 0 and n_in_commonest >= MIN_FITTING_FRACTION * n_labelled)

    def _fits(self, column: str) -> bool:
        """Return whether a column holds the predictions' classes, or numbers for a regression."""
        if self.predictions.is_regression:
            return bool(np.isfinite(self.source.sample.numbers(column)).any())
        labels = self.source.sample.text(column)
        if not labels.levels:
            return False
        if self.predictions.scores and len(labels.levels) > 2 * self._class_count():
            return False
        known_classes = self.header.expected.classes
        if known_classes and _fraction_among(labels, known_classes) > 0.5:
            return True
        if self.predictions.scores:
            return self._fits_scores(labels)
        # A model need not predict every class, so a majority of the labels is enough.
        predicted = self._predicted_levels()
        are_both_binary = binary_class_pair(labels.levels) and binary_class_pair(predicted)
        return _fraction_among(labels, predicted) > 0.5 or bool(are_both_binary)

    def _fits_scores(self, labels: Categorical) -> bool:
        """Return whether nearly all of a column's values are classes that the scores are for."""
        classes = classes_in(self.predictions.scores, labels.levels)
        if len(self.predictions.scores) == 1:
            if len(labels.levels) <= 2 and (
                count_matches(labels.levels, classes) or binary_class_pair(labels.levels)
            ):
                return True
            predicted = self.header.levels(self.header.predicted_class_columns[:1])
            classes = predicted or numbered_classes(self._class_count())
        return _fraction_among(labels, classes) >= MIN_FITTING_FRACTION

    def _without_duplicates(self, columns: list[str]) -> list[str]:
        return [
            column
            for index, column in enumerate(columns)
            if not any(self._are_equal(column, earlier) for earlier in columns[:index])
        ]

    def _are_equal(self, first_column: str, second_column: str) -> bool:
        first = self.source.text(first_column)
        second = self.source.text(second_column)
        # The code -1 means missing, so a level that the second column lacks gets another.
        return np.array_equal(first.among(second.levels, unknown=-2), second.codes)

    def _can_only_be_truth(self, column: str) -> bool:
        """Return whether the only column that fits is the truth, though its name does not say so.

        The tool must be one that keeps the target's name. Then it is enough that the column holds
        the classes' own words. Any feature may hold 0 and 1, or no and yes, so such a column counts
        only if the model predicts it and all other columns are row ids.
        """
        if not self._tool_keeps_target_name:
            return False
        sample = self.source.sample
        labels = sample.text(column)
        if any(map(is_non_numeric, labels.levels)) and not binary_class_pair(labels.levels):
            return True
        if not all(
            map(name_suggests_row_id, self.header.other_columns(self.predictions, [column]))
        ):
            return False
        if len(labels.levels) == 1:
            return True
        if self.predictions.prediction:
            return are_associated(labels.codes, sample.text(self.predictions.prediction).codes)
        scores = sample.stacked_numbers(self.predictions.scores)
        if scores.shape[1] > 2:
            return are_associated(labels.codes, scores.argmax(axis=1))
        # With a rare event the top class never changes, so the scores are split at their median.
        return are_associated(labels.codes, scores[:, 0] > np.median(scores[:, 0]))

    def _could_name_answer(self, column: str) -> bool:
        """Return whether a name such as "label" could stand for the model's answer here."""
        name = self.header.recognised.get(column)
        if (
            name and name.template in _UNMISTAKABLE_TEMPLATES
        ) or self.header.predicted_class_columns:
            return False
        return bool(self.predictions.scores)

    def _check_is_not_answer(self, column: str) -> None:
        """Raise an error if the column may be the model's answer, and the truth be elsewhere."""
        if not self._follows_from_predictions(column):
            return
        alternatives = [
            other
            for other in self.header.other_columns(self.predictions, [column])
            if self._fits(other) and not self._are_equal(other, column)
        ]
        if alternatives or self._tool_keeps_target_name:
            raise self._ambiguous(
                f"In every row of {self.source.name}, {quote(column)} follows from the "
                "predictions, so it may be the model's answer and not the truth.",
                [column, *alternatives],
            )

    def _follows_from_predictions(self, column: str) -> bool:
        if self.predictions.prediction:
            return self._are_equal(column, self.predictions.prediction)
        # A sample of the rows is usually enough to rule it out, and is much quicker.
        scores = self.predictions.scores
        if not _follows_from_scores(self.source.sample, column, scores):
            return False
        return _follows_from_scores(self.source, column, scores)


def _fraction_among(labels: Categorical, classes: Sequence[str]) -> float:
    """Return the fraction of the labelled rows whose label is one of the classes."""
    is_among = labels.among(classes) >= 0
    return float(is_among[labels.codes >= 0].mean())


def _follows_from_scores(source: Source, column: str, score_columns: Sequence[str]) -> bool:
    """Return whether a threshold on the scores, or their top class, gives the column exactly."""
    labels = source.text(column)
    if len(score_columns) == 1:
        scores = source.numbers(score_columns[0])
    else:
        scores = source.stacked_numbers(score_columns)
    if len(labels.levels) < 2 or len(scores) != len(labels.codes) or scores.ndim > 2:
        return False
    if scores.ndim == 1:
        return class_above_threshold(scores, labels) is not None
    if scores.shape[1] <= 2:
        margin = scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
        return class_above_threshold(margin, labels) is not None

    scores = np.where(np.isnan(scores), -np.inf, scores)  # An empty log-probability is the lowest.
    has_no_tie = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) == 1
    top = scores.argmax(axis=1)[has_no_tie]
    pair_codes = top * (len(labels.levels) + 1) + labels.codes[has_no_tie]
    # Each top class goes with one label if there are no more pairs than top classes.
    return len(np.unique(pair_codes)) == len(np.unique(top))

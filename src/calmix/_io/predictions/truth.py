"""Find the column that holds the *truth*: the observed labels, or a regression's targets.

Two mistakes would give a confident and wrong report: taking the model's *answer* (its predicted
class) for the truth, and taking a feature that happens to have the same values. Where either is
possible, an error asks the user.

`resolve_roles` calls `TruthFinder.choose` once it has found the predictions. A column *fits* if
its values could be the truth for them. *Scores* are probabilities or logits. A *convention* is the
way in which the tool that wrote the file names its columns. Some conventions keep the *target*: the
name that the truth had in training. If that was Late, with the classes No and Yes, then SAS writes
the truth as Late or F_Late, and the probabilities as P_LateNo and P_LateYes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calmix._io.columns.ids import name_suggests_row_id
from calmix._io.predictions.class_names import count_matches
from calmix._io.predictions.evidence import are_associated
from calmix._io.predictions.header import Header
from calmix._io.predictions.offers import offer_readings
from calmix._io.predictions.roles import Roles
from calmix._io.predictions.truth_values import TruthValues, follows_from_scores
from calmix._utils.errors import Ambiguous
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.text import Categorical, binary_class_pair, is_non_numeric

# The conventions' names that always mean the truth. Some tools use the others, such as "label",
# for their own answer. F_@ and _FROM_ are SAS's, where @ stands for the target's name.
_UNMISTAKABLE_TEMPLATES = frozenset(
    {"y_true", "true", "true_label", "true_class", "truth", "ground_truth"}
    | {"actual", "observed", "obs", "F_@", "_FROM_"}
)


@dataclass(frozen=True)
class PossibleTruths:
    """The columns that could be the truth.

    Attributes:
        columns: The columns, with the likeliest first.
        by_values_alone: Whether nothing but their values suggests it. Otherwise the user named
            them, or they have usual names for the truth.
    """

    columns: list[str]
    by_values_alone: bool = False


class TruthFinder:
    """The search for the truth that goes with one set of predictions.

    Args:
        header: All the columns of the file, with the roles that their names suggest.
        predictions: The names of the columns that hold the predictions. These are `scores`, or a
            `prediction` (the answer) with its `confidence`, for example. `used` lists them all.
        competing: The labels that the user named as competing events. They have no scores.
    """

    def __init__(self, header: Header, predictions: Roles, competing: Sequence[str] = ()) -> None:
        self.competing = competing
        self.header = header
        self.predictions = predictions
        self.source = header.source
        self.value_tests = TruthValues(header, predictions)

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
        if "label" in self.header.user_columns:
            return column

        has_rivals = len(truths.columns) > 1
        if truths.by_values_alone:
            if has_rivals or not self._can_only_be_truth(column):
                raise self._ambiguous(
                    f"No column of {self.source.name} is named as the truth. "
                    f"Name it with {option('label')}.",
                    truths.columns,
                )
            self._check_is_not_answer(column)
            return column

        if has_rivals:
            raise self._ambiguous(
                f"More than one column of {self.source.name} could be the truth: "
                f"{quote_all(truths.columns)}.",
                truths.columns,
            )
        if required and self._could_name_answer(column):
            self._check_is_not_answer(column)
        return column

    def search(self, required: bool = True) -> PossibleTruths:
        """Return the columns that could be the truth: the first of these that the file has.

        1. The column that the user named.
        2. A column "label", if no other is named like the truth.
        3. The columns that are named like the truth, and have plausible values.
        4. If a truth is `required`, any other columns that fit.
        5. Failing that, a column that is named like the truth but has implausible values. Reading
           it will raise an error that names the bad value, which helps more than "no truth".
        """
        # A confidence without a predicted class belongs to answers graded as right or wrong.
        if self.predictions.confidence and not self.predictions.prediction:
            return PossibleTruths([])  # Those need no label.
        if "label" in self.header.user_columns:
            return PossibleTruths(self.header.user_columns["label"])

        by_name = self._columns_named_as_truth()
        if len(by_name) == 1 and by_name[0].lower() == "label":  # calmix's own, documented name
            return PossibleTruths(by_name)
        plausible = [column for column in by_name if self._is_plausible(column, required)]
        if plausible or not required:
            return PossibleTruths(self._without_duplicates(plausible))

        others = self.header.other_columns(self.predictions, besides=by_name)
        by_values = [column for column in others if self.value_tests.fits(column)]
        if by_name and not by_values:
            return PossibleTruths(by_name[:1])
        return PossibleTruths(by_values, by_values_alone=True)

    def _is_plausible(self, column: str, required: bool) -> bool:
        """Return whether the values allow a column that is named like the truth to be the truth."""
        if self.competing and count_matches(self.competing, self.source.text(column).levels):
            return True
        if required:  # A column with few values may hold the classes under other names.
            return self.value_tests.fits_or_has_few_values(column)
        return self.value_tests.fits_or_is_empty(column)  # The labels may have yet to arrive.

    def _ambiguous(self, problem: str, columns: Sequence[str]) -> Ambiguous:
        """Return an error that offers the user each of these columns as the truth."""
        return Ambiguous(
            problem, offer_readings(self.header, [Roles(label=column) for column in columns])
        )

    @property
    def _tool_keeps_target_name(self) -> bool:
        convention = self.predictions.convention
        return convention is not None and convention.keeps_target_name

    def _columns_named_as_truth(self) -> list[str]:
        """Return the columns whose names mark them as the truth for these predictions."""
        convention = self.predictions.convention
        # The tool's own names for its answer are ruled out: in mljar's files, "label" is one.
        answer_names = convention.prediction.split() if convention else []
        columns = []
        # Usual names, such as y_true. SAS's F_Late counts only if the predictions are for Late.
        for column in self.header.columns_for("label"):
            if column in self.predictions.used or column.lower() in answer_names:
                continue
            target = self.header.recognised[column].target  # Late for F_Late; none for y_true
            if not target or self._predictions_mention(target, class_column=column):
                columns.append(column)
        # The target itself, such as Late beside P_LateNo. Its name is the target, and its values
        # are the classes.
        for column in self.header.other_columns(self.predictions, besides=columns):
            is_target = self._predictions_mention(target=column, class_column=column)
            if is_target and self.value_tests.fits(column):
                columns.append(column)
        return columns

    def _predictions_mention(self, target: str, class_column: str) -> bool:
        """Return whether the predictions are named for this target, as P_LateNo is for Late.

        `class_column` holds the classes, such as No, that may follow the target in a name.
        """
        columns = self.predictions.scores or self.predictions.used[:1]
        return self.header.are_named_for(columns, target, class_column)

    def _without_duplicates(self, columns: list[str]) -> list[str]:
        """Leave out each column that has the same values as an earlier one."""
        return [
            column
            for index, column in enumerate(columns)
            if not any(self._are_equal(column, earlier) for earlier in columns[:index])
        ]

    def _are_equal(self, first_column: str, second_column: str) -> bool:
        first = self.source.text(first_column)
        second = self.source.text(second_column)
        # Each column numbers its own texts, so recode the first with the second's numbers. The code
        # -1 means missing, so a text that the second column lacks gets -2.
        recoded = first.among(second.levels, unknown=-2)
        return np.array_equal(recoded, second.codes)

    def _can_only_be_truth(self, column: str) -> bool:
        """Return whether the only column that fits is the truth, though its name does not say so.

        The tool that wrote the file must be one that leaves the truth under its name in training.
        A column of class names, such as "cat" and "dog", is then the truth. Any feature may hold 0
        and 1, or no and yes, so such a column counts only if it is associated with the predictions
        and all other columns are row ids.
        """
        if not self._tool_keeps_target_name:
            return False
        labels = self.source.sample.text(column)
        has_text = any(map(is_non_numeric, labels.levels))  # `levels` are the distinct values.
        if has_text and not binary_class_pair(labels.levels):  # cat and dog, but not no and yes
            return True
        other_columns = self.header.other_columns(self.predictions, besides=[column])
        if not all(map(name_suggests_row_id, other_columns)):
            return False
        if (
            len(labels.levels) == 1
        ):  # A constant is no feature, and cannot be tested for association.
            return True
        return self._is_associated_with_predictions(labels)

    def _is_associated_with_predictions(self, labels: Categorical) -> bool:
        """Return whether a sample of a column's values depends on what the model predicts."""
        sample = self.source.sample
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
        is_unmistakable = name is not None and name.template in _UNMISTAKABLE_TEMPLATES
        if is_unmistakable or self.header.predicted_class_columns:
            return False
        return bool(self.predictions.scores)

    def _check_is_not_answer(self, column: str) -> None:
        """Raise an error if the column may be the model's answer, and the truth be elsewhere."""
        if not self._follows_from_predictions(column):
            return
        alternatives = [
            other
            for other in self.header.other_columns(self.predictions, besides=[column])
            if self.value_tests.fits(other) and not self._are_equal(other, column)
        ]
        # Under such a tool's names, the column could be the answer even if the truth is absent.
        if alternatives or self._tool_keeps_target_name:
            raise self._ambiguous(
                f"In every row of {self.source.name}, {quote(column)} follows from the "
                "predictions, so it may be the model's answer and not the truth.",
                [column, *alternatives],
            )

    def _follows_from_predictions(self, column: str) -> bool:
        """Return whether the predictions give the column's value in every row."""
        if self.predictions.prediction:
            return self._are_equal(column, self.predictions.prediction)
        # A sample of the rows is usually enough to rule it out, and is much quicker.
        scores = self.predictions.scores
        if not follows_from_scores(self.source.sample, column, scores):
            return False
        return follows_from_scores(self.source, column, scores)

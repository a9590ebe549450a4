"""An index of a source's columns by what their names say.

A *source* is a table or an .npz file of predictions. A *role* is what a column holds, such as
"label" or "probs". A *convention* is one tool's names for the roles, and `CALMIX` is calmix's own.

`resolve_roles` builds one `Header` for a source. The modules that search for the predictions, the
labels and the features then ask it questions, such as `columns_for("label")`. Names propose a role.
Values, from a sample of the rows, only rule a column out or decide what a name leaves open.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from calmix._io.predictions.conventions import CALMIX, ColumnName, recognise
from calmix._io.predictions.roles import Expected, Roles
from calmix._io.predictions.sources import Source
from calmix._utils.text import is_non_numeric

# A column fits a role if this fraction of its rows does. The others may be typing errors, which
# get an error with their line once the column is read.
MIN_FITTING_FRACTION = 0.9
# Columns are one model's probabilities if their sum is, on average, within this distance of 1.
MAX_SUM_ERROR = 0.05


class Header:
    """The columns of a source, sorted by the role that the user or a convention gives them.

    Args:
        source: The source.
        user_columns: The columns that the user gave as the label or the predictions, by role.
        reserved: The columns that the user gave another use, as weights or groups for example.
        expected: What is known of the predictions beforehand, such as a saved calibrator's classes.
        hidden: The columns to treat as absent, unless they are in `user_columns`.

    Attributes:
        free: The columns that are neither in `user_columns` nor `reserved`.
        recognised: Maps each free column that follows a convention to what its name says. The name
            P_LateNo, for example, says that the `convention` is SAS's and the `role` is "probs".
            A reserved column is included only if it has one of calmix's own names, such as p_1.
    """

    def __init__(
        self,
        source: Source,
        user_columns: Mapping[str, list[str]],
        reserved: Collection[str],
        expected: Expected,
        hidden: Collection[str] = (),
    ) -> None:
        self.source = source
        self.user_columns = user_columns
        self.expected = expected

        taken = {column for columns in user_columns.values() for column in columns}
        remaining = [column for column in source.columns if column not in taken]
        remaining = [column for column in remaining if column not in hidden]
        self.free = [column for column in remaining if column not in reserved]
        self.recognised: dict[str, ColumnName] = {}
        for column in remaining:
            meaning = recognise(column)
            if meaning and (meaning.convention is CALMIX or column not in reserved):
                self.recognised[column] = meaning

        self._columns_by_role: dict[str, list[str]] = defaultdict(list)
        for column in sorted(self.recognised, key=self._calmix_names_first):
            if not self._lacks_its_target(column):
                self._columns_by_role[self.recognised[column].role].append(column)

    def _calmix_names_first(self, column: str) -> tuple[bool, str]:
        """Return a sort key that puts calmix's own names first, and is otherwise alphabetical."""
        return self.recognised[column].convention is not CALMIX, column

    def _lacks_its_target(self, column: str) -> bool:
        """Return whether a column's name mentions a target of which the source has no other sign.

        The *target* is the name that the label column had in training. For a target Late, SAS
        writes the predicted class as I_Late and a probability as P_LateNo. So I_Late counts as a
        prediction only beside a column such as Late or P_LateNo.
        """
        meaning = self.recognised[column]
        if not meaning.target or meaning.role not in ("label", "prediction"):
            return False
        if meaning.target.casefold() in self._folded_names:  # There is a column Late.
            return False
        has_scores_for_target = any(  # There is a column such as P_LateNo.
            self.are_named_for([score_column], meaning.target, class_column=column)
            for score_column in self._columns_with_class
        )
        return not has_scores_for_target

    def are_named_for(self, columns: Sequence[str], target: str, class_column: str) -> bool:
        """Return whether every column's name contains the target's, as P_LateNo contains Late.

        The target must not merely start a longer word. So in at least one name, what follows it
        must be either no letter at all, or the start of a class (SAS cuts long names short):

            column      target   ending   result
            P_Late1     Late     "1"      True: no letter follows
            P_LateNo    Late     "no"     True, if No is a class
            p_male      m        "ale"    False, unless a class starts with "ale"

        Args:
            columns: The columns of predictions.
            target: The name that the label column may have had in training.
            class_column: A column whose values are the classes, such as No and Yes.
        """
        endings = [_text_after(target, column) for column in columns]
        if None in endings:
            return False
        letter_endings = [ending for ending in endings if ending and ending[0].isalpha()]
        if len(letter_endings) < len(endings):  # In some name, no letter follows the target.
            return True
        class_starts = tuple(map(_letters_and_digits, letter_endings))
        classes = map(_letters_and_digits, self.levels([class_column]))
        return any(name.startswith(class_starts) for name in classes)

    @cached_property
    def _folded_names(self) -> set[str]:
        """All the columns' names, in lower case."""
        return {column.casefold() for column in self.source.columns}

    @cached_property
    def _columns_with_class(self) -> list[str]:
        """The columns whose names have a place for a class, such as p_cat or P_LateNo."""
        return [column for column, name in self.recognised.items() if name.class_name]

    def columns_for(self, role: str) -> list[str]:
        """Return the user's columns for a role, or else all whose names suggest it."""
        if role in self.user_columns:
            return self.user_columns[role]
        if role == "correct":  # whether each answer was right, which no convention has a name for
            column = self.source.find("correct")
            return [column] if column else []
        return self._columns_by_role[role]

    def best_columns_for(self, role: str) -> list[str]:
        """Return the columns for a role, or only the one with calmix's own name if it exists."""
        columns = self.columns_for(role)
        first_meaning = self.recognised.get(columns[0]) if columns else None
        if first_meaning and first_meaning.convention is CALMIX:  # Such a name is sorted first.
            return columns[:1]
        return columns

    @cached_property
    def predicted_class_columns(self) -> list[str]:
        """The columns of predicted classes, without those like y_pred that hold probabilities."""
        columns = self.columns_for("prediction")
        if "prediction" in self.user_columns:
            return columns
        return [column for column in columns if not self.holds_fractions(column)]

    def other_columns(self, candidate: Roles, besides: Collection[str] = ()) -> list[str]:
        """Return the free columns, except for the candidate's, predicted classes and confidences.

        Args:
            candidate: A possible choice of the predictions' columns, which it lists in `used`.
            besides: More columns to leave out.
        """
        excluded = {
            *candidate.used,
            *besides,
            *self.columns_for("prediction"),
            *self.columns_for("confidence"),
        }
        return [column for column in self.free if column not in excluded]

    def is_in_unit_range(self, column: str) -> bool:
        """Return whether nearly all of a column's values lie from 0 to 1."""
        values = self.source.sample.numbers(column)
        return bool(np.mean((values >= 0) & (values <= 1)) >= MIN_FITTING_FRACTION)

    def holds_fractions(self, column: str) -> bool:
        """Return whether a column lies from 0 to 1, and does not hold whole numbers alone."""
        if not self.is_in_unit_range(column):
            return False
        return bool(np.any(self.source.sample.numbers(column) % 1 > 0))

    def sum_error(self, columns: Sequence[str]) -> float:
        """Return how far these columns are from summing to 1, on average over a sample of rows."""
        sums = np.nansum(self.source.sample.stacked_numbers(columns), axis=1)
        return float(np.abs(sums - 1).mean())

    @cached_property
    def likely_classes(self) -> list[str]:
        """The classes that are known beforehand, or else the values of labels and predictions."""
        if self.expected.classes:
            return self.expected.classes
        return self.levels([*self.columns_for("label"), *self.predicted_class_columns])

    def levels(self, columns: Sequence[str]) -> list[str]:
        """Return the distinct texts in a sample of these columns."""
        levels = [level for column in columns for level in self.source.sample.text(column).levels]
        return list(dict.fromkeys(levels))


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _text_after(target: str, column: str) -> str | None:
    """Return what follows "_<target>" in a name: "1" for the target Late in P_Late1.

    The result is None if the name lacks the target, or if the target is a number. The 1 in p_1 is
    a class, even beside a column that is named 1.
    """
    _, match, ending = column.casefold().partition(f"_{target.casefold()}")
    return ending if match and is_non_numeric(target) else None

"""A record of which column was read as what.

The readers of predictions return a `Reading` beside the rows. A report prints it for the user to
check, and a calibrator saves some of its names in order to read later files in the same way.

A *role* is what a column holds, such as "label" or "weight". *Scores* are a classifier's outputs,
and have one of the roles "probs", "logits" and "logprobs". For example, a file with the columns
outcome, p_fraud and age gives:

    Reading(
        columns={"label": ["outcome"], "probs": ["p_fraud"]},
        classes=["genuine", "fraud"],
        single_score_class="fraud",
        unused_features=["age"],
    )
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from calmix._data.predictions import MultiLabel, Predictions, Probabilities
from calmix._io.predictions.conventions import SCORE_ROLES, is_usual_label_name, recognise


@dataclass(frozen=True)
class Reading:
    """The columns from which predictions were read. It holds no rows.

    Attributes:
        columns: The names of each role's columns. An unnamed array has an empty list. The scores
            are in the order of `classes`.
        classes: The classes, if the predictions are scores.
        single_score_class: If two classes have only one column of scores, the class that it is for.
        unused_features: The file's columns that the user could have named as features, and did
            not. The report lists them, since it has not checked calibration within their values.
        is_from_run: Whether the file is a run's predictions.csv, whose rows calmix itself held out.
    """

    columns: Mapping[str, Sequence[str]]
    classes: Sequence[str] = ()
    single_score_class: str | None = None
    unused_features: Sequence[str] = ()
    is_from_run: bool = False

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        names_by_role: Mapping[str, Sequence[str]],
        unused_features: Sequence[str] = (),
    ) -> Self:
        """Record how predictions were built from the columns that have these names."""
        columns = dict(names_by_role)
        # Equal weights, and clusters of one row each, have no effect and were set to None.
        if predictions.weight is None:
            columns.pop("weight", None)
        if predictions.cluster is None:
            columns.pop("cluster", None)

        single_score_class = None
        # `sources` names each class's column. A matrix of scores without names has no `sources`.
        if isinstance(predictions, Probabilities) and predictions.sources:
            if "" in predictions.sources:
                single_score_class = _class_of_single_score(
                    predictions.classes, predictions.sources
                )
            else:  # List the columns of scores in the order of the classes.
                columns[_score_role(predictions, columns)] = predictions.sources
        classes = predictions.classes if isinstance(predictions, Probabilities | MultiLabel) else []
        return cls(columns, classes, single_score_class, unused_features)

    def single_column(self, role: str) -> str | None:
        """Return the name of a role's column, if it has exactly one."""
        names = self.columns.get(role, ())
        return names[0] if len(names) == 1 else None

    @property
    def n_logprob_columns(self) -> int:
        """The number of columns of log-probabilities, which is 0 for other predictions.

        A calibrator requires the same number later. An array's columns have no names to count.
        """
        if "logprobs" not in self.columns:
            return 0
        return len(self.classes) if self.single_score_class is None else 1

    @property
    def remembered(self) -> dict[str, str]:
        """The column names, by role, that a calibrator saves in order to read later files.

        Usual names, such as y_true or p_cat and p_dog, will be recognised again. These are saved:

        - a label column with an unusual name;
        - a single column of scores, because a later file may have another beside it;
        - log-probabilities named after a language model's options, joined as in "A,B".
        """
        remembered = {}
        label = self.single_column("label")
        if label and not is_usual_label_name(label):
            remembered["label"] = label
        for role in SCORE_ROLES:
            column = self.single_column(role)
            if column:
                remembered[role] = column
        logprobs = self.columns.get("logprobs", ())
        if len(logprobs) > 1 and not all(map(_is_usual_logprob_name, logprobs)):
            remembered["logprobs"] = ",".join(logprobs)
        return remembered


def _class_of_single_score(classes: Sequence[str], sources: Sequence[str]) -> str:
    """Return which of two classes a single column of scores is for.

    `sources` has the column's name for that class, and "" for the other, as in ["", "p_fraud"].
    If the column has no name either, it is for the second class.
    """
    first_class, second_class = classes
    return first_class if sources[0] else second_class


def _score_role(predictions: Probabilities, roles: Collection[str]) -> str:
    """Return whether the scores were given as "probs", "logits" or "logprobs"."""
    if "logprobs" in roles:  # The predictions do not show this: they hold only probabilities.
        return "logprobs"
    return "probs" if predictions.logits is None else "logits"


def _is_usual_logprob_name(column: str) -> bool:
    meaning = recognise(column)
    return meaning is not None and meaning.role == "logprobs"

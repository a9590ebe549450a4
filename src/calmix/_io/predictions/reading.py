"""A record of which column was read as what, for a report to show and a calibrator to remember.

A *role* is what a column holds, such as "label" or "probs". *Scores* are probabilities, logits or
log-probabilities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from calmix._data.predictions import MultiLabel, Predictions, Probabilities
from calmix._io.predictions.conventions import SCORE_ROLES, names_truth, recognise


@dataclass(frozen=True)
class Reading:
    """The columns from which predictions were read. It holds no rows.

    Attributes:
        columns: The names of each role's columns. An unnamed array has an empty list. The scores
            are in the order of `classes`.
        classes: The classes that the scores are for.
        lone_class: If two classes have a single column of scores, the class that it is for.
        unsearched: The file's other columns that could have been features.
    """

    columns: Mapping[str, Sequence[str]]
    classes: Sequence[str] = ()
    lone_class: str | None = None
    unsearched: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        names: Mapping[str, Sequence[str]],
        unsearched: Sequence[str] = (),
    ) -> Self:
        """Record how predictions were built from the columns that have these names."""
        columns = dict(names)
        # Equal weights, and clusters of one row each, have no effect and were set to None.
        if predictions.weight is None:
            columns.pop("weight", None)
        if predictions.cluster is None:
            columns.pop("cluster", None)

        # `sources` has the name of each class's column, and "" for a class that has none.
        lone_class = None
        if isinstance(predictions, Probabilities) and predictions.sources:
            if "" in predictions.sources:
                unscored = predictions.sources.index("")
                lone_class = predictions.classes[1 - unscored]
            else:
                # `inputs` is "probs" or "logits", since log-probabilities have been converted.
                role = "logprobs" if "logprobs" in columns else predictions.inputs
                columns[role] = predictions.sources
        classes = predictions.classes if isinstance(predictions, Probabilities | MultiLabel) else []
        return cls(columns, classes, lone_class, unsearched)

    def single_column(self, role: str) -> str | None:
        """Return the name of a role's column, if it has exactly one."""
        names = self.columns.get(role, ())
        return names[0] if len(names) == 1 else None

    @property
    def n_logprob_columns(self) -> int:
        """The number of columns of log-probabilities, which is 0 for other predictions."""
        if "logprobs" not in self.columns:
            return 0
        return len(self.classes) if self.lone_class is None else 1

    @property
    def remembered(self) -> dict[str, str]:
        """The column names, by role, that a calibrator saves in order to read later files.

        They are those that could not be worked out again: a label column with an unusual name, a
        single column of scores, and log-probabilities with names such as A and B.
        """
        remembered = {}
        label = self.single_column("label")
        if label and not names_truth(label):
            remembered["label"] = label
        for role in SCORE_ROLES:
            column = self.single_column(role)
            if column:
                remembered[role] = column
        logprobs = self.columns.get("logprobs", ())
        if not all(map(_is_logprob_name, logprobs)):
            remembered["logprobs"] = ",".join(logprobs)
        return remembered


def _is_logprob_name(column: str) -> bool:
    name = recognise(column)
    return name is not None and name.role == "logprobs"

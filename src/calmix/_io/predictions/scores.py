"""A classifier's scores, before each column has been paired with a class.

*Scores* are probabilities, logits or log-probabilities. `classes.name_classes` does the pairing,
from the names and other clues that are kept here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from calmix._io.predictions.conventions import CALMIX
from calmix._utils.arrays import Array


@dataclass(frozen=True)
class Scores:
    """A classifier's scores, with the clues to which class each column is for.

    Attributes:
        values: The scores: (n, K), or (n,) for one of two classes.
        role: "probs", "logits" or "logprobs".
        columns: The columns' names, if each has one.
        is_from_source: Whether they were read from a table or an .npz file, and not passed as an
            array in Python.
        found_by_name: Whether the columns were recognised by their names. If the user listed them
            instead, their order can stand for the order of the classes.
        inferred_class: For a single column of scores, its class if other columns give that away.
            An example is the class that is predicted wherever the score is high.
        label_name: The name of the label column.
        labels_are_text: Whether the labels are stored as text in a format with types. Labels such
            as "2" and "10" then have two plausible orders.
    """

    values: Array
    role: str
    columns: Sequence[str] = ()
    is_from_source: bool = False
    found_by_name: bool = False
    inferred_class: str | None = None
    label_name: str = ""
    labels_are_text: bool = False

    @property
    def is_lone(self) -> bool:
        """Whether there is one column, for one of two classes."""
        return self.values.ndim == 1

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return 2 if self.is_lone else int(self.values.shape[1])

    @property
    def name_template(self) -> str:
        """The name that messages suggest for a column of these scores, such as "p_<class>"."""
        template: str = getattr(CALMIX, self.role)  # calmix's own naming convention, as in "p_*"
        return template.replace("*", "<class>")

    def reordered(self, order: list[int]) -> Self:
        """Return the scores with their columns in this order. An empty order changes nothing."""
        if order == sorted(order):
            return self
        columns = [self.columns[index] for index in order]
        return replace(self, values=self.values[:, order], columns=columns)

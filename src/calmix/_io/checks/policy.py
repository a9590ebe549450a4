"""The user's options for the data checks, and whether a finding is an error or a warning.

The checks look for faults such as a label of -999, or a feature that gives the label away (a leak).
A command raises an error for those, unless an option says that the data are as intended.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from calmix._utils.errors import CalmixError
from calmix._utils.notes import Doubt, warn_of_doubt
from calmix._utils.options import as_strings


@dataclass(frozen=True, kw_only=True)
class CheckPolicy:
    """The options that bear on the data checks.

    Attributes:
        na: The texts that mark a missing value, from `--na`. Including "" turns off the search for
            other markers, so that a number such as -999 counts as a real value.
        allow_leak: The features that may give the label away.
        categorical: The columns that the user declared to be categories, and so not ids.
        is_estimator: Whether the caller is a scikit-learn estimator, and not a command. By
            scikit-learn's rules, an estimator must fit even data in which a feature predicts the
            label perfectly. So `raise_or_warn` only warns.
        rows_are_positions: Whether the rows are pixels or tokens. Equal ones, as in a black
            background, are then no duplicates, and would join all examples into one cluster.
    """

    na: Collection[str] = ()
    allow_leak: Collection[str] = ()
    categorical: Collection[str] = ()
    is_estimator: bool = False
    rows_are_positions: bool = False

    @classmethod
    def from_options(cls, options: object) -> Self:
        """Take the fields from a command's options. An option that the command lacks is empty."""
        return cls(
            na=as_strings(getattr(options, "na", None)),
            allow_leak=as_strings(getattr(options, "allow_leak", None)),
            categorical=as_strings(getattr(options, "categorical", None)),
        )

    @classmethod
    def for_estimator(cls, allow_markers: bool = False) -> Self:
        """Return an estimator's policy. With `allow_markers`, a target such as -999 is real."""
        return cls(na=[""] if allow_markers else [], is_estimator=True)

    def allowing_markers(self) -> Self:
        """Return a copy under which an undeclared number such as -999 is a real value."""
        return replace(self, na=[*self.na, ""])

    def raise_or_warn(self, doubt: Doubt) -> None:
        """Raise an error about suspicious data or, for an estimator, warn of them.

        A `Doubt` is an observation with advice. Its warning is repeated in the report's verdict.
        """
        if not self.is_estimator:
            raise CalmixError(str(doubt))
        warn_of_doubt(doubt)

"""What the user has said about suspicious data, and how the checks respond to the rest."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from calmix._utils.errors import CalmixError
from calmix._utils.notes import Doubt, warn_of_doubt
from calmix._utils.options import as_strings


@dataclass(frozen=True, kw_only=True)
class CheckPolicy:
    """The options that bear on the data checks.

    Attributes:
        na: The user's markers of a missing value. If "" is among them, all other values are real.
        allow_leak: The features that may give the label away.
        categorical: The columns that the user declared to be categories, and so not ids.
        is_estimator: Whether the caller is a scikit-learn estimator, which has none of these
            options. Like any estimator, it must fit data in which a feature predicts the label
            perfectly, so its report states such a finding where a command would raise an error.
    """

    na: Collection[str] = ()
    allow_leak: Collection[str] = ()
    categorical: Collection[str] = ()
    is_estimator: bool = False

    @classmethod
    def from_options(cls, options: object) -> Self:
        """Take the fields from a command's options. Those that it lacks are empty."""
        return cls(
            na=as_strings(getattr(options, "na", None)),
            allow_leak=as_strings(getattr(options, "allow_leak", None)),
            categorical=as_strings(getattr(options, "categorical", None)),
        )

    @classmethod
    def for_estimator(cls, allow_markers: bool = False) -> Self:
        """Return an estimator's policy. With `allow_markers`, a target such as -999 is real."""
        return cls(na=[""] if allow_markers else [], is_estimator=True)

    def raise_or_warn(self, doubt: Doubt) -> None:
        """Raise an error about suspicious data or, for an estimator, put them in the verdict."""
        if not self.is_estimator:
            raise CalmixError(str(doubt))
        warn_of_doubt(doubt)

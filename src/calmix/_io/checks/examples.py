"""The form in which predictions, and the data of an estimator, are given to the data checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from calmix._data.covariates import Covariates
from calmix._utils.arrays import Array

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class Examples:
    """The rows to check.

    Attributes:
        y: Each row's class id or numeric target, with -1 or NaN where it is missing.
        cluster: The clusters that the user gave. If there are any, ids define no others.
        table: The rows' other columns, or None if they have none.
        id_candidates: The columns of the table that may turn out to be ids.
        compared: The columns of the table in which duplicates are equal.
        features: The columns that a model will be fitted to, or that an audit will search.
        has_real_features: False if they only stand for the rows, as random projections do.
        named_features: The features that the user named one by one. They are kept even if ids.
        scores: For predictions, a number that is equal in rows with equal predictions.
        time: For a log of predictions, each row's time, which duplicates share too.
        residuals: For predictions, a function that returns some rows' errors, less their mean.
        repeats_by_chance: Whether independent rows can be equal. Long texts cannot.
    """

    y: Array
    cluster: Array | None = None
    table: "Table | None" = None
    id_candidates: Sequence[str] = ()
    compared: Sequence[str] = ()
    features: Covariates | None = None
    has_real_features: bool = True
    named_features: Sequence[str] = ()
    scores: Array | None = None
    time: Array | None = None
    residuals: Callable[[Array], Array] | None = None
    repeats_by_chance: bool = True

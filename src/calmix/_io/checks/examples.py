"""The form in which predictions, and the data of an estimator, are given to the data checks.

`gate.check_examples` takes an `Examples`, and looks in it for repeated ids, for duplicate rows, and
for leaks, which are features that give the label away.
"""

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
        cluster: Each row's cluster, if the user said which rows belong together, such as one
            patient's. A repeated id is then not used to form clusters.
        table: The rows' other columns, or None if they have none.
        id_candidates: The names of the table's columns that are checked for being ids.
        compared: The names of the table's columns in which two rows must be equal to be duplicates.
        features: The columns that a model will be fitted to, or in which an audit will look for
            miscalibrated subgroups.
        has_real_features: False if `features` are random projections of the data, or a kernel
            matrix. They then serve to find near-duplicates, and are not checked for leaks.
        named_features: The features that the user asked for by name. They are kept even if they
            look like ids.
        scores: For predictions, one number for each row, which is equal where the predictions are.
        time: For a log of predictions, each row's time, which duplicates share too.
        residuals: For predictions, a function from row indices to those rows' prediction errors,
            centred on 0. They show whether duplicates would change a test of calibration.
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

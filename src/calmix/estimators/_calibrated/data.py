"""Passing the X of a wrapper through the data checks, whatever form it has.

The wrapped estimator may take anything: a frame, a sparse matrix, texts or images. The checks take
a table of columns. So X is read as a table if it is one. Otherwise each row is reduced to a few
random projections, which are equal for equal rows, and close for similar ones.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from calmix._data.covariates import Covariates
from calmix._io.checks.examples import Examples
from calmix._io.checks.gate import check_examples
from calmix._io.checks.policy import CheckPolicy
from calmix._io.tables.cells import is_text, mean_length
from calmix._io.tables.covariates import feature_table, read_covariates
from calmix._io.tables.memory import are_records, category_columns
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array, as_clusters, row_chunks
from calmix._utils.errors import CalmixError
from calmix._utils.notes import suppress_warnings

# A matrix with more columns than this is projected. A sparse one would take too much memory as a
# table, and a dense one too much time.
_MAX_SPARSE_COLUMNS = 100
_MAX_DENSE_COLUMNS = 2000
_N_PROJECTIONS = 16
# Texts of this many characters, on average, are not equal by chance.
_MIN_LONG_TEXT_LENGTH = 20
# That holds only if a column has this many distinct texts for each row. If not, it is a category.
_MIN_TEXTS_PER_ROW = 0.1


@dataclass(frozen=True)
class CheckedData:
    """The outcome of the data checks on X.

    Attributes:
        table: X as named columns, or its projections, or None if it could not be read.
        features: The columns that the report can search for subgroups, if there are any.
        cluster: Each row's cluster id, or None if all rows are independent.
    """

    table: Table | None
    features: Covariates | None
    cluster: Array | None


def check_data(X: Any, y: Array, groups: Any, *, is_pairwise: bool) -> CheckedData:
    """Find the rows that are not independent, and warn of any feature that leaks the target.

    Args:
        X: Whatever the estimator takes.
        y: Integer class ids, or floats in a regression.
        groups: The user's groups, or None.
        is_pairwise: Whether X is a kernel or distance matrix, whose columns are not features.
    """
    cluster = as_clusters(groups, len(y), "groups")
    projections = _project_if_wide(X)
    table = _as_table(X if projections is None else projections, len(y))
    if table is None:
        return CheckedData(None, None, cluster)

    features = _read_features(table, X)
    compared = [name for name in table.columns if _may_be_shared(table, name, features)]
    has_own_columns = projections is None and not is_pairwise
    examples = Examples(
        y=y,
        cluster=cluster,
        table=table,
        id_candidates=list(table.columns) if groups is None else (),
        compared=compared,
        features=features,
        has_real_features=has_own_columns,
        repeats_by_chance=not any(_holds_long_texts(table, name) for name in compared),
    )
    checked = check_examples(examples, CheckPolicy.for_estimator())
    return CheckedData(table, checked.features if has_own_columns else None, checked.cluster)


def _project_if_wide(X: Any) -> Array | None:
    """Return random projections of a wide matrix's rows, or of images. Otherwise return None."""
    if issparse(X):
        if X.shape[1] <= _MAX_SPARSE_COLUMNS:
            return None
        return _project_sparse(csr_array(X, dtype=float))
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim >= 2):
        return None
    if X.ndim == 2 and X.shape[1] <= _MAX_DENSE_COLUMNS:
        return None
    matrix = X.reshape(len(X), -1)
    directions = np.random.default_rng(0).normal(size=(matrix.shape[1], _N_PROJECTIONS))
    chunks = [_finite(matrix[rows]) @ directions for rows in row_chunks(matrix)]
    return np.concatenate(chunks).astype(np.float32)  # This rounds away the product's own noise.


def _project_sparse(matrix: Any) -> Array:
    """Project the rows of a CSR matrix. A hashing vectoriser leaves most of its columns empty."""
    used_columns, indices = np.unique(matrix.indices, return_inverse=True)
    shape = (matrix.shape[0], max(1, len(used_columns)))
    compact = csr_array((_finite(matrix.data), indices, matrix.indptr), shape=shape)
    directions = np.random.default_rng(0).normal(size=(shape[1], _N_PROJECTIONS))
    return np.asarray(compact @ directions, np.float32)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def _as_table(X: Any, n_rows: int) -> Table | None:
    try:
        if are_records(X):
            return read_table(X)
        return feature_table(X.toarray() if issparse(X) else X, n_rows)
    except CalmixError:
        return None


def _read_features(table: Table, X: Any) -> Covariates | None:
    """Return the columns as numbers and categories, or None if they cannot be read so."""
    try:
        with suppress_warnings():
            return read_covariates(table, table.columns, category_columns(X))
    except CalmixError:
        return None


def _may_be_shared(table: Table, name: str, features: Covariates | None) -> bool:
    """Return whether duplicates can be equal in a column. In a column of unique ids they cannot."""
    if features is None or name in features.columns:
        return True
    codes = table.codes(name)
    return bool(codes.max() + 1 < np.count_nonzero(codes >= 0))


def _holds_long_texts(table: Table, name: str) -> bool:
    cells = table.columns[name]
    if not is_text(cells) or mean_length(cells) < _MIN_LONG_TEXT_LENGTH:
        return False
    return bool(table.codes(name).max() + 1 >= _MIN_TEXTS_PER_ROW * len(table))

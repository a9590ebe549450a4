"""Rows that were copied, as oversampling does. In different folds they would make the model look surer than it is."""

from itertools import islice

import numpy as np
from pandas.util import hash_array

from calmix._arrays import Array
from calmix._tables.table import Table

_TELLING_COLUMNS = 3


def merged(table: Table, y: Array, weights: Array) -> tuple[Array, Array]:
    """The rows that count, and a weight for each row of the table. Copies give their weight to the first of them.

    Equal rows are taken for copies only where some columns each tell all other rows apart, since in a coarse table
    rows are equal by chance. They then come in an order that depends on their values alone.
    """
    rows = np.flatnonzero(weights)

    def hashes(name: str) -> Array:
        return hash_array(table.columns[name].to_numpy()[rows])

    keys = hash_array(y[rows])
    for name in sorted(table.columns):
        keys = hash_array(keys) ^ hashes(name)
    _, first, original = np.unique(keys, return_index=True, return_inverse=True)
    telling = (name for name in table.columns if len(np.unique(hashes(name)[first])) == len(first))
    if len(list(islice(telling, _TELLING_COLUMNS))) < _TELLING_COLUMNS:
        return rows, weights
    return rows[first], np.bincount(rows[first][original], weights[rows], len(weights))

"""The checks that a task makes of its target column."""

import pytest

from calmix import CalmixError
from calmix._io.tables.read import read_table
from calmix._models.tasks.classification import Classification


def test_too_many_classes_are_compared_with_the_labelled_rows():
    table = read_table({"x": list(range(1000)), "y": [f"c{k}" for k in range(200)] + [None] * 800})
    with pytest.raises(CalmixError, match="200 classes in 200 rows with a label"):
        Classification.from_column(table, "y")

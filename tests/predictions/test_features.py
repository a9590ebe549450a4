"""Which columns of a file of predictions `all_features` takes."""

import numpy as np
import pytest

from calmix._io.options import SubgroupOptions
from calmix._io.predictions.read import read_predictions
from calmix._io.predictions.roles import Request
from calmix._io.tables.read import read_table

VALUES = np.arange(40.0)


def read_with_all_features(**other_columns):
    table = read_table({"label": np.arange(40) % 2, "p_1": VALUES / 50, **other_columns})
    request = Request(is_evaluated=True, subgroups=SubgroupOptions(all_features=True))
    predictions, _ = read_predictions(table, request)
    return predictions


def test_a_classifiers_columns_low_and_high_are_features():
    predictions = read_with_all_features(low=VALUES % 7, high=VALUES % 11)
    assert set(predictions.features.columns) == {"low", "high"}


def test_columns_that_are_left_out_are_named_even_if_no_feature_remains():
    with pytest.warns(UserWarning, match="feature") as caught:
        read_with_all_features(y_pred=(VALUES > 25).astype(int))
    assert any("'y_pred'" in str(warning.message) for warning in caught)

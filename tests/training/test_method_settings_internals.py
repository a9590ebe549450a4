"""How the settings that a user gives reach a method."""

import pytest

from calmix._training.compared_methods import parse_compared_methods


@pytest.mark.parametrize("order", [1, -1])
def test_a_labelled_setting_overrides_a_general_one_in_any_order(order):
    settings = dict([("mild.tau_max", 0.1), ("tau_max", 0.5)][::order])
    specs = parse_compared_methods({"mild": "sk", "strong": "sk"}, settings)
    assert specs["mild"].settings == {"tau_max": 0.1}
    assert specs["strong"].settings == {"tau_max": 0.5}

"""The settings that tuning searches."""

from calmix._training.search_space import SearchSpace, flatten_settings
from calmix.mixing._names import METHODS


def test_every_method_that_mixes_has_something_to_tune():
    found = {}
    for name, method_class in METHODS.items():
        method = method_class().to_dict()
        found[name] = list(SearchSpace.for_settings(method, list(flatten_settings(method))).ranges)
    assert [name for name in found if not found[name]] == ["none"]
    assert found["regmixup"] == ["mixer.alpha", "eta"]

"""How the settings that a user gives reach a method."""

import pytest

from calmix._models.tasks import TASKS
from calmix._training.compared_methods import parse_compared_methods
from calmix._training.learners.methods import build_method
from calmix._training.pixel_methods import find_pixel_method
from calmix._training.settings import MethodSpec
from calmix.mixing import Mixup, RegMixup, SKMixup


@pytest.mark.parametrize("order", [1, -1])
def test_a_labelled_setting_overrides_a_general_one_in_any_order(order):
    settings = dict([("mild.tau_max", 0.1), ("tau_max", 0.5)][::order])
    specs = parse_compared_methods({"mild": "sk", "strong": "sk"}, settings)
    assert specs["mild"].settings == {"tau_max": 0.1}
    assert specs["strong"].settings == {"tau_max": 0.5}


@pytest.mark.parametrize("layers", ["head", ["head"], ("head",)])
def test_mixing_at_the_head_needs_no_pixels(layers):
    assert find_pixel_method([MethodSpec("manifold", settings={"layers": layers})]) is None


@pytest.mark.parametrize("wrapper", ["regmixup", RegMixup(mixer=Mixup())])
@pytest.mark.parametrize("mixer", ["sk", SKMixup()])
def test_the_setting_mixer_replaces_a_wrapper_s_mixer(wrapper, mixer):
    task = TASKS["classification"]("y", None)
    method = build_method(wrapper, {"mixer": mixer, "mixer.tau_max": 0.1}, task)
    assert isinstance(method.mixer, SKMixup)
    assert method.mixer.tau_max == 0.1

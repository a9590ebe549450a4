"""The check that the devices for several training processes exist."""

from types import SimpleNamespace

import pytest

from calmix import CalmixError
from calmix._training.learners.pixels.processes import _check_devices


def test_several_nodes_on_mps_are_refused_as_nodes():
    with pytest.raises(CalmixError, match="Ask for one node"):
        _check_devices(SimpleNamespace(devices=1, size=2), "mps")

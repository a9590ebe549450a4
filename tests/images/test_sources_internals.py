"""How the names of folders, files, columns and labels are matched to images."""

import pytest

from calmix._models.images.folders import split_in_name


@pytest.mark.parametrize("name", ["CIFARTrain", "CIFAR_TRAIN", "cifarTrain", "TRAIN2017"])
def test_a_split_is_found_beside_capitals(name):
    assert split_in_name(name) == "train"

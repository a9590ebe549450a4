"""How the names of folders, files, columns and labels are matched to images."""

import pytest

from calmix._models.images.file_search import FileSearch
from calmix._models.images.folders import split_in_name


@pytest.mark.parametrize("name", ["CIFARTrain", "CIFAR_TRAIN", "cifarTrain", "TRAIN2017"])
def test_a_split_is_found_beside_capitals(name):
    assert split_in_name(name) == "train"


def test_a_cell_matches_whole_folder_names(tmp_path):
    for name in ("cat", "bobcat"):
        (tmp_path / "images" / name).mkdir(parents=True)
        (tmp_path / "images" / name / "17.jpg").touch()
    search = FileSearch(tmp_path / "labels.csv")
    assert search.matching_files("cat/17") == [str(tmp_path / "images" / "cat" / "17.jpg")]
    assert len(search.matching_files("17")) == 2

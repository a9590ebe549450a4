"""How the names of folders, files, columns and labels are matched to images."""

import numpy as np
import pytest

from calmix._io.tables.read import read_table
from calmix._models.images.arrays import from_pixels
from calmix._models.images.file_search import FileSearch
from calmix._models.images.folders import split_in_name
from calmix._models.images.paths import ImageFinder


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


def test_numbers_are_image_ids_only_under_a_name_for_ids(tmp_path):
    for number in (1, 2, 3):
        (tmp_path / f"{number}.png").touch()
    ids = ["id", "patientid", "PatientID", "profile_id", "filename"]
    others = ["amount_paid", "valid", "Grid", "profile"]
    table = read_table({name: [1, 2, 3] for name in ids + others})
    finder = ImageFinder(table, tmp_path / "labels.csv")
    assert [name for name in table.columns if finder.has_image_ids(name)] == ids


@pytest.mark.parametrize(
    ("classes", "expected"), [(["cat", "dog"], ["dog", "", "dog"]), (["1", "2"], ["1", "", "1"])]
)
def test_whole_floats_are_class_indices_unless_they_are_classes(classes, expected):
    y = np.array([1, np.nan, 1])
    images = from_pixels("the array", np.zeros((3, 8, 8), np.uint8), y, np.array(classes))
    [column] = images.table.columns
    assert images.table.text(column, missing=[""]).strings().tolist() == expected

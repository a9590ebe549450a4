"""Which columns beside the images' paths the report lists as left out."""

import pytest
from support import prepare, write_csv, write_images


@pytest.mark.parametrize(("option", "unused"), [("split_by", "day"), ("time", "patient")])
def test_a_column_that_splits_the_images_is_not_left_out(tmp_path, option, unused):
    paths, y = write_images(tmp_path / "photos", 60)
    columns = {
        "file": [str(path.relative_to(tmp_path)) for path in paths],
        "colour": list(y),
        "patient": [f"p{index // 2}" for index in range(60)],
        "day": list(range(60)),
    }
    table = write_csv(tmp_path / "photos.csv", columns)
    column = {"split_by": "patient", "time": "day"}[option]
    prepared = prepare(table, "colour", **{option: column}).prepared
    assert prepared.details.unused_columns == [unused]

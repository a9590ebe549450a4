from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from support import describe, flowers, prepare, read_csv, refusal, run, write_csv

import calmix
from calmix import CalmixError

QUICK = ["--target", "kind", "--drop", "price", "--method", "none", "--epochs", 2]
DAYS = pd.date_range("2023-01-01", periods=200, freq="3D")


@pytest.mark.parametrize(
    ("cell", "parts"),
    [
        *(
            (cell, ())
            for cell in (
                "2024-03-31",
                "2024/3/31",
                "31.03.2024",
                "3/31/2024",
                "31-Mar-24",
                "March 31, 2024",
            )
        ),
        ("2024-03-31T14:05:09Z", (14, 5, 9)),
        ("2024-03-31 16:05:09+02:00", (14, 5, 9)),
        ("3/31/2024 2:05 PM", (14, 5)),
        ("3/31/2024 12:05 AM", (0, 5)),
    ],
)
def test_ways_to_write_a_date(cell, parts):
    # A log whose rows all have one time is refused, and the error names that time in UTC.
    with pytest.raises(CalmixError, match="same time") as raised:
        calmix.monitor([0, 1] * 20, [0.4, 0.6] * 20, time=[cell] * 40)
    named = datetime.fromisoformat(str(raised.value).split("'")[1])
    assert named == datetime(2024, 3, 31, *parts)
    # Training takes the column for dates, in which an empty cell is missing and a word is a fault.
    with pytest.raises(CalmixError, match="holds dates, but has 'soon' in row 199"):
        prepare(flowers() | {"when": [cell, ""] * 99 + [cell, "soon"]}, "price")


@pytest.mark.parametrize(
    "cells", [["1.2.10", "1.10.11"], ["10-20", "20-30"], ["May", "June"], ["555-123-4567"]]
)
def test_what_only_looks_like_a_date(cells):
    column = [*(cells * 200)[:199], "soon"]  # Among dates, this word would be refused.
    assert "Dates" not in describe(flowers() | {"it": column}, "price")


def test_every_format_gives_the_same_inputs(tmp_path):
    frame = pd.DataFrame(flowers() | {"when": DAYS})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_csv(tmp_path / "t.tsv", sep="\t", index=False, date_format="%d/%m/%Y")
    sources = [frame, *tmp_path.iterdir()]
    first, *others = (prepare(one, "kind", drop="price").prepared for one in sources)
    assert first.encoder.schema.columns[-2].cycles == ["week", "month", "year"]
    assert all(
        np.array_equal(other.learner.data.train.features, first.learner.data.train.features)
        for other in others
    )


def test_an_unclear_order_or_a_stray_word_is_named():
    unclear = [f"{day % 12 + 1}/{day % 5 + 1}/2024" for day in range(200)]
    with pytest.raises(CalmixError, match=r"date_order='dmy' or date_order='mdy'.*drop='when'"):
        prepare(flowers() | {"when": unclear}, "price")
    assert "Dates" in describe(flowers() | {"when": unclear}, "price", date_order="dmy")
    assert "Dates" not in describe(flowers() | {"when": ["01/07/2024"] * 200}, "price")
    with pytest.raises(CalmixError, match="holds dates, but has 'soon' in row 199"):
        prepare(flowers() | {"when": [*DAYS.astype(str)[1:], "soon"]}, "price")


def test_monthly_dates_are_not_taken_for_days_of_january():
    monthly = [f"01/{row % 12 + 1:02}/{2023 + row % 5}" for row in range(200)]
    with pytest.raises(CalmixError, match="date_order='dmy'"):
        prepare(flowers() | {"when": monthly}, "price")


def test_a_column_is_read_at_prediction_as_it_was_in_training(tmp_path):
    columns = flowers() | {
        "when": DAYS.strftime("%d/%m/%Y"),
        "mass": [f"{900 + 7.5 * n:,.1f}" for n in range(200)],
    }
    run("train", write_csv(tmp_path / "t.csv", columns), *QUICK, "--out", tmp_path / "run")

    def predicted(when, mass):
        new = write_csv(tmp_path / "new.csv", flowers(1) | {"when": [when], "mass": [mass]})
        run("predict", tmp_path / "run", new, "--out", tmp_path / "out.csv")
        return read_csv(tmp_path / "out.csv")["confidence"]

    third_of_april = predicted("2023-04-03", "1234")
    assert predicted("03/04/2023", "1,234") == third_of_april
    assert predicted("2023-03-04", "1234") != third_of_april
    new = write_csv(tmp_path / "new.csv", flowers(1) | {"when": ["04/30/2023"], "mass": ["1"]})
    message = refusal("predict", tmp_path / "run", new, "--out", tmp_path / "out.csv")
    assert "--date-order" in message

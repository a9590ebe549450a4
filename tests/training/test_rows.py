import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flowers

from calmix import CalmixError, CalmixWarning
from calmix._tables.options import ReadOptions
from calmix._tables.read import read_table
from calmix._training.rows import Columns
from calmix._training.splits import split
from calmix._training.table_rows import prepare


def prepared(columns, target="kind", **said):
    return prepare(read_table(columns), Columns(target, **said), None, seed=0)


def kinds(rows):
    return {column.name: column.kind for column in rows.schema.columns}


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(0, 100))
def test_a_split_is_stratified_and_keeps_every_class(sizes, seed):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    kept, held = split(len(classes), classes, 0.2, np.random.default_rng(seed))
    assert sorted([*kept, *held]) == list(range(len(classes)))
    assert len(set(classes[kept])) == len(sizes)
    assert np.abs(np.bincount(classes[held], minlength=len(sizes)) - 0.2 * np.array(sizes)).max() <= 1


def test_what_is_understood():
    table = flowers() | {"user_id": list(range(200)), "note": [f"note {n}" for n in range(200)], "site": ["a"] * 200}
    rows = prepared(table, drop=["PRICE"])
    assert kinds(rows) == {"length": "number", "width": "number", "soil": "category"}
    assert set(rows.schema.left_out) == {"user_id", "note", "site"}
    assert rows.target.classes == ["iris", "lily", "rose"]
    assert np.isfinite(rows.training.x).all()
    assert prepared(table, "price").target.task == "regression"


def test_the_order_of_the_columns_changes_nothing():
    first, second = (prepared(dict(list(flowers().items())[::step]), drop=["price"]) for step in (1, -1))
    assert np.array_equal(first.training.x, second.training.x)


def test_codes_can_be_named_as_categories():
    table = flowers() | {"zone": [1, 2, 3, 4] * 50}
    assert kinds(prepared(table, drop=["price"], categorical=["zone"]))["zone"] == "category"


def test_a_task_that_is_not_plain_is_asked_for():
    table = flowers() | {"grade": list(range(25)) * 8}
    with pytest.raises(CalmixError, match="--task"):
        prepared(table, "grade")
    assert prepared(table, "grade", task="regression").target.classes is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"copy": t["kind"]}, "'copy' alone predicts"),
        (lambda t: t | {"kind": ["NA"] * 3 + t["kind"][3:]}, "Left out 3 rows"),
        (lambda t: t | {"kind": ["fern"] * 2 + t["kind"][2:]}, "Too few rows .* 'fern'"),
        (lambda t: t | {"kind": ["Rose"] * 9 + t["kind"][9:]}, "'Rose', 'rose', which are kept apart"),
    ],
)
def test_warnings(change, message):
    with pytest.warns(CalmixWarning, match=message):
        prepared(change(flowers()), drop=["price"])


def test_outliers_stay_finite_and_do_not_flatten_the_rest():
    table = flowers()
    table["length"][5] = "1e300"
    x = prepared(table, drop=["price"]).training.x[:, 0]
    assert np.abs(x).max() <= 3
    assert x.std() > 0.5


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("messy/azodyn_wheat.csv", None, "--encoding"),
        ("messy/chocolat.csv", None, "--encoding"),
        ("messy/sao_paulo_traffic_ragged.csv", None, "unnamed"),
        ("messy/algerian_forest_fires.csv", "Classes", r"[Ll]ine \d+"),
    ],
)
def test_messy_public_files_are_refused_with_the_cause(data, file, target, message):
    with pytest.raises(CalmixError, match=message):
        prepared(data / file, target)


def test_messy_public_files_that_can_be_read(data):
    warnings.simplefilter("ignore", CalmixWarning)
    assert len(read_table(data / "messy/chocolat.csv", ReadOptions(encoding="cp1252"))) > 100
    telco = read_table(data / "classification/telco_churn.csv")
    assert np.isnan(telco.numbers("TotalCharges")).sum() == 11
    assert "?" not in read_table(data / "classification/adult.csv").text("workclass").levels
    with pytest.warns(CalmixWarning, match="Left out 11 rows"):
        assert prepared(data / "messy/penguins_raw.csv", "Sex").target.classes == ["FEMALE", "MALE"]

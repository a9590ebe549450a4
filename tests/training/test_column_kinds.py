"""`train` and `audit` read each column as the same kind, however awkward it is."""

import json

import numpy as np
import pandas as pd
import pytest
from support import run_json, write_csv

import calmix

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")

ROWS = 600
UNUSED = "unused"


def awkward_columns():
    """Map each name to a column's kind and cells. Usable columns rise with the row."""
    row = np.arange(ROWS)
    level = row * 4 // ROWS
    jitter = np.random.default_rng(0).random(ROWS)
    dates = (np.datetime64("2020-01-01") + row).astype(str)
    return {
        "zip": ("category", 10_001 + 20_000 * level),
        "Post Code": ("category", np.char.add("0", (1000 + level).astype(str))),
        "site_id": ("category", level),
        "wardID": ("category", level.astype(float)),
        "diagnosis_code": ("category", 250.01 + level),
        "store": ("category", np.where(level == 3, "online", level.astype(str))),
        "grade": ("category", pd.Categorical(level)),
        "smoker": ("category", level > 1),
        "paid": ("number", level),
        "price_index": ("number", row // 10),
        "distance_to_store": ("number", row + jitter),
        "time_in_hospital": ("number", level),
        "visits_per_store": ("number", row // 2),
        "home_region": ("category", level),
        "income": ("number", [f"€{1000 + number // 2:,}.50" for number in row]),
        "opened": ("date", dates),
        "left_hospital": ("date", dates),
        "id": (UNUSED, row),
        "Unnamed: 0": (UNUSED, 3 * row),
        "customerID": (UNUSED, 7 * row),
        "device_id": (UNUSED, row // 2),
        "name": (UNUSED, [f"person{number}" for number in row]),
        "note": (UNUSED, [f"call {number // 2} went well" for number in row]),
        "site": (UNUSED, np.ones(ROWS, int)),
    }


COLUMNS = awkward_columns()
FEATURES = pd.DataFrame({name: cells for name, (_, cells) in COLUMNS.items()})
# The event is common in the later rows, so a constant risk is miscalibrated by any usable column.
OUTCOME = np.random.default_rng(1).random(ROWS) < np.where(np.arange(ROWS) < ROWS / 2, 0.2, 0.8)
RISK = np.full(ROWS, 0.5)


def kinds_in_train(features, folder, **options):
    calmix.train(features.assign(y=OUTCOME), "y", model="trees", epochs=1, out=folder, **options)
    schema = json.loads((folder / "model.json").read_text("utf-8"))["encoder"]["schema"]
    kinds = {column["name"]: column["kind"] for column in schema["columns"]}
    return kinds | dict.fromkeys(schema["left_out"], UNUSED)


def kind_in_audit(name):
    """Tell the kind from the rule of the segment that the audit finds."""
    report = calmix.audit(OUTCOME, RISK, features=FEATURES[[name]]).to_dict()
    if name in report["segments"]["passed_over"]:
        return UNUSED
    findings = report["verdict"]["findings"]
    condition = next(finding["rule"][0] for finding in findings if finding["kind"] == "segment")
    if "levels" in condition:
        return "category"
    bound = condition["high"] if condition["low"] is None else condition["low"]
    return "date" if isinstance(bound, str) else "number"


@pytest.fixture(scope="module")
def trained_kinds(tmp_path_factory):
    return kinds_in_train(FEATURES, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", COLUMNS)
def test_train_and_audit_find_the_same_kind(trained_kinds, name):
    expected, _ = COLUMNS[name]
    assert trained_kinds[name] == kind_in_audit(name) == expected


def test_a_stray_word_among_numbers_is_named_by_both():
    features = pd.DataFrame({"dose": ["oops", *(f"{number}.25" for number in range(ROWS - 1))]})
    with pytest.raises(calmix.CalmixError, match=r"'dose'.*'oops'"):
        calmix.train(features.assign(y=OUTCOME), "y")
    with pytest.raises(calmix.CalmixError, match=r"'dose'.*'oops'"):
        calmix.audit(OUTCOME, RISK, features=features)


def test_a_quantity_that_is_named_like_a_code_is_not_dropped_silently(tmp_path):
    features = FEATURES[["paid"]].assign(visits_store=np.arange(ROWS) // 2)
    with pytest.warns(calmix.CalmixWarning, match="'visits_store' is named like a code"):
        assert kinds_in_train(features, tmp_path)["visits_store"] == UNUSED


def test_a_group_column_is_banded_only_if_it_holds_quantities(tmp_path):
    values = np.arange(ROWS) % 30
    groups = {"site_id": values, "age": values, "distance_to_store": values + 0.5}
    file = write_csv(tmp_path / "p.csv", {"label": OUTCOME.astype(int), "p_1": RISK} | groups)
    flags = [word for name in groups for word in ("--group", name)]
    listed = pd.DataFrame(run_json("audit", file, *flags)["groups"])
    group_counts = listed["column"].value_counts().to_dict()
    assert group_counts == {"site_id": 30, "age": 5, "distance_to_store": 5}
    from_arrays = pd.DataFrame(calmix.audit(OUTCOME, RISK, groups=groups).to_dict()["groups"])
    assert from_arrays["group"].tolist() == listed["group"].tolist()

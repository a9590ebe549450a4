"""Ids whose name or values mislead: unknown names, unclear names, and placeholders."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier
from support import prepare, run_json

import calmix
from calmix._io.tables.cells import to_column
from calmix._io.tables.hashes import hash_texts
from calmix.estimators import CalibratedClassifier, MixupClassifier

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")

PATIENT = np.repeat(np.arange(200), 6)


def visits(**columns):
    """Six visits of each patient, whose label is pure chance."""
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=200)[PATIENT]
    return pd.DataFrame({"pulse": rng.normal(size=len(PATIENT)), "label": label, **columns})


def unrelated(**columns):
    return visits(**columns).assign(label=np.random.default_rng(1).integers(2, size=len(PATIENT)))


def features_of(table, **options):
    schema = prepare(table, "label", **options).prepared.encoder.schema
    return {column.name for column in schema.columns}


def ids_on_both_sides(experiment, ids):
    return set(ids[experiment.split.train]) & set(ids[experiment.split.test])


@pytest.fixture
def saved(tmp_path):
    def save(table):
        table.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    return save


# Numeric ids with an unknown name.


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("numbers", [np.arange(200), np.arange(200) ** 3 * 7919 % 99_991])
def test_train_asks_about_a_numeric_id(numbers, regression):
    table = visits(rec=numbers[PATIENT])
    if regression:
        table["label"] = np.random.default_rng(0).normal(size=200)[PATIENT]
    remedies = "split_by='rec'.*categorical='rec'.*allow_leak='rec'"
    with pytest.raises(calmix.CalmixError, match=remedies):
        prepare(table, "label")
    assert not ids_on_both_sides(prepare(table, "label", split_by="rec"), PATIENT)
    assert "rec" in features_of(table, allow_leak="rec")


def test_estimators_keep_a_numeric_id_in_one_fold():
    table = visits(rec=PATIENT)
    X = table[["pulse", "rec"]]
    wrapper = CalibratedClassifier(DecisionTreeClassifier(random_state=0)).fit(X, table["label"])
    assert wrapper.report_.metrics["nll"]["value"] > 0.6
    with pytest.warns(calmix.CalmixWarning, match="'rec' looks like an id"):
        MixupClassifier(model="mlp", epochs=1, method="none").fit(X, table["label"])


def test_an_audit_finds_a_numeric_id_in_a_long_file():
    rng = np.random.default_rng(0)
    person = rng.integers(10_000, size=50_000)
    y = rng.integers(2, size=10_000)[person]
    features = pd.DataFrame({"rec": person})
    with pytest.warns(calmix.CalmixWarning, match="'rec' looks like an id"):
        calmix.audit(y, rng.uniform(0.4, 0.6, len(y)), features=features)


@pytest.mark.parametrize(
    "label",
    [
        lambda x, rng: x // 40 % 2,
        lambda x, rng: np.sin(x // 3 / 7),
        lambda x, rng: rng.random(len(x)) < rng.beta(1, 1, 200)[x],
        lambda x, rng: x == 99,
    ],
    ids=["steps", "a curve", "a shop's risk", "one value"],
)
def test_an_integer_that_predicts_the_label_is_a_feature(label):
    rng = np.random.default_rng(0)
    x = rng.integers(200, size=4000)
    table = pd.DataFrame({"x": x, "noise": rng.normal(size=len(x)), "label": label(x, rng)})
    assert "x" in features_of(table)


def test_an_integer_in_duplicate_rows_is_a_feature():
    rng = np.random.default_rng(0)
    table = unrelated(income=rng.integers(10**6, size=1200), age=rng.normal(size=1200))[:300]
    stacked = pd.concat([table.assign(source=name) for name in "abc"], ignore_index=True)
    assert "income" in features_of(stacked)


# Unclear names.


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("subject", "art biology chemistry drama english french geography history it law maths pe"),
        ("Subject", [f"Re: your order of {number} items" for number in range(300)]),
        ("client", [f"{name}/{v}.0" for name in ("Chrome", "Firefox", "Edge") for v in range(30)]),
        ("user", "admin analyst author buyer editor guest manager owner seller staff viewer"),
    ],
)
def test_a_category_with_an_unclear_name_is_no_id(name, values, saved):
    values = values.split() if isinstance(values, str) else values
    table = unrelated(**{name: np.random.default_rng(0).choice(values, len(PATIENT))})
    assert name in features_of(table)
    report = run_json("audit", saved(table.assign(p_1=0.5 + table["pulse"] / 100)))
    assert "cluster" not in report["description"]["Read"]


@pytest.mark.parametrize(
    "table",
    [
        unrelated(subject=PATIENT // 10),
        unrelated(subject=[f"S{number // 10:02}" for number in PATIENT]),
        unrelated(user=[f"{chr(97 + number % 26)}.{chr(97 + number // 26)}" for number in PATIENT]),
        visits(client=[f"Firm {number} and sons" for number in PATIENT]),
    ],
)
def test_an_id_with_an_unclear_name_is_still_found(table):
    with pytest.raises(calmix.CalmixError, match="looks like an id"):
        prepare(table, "label")


# Placeholders.


@pytest.mark.parametrize("placeholder", [0, -1, 99999, "unknown", "Guest"])
def test_rows_with_a_placeholder_are_unrelated(placeholder, saved):
    ids = np.where(PATIENT < 120, placeholder, PATIENT.astype(type(placeholder)))
    table = visits(patient_id=ids)
    for options in ({"drop": "patient_id"}, {"split_by": "patient_id"}):
        with pytest.warns(calmix.CalmixWarning, match=f"is '{placeholder}' in 720 rows"):
            experiment = prepare(table, "label", **options)
        assert ids_on_both_sides(experiment, ids) == {placeholder}
    report = run_json("audit", saved(table.assign(p_1=0.5 + table["pulse"] / 100)))
    assert "1,200 rows have 800 distinct values" in " ".join(report["notes"])


def test_a_real_id_of_0_and_a_frequent_customer_stay_together():
    for ids in (PATIENT // 3, np.where(PATIENT < 30, 7, PATIENT)):
        experiment = prepare(visits(customer_id=ids), "label", drop="customer_id")
        assert not ids_on_both_sides(experiment, ids)


def test_a_test_table_may_share_a_placeholder():
    table = visits(patient_id=np.where(PATIENT % 3 == 0, -1, PATIENT))
    experiment = prepare(table[:900], "label", test=table[900:], split_by="patient_id")
    assert len(experiment.datasets.test) == 300


# An id that is declared to be a category.


def test_a_declared_category_limits_the_results_to_known_ids():
    with pytest.warns(calmix.CalmixWarning, match="hold only for new rows whose value"):
        assert "patient_id" in features_of(visits(patient_id=PATIENT), categorical="patient_id")


def test_a_declared_category_that_is_no_feature_is_still_the_cluster(saved):
    table = visits(patient_id=PATIENT)
    path = saved(table.assign(p_1=0.5 + table["pulse"] / 100))
    report = run_json("audit", path, "--all-features", "--categorical", "patient_id")
    assert "'patient_id' as the cluster" in report["description"]["Read"]
    assert "too few rows for each value" in " ".join(report["notes"])


# Retries in a log.


def log(rows=3000):
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.6, rows).round(2)
    label = (rng.random(rows) < risk).astype(int)
    return pd.DataFrame({"second": 10 * np.arange(rows), "label": label, "p_1": risk})


def with_retries(table):
    """Log each of the last 300 events four more times, a little later."""
    events = table[table["label"] == 1][-300:]
    retries = [events.assign(second=events["second"] + 25 * n) for n in range(1, 5)]
    return pd.concat([table, *retries])


@pytest.mark.parametrize(
    "ids",
    [
        {"corr": [f"c{row}" for row in range(3000)]},
        {"ticket": np.arange(3000), "amount": np.arange(3000) * 7 % 900},
        {"request_id": ["unknown" if row < 1000 else f"r{row}" for row in range(3000)]},
    ],
)
def test_later_retries_raise_no_alarm_whatever_the_ids_name(ids, saved):
    result = run_json("monitor", saved(with_retries(log().assign(**ids))), "--time", "second")
    assert result["alarm"] is None
    assert result["rows"] == 3000


def test_a_texts_hash_does_not_depend_on_the_other_texts():
    texts = ["a", "ab", "ba", "é" * 9, "12345678abcdefgh", "abcdefgh12345678", "x" * 500, "x" * 501]
    together = hash_texts(to_column([*texts, None]))[:-1]
    assert together.tolist() == [hash_texts(to_column([text]))[0] for text in texts]
    assert len(set(together)) == len(texts)
    serial = to_column([f"request-{number:09}" for number in range(50_000)])
    assert len(set(hash_texts(serial))) == 50_000


def test_a_feature_that_decides_the_score_is_no_id(saved):
    table = log()
    points = np.random.default_rng(1).integers(300, 850, len(table))
    labels = np.random.default_rng(2).random(len(table)) < points / 1000
    table = table.assign(points=points, p_1=points / 1000, label=labels * 1)
    result = run_json("monitor", saved(table), "--time", "second")
    assert result["rows"] == 3000
    assert not result["notes"]

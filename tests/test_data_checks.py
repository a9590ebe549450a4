"""Every data check, in every entry point, and the ordinary data that none of them may disturb."""

import json
import re
import tracemalloc
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import prepare, refusal, run, run_json

import calmix
from calmix.estimators import (
    CalibratedClassifier,
    CalibratedRegressor,
    MixupClassifier,
    MixupRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")

FEATURES = ["age", "dose", "mass"]
OUTPUTS = ["label", "p_1", "mean", "std", "day"]
QUICK = {"model": "mlp", "epochs": 1, "method": "none"}


def people(rows=150, seed=0, regression=False):
    """Features, a time, and a calibrated model's predictions with their labels."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=FEATURES)
    table["day"] = rng.integers(1, 200, rows)
    if regression:
        return table.assign(label=rng.normal(table["age"]), mean=table["age"], std=1.0)
    risk = 1 / (1 + np.exp(-table["age"]))
    return table.assign(label=(rng.random(rows) < risk).astype(int), p_1=risk)


def repeat(table, times):
    return pd.concat([table] * times, ignore_index=True)


def saved(table, folder):
    table.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


# The faults. Each takes a clean table.


def marker(table):
    return table.assign(label=np.where(table.index % 25 == 0, -999, table["label"]))


def duplicates(table):
    return repeat(table, 3)


def repeated_id(table):
    """Four visits of each patient, with the same label."""
    visits = repeat(table.assign(patient_id=table.index), 4)
    noise = np.random.default_rng(1).normal(size=(len(visits), 2))
    return visits.assign(dose=noise[:, 0], mass=noise[:, 1], day=visits.index)


def leak(table):
    return table.assign(refund=3 * table["label"] + 1)


def missing_label(table):
    return table.assign(label=table["label"].where(table.index % 25 > 0))


# The entry points.


def feature_columns(table):
    return table.drop(columns=OUTPUTS, errors="ignore")


def as_arguments(table):
    if "p_1" in table:
        return {"y": table["label"], "probs": table["p_1"]}
    return {"y": table["label"], "mean": table["mean"], "std": table["std"]}


def command(name, *flags):
    def call(table, folder):
        out = ["--out", folder / "run"] if name == "calibrate" else []
        result = run(name, saved(table, folder), *flags, *out, "--json", status=None)
        if result.exit_code:
            raise calmix.CalmixError(result.output)
        for note in json.loads(result.stdout)["notes"]:
            warnings.warn(note, calmix.CalmixWarning, stacklevel=1)

    return call


def with_features(function):
    return lambda table, folder: function(**as_arguments(table), features=feature_columns(table))


def estimator(model):
    return lambda table, folder: model.fit(feature_columns(table), table["label"])


def train(table, folder):
    calmix.train(feature_columns(table).assign(label=table["label"]), "label", **QUICK)


def monitor(table, folder):
    calmix.monitor(**as_arguments(table), time=table["day"])


@dataclass
class EntryPoint:
    call: object
    regression: bool = False


ENTRY_POINTS = {
    "train": EntryPoint(train),
    "audit": EntryPoint(command("audit", "--all-features")),
    "calmix.audit": EntryPoint(with_features(calmix.audit)),
    "calibrate": EntryPoint(command("calibrate", "--all-features")),
    "calmix.calibrate": EntryPoint(with_features(calmix.calibrate)),
    "monitor": EntryPoint(command("monitor", "--time", "day")),
    "calmix.monitor": EntryPoint(monitor),
    "CalibratedClassifier": EntryPoint(estimator(CalibratedClassifier(DecisionTreeClassifier()))),
    "MixupClassifier": EntryPoint(estimator(MixupClassifier(**QUICK))),
    "CalibratedRegressor": EntryPoint(estimator(CalibratedRegressor(Ridge())), regression=True),
    "MixupRegressor": EntryPoint(estimator(MixupRegressor(**QUICK)), regression=True),
}

# For each fault: how an entry point usually responds, and then those that differ. None means that
# the fault cannot reach it: the monitor has no features, and its arrays have no ids.
RESPONSES = {
    marker: (
        "error: .*is -999 in 6 rows",
        {r".*Classifier": "warning: .*is -999 in 6 rows"},
    ),
    duplicates: (
        "warning: .*300 duplicate rows",
        {r".*monitor": "warning: .*Left out 300 repeated rows"},
    ),
    repeated_id: (
        "warning: .*'patient_id' looks like an id",
        {
            "train": "error: .*split_by='patient_id'.*categorical='patient_id'",
            "monitor": "warning: .*Left out 450 repeated rows with the same 'patient_id'",
            "calmix.monitor": None,
        },
    ),
    leak: (
        "error: .*'refund' is the target in another form",
        {r".*monitor": None, r"[CM].*": "warning: .*'refund' is the target in another form"},
    ),
    missing_label: (
        "warning: .*Left out 6 rows",
        {
            r".*monitor": "nothing",  # Those labels have yet to arrive.
            r"calmix\..*": "error: .*(nan|missing)",
            r"[CM].*": "error: y is missing .* in 6 rows",
        },
    ),
}


def expected_response(fault, name):
    usual, exceptions = RESPONSES[fault]
    return next((text for key, text in exceptions.items() if re.fullmatch(key, name)), usual)


def respond(entry_point, table, folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            entry_point.call(table, folder)
        except calmix.CalmixError as error:
            return "error: " + " ".join(str(error).split())
    messages = [str(each.message) for each in caught if each.category is calmix.CalmixWarning]
    return "warning: " + " ".join(messages) if messages else "nothing"


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (fault, name)
        for fault in RESPONSES
        for name in ENTRY_POINTS
        if expected_response(fault, name)
    ],
)
def test_every_check_runs_in_every_entry_point(fault, name, tmp_path):
    entry_point = ENTRY_POINTS[name]
    # Predictions of classes would refuse -999 anyway, as a class that has no probability.
    is_numeric = fault is marker and not name.endswith("Classifier")
    table = fault(people(regression=entry_point.regression or is_numeric))
    assert re.match(expected_response(fault, name), respond(entry_point, table, tmp_path))


# Markers.


def test_the_user_says_what_a_marker_means(tmp_path):
    table = marker(people(regression=True))
    path = saved(table, tmp_path)
    assert run_json("audit", path, "--na", "-999")["rows"] == 144
    assert run_json("audit", path, "--na", "")["rows"] == 150
    assert calmix.audit(**as_arguments(table), na=-999).to_dict()["rows"] == 144
    assert calmix.audit(**as_arguments(table), na="").to_dict()["rows"] == 150
    model = CalibratedRegressor(Ridge(), allow_markers=True).fit(table[FEATURES], table["label"])
    assert model.report_.to_dict()["rows"] == 150


def test_a_follow_up_time_of_9999_is_refused():
    table = people()
    years = np.where(table.index % 25 == 0, 9999, np.random.default_rng(0).uniform(1, 9, 150))
    with pytest.raises(calmix.CalmixError, match="is 9999 in 6 rows"):
        calmix.audit(**as_arguments(table), follow_up=years, horizon=5)


@pytest.mark.parametrize("blank", ["", " ", None, np.nan])
def test_a_blank_cluster_is_refused(blank):
    table = people()
    ids = [blank, blank, *(f"p{row // 2}" for row in range(148))]
    with pytest.raises(calmix.CalmixError, match="clusters is missing"):
        calmix.audit(**as_arguments(table), clusters=ids)
    for model in (CalibratedClassifier(LogisticRegression()), MixupClassifier(**QUICK)):
        with pytest.raises(calmix.CalmixError, match="groups is missing"):
            model.fit(table[FEATURES], table["label"], groups=ids)


# Ids.


def visits(id_name, patients=200):
    """Six visits of each patient, whose label is pure chance."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(patients), 6)
    return pd.DataFrame(
        {
            id_name: [f"P{number}" for number in patient],
            "pulse": rng.normal(size=len(patient)),
            "label": rng.integers(2, size=patients)[patient],
        }
    )


def shares_ids(experiment, ids):
    return bool(set(ids[experiment.split.train]) & set(ids[experiment.split.test]))


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "Customer No", "id", "mrn", "xq7"])
def test_train_asks_about_a_repeated_id(name):
    table = visits(name)
    with pytest.raises(calmix.CalmixError, match=f"split_by='{name}'.*categorical='{name}'"):
        prepare(table, "label")
    assert not shares_ids(prepare(table, "label", split_by=name), table[name])
    assert shares_ids(prepare(table, "label", categorical=name), table[name])


def test_a_dropped_id_still_keeps_its_rows_together():
    table = visits("patient_id")
    assert not shares_ids(prepare(table, "label", drop="patient_id"), table["patient_id"])


@pytest.mark.parametrize("name", ["shop", "shop_id", "postcode", "clinic_id", "device_id", "xq7"])
def test_a_category_with_many_levels_still_trains(name):
    rng = np.random.default_rng(0)
    level = rng.integers(100, size=2000)
    risk = rng.beta(1, 1, 100)[level]
    table = pd.DataFrame({name: [f"S{code}" for code in level], "label": rng.random(2000) < risk})
    schema = prepare(table, "label").prepared.encoder.schema
    assert {column.name for column in schema.columns} == {name}


def test_an_id_that_never_or_hardly_repeats_needs_no_option():
    table = people()[[*FEATURES, "label"]].assign(patient_id=range(150))
    with warnings.catch_warnings():
        warnings.simplefilter("error", calmix.CalmixWarning)
        prepare(table, "label")
    table.loc[:3, "patient_id"] = 0
    assert not shares_ids(prepare(table, "label"), table["patient_id"])


def test_a_declared_category_is_no_id_in_any_letter_case(tmp_path):
    table = people(600)[["label", "p_1"]].assign(device_id=[f"d{row % 60}" for row in range(600)])
    result = run("audit", saved(table, tmp_path), "--all-features", "--categorical", "Device_ID")
    assert "are ids" not in result.stderr


def snapshots(seed, customers=300):
    """Twelve monthly risks for each customer, which are calibrated for one final outcome."""
    rng = np.random.default_rng(seed)
    risk = rng.uniform(0.05, 0.6, customers)
    label = rng.random(customers) < risk
    table = pd.DataFrame({"customer_id": range(customers), "label": label * 1, "p_1": risk})
    table = repeat(table, 12)
    noise = rng.normal(0, 0.005, len(table))
    return table.assign(p_1=table["p_1"] + noise, month=table.index // customers)


def test_snapshots_of_a_calibrated_model_seldom_raise_an_alarm(tmp_path):
    reports = [run_json("audit", saved(snapshots(seed), tmp_path)) for seed in range(20)]
    assert sum(bool(report["verdict"]["findings"]) for report in reports) <= 3
    assert "'customer_id' as the cluster" in reports[0]["description"]["Read"]
    assert "effective_rows" in reports[0]
    ignored = run_json("audit", saved(snapshots(0), tmp_path), "--drop", "customer_id")
    assert "cluster" not in ignored["description"]["Read"]


def test_the_monitor_refuses_snapshots_that_share_a_label(tmp_path):
    message = refusal("monitor", saved(snapshots(0), tmp_path), "--time", "month")
    assert "'customer_id' looks like an id" in message


@pytest.mark.parametrize("name", ["email", "contact", "login_id"])
def test_no_id_is_saved_in_a_calibrator_unless_it_is_named(name, tmp_path):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(64), 30)
    ids = [f"u{number}" + ("" if name == "login_id" else "@example.org") for number in person]
    label = rng.random(len(person)) < rng.beta(1, 1, 64)[person]
    table = pd.DataFrame({name: ids, "label": label * 1, "p_1": rng.uniform(0.4, 0.6, len(ids))})
    path = saved(table, tmp_path)
    calibrate = ["calibrate", path, "--calibrator", "temperature"]
    run(*calibrate, "--all-features", "--out", tmp_path / "all")
    for file in ("model.json", "report.html", "metrics.json"):
        assert not re.search(
            r"\bu\d+@|[\"']u\d+[\"']", (tmp_path / "all" / file).read_text("utf-8")
        )
    assert run_json("audit", path, "--feature", name)["segments"]["passed_over"] == {}


# Duplicates.


@pytest.mark.parametrize(
    "bookkeeping",
    [
        {"source": lambda copy, row: f"file {copy}"},
        {"exported": lambda copy, row: f"2024-0{copy + 1}-15"},
        {"source": lambda copy, row: "abc"[copy], "batch": lambda copy, row: copy},
        {"source": lambda copy, row: "abc"[copy], "stamp": lambda copy, row: row * 1.37},
    ],
)
def test_stacked_exports_are_duplicates(bookkeeping):
    table = repeat(people()[[*FEATURES, "label"]], 3)
    for name, value in bookkeeping.items():
        table[name] = [value(row // 150, row) for row in table.index]
    assert not shares_ids(prepare(table, "label"), table["age"])


def test_a_factorial_design_has_no_duplicates():
    grid = np.indices((4, 4, 5, 3, 3)).reshape(5, -1).T
    table = pd.DataFrame(grid, columns=list("abcde")).assign(label=grid @ [4, 4, 4, 4, 1] > 24)
    with warnings.catch_warnings():
        warnings.simplefilter("error", calmix.CalmixWarning)
        prepare(table, "label")


def with_id(X):
    return pd.DataFrame(X).add_prefix("x").assign(record=np.random.default_rng(0).random(len(X)))


@pytest.mark.parametrize(
    "disguise",
    [
        with_id,
        lambda X: sparse.csr_array(np.pad(X, ((0, 0), (0, 96)))),
        lambda X: X + np.random.default_rng(0).normal(0, 0.01, X.shape),
    ],
    ids=["an id", "sparse", "jittered"],
)
def test_disguised_duplicates_do_not_make_noise_look_learnable(disguise):
    rng = np.random.default_rng(0)
    X = disguise(np.tile(rng.normal(size=(200, 5)), (3, 1)))
    y = np.tile(rng.integers(2, size=200), 3)
    model = DecisionTreeClassifier(random_state=0)
    if isinstance(X, pd.DataFrame):
        without_id = make_column_transformer(("drop", ["record"]), remainder="passthrough")
        model = make_pipeline(without_id, model)
    assert CalibratedClassifier(model).fit(X, y).report_.metrics["nll"]["value"] > 0.6


def test_a_regressor_keeps_a_patient_in_one_fold():
    table = visits("patient_id", patients=100)
    X = table[["pulse"]].assign(patient_id=table.index // 6)
    y = np.random.default_rng(0).normal(size=100)[X["patient_id"]]
    _, std = CalibratedRegressor(DecisionTreeRegressor()).fit(X, y).predict(X, return_std=True)
    assert std.mean() > 0.8


def test_duplicates_grow_no_trees():
    table = repeat(people(1000), 2)
    run = calmix.calibrate(**as_arguments(table), features=table[FEATURES])
    assert "tree" not in run.report.to_dict()["description"]["Calibrator"]


@pytest.mark.parametrize("levels", [5, 50, 500])
def test_tied_scores_are_not_duplicates(levels):
    table = people(3000).round({"p_1": 3, "age": 0, "dose": 0, "mass": 0})
    table["p_1"] = (np.floor(table["p_1"] * levels) + 0.5) / levels
    with warnings.catch_warnings():
        warnings.simplefilter("error", calmix.CalmixWarning)
        calmix.audit(**as_arguments(table), features=table[FEATURES])
        calmix.monitor(**as_arguments(table), time=table["day"])


def test_duplicates_are_found_in_a_long_file():
    table = repeat(people(15_000), 2)
    with pytest.warns(calmix.CalmixWarning, match="15,000 duplicate rows"):
        calmix.audit(**as_arguments(table))


def test_duplicates_of_the_highest_scores_are_found_in_a_long_file():
    table = people(50_000)
    table = pd.concat([table, table.nlargest(10_000, "p_1")])
    with pytest.warns(calmix.CalmixWarning, match="10,000 duplicate rows"):
        calmix.audit(**as_arguments(table), features=table[FEATURES[:1]])


@pytest.mark.parametrize("has_id", [True, False])
def test_retries_raise_no_alarm(has_id, tmp_path):
    for seed in range(5):
        table = people(3000, seed)[["day", "label", "p_1"]]
        if has_id:
            table["request_id"] = [f"r{row}" for row in table.index]
        clean = run_json("monitor", saved(table, tmp_path), "--time", "day")
        retried = pd.concat([table, *[table[table["label"] == 1][:300]] * 4])
        result = run_json("monitor", saved(retried, tmp_path), "--time", "day")
        assert result["alarm"] == clean["alarm"] is None
        assert result["rows"] == 3000
        assert "1,200 repeated rows" in " ".join(result["notes"])


def test_the_monitor_keeps_a_sessions_different_predictions(tmp_path):
    table = people(600)[["day", "label", "p_1"]].assign(session_id=np.arange(600) // 3)
    table["label"] = table["label"].where(table.index % 3 == 0)
    assert run_json("monitor", saved(table, tmp_path), "--time", "day")["rows"] == 600


# Leaks.


def test_a_leak_can_be_dropped_or_allowed(tmp_path):
    path = saved(leak(people()), tmp_path)
    assert not run_json("audit", path, "--all-features", "--drop", "refund")["verdict"]["findings"]
    allowed = run_json("audit", path, "--all-features", "--allow-leak", "refund")
    assert "'refund' alone predicts" in json.dumps(allowed["verdict"])
    assert "no column 'refnud'" in refusal("audit", path, "--drop", "refnud")


def test_a_near_leak_is_named_in_the_verdict():
    table = people(1000)
    hint = np.where(table.index % 50 == 0, 1 - table["label"], table["label"])
    run = calmix.calibrate(**as_arguments(table), features={"hint": hint}, calibrator="temperature")
    assert "'hint' alone predicts" in json.dumps(run.report.verdict)


# Texts.


@pytest.mark.parametrize("container", [list, pd.Series])
def test_texts_take_memory_near_their_own_size(container):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    texts = [f"{['bad', 'good'][label]} case {row}" for row, label in enumerate(y)]
    texts[0] += " " * 100_000  # As a NumPy array of strings, the texts would take 160 MB.
    pipeline = make_pipeline(HashingVectorizer(n_features=256), LogisticRegression())
    tracemalloc.start()
    model = CalibratedClassifier(pipeline).fit(container(texts), y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 80e6
    assert model.predict(container(["good case"])).tolist() == [1]

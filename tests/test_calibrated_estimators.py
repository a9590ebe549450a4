"""Any scikit-learn model, calibrated."""

import pickle
import pkgutil
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, RepeatedKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from calmix import CalibratedClassifier, CalibratedRegressor, CalmixError, CalmixWarning
from calmix.metrics import nll


def sample(rows, seed=0):
    """Six copies of one signal, which naive Bayes counts six times; and the true risks."""
    rng = np.random.default_rng(seed)
    risk = expit(1.5 * (signal := rng.normal(size=rows)) - 1)
    return (
        signal[:, None] + rng.normal(0, 0.1, (rows, 6)),
        (rng.random(rows) < risk).astype(int),
        risk,
    )


@pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
@parametrize_with_checks(
    [
        CalibratedClassifier(
            make_pipeline(StandardScaler(with_mean=False), LogisticRegression()), cv=2
        ),
        CalibratedRegressor(Ridge(), cv=2),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model", [GaussianNB(), make_pipeline(StandardScaler(), LinearSVC())], ids=["bayes", "svm"]
)
def test_it_comes_near_the_true_risks(model):
    (x, y, _), (new, truth, risk) = sample(2000), sample(5000, 1)
    fitted = pickle.loads(
        pickle.dumps(CalibratedClassifier(model).fit(x, np.array(["no", "yes"])[y]))
    )
    assert nll(truth, fitted.predict_proba(new)) < 1.01 * nll(truth, risk)
    uncalibrated = fitted.report_.to_dict()["uncalibrated_verdict"]
    assert uncalibrated["status"] not in ("calibrated", "inconclusive")
    assert fitted.report_.to_dict()["segments"]["features"] == [f"x{at}" for at in range(6)]
    assert x[0, 0].tobytes() not in pickle.dumps(fitted)


@pytest.mark.parametrize(
    ("wrapper", "audit"),
    [
        (CalibratedClassifier(GaussianNB()), "classifier.audit_calibration"),
        (CalibratedRegressor(Ridge()), "regressor.audit_predictions"),
    ],
    ids=["classifier", "regressor"],
)
def test_the_audit_runs_once_when_the_report_is_first_read(wrapper, audit):
    x, y, _ = sample(120)
    assert not hasattr(wrapper, "report_")
    name = f"calmix.estimators._calibrated.{audit}"
    with mock.patch(name, wraps=pkgutil.resolve_name(name)) as spy:
        wrapper.fit(x[:, :1], y).predict(x[:, :1])
        assert not hasattr(clone(wrapper), "report_")
        assert spy.call_count == 0
        report = wrapper.report_
        assert wrapper.report_ is report
        assert spy.call_count == 1
    assert wrapper.fit(x[:60, :1], y[:60]).report_.to_dict()["rows"] == 60


def test_changes_after_fit_do_not_reach_the_report():
    x, y, _ = sample(120)
    x = x[:, :2]
    expected = CalibratedClassifier(GaussianNB()).fit(x, y).report_.to_dict()
    fitted = CalibratedClassifier(GaussianNB()).fit(x, y)
    x[:] = 0
    y[:] = 0
    fitted.set_params(estimator=LinearSVC(), calibrator="isotonic")
    fitted.calibrator_.offsets_[1] = 5
    for key in ("metrics", "segments", "description", "verdict"):
        assert fitted.report_.to_dict()[key] == expected[key]


def test_a_frozen_model_is_not_fitted_again():
    (x, y, _), (held, labels, _), (new, truth, risk) = sample(500), sample(2000, 1), sample(5000, 2)
    model = GaussianNB().fit(x, y)
    means = model.theta_.copy()
    fitted = CalibratedClassifier(FrozenEstimator(model)).fit(held, labels)
    assert (len(fitted.estimators_), np.array_equal(model.theta_, means)) == (1, True)
    assert nll(truth, fitted.predict_proba(new)) < 1.01 * nll(truth, risk)
    with pytest.raises(CalmixError, match="class '2'"):
        fitted.fit(held, 2 * labels)


@pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
@pytest.mark.parametrize("told", [False, True])
def test_copied_or_grouped_rows_do_not_make_noise_look_learnable(told):
    rng = np.random.default_rng(0)
    x, y, groups = rng.normal(size=(100, 10)), rng.integers(2, size=100), np.arange(100).repeat(5)
    x, forest = (
        x[groups] + told * rng.normal(0, 0.01, (500, 10)),
        RandomForestClassifier(20, random_state=0),
    )
    fitted = CalibratedClassifier(forest).fit(x, y[groups], groups=groups if told else None)
    assert fitted.predict_proba(rng.normal(size=(500, 10))).max(axis=1).mean() < 0.65
    assert fitted.report_.metrics["accuracy"]["low"] < 0.5


def test_weights_reach_a_pipeline_s_steps_and_the_calibrator():
    x, y = np.random.default_rng(0).normal(size=(600, 1)), np.arange(600) % 2
    fitted = CalibratedClassifier(make_pipeline(StandardScaler(), LogisticRegression())).fit(
        x, y, 1 + 3 * y
    )
    assert fitted.estimators_[0].predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    with pytest.warns(CalmixWarning, match="takes no sample_weight"):
        fitted = CalibratedClassifier(KNeighborsClassifier(25)).fit(x, y, 1 + 3 * y)
    assert fitted.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
def test_texts_a_class_of_one_row_and_other_splitters():
    rng = np.random.default_rng(0)
    texts = [
        " ".join(rng.choice(["aa", "bb", "cc", "dd", word], 12)) for word in ["good", "bad"] * 60
    ]
    labels = ["rare", "bad", *["good", "bad"] * 59]
    for cv, rows in (
        (3, 120),
        (TimeSeriesSplit(3), 90),
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 240),
    ):
        fitted = CalibratedClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), cv=cv).fit(
            texts, labels
        )
        assert fitted.predict(["good good aa", "bad bad cc"]).tolist() == ["good", "bad"]
        assert fitted.predict_proba(texts).min() > 0
        assert fitted.report_.to_dict()["rows"] == rows
    assert fitted.report_.to_dict()["clusters"] <= 120


@pytest.mark.parametrize(
    "model", [Ridge(), make_pipeline(StandardScaler(), BayesianRidge())], ids=["plain", "std"]
)
def test_a_regressor_s_std_and_intervals_follow_its_errors(model):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"size": rng.uniform(1, 5, 23_000)})
    y = (10 * x["size"] + x["size"] * rng.normal(size=len(x))).to_numpy()
    fitted = CalibratedRegressor(model).fit(x[:3000], y[:3000])
    assert fitted.predict(pd.DataFrame({"size": [1.5, 4.5]}), return_std=True)[1] == pytest.approx(
        [1.5, 4.5], rel=0.12
    )
    low, high = fitted.predict_interval(x, level=0.8).T
    held = pd.Series((low <= y) & (y <= high)).groupby(x["size"] // 1).mean()
    assert held.tolist() == pytest.approx([0.8] * 4, abs=0.04)
    assert not any(one["material"] for one in fitted.report_.verdict["findings"])


@pytest.mark.parametrize("grouped", [False, True], ids=["duplicates", "groups"])
def test_a_splitter_that_divides_dependent_rows_is_named_in_the_verdict(grouped):
    x, y, _ = sample(200)
    originals = np.tile(np.arange(200), 2)
    x = x[originals] + grouped * np.random.default_rng(0).normal(0, 0.01, (400, 6))
    groups = originals if grouped else None

    def fit_with(folds):
        model = CalibratedClassifier(GaussianNB(), cv=PredefinedSplit(folds))
        with warnings.catch_warnings(action="ignore"):
            return model.fit(x, y[originals], groups=groups).report_

    divided = fit_with(np.arange(400) // 200)
    assert "cv puts" in divided.verdict["headline"]
    assert not any("same side" in note for note in divided.to_dict()["notes"])
    assert "cv puts" not in fit_with(originals % 2).verdict["headline"]


def test_a_probability_of_zero_in_a_new_row_is_not_taken_for_impossible():
    x = np.random.default_rng(0).normal(size=(400, 1))
    y = (x[:, 0] + np.random.default_rng(1).normal(0, 2, 400) > 0).astype(int)
    train_x = np.vstack([x, np.full((60, 1), 50)])
    neighbours = KNeighborsClassifier(60).fit(train_x, np.append(y, np.ones(60, int)))
    assert neighbours.predict_proba(x).min() > 0
    assert neighbours.predict_proba([[50]]).min() == 0
    fitted = CalibratedClassifier(FrozenEstimator(neighbours), calibrator="temperature").fit(x, y)
    assert fitted.predict_proba([[50]]).min() > 0.01


def test_a_few_stds_of_zero_do_not_widen_every_interval():
    class SometimesCertain(Ridge):
        def predict(self, X, return_std=False):
            mean = super().predict(X)
            return (mean, np.where(X[:, 1] > 2.5, 0, 1.0)) if return_std else mean

    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    model = CalibratedRegressor(SometimesCertain()).fit(X, rng.normal(X[:, 0]))
    _, std = model.predict(X, return_std=True)
    assert std == pytest.approx(1, abs=0.3)

"""The wrappers take what `CalibratedClassifierCV` takes: estimators, inputs and fit parameters."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.sparse import coo_matrix
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR

import calmix
from calmix import CalibratedClassifier, CalibratedRegressor, CalmixError, CalmixWarning

N = 60
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
Y = (X[:, 0] + RNG.normal(size=N) > 0).astype(int)
WEIGHT = 1.0 + 3 * Y
GROUPS = np.arange(N) // 5

both_wrappers = pytest.mark.parametrize("wrapper", [CalibratedClassifier, CalibratedRegressor])


class Recorder(ClassifierMixin, BaseEstimator):
    """A model for either wrapper, which remembers the arguments of `fit`."""

    def fit(self, X, y, sample_weight=None, note=None):
        self.classes_ = np.unique(y)
        self.x_ = X
        self.y_ = y
        self.weight_ = sample_weight
        self.note_ = note
        return self

    def decision_function(self, X):
        return X[:, 0]

    def predict(self, X):
        return (X[:, 0] > 0).astype(int)


class Halver(BaseEstimator):
    def fit_resample(self, X, y):
        return X[::2], y[::2]


class SamplerPipeline(Pipeline):
    """A sampler and a model, in the manner of imbalanced-learn's pipeline."""

    def fit(self, X, y, **params):
        self.model_ = Pipeline(self.steps[1:]).fit(*self.fit_resample(X, y), **params)
        return self

    def fit_resample(self, X, y):
        return self[0].fit_resample(X, y)

    def decision_function(self, X):
        return self.model_.decision_function(X)

    def predict(self, X):
        return self.model_.predict(X)


class HalvingPipeline(Pipeline):
    def fit(self, X, y, **params):
        return super().fit(X[::2], y[::2], **params)


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def fit_without_warning(model, *args, **kwargs):
    with warnings.catch_warnings(action="error", category=CalmixWarning):
        return model.fit(*args, **kwargs)


@both_wrappers
def test_a_fit_parameter_is_split_only_if_it_has_a_value_for_each_row(wrapper):
    for model in wrapper(Recorder(), cv=2).fit(X, Y, note=X[:, 0].tolist()).estimators_:
        assert model.note_ == model.x_[:, 0].tolist()
    pipeline = make_pipeline(StandardScaler(), Recorder())
    for model in wrapper(pipeline, cv=2).fit(X, Y, recorder__note=[1, 2]).estimators_:
        assert model[-1].note_ == [1, 2]
    with pytest.warns(CalmixWarning, match="ignores 'weights'"):
        wrapper(FrozenEstimator(Recorder().fit(X, Y))).fit(X, Y, weights=WEIGHT)


@pytest.mark.parametrize(
    ("wrapper", "booster"),
    [(CalibratedClassifier, CatBoostClassifier), (CalibratedRegressor, CatBoostRegressor)],
)
def test_a_booster_gets_its_evaluation_set_and_categories(wrapper, booster):
    frame = pd.DataFrame({"size": X[:, 0], "shop": np.where(X[:, 1] > 0, "a", "b")})
    model = booster(iterations=3, verbose=False, allow_writing_files=False, thread_count=1)
    fitted = wrapper(model, cv=2).fit(
        frame[:50], Y[:50], WEIGHT[:50], eval_set=[(frame[50:], Y[50:])], cat_features=["shop"]
    )
    assert "validation" in fitted.estimators_[0].evals_result_
    assert fitted.predict(frame).shape == (N,)


def search(estimator, grid=None, cv=2):
    return GridSearchCV(estimator, grid or {}, cv=cv, error_score="raise")


@pytest.mark.parametrize(
    ("wrapper", "estimator"),
    [
        (
            CalibratedClassifier,
            VotingClassifier([("a", GaussianNB()), ("b", "drop")], voting="soft"),
        ),
        (CalibratedClassifier, StackingClassifier([("a", GaussianNB())], cv=2)),
        (
            CalibratedClassifier,
            search(Pipeline([("a", StandardScaler()), ("b", GaussianNB())]), {"a": [None]}),
        ),
        (CalibratedRegressor, make_pipeline("passthrough", VotingRegressor([("a", Ridge())]))),
        (CalibratedRegressor, StackingRegressor([("a", Ridge())], Ridge(), cv=2)),
        (CalibratedRegressor, TransformedTargetRegressor(transformer=StandardScaler())),
        (CalibratedRegressor, TransformedTargetRegressor(make_pipeline(Ridge()))),
    ],
)
def test_weights_reach_the_models_in_a_meta_estimator(wrapper, estimator):
    model = fit_without_warning(wrapper(estimator, cv=2), X, Y, 1 + 99 * Y).estimators_[0]
    unweighted = wrapper(estimator, cv=2).fit(X, Y).estimators_[0]
    assert model.predict(X).mean() > unweighted.predict(X).mean() + 0.1


@pytest.mark.parametrize(
    ("wrapper", "estimator"),
    [
        (CalibratedClassifier, SamplerPipeline([("a", Halver()), ("b", Recorder())])),
        (CalibratedRegressor, SamplerPipeline([("a", Halver()), ("b", Ridge())])),
        (CalibratedRegressor, HalvingPipeline([("a", Ridge())])),
        (CalibratedClassifier, VotingClassifier([("a", KNeighborsClassifier())], voting="soft")),
        (CalibratedClassifier, StackingClassifier([("a", GaussianNB())], KNeighborsClassifier())),
        (CalibratedRegressor, VotingRegressor([("a", make_pipeline(Ridge()))])),
        (CalibratedClassifier, OneVsRestClassifier(GaussianNB())),
        (
            CalibratedClassifier,
            search(Pipeline([("a", GaussianNB())]), {"a": [KNeighborsClassifier()]}),
        ),
    ],
)
def test_weights_that_cannot_reach_the_model_only_calibrate_it(wrapper, estimator):
    with pytest.warns(CalmixWarning, match="serve only to calibrate"):
        wrapper(estimator, cv=2).fit(X, Y, WEIGHT)


@pytest.mark.parametrize("enabled", [False, True], ids=["plain", "routing"])
@both_wrappers
def test_groups_reach_the_splitter_and_an_inner_search(wrapper, enabled):
    x = np.column_stack([X, GROUPS])
    inner = search(Recorder(), cv=GroupKFold(2))
    with config_context(enable_metadata_routing=enabled):
        fitted = wrapper(inner, cv=GroupKFold(2)).fit(x, Y, groups=GROUPS)
        wrapper(make_pipeline(StandardScaler(), inner), cv=2).fit(x, Y, groups=GROUPS)
        wrapper(RFECV(LogisticRegression(), cv=GroupKFold(2)), cv=2).fit(X, Y, groups=GROUPS)
    first, second = (set(model.best_estimator_.x_[:, -1]) for model in fitted.estimators_)
    assert first.isdisjoint(second)


@pytest.mark.usefixtures("routing")
@both_wrappers
def test_routing_gives_the_estimator_only_what_it_requests(wrapper):
    def fit(request, **params):
        pipeline = make_pipeline(Recorder().set_fit_request(sample_weight=request))
        return fit_without_warning(wrapper(pipeline, cv=2), X, Y, WEIGHT, **params).estimators_[0][
            0
        ]

    model = fit(True)
    assert model.weight_.tolist() == (1 + 3 * model.y_).tolist()
    assert fit(False).weight_ is None
    assert set(fit("other", other=np.full(N, 7)).weight_) == {7}
    with pytest.raises(UnsetMetadataPassedError):
        fit(None)
    with pytest.raises(TypeError, match="not routed"):
        fit(True, unknown=1)
    with pytest.warns(CalmixWarning, match="takes no sample_weight"):
        wrapper(KNeighborsClassifier(), cv=2).fit(X, Y, WEIGHT)
    fit_without_warning(wrapper(FrozenEstimator(Recorder().fit(X, Y))), X, Y, WEIGHT)


@pytest.mark.usefixtures("routing")
@both_wrappers
def test_metadata_passes_through_a_wrapper_in_cross_validation(wrapper):
    splitter = GroupKFold(2).set_split_request(groups="site")
    model = wrapper(Recorder().set_fit_request(sample_weight=True, note=True), cv=splitter)
    model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
    params = {"sample_weight": WEIGHT, "groups": GROUPS, "site": GROUPS // 2, "note": "hello"}
    results = cross_validate(
        model, X, Y, cv=GroupKFold(2), params=params, return_estimator=True, error_score="raise"
    )
    fitted = results["estimator"][0]
    assert fitted.estimators_[0].note_ == "hello"
    assert set(fitted.estimators_[0].weight_) == {1, 4}
    assert fitted.report_.to_dict()["clusters"] == 6


@pytest.mark.usefixtures("routing")
def test_a_pipeline_gives_its_std_with_routing():
    fitted = CalibratedRegressor(make_pipeline(BayesianRidge()), cv=2).fit(X, Y)
    _, std = fitted.predict([[0, 0, 0], [50, 50, 50]], return_std=True)
    assert std[1] > 2 * std[0]


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("name", ["MixupClassifier", "MixupRegressor"])
def test_the_mixup_estimators_receive_routed_weights_and_groups(name):
    model = getattr(calmix, name)(model="trees", epochs=1, random_state=0)
    expected = clone(model).fit(X, Y, WEIGHT, GROUPS)
    pipeline = make_pipeline(model.set_fit_request(sample_weight=True, groups=True))
    pipeline.fit(X, Y, sample_weight=WEIGHT, groups=GROUPS)
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert getattr(pipeline, method)(X) == pytest.approx(getattr(expected, method)(X))


def flatten(x):
    return x.reshape(len(x), -1)


@pytest.mark.parametrize(
    ("step", "x", "y"),
    [
        (FunctionTransformer(flatten), np.stack([X, X], axis=2), Y),
        (DictVectorizer(), [{"size": row[0], "shop": "ab"[int(row[1] > 0)]} for row in X], Y),
        ("passthrough", coo_matrix(X), Y.tolist()),
        ("passthrough", X.tolist(), pd.Series(Y, index=np.arange(N)[::-1], dtype="Int64")),
    ],
    ids=["3-d", "dicts", "sparse", "lists"],
)
def test_any_input_that_the_estimator_takes(step, x, y):
    labels = pd.Series(np.where(Y, "yes", "no"), dtype="category")
    pipeline = make_pipeline(step, LogisticRegression())
    for target in (y, labels):
        expected = CalibratedClassifierCV(pipeline, cv=2).fit(x, target)
        fitted = CalibratedClassifier(pipeline, cv=2).fit(x, target)
        assert fitted.classes_.tolist() == expected.classes_.tolist()
        assert np.mean(fitted.predict(x) == expected.predict(x)) > 0.7
    assert CalibratedRegressor(make_pipeline(step, Ridge()), cv=2).fit(x, y).score(x, Y) > 0.1


@both_wrappers
def test_splits_may_be_lists_or_masks(wrapper):
    is_even = np.arange(N) % 2 == 0
    splits = [(is_even, ~is_even), (list(range(1, N, 2)), list(range(0, N, 2)))]
    assert wrapper(Recorder(), cv=splits).fit(X, Y).report_.to_dict()["rows"] == N


@pytest.mark.parametrize(
    ("wrapper", "svm", "method"),
    [(CalibratedClassifier, SVC, "predict_proba"), (CalibratedRegressor, SVR, "predict")],
)
def test_a_precomputed_kernel_gives_the_same_predictions_as_the_features(wrapper, svm, method):
    expected = wrapper(svm(kernel="linear"), cv=2).fit(X, Y, WEIGHT)
    model = wrapper(svm(kernel="precomputed"), cv=2)
    fitted = pickle.loads(pickle.dumps(model.fit(X @ X.T, Y, WEIGHT)))
    new = 2 * X[:7]
    predicted = getattr(fitted, method)(new @ X.T)
    assert predicted == pytest.approx(getattr(expected, method)(new), abs=0.01)
    cross_validate(model, X @ X.T, Y, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="features"):
        fitted.predict(np.ones((2, N + 1)))
    with pytest.raises(CalmixError, match="must be square"):
        model.fit(X, Y)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc, y: svc,
        lambda svc, y: FrozenEstimator(search(make_pipeline(svc)).fit(X, y)),
        lambda svc, y: StackingClassifier([("a", GaussianNB())], svc, cv=2),
    ],
    ids=["plain", "nested", "stacked"],
)
def test_one_vs_one_scores_give_the_same_probabilities_as_one_vs_rest(wrap, n_classes):
    y = X[:, 0].argsort().argsort() * n_classes // N

    def predict(shape):
        estimator = wrap(SVC(decision_function_shape=shape), y)
        model = CalibratedClassifier(estimator, calibrator="temperature", cv=2)
        return model.fit(X, y).predict_proba(X)

    assert predict("ovo") == pytest.approx(predict("ovr"))


def test_a_regressor_must_predict_one_column():
    with pytest.raises(CalmixError, match="Ridge predicts 2 values for each row"):
        CalibratedRegressor(FrozenEstimator(Ridge().fit(X, X[:, :2]))).fit(X, Y)
    one_column = FrozenEstimator(TransformedTargetRegressor().fit(X, Y[:, None]))
    assert CalibratedRegressor(one_column).fit(X, Y).predict(X[:3]).shape == (3,)


def test_the_report_says_how_the_rows_were_used():
    x = np.random.default_rng(1).normal(size=(300, 3))
    y = x.sum(axis=1) > x[::-1, 0]

    def checked_by(model, n_rows=300):
        return model.fit(x[:n_rows], y[:n_rows]).report_.to_dict()["description"]["Checked by"]

    named = CalibratedClassifier(GaussianNB(), calibrator="temperature", cv=2)
    assert "chose the kind" in checked_by(CalibratedClassifier(GaussianNB(), cv=2))
    assert "These rows" not in checked_by(named)
    assert "also fitted the calibrator" in checked_by(named, n_rows=9)
    for wrapper in (CalibratedClassifier, CalibratedRegressor):
        sentence = checked_by(wrapper(FrozenEstimator(GaussianNB().fit(X, Y))))
        assert "frozen" in sentence
        assert "fold" not in sentence

"""The jobs that fit real tables: calmix's own models, and its wrappers of scikit-learn's."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import tables
import wrappers
from common import run_calmix
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from calmix import CalibratedClassifier, CalibratedRegressor
from speed.timing import COMMAND_LINE, SCIKIT_LEARN, Setup, Times, Timing, geometric_mean

CATBOOST = "Five bagged CatBoost models"
# letter is left out, because it would take about as long as all the others together.
CLASSIFICATION_TABLES = [name for name in tables.CLASSIFICATION if name != "letter"]
ALL_TABLES_TARGET = 0.5
REGRESSIONS_TARGET = 1
ONE_REGRESSION_TARGET = 2

# The small ones have about 500 to 1,000 training rows, and the large ones 3,000 to 5,000.
SMALL_WRAPPED_TABLES = ["titanic3", "pima", "vehicle", "cmc"]
LARGE_WRAPPED_TABLES = ["phoneme", "spambase", "satimage", "telco_churn"]
WRAPPER_TARGETS = {"Random forest": 1.1, "Gradient boosting": 1.1, "Naive Bayes": 3}


def load_split(setup: Setup, name: str) -> tables.Split:
    split = tables.load_split(setup.data, name, seed=0)
    rows = setup.rows(len(split.y_train))
    return split._replace(x_train=split.x_train[:rows], y_train=split.y_train[:rows])


def describe(name: str, split: tables.Split) -> str:
    return f"{name}, {len(split.y_train):,} rows"


def choose(setup: Setup, names: Sequence[str]) -> Sequence[str]:
    return names[:1] if setup.is_tiny else names


def fit_tables(setup: Setup) -> Iterator[Timing]:
    """Time fitting and predicting with the default estimators, as tables.py does."""
    classifications = list(
        fit_each(setup, "`MixupClassifier`", tables.CLASSIFIERS, CLASSIFICATION_TABLES, None)
    )
    regressions = list(
        fit_each(
            setup,
            "`MixupRegressor`",
            tables.REGRESSORS,
            [*tables.REGRESSION],
            ONE_REGRESSION_TARGET,
        )
    )
    for job, timings, target in [
        ("Both estimators", classifications + regressions, ALL_TABLES_TARGET),
        ("`MixupClassifier`", classifications, None),
        ("`MixupRegressor`", regressions, REGRESSIONS_TARGET),
    ]:
        mean = geometric_mean([timing.times for timing in timings])
        summary = f"Geometric mean of {len(timings)} tables"
        yield Timing(job, SCIKIT_LEARN, summary, CATBOOST, mean, target)
    yield from classifications + regressions


def fit_each(
    setup: Setup,
    job: str,
    models: dict[str, tables.Model],
    names: Sequence[str],
    target: float | None,
) -> Iterator[Timing]:
    pair = [models["calmix"], models["CatBoost"]]
    tables.warm_up(pair, setup.data, names[0])
    for name in choose(setup, names):
        split = load_split(setup, name)
        calls = [partial(model, split.x_train, split.y_train, split.x_test, 0) for model in pair]
        times = setup.time_calls(*calls, rounds=1)
        yield Timing(job, SCIKIT_LEARN, describe(name, split), CATBOOST, times, target)


def fit_wrappers(setup: Setup) -> Iterator[Timing]:
    """Time the wrappers' `fit`, on the same folds as their peers. `report_` is not read."""
    time_classifier(setup, wrappers.MODELS["Naive Bayes"], SMALL_WRAPPED_TABLES[0])  # a warm-up
    peer = "`CalibratedClassifierCV`, sigmoid"
    for model_name, model in wrappers.MODELS.items():
        job = f"`CalibratedClassifier`, {model_name[0].lower()}{model_name[1:]}"
        small = [
            time_classifier(setup, model, name) for name in choose(setup, SMALL_WRAPPED_TABLES)
        ]
        large = [
            time_classifier(setup, model, name) for name in choose(setup, LARGE_WRAPPED_TABLES)
        ]
        summary = f"Geometric mean of {len(small + large)} tables"
        mean = geometric_mean(small + large)
        yield Timing(job, SCIKIT_LEARN, summary, peer, mean, WRAPPER_TARGETS[model_name])
        yield Timing(job, SCIKIT_LEARN, "The smaller half of them", peer, geometric_mean(small))
        yield Timing(job, SCIKIT_LEARN, "The larger half of them", peer, geometric_mean(large))

    model = HistGradientBoostingRegressor(random_state=0)
    folds = KFold(wrappers.FOLDS, shuffle=True, random_state=0)
    for name in ("concrete", "kin8nm"):
        split = load_split(setup, name)
        times = setup.time_calls(
            partial(CalibratedRegressor(model, cv=folds).fit, split.x_train, split.y_train),
            partial(cross_val_predict, model, split.x_train, split.y_train, cv=folds),
            rounds=2,
        )
        job = "`CalibratedRegressor`, gradient boosting"
        yield Timing(job, SCIKIT_LEARN, describe(name, split), "`cross_val_predict`", times)


def time_classifier(setup: Setup, model: BaseEstimator, name: str) -> Times:
    split = load_split(setup, name)
    x = wrappers.make_encoder().fit_transform(split.x_train)
    y = split.y_train
    folds = wrappers.make_folds(x, y)
    return setup.time_calls(
        partial(CalibratedClassifier(model, cv=folds).fit, x, y),
        partial(CalibratedClassifierCV(model, method="sigmoid", cv=folds).fit, x, y),
        rounds=1,
    )


def write_split(split: tables.Split, folder: Path) -> tuple[Path, Path]:
    """Write the training set and the test set as CSV files, whose target is the column `label`."""
    split.x_train.assign(label=split.y_train).to_csv(folder / "train.csv", index=False)
    split.x_test.assign(label=split.y_test).to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


def train_on_tables(setup: Setup) -> Iterator[Timing]:
    """Time `calmix train`, which also audits the model, and saves it with its report."""
    for name in choose(setup, ["pima", "telco_churn"]):
        split = load_split(setup, name)
        train, test = write_split(split, setup.scratch)
        flags = ["--test", test, "--target", "label", "--out", setup.scratch / name]
        times = setup.time_commands(
            ["train", train, *flags], ["fit_catboost", train, test], rounds=1
        )
        yield Timing("`train`", COMMAND_LINE, describe(name, split), CATBOOST, times)


def compare(setup: Setup) -> Iterator[Timing]:
    """Time `calmix compare`, against the sum of the times that its training runs report."""
    split = load_split(setup, "pima")
    train, _ = write_split(split, setup.scratch)
    flags = ["--target", "label", "--out", setup.scratch / "comparison"]
    command = run_calmix("compare", train, *flags, *(["--seeds", 1] if setup.is_tiny else []))
    runs = [run for method in command.result["methods"].values() for run in method["runs"]]
    times = Times(command.seconds, sum(run["seconds"] for run in runs), command.megabytes)
    yield Timing("`compare`", COMMAND_LINE, describe("pima", split), f"Its {len(runs)} runs", times)

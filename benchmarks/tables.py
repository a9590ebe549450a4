"""Compare calmix's estimators with five bagged CatBoost models and RealMLP, on the same splits.

Classifiers are scored by test NLL and regressors by RMSE and CRPS, beside the seconds to fit and
predict. "calmix" is the default estimator, and "mlp" is the same with `model="mlp"`. The task
"rules" uses the synthetic tables of rule_tables.py.

Finished fits are kept in --out, so a second call continues. Delete a model's files there to fit it
again.

    python tables.py classification regression rules --data DIR
"""

import argparse
import time
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rule_tables
import table_peers
from common import cached, make_parser, print_table
from scipy.stats import gmean
from sklearn.model_selection import train_test_split

import calmix
from calmix import metrics

# The real tables, each with its target column.
SMALL_CLASSIFICATION = {
    "titanic3": "survived",
    "credit_g": "class",
    "pima": "class",
    "heart_cleveland": "num",
    "vehicle": "Class",
    "cmc": "Contraceptive_method_used",
    "yeast": "class",
    "segment": "class",
    "soybean": "class",
    "phoneme": "class",
    "spambase": "class",
    "satimage": "class",
}
LARGE_CLASSIFICATION = {
    "telco_churn": "Churn",
    "adult": "income",
    "letter": "class",
    "mammography": "class",
}
CLASSIFICATION = SMALL_CLASSIFICATION | LARGE_CLASSIFICATION
REGRESSION = {
    "airfoil": "sound_pressure_db",
    "no2": "no2_concentration",
    "concrete": "strength",
    "kin8nm": "y",
    "california_housing": "median_house_value",
}
# Identifiers, and columns that leak the target.
DROPPED_COLUMNS = {
    "titanic3": ["name", "ticket", "boat", "body"],
    "yeast": ["Sequence_Name"],
    "telco_churn": ["customerID"],
}

# The generators of rule_tables.py, each with its number of training rows.
RULE_CLASSIFICATION = {
    "rare_rule": 4000,
    "laboratory": 2800,
    "rare_classes": 3500,
    "mostly_missing": 3500,
    "wide": 2000,
    "no_noise": 8000,
    "few_rows": 800,
}
RULE_REGRESSION = {"tariff": 3000}
RULES = RULE_CLASSIFICATION | RULE_REGRESSION

# A model takes the training features and target, the test features and a seed. It returns class
# probabilities, or for a regression the means and the stds, of shape (2, rows).
Model = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame, int], np.ndarray]


def calmix_classifier(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, seed: int, **settings: str
) -> np.ndarray:
    model = calmix.MixupClassifier(random_state=seed, **settings).fit(x, y)
    return model.predict_proba(x_test)


def calmix_regressor(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, seed: int, **settings: str
) -> np.ndarray:
    model = calmix.MixupRegressor(random_state=seed, **settings).fit(x, y)
    return np.stack(model.predict(x_test, return_std=True))


CLASSIFIERS: dict[str, Model] = {
    "CatBoost": table_peers.catboost_classifier,
    "calmix": calmix_classifier,
    "mlp": partial(calmix_classifier, model="mlp"),
    "RealMLP": table_peers.realmlp_classifier,
}
REGRESSORS: dict[str, Model] = {
    "CatBoost": table_peers.catboost_regressor,
    "calmix": calmix_regressor,
    "mlp": partial(calmix_regressor, model="mlp"),
}


class Split(NamedTuple):
    """A table's training and test sets, in the order of `train_test_split`."""

    x_train: pd.DataFrame
    x_test: pd.DataFrame
    y_train: np.ndarray
    y_test: np.ndarray


def load_split(data: Path, name: str, seed: int) -> Split:
    """Split a real table 70/30 by class, or 80/20 for a regression, or draw a synthetic table."""
    if name in RULES:
        x, y = getattr(rule_tables, name)(np.random.default_rng(seed))
        return Split(*train_test_split(x, y, train_size=RULES[name], random_state=seed))

    folder = "regression" if name in REGRESSION else "classification"
    target = (CLASSIFICATION | REGRESSION)[name]
    frame = pd.read_csv(data / folder / f"{name}.csv", na_values=["?", " "])
    x = frame.drop(columns=[target, *DROPPED_COLUMNS.get(name, [])])
    if name in REGRESSION:
        y = frame[target].to_numpy(float)
        return Split(*train_test_split(x, y, test_size=0.2, random_state=seed))
    y, _ = pd.factorize(frame[target], sort=True)
    return Split(*train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed))


def score_model(model: Model, data: Path, name: str, seed: int, cache: Path) -> dict[str, float]:
    """Return a model's test metrics on one split of a table, and its seconds to fit and predict."""
    split = load_split(data, name, seed)

    def fit_and_predict() -> dict[str, np.ndarray | float]:
        start = time.perf_counter()
        predicted = model(split.x_train, split.y_train, split.x_test, seed)
        return {"predicted": predicted, "seconds": time.perf_counter() - start}

    result = cached(cache, fit_and_predict)
    y = split.y_test
    if name in REGRESSION or name in RULE_REGRESSION:
        mean, std = result["predicted"]
        scores = {"RMSE": metrics.rmse(y, mean), "CRPS": metrics.crps(y, mean, std)}
    else:
        probs = result["predicted"]
        scores = {"NLL": metrics.nll(y, probs), "ECE": metrics.ece(y, probs)}
    return scores | {"seconds": float(result["seconds"])}


def warm_up(models: Collection[Model], data: Path, name: str) -> None:
    """Fit each model on a few rows of a table, so that no later time includes the imports."""
    split = load_split(data, name, seed=0)
    for model in models:
        model(split.x_train[:200], split.y_train[:200], split.x_train[:9], 0)


def mean_scores(
    tables: Collection[str], models: dict[str, Model], options: argparse.Namespace
) -> pd.DataFrame:
    """Return the means over seeds, with a row per table and a column per (score, model)."""
    models = {name: model for name, model in models.items() if name in options.models}
    warm_up(models.values(), options.data, next(iter(tables)))

    records = []
    for table in tables:
        if options.tables and table not in options.tables:
            continue
        seeds = 1 if table in LARGE_CLASSIFICATION else options.seeds
        for seed in range(seeds):
            # The models take turns, so that drift in the machine's speed favours none.
            for name, model in models.items():
                cache = options.out / f"{name}-{table}-{seed}.npz"
                scores = score_model(model, options.data, table, seed, cache)
                records.append({"table": table, "model": name} | scores)
    return pd.DataFrame(records).groupby(["table", "model"], sort=False).mean().unstack(sort=False)


def format_score(value: float) -> str:
    return f"{value:,.0f}" if value > 999 else f"{value:#.3g}"


def print_results(results: pd.DataFrame, metric_names: list[str]) -> None:
    """Print each table's scores, and then a summary of their ratios to the first model's."""
    scores = [*metric_names, "seconds"]
    header = ["", *(f"{score}, {model}" for score, model in results[scores].columns)]
    lines = [[table, *map(format_score, values)] for table, values in results[scores].iterrows()]

    baseline = results["seconds"].columns[0]
    ratios = pd.concat(
        [results[score].div(results[score][baseline], axis=0) for score in scores], axis=1
    )
    summaries = {
        f"÷ {baseline}'s, geometric mean": gmean(ratios),
        "The same, worst table": ratios.max(),
    }
    if "ECE" in results:
        summaries["ECE, mean"] = results["ECE"].mean()
    for title, values in summaries.items():
        cells = [title, *(f"{value:.3f}" for value in values)]
        lines.append(cells + [""] * (len(header) - len(cells)))
    print_table(header, lines)


def main() -> None:
    """Print the tables of each chosen task."""
    parser = make_parser(__doc__, data=True, out="build/tables")
    parser.add_argument("tasks", nargs="+", choices=["classification", "regression", "rules"])
    parser.add_argument("--models", nargs="+", choices=list(CLASSIFIERS), default=list(CLASSIFIERS))
    parser.add_argument("--tables", nargs="+", help="run only these tables")
    parser.add_argument(
        "--seeds", type=int, default=3, help="splits of each table; the large ones get one"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if "classification" in options.tasks:
        print_results(mean_scores(CLASSIFICATION, CLASSIFIERS, options), ["NLL"])
    if "regression" in options.tasks:
        print_results(mean_scores(REGRESSION, REGRESSORS, options), ["RMSE", "CRPS"])
    if "rules" in options.tasks:
        print_results(mean_scores(RULE_CLASSIFICATION, CLASSIFIERS, options), ["NLL"])
        print_results(mean_scores(RULE_REGRESSION, REGRESSORS, options), ["RMSE", "CRPS"])


if __name__ == "__main__":
    main()

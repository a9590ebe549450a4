"""calmix's estimators against calibrated boosting, CatBoost and RealMLP, on the same splits.

Finished fits are kept in --out, so a second call continues. Delete a model's files there to fit it again.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import table_peers
from common import kept, table
from scipy.stats import gmean
from sklearn.model_selection import train_test_split

import calmix
from calmix import metrics

# The target, and then the ids and leaks to leave out.
CORE = {
    "titanic3": ("survived", "name", "ticket", "boat", "body"),
    "credit_g": ("class",),
    "pima": ("class",),
    "heart_cleveland": ("num",),
    "vehicle": ("Class",),
    "cmc": ("Contraceptive_method_used",),
    "yeast": ("class", "Sequence_Name"),
    "segment": ("class",),
    "soybean": ("class",),
    "phoneme": ("class",),
    "spambase": ("class",),
    "satimage": ("class",),
}
FURTHER = {"telco_churn": ("Churn", "customerID"), "adult": ("income",), "letter": ("class",)}
REGRESSION = {
    "airfoil": ("sound_pressure_db",),
    "no2": ("no2_concentration",),
    "concrete": ("strength",),
    "kin8nm": ("y",),
    "california_housing": ("median_house_value",),
}


def classifier(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int, method: str) -> np.ndarray:
    return calmix.MixupClassifier(method=method, random_state=seed).fit(x, y).predict_proba(new)


def regressor(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int, method: str) -> np.ndarray:
    return np.stack(calmix.MixupRegressor(method=method, random_state=seed).fit(x, y).predict(new, return_std=True))


CLASSIFIERS = {
    "boosting": table_peers.boosting,
    "calmix": partial(classifier, method="auto"),
    "unmixed": partial(classifier, method="none"),
    "CatBoost": table_peers.catboost,
    "RealMLP": table_peers.realmlp,
}
REGRESSORS = {
    "boosting": table_peers.boosted_normals,
    "calmix": partial(regressor, method="auto"),
    "unmixed": partial(regressor, method="none"),
}


def split(data: Path, name: str, seed: int) -> list:
    """x, new x, y and new y: 70/30 by class, or 80/20 for a regression."""
    target, *dropped = (CORE | FURTHER | REGRESSION)[name]
    folder = "regression" if name in REGRESSION else "classification"
    frame = pd.read_csv(data / folder / f"{name}.csv", na_values=["?", " "])
    x = frame.drop(columns=[target, *dropped])
    if name in REGRESSION:
        return train_test_split(x, frame[target].to_numpy(float), test_size=0.2, random_state=seed)
    y = pd.factorize(frame[target], sort=True)[0]
    return train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)


def fitted(options: argparse.Namespace, name: str, seed: int, model: str, fit: Callable) -> dict[str, float]:
    x, new, y, truth = split(options.data, name, seed)

    def timed() -> dict:
        start = time.perf_counter()
        return {"predicted": fit(x, y, new, seed), "seconds": time.perf_counter() - start}

    saved = kept(options.out / f"{model}-{name}-{seed}.npz", timed)
    predicted, seconds = saved["predicted"], float(saved["seconds"])
    if name not in REGRESSION:
        return {"nll": metrics.nll(truth, predicted), "ece": metrics.ece(truth, predicted), "seconds": seconds}
    scores = {"crps": metrics.crps(truth, *predicted), "coverage": metrics.coverage(truth, *predicted)}
    return scores | {"rmse": metrics.rmse(truth, predicted[0])}


def means(options: argparse.Namespace, names: dict, models: dict, seeds: int) -> pd.DataFrame:
    """A row for each table, with columns (score, model). The models take turns, so drift favours none."""
    chosen = [model for model in models if model in options.models]
    results = pd.DataFrame(
        {"table": name, "model": model} | fitted(options, name, seed, model, models[model])
        for name in names
        for seed in range(5 if name == "airfoil" else seeds)
        for model in chosen
    )
    return results.groupby(["table", "model"], sort=False).mean().unstack(sort=False)


def show_classes(results: pd.DataFrame) -> None:
    nll = results["nll"]
    ratios = nll.div(nll.iloc[:, 0], axis=0)
    rows = [[name, *(f"{value:.3f}" for value in nll.loc[name])] for name in nll.index]
    rows.append([f"NLL ÷ {nll.columns[0]}'s, geometric mean", *(f"{value:.3f}" for value in gmean(ratios))])
    rows.append(["The same, worst table", *(f"{value:.3f}" for value in ratios.max())])
    rows.append(["ECE, mean", *(f"{value:.3f}" for value in results["ece"].mean())])
    rows.append(["Seconds, in all", *(f"{value:.0f}" for value in results["seconds"].sum())])
    table(["Test NLL", *nll.columns], rows)
    if {"calmix", "unmixed"} <= set(nll):
        gain = nll["calmix"] / nll["unmixed"]
        print(f"\ncalmix ÷ unmixed: {gmean(gain):.3f} (geometric mean), at worst {gain.max():.3f} ({gain.idxmax()})")


def show_amounts(results: pd.DataFrame) -> None:
    results = results[["rmse", "crps", "coverage"]]
    rows = [
        [name, *(f"{value:,.0f}" if value > 999 else f"{value:.3g}" for value in row)]
        for name, row in results.iterrows()
    ]
    table(["", *(f"{score}, {model}" for score, model in results.columns)], rows)
    print("\nMean coverage of 90% intervals:", results["coverage"].mean().round(3).to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=["core", "further", "regression"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("build/tables"))
    parser.add_argument("--models", nargs="+", choices=list(CLASSIFIERS), default=list(CLASSIFIERS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for which in options.sets:
        if which == "regression":
            show_amounts(means(options, REGRESSION, REGRESSORS, seeds=3))
        else:
            show_classes(means(options, *((CORE, CLASSIFIERS, 3) if which == "core" else (FURTHER, CLASSIFIERS, 1))))

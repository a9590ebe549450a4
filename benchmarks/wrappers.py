"""Compare `CalibratedClassifier` with scikit-learn's `CalibratedClassifierCV`, on the same folds.

Both wrap each of three models, on the classification tables of tables.py. The table gives calmix's
test NLL over that of each of scikit-learn's methods, as a geometric mean over the tables, so that
below 1 is better. Finished fits are kept in --out, so a second call continues.

    python wrappers.py --data DIR
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import cached, make_parser, print_table
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import OneHotEncoder
from tables import LARGE_CLASSIFICATION, SMALL_CLASSIFICATION, load_split
from threadpoolctl import threadpool_limits

from calmix import CalibratedClassifier

MODELS = {
    "Random forest": RandomForestClassifier(random_state=0),
    "Gradient boosting": HistGradientBoostingClassifier(random_state=0),
    "Naive Bayes": GaussianNB(),
}
PEER_METHODS = ["sigmoid", "isotonic", "temperature"]
FOLDS = 5

Folds = list[tuple[np.ndarray, np.ndarray]]  # each fold's training and validation rows


class Job(NamedTuple):
    """One model on one split of one table."""

    table: str
    model: str
    seed: int


def make_encoder() -> ColumnTransformer:
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=20)
    return make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        (one_hot, make_column_selector(dtype_exclude="number")),
    )


def make_folds(x: np.ndarray, y: np.ndarray) -> Folds:
    return list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(x, y))


def predict_with_other_method(
    peer: CalibratedClassifierCV,
    method: str,
    folds: Folds,
    x: np.ndarray,
    y: np.ndarray,
    x_test: np.ndarray,
) -> np.ndarray:
    """Predict as the peer would with another method, but reuse its folds' models to save time."""
    some_fold_lacks_a_class = np.bincount(y).min() < len(folds)
    if some_fold_lacks_a_class:
        refitted = CalibratedClassifierCV(peer.estimator, method=method, cv=folds).fit(x, y)
        return refitted.predict_proba(x_test)

    probs = []
    for member, (_, validation_rows) in zip(peer.calibrated_classifiers_, folds, strict=True):
        all_rows = np.arange(len(validation_rows))
        recalibrated = CalibratedClassifierCV(
            FrozenEstimator(member.estimator), method=method, cv=[(all_rows, all_rows)]
        )
        recalibrated.fit(x[validation_rows], y[validation_rows])
        probs.append(recalibrated.predict_proba(x_test))
    return np.mean(probs, axis=0)


def compare_wrappers(job: Job, data: Path) -> dict[str, float]:
    """Return each wrapper's test NLL."""
    split = load_split(data, job.table, job.seed)
    encoder = make_encoder()
    x = encoder.fit_transform(split.x_train)
    x_test = encoder.transform(split.x_test)
    y = split.y_train
    folds = make_folds(x, y)

    wrappers = {
        "calmix": CalibratedClassifier(MODELS[job.model], cv=folds),
        "sigmoid": CalibratedClassifierCV(MODELS[job.model], method="sigmoid", cv=folds),
    }
    results = {}
    for name, wrapper in wrappers.items():
        wrapper.fit(x, y)
        results[name] = log_loss(split.y_test, wrapper.predict_proba(x_test))
    for method in ("isotonic", "temperature"):
        probs = predict_with_other_method(wrappers["sigmoid"], method, folds, x, y, x_test)
        results[method] = log_loss(split.y_test, probs)
    return results


def run_job(job: Job, data: Path, out: Path) -> dict[str, str | float]:
    cache = out / f"{job.table}-{job.model}-{job.seed}.npz"
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        saved = cached(cache, partial(compare_wrappers, job, data))
    results = {name: float(value) for name, value in saved.items()}
    return {"table": job.table, "model": job.model} | results


def summarise(model: str, by_table: pd.DataFrame) -> list[str]:
    nll_ratios = [f"{gmean(by_table['calmix'] / by_table[peer]):.3f}" for peer in PEER_METHODS]
    ratio_to_best = by_table["calmix"] / by_table[PEER_METHODS].min(axis=1)
    worst_table = f"{ratio_to_best.max():.3f} ({ratio_to_best.idxmax()})"
    return [model, *nll_ratios, worst_table]


def main() -> None:
    """Fit every model on every table and seed, and print a line for each model."""
    parser = make_parser(__doc__, data=True, out="build/wrappers")
    parser.add_argument(
        "--seeds", type=int, default=5, help="splits of each table; the large ones get one"
    )
    options = parser.parse_args()
    seed_counts = dict.fromkeys(LARGE_CLASSIFICATION, 1)
    seed_counts |= dict.fromkeys(SMALL_CLASSIFICATION, options.seeds)
    jobs = [
        Job(table, model, seed)
        for table, seeds in seed_counts.items()
        for model in MODELS
        for seed in range(seeds)
    ]
    with ProcessPoolExecutor() as pool:
        results = pd.DataFrame(pool.map(partial(run_job, data=options.data, out=options.out), jobs))
    means = results.groupby(["model", "table"], sort=False).mean()
    header = [
        "Model",
        *(f"NLL ÷ {peer}'s" for peer in PEER_METHODS),
        "÷ the best's, on the worst table",
    ]
    print_table(header, [summarise(model, means.xs(model)) for model in MODELS])


if __name__ == "__main__":
    main()

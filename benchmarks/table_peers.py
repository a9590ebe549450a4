"""The models that tables.py compares with calmix: bagged CatBoost, and RealMLP.

Each function takes raw columns, fits on the training rows alone, and predicts the test rows.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from catboost import CatBoost, CatBoostClassifier, CatBoostRegressor
from sklearn.model_selection import BaseCrossValidator, KFold, StratifiedKFold

FOLDS = 5
EARLY_STOPPING_ROUNDS = 100
# With more classes than this, CatBoost's own encoding of categories takes over five minutes for
# one model, which would make any rival look quick. Small categories are then one-hot encoded.
MAX_CLASSES_FOR_DEFAULT_ENCODING = 10
ONE_HOT_MAX_SIZE = 16


def categorical_columns(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude="number"))


def fill_missing_categories(x: pd.DataFrame) -> pd.DataFrame:
    filled = {name: x[name].fillna("missing").astype(object) for name in categorical_columns(x)}
    return x.assign(**filled)


def fit_on_folds(
    model_class: type[CatBoost],
    splitter_class: type[BaseCrossValidator],
    x: pd.DataFrame,
    y: np.ndarray,
    seed: int,
    **settings: int,
) -> Iterator[tuple[CatBoost, np.ndarray]]:
    """Yield a model for each fold, with the validation rows on which it was stopped early."""
    x = fill_missing_categories(x)
    splitter = splitter_class(FOLDS, shuffle=True, random_state=seed)
    for train_rows, validation_rows in splitter.split(x, y):
        model = model_class(
            random_seed=seed,
            verbose=False,
            allow_writing_files=False,
            cat_features=categorical_columns(x),
            **settings,
        )
        model.fit(
            x.iloc[train_rows],
            y[train_rows],
            eval_set=(x.iloc[validation_rows], y[validation_rows]),
            early_stopping_rounds=EARLY_STOPPING_ROUNDS,
        )
        yield model, validation_rows


def fit_catboost_classifiers(x: pd.DataFrame, y: np.ndarray, seed: int) -> list[CatBoost]:
    """Return a classifier for each fold."""
    classes = y.max() + 1
    settings = {}
    if classes > 2:
        settings["classes_count"] = classes
    if classes > MAX_CLASSES_FOR_DEFAULT_ENCODING:
        settings["one_hot_max_size"] = ONE_HOT_MAX_SIZE
    folds = fit_on_folds(CatBoostClassifier, StratifiedKFold, x, y, seed, **settings)
    return [model for model, _ in folds]


def mean_probabilities(models: list[CatBoost], x: pd.DataFrame) -> np.ndarray:
    x = fill_missing_categories(x)
    return np.mean([model.predict_proba(x) for model in models], axis=0)


def catboost_classifier(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, seed: int
) -> np.ndarray:
    """Return the mean probabilities of the folds' models."""
    return mean_probabilities(fit_catboost_classifiers(x, y, seed), x_test)


def catboost_regressor(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, seed: int
) -> np.ndarray:
    """Return the models' mean and a std, of shape (2, rows). The std is the out-of-fold RMSE."""
    predictions = []
    errors = []
    for model, validation_rows in fit_on_folds(CatBoostRegressor, KFold, x, y, seed):
        predictions.append(model.predict(fill_missing_categories(x_test)))
        out_of_fold = model.predict(fill_missing_categories(x.iloc[validation_rows]))
        errors.extend(out_of_fold - y[validation_rows])
    rmse = np.sqrt(np.mean(np.square(errors)))
    return np.stack([np.mean(predictions, axis=0), np.full(len(x_test), rmse)])


def realmlp_classifier(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, seed: int
) -> np.ndarray:
    """Return RealMLP's probabilities, with the settings that pytabkit recommends for log loss."""
    import torch
    from pytabkit import RealMLP_TD_Classifier

    model = RealMLP_TD_Classifier(
        random_state=seed,
        val_metric_name="cross_entropy",
        use_ls=False,
        n_threads=torch.get_num_threads(),
    )
    medians = x.median(numeric_only=True)  # RealMLP accepts no missing numbers
    x = fill_missing_categories(x.fillna(medians))
    x_test = fill_missing_categories(x_test.fillna(medians))
    return model.fit(x, y).predict_proba(x_test)

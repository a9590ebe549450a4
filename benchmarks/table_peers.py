"""The rivals on tables. Each takes raw columns, and is fitted on the training rows alone."""

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_predict, train_test_split

_MOST_LEVELS = 250  # scikit-learn's boosting takes no more than 255


def _words(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude="number"))


def _categories(x: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    levels = {name: x[name].value_counts().index[:_MOST_LEVELS] for name in _words(x)}
    return tuple(
        part.assign(**{name: pd.Categorical(part[name].where(part[name].isin(to)), to) for name, to in levels.items()})
        for part in (x, new)
    )


def _filled(x: pd.DataFrame) -> pd.DataFrame:
    return x.assign(**{name: x[name].fillna("missing").astype(object) for name in _words(x)})


def boosting(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int) -> np.ndarray:
    x, new = _categories(x, new)
    model = CalibratedClassifierCV(HistGradientBoostingClassifier(random_state=seed), method="temperature", cv=3)
    return model.fit(x, y).predict_proba(new)


def catboost(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int) -> np.ndarray:
    """It keeps the best round on a fifth of the rows, and stops 100 rounds after it.

    Small categories are one-hot encoded. Its default encoding takes over five minutes on soybean alone, which would
    make any rival look quick.
    """
    from catboost import CatBoostClassifier

    x, held, y, held_y = train_test_split(_filled(x), y, test_size=0.2, stratify=y, random_state=seed)
    model = CatBoostClassifier(
        random_seed=seed, verbose=False, allow_writing_files=False, cat_features=_words(x), one_hot_max_size=16
    )
    return model.fit(x, y, eval_set=(held, held_y), early_stopping_rounds=100).predict_proba(_filled(new))


def realmlp(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int) -> np.ndarray:
    """With the settings that pytabkit recommends for log loss. It takes no missing numbers, so medians stand in."""
    import torch
    from pytabkit import RealMLP_TD_Classifier

    model = RealMLP_TD_Classifier(
        random_state=seed, val_metric_name="cross_entropy", use_ls=False, n_threads=torch.get_num_threads()
    )
    x, new = (_filled(part.fillna(x.median(numeric_only=True))) for part in (x, new))
    return model.fit(x, y).predict_proba(new)


def boosted_normals(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int) -> np.ndarray:
    """Boosting's mean, and for every row the std of its cross-validated errors."""
    x, new = _categories(x, new)
    model = HistGradientBoostingRegressor(random_state=seed)
    std = np.sqrt(np.mean((cross_val_predict(model, x, y, cv=3) - y) ** 2))
    return np.stack([model.fit(x, y).predict(new), np.full(len(new), std)])

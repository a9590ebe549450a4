"""Which columns a model rests on: the loss that shuffling each one costs (Breiman 2001)."""

import numpy as np

from calmix._arrays import Array
from calmix._folders import Json
from calmix._pipeline.dataset import Dataset
from calmix._pipeline.predictor import Predictor, score
from calmix._predictions import Gaussians
from calmix._tables.schema import Schema
from calmix.metrics._estimates import Mean
from calmix.metrics._regression import crps_estimate
from calmix.metrics._scores import ZERO_STAND_IN, nll_estimate
from calmix.report._format import as_json

_BUDGET = 150  # rows to predict, for each square root of the training rows: that keeps it under a tenth of the fit
_FEWEST_ROWS, _MOST_SHUFFLES = 20, 5


def importance(predictor: Predictor, schema: Schema, test: Dataset, trained_rows: int, seed: int) -> Json | None:
    """On the encoded `test` rows, or a sample of them. None if the columns are too many to leave enough rows."""
    places: dict[str, list[int]] = {}
    for column, [block] in zip(schema.columns, schema.blocks(np.arange(schema.width)[None]), strict=True):
        places.setdefault(column.name, []).extend(block)
    if (allowed := int(_BUDGET * trained_rows**0.5 / (len(places) + 1))) < _FEWEST_ROWS or len(test) < 2:
        return None
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(test))
    rows, shuffles = test[order[:allowed]], int(np.clip(allowed // len(test), 1, min(_MOST_SHUFFLES, len(test) - 1)))
    donors = np.concatenate([np.roll(order, shift + 1)[: len(rows)] for shift in range(shuffles)])

    def losses(features: Array) -> Array:
        raw = score(predictor, [features], outliers=False, y=np.resize(rows.y, len(features)))
        found = predictor.postprocessor.calibrate(raw)
        estimate = crps_estimate(found) if isinstance(found, Gaussians) else nll_estimate(found, ZERO_STAND_IN)
        return estimate.scores.reshape(-1, len(rows)).mean(axis=0)

    before, costs = losses(rows.features), {}
    for name, block in places.items():
        shuffled = np.tile(rows.features, (shuffles, 1))
        shuffled[:, block] = test.features[donors[:, None], block]
        costs[name] = Mean(losses(shuffled) - before, rows).interval()
    ranked = sorted(costs, key=lambda name: -costs[name].value)
    columns = [{"column": name} | as_json(costs[name]) for name in ranked]
    return {"metric": "nll" if predictor.classes else "crps", "rows": len(rows), "columns": columns}

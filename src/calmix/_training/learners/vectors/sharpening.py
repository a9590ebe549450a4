"""Correcting a temperature that was fitted out of fold, for use with the mean of all fold models.

In cross-validation, each training row is predicted by the one model that did not learn from it, and
the temperature is fitted to those predictions. But a new row gets the mean logits of all the folds'
models, which are less noisy. So that temperature is too high, and leaves new rows underconfident.

`sharpening` returns a factor s by which the mean logits are multiplied to make up for that. No row
is held out from all the models, so s cannot be fitted to labels. It is derived instead:

1. Let z be one fold model's logits after the temperature, and m the mean of all models' z.
2. The temperature minimises the negative log-likelihood of z, so its derivative with respect to the
   scale of z is 0. With p the true class probabilities, that reads E[softmax(z)·z] = E[p·z].
3. Suppose that p = softmax(s·m). Averaging over the models turns the last z into m, and gives

       E[softmax(z)·z] = E[softmax(s·m)·m]

   where E is the mean over rows and models. This has no labels in it, and is solved for s.
"""

import numpy as np

from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings
from calmix._utils.scores import softmax
from calmix.calibrators._temperature import fit_temperature

# The factor rests on an assumption that no labels check, so it is capped. The cap is a rule of
# thumb. Where it applies, the model is left underconfident, and not made overconfident.
_MAX_FACTOR = 1.25


def sharpening(logits_by_fold: Array, out_of_fold_logits: Array, rows: Rows) -> float:
    """Return the factor, from 1 to `_MAX_FACTOR`, for the mean of the fold models' logits.

    Args:
        logits_by_fold: Each fold model's logits for any rows, (folds, rows, classes).
        out_of_fold_logits: The logits that the temperature is fitted to, (rows, classes).
        rows: The class labels and sample weights that go with `out_of_fold_logits`.
    """
    from scipy.optimize import brentq

    with suppress_warnings():
        temperature = fit_temperature(out_of_fold_logits, rows.y, rows.weight)
    fold_logits = logits_by_fold.astype(float) / temperature
    mean_logits = fold_logits.mean(axis=0)
    left_side = np.mean([(softmax(logits) * logits).sum(axis=1) for logits in fold_logits])

    def left_minus_right(factor: float) -> float:
        right_side = (softmax(mean_logits, factor) * mean_logits).sum(axis=1).mean()
        return float(left_side - right_side)

    # The right side grows with the factor. The test is negated so that NaN also gives 1.
    if not left_minus_right(1) > 0:
        return 1.0
    if left_minus_right(_MAX_FACTOR) >= 0:
        return _MAX_FACTOR
    return float(brentq(left_minus_right, 1, _MAX_FACTOR, xtol=1e-4))

"""Recording the curves from which `min_recall` and `min_precision` later choose a threshold.

The threshold is applied to the final risks of new rows, so the calibration rows should get their
risks from the final post-processor too. It has seen their labels, but that does no harm if it keeps
the order of the model's scores: see `calibrators/_rate_curves.py`.

Otherwise, no set of risks is both final and new, and a threshold has to hold on each of several:

- Multicalibration changes the order, and looks too good on its own rows. So the out-of-fold risks
  are recorded too.
- A cross-validated ensemble's held-out scores come from single members. Where many rows are alike,
  the ensemble can put them all below a threshold that some members' scores reach. So the ensemble's
  risks for its own training rows are recorded too.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calmix._data.predictions import BinaryForecasts, MultiLabel, Predictions, Probabilities
from calmix._models.postprocessor import PostProcessor
from calmix._utils.arrays import Array
from calmix.calibrators._rate_curves import RankedRows
from calmix.calibrators._thresholds import CalibrationStatistics


def with_rate_curves(
    postprocessor: PostProcessor,
    held_out: Predictions,
    out_of_fold: Predictions,
    in_sample: Predictions | None = None,
) -> PostProcessor:
    """Add the curves of each of two classes, or of each label. Other tasks have none.

    Args:
        postprocessor: The fitted post-processor.
        held_out: The uncalibrated predictions on which it was fitted.
        out_of_fold: The same rows, each calibrated by a fit that did not see it.
        in_sample: A cross-validated ensemble's uncalibrated predictions for its training rows.
    """
    is_binary = isinstance(held_out, Probabilities) and len(held_out.classes) == 2
    if not is_binary and not isinstance(held_out, MultiLabel):
        return postprocessor
    final = postprocessor.calibrate(held_out)
    final_in_sample = None if in_sample is None else postprocessor.calibrate(in_sample)

    statistics = postprocessor.calibration_statistics or CalibrationStatistics({})
    for index, log_odds in enumerate(_log_odds_by_class(held_out)):
        events = _events(final, index)
        rankings = [RankedRows.of(events, log_odds)]
        if not rankings[0].has_risks_in_order():
            rankings = [RankedRows.of(events), RankedRows.of(_events(out_of_fold, index))]
        if final_in_sample is not None:
            rankings.append(RankedRows.of(_events(final_in_sample, index)))
        statistics = statistics.with_rate_curves(index, rankings)
    return replace(postprocessor, calibration_statistics=statistics)


def _log_odds_by_class(uncalibrated: Predictions) -> Iterator[Array]:
    """Yield the model's log-odds of each class or label, in the rows where its outcome is known."""
    logits = uncalibrated.scores("logits").astype(np.float64, copy=False)
    if isinstance(uncalibrated, MultiLabel):
        for label_logits, outcomes in zip(logits.T, uncalibrated.y.T, strict=True):
            yield label_logits[outcomes >= 0]
    else:
        yield logits[:, 0] - logits[:, 1]
        yield logits[:, 1] - logits[:, 0]


def _events(calibrated: Predictions, index: int) -> BinaryForecasts:
    """Return the risks of one class or label, in the rows where its outcome is known."""
    if isinstance(calibrated, MultiLabel):
        is_known = calibrated.y[:, index] >= 0
        return calibrated.label(index).events(1)[is_known]
    assert isinstance(calibrated, Probabilities)
    return calibrated.events(index)

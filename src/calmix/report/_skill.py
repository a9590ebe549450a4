"""Whether a model is any better than saying the same for every row. Such a model can be perfectly calibrated."""

import numpy as np

from calmix._arrays import Array
from calmix._predictions import Answers, Gaussians, Predictions, Probabilities
from calmix.metrics._estimates import Interval, Mean, two_sided
from calmix.metrics._scores import nll_estimate
from calmix.report._findings import Finding, interval_of

_LEAST_SKILL = 0.05
_LEAST_EVENTS = 30  # fewer can all be unlucky together, and so seem to rule skill out


def check_skill(rows: Predictions) -> Finding | None:
    """The rows must rule out a gain of 5%, and show no link to the truth: a rare event's real skill can be less."""
    if isinstance(rows, Answers):
        rows = Probabilities.from_scores(rows.confidence, "probs", **rows.metadata())
    link, loss, plain, words = _regression(rows) if isinstance(rows, Gaussians) else _classification(rows)
    if (
        not (base := rows.average(plain)) > 0
        or rows.average(link) > two_sided(0.95) * rows.standard_error(link) + 1e-12
    ):
        return None
    if link.any() and not isinstance(rows, Gaussians) and len(rows) - np.bincount(rows.y).max() < _LEAST_EVENTS:
        return None
    skill = Mean((plain - loss) / base, rows).interval()
    if not skill.high < _LEAST_SKILL:
        return None
    rival, measure = words
    ends = interval_of(f"{-skill.high:+z.1%}", f"{-skill.low:+z.1%}")
    return Finding(
        kind="no_skill",
        headline=f"The model is no better than {rival}.",
        detail=f"Beside saying the same for every row, it changes the {measure} by {-skill.value:+z.1%} {ends}.",
        size=Interval(*skill),
        material=False,
        severity=-1,
    )


def _regression(rows: Gaussians) -> tuple[Array, Array, Array, tuple[str, str]]:
    """For each row: its share of the covariance of forecast and truth, its loss, and a constant forecast's loss."""
    size = max(np.abs(rows.y).max(), np.abs(rows.mean).max(), 1e-300)
    y, mean = rows.y / size, rows.mean / size
    centred = y - rows.average(y)
    link = centred * (mean - rows.average(mean)) / max(rows.average(centred**2), 1e-100)
    return link, (y - mean) ** 2, centred**2 * bool(np.ptp(y)), ("the average of the targets", "squared error")


def _classification(rows: Predictions) -> tuple[Array, Array, Array, tuple[str, str]]:
    assert not isinstance(rows, Gaussians)
    share = np.bincount(rows.y, rows.weight, len(rows.classes))
    share = share / share.sum()
    if not isinstance(rows, Probabilities):
        said = np.bincount(rows.prediction, rows.weight, len(share)) / rows.total_weight
        link = (rows.prediction == rows.y) - share[rows.prediction] - said[rows.y] + said @ share
        wrong, plain = (rows.prediction != rows.y).astype(float), (rows.y != share.argmax()).astype(float)
        if np.ptp(rows.prediction) == 0:  # only its confidence can tell rows apart
            link = (rows.average(wrong) - wrong) * (rows.confidence - rows.average(rows.confidence))
        return link, wrong, plain, ("the base rate", "error rate")
    weight = rows.weigh(np.ones(len(rows))) / rows.total_weight
    said = weight.astype(rows.probs.dtype) @ rows.probs
    link = rows.true_probability - rows.probs @ share.astype(rows.probs.dtype) - said[rows.y]
    link = link + said @ share if np.ptp(rows.confidence) or np.ptp(rows.prediction) else np.zeros(len(rows))
    return link, nll_estimate(rows, 1e-15).scores, -np.log(share[rows.y]), ("the base rate", "NLL")

"""What boosted trees learn for a task, and how their sums become the task's outputs.

A network outputs a logit for each class, or a regression's mean and log std. Trees are trained on
a scale of their own, such as the log-odds or the logarithm of a mean. A task describes that
training problem as an `Objective`. Its `Link` converts the trees' sums to a network's form of
outputs, so that an ensemble can average the two. A regression has two candidate objectives, which
`regression_objectives` yields.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix._utils.files import Json
from calmix._utils.validation import lookup

# CatBoost's loss for the logarithm of a mean. Unlike a fit to log(y), it takes targets of 0.
TWEEDIE_LOSS = "Tweedie:variance_power=1.5"
# Trees also try the log link on a target that is never negative and has more skewness than this.
_MIN_SKEWNESS = 1.0
# The function from a sum of trees to a regression's mean, by the name of its link.
_INVERSE_LINKS = {"identity": np.positive, "log": np.exp}  # np.positive(x) is x.


class Link(NamedTuple):
    """The scale on which trees are summed. Calling it turns the sums into a task's outputs."""

    name: str  # "logits", "identity" or "log".
    offset: float = 0.0  # This is added to a regression's mean.

    def __call__(self, sums: Array) -> Array:
        if self.name == "logits":
            if sums.shape[1] == 1:  # With two classes, the log-odds are split into two logits.
                return np.hstack([-sums / 2, sums / 2])
            return sums
        mean = lookup("link", self.name, _INVERSE_LINKS)(sums) + self.offset
        log_std = np.zeros_like(mean)  # Trees do not predict one.
        return np.hstack([mean, log_std])


class Objective(NamedTuple):
    """A loss, with its labels, by which CatBoost can learn the target."""

    link: Link
    labels: Array  # The value to fit for each training row.
    bias: Array  # The constant prediction from which boosting starts.
    settings: Json  # CatBoost's arguments.


def regression_objectives(
    rows: Rows, standardised: Array, centre: float, scale: float
) -> Iterator[Objective]:
    """Yield the squared error and, for a target with a long right tail, the Tweedie loss.

    The Tweedie loss has a log link, because features often act multiplicatively on such a target.

    Args:
        rows: The training rows, with their targets `y` and any sample weights.
        standardised: The targets as (y − centre) / scale.
        centre: The mean of the targets.
        scale: Their standard deviation.
    """
    mean = np.array([rows.average(standardised)])
    yield Objective(Link("identity"), standardised, bias=mean, settings={"loss_function": "RMSE"})

    skewness = np.mean(standardised**3)
    if rows.y.min() >= 0 and skewness > _MIN_SKEWNESS:
        # A logarithm needs values that are not negative, so the trees fit y / scale. The link's
        # offset then turns their predictions back into (y − centre) / scale.
        link = Link("log", offset=-centre / scale)
        uncentred = (standardised - link.offset).clip(min=0)
        log_mean = np.log([rows.average(uncentred)])
        yield Objective(link, uncentred, bias=log_mean, settings={"loss_function": TWEEDIE_LOSS})

"""The experiment of `calmix demo`: mixing in a plain PyTorch loop, on scikit-learn's digits.

A small network learns few examples, some with wrong labels, so that it overfits. It is trained
without mixing, with Mixup and with adaptive SK Mixup, on several seeds. Mixup trains on weighted
averages of pairs of examples, and SK (Similarity Kernel) Mixup mixes similar pairs more strongly.

`train_methods` trains the networks, and scores them before and after temperature scaling.
`sample_mixes` picks a few mixed digits for the report's pictures. `_api/demo.py` calls both.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._audit.metrics import Metrics, measure_metrics
from calmix._data.predictions import Probabilities
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings
from calmix.calibrators import Temperature
from calmix.metrics._estimates import Interval

# The methods that are compared: no mixing, Mixup and SK Mixup.
METHODS = ("none", "mixup", "sk")
# Of the 1,797 digits, few are used for training, so that the network overfits. The 997 that are
# left after these two sets form the test set.
TRAIN_ROWS = 300
CALIBRATION_ROWS = 500
# The fraction of the training labels that are replaced by random ones.
LABEL_NOISE = 0.2
_N_CLASSES = 10
_EPOCHS = 100
# The number of mixed digits that are shown as examples.
_SHOWN_MIXES = 6
# The value of a pixel that is fully inked, in these digits.
_FULL_INK = 16


@dataclass(frozen=True)
class NoisySplit:
    """One seed's split of the digits, and their labels, some of which are made wrong.

    With so few training examples, one split could favour any method, so the demo makes several.

    Attributes:
        y: The labels of all the digits. Only training examples have wrong ones.
        train: The indices of the training examples.
        calibration: The indices of the examples for early stopping and calibration.
        test: The indices of the test examples.
    """

    y: Array
    train: Array
    calibration: Array
    test: Array

    @classmethod
    def draw(cls, labels: Array, seed: int) -> Self:
        """Split the digits at random, and replace some training labels by random ones."""
        rng = np.random.default_rng(seed)
        y = labels.astype(np.int64)
        order = rng.permutation(len(y))
        train, calibration, test = np.split(order, [TRAIN_ROWS, TRAIN_ROWS + CALIBRATION_ROWS])
        is_replaced = rng.random(len(train)) < LABEL_NOISE
        random_labels = rng.integers(_N_CLASSES, size=len(train))
        y[train] = np.where(is_replaced, random_labels, y[train])
        return cls(y, train, calibration, test)


@dataclass(frozen=True)
class Scores:
    """Test metrics before and after temperature scaling."""

    uncalibrated: Metrics
    calibrated: Metrics  # Each maps a metric's name to its value and confidence interval.


@dataclass(frozen=True)
class MethodRuns:
    """One method's networks. Each list has an entry for each seed."""

    logits: Sequence[Array]  # each is (n, 10), for the training, calibration and test digits
    scores: Sequence[Scores]

    @property
    def mean(self) -> Scores:
        """The mean over seeds of each metric, and of the ends of its confidence interval."""
        return Scores(
            _mean_metrics([scores.uncalibrated for scores in self.scores]),
            _mean_metrics([scores.calibrated for scores in self.scores]),
        )

    @property
    def calibrated_nll(self) -> Array:
        """The negative log-likelihood after temperature scaling, for each seed."""
        values = []
        for scores in self.scores:
            nll = scores.calibrated["nll"]
            assert nll is not None
            values.append(nll.value)
        return np.array(values)


@dataclass(frozen=True)
class SampleMix:
    """Two digits that SK Mixup mixed, to be shown as an example.

    Attributes:
        first: The pixels of the digit with the larger weight, from 0 (blank) to 1 (full ink).
        second: The pixels of the other digit.
        weight: The weight of `first` in the mix, from 0.5 to 1.
        distance: The distance between the two digits, as SK Mixup measures it.
    """

    first: Array
    second: Array
    weight: float
    distance: float

    @property
    def mixed(self) -> Array:
        """The pixels of the weighted average of the two digits."""
        return self.weight * self.first + (1 - self.weight) * self.second


def train_methods(
    x: Array, splits: Sequence[NoisySplit], on_run: Callable[[str, int], None]
) -> Mapping[str, MethodRuns]:
    """Train each method on each split of the pixels `x`, (n, 64), and score it on the test set.

    `on_run(method, seed)` is called before each network is trained, to show progress.
    """
    from calmix._training.learners.plain import plain_logits

    results = {}
    for method in METHODS:
        logits_by_seed = []
        for seed, split in enumerate(splits):
            on_run(method, seed)
            train_pixels = x[split.train]
            # One standard deviation serves all pixels, because some are blank in every image.
            standardised = (x - train_pixels.mean(axis=0)) / train_pixels.std()
            logits = plain_logits(
                standardised, split.y, split.train, split.calibration, method, seed, _EPOCHS
            )
            logits_by_seed.append(logits)
        scores = [
            _score(logits, split) for logits, split in zip(logits_by_seed, splits, strict=True)
        ]
        results[method] = MethodRuns(logits_by_seed, scores)
    return results


def sample_mixes(images: Array) -> list[SampleMix]:
    """Return a few of SK Mixup's mixes of these digits, from the nearest pair to the farthest."""
    from calmix._training.learners.plain import draw_sk_mixup_pairs

    # Image i is mixed as weight[i] * images[i] + (1 - weight[i]) * images[partner[i]].
    partner, weight, distance = draw_sk_mixup_pairs(images)
    nearest_first = np.argsort(distance)
    nearest_first = nearest_first[
        distance[nearest_first] > 0
    ]  # Drop images paired with themselves.
    shown_ranks = np.linspace(0, len(nearest_first) - 1, _SHOWN_MIXES).astype(int)

    mixes = []
    for index in nearest_first[shown_ranks]:
        first = images[index] / _FULL_INK
        second = images[partner[index]] / _FULL_INK
        if weight[index] < 0.5:  # Show the digit with the larger weight first.
            first, second = second, first
        larger_weight = float(max(weight[index], 1 - weight[index]))
        mixes.append(SampleMix(first, second, larger_weight, float(distance[index])))
    return mixes


def _score(logits: Array, split: NoisySplit) -> Scores:
    """Measure the test metrics, before and after fitting a temperature to the calibration set."""
    with suppress_warnings():
        scaling = Temperature("logits").fit(logits[split.calibration], split.y[split.calibration])
        probs = scaling.predict_proba(logits[split.test])
    uncalibrated = Probabilities.from_scores(logits[split.test], "logits", y=split.y[split.test])
    calibrated = uncalibrated.with_calibrated(probs)
    return Scores(measure_metrics(uncalibrated), measure_metrics(calibrated))


def _mean_metrics(by_seed: Sequence[Metrics]) -> Metrics:
    """Average each metric's value, and each end of its confidence interval, over the seeds."""
    means = {}
    for name in by_seed[0]:
        intervals = np.array([metrics[name] for metrics in by_seed])  # (seeds, 3)
        value, low, high = intervals.mean(axis=0).tolist()
        means[name] = Interval(value, low, high)
    return means

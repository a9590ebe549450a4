"""Check by simulation how often `--fail-if-worse` fails a model that is as good as its baseline.

The two models err in different ways, so that the differences of their losses are skewed. One has
the wrong calibration slope. The other has noise in its log-odds, of the size that gives it the same
expected negative log-likelihood (NLL). Each takes a turn as the baseline, and each should be called
clearly worse in 2.5% of the audits. The last column is the gate's power, against a model whose
excess NLL over the true risks is twice the baseline's.

    python baseline_gate.py [--trials N]
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from common import make_parser, print_table
from scipy.optimize import brentq
from scipy.special import expit

from calmix._data.follow_up import FollowUp
from calmix.metrics import interval, nll

POPULATION_ROWS = 400_000  # the expected losses are computed on a sample this large
LOG_ODDS_STD = 1.5
WRONG_SLOPE = 1.6


@dataclass(frozen=True)
class Design:
    """A test set: its size, its mean log-odds, and how its rows were sampled and followed."""

    rows: int
    centre: float = -1
    is_weighted: bool = False
    cluster_size: int = 1
    is_censored: bool = False


DESIGNS = {
    "100 rows": Design(100),
    "1,000 rows": Design(1000),
    "1,000 rows, about 20 events": Design(1000, centre=-5),
    "1,000 weighted rows": Design(1000, is_weighted=True),
    "1,000 rows in 200 clusters": Design(1000, cluster_size=5),
    "1,000 rows in 20 clusters": Design(1000, cluster_size=50),
    "1,000 rows, censored": Design(1000, is_censored=True),
}


def with_wrong_slope(log_odds: np.ndarray, centre: float) -> np.ndarray:
    return centre + WRONG_SLOPE * (log_odds - centre)


def noise_for_excess_nll(centre: float, factor: float) -> float:
    """Return the noise whose excess NLL is `factor` times that of the wrong slope."""
    deviations, noise = np.random.default_rng(0).normal(size=(2, POPULATION_ROWS))
    log_odds = centre + LOG_ODDS_STD * deviations
    risk = expit(log_odds)

    def expected_nll(predicted: np.ndarray) -> float:
        return float(np.mean(np.logaddexp(0, predicted) - risk * predicted))

    least = expected_nll(log_odds)
    target = least + factor * (expected_nll(with_wrong_slope(log_odds, centre)) - least)
    return brentq(lambda std: expected_nll(log_odds + std * noise) - target, 0, 10, xtol=1e-5)


def censoring_weights(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Censor about a third of the rows before a horizon of 1, and weight the others."""
    event_time = np.where(y, rng.random(len(y)), np.inf)
    censoring_time = rng.uniform(0, 2.5, len(y))
    follow_up = FollowUp(
        horizon=1,
        time=np.minimum(event_time, censoring_time),
        event=event_time <= censoring_time,
        sampling_weight=np.ones(len(y)),
        bands=np.zeros((len(y), 1), np.uint8),
    )
    return follow_up.weights()


def simulate_gates(design: Design, trials: int) -> list[str]:
    """Return how often each of two equal models is called worse, and how often a worse one is."""
    equal_noise = noise_for_excess_nll(design.centre, factor=1)
    worse_noise = noise_for_excess_nll(design.centre, factor=2)
    rng = np.random.default_rng(1)
    cluster = np.arange(design.rows) // design.cluster_size

    def correlated_normal() -> np.ndarray:
        """Draw standard normals, of whose variance a cluster shares half."""
        shared, own = rng.normal(size=(2, design.rows))
        return (shared[cluster] + own) / np.sqrt(2)

    failures = []
    for _ in range(trials):
        log_odds = design.centre + LOG_ODDS_STD * correlated_normal()
        noise = correlated_normal()
        y = rng.random(design.rows) < expit(log_odds)
        weight = rng.lognormal(size=design.rows) if design.is_weighted else None
        if design.is_censored:
            weight = censoring_weights(y, rng)
        difference = partial(
            interval,
            nll,
            y,
            baseline=expit(with_wrong_slope(log_odds, design.centre)),
            sample_weight=weight,
            clusters=cluster if design.cluster_size > 1 else None,
        )
        equal = difference(expit(log_odds + equal_noise * noise))
        worse = difference(expit(log_odds + worse_noise * noise))
        failures.append([equal.low > 0, equal.high < 0, worse.low > 0])
    return [f"{rate:.1%}" for rate in np.mean(failures, axis=0)]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    trials = parser.parse_args().trials
    header = ["Test set", "Noisy model fails", "Wrong slope fails", "Worse model fails"]
    rows = ([name, *simulate_gates(design, trials)] for name, design in DESIGNS.items())
    print_table(header, rows)


if __name__ == "__main__":
    main()

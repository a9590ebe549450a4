"""Simulated logs for monitor.py: a year of predictions, with weights, clusters, groups or faults.

Every function takes a `Simulation` and returns the arguments of `calmix.monitor`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr

DAYS = 365
ROWS = 100 * DAYS
DAY = np.arange(ROWS) * DAYS // ROWS
AGE = DAYS - 1 - DAY  # in days, at the end of the log
FIRST_DATE = np.datetime64("2025-01-01")
MIDDLE_DAY = DAYS // 2
IS_SECOND_HALF = DAY >= MIDDLE_DAY

Log = dict[str, Any]


@dataclass(frozen=True)
class Simulation:
    """The random numbers and the model behind one log.

    Attributes:
        rng: The source of random numbers.
        risk_pool: A real model's risks, from which the log's are drawn.
        odds_factor: The true odds over the predicted odds, for all rows or for each.
    """

    rng: np.random.Generator
    risk_pool: np.ndarray
    odds_factor: float | np.ndarray = 1.0

    def risks(self, size: int = ROWS) -> np.ndarray:
        """Draw risks. A little noise keeps rows from being exact duplicates."""
        log_odds = logit(self.rng.choice(self.risk_pool, size))
        return expit(log_odds + self.rng.normal(0, 0.01, size))

    def log(self, risk: np.ndarray, uniform: np.ndarray | None = None) -> Log:
        """Return a log with these risks. An event occurs where `uniform` is below the true risk."""
        if uniform is None:
            uniform = self.rng.random(ROWS)
        is_event = uniform < expit(logit(risk) + np.log(self.odds_factor))
        return {"y": is_event.astype(float), "probs": risk, "time": FIRST_DATE + DAY}


def select(log: Log, is_kept: np.ndarray) -> Log:
    """Return some of a log's rows."""
    return {name: value[is_kept] if np.ndim(value) else value for name, value in log.items()}


def plain(simulation: Simulation) -> Log:
    """Return independent rows that all have a label."""
    return simulation.log(simulation.risks())


# Weights


def _sampled(simulation: Simulation, log: Log, weight: np.ndarray) -> Log:
    return select(log | {"sample_weight": weight}, simulation.rng.random(ROWS) < 1 / weight)


def sampled_by_outcome(simulation: Simulation, events: float, non_events: Any) -> Log:
    """Keep one in so many events, and one in so many non-events."""
    log = plain(simulation)
    return _sampled(simulation, log, np.where(log["y"] == 1, events, non_events))


def sampled_unevenly(simulation: Simulation) -> Log:
    """Keep rows with heavy-tailed weights, which are three times as large for non-events."""
    log = plain(simulation)
    weight = 1 + simulation.rng.lognormal(0, 1, ROWS) * np.where(log["y"] == 1, 1, 3)
    return _sampled(simulation, log, weight)


# Clusters


def _correlated(simulation: Simulation, cluster: np.ndarray, correlation: float) -> Log:
    """Give each cluster one risk, and its rows' latent normal variables this correlation."""
    rng = simulation.rng
    n_clusters = cluster.max() + 1
    shared = np.sqrt(correlation) * rng.normal(size=n_clusters)[cluster]
    latent = shared + np.sqrt(1 - correlation) * rng.normal(size=ROWS)
    has_few_clusters = n_clusters < DAYS + 1  # They are sites or batches, and not customers.
    risk = simulation.risks() if has_few_clusters else simulation.risks(n_clusters)[cluster]
    risk = expit(logit(risk) + rng.normal(0, 0.1, ROWS))
    return simulation.log(risk, ndtr(latent)) | {"clusters": cluster}


def panel(simulation: Simulation, clusters: int, correlation: float) -> Log:
    """Score the same clusters in turn, all year."""
    return _correlated(simulation, np.arange(ROWS) % clusters, correlation)


def bursts(simulation: Simulation, size: int, correlation: float) -> Log:
    """Score each cluster's rows one after the other."""
    return _correlated(simulation, np.arange(ROWS) // size, correlation)


def heavy_tailed_bursts(simulation: Simulation) -> Log:
    """Score customers whose numbers of rows follow Zipf's law, and who have one outcome each."""
    sizes = simulation.rng.zipf(2.2, ROWS).clip(max=2000)
    return _correlated(simulation, np.arange(ROWS).repeat(sizes)[:ROWS], correlation=1)


# Groups


def grouped(simulation: Simulation, groups: int, appear_late: bool = False) -> Log:
    """Assign each row to one of the groups, which may appear one by one during the year."""
    n_open = 1 + groups * DAY // DAYS if appear_late else groups
    return plain(simulation) | {"groups": simulation.rng.integers(0, n_open, ROWS).astype(str)}


def all_three(simulation: Simulation) -> Log:
    """Sample the non-events of a panel of customers in five groups."""
    log = panel(simulation, clusters=3000, correlation=0.5)
    log["groups"] = (log["clusters"] % 5).astype(str)
    return _sampled(simulation, log, np.where(log["y"] == 1, 1, 5))


# Late labels


def _known_where(log: Log, is_known: np.ndarray) -> Log:
    return log | {"y": np.where(is_known, log["y"], np.nan)}


def late_by_outcome(
    simulation: Simulation, events: tuple[int, int], non_events: tuple[int, int]
) -> Log:
    """Delay each outcome's labels by a uniform number of days from its range."""
    log = plain(simulation)
    event_delay = simulation.rng.uniform(*events, ROWS)
    other_delay = simulation.rng.uniform(*non_events, ROWS)
    return _known_where(log, np.where(log["y"] == 1, event_delay, other_delay) <= AGE)


def labelled_at_random(simulation: Simulation, fraction: float) -> Log:
    """Label a random fraction of the rows."""
    return _known_where(plain(simulation), simulation.rng.random(ROWS) < fraction)


def high_risks_labelled(simulation: Simulation) -> Log:
    """Label only the upper half of the risks, after up to 60 days."""
    log = plain(simulation)
    has_arrived = simulation.rng.uniform(0, 60, ROWS) <= AGE
    return _known_where(log, has_arrived & (log["probs"] > np.median(log["probs"])))


# Healthy logs


def seasonal(simulation: Simulation, amplitude: float, days: int = DAYS, lag: int = 30) -> Log:
    """Move the log odds with the season, from a random phase, and with the day of the week."""
    phase = simulation.rng.uniform(0, 2 * np.pi)
    day = np.arange(ROWS) * days // ROWS
    shift = amplitude * np.sin(2 * np.pi * day / DAYS + phase) + 0.3 * (day % 7 >= 5)
    log = simulation.log(expit(logit(simulation.risks()) + shift))
    return _known_where(log | {"time": FIRST_DATE + day}, day < days - lag)


def graded(simulation: Simulation, risks: list[float], fractions: list[float]) -> Log:
    """Give each row one of a few risks."""
    return simulation.log(simulation.rng.choice(risks, ROWS, p=fractions))


def small(simulation: Simulation) -> Log:
    """Return a log of two rows a day."""
    return select(plain(simulation), np.arange(ROWS) % 50 == 0)


# Problems


def stale(simulation: Simulation) -> Log:
    """Stop the labels in May, but for one on the last day."""
    return _known_where(plain(simulation), (DAY < 151) | (np.arange(ROWS) == ROWS - 1))


def stuck(simulation: Simulation, days: int) -> Log:
    """Replace the last days' risks with the mean risk."""
    log = plain(simulation)
    return log | {"probs": np.where(days > AGE, simulation.risk_pool.mean(), log["probs"])}


def fallen(simulation: Simulation, factor: float, days: int) -> Log:
    """Divide the last days' risks by a factor. Those days have no labels."""
    log = plain(simulation)
    log["probs"] = np.where(days > AGE, log["probs"] / factor, log["probs"])
    return _known_where(log, days <= AGE)


def blunted(simulation: Simulation, later_spread: float) -> Log:
    """Lower the standard deviation of the log odds from 2.1 (AUROC 0.88) in the middle."""
    spread = np.where(IS_SECOND_HALF, later_spread, 2.1)
    return simulation.log(expit(spread * simulation.rng.normal(size=ROWS) - 1.5))


Scenarios = dict[str, Callable[[Simulation], Log]]

DESIGNS: Scenarios = {
    "Independent rows": plain,
    "Non-events kept 1 in 5": partial(sampled_by_outcome, events=1, non_events=5),
    "Non-events kept 1 in 100": partial(sampled_by_outcome, events=1, non_events=100),
    "Events kept 1 in 10": partial(sampled_by_outcome, events=10, non_events=1),
    "Non-events kept 1 in 20 after a quarter": partial(
        sampled_by_outcome, events=1, non_events=np.where(DAY < 91, 1, 20)
    ),
    "Heavy-tailed weights that depend on the outcome": sampled_unevenly,
    "3,000 customers, monthly, correlation 0": partial(panel, clusters=3000, correlation=0),
    "3,000 customers, monthly, correlation 0.5": partial(panel, clusters=3000, correlation=0.5),
    "700 customers, weekly, correlation 1": partial(panel, clusters=700, correlation=1),
    "Bursts of 20 rows, correlation 1": partial(bursts, size=20, correlation=1),
    "Bursts of 1 to 2,000 rows, correlation 1": heavy_tailed_bursts,
    "A batch each day, correlation 0.1": partial(bursts, size=100, correlation=0.1),
    "12 sites, correlation 0.05": partial(panel, clusters=12, correlation=0.05),
    "5 groups": partial(grouped, groups=5),
    "20 groups that appear one by one": partial(grouped, groups=20, appear_late=True),
    "Weights, clusters and 5 groups": all_three,
}
# The ranges of the delays, in days, of events and of non-events.
BY_OUTCOME = {
    "Events at once, others after 180 days": ((0, 0), (180, 180)),
    "Events within 30 days, others within 90": ((0, 30), (0, 90)),
    "Events at once, others after 7 days": ((0, 0), (7, 7)),
    "Non-events at once, events after 60 days": ((60, 60), (0, 0)),
}
NOT_BY_OUTCOME: Scenarios = {
    "All labels within 90 days": partial(late_by_outcome, events=(0, 90), non_events=(0, 90)),
    "Half labelled at random": partial(labelled_at_random, fraction=0.5),
    "Only high risks labelled, within 60 days": high_risks_labelled,
}
HEALTHY: Scenarios = {
    "All labelled": plain,
    "Labels after 60 days": partial(late_by_outcome, events=(60, 60), non_events=(60, 60)),
    "Seasonal log odds ±0.3, labels after 30 days": partial(seasonal, amplitude=0.3),
    "Seasonal ±0.6, likewise": partial(seasonal, amplitude=0.6),
    "Seasonal ±0.6, two and a half years": partial(seasonal, amplitude=0.6, days=912),
    "Seasonal ±0.6, nine months": partial(seasonal, amplitude=0.6, days=274),
    "Four grades": partial(graded, risks=[0.1, 0.2, 0.35, 0.6], fractions=[0.4, 0.3, 0.2, 0.1]),
    "Two grades, one with 93% of the rows": partial(
        graded, risks=[0.15, 0.8], fractions=[0.93, 0.07]
    ),
    "Two rows a day": small,
}
# Each has the kind of problem that the headline should report.
UNHEALTHY = {
    "Labels stop in May": (stale, "stale_labels"),
    "Constant for six months": (partial(stuck, days=183), "stuck_scores"),
    "Constant for a day": (partial(stuck, days=1), "stuck_scores"),
    "Scores fall tenfold for a week, no labels": (
        partial(fallen, factor=10, days=7),
        "shifted_scores",
    ),
    "Scores halve for a month, no labels": (partial(fallen, factor=2, days=30), "shifted_scores"),
    "AUROC falls from 0.88 to 0.61": (partial(blunted, later_spread=0.4), "lost_discrimination"),
    "AUROC falls from 0.88 to 0.74": (partial(blunted, later_spread=1.0), "lost_discrimination"),
}

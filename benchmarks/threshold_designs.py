"""Simulated samples for thresholds.py, whose true recall and precision are known.

Each row has a signal that is normal with a standard deviation of 1, and has a mean of
`SEPARATION` for an event and 0 otherwise. The model's logit is twice the true log-odds, so it is
overconfident. Each design draws a sample in another way, from the same population.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtri

from calmix._data.covariates import ColumnKind, Covariate, Covariates
from calmix._data.follow_up import FollowUp
from calmix._data.predictions import Probabilities

PREVALENCE = 0.2
SEPARATION = 1.8  # This gives an AUROC of 0.90.
POPULATION_ROWS_PER_OUTCOME = 10_000
N_FEATURES = 4


def predictions(y: np.ndarray, noise: np.ndarray, **fields: object) -> Probabilities:
    """Return the model's predictions for rows with these outcomes and standard normal noise."""
    log_odds = logit(PREVALENCE) + SEPARATION * (noise + SEPARATION * (y - 0.5))
    return Probabilities.from_scores(
        expit(2 * log_odds), "probs", y=y.astype(np.intp), positive=1, **fields
    )


def population() -> Probabilities:
    """Return equally many events and non-events, with the normal quantiles as their noise."""
    size = POPULATION_ROWS_PER_OUTCOME
    quantiles = ndtri((np.arange(size) + 0.5) / size)
    return predictions(np.repeat([False, True], size), np.tile(quantiles, 2))


def independent(rng: np.random.Generator, rows: int) -> Probabilities:
    return predictions(rng.random(rows) < PREVALENCE, rng.standard_normal(rows))


def survey_weights(rng: np.random.Generator, rows: int) -> Probabilities:
    weight = rng.lognormal(sigma=1, size=rows)
    return replace(independent(rng, rows), weight=weight / weight.mean())


def _subsample(rng: np.random.Generator, rows: Probabilities, chance: np.ndarray) -> Probabilities:
    """Keep each row with its own chance, and weight it by the inverse."""
    return replace(rows, weight=1 / chance)[rng.random(len(rows)) < chance].labelled()


def case_control(rng: np.random.Generator, rows: int) -> Probabilities:
    cohort = independent(rng, round(rows / (PREVALENCE + 0.1 * (1 - PREVALENCE))))
    return _subsample(rng, cohort, np.where(cohort.y == 1, 1, 0.1))


def few_low_risks(rng: np.random.Generator, rows: int) -> Probabilities:
    cohort = independent(rng, 3 * rows)
    return _subsample(rng, cohort, np.where(cohort.probs[:, 1] > 0.05, 1, 0.1))


def patients(rng: np.random.Generator, rows: int) -> Probabilities:
    """Draw five visits of each patient, who has one outcome and similar scores."""
    cluster = np.arange(rows) // 5
    n_patients = cluster[-1] + 1
    y = (rng.random(n_patients) < PREVALENCE)[cluster]
    noise = 0.8 * rng.standard_normal(n_patients)[cluster] + 0.6 * rng.standard_normal(rows)
    return predictions(y, noise, cluster=cluster)


def sites(rng: np.random.Generator, rows: int) -> Probabilities:
    """Draw rows from 20 sites, which differ in prevalence and in the level of their scores."""
    cluster = rng.integers(20, size=rows)
    prevalence = rng.beta(20 * PREVALENCE, 20 * (1 - PREVALENCE), size=20)
    noise = 0.28 * rng.standard_normal(20)[cluster] + 0.96 * rng.standard_normal(rows)
    return predictions(rng.random(rows) < prevalence[cluster], noise, cluster=cluster)


def censored(rng: np.random.Generator, rows: int) -> Probabilities:
    """Draw rows of which 30% of the non-events have a competing event, and 40% are censored."""
    has_event = rng.random(rows) < PREVALENCE
    has_competing = ~has_event & (rng.random(rows) < 0.3)
    end_time = np.where(has_event | has_competing, rng.random(rows), np.inf)
    censoring_time = rng.uniform(0, 2, rows)
    is_seen = end_time <= censoring_time
    follow_up = FollowUp(
        horizon=1,
        time=np.minimum(end_time, censoring_time),
        event=has_event & is_seen,
        sampling_weight=np.ones(rows),
        bands=np.zeros((rows, 0), int),
        competing=has_competing & is_seen,
    )
    drawn = predictions(has_event, rng.standard_normal(rows))
    y = follow_up.outcome.astype(np.intp)
    return replace(drawn, y=y, follow_up=follow_up, weight=follow_up.weights())


def unchanged(rng: np.random.Generator, rows: Probabilities) -> Probabilities:
    return rows


def in_grades(rng: np.random.Generator, rows: Probabilities) -> Probabilities:
    """Round the scores to a few grades, which makes large ties."""
    risk = expit(2 * np.round(logit(rows.probs[:, 1]) / 2))
    return rows.with_calibrated(np.column_stack([1 - risk, risk]))


def with_biased_segment(rng: np.random.Generator, rows: Probabilities) -> Probabilities:
    """Add features, and raise the scores where the first of them is positive."""
    values = rng.standard_normal((N_FEATURES, len(rows)))
    columns = {f"x{k}": Covariate(ColumnKind.NUMBER, column) for k, column in enumerate(values)}
    risk = expit(logit(rows.probs[:, 1]) + 3 * (values[0] > 0))
    biased = rows.with_calibrated(np.column_stack([1 - risk, risk]))
    return replace(biased, features=Covariates(columns))


@dataclass(frozen=True)
class Design:
    """A way to draw a sample, and any change to the model, which the population gets too."""

    title: str
    draw: Callable[[np.random.Generator, int], Probabilities]
    change: Callable[[np.random.Generator, Probabilities], Probabilities] = unchanged


INDEPENDENT = Design("Independent rows", independent)
TIES = Design("Scores in grades", independent, in_grades)
BIASED_SEGMENT = Design("Features and a biased segment", independent, with_biased_segment)
SAMPLING_DESIGNS = [
    Design("Log-normal weights", survey_weights),
    Design("Case-control, 1 in 10 controls", case_control),
    Design("1 in 10 low risks sampled", few_low_risks),
    Design("Patients with 5 visits", patients),
    Design("20 sites", sites),
    Design("Censoring and competing events", censored),
]

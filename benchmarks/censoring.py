"""Check by simulation that audits stay valid with censored outcomes and competing events.

Every cohort comes from a calibrated model of tests/scenarios.py. False alarms should be at most
5%, and each 95% confidence interval should contain the true value in about 95% of the audits.

    python censoring.py [--trials N]
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from common import ROOT, covers, finds_miscalibration, print_table

import calmix

sys.path.append(str(ROOT / "tests"))
from scenarios import censored, censored_unevenly, competing, competing_in_groups

SAMPLE_SIZES = (1000, 10_000)
POPULATION_ROWS = 1_000_000  # the true values are computed on a sample this large
TREATED_FRACTIONS = (0.7, 0.1)  # the net benefit is that of treating these fractions of patients
COHORTS = {
    "Risks near 2%": partial(censored, rate=0.02, longest=2),
    "Near 30%": censored,
    "Near 60%": partial(censored, rate=0.6, longest=1.4),
    "Censored by group, feature and entry date": censored_unevenly,
    "Competing deaths, risks near 2%": partial(competing, rate=0.02),
    "Competing deaths, near 20%": competing,
    "The same, with weights and clusters": partial(competing, cluster_size=4),
    "Nearly all die, in five groups": competing_in_groups,
}


def true_values(
    risk: np.ndarray, thresholds: list[float], rng: np.random.Generator
) -> dict[str, float]:
    """Return each metric's value without censoring, for a model whose risks are the true ones."""
    y = rng.random(len(risk)) < risk
    values = {
        "observed_expected": 1,
        "calibration_intercept": 0,
        "calibration_slope": 1,
        "auroc": calmix.metrics.auroc(y, risk),
        "brier": np.mean(risk * (1 - risk)),
    }
    for threshold in thresholds:
        benefit = risk - (1 - risk) * threshold / (1 - threshold)
        values[f"net_benefit_{threshold}"] = np.mean((risk >= threshold) * benefit)
    return values


def simulate_audits(case: tuple[str, int], trials: int) -> list[str]:
    """Return the percentages of censored rows, competing events, false alarms and coverage."""
    cohort, rows = case
    draw_cohort = partial(COHORTS[cohort], fault=0)
    rng = np.random.default_rng(rows)
    risk = draw_cohort(rng, POPULATION_ROWS)["probs"]
    thresholds = np.quantile(risk, 1 - np.array(TREATED_FRACTIONS)).tolist()
    truths = true_values(risk, thresholds, rng)

    outcomes = []
    for _ in range(trials):
        audit = calmix.audit(**draw_cohort(rng, rows), thresholds=thresholds).to_dict()
        intervals = dict(audit["risk"])
        for result in audit["risk"]["thresholds"]:
            intervals[f"net_benefit_{result['threshold']}"] = result["net_benefit"]
        # An interval that the audit could not give counts as a miss.
        covered = [
            bool(intervals[name]) and covers(intervals[name], truth)
            for name, truth in truths.items()
        ]
        counts = audit["follow_up"]
        fractions = [counts["censored"] / rows, counts.get("competing", 0) / rows]
        outcomes.append([*fractions, finds_miscalibration(audit["verdict"]), *covered])
    return [cohort, f"{rows:,}", *(f"{100 * rate:.1f}" for rate in np.mean(outcomes, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500, help="audits for each line")
    options = parser.parse_args()
    header = ["Cohort", "Rows", "Censored", "Competing", "False alarms"]
    header += ["O:E", "Intercept", "Slope", "AUROC", "Brier"]
    header += [f"Net benefit, {fraction:.0%} treated" for fraction in TREATED_FRACTIONS]
    simulate = partial(simulate_audits, trials=options.trials)
    with ProcessPoolExecutor() as pool:
        print_table(header, pool.map(simulate, product(COHORTS, SAMPLE_SIZES)))


if __name__ == "__main__":
    main()

"""Check by simulation how often the audit's verdict is right, for each model of tests/scenarios.py.

Each model is audited with and without its calibration error, at three sample sizes. The columns:

- False alarms: the calibrated model is called miscalibrated. This should be at most 5%.
- Fault found: the miscalibrated model is called miscalibrated, which is the audit's power.
- False comfort: the miscalibrated model is called calibrated, or its error small enough to ignore,
  at the sample size where that happens most.
- Cleared: the calibrated model gets one of those two verdicts, at the largest sample size.

A second table counts two findings: `slope` in overfitted models, and `too_good` in logistic
regressions that are audited on their training rows, on cross-validated predictions or on new rows.

    python verdicts.py --trials 300
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import ROOT, make_parser, print_table
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

sys.path.append(str(ROOT / "tests"))
from scenarios import SCENARIOS, judge, overfitted, overfitted_by_design, read, simulate

from calmix._audit.skill import TooGood, check_skill
from calmix._audit.training_rows import matches_like_training_rows
from calmix._data.predictions import Probabilities

SAMPLE_SIZES = (300, 3000, 30_000)
SLOW_ROWS = 10_000  # from this size, the calibrated model gets half of the trials


def measure_verdicts(scenario: str, trials: int) -> list[str]:
    """Return one scenario's line of the table, whose columns the module's docstring defines."""
    false_alarms = []
    cleared = []
    power = []
    false_comfort = []
    for rows in SAMPLE_SIZES:
        calibrated_trials = trials if rows < SLOW_ROWS else trials // 2
        alarmed, reassured = simulate(scenario, rows, fault=0, trials=calibrated_trials, seed=1)
        false_alarms.append(alarmed)
        cleared.append(reassured)

        alarmed, reassured = simulate(scenario, rows, fault=1, trials=trials // 5, seed=2)
        power.append(alarmed)
        false_comfort.append(reassured)
    return [
        scenario,
        " / ".join(f"{100 * rate:.1f}" for rate in false_alarms),
        " / ".join(f"{100 * rate:.0f}" for rate in power),
        f"{100 * max(false_comfort):.1f}",
        f"{100 * cleared[-1]:.0f}",
    ]


def measure_slopes(trials: int) -> list[list[str]]:
    """Return how often a slope of 0.7, and one of 1, is a finding in 600 rows."""
    lines = []
    for title, scenario in (
        ("Plain", overfitted),
        ("Weights, clusters, censoring", overfitted_by_design),
    ):
        for slope, fault in ((0.7, 1), (1, 0)):
            rng = np.random.default_rng(3)
            verdicts = [judge(**scenario(rng, 600, fault)) for _ in range(trials)]
            found = [any(each.kind == "slope" for each in verdict.findings) for verdict in verdicts]
            lines.append([f"`slope`: {title}; slope of {slope}", f"{100 * np.mean(found):.1f}"])
    return lines


def logistic_predictions(
    rng: np.random.Generator, rows: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draw outcomes from a logistic model of 8 features, and predict them in several ways."""
    x = rng.normal(size=(rows, 8))
    truth = expit(x @ rng.normal(0, 0.45, 8) - 1.5)
    y = rng.random(rows) < truth
    unpenalised = LogisticRegression(C=1e9).fit(x, y).predict_proba(x)[:, 1]
    cross_validated = cross_val_predict(LogisticRegression(), x, y, method="predict_proba")
    return y, {
        "training rows, no penalty": unpenalised,
        "the same, rounded to 3 decimals": unpenalised.round(3),
        "the same, rounded to 2 decimals": unpenalised.round(2),
        "training rows, C=1": LogisticRegression().fit(x, y).predict_proba(x)[:, 1],
        "cross-validated": cross_validated[:, 1],
    }


def measure_too_good(trials: int) -> list[list[str]]:
    """Return how often each kind of prediction is called too good, at each sample size."""
    flags: dict[str, dict[int, list[bool]]] = {}
    rng = np.random.default_rng(4)
    for rows in SAMPLE_SIZES:
        for _ in range(trials):
            y, predictions = logistic_predictions(rng, rows)
            for title, risk in predictions.items():
                finding = check_skill(read(y, risk), may_be_training_rows=True)
                flags.setdefault(title, {}).setdefault(rows, []).append(
                    isinstance(finding, TooGood)
                )
    return [
        [
            f"`too_good`: {title}",
            " / ".join(f"{100 * np.mean(each):.0f}" for each in by_size.values()),
        ]
        for title, by_size in flags.items()
    ]


def measure_false_too_good(trials: int) -> list[str]:
    """Return how often a calibrated model's new rows look like training rows."""
    rng = np.random.default_rng(5)
    n_flagged = 0
    for _ in range(trials):
        given = overfitted(rng, SAMPLE_SIZES[0], fault=0)
        n_flagged += matches_like_training_rows(Probabilities.of(given["y"], given["probs"]), 1)
    return [f"`too_good`: new rows, {trials:,} samples of 300", f"{100 * n_flagged / trials:.3f}"]


def main() -> None:
    """Simulate the scenarios in parallel, and print a line for each."""
    parser = make_parser(__doc__)
    parser.add_argument(
        "--trials",
        type=int,
        default=500,
        help="audits of a calibrated model; a miscalibrated one gets a fifth as many",
    )
    options = parser.parse_args()
    header = [
        "Model; its fault",
        "False alarms, %",
        "Fault found, %",
        "False comfort, %",
        "Cleared, %",
    ]
    with ProcessPoolExecutor() as pool:
        print_table(header, pool.map(partial(measure_verdicts, trials=options.trials), SCENARIOS))
    findings = measure_slopes(4 * options.trials) + measure_too_good(options.trials // 5)
    findings.append(measure_false_too_good(300 * options.trials))
    print_table(["Finding: model", "Found, %"], findings)


if __name__ == "__main__":
    main()

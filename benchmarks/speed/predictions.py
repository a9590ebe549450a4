"""The jobs on a model's predictions: metrics, calibrators, `audit`, `calibrate` and `monitor`.

The predictions are simulated, and every library keeps all of its input checks on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from common import simulate_overconfident_model
from pyarrow import csv
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from torchmetrics.functional.classification import multiclass_calibration_error

import calmix
from calmix.calibrators import Auto, Temperature
from calmix.metrics import brier, ece, nll
from speed.timing import COMMAND_LINE, PYTHON, Setup, Timing

MILLION = 1_000_000
ECE_TARGET = 1 / 3  # on a million rows
AUDIT_TARGET = 2  # likewise
SECONDS_PER_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Simulated:
    """The labels and float32 scores of an overconfident classifier."""

    y: np.ndarray
    logits: np.ndarray
    probs: np.ndarray

    def __str__(self) -> str:
        rows, classes = self.logits.shape
        return f"{rows:,} rows, {classes:,} classes"

    def logit_columns(self) -> dict[str, np.ndarray]:
        return {f"logit_{k}": column for k, column in enumerate(self.logits.T)}

    def probability_columns(self) -> dict[str, np.ndarray]:
        """Return float64 probabilities, as scikit-learn does. Two classes need one column."""
        probs = softmax(self.logits.astype(float), axis=1)
        columns = {f"p_{k}": column for k, column in enumerate(probs.T)}
        return {"p_1": columns["p_1"]} if len(columns) == 2 else columns

    def write_csv(self, folder: Path, columns: dict[str, np.ndarray]) -> Path:
        """Write the labels and these columns, and return the file."""
        path = folder / "predictions.csv"
        csv.write_csv(pa.table({"label": self.y} | columns), path)
        return path


def simulate(setup: Setup, rows: int, classes: int) -> Simulated:
    y, logits = simulate_overconfident_model(setup.rows(rows), classes)
    return Simulated(y, logits, softmax(logits, axis=1))


def metrics(setup: Setup) -> Iterator[Timing]:
    """Time the ECE, the NLL and the Brier score."""
    for rows, classes, target in [
        (1000, 10, None),
        (MILLION, 10, ECE_TARGET),
        (25_000, 1000, None),
    ]:
        data = simulate(setup, rows, classes)
        tensors = torch.from_numpy(data.probs), torch.from_numpy(data.y)
        times = setup.time_calls(
            partial(ece, data.y, data.probs),
            partial(multiclass_calibration_error, *tensors, classes),
            rounds=21,
        )
        yield Timing("ECE", PYTHON, str(data), "torchmetrics", times, target)

    for job, metric, peer in [("NLL", nll, log_loss), ("Brier score", brier, brier_score_loss)]:
        for rows in (1000, MILLION):
            data = simulate(setup, rows, classes=10)
            times = setup.time_calls(
                partial(metric, data.y, data.probs), partial(peer, data.y, data.probs), rounds=3
            )
            yield Timing(job, PYTHON, str(data), "scikit-learn", times)


def calibrators(setup: Setup) -> Iterator[Timing]:
    """Time the fit of temperature scaling, and the choice among all calibrators."""
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    def fit_probmetrics(data: Simulated) -> None:
        logits = CategoricalLogits(torch.from_numpy(data.logits))
        get_calibrator("temp-scaling").fit_torch(logits, torch.from_numpy(data.y))

    for rows, rounds in [(1000, 11), (MILLION, 1)]:
        data = simulate(setup, rows, classes=10)
        fit = partial(Temperature(inputs="logits").fit, data.logits, data.y)
        times = setup.time_calls(fit, partial(fit_probmetrics, data), rounds=rounds)
        yield Timing("`Temperature.fit`", PYTHON, str(data), "probmetrics", times)

    for rows, rounds in [(1000, 3), (100_000, 1)]:
        data = simulate(setup, rows, classes=10)
        times = setup.time_calls(
            partial(Auto(inputs="logits").fit, data.logits, data.y),
            partial(LogisticRegression().fit, data.logits, data.y),
            rounds=rounds,
        )
        yield Timing("`Auto.fit`", PYTHON, str(data), "One logistic regression", times)


def calibrate(setup: Setup) -> Iterator[Timing]:
    """Time `calibrate`, which also cross-validates its choice and audits the result."""
    for rows, rounds in [(1000, 2), (20_000, 1)]:
        data = simulate(setup, rows, classes=10)
        times = setup.time_calls(
            partial(calmix.calibrate, data.y, logits=data.logits),
            partial(LogisticRegression().fit, data.logits, data.y),
            rounds=rounds,
        )
        yield Timing("`calibrate`", PYTHON, str(data), "One logistic regression", times)

        file = data.write_csv(setup.scratch, data.logit_columns())
        command = ["calibrate", file, "--out", setup.scratch / "calibrator", "--overwrite"]
        times = setup.time_commands(command, ["fit_logistic_regression", file], rounds=1)
        yield Timing("`calibrate`", COMMAND_LINE, f"{data}, CSV", "One logistic regression", times)


def measure_with_scikit_learn(y: np.ndarray, risk: np.ndarray) -> None:
    """Compute the usual metrics of a risk model and its calibration curve, with no intervals."""
    log_loss(y, risk)
    brier_score_loss(y, risk)
    roc_auc_score(y, risk)
    calibration_curve(y, risk)


def audit(setup: Setup) -> Iterator[Timing]:
    """Time `audit` from a file, whose JSON and HTML have more statistics, and from arrays."""
    peer = "pandas, only reading"
    cases = [(10_000, 2, None), (MILLION, 2, AUDIT_TARGET), (MILLION, 10, AUDIT_TARGET)]
    for rows, classes, target in cases:
        data = simulate(setup, rows, classes)
        file = data.write_csv(setup.scratch, data.probability_columns())
        times = setup.time_commands(["audit", file], ["read_csv", file], rounds=3)
        yield Timing("`audit`", COMMAND_LINE, f"{data}, CSV", peer, times, target)

        for flags in (["--json"], ["--out", setup.scratch / "report"]):
            times = setup.time_commands(["audit", file, *flags], ["read_csv", file], rounds=1)
            yield Timing(f"`audit {flags[0]}`", COMMAND_LINE, f"{data}, CSV", peer, times)

    for rows, rounds in [(10_000, 3), (MILLION, 1)]:
        data = simulate(setup, rows, classes=2)
        times = setup.time_calls(
            partial(calmix.audit, data.y, data.probs[:, 1]),
            partial(measure_with_scikit_learn, data.y, data.probs[:, 1]),
            rounds=rounds,
        )
        yield Timing("`audit`", PYTHON, str(data), "Four metrics of scikit-learn", times)


def measure_each_month(y: np.ndarray, risk: np.ndarray, timestamps: np.ndarray) -> None:
    months = timestamps.astype("datetime64[M]")
    for month in np.unique(months):
        measure_with_scikit_learn(y[months == month], risk[months == month])


def monitor(setup: Setup) -> Iterator[Timing]:
    """Time `monitor` on a year's log, in random order."""
    for rows, rounds in [(10_000, 3), (MILLION, 1)]:
        data = simulate(setup, rows, classes=2)
        seconds = np.random.default_rng(0).integers(SECONDS_PER_YEAR, size=len(data.y))
        timestamps = np.datetime64("2025-01-01T00:00:00") + seconds
        times = setup.time_calls(
            partial(calmix.monitor, data.y, data.probs[:, 1], time=timestamps),
            partial(measure_each_month, data.y, data.probs[:, 1], timestamps),
            rounds=rounds,
        )
        yield Timing("`monitor`", PYTHON, str(data), "Four metrics of scikit-learn, monthly", times)

        file = data.write_csv(setup.scratch, data.probability_columns() | {"at": timestamps})
        times = setup.time_commands(["monitor", file, "--time", "at"], ["read_csv", file], rounds=3)
        yield Timing("`monitor`", COMMAND_LINE, f"{data}, CSV", "pandas, only reading", times)

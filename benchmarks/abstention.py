"""Check by simulation that abstention keeps its promised error rate, and how much it answers.

Each trial draws a calibration set from a simulated model, and fits the confidence threshold that
promises at most 5% errors among the answered rows. The model's true error rate above any threshold
is known. "Promise broken" is the fraction of trials in which it exceeds the promise, which should
be at most 5%. "Answered" is the mean fraction of new rows that reach the threshold.

    python abstention.py
"""

from dataclasses import dataclass

import numpy as np
from common import print_table

from calmix._data.predictions import Answers
from calmix.calibrators._thresholds import CalibrationStatistics

TRIALS = 2000
PROMISED_ERROR_RATE = 0.05
CALIBRATION_SIZES = (1000, 10_000)
GRID_POINTS = 100_000  # for integrating the true error rate


@dataclass(frozen=True)
class Model:
    """A simulated classifier, whose uncertainty (1 minus its confidence) is uniform on 0 to 1."""

    title: str
    scale: float
    exponent: int

    def error_probability(self, uncertainty: np.ndarray) -> np.ndarray:
        """Return the probability of a mistake at each uncertainty."""
        return self.scale * uncertainty**self.exponent


MODELS = [
    Model("20% wrong, rising evenly", scale=0.4, exponent=1),
    Model("17% wrong, mostly the unsure", scale=0.5, exponent=2),
    Model("6% wrong, mostly the unsure", scale=0.5, exponent=7),
    Model("4% wrong everywhere", scale=0.04, exponent=0),
    Model("5.1% wrong everywhere", scale=0.051, exponent=0),
]


def fit_answered_fraction(model: Model, rows: int, rng: np.random.Generator) -> float:
    """Fit a threshold on a new calibration set, and return the true fraction of rows above it."""
    uncertainty = rng.random(rows)
    is_correct = rng.random(rows) >= model.error_probability(uncertainty)
    answers = Answers.of(is_correct.astype(np.intp), confidence=1 - uncertainty)
    min_confidence = CalibrationStatistics.fit(answers).abstention(PROMISED_ERROR_RATE)
    return 0.0 if min_confidence is None else 1 - min_confidence


def true_error_rate(model: Model, answered: np.ndarray) -> np.ndarray:
    """Return the model's error rate on each given fraction of its most confident rows."""
    grid = np.linspace(0, 1, GRID_POINTS)
    running_mean = np.cumsum(model.error_probability(grid)) / np.arange(1, GRID_POINTS + 1)
    return np.interp(answered, grid, running_mean)


def simulate(model: Model, rows: int) -> list[str]:
    """Return the table's line for a model and a size of the calibration set."""
    rng = np.random.default_rng(rows)
    answered = np.array([fit_answered_fraction(model, rows, rng) for _ in range(TRIALS)])
    is_broken = (answered > 0) & (true_error_rate(model, answered) > PROMISED_ERROR_RATE)
    return [model.title, f"{rows:,}", f"{answered.mean():.1%}", f"{is_broken.mean():.1%}"]


def main() -> None:
    header = ["Model", "Held-out rows", "Answered", "Promise broken"]
    print_table(header, (simulate(model, rows) for model in MODELS for rows in CALIBRATION_SIZES))


if __name__ == "__main__":
    main()

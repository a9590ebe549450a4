"""Measure the coverage of prediction sets from few rows, and the cost of finding duplicates.

The case "sets" fits each calibrator and the conformal threshold on the same small calibration set,
from a simulated overconfident model. The 90% prediction sets should contain 90% of new labels.

The case "copies" times the search for near-duplicates in a million rows, and compares the number
that it finds with the number that were put there.

    python safe_defaults.py sets
    python safe_defaults.py copies
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import make_parser, print_table

from calmix._data.rows import Rows
from calmix._models.outliers import TrainedModel
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks.classification import Classification
from calmix._training.duplicates import Duplicates
from calmix._training.inputs import load_data
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import TrainOptions
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._names import CALIBRATORS

TRIALS = 300
CALIBRATION_ROWS = 200
TEST_ROWS = 2000
LEVEL = 0.9
OVERCONFIDENCE = 1.5  # the model's logits over the true logits
CLASS_COUNTS = (2, 10, 30)
BINARY_CALIBRATORS = ("platt", "quadratic")

TABLE_ROWS = 10**6
TABLE_FEATURES = 50
JITTER = 0.05  # the standard deviation of the noise on each repeat of a standard normal row


def measure_coverage(calibrator: str, classes: int) -> str:
    """Return how often prediction sets hold the label, or "" if the calibrator does not apply."""
    if classes > 2 and calibrator in BINARY_CALIBRATORS:
        return ""
    task = Classification("y", list(map(str, range(classes))))
    rng = np.random.default_rng(classes)
    # Placeholder embeddings make calmix treat the logits as those of a model that it trained.
    network = TrainedModel(
        n_rows=TEST_ROWS,
        reference_embeddings=np.eye(9),
        held_out_embeddings=np.eye(9),
        held_out_rows=Rows(y=np.zeros(9)),
        unit_length=False,
    )
    coverages = []
    for _ in range(TRIALS):
        true_logits = rng.normal(0, 2, (CALIBRATION_ROWS + TEST_ROWS, classes))
        # Adding Gumbel noise and taking the argmax samples from the softmax.
        y = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(axis=1)
        predictions = task.predictions(OVERCONFIDENCE * true_logits, y=y)
        fitted, _ = fit_postprocessor(task, predictions[:CALIBRATION_ROWS], calibrator, network)
        probs = fitted.calibrate(predictions[CALIBRATION_ROWS:]).probabilities()
        sets = conformal_sets(
            probs, probs.argmax(axis=1), fitted.calibration_statistics.conformal(LEVEL)
        )
        coverages.append(sets[np.arange(TEST_ROWS), y[CALIBRATION_ROWS:]].mean())
    return f"{np.mean(coverages):.1%}"


def measure_duplicate_search(repeats: int) -> list[str]:
    """Repeat rows with a jitter, and return the duplicates made, those found, and the seconds."""
    rng = np.random.default_rng(0)
    distinct_rows = TABLE_ROWS // repeats
    x = rng.normal(size=(distinct_rows, TABLE_FEATURES)).repeat(repeats, axis=0)
    x += rng.normal(0, JITTER, x.shape)
    y = rng.integers(2, size=distinct_rows).repeat(repeats)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    _, source = load_data(TrainingRequest(TrainOptions(frame, "y")))

    start = time.perf_counter()
    group_ids = Duplicates.find(source).cluster_ids["train"]  # None if there are no duplicates
    seconds = time.perf_counter() - start
    duplicates_found = 0 if group_ids is None else TABLE_ROWS - len(np.unique(group_ids))
    return [f"{TABLE_ROWS - distinct_rows:,}", f"{duplicates_found:,}", f"{seconds:.0f}"]


def main() -> None:
    """Print the table of the chosen case."""
    parser = make_parser(__doc__)
    parser.add_argument("case", choices=["sets", "copies"])
    warnings.simplefilter("ignore")
    if parser.parse_args().case == "copies":
        lines = (measure_duplicate_search(repeats) for repeats in (1, 5))
        print_table(["Near copies", "Found", "Seconds"], lines)
    else:
        lines = (
            [name, *(measure_coverage(name, classes) for classes in CLASS_COUNTS)]
            for name in CALIBRATORS
        )
        print_table(["Calibrator", "2 classes", "10", "30"], lines)


if __name__ == "__main__":
    main()

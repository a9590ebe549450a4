"""Measure the coverage of prediction sets from few rows.

Each calibrator and the conformal threshold are fitted on the same small calibration set, from a
simulated overconfident model. The 90% prediction sets should contain 90% of new labels.

    python prediction_sets.py
"""

import warnings

import numpy as np
from common import make_parser, print_table

from calmix._data.rows import Rows
from calmix._models.outliers import TrainedModel
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks.classification import Classification
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._names import CALIBRATORS

TRIALS = 300
CALIBRATION_ROWS = 200
TEST_ROWS = 2000
LEVEL = 0.9
OVERCONFIDENCE = 1.5  # the model's logits over the true logits
CLASS_COUNTS = (2, 10, 30)
BINARY_CALIBRATORS = ("platt", "quadratic")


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


def main() -> None:
    """Print each calibrator's coverage."""
    make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    lines = (
        [name, *(measure_coverage(name, classes) for classes in CLASS_COUNTS)]
        for name in CALIBRATORS
    )
    print_table(["Calibrator", "2 classes", "10", "30"], lines)


if __name__ == "__main__":
    main()

"""The options of an audit, which tests whether a model's predictions are calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass

from calmix._data.predictions import Predictions
from calmix._utils.arrays import ArrayLike
from calmix._utils.options import KeyValueOptions
from calmix.calibrators._thresholds import CalibrationStatistics

# The number of bins of the expected calibration error (ECE), as is usual since Guo et al. (2017).
DEFAULT_BINS = 15


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """The options of an audit, as the user gave them. Each is validated where it is used.

    Attributes:
        bins: The number of bins into which the ECE and similar metrics sort the predictions.
        tolerances: The largest calibration errors that still count as calibrated, as a dict or as
            KEY=VALUE strings. For example, {"gap": 0.02} lets a predicted rate differ from the
            observed one by 2 percentage points. `tolerances.py` has the keys and their defaults.
        risk_thresholds: The probabilities of the positive class at which the user would act, such
            as 0.2 for "treat a patient whose risk is at least 20%". The audit counts the true and
            false positives of each such rule.
        decision_thresholds: The cut-offs that a saved model has already learned: the confidence
            below which it declines to answer, and the score that bounds its conformal prediction
            sets. The audit reports how well they work. If None, it fits them to the audited rows.
        unlabelled: Rows that the caller has already left out because they have no label, in the
            form that `missing_labels.unlabelled_rows` gives. They could hide an error.
        may_be_training_rows: Whether to look for signs that the model was fitted on the audited
            rows. It is False where calmix itself chose those rows, and fitted the calibrator.
        with_details: Whether to compute the statistics that only the JSON and the page show. It is
            False if the result is only printed in a terminal.
    """

    bins: int = DEFAULT_BINS
    tolerances: KeyValueOptions = None
    risk_thresholds: ArrayLike | None = None
    decision_thresholds: CalibrationStatistics | None = None
    unlabelled: Sequence[Predictions] = ()
    may_be_training_rows: bool = True
    with_details: bool = True

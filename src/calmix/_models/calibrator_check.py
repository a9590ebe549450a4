"""Check the user's choice of a calibrator early, before any time is spent on training.

The choice is a calibrator object, or a name such as "isotonic". The name "auto" suits every task.
Apart from that, a regression takes only `VarianceScaling`, which corrects its predicted standard
deviations, and a classifier takes only a `Calibrator`, which corrects its probabilities.
"""

from typing import Any

from calmix._models.calibrator_summary import calibrator_name
from calmix._models.tasks.regression import Regression
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix._utils.validation import check_choice
from calmix.calibrators import Auto, Calibrator, VarianceScaling
from calmix.calibrators._base import check_takes_weights
from calmix.calibrators._names import CALIBRATORS


def check_calibrator(calibrator: Any, task: str | None = None, weighted: bool = False) -> None:
    """Raise an error unless the user's choice is a calibrator that suits the task and weights.

    Args:
        calibrator: The user's choice.
        task: "classification" or "regression", or None if the data have not been read yet.
        weighted: Whether the rows have sample weights, which the calibrator's `fit` must accept.
    """
    if not isinstance(calibrator, Calibrator | VarianceScaling):
        check_choice("calibrator", calibrator, [*CALIBRATORS, VarianceScaling.name])
    elif weighted:
        check_takes_weights(calibrator)
    if not task or calibrator == Auto.name:
        return
    is_for_regression = calibrator == VarianceScaling.name or isinstance(
        calibrator, VarianceScaling
    )
    task_is_regression = task == Regression.family
    if is_for_regression != task_is_regression:
        raise CalmixError(
            f"The calibrator {calibrator_name(calibrator)!r} does not apply to {task}. "
            f"Leave {option('calibrator')} out."
        )

"""The multi-label task, in which each row can have any number of labels.

calmix can calibrate another model's multi-label predictions, but cannot train such a model. Each
label is treated as a yes-or-no problem of its own, with its own *risk* (the probability of yes) and
its own calibrator. The methods here override those of `Classification` that assume one class for
each row.
"""

from typing import Self, cast

from calmix._data.predictions import Predictions
from calmix._models.options import PredictOptions
from calmix._models.tasks.classification import Classification
from calmix._models.tasks.guaranteed_thresholds import guaranteed_threshold
from calmix._models.tasks.rules import AppliedRules, DecisionRule, Decisions
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix.calibrators._base import BaseCalibrator, Calibrator
from calmix.calibrators._per_label import PerLabel
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._risk import reaches_threshold


class MultiLabelTask(Classification):
    """Multi-label classification. Each of `classes` is a label with a risk of its own."""

    kind = "multilabel"  # The name under which a saved model records this class.

    @classmethod
    def from_column(cls, table: object, column: str) -> Self:
        """Raise an error. Only training calls this, to make a task from a target column."""
        raise CalmixError(
            "calmix can audit and calibrate a multi-label model, but cannot train one. "
            f"Leave {option('task')} out."
        )

    def new_calibrator(
        self, requested: str | BaseCalibrator, score_kind: str, allow_identity: bool
    ) -> PerLabel:
        """Return an unfitted calibrator that fits a copy of the requested one to each label.

        Args:
            requested: The calibrator or its name.
            score_kind: Whether a named calibrator gets "probs" or "logits".
            allow_identity: Whether the calibrator "auto" may leave the scores as they are.
        """
        template = super().new_calibrator(requested, score_kind, allow_identity)
        # The cast is safe, because `PerLabel` raises an error for anything but a `Calibrator`.
        return PerLabel(cast(Calibrator, template))

    def fit_statistics(self, calibrated: Predictions, is_trained_by_calmix: bool) -> None:
        """Return None. The statistics serve abstention and prediction sets, which do not apply."""
        return None

    def decide(
        self,
        calibrated: Predictions,
        statistics: CalibrationStatistics | None,
        options: PredictOptions,
    ) -> Decisions:
        """Add a yes-or-no column "decision_<label>" for each label, if an option asks for it.

        For a minimum recall or precision, each label gets a threshold of its own.

        Raises:
            CalmixError: If an option is given that only applies to single-label classification.
        """
        for name in ("error_rate", "level", "prevalence", "positive"):
            if getattr(options, name) is not None:
                raise CalmixError(
                    f"{option(name)} needs one class per row, and this run has several labels. "
                    "Leave it out."
                )
        risk_threshold = options.risk_threshold()  # given directly, or derived from error costs
        target = options.rate_target()
        if target:
            thresholds = [
                guaranteed_threshold(statistics, target, index, label)
                for index, label in enumerate(self.classes)
            ]
        elif risk_threshold:
            thresholds = [risk_threshold] * len(self.classes)
        else:
            return Decisions(calibrated, {})

        columns = {}
        rules = []
        risks_by_label = calibrated.probabilities().T
        for label, risks, threshold in zip(self.classes, risks_by_label, thresholds, strict=True):
            is_positive = reaches_threshold(risks, threshold)
            columns[f"decision_{label}"] = is_positive
            rules.append(DecisionRule(label, threshold, calibrated.average(is_positive), target))
        return Decisions(calibrated, columns, AppliedRules(label_decisions=tuple(rules)))

"""Multicalibration as a torch module, so that it can be exported to ONNX.

A model that is calibrated overall may still be miscalibrated in a subgroup, such as one age range.
Multicalibration corrects that. Boosted trees take the model's calibrated *scores* (log-odds, or a
mean and a std) and some features, and give *adjustments* of shape (n, outputs).

Each public method here applies the adjustments to one kind of prediction. It must compute the same
as the NumPy class that it names, in `_models/multicalibration/corrections.py`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from calmix._data.covariates import ColumnKind
from calmix._export.float64 import as_float64
from calmix._export.forest import ForestModule
from calmix._models.multicalibration.corrections import MAX_LOG_ODDS, MAX_SEPARATE_CLASSES
from calmix._models.multicalibration.features import MAX_MAGNITUDE
from calmix._models.multicalibration.multicalibrator import Multicalibrator
from calmix.nn._stages import log_odds


class MulticalibrationModule(nn.Module):
    """The torch version of `Multicalibrator`.

    Each method takes calibrated predictions and one tensor (n,) for each feature. A categorical
    feature arrives as integer codes.
    """

    def __init__(self, multicalibrator: Multicalibrator) -> None:
        super().__init__()
        self._feature_encodings = multicalibrator.feature_encodings
        self._n_outputs = len(multicalibrator.forest.bias)
        self.forest = ForestModule(multicalibrator.forest.tensors())

    def adjust_log_odds(self, label_log_odds: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Add an adjustment to each label's log-odds (n, labels), as `RiskCorrection` does."""
        # As in fitting, the trees see only the first `MAX_SEPARATE_CLASSES` labels' log-odds, but
        # they adjust every label.
        scores = label_log_odds[:, :MAX_SEPARATE_CLASSES].clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        return label_log_odds + self._adjustments(scores, features)

    def adjust_log_probs(self, log_probs: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Return adjusted logits (n, K), as `ClassCorrection` does for more than two classes.

        The logits are log_probs · exp(a) + b. The trees' first output is a, the log of an inverse
        temperature. Their other outputs are the offsets b: one for each class, or none at all if
        there are many classes.
        """
        if log_probs.shape[1] == 2:
            # Two classes have a single log-odds, that of the second. Its logits are (0, log-odds).
            second_class_log_odds = log_odds(log_probs)  # (n, 1)
            adjusted = self.adjust_log_odds(second_class_log_odds, features)
            return torch.cat([torch.zeros_like(adjusted), adjusted], dim=1)
        # The trees see the top class's log-odds. If they give each class an offset, they also see
        # every class's log-odds.
        n_class_offsets = self._n_outputs - 1
        class_log_odds = log_odds(log_probs).clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)  # (n, K)
        top_log_odds = class_log_odds.amax(dim=1, keepdim=True)
        scores = torch.cat([top_log_odds, class_log_odds[:, :n_class_offsets]], dim=1)
        adjustments = self._adjustments(scores, features)
        scaled = log_probs * adjustments[:, :1].exp()
        if n_class_offsets == 0:
            return scaled
        return scaled + adjustments[:, 1:]

    def adjust_mean_and_std(
        self, mean: Tensor, std: Tensor, features: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return mean + std · a and std · exp(b) for the trees' outputs a and b.

        This is what `NormalCorrection` does.
        """
        adjustments = self._adjustments(torch.stack([mean, std], dim=1), features)
        return [mean + std * adjustments[:, 0], std * adjustments[:, 1].exp()]

    def _adjustments(self, scores: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Run the trees on the scores and the features, encoded as `FeatureEncoding` does.

        A category is one-hot encoded. A number is clipped, and NaN becomes `encoding.missing`.
        """
        columns = [scores]
        for encoding, feature in zip(self._feature_encodings, features, strict=True):
            values = feature[:, None]
            if encoding.kind == ColumnKind.CATEGORY:
                columns.append(values == torch.arange(encoding.width))
            else:
                clipped = values.double().clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE)
                fill_value = as_float64(encoding.missing)
                columns.append(torch.where(values.isnan(), fill_value, clipped))
        return self.forest(torch.cat([column.float() for column in columns], dim=1))

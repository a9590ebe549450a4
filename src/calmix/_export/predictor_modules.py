"""A whole saved model, from raw input to calibrated output, as one torch module for ONNX export.

calmix predicts mostly in NumPy, which torch's ONNX exporter cannot trace. So the same steps are
repeated here in torch, for the two kinds of saved model (`Predictor`):

- `TrainedModelModule`, for a model that calmix trained. It encodes the input as features, runs the
  model (the scorer), and calibrates its outputs.
- `SavedCalibratorModule`, for a calibrator of someone else's model. It takes that model's
  predictions, and calibrates them. It may end with multicalibration: trees that correct the
  predictions within subgroups, according to some features.

A classifier returns [probabilities]. A regression returns [mean, std], and then the low and the
high end of any prediction interval.
"""

import torch
from torch import Tensor, nn

from calmix._export.float64 import as_float64, clip
from calmix._export.graph_inputs import GraphInputs
from calmix._export.intervals import intervals
from calmix._export.multicalibration import MulticalibrationModule
from calmix._export.scorers import EnsembleModule, PixelScorerModule
from calmix._models.ensemble import EnsembleScorer
from calmix._models.predictor import Predictor
from calmix._models.tasks.regression import LOG_STD_BOUND, Regression
from calmix.calibrators import Calibrator, Identity, PerLabel, VarianceScaling
from calmix.calibrators._base import BaseCalibrator, list_stages
from calmix.nn._calibrator_module import CalibratorModule
from calmix.nn._stages import shrink_toward_uniform


def predictor_module(
    predictor: Predictor, inputs: GraphInputs, interval_level: float | None
) -> nn.Module:
    """Return the torch version of a predictor, which maps a list of inputs to a list of outputs.

    Args:
        predictor: The saved model.
        inputs: The description of the inputs, with the torch function that encodes them.
        interval_level: The coverage of a regression's prediction intervals, or None for none.
    """
    has_own_model = bool(predictor.scorer.architecture)  # A calibrator's is empty.
    if has_own_model:
        return TrainedModelModule(predictor, inputs, interval_level)
    return SavedCalibratorModule(predictor, inputs, interval_level)


class _PredictorModule(nn.Module):
    """The calibration steps that both kinds of predictor share."""

    def __init__(
        self, predictor: Predictor, inputs: GraphInputs, interval_level: float | None
    ) -> None:
        super().__init__()
        self._postprocessor = predictor.postprocessor  # the fitted calibration, in NumPy
        self._inputs = inputs
        self._interval_level = interval_level
        # `inputs.encode` calls these networks. They are registered here so that torch exports them.
        self.encoders = nn.ModuleList(inputs.networks)
        self.calibrators = nn.ModuleList(_calibrator_modules(self._postprocessor.calibrator))

    def _calibrate_std(self, std: Tensor) -> Tensor:
        calibrator = self._postprocessor.calibrator
        assert isinstance(calibrator, VarianceScaling)
        return std * as_float64(calibrator.scale_)

    def _regression_outputs(self, mean: Tensor, std: Tensor) -> list[Tensor]:
        """Return the calibrated mean and std, followed by the ends of any prediction interval."""
        outputs = [mean, std]
        conformal_statistics = self._postprocessor.calibration_statistics
        if conformal_statistics and self._interval_level:
            outputs += intervals(mean, std, conformal_statistics, self._interval_level)
        if self._inputs.needs_float64_outputs:
            return outputs
        return [output.float() for output in outputs]


class TrainedModelModule(_PredictorModule):
    """A model that calmix trained, with its encoder and its calibrator."""

    def __init__(
        self, predictor: Predictor, inputs: GraphInputs, interval_level: float | None
    ) -> None:
        super().__init__(predictor, inputs, interval_level)
        scorer = predictor.scorer
        module_type = EnsembleModule if isinstance(scorer, EnsembleScorer) else PixelScorerModule
        self.scorer = module_type(scorer.architecture, scorer.weights)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        postprocessor = self._postprocessor
        outputs = self.scorer(self._inputs.encode(tensors))
        if isinstance(postprocessor.task, Regression):
            mean, std = self._mean_and_std(outputs, postprocessor.task)
            return self._regression_outputs(mean, self._calibrate_std(std))
        log_probs = self.calibrators[0](outputs)
        probs = log_probs.exp()
        if type(postprocessor.calibrator) is not Identity:
            # A finite number of training rows cannot justify a probability of exactly 0 or 1.
            probs = shrink_toward_uniform(probs, postprocessor.n_training_rows)
        return [probs.float()]

    def _mean_and_std(self, outputs: Tensor, task: Regression) -> tuple[Tensor, Tensor]:
        """Turn the standardised mean and log std, (n, 2), into a mean and a std in target units."""
        mean = as_float64(task.centre) + as_float64(task.scale) * outputs[:, 0]
        conformal_statistics = self._postprocessor.calibration_statistics
        if conformal_statistics:
            # The bounds are the range that the target cannot leave, such as 0 to ∞ for a price.
            mean = clip(mean, *conformal_statistics.bounds)
        # This exponent was fitted in training. Below 1, it makes the rows' stds more alike.
        std_exponent = as_float64(task.std_power)
        log_std = std_exponent * outputs[:, 1].clamp(-LOG_STD_BOUND, LOG_STD_BOUND)
        return mean, as_float64(task.scale) * log_std.exp()


class SavedCalibratorModule(_PredictorModule):
    """A calibrator of another model's predictions, with any multicalibration."""

    def __init__(
        self, predictor: Predictor, inputs: GraphInputs, interval_level: float | None
    ) -> None:
        super().__init__(predictor, inputs, interval_level)
        multicalibrator = self._postprocessor.multicalibrator
        self.multicalibration = MulticalibrationModule(multicalibrator) if multicalibrator else None

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        """Calibrate the predictions. Any further tensors are the features for multicalibration."""
        if not isinstance(self._postprocessor.task, Regression):
            scores, *features = tensors
            return [self._calibrate_scores(scores.double(), features).float()]
        mean, std, *features = tensors
        mean = mean.double()
        std = self._calibrate_std(std.double())
        if self.multicalibration:
            mean, std = self.multicalibration.adjust_mean_and_std(mean, std, features)
        return self._regression_outputs(mean, std)

    def _calibrate_scores(self, scores: Tensor, features: list[Tensor]) -> Tensor:
        """Calibrate another model's scores: for each class, for each label, or one confidence.

        The scores are (n, classes), (n, labels) for a multi-label model, or (n,) for a model that
        gives only the confidence in its answer. They are logits or probabilities.
        """
        are_logits = self._inputs.entries[0].name == "logits"
        if scores.ndim == 1:
            return self._calibrate_binary(scores[:, None], are_logits, features)[:, 0]
        if isinstance(self._postprocessor.calibrator, PerLabel):
            return self._calibrate_binary(scores, are_logits, features)
        log_probs = self.calibrators[0](scores if are_logits else scores.log())
        if self.multicalibration:
            return self.multicalibration.adjust_log_probs(log_probs, features).softmax(dim=1)
        return log_probs.exp()

    def _calibrate_binary(self, scores: Tensor, are_logits: bool, features: list[Tensor]) -> Tensor:
        """Return the probability of each yes-or-no label (n, labels), each by its own calibrator.

        `scores` are the logits or the probabilities of yes. A calibrator takes two logits, for no
        and yes, so the scores first become (n, labels, 2).
        """
        if are_logits:
            logits = torch.stack([torch.zeros_like(scores), scores], dim=2)
        else:
            logits = torch.stack([1 - scores, scores], dim=2).log()
        by_label = [calibrator(logits[:, k]) for k, calibrator in enumerate(self.calibrators)]
        log_probs = torch.stack(by_label, dim=1)
        if self.multicalibration:
            log_odds = log_probs[..., 1] - log_probs[..., 0]
            log_odds = self.multicalibration.adjust_log_odds(log_odds, features)
            return 1 / (1 + (-log_odds).exp())
        return log_probs[..., 1].exp()


def _calibrator_modules(calibrator: BaseCalibrator) -> list[CalibratorModule]:
    """Return a module for each label, one for all classes, or none for a regression.

    Each module maps logits to calibrated log-probabilities.
    """
    if isinstance(calibrator, PerLabel):
        return [CalibratorModule(list_stages(by_label)) for by_label in calibrator.calibrators_]
    if isinstance(calibrator, Calibrator):
        return [CalibratorModule(list_stages(calibrator))]
    return []

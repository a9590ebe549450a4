"""The likelihood ratios of a log's yes-or-no outcomes, allowing for its weights and clusters."""

import numpy as np

from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._audit.monitor.clusters import Clustering
from calmix._audit.monitor.shifts import shift_log_ratios
from calmix._audit.monitor.weights import RelativeWeights
from calmix._data.predictions import BinaryForecasts
from calmix._utils.arrays import Array


class Outcomes:
    """Forecasts of an event, in order of time, from which the sequential test draws its evidence.

    Attributes:
        forecasts: Each row's predicted `probability` of the event, and in `y` whether it occurred.
    """

    def __init__(
        self, forecasts: BinaryForecasts, checkpoints: Checkpoints, clustering: Clustering | None
    ) -> None:
        self.forecasts = forecasts
        self._design_effects = None
        if clustering is not None:
            self._design_effects = clustering.design_effects(forecasts.y - forecasts.probability)
        self._weights = None
        self._sampled_probability = forecasts.probability
        if forecasts.weight is not None:
            self._weights = RelativeWeights.of(forecasts.weight, forecasts.y, checkpoints)
            self._sampled_probability = self._weights.sampled_probability(forecasts.probability)

    def log_ratios(self, shift: Array, null_shift: Array) -> Array:
        """Return each row's evidence for one shift of the log odds against another."""
        ratios = shift_log_ratios(self.forecasts.y, self._sampled_probability, shift, null_shift)
        if self._weights is not None:
            max_loss = -np.expm1(-np.abs(shift - null_shift))
            ratios = self._weights.log_payoffs(np.expm1(ratios, out=ratios), max_loss)
        if self._design_effects is not None:
            ratios /= self._design_effects
        return ratios

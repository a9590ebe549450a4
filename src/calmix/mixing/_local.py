"""Local Mixup (Baena, Drumetz and Gripon 2022): Mixup in which distant pairs count for less.

Unlike in the paper, nearest neighbours are found within the batch, and the scale defaults to the
batch's mean distance.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_choice, check_count, check_positive
from calmix.mixing._batch import Batch, Model, call_model
from calmix.mixing._distance import (
    all_distances,
    divide_by_mean,
    finite_mean,
    nan_to_inf,
    pair_distances,
)
from calmix.mixing._method import Method, Step
from calmix.mixing._mix import Mix
from calmix.mixing._mixup import Mixup
from calmix.mixing._tensors import Inputs, check_floats


@dataclass(kw_only=True)
class LocalMixup(Method):
    """Mixup, with each pair's loss weighted down by the Euclidean distance between its inputs.

    A criterion must return a loss for each example.

    Args:
        alpha: The weights are drawn from Beta(alpha, alpha).
        rule: "exponential" weighs a pair by exp(−distance / scale); "threshold" by 1 up to `scale`
            and 0 beyond; "neighbours" by 1 if the partner is among the example's nearest.
        scale: In the inputs' units; by default the mean distance of the batch's pairs.
        neighbours: How many of the batch's examples count as nearest.
    """

    name = "local"
    alpha: float = 1.0
    rule: str = "exponential"
    scale: float | None = None
    neighbours: int = 16

    def __post_init__(self) -> None:
        check_positive("alpha", self.alpha)
        check_choice("rule", self.rule, ("exponential", "threshold", "neighbours"))
        check_count("neighbours", self.neighbours)
        if self.scale is not None:
            check_positive("scale", self.scale)
            if self.rule == "neighbours":
                raise CalmixError('rule="neighbours" has no scale. Set neighbours= instead.')

    def _step(self, model: Model, batch: Batch) -> Step:
        check_floats(batch.x)
        points = batch.x if batch.features is None else batch.features
        drawn = Mixup(alpha=self.alpha).draw(batch.first_input)
        squared_distances = pair_distances(points, drawn.partner)
        mix = Mix(drawn.partner, drawn.weight, divide_by_mean(squared_distances))
        output = call_model(model, mix(batch.x), batch.output)
        loss_weights = self._loss_weights(points, mix.partner, squared_distances)
        return Step(batch.loss(output, mix, scale=loss_weights), output, mix)

    def _loss_weights(self, points: Inputs, partner: Tensor, squared_distances: Tensor) -> Tensor:
        """Return the factor for each pair's loss, (B,), by the `rule`."""
        if self.rule == "neighbours":
            distances = all_distances(points)
            # The example itself is among those that are nearer, so the nearest other has rank 1.
            partner_rank = (distances < distances.gather(1, partner[:, None])).sum(dim=1)
            return (partner_rank <= self.neighbours) & squared_distances.isfinite()

        distance = nan_to_inf(squared_distances).sqrt()
        scale = finite_mean(distance) if self.scale is None else self.scale
        if self.rule == "threshold":
            return distance <= scale
        return torch.exp(-distance / scale).nan_to_num(0.0)

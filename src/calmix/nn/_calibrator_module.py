"""A fitted calibrator as a torch module.

A fitted calibrator describes itself as a list of stages. A stage is a dataclass that holds the
parameters of one map from logits to logits, such as a temperature or a spline. This module stores
those parameters as buffers, and applies each stage's torch function in turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix.calibrators._stages import MaskStage, Stage, TemperatureStage
from calmix.nn._buffers import FittedBuffers, as_arrays
from calmix.nn._stages import STAGE_FUNCTIONS


class CalibratorModule(FittedBuffers):
    """A map from logits (..., K) to calibrated log-probabilities.

    Each field of each stage is a buffer with the field's name. Stages that share a field name are
    alternatives, so no calibrator has both.

    Attributes:
        takes_any_class_count: Whether the stages also serve logits with another number of classes.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        stage_types = [type(stage) for stage in stages]
        self.takes_any_class_count = stage_types == [TemperatureStage]
        # A logit of -inf marks a class that is impossible for that example, such as an absent
        # answer in multiple choice. `MaskStage` asks that its probability stays exactly 0.
        self._restores_minus_infinity = MaskStage in stage_types
        self._functions_and_buffer_names = tuple(
            (STAGE_FUNCTIONS[stage_type], _field_names(stage_type))
            for stage_type in stage_types
            if stage_type is not MaskStage
        )
        for stage in stages:
            self.store(vars(stage))

    def forward(self, logits: Tensor) -> Tensor:
        calibrated = logits
        for function, buffer_names in self._functions_and_buffer_names:
            calibrated = function(calibrated, *[getattr(self, name) for name in buffer_names])
        if self._restores_minus_infinity:
            calibrated = calibrated.masked_fill(logits == -torch.inf, -torch.inf)
        return calibrated.log_softmax(dim=-1)


class PerLabelModule(FittedBuffers):
    """A map from a multi-label model's logits (B, labels) to calibrated logits."""

    takes_any_class_count = False

    def __init__(self, stages_by_label: Sequence[Sequence[Stage]]) -> None:
        super().__init__()
        self.labels = nn.ModuleList(CalibratorModule(stages) for stages in stages_by_label)

    def forward(self, logits: Tensor) -> Tensor:
        pairs = torch.stack([torch.zeros_like(logits), logits], dim=-1)
        log_probs = torch.stack(
            [calibrator(pairs[:, k]) for k, calibrator in enumerate(self.labels)], dim=1
        )
        return log_probs[..., 1] - log_probs[..., 0]


def stages_from_state(state: Mapping[str, Tensor]) -> list[Stage]:
    """Rebuild the stages of a `CalibratorModule` from its saved buffers.

    A `state_dict` holds only tensors, so a stage is recognised by having all its fields there.
    The stages are returned in the order of `STAGE_FUNCTIONS`, which is the order in which they run.
    """
    arrays: dict[str, Any] = as_arrays(state)
    stages = []
    unused = set(arrays)
    for stage_type in (*STAGE_FUNCTIONS, MaskStage):
        names = _field_names(stage_type)
        if all(name in arrays for name in names):
            stages.append(stage_type(**{name: arrays[name] for name in names}))
            unused -= set(names)
    if unused:
        raise CalmixError(
            f"The saved calibrator has the tensors {quote_all(sorted(unused))}, which this calmix "
            "cannot use. The state_dict is incomplete, or from a newer calmix. Load a complete "
            "state_dict, or fit the calibrator again."
        )
    return stages


def _field_names(stage_type: type[Stage]) -> tuple[str, ...]:
    return tuple(field.name for field in fields(stage_type))

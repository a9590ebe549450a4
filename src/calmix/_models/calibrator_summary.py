"""The name and parameters of a fitted calibrator, as a plain record for reports.

`PostProcessor.summarize` builds the record, and `report/_calibrator.py` puts it into words. Two
calibrators wrap others: `Auto` chooses one by cross-validation, and `PerLabel` fits one to each
label of a multi-label model. A *built-in* calibrator is one of calmix's, and not a user's subclass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from calmix.calibrators import Auto, PerLabel
from calmix.calibrators._base import BaseCalibrator, is_built_in


@dataclass(frozen=True)
class MulticalibrationSummary:
    """The boosted trees that correct a calibrator's output within subgroups, such as age ranges.

    `features` names the columns that they split on. `n_trees` is 0 if they did not lower the loss.
    """

    n_trees: int
    features: list[str]


@dataclass(frozen=True)
class CalibratorSummary:
    """A fitted calibrator. For `Auto`, the name and the parameters are those of its choice.

    Attributes:
        name: The calibrator's name, or the name of the user's own class.
        temperature: The fitted temperature, if the calibrator has one.
        noise: The fitted rate of label noise, for the `Capped` calibrator.
        scale: The factor on the standard deviations, for `VarianceScaling`.
        cross_validated: Whether `Auto` chose the calibrator.
        final_temperature: The temperature that `Auto` applies to its chosen calibrator's output.
        n_offsets: The number of classes to whose logit `Auto` adds an offset.
        by_label: Each label's own calibrator, for `PerLabel`.
        multicalibration: The trees that correct the calibrator's output, if it was fitted with
            features. `PostProcessor.summarize` sets this.
    """

    name: str
    temperature: float | None = None
    noise: float | None = None
    scale: float | None = None
    cross_validated: bool = False
    final_temperature: float = 1.0
    n_offsets: int = 0
    by_label: Mapping[str, "CalibratorSummary"] = field(default_factory=dict)
    multicalibration: MulticalibrationSummary | None = None


def calibrator_name(calibrator: str | BaseCalibrator) -> str:
    """Return the name by which reports know a calibrator.

    `BaseCalibrator` is the base class of calibrators. A user's subclass may behave differently from
    its parent, and so must not be reported under the parent's `name`. It gets the `name` that it
    defines itself (`vars` ignores inherited attributes), or else the name of its class.
    """
    if isinstance(calibrator, str):
        return calibrator
    if is_built_in(calibrator):
        return calibrator.name
    own_class = type(calibrator)
    return vars(own_class).get("name", own_class.__name__)


def summarize_calibrator(
    calibrator: BaseCalibrator, labels: Sequence[str] = ()
) -> CalibratorSummary:
    """Summarize a fitted calibrator. A `PerLabel` needs the names of all its `labels`."""
    if isinstance(calibrator, PerLabel):
        summaries = map(summarize_calibrator, calibrator.calibrators_)
        return CalibratorSummary(PerLabel.name, by_label=dict(zip(labels, summaries, strict=True)))
    if isinstance(calibrator, Auto):
        n_offsets = np.count_nonzero(calibrator.offsets_) if is_built_in(calibrator) else 0
        return replace(
            summarize_calibrator(calibrator.calibrator_),
            cross_validated=True,
            final_temperature=calibrator.temperature_,
            n_offsets=int(n_offsets),
        )
    if not is_built_in(calibrator):
        return CalibratorSummary(calibrator_name(calibrator))
    return CalibratorSummary(
        calibrator.name,
        temperature=getattr(calibrator, "temperature_", None),
        noise=getattr(calibrator, "noise_", None),
        scale=getattr(calibrator, "scale_", None),
    )

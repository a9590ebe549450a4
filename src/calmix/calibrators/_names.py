"""Turn a name from the command line, or from a saved run, into a calibrator.

Names are looked up only in the two tables below, so a saved file cannot build any other class.
"""

from typing import Any

from calmix._utils.files import Json, Tensors, strip_prefix
from calmix._utils.validation import lookup
from calmix.calibrators._auto import Auto
from calmix.calibrators._base import BaseCalibrator, Calibrator, Identity
from calmix.calibrators._capped import Capped
from calmix.calibrators._conformal import Conformal
from calmix.calibrators._isotonic import Isotonic
from calmix.calibrators._logistic import Platt, Quadratic
from calmix.calibrators._per_label import PerLabel
from calmix.calibrators._prior import PriorShift
from calmix.calibrators._spline import Spline
from calmix.calibrators._structured import StructuredMatrix, StructuredVector
from calmix.calibrators._temperature import Temperature
from calmix.calibrators._variance import VarianceScaling

# The calibrators of class scores that a user can ask for by name.
CALIBRATORS: dict[str, type[Calibrator]] = {
    kind.name: kind
    for kind in (
        Auto,
        Identity,
        Temperature,
        Capped,
        Spline,
        Platt,
        Quadratic,
        Isotonic,
        StructuredVector,
        StructuredMatrix,
    )
}

# Everything that a saved run can hold.
_SAVEABLE: dict[str, type[BaseCalibrator]] = {
    **CALIBRATORS,
    VarianceScaling.name: VarianceScaling,
    Conformal.name: Conformal,
    PriorShift.name: PriorShift,
    PerLabel.name: PerLabel,
}


def restore(description: Json, tensors: Tensors) -> BaseCalibrator:
    """Rebuild a fitted calibrator from what `_base.dump` returned.

    The description has the calibrator's "name" and "settings", its "fitted" attributes, and any
    inner calibrators as "parts". Their tensors have the attribute's name as a prefix.
    """
    calibrator = _from_settings(description)
    fitted: dict[str, Any] = dict(description["fitted"])
    fitted |= {key: tensor for key, tensor in tensors.items() if "." not in key}
    for key, part in description["parts"].items():
        if isinstance(part, list):
            fitted[key] = tuple(
                restore(member, strip_prefix(f"{key}.{index}", tensors))
                for index, member in enumerate(part)
            )
        else:
            fitted[key] = restore(part, strip_prefix(key, tensors))
    # A file may set only fitted attributes, and never a method or a setting.
    vars(calibrator).update({key: value for key, value in fitted.items() if key.endswith("_")})
    return calibrator


def _from_settings(description: Json) -> BaseCalibrator:
    """Build an unfitted calibrator. A setting that is a dict describes an inner calibrator."""
    settings = {
        key: _from_settings(value) if isinstance(value, dict) else value
        for key, value in description["settings"].items()
    }
    return lookup("calibrator", description["name"], _SAVEABLE)(**settings)

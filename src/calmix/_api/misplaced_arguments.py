"""The advice for an argument that one of `audit`, `calibrate` and `monitor` takes, and another not.

The three functions share most of their arguments, so users expect them to share all.
"""

from collections import defaultdict
from dataclasses import fields
from typing import Any

from calmix._api.options import AuditOptions, CalibrateOptions, MonitorOptions

_OPTIONS: dict[str, Any] = {
    "audit": AuditOptions,
    "calibrate": CalibrateOptions,
    "monitor": MonitorOptions,
}
_CALIBRATE_INTERVALS = (
    "A calibrator needs mean= and std=. For the calibrated intervals, pass level= to the "
    "predict_frame of its predictor."
)
_CALIBRATE_DENSE = "For pixels or tokens, use calmix.nn.Calibrated or one of calmix.calibrators."
# Remedies that say more than to leave the argument out.
_REMEDIES = {
    ("calibrate", "low"): _CALIBRATE_INTERVALS,
    ("calibrate", "high"): _CALIBRATE_INTERVALS,
    ("calibrate", "level"): _CALIBRATE_INTERVALS,
    ("calibrate", "ignore_index"): _CALIBRATE_DENSE,
    ("calibrate", "class_dim"): _CALIBRATE_DENSE,
    ("audit", "out"): "Leave it out, and pass a path to the result's to_html.",
    ("monitor", "out"): "Leave it out, and pass a path to the result's to_html.",
    ("monitor", "follow_up"): "The monitor does not allow for censoring, so use an audit.",
    ("monitor", "horizon"): "The monitor does not allow for censoring, so use an audit.",
    ("monitor", "competing"): "The monitor does not allow for censoring, so use an audit.",
    ("monitor", "features"): "The monitor does not search for subgroups, so name them as groups=.",
    ("monitor", "multilabel"): "Monitor one label at a time.",
}


def misplaced_arguments(function: str) -> dict[str, str]:
    """Return an error message for each argument that only the other two functions take."""
    functions_by_argument = defaultdict(list)
    for name, options_class in _OPTIONS.items():
        for field in fields(options_class):
            functions_by_argument[field.name].append(name)

    messages = {}
    for argument, functions in functions_by_argument.items():
        if function in functions:
            continue
        remedy = _REMEDIES.get((function, argument), "Leave it out.")
        messages[argument] = (
            f"calmix.{function} does not take {argument}=, which is an argument of "
            f"{' and '.join(functions)}. {remedy}"
        )
    return messages

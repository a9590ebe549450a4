"""`calmix.audit`, for arrays and for a file of predictions.

Both forms read labelled predictions, pass them to `audit_predictions`, which computes the metrics
and the verdict, and return a `Report`. Its `ReportContext` says where the predictions came from:
the `reading`, which records the columns that were used, and the warnings on the way (`notes`).

A *baseline* is a second model's predictions for the same rows, with which the report compares.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from calmix._api.misplaced_arguments import misplaced_arguments
from calmix._api.options import AuditFileOptions, AuditOptions
from calmix._audit.audit import audit_predictions
from calmix._audit.pairing import about_baseline
from calmix._audit.settings import AuditSettings
from calmix._audit.tolerances import parse_tolerances
from calmix._data.predictions import Predictions, Probabilities
from calmix._io.predictions.build import form_of
from calmix._io.predictions.read import read_arrays, read_baseline, read_file, read_unchecked_arrays
from calmix._io.predictions.roles import ANSWERS
from calmix._utils.arguments import expand_options
from calmix._utils.errors import CalmixError
from calmix._utils.files import file_digests
from calmix._utils.messages import quote
from calmix._utils.notes import collect_warnings
from calmix.report import Report
from calmix.report._context import ReportContext
from calmix.report._options import describe_options
from calmix.report._reading import describe_reading

# These arguments are set to None while the baseline's arrays are read.
_MODEL_ONLY_ARGUMENTS = ("groups", "features", "low", "high", "level", "follow_up", "horizon")


# Callers pass the fields of AuditOptions as arguments.
@expand_options(AuditOptions, refused=misplaced_arguments("audit"))
def audit(options: AuditOptions) -> Report:
    """Check whether a model is calibrated, on data that it was not trained on.

    >>> audit([1] * 100 + [0] * 900, [0.3] * 1000).verdict["findings"][0]["kind"]
    'class_rate'
    """
    settings = AuditSettings(
        bins=options.bins, tolerances=options.tolerances, risk_thresholds=options.thresholds
    )
    with collect_warnings() as notes:
        predictions, reading = read_arrays(options)
        baseline = None if options.baseline is None else _read_baseline_arrays(options)
        result = audit_predictions(predictions, settings, baseline=baseline)
        context = ReportContext(
            reading=describe_reading(reading), notes=notes, options=describe_options(options)
        )
        return Report(result, context)


def _read_baseline_arrays(options: AuditOptions) -> Predictions:
    """Read `baseline` in place of the model's predictions, with the same labels and weights."""
    # The arguments that hold the model's predictions, such as ("probs",) or ("mean", "std").
    argument_names = form_of(vars(options))
    arrays = options.baseline
    # `ANSWERS` names the arguments `correct` and `confidence`. With such input, the baseline may be
    # a single array of confidences, which then shares the model's `correct`.
    is_confidence_alone = argument_names == ANSWERS and not _is_pair_of_arrays(arrays)
    if is_confidence_alone:
        argument_names = ("confidence",)
    if len(argument_names) == 1:
        arrays = [arrays]
    if not isinstance(arrays, tuple | list) or len(arrays) != len(argument_names):
        raise CalmixError(
            "baseline must be a pair of arrays, like the predictions: "
            f"({', '.join(argument_names)})."
        )

    changes: dict[str, Any] = dict.fromkeys(_MODEL_ONLY_ARGUMENTS, None)
    changes.update(zip(argument_names, arrays, strict=True))
    with about_baseline():  # An error then says that it is about the baseline.
        has_follow_up = options.follow_up is not None
        baseline, _ = read_unchecked_arrays(
            replace(options, **changes), has_follow_up=has_follow_up
        )
    return baseline


def _is_pair_of_arrays(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and np.ndim(value[0]) > 0


def audit_file(options: AuditFileOptions) -> Report:
    """Audit the predictions in a file, as the command `audit` does."""
    parse_tolerances(options.tolerances)  # fail before a long file is read
    # The flag --threshold is repeated for each value, so this field is a list.
    settings = AuditSettings(
        bins=options.bins, tolerances=options.tolerances, risk_thresholds=options.threshold
    )
    with collect_warnings() as notes:
        predictions, reading = read_file(options, is_audit=True, level=options.level)
        if isinstance(predictions, Probabilities):
            predictions = replace(predictions, logits=None)  # free memory: an audit needs no logits

        baseline = None
        description = {}
        if options.baseline:
            baseline, baseline_reading = read_baseline(
                options.baseline, options, predictions, reading
            )
            description["Baseline"] = describe_reading(baseline_reading)

        context = ReportContext(
            title=f"Audit of {quote(options.predictions.name)}",
            reading=describe_reading(reading),
            description=description,
            baseline_name=options.baseline.name if options.baseline else "",
            notes=notes,
            unsearched=reading.unused_features,  # columns not searched for miscalibrated subgroups
            options=describe_options(options),
            digests=file_digests(options.predictions, options.baseline),
        )
        return Report(audit_predictions(predictions, settings, baseline=baseline), context)

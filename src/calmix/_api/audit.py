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
from calmix._audit.pairing import pair_baseline
from calmix._audit.settings import AuditSettings
from calmix._audit.tolerances import parse_tolerances
from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import Answers, Predictions, Probabilities, TopLabels
from calmix._io.predictions.baseline import (
    Baseline,
    BaselineSource,
    about_baseline,
    check_has_probabilities,
    read_with_baseline,
)
from calmix._io.predictions.build import form_of
from calmix._io.predictions.columns import check_row_order
from calmix._io.predictions.conventions import SCORE_ROLES
from calmix._io.predictions.positions import KeptPositions
from calmix._io.predictions.read import read_arrays, read_file, read_unchecked_arrays
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import ANSWERS
from calmix._utils.arguments import expand_options
from calmix._utils.arrays import RowError, check_same_order
from calmix._utils.errors import CalmixError
from calmix._utils.files import file_digests
from calmix._utils.messages import option, quote
from calmix._utils.notes import collect_warnings
from calmix._utils.text import UnknownLabel
from calmix.report import Report
from calmix.report._baseline import UNCONFIRMED_ORDER, describe_pairing
from calmix.report._context import ReportContext
from calmix.report._options import describe_options
from calmix.report._reading import describe_positions, describe_reading

# These arguments are set to None while the baseline's arrays are read.
_MODEL_ONLY_ARGUMENTS = ("groups", "features", "low", "high", "level", "follow_up", "horizon")
# Beside the scores, these arguments have a value for each row.
_ARGUMENTS_BY_ROW = ("y", "sample_weight", "clusters", "groups", "features", "follow_up")
# The errors for the command's options that have no argument.
_COMMAND_ONLY_OPTIONS = {
    "id": "calmix.audit does not take id=. Put the baseline's rows in the model's order first, as "
    "pandas.merge does.",
    "fail_if_worse": "calmix.audit does not take fail_if_worse=. Test whether the report's "
    "verdict['baseline'] is 'worse'.",
}


# Callers pass the fields of AuditOptions as arguments.
@expand_options(AuditOptions, refused=misplaced_arguments("audit") | _COMMAND_ONLY_OPTIONS)
def audit(options: AuditOptions) -> Report:
    """Check whether a model is calibrated, on data that it was not trained on.

    >>> audit([1] * 100 + [0] * 900, [0.3] * 1000).verdict["findings"][0]["kind"]
    'class_rate'
    """
    settings = AuditSettings(
        bins=options.bins, tolerances=options.tolerances, risk_thresholds=options.thresholds
    )
    with collect_warnings() as notes:
        kept = _kept_positions(options)
        flat = options if kept is None else _flatten(options, kept)
        predictions, reading = read_arrays(flat) if kept is None else _read_positions(flat, kept)
        baseline = _read_baseline_arrays(flat, predictions)
        result = audit_predictions(predictions, settings, baseline=baseline)
        context = ReportContext(
            reading=describe_reading(reading),
            description={} if kept is None else describe_positions(kept),
            notes=notes,
            options=describe_options(options),
        )
        return Report(result, context)


def _kept_positions(options: AuditOptions) -> KeptPositions | None:
    """Return the positions to audit, if the arrays are dense or some labels are to be ignored."""
    has_scores = any(getattr(options, role) is not None for role in SCORE_ROLES)
    if not has_scores or options.multilabel:
        if (options.ignore_index, options.class_dim) != (IGNORE_INDEX, 1):
            raise CalmixError(
                "ignore_index and class_dim apply only to class ids with probs, logits or "
                "logprobs, and not to a multi-label task. Leave them out."
            )
        return None
    is_default_a_class = options.classes is not None and IGNORE_INDEX in list(options.classes)
    if options.y is None or (is_default_a_class and options.ignore_index == IGNORE_INDEX):
        return None
    [score_role] = form_of(vars(options))
    scores = getattr(options, score_role)
    return KeptPositions.find(options.y, scores, options.ignore_index, options.class_dim)


def _flatten(options: AuditOptions, kept: KeptPositions) -> AuditOptions:
    """Return the arguments with one row for each kept position."""
    check_row_order(options)  # The pandas indexes are lost below.
    [score_role] = form_of(vars(options))
    changes = {score_role: kept.scores(getattr(options, score_role), score_role)}
    for name in _ARGUMENTS_BY_ROW:
        changes[name] = kept.select(getattr(options, name), name)
    for name in ("baseline", "baseline_probs"):
        if getattr(options, name) is not None:
            with about_baseline():
                changes[name] = kept.scores(getattr(options, name), name)
    if kept.is_dense and options.clusters is None:
        changes["clusters"] = kept.examples
    return replace(options, **changes)


def _read_positions(flat: AuditOptions, kept: KeptPositions) -> tuple[Predictions, Reading]:
    """Read the flattened arguments, and number each row as in the caller's flattened labels."""
    row_numbers = np.flatnonzero(kept.mask)
    try:
        predictions, reading = read_arrays(flat, is_dense=kept.is_dense)
    except RowError as error:
        index = np.unravel_index(row_numbers[error.row], kept.labels.shape)
        error.place = f"position {tuple(map(int, index))}" if kept.is_dense else f"row {index[0]}"
        if isinstance(error, UnknownLabel) and kept.is_dense:
            raise CalmixError(
                f"{error.problem_sentence()} If it marks the positions without a label, pass it as "
                "ignore_index=."
            ) from None
        raise
    return replace(predictions, row=row_numbers), reading


def _read_baseline_arrays(options: AuditOptions, model: Predictions) -> Predictions | None:
    """Read any baseline in place of the model's predictions, with the same labels and weights."""
    if options.baseline is None and options.baseline_probs is None:
        return None
    changes: dict[str, Any] = dict.fromkeys(_MODEL_ONLY_ARGUMENTS, None)
    if options.baseline_probs is None:
        changes |= _baseline_arguments(options)
    elif options.baseline is None:
        check_has_probabilities(model)
        changes |= dict.fromkeys(SCORE_ROLES, None) | {"probs": options.baseline_probs}
    else:
        raise CalmixError("baseline= and baseline_probs= both give the baseline. Pass only one.")
    with about_baseline():  # An error then says that it is about the baseline.
        has_follow_up = options.follow_up is not None
        baseline, _ = read_unchecked_arrays(
            replace(options, **changes), has_follow_up=has_follow_up
        )
    return pair_baseline(baseline, model)


def _baseline_arguments(options: AuditOptions) -> dict[str, Any]:
    """Return the arrays in `baseline`, under the names of the model's arguments."""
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
    arguments = dict(zip(argument_names, arrays, strict=True))
    for name, array in arguments.items():
        check_same_order(**{name: getattr(options, name), f"the baseline's {name}": array})
    return arguments


def _is_pair_of_arrays(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and np.ndim(value[0]) > 0


def audit_file(options: AuditFileOptions, *, with_details: bool = True) -> Report:
    """Audit the predictions in a file, as the command `audit` does.

    Without `with_details`, the report has only what a terminal shows, and not all of its JSON.
    """
    parse_tolerances(options.tolerances)  # fail before a long file is read
    # The flag --threshold is repeated for each value, so this field is a list.
    settings = AuditSettings(
        bins=options.bins,
        tolerances=options.tolerances,
        risk_thresholds=options.threshold,
        with_details=with_details,
    )
    source = _baseline_source(options)
    with collect_warnings() as notes:
        context = ReportContext(title=f"Audit of {quote(options.predictions.name)}", notes=notes)
        paired = None
        if source is None:
            predictions, reading = read_file(options, is_audit=True, level=options.level)
        else:
            predictions, reading, baseline = read_with_baseline(options, source, options.level)
            paired = pair_baseline(baseline.predictions, predictions)
            context = _with_baseline(context, source, baseline)
        if isinstance(predictions, Probabilities):
            predictions = replace(predictions, logits=None)  # free memory: an audit needs no logits
        if options.fail_if_worse:
            _check_has_nll(predictions)
        settings = replace(settings, may_be_training_rows=not reading.is_from_run)

        context = replace(
            context,
            reading=describe_reading(reading),
            unsearched=reading.unused_features,  # columns not searched for miscalibrated subgroups
            options=describe_options(options),
            digests=file_digests(options.predictions, options.baseline) if with_details else {},
        )
        return Report(audit_predictions(predictions, settings, baseline=paired), context)


def _baseline_source(options: AuditFileOptions) -> BaselineSource | None:
    """Return where the baseline is, or None if there is none and no option needs one."""
    if options.id and not options.baseline:
        raise CalmixError(
            f"{option('id')} pairs the rows with those of another file. Name that file with "
            f"{option('baseline')}, or leave {option('id')} out."
        )
    if options.baseline or options.baseline_probs:
        return BaselineSource(path=options.baseline, probs=options.baseline_probs, ids=options.id)
    if options.fail_if_worse:
        raise CalmixError(
            f"{option('fail_if_worse')} needs another model to compare with. Name its file with "
            f"{option('baseline')}, or its columns with {option('baseline_probs')}."
        )
    return None


def _check_has_nll(predictions: Predictions) -> None:
    """Raise an error if there is only a top label's confidence, which defines no NLL."""
    if isinstance(predictions, TopLabels) and not isinstance(predictions, Probabilities):
        raise CalmixError(
            f"{option('fail_if_worse')} compares the NLL, which needs a score for every class, and "
            f"these rows have {predictions.title}. Leave it out, and read the comparison of the "
            "accuracy in the verdict."
        )


def _with_baseline(
    context: ReportContext, source: BaselineSource, baseline: Baseline
) -> ReportContext:
    """Record how the baseline was read, and how the rows of a second file were paired."""
    description = {"Baseline": describe_reading(baseline.reading)}
    caveat = ""
    if source.path:
        # Each model has its own grades, so those of `Answers` say nothing about the order.
        rows = baseline.predictions
        has_labels = not isinstance(rows, Answers) and bool(rows.is_labelled().any())
        description["Paired"] = describe_pairing(source.ids, baseline.agreeing_ids, has_labels)
        if not (source.ids or baseline.agreeing_ids or has_labels):
            caveat = UNCONFIRMED_ORDER
    return replace(context, description=description, baseline_name=source.name, caveat=caveat)

"""Whether a multi-class model's confidence, the probability of its top label, is calibrated.

To call a model calibrated, an audit must rule out an error in every class's probability. With many
classes that takes very many rows. But many uses need only the confidence, and far fewer rows settle
that. So the verdict reports it separately, from the same tests applied to that one curve.
"""

from dataclasses import dataclass

import numpy as np

from calmix._audit.findings import Evidence
from calmix._audit.sample_size import rows_needed
from calmix._audit.search.class_curves import ClassCurves
from calmix._audit.search.precision import tolerance_in_standard_errors


@dataclass(frozen=True)
class TopLabelResult:
    """The result for a confidence in which no error was found.

    Attributes:
        is_calibrated: Whether an error beyond the tolerances is ruled out too.
        rows_needed: If it is not, about how many rows would rule it out, if any number would.
    """

    is_calibrated: bool
    rows_needed: int | None = None


def judge_top_label(curves: ClassCurves, evidence: Evidence, n_rows: int) -> TopLabelResult | None:
    """Judge the confidence alone.

    The result is None if the verdict says it all: there is only the confidence's curve, or a binary
    model's, or the confidence has an error.
    """
    has_error = any(finding.class_name is None for finding in evidence.findings)
    if curves.is_binary or len(curves.curves) == 1 or has_error:
        return None
    # The evidence keeps only the worst quintile of all curves, so this curve's are read again.
    [scan] = curves.overall.scans
    subsets = [curves.overall.whole_curves]
    subsets += [grouped.whole_curves for grouped in curves.by_group_column.values()]
    subsets += [quintiles for _, quintiles in curves.quintile_partitions(scan)]
    subsets = [stats[:, curves.confidence_index] for stats in subsets]

    is_too_wide = any(stats.max_error_in_tolerances().max() > 1 for stats in subsets)
    if is_too_wide:
        precision = np.concatenate([tolerance_in_standard_errors(stats) for stats in subsets])
        return TopLabelResult(is_calibrated=False, rows_needed=rows_needed(precision, n_rows))
    # The ECE, a narrow range or missing labels may still leave the confidence in doubt.
    is_in_doubt = any(
        question.class_name is None or question.missing_fraction
        for question in evidence.open_questions
    )
    return TopLabelResult(is_calibrated=not is_in_doubt)

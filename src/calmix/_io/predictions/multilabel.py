"""Build `MultiLabel` predictions, in which any number of labels may apply to a row.

The scores (probabilities, logits or log-probabilities) and the targets both have a column for each
label. If both have column names, they are matched by name, as p_cat is with label_cat.
`build_predictions` calls this module if the user gave the option `multilabel`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from calmix._data.predictions import MultiLabel
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.conventions import LABEL_PREFIX
from calmix._io.predictions.logprobs import event_probabilities
from calmix._io.predictions.roles import GAUSSIANS, TOP_LABELS, Expected
from calmix._io.predictions.score_kind import check_log_odds, check_score_kind
from calmix._utils.arrays import ArrayLike, as_frame
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all
from calmix._utils.scores import as_multilabel_scores, as_multilabel_targets, class_of_column
from calmix._utils.text import column_order, numbered_classes

# The most labels that a row may have. docs/files.md states this limit.
MAX_LABELS = 2000
# The options that are for one class in each row, or for a regression.
_NOT_WITH_MULTILABEL = ("positive", "level", *TOP_LABELS, "correct", *GAUSSIANS, "low", "high")


def check_multilabel_options(values: Mapping[str, object]) -> None:
    """Raise an error if an option is set that has no meaning with several labels in a row."""
    for name in _NOT_WITH_MULTILABEL:
        if values.get(name) is not None:
            raise CalmixError(
                f"{option(name)} does not go with {option('multilabel', True)}. Leave it out."
            )


def build_multilabel(columns: PredictionColumns, expected: Expected) -> MultiLabel:
    """Return a probability for each label, with the targets in the same order.

    Args:
        columns: The unchecked scores, and the targets as `label`.
        expected: The labels that a saved calibrator or earlier rows have fixed, if any.
    """
    from scipy.special import expit  # slow to import

    scores = columns.scores
    assert scores is not None
    if scores.role == "logprobs":
        values = as_multilabel_scores(event_probabilities(scores.values), "probs")
    else:
        # The labels are independent, so the scores are checked as one long binary column.
        check_score_kind(replace(scores, values=scores.values.reshape(-1)), expected)
        values = as_multilabel_scores(scores.values, scores.role)
    count = values.shape[1]
    if count > MAX_LABELS:
        raise CalmixError(
            f"There are {count:,} labels, and the limit is {MAX_LABELS:,}. Split the labels up."
        )

    # The labels are named by the first of these that has names: the columns of scores, the user's
    # argument `classes`, and the columns of targets. Unnamed targets are in the scores' order.
    listed = columns.listed_classes()
    target_names = _target_names(columns.label)
    names = _label_names(scores.columns, count, fallback=listed or target_names)

    y = None
    if columns.label is not None:
        y = as_multilabel_targets(columns.label, values.shape)
        target_order = column_order(wanted=names, named=target_names or names, what="labels")
        y = y[:, target_order]
    if scores.role == "logits":
        # Earlier rows, such as a saved calibrator's, have already settled the kind of scores.
        if y is not None and not expected.classes:
            is_labelled = y >= 0  # A missing target is -1.
            check_log_odds(replace(scores, values=values), is_event=y == 1, is_labelled=is_labelled)
        probs = expit(values.astype(float))
        predictions = MultiLabel(y=y, classes=names, probs=probs, logits=values)
    else:
        predictions = MultiLabel(y=y, classes=names, probs=values)
    return predictions.aligned(listed or names)  # This puts the labels in the listed order.


def _label_names(score_columns: Sequence[str], count: int, fallback: list[str]) -> list[str]:
    """Return the labels that the scores' columns name, or else the fallback, or else 0, 1, ..."""
    names = [class_of_column(column) for column in score_columns]
    numbers = numbered_classes(count)
    if not names or names == numbers:  # A data frame made from an array has the columns 0, 1, ...
        names = fallback or numbers
    if len(names) != count or len(set(names)) != count:
        raise CalmixError(
            f"The {count} labels need {count} different names, not {quote_all(names)}."
        )
    return names


def _target_names(targets: ArrayLike) -> list[str]:
    """Return a data frame's column names without the prefix "label_", or [] for an array."""
    columns = getattr(as_frame(targets), "columns", ())
    return [re.sub(f"(?i)^{LABEL_PREFIX}", "", str(column)) for column in columns]

"""The line of a report that says which column was read as what.

calmix can infer what the columns of a predictions file hold, so the report shows its choices for
the user to check. A `Reading` maps each role (what a column is used as, such as the label or the
weight) to its columns. The score roles are those that hold a classifier's outputs.
"""

from collections.abc import Sequence

from calmix._io.predictions.columns import ARGUMENT_NAMES
from calmix._io.predictions.conventions import SCORE_ROLES
from calmix._io.predictions.positions import KeptPositions
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import MEANINGS, PLURAL_MEANINGS
from calmix._utils.messages import plural, quote, quote_all

# A longer list of columns or classes is shortened to its first three and its last.
_MAX_LISTED = 6


def describe_reading(reading: Reading) -> str:
    """Return a text such as "'Late' as the label; 'P_Late1' as the probability of '1'"."""
    roles = [role for role in MEANINGS if role in reading.columns]
    return "; ".join(_describe_role(reading, role) for role in roles)


def describe_positions(kept: KeptPositions) -> dict[str, str]:
    """Say, by heading, how dense labels became rows, and how many labels were ignored."""
    description = {}
    if kept.is_dense:
        description["Rows"] = (
            f"Each is a pixel or a token of one of {plural(len(kept.labels), 'example')}. They are "
            f"numbered through the labels, of shape {kept.labels.shape}, last axis first."
        )
    n_ignored = int((~kept.mask).sum())
    if n_ignored:
        description["Ignored"] = f"{plural(n_ignored, 'label')} equal to {kept.ignore_index}"
    return description


def _describe_role(reading: Reading, role: str) -> str:
    columns = reading.columns[role]
    # An array has no column name, so it goes by the name of the argument that it was passed as.
    subject = _list_names(columns) if columns else ARGUMENT_NAMES.get(role, role)
    if role not in SCORE_ROLES:
        return f"{subject} as {MEANINGS[role]}"
    if reading.single_score_class is not None:  # one column of scores for two classes
        return f"{subject} as {MEANINGS[role]} of {quote(reading.single_score_class)}"
    return f"{subject} as {PLURAL_MEANINGS[role]} of {_list_names(reading.classes)}"


def _list_names(names: Sequence[str]) -> str:
    if len(names) <= _MAX_LISTED:
        return quote_all(names)
    return f"{quote_all(names[:3])}, … {quote(names[-1])} ({len(names):,} in all)"

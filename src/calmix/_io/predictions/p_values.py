"""Tell a column of p-values from the probability of a class.

calmix reads a column p_<class> as that class's probability, so `p_value` would be the probability
of a class "value". It almost never is, and auditing it would give a meaningless verdict. So the
search for a file's probabilities skips the columns that are found here.
"""

from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.conventions import CALMIX, LABEL_PREFIX, P_VALUE_NAMES, class_in
from calmix._io.predictions.header import MAX_SUM_ERROR, Header


def find_p_value_columns(header: Header) -> list[str]:
    """Return the columns such as p_value and p_adj, unless the data show that they name a class."""
    p_columns = [  # those named p_<class>, which is calmix's own convention
        column
        for column in header.columns_for("probs")
        if header.recognised[column].convention is CALMIX
    ]
    suspects = [column for column in p_columns if column.lower() in P_VALUE_NAMES]
    class_columns = [column for column in p_columns if column not in suspects]
    if suspects and class_columns:
        # If the rows sum to 1 only with p_value included, then "value" is really a class.
        error_without_suspects = header.sum_error(class_columns)
        if header.sum_error(p_columns) < min(MAX_SUM_ERROR, error_without_suspects):
            return []
    return [column for column in suspects if not _names_known_class(header, column)]


def _names_known_class(header: Header, column: str) -> bool:
    """Return whether "value", say, is among the labels, or has a multi-label column label_value."""
    labels = header.likely_classes
    is_among_labels = count_matches(labels, classes_in([column], labels)) > 0
    return is_among_labels or bool(header.source.find(LABEL_PREFIX + class_in(column)))

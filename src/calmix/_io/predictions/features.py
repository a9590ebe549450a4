"""Decide which columns in a file of predictions are features, such as age or income.

An audit searches the features for *segments*: subsets of the rows in which the model is
miscalibrated. A feature must have been known before the outcome, and only the user can say that.
So the features are the columns that the user names. The option `all_features` adds every unused
column, except those that are named like labels or like a model's output.

`resolve_roles` calls `find_features` last, when all other columns have their roles.
"""

from collections.abc import Sequence

from calmix._io.options import SubgroupOptions
from calmix._io.predictions.conventions import LABEL_PREFIX, is_usual_label_name
from calmix._io.predictions.header import Header
from calmix._io.predictions.roles import FeatureColumns, Roles
from calmix._io.predictions.sources import Source
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.options import as_strings

# The columns that the commands `train` and `predict` write beside the predictions.
_WRITTEN_BY_CALMIX = frozenset(
    {"line", "row", "file", "correct", "horizon"}
    | {"low", "high", "level", "outlier", "outlier_score"}
    | {"abstain", "set", "set_size", "decision"}
)
# To save time on a wide file, unused columns beyond this many are listed without being examined.
_MAX_EXAMINED_COLUMNS = 100


def find_features(header: Header, roles: Roles, options: SubgroupOptions) -> FeatureColumns:
    """Return the features, and the unused columns that could have been features.

    Args:
        header: All the columns of the file, with what their names suggest.
        roles: The columns that are already used, as labels, predictions or weights for example.
        options: The user's options about features.
    """
    source = header.source
    used = roles.used
    named = [source.resolve(name, "feature column") for name in as_strings(options.features)]
    for name in named:  # Of the used columns, only a weight or a cluster may also be a feature.
        if name in used and name not in (roles.weight, roles.cluster):
            raise CalmixError(
                f"Column {quote(name)} is the truth or a prediction. "
                f"Take it out of {option('features')}."
            )

    # An .npz file may hold arrays of any shape, but a feature needs one value for each row.
    unused = [
        name
        for name in sorted(set(header.free).difference(used))
        if source.has_value_per_row(name, reference=used[0])
    ]
    outputs = [name for name in unused if _is_label_or_output(header, roles, name)]
    others = sorted(set(unused).difference(outputs))
    if not named and not others:
        if options.all_features:
            return FeatureColumns(outputs=outputs, none_available=True)
        return FeatureColumns()

    categorical = [source.resolve(name) for name in options.categorical]
    if options.all_features:
        return FeatureColumns(chosen=[*named, *others], categorical=categorical, outputs=outputs)
    unused_features = _possible_features(source, others)
    return FeatureColumns(chosen=named, categorical=categorical, unused_features=unused_features)


def _is_label_or_output(header: Header, roles: Roles, column: str) -> bool:
    """Return whether an unused column is named like a label, or like a model's output."""
    # A name such as "level" is common in users' data too, so the rest of the file must agree.
    if column.lower() in _WRITTEN_BY_CALMIX and _resembles_calmix_output(header.source, roles):
        return True
    if header.expected.is_multilabel and column.lower().startswith(LABEL_PREFIX):
        return True
    return _has_conventional_name(header, column)


def _resembles_calmix_output(source: Source, roles: Roles) -> bool:
    """Return whether the file has a confidence, a std or intervals, under calmix's names."""
    has_intervals = roles.is_regression and source.find("low") and source.find("high")
    return bool(source.find("confidence") or source.find("std") or has_intervals)


def _has_conventional_name(header: Header, column: str) -> bool:
    """Return whether a known tool gives this name to labels or predictions, as with y_pred."""
    meaning = header.recognised.get(column)
    if meaning is None:
        return False
    if meaning.role in ("probs", "confidence"):
        # The values must agree: p_income is named like a probability, but may hold 52000.
        return header.holds_fractions(column)
    return is_usual_label_name(column) or column in header.columns_for(meaning.role)


def _possible_features(source: Source, columns: Sequence[str]) -> list[str]:
    """Leave out the columns that could not make a segment, such as ids and constants."""
    if not columns:
        return []
    from calmix._io.tables.covariates import could_be_feature  # it imports pyarrow, which is slow

    sample = source.sample.feature_table(columns)
    examined = columns[:_MAX_EXAMINED_COLUMNS]
    possible = [name for name in examined if could_be_feature(sample, name)]
    return [*possible, *columns[_MAX_EXAMINED_COLUMNS:]]

"""What training does about a numeric feature that behaves like a repeated id.

The search, in `_io/checks/numeric_ids.py`, must know which rows are duplicates. So it runs after
the table has been read, unlike the search for other ids in `inputs/repeated_ids.py`.
"""

from dataclasses import replace

from calmix._data.covariates import ColumnKind
from calmix._io.checks.numeric_ids import find_numeric_id
from calmix._training.inputs.base import LoadedData
from calmix._training.inputs.repeated_ids import ask_about_id
from calmix._training.inputs.tables.features import FeatureColumns
from calmix._utils.arrays import Array
from calmix._utils.notes import warn


def check_numeric_ids(loaded: LoadedData, duplicates: Array | None) -> LoadedData:
    """Raise an error if a numeric feature behaves like an id. For an estimator, cluster by it.

    Args:
        loaded: The rows, which are returned with any new clusters.
        duplicates: An id for each training row, which it shares with its duplicates, or None.
    """
    dataset = loaded.given_sets["train"]
    columns = dataset.features.raw_data
    if dataset.cluster is not None or not isinstance(columns, FeatureColumns):
        return loaded
    request = loaded.request
    table = columns.table
    exempt = {
        table.find(name) for name in (*request.policy.allow_leak, request.options.time) if name
    }
    numbers = (
        (name, table.parse(name)[0][dataset.features.indices])
        for name, column_type in columns.column_types.items()
        if column_type.kind == ColumnKind.NUMBER and name not in exempt
    )
    column = find_numeric_id(numbers, dataset.y, duplicates)
    if column is None:
        return loaded
    if not request.policy.is_estimator:
        raise ask_about_id(column, may_be_quantity=True)
    warn(f"{column.describe()} Rows with the same value stay in the same fold.")
    clustered = replace(dataset, cluster=column.cluster)
    return replace(loaded, given_sets={**loaded.given_sets, "train": clustered})

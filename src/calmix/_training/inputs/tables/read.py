"""Reading the training table, and any separate test table, before the rows are split.

Every column is a feature unless it has another role, such as the target or the sample weight, or
the user dropped it. The cells stay as they are: `prepare.py` encodes them after the split, so that
the encodings are fitted on the training rows alone.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from calmix._data.dataset import Dataset, RowSelection
from calmix._io.columns.placeholder_ids import find_placeholder_rows
from calmix._io.tables.memory import category_columns
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._models.ensemble import MEMBERS
from calmix._models.tasks.base import Task
from calmix._training.data_options import DataOptions
from calmix._training.inputs.base import LoadedData
from calmix._training.inputs.read_dataset import read_dataset
from calmix._training.inputs.repeated_ids import check_repeated_ids
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.features import FeatureColumns, feature_columns_of
from calmix._training.inputs.tables.row_hashes import RowHasher
from calmix._training.inputs.tables.row_points import rows_to_points
from calmix._training.inputs.tables.texts import TextColumns
from calmix._training.split import check_enough_rows
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote, quote_all


def read_tables(request: TrainingRequest, table: Table) -> LoadedData:
    """Choose the task and the feature columns, and read the targets of each table."""
    options = request.options
    _refuse_image_options(request, table)
    _refuse_optimizer_options(request, table)
    check_enough_rows(len(table), table.source)
    task = request.choose_task_from(table)
    train_columns = _choose_feature_columns(table, task.target, options)
    ids = check_repeated_ids(
        request,
        table,
        task.read(table, task.target),
        candidates=[
            name for name in table.columns if name not in (task.target, *train_columns.text_names)
        ],
        features=train_columns.names,
        categories=train_columns.category_names,
    )
    train_columns = train_columns.without_ids([column.name for column in ids])
    id_column = ids[0].name if ids else None

    columns_by_set = {"train": train_columns}
    if options.test is not None:
        test_table = _read_test_table(request, task, train_columns)
        _check_shared_clusters(options.split_by or id_column, table, test_table)
        columns_by_set["test"] = replace(train_columns, table=test_table)

    # Until they are encoded, a dataset's features are a selection of the rows of `raw_data`.
    given_sets = {}
    for set_name, columns in columns_by_set.items():
        given_sets[set_name] = read_dataset(
            columns.table,
            task,
            options,
            set_name,
            raw_data=columns,
            id_column=id_column,
            line=columns.table.positions,
        )
    return replace(as_loaded_data(request, task, given_sets), locate=_locate)


def as_loaded_data(
    request: TrainingRequest, task: Task, given_sets: dict[str, Dataset]
) -> LoadedData:
    """Bundle the rows with their task, and with the functions that compare them for duplicates.

    Rows are compared by the feature columns that all the tables have.
    """
    columns = feature_columns_of(given_sets["train"].features)
    tables = [feature_columns_of(dataset.features).table for dataset in given_sets.values()]
    shared_names = [name for name in columns.names if all(table.find(name) for table in tables)]
    hasher = RowHasher(columns, sorted(shared_names))
    return LoadedData(
        request=request,
        task=task,
        given_sets=given_sets,
        hash_columns=hasher.hash_columns,
        hash_columns_loosely=partial(hasher.hash_columns, loose_text=True),
        to_points=partial(rows_to_points, hasher),  # for near-duplicates
        uses_frozen_model=columns.texts is not None,  # A pretrained model embeds the texts.
        code_columns=columns.code_columns,  # numbers that are read as categories, such as zip
    )


def _refuse_image_options(request: TrainingRequest, table: Table) -> None:
    """Raise an error if an option shows that the user meant to train on images."""
    refused = []
    if request.resumes:
        refused.append(option("resume"))
    if request.layout.size > 1:  # Several processes would train together.
        refused.append(option("devices"))
    refused += request.image_options
    if not refused:
        return
    message = (
        f"{refused[0]} is for images, and {table.source} was read as a table: none of its columns "
        "names images that exist. Paths are taken from the table's folder."
    )
    if refused[0] == option("model"):
        message += f" A table's models are {quote_all(['auto', *MEMBERS])}."
    if refused[0] == option("freeze", request.options.freeze):
        message += f" It also applies to a column of text, which {option('text')} names."
    raise CalmixError(message)


def _refuse_optimizer_options(request: TrainingRequest, table: Table) -> None:
    """Raise an error for a learning rate or a batch size, unless an encoder is fine-tuned."""
    if not request.optimizer_options:
        return
    if request.options.text and request.options.freeze:
        raise CalmixError(
            f"{request.optimizer_options[0]} is for fine-tuning, and {option('freeze', True)} "
            "keeps the text encoder as it is. Leave one of them out."
        )
    if not request.options.text:
        raise CalmixError(
            f"{request.optimizer_options[0]} is for a network that is fine-tuned, or trained on "
            f"images. {table.source} was read as a table, whose models each choose their own. "
            "Leave it out."
        )


def _choose_feature_columns(table: Table, target: str, options: DataOptions) -> FeatureColumns:
    """Take every column that has no other role, and that the user did not drop."""
    # Map each column that has another role to the reason that the report gives for not using it.
    left_out = {name: "a data frame's index" for name in table.index if name != target}
    if options.split_by:
        left_out[table.resolve(options.split_by)] = "it divides the rows"
    if options.weight:
        left_out[table.resolve(options.weight)] = "it weighs the rows"
    unused = {target, *map(table.resolve, options.drop), *left_out}
    names = [table.resolve(name) for name in table.columns if name not in unused]
    return FeatureColumns(
        table=table,
        names=names,
        categorical={table.resolve(name) for name in options.categorical},  # named by the user
        left_out=left_out,
        texts=TextColumns.from_options(table, names, options),
        # These have the categorical dtype in a data frame.
        typed_categorical={table.find(name) or name for name in category_columns(options.data)},
    )


def _read_test_table(request: TrainingRequest, task: Task, columns: FeatureColumns) -> Table:
    """Read and check the separate test table, whose numbers are read as in the training table."""
    test = read_table(request.options.test, request.options)
    test = request.drop_totals(test)  # A spreadsheet may end in a row "Total".
    # A column's `style` is how it writes numbers, such as whether the comma in "1,234" is a decimal
    # mark. Categories have none, even if their values are digits, as postcodes are.
    quantity_names = [
        name
        for name, column_type in columns.column_types.items()
        if not (column_type.is_code or name in columns.categorical)
    ]
    is_regression = not task.classes
    if is_regression:
        quantity_names.append(task.target)
    styles = {test.find(name) or name: columns.table.style(name) for name in quantity_names}
    test = replace(test, styles=styles)
    request.check_missing_value_markers(test, task)
    return test


def _check_shared_clusters(name: str | None, train: Table, test: Table) -> None:
    """Raise an error if a cluster, such as one patient, has rows in both tables."""
    if not (name and test.find(name)):
        return
    n_shared = len(_real_ids(train, name) & _real_ids(test, name))
    if n_shared:
        observation = (
            f"The training and test rows share {plural(n_shared, 'value')} of {quote(name)}."
        )
        advice = (
            "If those are the same clusters, the results would be too optimistic, so put each "
            "cluster in only one of the tables. If they are not, give them different names."
        )
        raise CalmixError(f"{observation} {advice}")


def _real_ids(table: Table, name: str) -> set[str]:
    """Return a column's distinct values, without placeholders such as "unknown"."""
    column = table.resolve(name)
    codes, levels = table.text(column)
    is_filled = codes >= 0
    is_real = is_filled & ~find_placeholder_rows(table, column, codes, is_filled)
    return {levels[code] for code in np.unique(codes[is_real])}


def _locate(selection: RowSelection) -> list[str]:
    """Say where each of these rows is in its table, as in "line 7", for a message."""
    table = feature_columns_of(selection).table
    return [f"{table.unit} {number}" for number in table.positions[selection.indices]]

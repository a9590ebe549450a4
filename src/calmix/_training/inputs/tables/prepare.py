"""Encoding one split of a table as numeric matrices, and setting up the training on them.

Each column of the table becomes one or more columns of the matrix, which are called features. For
example, a column of three colours becomes three one-hot features. The `Schema` holds these
encodings, which are fitted on the training rows alone.

Encoding takes two steps. `schema.read` parses the cells of a whole table once, and `schema.encode`
then builds the matrix for the rows of each set.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.covariates import Covariates
from calmix._data.dataset import Dataset, Datasets
from calmix._io.checks.leaks import MAX_LEAK_ROWS, check_leaks
from calmix._io.checks.policy import CheckPolicy
from calmix._io.tables.table import Table
from calmix._models.tables.columns import Category, Number, Text
from calmix._models.tables.encoder import TableEncoder
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._models.tables.subgroup_columns import to_covariates
from calmix._models.tables.texts import embed_texts
from calmix._training.data_options import DataOptions
from calmix._training.inputs.base import LoadedData, PreparedSplit
from calmix._training.inputs.tables.encodings import fit_schema, number_styles
from calmix._training.inputs.tables.features import FeatureColumns, feature_columns_of
from calmix._training.inputs.tables.fine_tuning import freeze_or_fine_tune
from calmix._training.inputs.tables.fitting import TrainingRows
from calmix._training.inputs.tables.profile import fit_profile
from calmix._training.inputs.tables.target_encoding import cross_fit_target_encodings
from calmix._training.inputs.tables.texts import TextColumns
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# Whether a feature has more than two values is judged from this many rows, to save time.
_ROWS_CHECKED_FOR_BINARY = 2000


def prepare_table(loaded: LoadedData, sets: Datasets) -> PreparedSplit:
    """Fit the encodings on the training rows, encode every set, and check for label leakage.

    The `features` of `sets` are selections of raw rows. In the result, they are matrices.
    """
    request = loaded.request
    task = loaded.task
    columns = feature_columns_of(sets.train.features)
    table = columns.table

    # A category with many levels is encoded by the mean of these targets in each level.
    targets_to_average = _standardise(task.target_matrix(sets.train.y))
    training = TrainingRows(sets.train.position, targets_to_average, sets.train.cluster)
    # With na="", the user says that a value such as -999 is real, and does not mean missing.
    detect_markers = "" not in request.options.na
    schema = fit_schema(columns, training, detect_markers=detect_markers)
    # Only an estimator has no test set, and its target is not a column of the table.
    has_numeric_target_column = not task.classes and sets.test is not None
    if has_numeric_target_column:
        # New rows may come with a target. Save its number format, so that it is read as here.
        schema = replace(schema, styles=schema.styles | number_styles(table, [task.target]))

    with suppress_warnings():  # Other rows may have categories or empty cells that training lacks.
        parsed = schema.read(table)
    train = _encode(schema, parsed, sets.train)
    # Overwrite the rows' target encodings with out-of-fold ones, so that none sees its own target.
    cross_fit_target_encodings(schema, train.features, table, training, sets.folds)
    validation = _encode(schema, parsed, sets.validation) if sets.validation else None
    test, covariates = _encode_test_set(schema, table, parsed, sets.test)
    _check_leaks(schema, table, parsed, train, request.policy)

    encoded_sets = Datasets(train, sets.folds, validation, test=None)
    learner = _build_learner(loaded, encoded_sets, schema, columns.texts)
    encoder = _build_encoder(schema, columns, parsed, training.positions, request.options)
    if columns.texts is None:
        return PreparedSplit(encoder, learner, test, covariates=covariates)
    text_learner, details = freeze_or_fine_tune(request, columns.texts, encoder, learner)
    return PreparedSplit(encoder, text_learner, test, covariates=covariates, details=details)


def _encode_test_set(
    schema: Schema, training_table: Table, parsed: ColumnValues, test: Dataset | None
) -> tuple[Dataset | None, Covariates | None]:
    """Return the encoded test rows, and their columns, which the audit searches for subgroups."""
    if not test:
        return None, None
    test_table = feature_columns_of(test.features).table
    if test_table is not training_table:
        # An ambiguous number such as 1,234 must be read as it was in the training table.
        test_table = schema.with_styles(test_table)
        parsed = schema.read(test_table)
    return _encode(schema, parsed, test), to_covariates(schema, parsed)[test.position]


def _check_leaks(
    schema: Schema, table: Table, parsed: ColumnValues, train: Dataset, policy: CheckPolicy
) -> None:
    """Check the columns that the model uses against the targets of some training rows."""
    for name in policy.allow_leak:
        table.resolve(name)  # This raises an error if the name is misspelled.
    sample = train[:MAX_LEAK_ROWS]  # The rows are in random order.
    columns = {
        column.name: numbers[sample.position]
        for column, numbers in zip(schema.of_kind(Number), parsed.numbers, strict=True)
    }
    for column in schema.columns:
        if isinstance(column, Category | Text):
            columns[column.name] = table.codes(column.name)[sample.position]
    check_leaks(columns, sample.y, policy)


def _standardise(targets: Array) -> Array:
    return (targets - targets.mean(axis=0)) / targets.std(axis=0).clip(1e-12)


def _encode(schema: Schema, parsed: ColumnValues, rows: Dataset) -> Dataset:
    """Return the rows with a numeric matrix as their `features`, in place of the raw table."""
    return replace(rows, features=schema.encode(parsed, rows.position))


def _build_learner(
    loaded: LoadedData, encoded_sets: Datasets, schema: Schema, texts: TextColumns | None
) -> "VectorLearner":
    """Build the object that will train the model. With text, it trains networks only."""
    # This imports torch, which is slow, so it waits until the input has passed its checks.
    from calmix._training.learners.vectors.learner import VectorLearner

    request = loaded.request
    options = request.options
    learner = VectorLearner(
        task=loaded.task,
        data=encoded_sets,
        epochs=options.epochs,
        numeric_columns=_continuous_features(schema, encoded_sets.train.features),
        model="mlp" if request.networks_only else options.model or "auto",
    )
    if texts is None:
        return learner
    # The texts' embeddings are the last features, and the "backbone" is the model that made them.
    _, first_text_slice = schema.with_spans(Text)[0]
    backbone = {"text_model": texts.embedder.architecture["name"], "text": texts.names}
    return replace(learner, model="mlp", backbone=backbone, first_embedded=first_text_slice.start)


def _continuous_features(schema: Schema, encoded: Array) -> Array:
    """Return the indices of the encoded numbers and dates that have more than two values."""
    candidates = []
    for column, feature_slice in schema.with_spans(Number):
        indices = list(range(feature_slice.start, feature_slice.stop))
        if column.flag_missing:
            del indices[1]  # The second feature only says whether the value is missing.
        candidates += indices
    sample = encoded[:_ROWS_CHECKED_FOR_BINARY]
    continuous = [index for index in candidates if len(np.unique(sample[:, index])) > 2]
    return np.array(continuous, np.int64)


def _build_encoder(
    schema: Schema,
    columns: FeatureColumns,
    parsed: ColumnValues,
    train_positions: Array,
    options: DataOptions,
) -> TableEncoder:
    """Build the encoder that is saved with the model, to encode new rows at prediction.

    It includes a profile of the training rows, against which distribution shift is detected.
    """
    embedder = columns.texts.embedder if columns.texts else None
    if embedder:
        # The training schema caches embeddings in memory and on disk. Rebuild it without the cache.
        schema = Schema.from_json(schema.to_json(), partial(embed_texts, embedder))
    return TableEncoder(
        schema=schema,
        array_columns=len(columns.names) if columns.from_array else None,
        na=tuple(options.na),
        profile=fit_profile(schema, columns.table, parsed, train_positions),
        embedder=embedder,
    )

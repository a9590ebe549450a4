"""Training on a table of numbers, dates, categories and text.

`Tables` is the entry point that training calls. Each of its steps has a module of its own:

1. `read.py` chooses the target and the feature columns, once.
2. `prepare.py` encodes those columns as a numeric matrix, for each split of the rows.
3. `importance.py` ranks the columns by their effect on each trained model, for the report.
"""

from calmix._data.dataset import Dataset, Datasets
from calmix._io.tables.table import Table
from calmix._models.encoder import Encoder
from calmix._models.tables.encoder import TableEncoder
from calmix._training.diagnostics import TableDiagnostics
from calmix._training.inputs.base import InputKind, LoadedData, PreparedSplit, TestedModel
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.fine_tuning import add_fine_tuned_features
from calmix._training.inputs.tables.importance import column_importance
from calmix._training.inputs.tables.prepare import prepare_table
from calmix._training.inputs.tables.read import read_tables


class Tables(InputKind):
    """Tables of numbers, dates, categories and text. It takes any table that no other kind does."""

    encoder = TableEncoder

    def claims_table(self, table: Table, request: TrainingRequest) -> bool:
        """Accept any table. This kind is asked last, after the other kinds have declined."""
        return True

    def read(self, request: TrainingRequest, table: Table | None) -> LoadedData:
        """Choose the task and the feature columns, and read any separate test table."""
        assert table is not None
        return read_tables(request, table)

    def prepare(self, loaded: LoadedData, sets: Datasets) -> PreparedSplit:
        """Fit the encodings on the training rows, encode every set, and check for leaks."""
        return prepare_table(loaded, sets)

    def add_trained_features(self, encoded: Dataset, raw: Dataset, encoder: Encoder) -> Dataset:
        """Append the embeddings of a fine-tuned text encoder, if the model has one."""
        assert isinstance(encoder, TableEncoder)
        return add_fine_tuned_features(encoded, raw, encoder.schema)

    def diagnose(self, tested: TestedModel) -> TableDiagnostics | None:
        """Rank the columns by importance, except in a comparison, where that takes too long."""
        if tested.in_comparison:
            return None
        encoder = tested.predictor.encoder
        assert isinstance(encoder, TableEncoder)
        return TableDiagnostics(column_importance(tested, encoder.schema))

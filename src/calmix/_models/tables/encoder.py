"""The first stage of a model that was trained on a table: from new rows to a feature matrix.

A predictor calls `read` to open the user's input as a `Table`, and `encode` to get the features
that its *scorer*, the trained model, takes. `Encoder` documents these methods. The work is done by
two fitted objects: the `Schema` encodes each column, and the `Profile` detects *drift*, which is a
clear difference between the new rows and the training rows. A *run* is a saved model.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from calmix._data.drift import Difference, Reference
from calmix._io.tables.memory import are_records
from calmix._io.tables.table import Table
from calmix._models.drift import warn_of_drift
from calmix._models.encoder import Encoder, Input
from calmix._models.options import PredictOptions
from calmix._models.tables.columns import FineTunedText, Number, Text
from calmix._models.tables.drift import Profile
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._models.tables.texts import embed_texts
from calmix._models.tasks.base import Task
from calmix._models.trained_model import Standardisation
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.notes import suppress_warnings

if TYPE_CHECKING:
    from calmix._models.networks.text import TextEmbedder

# The scorer is given this many cells of the feature matrix at a time, which bounds the memory.
_CELLS_PER_BATCH = 2**22


@dataclass(frozen=True, kw_only=True)
class TableEncoder(Encoder):
    """An encoder of tables.

    Attributes:
        schema: The encoding of each column.
        array_columns: The number of columns, if the run was fitted on a bare array (one with no
            column names). Otherwise it is None.
        profile: A summary of the training rows. Some older runs have none.
        embedder: The frozen encoder of the text columns, if there are any.
        fine_tuned_embedder: Its fine-tuned copy, if the model uses one. The frozen encoder is then
            kept too, because outliers are detected in its embeddings.
    """

    kind = "table"  # The name under which a run saves this class.
    can_read_in_blocks = True  # A long input file can be read one block of rows at a time.

    schema: Schema
    array_columns: int | None = None
    profile: Profile | None = None
    embedder: "TextEmbedder | None" = None
    fine_tuned_embedder: "TextEmbedder | None" = None

    def with_fine_tuned(self, embedder: "TextEmbedder") -> Self:
        """Return an encoder that appends a fine-tuned model's embeddings to these features."""
        embed = partial(embed_texts, embedder)
        fine_tuned = [
            FineTunedText(text.name, text.mean, text.std, embed)
            for text in self.schema.of_kind(Text)
        ]
        schema = replace(self.schema, columns=[*self.schema.columns, *fine_tuned])
        return replace(self, schema=schema, fine_tuned_embedder=embedder)

    def read(self, data: Any, options: PredictOptions, task: Task) -> Input:
        """Read the rows as a table. A bare array's columns are named as they were in training."""
        # A list of records (dicts) names its own columns, and so is not a bare array.
        if self.array_columns and isinstance(data, np.ndarray | list) and not are_records(data):
            data = number_columns(data, self.array_columns)
        return super().read(data, options, task)

    def encode(self, new_rows: Input, task: Task) -> tuple[Iterable[Array], dict[str, Any]]:
        """Return the features in batches, and the rows' labels, line numbers and drift."""
        # An ambiguous number such as 1,234 is read as it was in training.
        table = self.schema.with_styles(new_rows.data)
        values = self.schema.read(table)
        row_fields = {
            "y": new_rows.read_labels(table, task),
            "line": table.positions,
            # A file that is read in blocks is checked separately, through the method `drift`.
            "drift": self._find_drift(values) if new_rows.is_whole_input else None,
        }
        rows = np.arange(len(table))
        batch_size = _CELLS_PER_BATCH // self.schema.width
        batches = (
            self.schema.encode(values, rows[start : start + batch_size])
            for start in range(0, len(rows), batch_size)
        )
        return batches, row_fields

    def drift(self, table: Table, options: PredictOptions, task: Task) -> list[Difference] | None:
        """Return how these rows differ from the training rows, with a warning if they do."""
        with suppress_warnings():  # `encode` warns of the same cells, and once is enough.
            values = self.schema.read(self.schema.with_styles(table), texts=False)
        return self._find_drift(values)

    def _find_drift(self, values: ColumnValues) -> list[Difference] | None:
        """Return and warn about any drift. Return None if the run saved no `profile`."""
        if self.profile is None:
            return None
        differences = self.profile.compare(values)
        warn_of_drift(differences, Reference.TRAINING)
        return differences

    @property
    def numeric_column_names(self) -> list[str]:
        """The names of the columns that are read as numbers."""
        # `isinstance` would include dates too, since `Date` is a subclass of `Number`.
        return [column.name for column in self.schema.columns if type(column) is Number]

    @property
    def device(self) -> str | None:
        """The type of device that embeds the text columns, or None if there are none."""
        return self.embedder.device.type if self.embedder else None

    @property
    def embedding_standardisation(self) -> Standardisation | None:
        """How the frozen embeddings of the text columns are standardised, if there are any."""
        texts = [column for column in self.schema.columns if type(column) is Text]
        if not texts:
            return None
        mean = np.concatenate([text.mean for text in texts])
        return Standardisation(mean, np.concatenate([text.std for text in texts]))

    def extremeness(self, features: Array) -> Array | None:
        """Return how far each row lies outside the training ranges. Above 1, it is an outlier."""
        return self.profile.extremeness(features) if self.profile else None

    def example(self, task: Task) -> dict[str, list[None]]:
        """Return a row of missing values. Loading a run predicts it, to detect damaged files."""
        return {column.name: [None] for column in self.schema.columns}

    def dump(self) -> tuple[Json, Tensors]:
        """Return the schema as JSON, and the profile and the text encoder as tensors."""
        saved = {
            "schema": self.schema.to_json(),
            "array_columns": self.array_columns,
            "na": self.na,  # The missing-value markers that the user named in training.
            "text_encoder": self.embedder.architecture if self.embedder else None,
        }
        tensors: Tensors = {}
        if self.profile:
            tensors |= add_prefix("profile", self.profile.to_tensors())
        if self.embedder:
            tensors |= add_prefix("text_encoder", self.embedder.weights)
        if self.embedder and self.fine_tuned_embedder:
            changed = self.fine_tuned_embedder.weights_changed_from(self.embedder)
            tensors |= add_prefix("fine_tuned_text_encoder", changed)
        return saved, tensors

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild an encoder from `dump`."""
        embedder = None
        embed = None
        fine_tuned_embedder = None
        embed_fine_tuned = None
        if saved["text_encoder"]:
            from calmix._models.networks.text import TextEmbedder  # This imports torch.

            embedder = TextEmbedder(saved["text_encoder"], strip_prefix("text_encoder", tensors))
            embed = partial(embed_texts, embedder)
            if any(column["kind"] == FineTunedText.kind for column in saved["schema"]["columns"]):
                changed = strip_prefix("fine_tuned_text_encoder", tensors)
                fine_tuned_embedder = TextEmbedder(
                    embedder.architecture, embedder.weights | changed
                )
                embed_fine_tuned = partial(embed_texts, fine_tuned_embedder)
        schema = Schema.from_json(saved["schema"], embed, embed_fine_tuned)
        profile_tensors = strip_prefix("profile", tensors)
        return cls(
            schema=schema,
            array_columns=saved["array_columns"],
            na=tuple(saved["na"]),
            profile=Profile.from_tensors(schema, profile_tensors) if profile_tensors else None,
            embedder=embedder,
            fine_tuned_embedder=fine_tuned_embedder,
        )


def number_columns(array: ArrayLike, columns: int) -> dict[str, Array]:
    """Return an array's columns under scikit-learn's names for them: x0, x1 and so on."""
    matrix = array if isinstance(array, np.ndarray) else np.array(array, dtype=object)
    if matrix.ndim != 2 or matrix.shape[1] != columns:
        raise CalmixError(
            f"The array has shape {matrix.shape}, and this model takes (rows, {columns})."
        )
    return {f"x{number}": column for number, column in enumerate(matrix.T)}

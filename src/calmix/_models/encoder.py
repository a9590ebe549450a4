"""The interface of an encoder, which turns a user's raw input into the arrays that a scorer takes.

A `Predictor`, which is a loaded model, works in three stages: the encoder prepares the input, the
*scorer* (the trained network or trees) gives raw scores, and a post-processor calibrates those.

There is one encoder for each kind of input: tables, images, and another model's predictions, which
are the input of a saved calibrator. The predictor's `Task` (classification or regression)
names the target column, and reads the labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from calmix._data.drift import Difference
from calmix._io.tables.paths import is_npz
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._models.options import PredictOptions
from calmix._models.tasks.base import Task
from calmix._models.trained_model import Standardisation
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors
from calmix._utils.messages import option, quote_path


class Input(NamedTuple):
    """New rows that have been read, but not yet encoded.

    Attributes:
        data: The rows, in the form that the encoder's own `encode` expects.
        options: The options that the user passed when predicting.
        table: The rows as a table, or None if they are bare arrays.
        label_column: The column of `table` that holds the labels, if any does.
        wants_labels: Whether to read the labels. Predicting needs none, but an output file or frame
            shows them beside the predictions.
        is_whole_input: Whether these are all the rows, and not one block of a long file. A block
            is not checked for drift, which is a change from the distribution of the training rows.
    """

    data: Any
    options: PredictOptions
    table: Table | None = None
    label_column: str | None = None
    wants_labels: bool = True
    is_whole_input: bool = True

    @property
    def has_named_columns(self) -> bool:
        """Whether the input is a table or an .npz file, and not a bare array."""
        return self.table is not None or is_npz(self.data)

    def read_labels(self, table: Table, task: Task) -> Array | None:
        """Read the labels, if there are some and they are wanted.

        `table` is normally `self.table`. It is an argument so that an encoder can pass a copy that
        reads an ambiguous number, such as 1,234, as training did.
        """
        if self.label_column and self.wants_labels:
            return task.read(table, self.label_column)
        return None


@dataclass(frozen=True, kw_only=True)
class Encoder(ABC):
    """The first stage of a `Predictor`: `read` takes the user's input, and `encode` makes features.

    Attributes:
        kind: The encoder's name in a saved model.
        can_read_in_blocks: Whether a long input file can be read one block of rows at a time.
        na: The markers of a missing value that the user named in training, such as "n/a".
    """

    kind: ClassVar[str]
    can_read_in_blocks: ClassVar[bool] = False

    na: tuple[str, ...] = ()

    def read(self, data: Any, options: PredictOptions, task: Task) -> Input:
        """Read the user's input. By default it must be a table."""
        if is_npz(data):
            raise CalmixError(
                f"{quote_path(data)} holds arrays, and this run needs a table with named columns."
            )
        table = read_table(data, options)
        return Input(table, options, table, self._label_column(table, options, task))

    @abstractmethod
    def encode(self, new_rows: Input, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        """Encode the rows that `read` returned.

        Returns:
            The scorer's input, in chunks of rows; and keyword arguments for `Task.predictions`.
            Those are any of `y` (the labels), `line` (each row's line number in its file), `row`
            (its index before any rows were left out), `file` (each image's path), and `drift` (how
            the rows differ from the training rows).
        """

    def drift(self, table: Table, options: PredictOptions, task: Task) -> list[Difference] | None:
        """Return how these rows differ from the training rows, or None if that is unknown."""
        return None

    def sources(self, new_rows: Input) -> Iterable[object]:
        """Return any further files that the rows are read from, such as the images in a list."""
        return ()

    @property
    def numeric_column_names(self) -> list[str]:
        """The columns that are read as numbers."""
        return []

    @property
    def device(self) -> str | None:
        """The type of device on which the encoder runs a frozen model, if it has one."""
        return None

    @property
    def embedding_standardisation(self) -> Standardisation | None:
        """How a frozen model's embeddings are standardised to features, if there is one."""
        return None

    def extremeness(self, features: Any) -> Array | None:
        """Return how far each encoded row lies outside the training range, or None if unknown.

        A row whose distance exceeds 1 is flagged as out-of-distribution. This check is in addition
        to the main detector, which compares the row's embedding with those of the training rows.
        """
        return None

    @abstractmethod
    def example(self, task: Task) -> Any:
        """Return a sample input. It is predicted at load time, to find damaged files early."""

    def example_features(self) -> Any:
        """Return the extra columns that `example` needs, or None if it needs none.

        Only a calibrator with multicalibration needs any: the columns, such as age, that define its
        subgroups. They are passed as `Predictor.predict(example, features=...)`.
        """
        return None

    @abstractmethod
    def dump(self) -> tuple[Json, Tensors]:
        """Return the encoder's section of model.json, and its tensors."""

    @classmethod
    @abstractmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild the encoder from what `dump` returned."""

    def _label_column(self, table: Table, options: PredictOptions, task: Task) -> str | None:
        """Find the column of labels, and refuse the options that only a calibrator takes."""
        _refuse_calibrator_options(options)
        if options.label:
            return table.resolve(options.label, "label column")
        return table.find(task.target)


def _refuse_calibrator_options(options: PredictOptions) -> None:
    """Raise an error for an option that describes another model's predictions."""
    if options.features is not None:
        refused = ["features"]
    else:
        # `columns` maps roles such as "label" or "probs" to the columns that the user named.
        refused = [role for role in options.columns() if role != "label"]
    if refused:
        raise CalmixError(
            f"{option(refused[0])} is for a saved calibrator, and this run makes its own "
            "predictions."
        )

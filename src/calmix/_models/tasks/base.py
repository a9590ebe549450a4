"""The interface of a task: all that differs between, say, classification and regression.

Training and prediction call a `Task`'s methods, so that they need not branch on the kind of task.
The methods come in three groups, in the order of use:

1. Read the target column, and encode it for training.
2. Interpret and score a model's outputs, which are (rows, outputs): a logit for each class, or a
   regression's mean and log std.
3. Calibrate the predictions, and apply decision rules such as abstention. These methods are
   inherited from `CalibrationSteps`.

The subclasses are `Classification`, `Regression` and `MultiLabelTask`. A task is frozen, so each
method that learns something returns a copy. It uses NumPy only, so that predicting needs no torch.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from calmix._data.predictions import Predictions
from calmix._data.rows import Rows
from calmix._models.tasks.calibration_steps import CalibrationSteps
from calmix._models.tasks.objectives import Objective
from calmix._utils.arrays import Array
from calmix._utils.files import Json

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


@dataclass(frozen=True)
class Task(CalibrationSteps):
    """A kind of prediction task, for one target. A field with `repr=False` is not saved.

    Attributes:
        target: The name of the target column.
        classes: The names of the classes, or None for a regression.
        positive: The index of the positive class, such as "fraud", if there is one.
    """

    # The name under which the class is saved. It is the class's key in `TASKS`.
    kind: ClassVar[str]
    # "classification" or "regression", which decides the loss, the metrics and the checks. The
    # multi-label task belongs to "classification".
    family: ClassVar[str]
    # A report's name for the scaling that `losses` fits: "Temperature" or "Variance".
    scaling_name: ClassVar[str]
    # The metric by which a column's permutation importance is measured, such as "nll".
    importance_metric: ClassVar[str]
    # Whether a model's second output is the log of a standard deviation, as in a regression.
    has_std: ClassVar[bool] = False

    target: str
    classes: list[str] | None = None
    positive: int | None = None

    @classmethod
    def from_column(cls, table: "Table", column: str) -> Self:
        """Return the task of predicting a table's column."""
        return cls(column)

    def dump(self) -> Json:
        """Return the arguments from which a saved model rebuilds the task."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    # Methods for reading and encoding the target.

    @abstractmethod
    def read(self, table: "Table", column: str) -> Array:
        """Read the target as class ids, with -1 where it is missing, or as numbers, with NaN."""

    @abstractmethod
    def fit(self, rows: Rows, positive: object = None) -> Self:
        """Return a copy that is fitted to the training targets.

        For example, a classifier chooses its positive class. `positive` is the class that the user
        named, if any.
        """

    @abstractmethod
    def encode(self, y: Array) -> Array:
        """Return the targets in the form that a model is trained on, such as int64 class ids."""

    def strata(self, y: Array) -> Array | None:
        """Return the labels by which a split is stratified, or None if it is not."""
        return None

    @abstractmethod
    def target_matrix(self, y: Array) -> Array:
        """Return the target as a matrix (rows, a few columns), for target encoding.

        That encoding represents each value of a categorical feature by the means of these columns.
        """

    # Methods for training a model and scoring its outputs.

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of values that a model outputs for each row."""

    @abstractmethod
    def predictions(self, outputs: Array, **row_fields: Any) -> Predictions:
        """Turn outputs into uncalibrated predictions, with `row_fields` such as the labels `y`."""

    @abstractmethod
    def objectives(self, rows: Rows) -> Iterator[Objective]:
        """Yield the candidate losses for training boosted trees on these rows, the usual first."""

    @abstractmethod
    def losses(self, outputs: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
        """Return each row's negative log-likelihood (NLL), before and after fitting a scaling.

        The scaling is a quick calibration: a temperature for logits, or a correction of the std.
        """

    @property
    def nll_offset(self) -> float:
        """The constant that turns `losses` into an NLL in the target's own units."""
        return 0.0

    @abstractmethod
    def relative_gain(self, before: float, after: float) -> float:
        """Return the relative improvement from one mean NLL to another."""

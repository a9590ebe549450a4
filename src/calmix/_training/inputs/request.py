"""What the user asked to train on, and the checks of the target column that they named.

A `TrainingRequest` is built before any data are read, and is passed to the code that reads tables
or images. Both use it to choose the task (classification or regression) from the target column.

Messages name options through `option`, which spells them as the user would: `option("seed", 1)`
gives `seed=1` in Python, and `--seed 1` in a shell.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from calmix._io.checks.labels import check_class_markers, check_markers
from calmix._io.checks.policy import CheckPolicy
from calmix._io.tables.table import Table
from calmix._io.tables.totals import without_totals
from calmix._models.ensemble import MEMBERS
from calmix._models.tasks import choose_task
from calmix._models.tasks.base import Task
from calmix._training.data_options import DataOptions
from calmix._training.options import TrainOptions
from calmix._utils.devices import ProcessLayout
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all, quote_some
from calmix._utils.notes import Doubt
from calmix._utils.text import lookalikes

# A message that asks for the target lists at most this many columns.
_MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class TrainingRequest:
    """The options, and what else is known before the data are read.

    Attributes:
        options: The user's options, which include the data or their path.
        layout: The devices and nodes for distributed training.
        pixel_method: The name of a mixing method or setting, such as CutMix, that needs pixels and
            cannot work on embeddings, if any.
        networks_only: Whether to leave out tree models, which would hide the effect of mixing when
            mixing methods are compared or tuned.
        estimator_policy: For a scikit-learn estimator, how it responds to suspicious data.
    """

    options: DataOptions
    layout: ProcessLayout = field(default_factory=ProcessLayout)
    pixel_method: str | None = None
    networks_only: bool = False
    estimator_policy: CheckPolicy | None = None

    @property
    def policy(self) -> CheckPolicy:
        """The options that decide how the data checks respond to suspicious data."""
        return self.estimator_policy or CheckPolicy.from_options(self.options)

    @property
    def data_name(self) -> str:
        """The name of the data in a message or a title."""
        path = self.options.data_path
        return quote(path.absolute().name) if path else "the table"

    @property
    def resumes(self) -> bool:
        """Whether the caller asked to continue from a checkpoint."""
        return isinstance(self.options, TrainOptions) and self.options.resume

    @property
    def image_options(self) -> list[str]:
        """The options that were given and that only images take, spelled as the caller would."""
        options = self.options
        spelled = []
        if options.size is not None:
            spelled.append(option("size"))
        if options.model not in (None, *MEMBERS):  # `MEMBERS` are the table models, such as "mlp".
            spelled.append(option("model"))
        if options.augment not in (None, "none"):
            spelled.append(option("augment"))
        if options.freeze is not None and not options.text:
            spelled.append(option("freeze", options.freeze))
        return spelled

    @property
    def optimizer_options(self) -> list[str]:
        """The options `learning_rate` and `batch_size`, if given, spelled with their values."""
        settings = self.options.optimizer_settings
        return [option(name, value) for name, value in settings.items() if value is not None]

    def drop_totals(self, table: Table) -> Table:
        """Return the table without any summary rows, such as a spreadsheet's "Total"."""
        return without_totals(table, table.find(self.options.target or ""))

    def choose_task_from(self, table: Table) -> Task:
        """Choose the task from the table's target column, and check that column."""
        if self.options.target is None:
            columns = quote_all(table.columns, _MAX_LISTED_COLUMNS)
            raise CalmixError(
                f"Name the column to predict with {option('target')}. {table.source} has {columns}."
            )
        target = table.resolve(self.options.target, "target column")
        if target in map(table.resolve, self.options.drop):
            raise CalmixError(
                f"{quote(target)} is the target, so it cannot be dropped. It is never a feature."
            )
        task = choose_task(table, target, self.options.task)
        self.check_missing_value_markers(table, task)
        if self.options.task is None:
            self._check_lookalike_classes(target, task.classes or ())
        return task

    def check_missing_value_markers(self, table: Table, task: Task) -> None:
        """Refuse a numeric target with a value such as -999, which may mark a missing value."""
        target = table.resolve(task.target)
        if task.classes:
            y, classes = table.text(target)
            check_class_markers(target, y, classes, self.policy)
        else:
            values, _ = table.parse(target)  # numbers, with NaN for all other cells
            check_markers(target, values, self.policy)

    def _check_lookalike_classes(self, target: str, classes: Sequence[str]) -> None:
        """Refuse classes such as "Yes" and "yes", which may be one class that is spelled twice."""
        # The letters a and A may well be different classes, and so may the codes 007 and 7.
        without_single_letters = [label for label in classes if len(label) > 1 or label.isdigit()]
        alike = lookalikes(without_single_letters)
        if any(not label.isdigit() for label in alike):
            observation = f"The target {quote(target)} has {quote_some(alike)}, which look alike."
            advice = (
                "If they mean the same, spell them alike; to keep them apart, "
                f"pass {option('task', 'classification')}."
            )
            self.policy.raise_or_warn(Doubt(observation, advice))

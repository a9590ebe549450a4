"""The roles that the columns in a file of predictions can have.

A *role* is what a column holds; `MEANINGS` lists them. `resolve.resolve_roles` takes a caller's
`Request` and a *source*, which is a table or an .npz file, and returns `Roles`. The *truth* is the
observed labels or targets. *Scores* are probabilities, logits or log-probabilities, and a *lone*
column scores one of two classes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from calmix._data.predictions import MultiLabel, Predictions
from calmix._io.checks.policy import CheckPolicy
from calmix._io.options import SamplingOptions, StudyOptions, SubgroupOptions
from calmix._io.predictions.conventions import SCORE_ROLES, Convention

# What messages call the content of each role's column, in the order in which they list the roles.
MEANINGS = {
    "label": "the label",
    "prediction": "the predicted class",
    "correct": "whether the answer was right",
    "confidence": "the confidence",
    "probs": "the probability",
    "logits": "the logit",
    "logprobs": "the log-probability",
    "mean": "the predicted mean",
    "std": "the standard deviation",
    "low": "the lower end",
    "high": "the upper end",
    "weight": "the sampling weight",
    "cluster": "the cluster",
    "follow_up": "the length of follow-up",
}
PLURAL_MEANINGS = {
    "probs": "the probabilities",
    "logits": "the logits",
    "logprobs": "the log-probabilities",
}

# The forms that predictions can take, each as the roles that make it up. A *confidence* is the
# probability of whichever class was predicted. `ANSWERS` need no label, as they are already graded.
Form: TypeAlias = tuple[str, ...]
LOGITS: Form = ("logits",)
LOGPROBS: Form = ("logprobs",)
PROBS: Form = ("probs",)
TOP_LABELS: Form = ("prediction", "confidence")
GAUSSIANS: Form = ("mean", "std")
ANSWERS: Form = ("correct", "confidence")
FORMS = (LOGITS, LOGPROBS, PROBS, TOP_LABELS, GAUSSIANS, ANSWERS)


@dataclass(frozen=True)
class Expected:
    """The properties that new predictions must share with earlier ones.

    The earlier ones are those that a calibrator was fitted on, the first part of a log, or those of
    the model with which a baseline is compared.

    Attributes:
        prediction_type: The subclass of `Predictions` that the rows should be read into.
        classes: The names of their classes.
        columns: The names that the earlier columns had, by role. Commas join several names.
    """

    prediction_type: type[Predictions] | None = None
    classes: list[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_multilabel(self) -> bool:
        """Whether several labels may apply to a row."""
        return self.prediction_type is MultiLabel


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a command, such as `audit`, asks to have read from a source.

    Attributes:
        columns: The columns that the user named, by role, such as {"probs": "a,b"}.
        expected: What is known of the predictions beforehand.
        positive: The class that the user named as the event.
        reserved: Columns that the caller reads by itself, such as a log's time, or that the user
            dropped.
        hidden: A baseline model's columns, which get no role whatever their names are.
        reads_truth: Whether to read the truth, if the source has it.
        is_evaluated: Whether the model will be judged on these rows. If so, a column may be taken
            for the truth by its values alone, and unused columns such as `weight` get a warning.
        level: The fraction of the targets that a regression's intervals should contain.
        study: The user's weights, clusters and follow-up, or None if the command takes none.
        log_sampling: The weights and clusters of a log, which its reader loads by itself.
        subgroups: The user's groups and features, or None if the command takes none.
        can_judge_intervals: Whether the command has the option `level`.
        can_be_multilabel: Whether the command has the option `multilabel`.
        policy: The options of the data checks, or None to leave the checks to the caller.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    expected: Expected = Expected()
    positive: object = None
    reserved: Sequence[str] = ()
    hidden: Sequence[str] = ()
    reads_truth: bool = True
    is_evaluated: bool = False
    level: float | None = None
    study: StudyOptions | None = None
    log_sampling: SamplingOptions | None = None
    subgroups: SubgroupOptions | None = None
    can_judge_intervals: bool = False
    can_be_multilabel: bool = False
    policy: CheckPolicy | None = None


@dataclass(frozen=True, kw_only=True)
class FeatureColumns:
    """The features, such as age, by which an audit looks for miscalibrated subsets of the rows.

    Attributes:
        chosen: The columns to use as features.
        categorical: The columns whose numbers stand for categories.
        unused_features: Other columns that the user could have chosen.
        outputs: The columns that the option `all_features` left out, since they are named like
            labels or a model's outputs.
        none_available: Whether that option was given, and found no column at all.
    """

    chosen: Sequence[str] = ()
    categorical: Sequence[str] = ()
    unused_features: Sequence[str] = ()
    outputs: Sequence[str] = ()
    none_available: bool = False


@dataclass(frozen=True, kw_only=True)
class UnusedColumns:
    """The columns that have no role, though their names suggest one.

    Attributes:
        weights: Columns that may be sampling weights.
        clusters: Columns that may mark dependent rows.
        durations: Columns that may be the length of follow-up.
        intervals: Whether `low` and `high` would be judged if their level were known.
    """

    weights: Sequence[str] = ()
    clusters: Sequence[str] = ()
    durations: Sequence[str] = ()
    intervals: bool = False


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The column of a source that has each role, under the name that the source gives it.

    Each role in `MEANINGS` has a field. The other fields are described below. While
    `resolve_roles` weighs the ways to read a source, each candidate is a `Roles` with only the
    predictions filled in.

    Attributes:
        convention: The tool's naming scheme by which the predictions were recognised, such as
            scikit-learn's y_prob. It is None if the user named them.
        inferred_class: The class that a lone column scores, if the predicted classes show it.
        label_columns: In a multi-label task, the truth of each label, in the order of the scores.
        level: The fraction of the targets that the intervals should contain (not a column).
        horizon: The time by which a risk is predicted (not a column).
        groups: The columns, such as sex, for each of whose values the model is also judged.
        categorical_groups: The group columns whose numbers stand for categories.
        features: The columns that are, or could have been, features.
        unused: The columns without a role that deserve a warning.
    """

    label: str | None = None
    prediction: str | None = None
    correct: str | None = None
    confidence: str | None = None
    probs: Sequence[str] = ()
    logits: Sequence[str] = ()
    logprobs: Sequence[str] = ()
    mean: str | None = None
    std: str | None = None
    convention: Convention | None = None
    inferred_class: str | None = None
    label_columns: Sequence[str] = ()

    low: str | None = None
    high: str | None = None
    level: float | None = None

    weight: str | None = None
    cluster: str | None = None
    follow_up: str | None = None
    horizon: float | None = None

    groups: Sequence[str] = ()
    categorical_groups: Sequence[str] = ()
    features: FeatureColumns = FeatureColumns()
    unused: UnusedColumns = UnusedColumns()

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str]], convention: Convention | None = None) -> Self:
        """Make the roles from a mapping such as {"label": ["y"], "probs": ["p_0", "p_1"]}."""
        values: dict[str, Any] = {
            role: names if role in SCORE_ROLES else names[0] for role, names in columns.items()
        }
        return cls(**values, convention=convention)

    def by_role(self) -> dict[str, list[str]]:
        """Return the columns of each role in `MEANINGS` that has any."""
        columns = {}
        for role in MEANINGS:
            names = getattr(self, role)
            if names:
                columns[role] = [names] if isinstance(names, str) else list(names)
        return columns

    @property
    def used(self) -> list[str]:
        """The columns that have a role in `MEANINGS`, which excludes groups and features."""
        return [name for names in self.by_role().values() for name in names]

    @property
    def scores(self) -> Sequence[str]:
        """The columns of probabilities, of logits or of log-probabilities."""
        return self.probs or self.logits or self.logprobs

    @property
    def score_role(self) -> str:
        """The role of the `scores`: "probs", "logits" or "logprobs"."""
        return next((role for role in SCORE_ROLES if getattr(self, role)), "probs")

    @property
    def found_by_name(self) -> bool:
        """Whether the predictions were recognised by their names, and not listed by the user."""
        return self.convention is not None

    @property
    def is_regression(self) -> bool:
        """Whether numbers are predicted, and not classes."""
        return not (self.scores or self.confidence)

    @property
    def has_truth(self) -> bool:
        """Whether the predictions can be checked against anything."""
        return bool(self.label or self.correct or self.label_columns)

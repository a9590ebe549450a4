"""The options for predicting with a saved model or calibrator.

`PredictOptions` defines both the flags of `calmix predict` and the arguments of
`Predictor.predict_frame`. Each field's `Annotated` type carries its help text and, if it has a
command-line flag, how that is parsed. The base class adds the options for reading a table and for
naming its columns. In messages, `option` spells a name as the user wrote it: flag or argument.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

from calmix._io.options import ColumnOptions
from calmix._utils.arguments import Flag
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.options import COLUMNS_FLAG, FRACTION_FLAG, NAME_FLAG, SWITCH_FLAG, Names
from calmix._utils.validation import check_fraction

# The option that picks the device. Training and the command line add it to their own options.
Accelerator = Annotated[
    str | None, NAME_FLAG, "The device: cpu, cuda or mps. The default is a GPU if there is one."
]


# The options that set the threshold of the column "decision". At most one may be given.
THRESHOLD_OPTIONS = ("threshold", "costs", "min_recall", "min_precision")


class RateTarget(NamedTuple):
    """The least recall or precision that the decisions must have."""

    rate: str  # "recall" or "precision"
    minimum: float

    @property
    def option_name(self) -> str:
        """The name of the option that sets this target."""
        return f"min_{self.rate}"


@dataclass(frozen=True)
class PredictOptions(ColumnOptions):
    """The new rows, and the decisions to add to their predictions."""

    data: Annotated[
        Any,
        "A record, a list of records, a dict of columns, a data frame or a file name. A saved "
        "calibrator also takes an array of scores. An image model takes a folder, a list of files "
        "or an array of pixels.",
    ]
    _: KW_ONLY
    features: Annotated[
        Any, "For a calibrator that uses features, if `data` lacks them: a frame or a dict."
    ] = None
    keep: Annotated[Names, COLUMNS_FLAG, "An input column to copy to the output."] = ()
    error_rate: Annotated[
        float | None,
        FRACTION_FLAG,
        "Add the column `abstain`, so that at most this fraction of the remaining predictions is "
        "wrong.",
    ] = None
    level: Annotated[
        float | None,
        FRACTION_FLAG,
        "Add conformal prediction sets or intervals with this coverage, such as 0.9.",
    ] = None
    per_class: Annotated[
        bool, SWITCH_FLAG, "Make the prediction sets reach their coverage in each class."
    ] = False
    threshold: Annotated[
        float | None,
        FRACTION_FLAG,
        "Add the column `decision`, which is the positive class if its risk is at least this.",
    ] = None
    costs: Annotated[
        str | tuple[float, float] | None,
        Flag(str, "FP:FN"),
        "Set the decision threshold from the costs of a false positive and a false negative, "
        "such as 1:9.",
    ] = None
    min_recall: Annotated[
        float | None,
        FRACTION_FLAG,
        "Choose the decision threshold that finds at least this fraction of the positive class, "
        "with 95% confidence.",
    ] = None
    min_precision: Annotated[
        float | None,
        FRACTION_FLAG,
        "Choose the decision threshold at which at least this fraction of the positive decisions "
        "is right, with 95% confidence.",
    ] = None
    prevalence: Annotated[
        float | None,
        FRACTION_FLAG,
        "Adjust the risks to a population with this prevalence of the positive class.",
    ] = None
    positive: Annotated[
        object, Flag(str, "CLASS"), "The positive class, if it differs from the saved one."
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        fractions = (
            "error_rate",
            "level",
            "threshold",
            "min_recall",
            "min_precision",
            "prevalence",
        )
        for name in fractions:
            value = getattr(self, name)
            if value is not None:
                check_fraction(option(name), value)
        given = [option(name) for name in THRESHOLD_OPTIONS if getattr(self, name) is not None]
        if len(given) > 1:
            raise CalmixError(f"{given[0]} and {given[1]} both set the threshold. Give one.")
        if self.per_class and not self.level:
            raise CalmixError(
                f"{option('per_class', True)} applies to the prediction sets of {option('level')}. "
                "Give a level too."
            )
        # Abstention and ordinary prediction sets keep their guarantees only at the prevalence of
        # the calibration set. Per-class prediction sets keep theirs at any prevalence.
        wants_overall_coverage = self.level and not self.per_class
        depends_on_prevalence = self.error_rate or wants_overall_coverage
        if self.prevalence and depends_on_prevalence:
            guarantee = option("error_rate" if self.error_rate else "level")
            raise CalmixError(
                f"{guarantee} depends on the prevalence in the calibration set, so its guarantee "
                f"would not hold with {option('prevalence')}. Use prediction sets with "
                f"{option('per_class', True)}, whose guarantee does hold."
            )

    def rate_target(self) -> RateTarget | None:
        """Return the recall or precision for which a threshold is to be chosen, or None."""
        if self.min_recall is not None:
            return RateTarget("recall", float(self.min_recall))
        if self.min_precision is not None:
            return RateTarget("precision", float(self.min_precision))
        return None

    def risk_threshold(self) -> float | None:
        """Return the probability at or above which the positive class is chosen, or None.

        Given the costs of a false positive and a false negative, the expected cost is lowest with
        the threshold FP / (FP + FN).
        """
        if self.costs is None:
            return self.threshold
        costs = self.costs.split(":") if isinstance(self.costs, str) else self.costs
        try:
            false_positive, false_negative = map(float, costs)
        except (TypeError, ValueError):
            raise self._invalid_costs() from None
        if not (0 < false_positive < math.inf and 0 < false_negative < math.inf):
            raise self._invalid_costs()
        return false_positive / (false_positive + false_negative)

    def _invalid_costs(self) -> CalmixError:
        return CalmixError(
            f"{option('costs')} takes the cost of a false positive and that of a false negative, "
            f"both above 0, as in {option('costs', '1:9')}; not {quote(self.costs)}."
        )

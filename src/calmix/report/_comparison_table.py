"""The table of `calmix compare`, with a row for each mixing method and a column for each metric.

A cell gives the metric's mean over seeds, and its difference from training without mixing, such as
"0.412", "−0.020 ± 0.008" and "better". There is one table for each `Stage`: before and after
calibration. The terminal and the HTML page show the same cells.
"""

from dataclasses import dataclass

from calmix._training.comparison import ComparisonResult, Difference, Outcome
from calmix._training.run_scores import Stage
from calmix._utils.files import finite_or_none
from calmix.metrics._estimates import Interval
from calmix.report._format import NO_CLEAR_DIFFERENCE, format_number

STAGE_TITLES = {Stage.CALIBRATED: "After calibration", Stage.UNCALIBRATED: "Before calibration"}

OUTCOME_WORDS = {
    Outcome.BETTER: "better",
    Outcome.WORSE: "worse",
    Outcome.UNCLEAR: NO_CLEAR_DIFFERENCE,
}


@dataclass(frozen=True)
class Cell:
    """One metric of one method. The row for no mixing has only a `value`.

    Attributes:
        value: The mean over seeds.
        difference: The change from no mixing, plus or minus the margin of its confidence interval.
        outcome: Whether that change is clearly for the better, clearly for the worse, or unclear.
    """

    value: str
    difference: str = ""
    outcome: Outcome | None = None

    @property
    def outcome_words(self) -> str:
        return OUTCOME_WORDS[self.outcome] if self.outcome else ""

    @property
    def is_clear(self) -> bool:
        return self.outcome in (Outcome.BETTER, Outcome.WORSE)


def comparison_table(result: ComparisonResult, stage: Stage) -> dict[str, list[Cell]]:
    """Map each method's name to its row of cells, one for each metric."""
    table = {}
    for method_name, method in result.methods.items():
        differences = method.differences[stage] if method.differences else {}
        table[method_name] = [
            _cell(mean, differences.get(metric)) for metric, mean in method.means[stage].items()
        ]
    return table


def _cell(mean: Interval, difference: Difference | None) -> Cell:
    """Format a mean, and any difference as a signed change plus or minus its margin."""
    value = finite_or_none(mean.value)
    if difference is None:
        return Cell(format_number(value))
    change = finite_or_none(difference.interval.value)
    margin = finite_or_none(difference.interval.high - difference.interval.value)
    if change is None:
        signed = "?"
    else:
        signed = ("−" if change < 0 else "+") + format_number(abs(change), decimals_of=value)
    change_text = f"{signed} ± {format_number(margin, decimals_of=value)}"
    return Cell(format_number(value), change_text, difference.outcome)

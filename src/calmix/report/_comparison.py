"""The result of `calmix.compare`, as users get it, and its HTML page.

A comparison trains a model with each of several mixing methods (Mixup and its variants), on several
seeds. A run is one method on one seed, and is paired with the run without mixing (the baseline) on
the same seed. Every metric is measured at two stages: before and after calibration.

The statistics arrive in a `ComparisonResult`, and `Comparison` presents them. Its base class
`Result` provides the public methods, and calls the underscore methods here.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from calmix._training.comparison import ComparisonResult
from calmix._training.run_scores import Stage
from calmix._utils.files import Json
from calmix._utils.messages import plural, quote, quote_all
from calmix.report._comparison_json import comparison_json
from calmix.report._comparison_table import STAGE_TITLES, comparison_table
from calmix.report._comparison_verdict import comparison_verdict
from calmix.report._result import Result, VerdictText


@dataclass(frozen=True, kw_only=True)
class ComparisonReport:
    """A comparison's results, with the context that its page needs.

    Attributes:
        data_name: What to call the data in the title.
        description: How the runs were made, as a text under each heading.
        notes: The warnings that were issued on the way.
        options: The options that differ from their defaults, or None if they were not recorded.
    """

    result: ComparisonResult
    data_name: str
    description: Mapping[str, str]
    notes: Sequence[str]
    options: Sequence[str] | None = None


class Comparison(Result):
    """The result of `calmix.compare`.

    Print it for the verdict; in a notebook it shows as the whole page.
    """

    def __init__(self, report: ComparisonReport) -> None:
        self._report = report

    def _verdict_text(self) -> VerdictText:
        return comparison_verdict(self._report.result)

    def _to_json(self) -> Json:
        report = self._report
        return copy.deepcopy(comparison_json(report.result, report.notes, report.description))

    def _render(self) -> str:
        """Return the HTML page of the comparison."""
        from calmix.report._html import fill_template  # matplotlib takes a second to import.

        result = self._report.result
        return fill_template(
            "comparison.html",
            f"Methods compared on {self._report.data_name}",
            f"{plural(result.plan.n_seeds, 'seed')}, {result.test_rows:,} test rows each",
            _reliability_diagrams(result) | _gain_plots(result),
            report=self._report,
            result=result,
            conclusion=self._verdict_text(),
            stages=STAGE_TITLES,
            tables={stage: comparison_table(result, stage) for stage in Stage},
        )


def result_of(comparison: Comparison) -> ComparisonResult:
    """Return the statistics behind a comparison, which are not public."""
    return comparison._report.result  # noqa: SLF001


def describe_methods(titles: Mapping[str, str], epochs: int) -> dict[str, str]:
    """Return the report's lines on what was trained, given each method's title by its name."""
    methods = []
    for name, title in titles.items():
        starts_with_name = title.split()[0] == name
        methods.append(title if starts_with_name else f"{name} = {title}")
    return {"Methods": "; ".join(methods), "Epochs": f"{epochs} for each run, keeping the best"}


def pairing_notes(result: ComparisonResult, earlier_runs: Sequence[str]) -> list[str]:
    """Return notes for the report if the means and the differences use different runs.

    `earlier_runs` names the saved runs that an earlier release of calmix trained.
    """
    notes = []
    if earlier_runs:
        notes.append(
            "An earlier release of calmix, which trained differently, made the runs "
            f"{quote_all(earlier_runs)}. The means include those runs, but each difference is "
            "between two runs of one release. Any extra run without mixing that this needed is in "
            "the folder 'baselines'. To train all runs in the same way, choose a new folder."
        )
    unpaired = [
        f"seed {run.seed} of {quote(name)}"
        for name, method in result.methods.items()
        for run in method.runs
        if run.baseline is None and name != result.plan.baseline_label
    ]
    if unpaired:
        notes.append(
            f"The differences leave out {', '.join(unpaired)}, for lack of a run without mixing "
            "on the same test rows and from the same release."
        )
    return notes


def _reliability_diagrams(result: ComparisonResult) -> dict[str, Any]:
    """Plot each method's first run, before and after calibration."""
    from calmix.plots._reliability import draw_regression, draw_reliability
    from calmix.report._html import svg

    figures = {}
    for name, method in result.methods.items():
        first_run = method.runs[0]
        models: dict[str, Any] = {
            title: first_run.scores.predictions(stage) for stage, title in STAGE_TITLES.items()
        }
        if result.plan.task == "regression":
            draw = partial(draw_regression, models=models)
        else:
            draw = partial(
                draw_reliability, models=models, method="binned", bins=15, top_label=True
            )
        figures[f"of {name}"] = svg(f"Reliability diagram of {name}", draw)
    return figures


def _gain_plots(result: ComparisonResult) -> dict[str, Any]:
    """Plot each method's gain against its cost, before and after calibration."""
    from calmix.plots._experiments import Gain, draw_gain
    from calmix.report._html import svg

    figures = {}
    for stage, title in STAGE_TITLES.items():
        # The gain is in the metric that decides the verdict, and the cost is the training time.
        # A method with a difference has paired runs, so its `time_ratio` is known.
        gains = {
            name: Gain(result.methods[name].time_ratio or 0, difference.interval)
            for name, difference in result.primary_differences(stage).items()
        }
        if gains:
            draw = partial(draw_gain, gains=gains)
            figures[stage.value] = svg(f"Gain against cost, {title.lower()}", draw, left=0.2)
    return figures

"""The result of `calmix.tune`, as users get it: its verdict, its JSON and its HTML page.

A tuning searches for the settings of a mixing method, such as Mixup. As in Optuna, a trial trains
one model with one choice of settings, and a study is the stored set of trials. Trials are ranked by
`SCORE`, the validation negative log-likelihood (NLL) after temperature or variance scaling. The
best is compared with `result.unmixed`, a run without mixing.

The base class `Result` provides `Tuning`'s public methods, and calls the underscore methods here.
"""

import copy
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from calmix._training.search_space import SearchSpace
from calmix._training.tuning import SCORE, Trial, TrialState, TuningResult
from calmix._utils.files import Json
from calmix._utils.messages import plural
from calmix.metrics._table import METRICS
from calmix.report._format import format_number
from calmix.report._options import without_folders
from calmix.report._result import Result, VerdictText
from calmix.report._train_command import setting_words

# The warning for a study that is resumed after calmix was upgraded.
EARLIER_TRIALS_NOTE = (
    "An earlier release of calmix, which trained differently, began this study. It scored the "
    "first trials and the run without mixing, so a small difference from a later trial may be due "
    "to the release, and only the NLL after scaling is compared. To train all trials in the same "
    "way, choose a new folder."
)


@dataclass(frozen=True, kw_only=True)
class TuningReport:
    """A tuning's results, with the context that its page needs.

    Attributes:
        data_name: What to call the data in the title.
        description: How the trials were made, as a text under each heading.
        notes: The warnings that were issued on the way.
        command: The command that trains with the best settings, if there is one.
        options: The options that differ from their defaults, or None if they were not recorded.
    """

    result: TuningResult
    data_name: str
    description: Mapping[str, str]
    notes: Sequence[str]
    command: str | None
    options: Sequence[str] | None = None


class Tuning(Result):
    """The result of `calmix.tune`.

    Print it for the verdict; in a notebook it shows as the whole page.
    """

    def __init__(self, report: TuningReport) -> None:
        self._report = report

    def _verdict_text(self) -> VerdictText:
        return tuning_verdict(self._report.result)

    def _to_json(self) -> Json:
        return copy.deepcopy(_report_json(self._report))

    def _render(self) -> str:
        """Return the HTML page of the tuning."""
        from calmix.report._html import fill_template  # matplotlib takes a second to import.

        result = self._report.result
        return fill_template(
            "tuning.html",
            f"Settings tuned on {self._report.data_name}",
            f"{plural(len(result.trials), 'trial')}, {result.unmixed.rows:,} validation rows",
            _plot_metrics_by_setting(result),
            report=self._report,
            result=result,
            conclusion=self._verdict_text(),
            titles={name: metric_title(name) for name in result.best_by_metric},
            setting_words=setting_words,
            command=_command_for_page(self._report.command or ""),
        )


def report_of(tuning: Tuning) -> TuningReport:
    """Return the `TuningReport` inside a `Tuning`, for calmix's internal use."""
    return tuning._report  # noqa: SLF001


def metric_title(name: str) -> str:
    """Return the title of a validation metric."""
    return "NLL after scaling" if name == SCORE else METRICS[name].title


def describe_search(space: SearchSpace, study: str) -> dict[str, str]:
    """Describe the method, the searched ranges and the study, as a dict from heading to text."""
    ranges = [f"{key} from {span.low:g} to {span.high:g}" for key, span in space.ranges.items()]
    return {"Tuning": f"{space.method_description['name']}: {', '.join(ranges)}", "Study": study}


def _command_for_page(command: str) -> str:
    """Shorten each path to its last name, since a page is passed on to other people."""
    return shlex.join(without_folders(word) for word in shlex.split(command))


def tuning_verdict(result: TuningResult) -> VerdictText:
    """Say which settings did best, and whether they beat no mixing."""
    settings = ", ".join(setting_words(result.best.settings))
    trials_by_state = Counter(trial.state for trial in result.trials)
    trial_counts = ", ".join(f"{count} {state}" for state, count in trials_by_state.items())
    if result.beats_no_mixing:
        status = "better"
        headline = f"The best settings found are {settings}."
        action = (
            "Train with these settings, and check them on the test set, which tuning never saw."
        )
    else:
        status = "worse"
        headline = f"No settings beat training without mixing. The best found are {settings}."
        action = "Train without mixing on these data."
    return VerdictText(
        status=status,
        headline=headline,
        found=(
            "With the best settings, the validation negative log-likelihood (NLL) after scaling is "
            f"{format_number(result.best.value(SCORE))}, against "
            f"{format_number(result.unmixed.metrics[SCORE])} without mixing; lower is better. "
            f"Trials: {trial_counts}."
        ),
        uncertain=(
            "The best of many trials is partly luck, so expect it to do less well on new data. "
            "The difference has no confidence interval, and may be due to chance."
        ),
        action=action,
    )


def _report_json(report: TuningReport) -> Json:
    """Convert a tuning's trials, best settings and verdict to JSON."""
    result = report.result
    return {
        "task": result.task,
        "method": result.space.method_description,
        "study": result.study_name,
        "notes": list(report.notes),
        "spans": {key: asdict(span) for key, span in result.space.ranges.items()},
        "rows": result.unmixed.rows,
        "unmixed": dict(result.unmixed.metrics),
        "description": dict(report.description),
        "trials": [_trial_json(trial) for trial in result.trials],
        "command": report.command,
        "best": _trial_json(result.best),
        "best_by_metric": {
            name: _trial_json(trial) for name, trial in result.best_by_metric.items()
        },
        "verdict": tuning_verdict(result).to_dict(),
    }


def _trial_json(trial: Trial) -> Json:
    return asdict(trial) | {"state": trial.state.value}


def _plot_metrics_by_setting(result: TuningResult) -> dict[str, Any]:
    """Plot each metric over the first one or two settings."""
    from calmix.plots._experiments import SettingAxis, draw_landscape
    from calmix.report._html import svg

    plotted_ranges = list(result.space.ranges.items())[:2]
    axes = [SettingAxis(key, span.low, span.high, span.log) for key, span in plotted_ranges]
    shown_states = (TrialState.COMPLETE, TrialState.PRUNED)
    trials = [trial for trial in result.trials if trial.state in shown_states]
    points = np.array([[trial.settings[axis.name] for axis in axes] for trial in trials])
    # Two settings need room for a colour bar on the right.
    margins = {"left": 0.2} if len(axes) == 1 else {"left": 0.13, "right": 0.21}
    figures = {}
    for name, best in result.best_by_metric.items():
        title = metric_title(name)
        values = np.array([trial.value(name) for trial in trials], float)
        draw = partial(
            draw_landscape,
            axes=axes,
            points=points,
            values=values,
            best=trials.index(best),
            title=title,
        )
        figures[name] = svg(f"{title} over the settings", draw, **margins)
    return figures

"""The commands that train: `train`, `compare`, `tune` and `demo`."""

import io
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from calmix._training.data_options import DataOptions
from calmix._training.options import CompareOptions, Overwrite, TrainOptions, TuneOptions
from calmix._utils.arguments import Flag
from calmix._utils.devices import ProcessLayout
from calmix._utils.files import CHECKPOINT_FILE, EMBEDDINGS_FOLDER, REPORT_FILE, to_json
from calmix.cli._terminal import command, say, say_metrics, say_table, say_verdict, say_wrapped

# Everything else is slow to import, and --help does not need it.
if TYPE_CHECKING:
    from calmix.report import Comparison, Tuning
    from calmix.report._demo import Demo, MixPicture

R = TypeVar("R")
DemoFolder = Annotated[Path, Flag(Path, "DIR"), "The folder for the model, reports and samples."]

# The characters that show a pixel, from no ink to full ink.
_INK = " .:+#"


@command(TrainOptions)
def train(options: TrainOptions, json: bool) -> None:
    """Train a calibrated model on a table or on images.

    Splits the data, trains and calibrates a model, and audits it on the test set. Apply it to new
    data with `calmix predict`.
    """
    from calmix._api.train import train as train_run
    from calmix.cli._summary import say_audit

    out = Path(options.out or "")
    try:
        run = _call(train_run, options, json)
    except KeyboardInterrupt:
        if ProcessLayout.from_options(options.devices, options.nodes).is_main_process:
            _say_how_to_resume(out)
        raise
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    say("")
    say_audit(run.report)
    say("", f"Saved the run in {out}. Open {out / REPORT_FILE} for the report.")


def _say_how_to_resume(out: Path) -> None:
    """Say what an interrupted run has saved in its folder, if anything."""
    if (out / CHECKPOINT_FILE).exists():
        advice = "The finished epochs are saved: repeat the command with --resume."
    elif (out / EMBEDDINGS_FOLDER).exists():
        advice = "The embeddings so far are saved: repeat the command to continue."
    else:
        return
    print(f"Stopped. {advice}", file=sys.stderr)


@command(CompareOptions)
def compare(options: CompareOptions, json: bool) -> None:
    """Compare mixing methods with training without mixing.

    Trains each method on the same splits, and reports what it gains and what it costs.
    """
    from calmix._api.compare import compare as compare_methods

    comparison = _call(compare_methods, options, json)
    if json:
        print(to_json(comparison.to_dict()), end="")
        return
    _say_comparison(comparison)
    out = Path(options.out)
    say("", f"Saved the runs in {out / 'runs'}. Open {out / REPORT_FILE} for the report.")


@command(TuneOptions)
def tune(options: TuneOptions, json: bool) -> None:
    """Search for the best settings of a mixing method.

    Scores each trial on the validation set, and prints the command that trains with the best
    settings.
    """
    from calmix._api.tune import tune as tune_settings
    from calmix.report._tuning import report_of

    tuning = _call(tune_settings, options, json)
    if json:
        print(to_json(tuning.to_dict()), end="")
        return
    _say_tuning(tuning)
    page = Path(options.out, REPORT_FILE)
    say(
        "",
        f"Open {page} for the report. To train with the best settings:",
    )
    say("", str(report_of(tuning).command))


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    """The options of `demo`."""

    out: DemoFolder = Path("calmix-demo")
    overwrite: Overwrite = False


@command(DemoOptions)
def demo(options: DemoOptions, json: bool) -> None:
    """See mixing, an audit and calibration on bundled data.

    Needs no download, and leaves sample files on which to try the other commands.
    """
    from calmix._api.demo import SAMPLES
    from calmix._api.demo import demo as run_demo

    out = options.out
    run, steps = run_demo(out, options.overwrite)
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    _say_demo(steps)
    samples = f"The README's commands run on the files in {out / SAMPLES}."
    say("", f"Open {out / REPORT_FILE} for the report. {samples}")


def _call(function: Callable[..., R], options: DataOptions, json: bool) -> R:
    """Call a public function with progress. If its work cannot go on, print what is finished."""
    from calmix._runs.stopped import CannotContinue
    from calmix.report import Comparison

    arguments = {field.name: getattr(options, field.name) for field in fields(options)}
    arguments["verbose"] = True
    with redirect_stdout(io.StringIO()) if json else nullcontext():
        try:
            return function(**arguments)
        except CannotContinue as error:
            say("What earlier calls finished:")
            if isinstance(error.finished, Comparison):
                _say_comparison(error.finished)
            else:
                _say_tuning(error.finished)
            raise


def _say_comparison(comparison: "Comparison") -> None:
    """Print the verdict, the metrics after and before calibration, and the costs."""
    from calmix.metrics._table import METRICS
    from calmix.report._comparison import result_of
    from calmix.report._comparison_table import STAGE_TITLES, comparison_table
    from calmix.report._comparison_verdict import comparison_verdict
    from calmix.report._format import NO_CLEAR_DIFFERENCE, format_number

    result = result_of(comparison)
    say("")
    say_verdict(comparison_verdict(result))
    for stage, title in STAGE_TITLES.items():
        rows = []
        for label, cells in comparison_table(result, stage).items():
            means = [
                f"{cell.value} {cell.outcome_words}" if cell.is_clear else cell.value
                for cell in cells
            ]
            rows.append([label, *means])
            if result.methods[label].differences:
                rows.append(["", *(cell.difference for cell in cells)])
        say_table([title, *(METRICS[name].title for name in result.metrics)], rows)
    legend = "Under each mean is its difference from no mixing, with a 95% confidence interval."
    say("", legend, f"A value without a mark shows {NO_CLEAR_DIFFERENCE}.")

    costs = [
        [
            label,
            f"{method.cost.training_seconds:.1f}",
            format_number(method.cost.peak_memory_mb),
            f"{method.cost.forward_passes:g}",
        ]
        for label, method in result.methods.items()
    ]
    say_table(["Cost", "Training, seconds", "Peak memory of a step, MB", "Forward passes"], costs)


def _say_tuning(tuning: "Tuning") -> None:
    """Print the verdict, and the best settings for each metric."""
    from calmix.report._format import format_number
    from calmix.report._train_command import setting_words
    from calmix.report._tuning import metric_title, report_of, tuning_verdict

    result = report_of(tuning).result
    say("")
    say_verdict(tuning_verdict(result))
    rows = [
        [
            metric_title(name),
            format_number(result.unmixed.metrics[name]),
            format_number(best.value(name)),
            ", ".join(setting_words(best.settings)),
        ]
        for name, best in result.best_by_metric.items()
    ]
    say_table([f"{result.unmixed.rows:,} validation rows", "No mixing", "Best", "With"], rows)


def _say_demo(steps: "Demo") -> None:
    """Print the three steps: mix, audit and calibrate."""
    from calmix.report._demo import SHOWN_METRICS

    say("1. Mix")
    _say_mix("The nearest pair of digits", steps.mix_pictures[0])
    _say_mix("The farthest pair", steps.mix_pictures[-1])
    say_wrapped(steps.setup_text)
    for title, columns in steps.tables.items():
        say_metrics(title, columns, only=SHOWN_METRICS, abbreviate=True)
    say("", f"Means of {steps.seeds} seeds on {steps.test_rows:,} test images, with 95% CIs.")
    say("Lower is better for negative log-likelihood (NLL) and expected calibration error (ECE).")
    say_wrapped(steps.comparison_text)

    say("", "2. Audit the first network that was trained with SK Mixup")
    say_verdict(steps.verdict_before)

    say(
        "", f"3. Calibrate it on the {steps.calibration_rows} validation images, and audit it again"
    )
    say(steps.calibration_text)
    say_verdict(steps.verdict_after)


def _say_mix(title: str, mix: "MixPicture") -> None:
    say(f"{title}, and SK Mixup's mix of them, with {mix.weight:.0%} of the first:")
    for row in mix.ink:
        # A character is about twice as high as it is wide.
        pixels = [2 * _INK[round((len(_INK) - 1) * ink)] for ink in row]
        say("".join(pixels).rstrip())
    say("")

"""The JSON of `calmix compare`, which `Comparison.to_dict` returns.

A comparison trains a model with each of several mixing methods, on several seeds. A run is one
method on one seed. Under "methods", each method has its mean metrics, their differences from
training without mixing (the baseline), its costs, and its runs. Every metric is given at two
stages: before and after calibration.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from calmix._training.comparison import ComparedRun, ComparisonResult, Difference, MethodResult
from calmix._utils.files import Json
from calmix.report._comparison_table import OUTCOME_WORDS
from calmix.report._comparison_verdict import comparison_verdict
from calmix.report._json import estimate_json


def comparison_json(
    result: ComparisonResult, notes: Sequence[str], description: Mapping[str, str]
) -> Json:
    """Convert a comparison, with its warnings and the description of how the runs were made."""
    plan = result.plan
    return {
        "task": plan.task,
        "seeds": plan.n_seeds,
        "epochs": plan.epochs,
        "methods": {
            name: {"method": plan.methods[name]} | _method_json(method, result.metrics)
            for name, method in result.methods.items()
        },
        "baseline": plan.baseline_label,
        "failed": [asdict(failure) for failure in result.failed],
        "notes": list(notes),
        "description": dict(description),
        "rows": result.test_rows,
        "verdict": comparison_verdict(result).to_dict(),
    }


def _method_json(method: MethodResult, metrics: Sequence[str]) -> Json:
    """Convert one method's means, differences from no mixing, costs and runs."""
    content: Json = {
        stage.value: {name: estimate_json(mean) for name, mean in means.items()}
        for stage, means in method.means.items()
    }
    content["difference"] = None
    if method.differences:
        content["difference"] = {
            stage.value: {name: _difference_json(change) for name, change in differences.items()}
            for stage, differences in method.differences.items()
        }
    content["cost"] = asdict(method.cost)
    if method.time_ratio is not None:
        content["cost"]["time_ratio"] = method.time_ratio
    content["runs"] = [_run_json(run, metrics) for run in method.runs]
    return content


def _difference_json(difference: Difference) -> Json:
    return estimate_json(difference.interval) | {"verdict": OUTCOME_WORDS[difference.outcome]}


def _run_json(run: ComparedRun, metrics: Sequence[str]) -> Json:
    """Convert one run: its seed, its cost, and its metrics before and after calibration."""
    content: Json = {"seed": run.seed} | asdict(run.scores.cost)
    for stage, scores in run.scores.stages.items():
        content[stage.value] = {
            name: estimate_json(scores.metrics[name].interval) for name in metrics
        }
    return content

"""Compare adaptive SK Mixup and BestModel with a plain training loop, on many small tasks.

A classifier's score is its test NLL after temperature scaling, and a regressor's is its test RMSE.
Each run is scored three ways: at the epoch with the lowest validation loss, at the last epoch, and
with the weights that BestModel keeps. Means over seeds and tasks are geometric. A seed gives every
method the same examples, initial weights and batches.

The tasks that train from scratch are in regime_tasks.py, and the fine-tunes in
regime_fine_tuning.py. They come in two halves: those on which adaptive mixing and BestModel were
designed, and those that had no part in the design.

Finished runs are kept in --out, so a second call continues.

    python regimes.py --data DIR
"""

import argparse
import copy
import math
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from common import cached, make_parser, print_table
from regime_fine_tuning import DESIGN_FINE_TUNES, UNSEEN_FINE_TUNES, FineTuningTask
from regime_tasks import DESIGN_TASKS, UNSEEN_TASKS, Task, TaskData, flip_and_shift
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional

import calmix
from calmix import mixing
from calmix.nn import BestModel

AnyTask = Task | FineTuningTask

HALVES = {"design": DESIGN_TASKS + DESIGN_FINE_TUNES, "unseen": UNSEEN_TASKS + UNSEEN_FINE_TUNES}
# A task is lost if a score is worse than its baseline by both 2% and its own margin of error.
MAX_LOG_RATIO = np.log(1.02)


@dataclass(frozen=True)
class Comparison:
    """A method and the weights that it keeps, against no mixing with the `baseline_weights`."""

    title: str
    method: str
    weights: str  # "best", "last" or "average"
    baseline_weights: str = "best"


COMPARISONS = [
    Comparison("Adaptive", "adaptive", "best"),
    Comparison("Adaptive, last epochs", "adaptive", "last", baseline_weights="last"),
    Comparison("`BestModel`", "none", "average"),
    Comparison("Adaptive and `BestModel`", "adaptive", "average"),
]
FIXED_STRENGTH = Comparison("`SKMixup()`", "paper", "best")


@dataclass(frozen=True)
class Change:
    """The logarithm of a ratio of scores, and half the width of its 95% confidence interval."""

    mean: float
    margin: float

    @classmethod
    def over_seeds(cls, log_ratios: np.ndarray) -> "Change":
        margin = stats.t.ppf(0.975, len(log_ratios) - 1) * stats.sem(log_ratios)
        return cls(log_ratios.mean(), margin)

    @classmethod
    def over_tasks(cls, changes: list["Change"]) -> "Change":
        """Average the changes of several tasks, whose errors are independent."""
        margin = math.hypot(*(change.margin for change in changes)) / len(changes)
        return cls(np.mean([change.mean for change in changes]), margin)

    @property
    def is_loss(self) -> bool:
        return self.mean > max(MAX_LOG_RATIO, self.margin)

    def __str__(self) -> str:
        return f"{np.expm1(self.mean):+.1%} ± {self.margin:.1%}"


def score(outputs: Tensor, y: Tensor, validation_outputs: Tensor, validation_y: Tensor) -> float:
    """Return the RMSE, or the NLL after a temperature that is fitted on the validation set."""
    if y.is_floating_point():
        return functional.mse_loss(outputs, y).sqrt().item()
    calibrator = calmix.calibrators.Temperature("logits")
    calibrator.fit(validation_outputs.float(), validation_y)
    return functional.cross_entropy(outputs.float() / calibrator.temperature_, y).item()


def train(
    task: AnyTask, data: TaskData, method_name: str, seed: int, autocast: torch.autocast
) -> dict[str, nn.Module]:
    """Train a network, and return it with its "best", its "last" and its "average" weights."""
    x, y = data.train.tensors
    torch.manual_seed(seed)
    # The batches have their own generator, so that a method's random draws do not change them.
    batch_generator = torch.Generator().manual_seed(seed)
    model = task.make_network(data)
    steps = task.epochs * math.ceil(len(x) / task.batch_size)
    learning_rates = task.make_schedule(model, steps)
    optimizer = learning_rates.optimizer
    criterion = functional.mse_loss if task.is_regression else None  # None is cross-entropy

    method = mixing.NoMixup()
    if method_name != "none":
        method = mixing.SKMixup(space="label" if task.is_regression else "embedding")
        if task.has_tokens:  # Token ids cannot be averaged, so mix the input of the head.
            method = mixing.ManifoldMixup(mixer=method)
    scheduler = None
    if method_name == "adaptive":
        scheduler = mixing.MixingScheduler(method, epochs=task.epochs)
    best_average = BestModel(model, steps=steps)

    models = {}
    lowest_loss = math.inf
    model.train()
    for _ in range(task.epochs):
        for rows in torch.randperm(len(x), generator=batch_generator).split(task.batch_size):
            inputs = flip_and_shift(x[rows]) if task.augment else x[rows]
            with autocast:
                loss = method.loss(model, inputs, y[rows], criterion)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            learning_rates.step()
            best_average.update()

        with autocast:
            validation_loss = best_average.validate([data.validation.tensors], criterion)
        if validation_loss < lowest_loss:
            lowest_loss = validation_loss
            models["best"] = copy.deepcopy(model)
        if scheduler is not None:
            scheduler.step(validation_loss)

    models["last"] = copy.deepcopy(model)
    best_average.restore()
    return models | {"average": model}


def train_and_test(
    task: AnyTask, method_name: str, seed: int, options: argparse.Namespace
) -> dict[str, float]:
    """Return the test score of each choice of weights."""
    data = task.draw_data(seed, options.data, options.out)
    uses_bfloat16 = options.bfloat16 and isinstance(task, FineTuningTask)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=uses_bfloat16)
    models = train(task, data, method_name, seed, autocast)
    validation_x, validation_y = data.validation.tensors
    x, y = data.test.tensors
    scores = {}
    for weights, model in models.items():
        model.eval()
        with torch.no_grad(), autocast:
            outputs = model(x)
            validation_outputs = model(validation_x)
        scores[weights] = score(outputs, y, validation_outputs, validation_y)
    return scores


def log_scores(
    task: AnyTask, method_name: str, weights: str, options: argparse.Namespace
) -> np.ndarray:
    """Return the logarithm of each seed's test score, training whichever runs are not finished."""
    n_seeds = options.fine_tuning_seeds if isinstance(task, FineTuningTask) else options.seeds
    scores = []
    for seed in range(n_seeds):
        path = options.out / task.title.replace(" ", "_") / f"{method_name}-{seed}.npz"
        run = cached(path, partial(train_and_test, task, method_name, seed, options))
        scores.append(run[weights])
    return np.log(scores)


def compare(task: AnyTask, comparison: Comparison, options: argparse.Namespace) -> Change:
    baseline = log_scores(task, "none", comparison.baseline_weights, options)
    scores = log_scores(task, comparison.method, comparison.weights, options)
    return Change.over_seeds(scores - baseline)


def print_results(tasks: list[AnyTask], options: argparse.Namespace) -> None:
    """Print a line for each task, then the means and the number of tasks that are lost."""
    comparisons = [FIXED_STRENGTH, *COMPARISONS] if options.fixed else COMPARISONS
    changes = {
        task: [compare(task, comparison, options) for comparison in comparisons] for task in tasks
    }
    lines = []
    for task in tasks:
        plain_score = np.exp(log_scores(task, "none", "best", options).mean())
        lines.append([task.title, task.epochs, f"{plain_score:.3f}", *changes[task]])

    groups = {"From scratch": Task, "Fine-tunes": FineTuningTask, "All": AnyTask}
    for title, kind in groups.items():
        group = [changes[task] for task in tasks if isinstance(task, kind)]
        if group:
            means = [Change.over_tasks(column) for column in zip(*group, strict=True)]
            lines.append([f"**{title}**", "", "", *means])
    columns = zip(*changes.values(), strict=True)
    tasks_lost = [sum(change.is_loss for change in column) for column in columns]
    lines.append(["**Tasks lost**", "", "", *tasks_lost])
    titles = [comparison.title for comparison in comparisons]
    print_table(["Task", "Epochs", "Plain loop", *titles], lines)


def main() -> None:
    """Run the chosen tasks, and print a table for each half."""
    parser = make_parser(__doc__, data=True, out="build/regimes")
    parser.add_argument("--halves", nargs="+", choices=list(HALVES), default=list(HALVES))
    parser.add_argument("--only", default="", help="run the tasks whose titles contain this")
    parser.add_argument("--fixed", action="store_true", help="add SK Mixup without a scheduler")
    parser.add_argument("--seeds", type=int, default=10, help="for training from scratch")
    parser.add_argument("--fine-tuning-seeds", type=int, default=3)
    parser.add_argument(
        "--bfloat16", action="store_true", help="fine-tune in bfloat16, if the processor has it"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    # A rare class may be missing from the validation set.
    warnings.simplefilter("ignore", calmix.CalmixWarning)

    for half in options.halves:
        tasks = [task for task in HALVES[half] if options.only in task.title]
        if tasks:
            print(f"\nThe {half} half")
            print_results(tasks, options)


if __name__ == "__main__":
    main()

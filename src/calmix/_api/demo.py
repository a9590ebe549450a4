"""`calmix demo`: a tour of the library on scikit-learn's handwritten digits.

The demo has three steps:

1. Train networks with and without Mixup in a plain PyTorch loop, on partly wrong labels.
2. Audit the calibration of one of the networks that used SK (Similarity Kernel) Mixup.
3. Fit a calibrator to that network, and audit it again.

A `NoisySplit` is one seed's training, calibration and test examples. Its labels `y` are wrong only
for some of the training examples.

The demo also saves an ordinary run, as `calmix train` would make from the true labels, and sample
CSV files on which to try the other commands.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calmix._api.audit import audit
from calmix._api.calibrate import calibrate
from calmix._io.tables.write import to_csv
from calmix._runs.run import Run, trained_run
from calmix._training.demo import NoisySplit, sample_mixes, train_methods
from calmix._training.evaluation import Evaluation
from calmix._training.experiment import TrainingData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import TrainOptions
from calmix._utils.arrays import Array
from calmix._utils.files import METRICS_FILE, write_file
from calmix._utils.notes import collect_warnings
from calmix._utils.progress import progress_bar
from calmix._utils.run_folder import check_writable
from calmix.report._demo import METHOD_TITLES, Demo, DemoSection
from calmix.report._result import write_result
from calmix.report._run import report_on_run

# The folder for the files on which the README's commands run.
SAMPLES = "samples"
_SEEDS = 8
# These bytes in metrics.json mark an earlier demo, which the next one may replace.
_DEMO_MARK = b'"demo": true'


def demo(out: Path, overwrite: bool) -> tuple[Run, Demo]:
    """Run the demo, save it in `out`, and return the ordinary run and the three steps' results."""
    metrics_file = out / METRICS_FILE
    holds_earlier_demo = metrics_file.is_file() and _DEMO_MARK in metrics_file.read_bytes()
    overwrite = overwrite or holds_earlier_demo
    check_writable(out, overwrite)
    from sklearn.datasets import load_digits

    digits = load_digits()
    splits = [NoisySplit.draw(digits.target, seed) for seed in range(_SEEDS)]
    with collect_warnings() as notes:
        steps = _run_steps(digits, splits)
        evaluation = _train_on_true_labels(digits, splits[0])
        report = report_on_run(evaluation, notes, section=DemoSection(evaluation, steps))
    run = trained_run(evaluation, report)
    run.save(out, overwrite=overwrite)
    write_result(steps.audit, out / "audit")
    write_result(steps.calibrated, out / "calibrated")
    _write_samples(out / SAMPLES, splits[0], steps.methods["sk"].logits[0])
    return run, steps


def _run_steps(digits: Any, splits: list[NoisySplit]) -> Demo:
    """Train each method, and then audit and calibrate SK Mixup's first network."""
    with progress_bar(visible=True, count="run {:,} of {:,}") as progress:
        methods = train_methods(
            digits.data,
            splits,
            lambda method, seed: progress(METHOD_TITLES[method], seed + 1, len(splits)),
        )
    split = splits[0]
    logits = methods["sk"].logits[0]  # The first seed's network, on every image.
    calibrator = calibrate(split.y[split.calibration], logits=logits[split.calibration]).predictor
    test_y = split.y[split.test]
    test_logits = logits[split.test]
    test_probs = calibrator.predict_proba(test_logits)
    return Demo(
        methods=methods,
        sample_mixes=sample_mixes(digits.images[split.train]),
        test_rows=len(test_y),
        audit=audit(test_y, logits=test_logits),
        calibrated=audit(test_y, test_probs),
    )


def _train_on_true_labels(digits: Any, split: NoisySplit) -> Evaluation:
    """Train and test an MLP as `calmix train` would, with each pixel as a column of a table."""
    from calmix._training.learners.base import Callback

    def as_table(rows: Array) -> dict[str, Array]:
        pixels = dict(zip(digits.feature_names, digits.data[rows].T, strict=True))
        return pixels | {"digit": digits.target[rows]}

    table = as_table(np.concatenate([split.train, split.calibration]))
    options = TrainOptions(table, "digit", test=as_table(split.test), model="mlp")
    data = TrainingData.read(TrainingRequest(options))
    experiment = data.prepare(data.split(seed=0), seed=0)  # the rows, assigned to folds and encoded
    # A table in memory has no file name for the report's title, so give it one.
    setup = replace(experiment.setup, data_name="scikit-learn's handwritten digits")
    experiment = replace(experiment, setup=setup)
    method = experiment.build_method("auto", settings={})
    model = experiment.fit(method, Callback())  # The base callback shows no progress.
    return experiment.evaluate(model)


def _write_samples(folder: Path, split: NoisySplit, logits: Array) -> None:
    """Write the CSV files for the README's commands: a table, predictions and a log."""
    from sklearn.datasets import load_breast_cancer

    tumours = load_breast_cancer()
    features = dict(zip(tumours.feature_names[:10], tumours.data.T[:10], strict=True))
    diagnosis = tumours.target_names[tumours.target].astype(object)
    is_new = np.arange(len(diagnosis)) % 10 == 0  # Every tenth row is left unlabelled, to predict.
    labelled = features | {"diagnosis": diagnosis}

    def predictions(rows: Array) -> dict[str, Array]:
        columns = {f"logit_{label}": column for label, column in enumerate(logits[rows].T)}
        return {"label": split.y[rows]} | columns

    tables = {
        "tumours": {name: values[~is_new] for name, values in labelled.items()},
        "new_tumours": {name: values[is_new] for name, values in features.items()},
        "predictions": predictions(split.calibration),
        "new_predictions": predictions(split.test),
        "log": _drifting_log(),
    }
    for name, columns in tables.items():
        write_file(folder / f"{name}.csv", to_csv(columns))


def _drifting_log() -> dict[str, Array]:
    """Make up a year in which the true odds double in September, and December has no labels yet."""
    rng = np.random.default_rng(0)
    rows_per_day = 40
    day = np.arange("2025-01", "2026-01", dtype="datetime64[D]").repeat(rows_per_day)
    risk = rng.beta(2, 8, len(day)).round(4)
    odds_ratio = np.where(day < np.datetime64("2025-09"), 1, 2)
    true_risk = odds_ratio * risk / (1 + (odds_ratio - 1) * risk)
    label = np.where(rng.random(len(day)) < true_risk, "1", "0")
    label[day >= np.datetime64("2025-12")] = ""
    return {"day": day.astype(str).astype(object), "label": label.astype(object), "p_1": risk}

"""The demo, on scikit-learn's bundled digits: mixing in a plain loop, an audit, and a calibrator."""

from pathlib import Path
from typing import Any

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import collect_warnings, suppress_warnings
from calmix._core.files import METRICS, Json, write_file
from calmix._core.options import TrainOptions
from calmix._core.predictions import Probabilities
from calmix._core.progress import Progress, progress_bar
from calmix._inputs.base import Request
from calmix._io.tables.write import to_csv
from calmix._runs.folders import check_writable
from calmix._runs.run import Run
from calmix._training.calibrate import calibrate
from calmix._training.experiment import TrainingData
from calmix.calibrators import Temperature
from calmix.report import audit
from calmix.report._format import measure
from calmix.report._result import write_result

SAMPLES = "samples"
_SEEDS, _EPOCHS = 3, 150
_TRAIN_ROWS, _CALIBRATION_ROWS, _NOISE = 300, 500, 0.2
_METHODS = {"No mixing": "none", "Mixup": "mixup", "Similarity kernel": "sk"}
_JUDGED = ("uncalibrated", "ece"), ("metrics", "nll")
_SETTING = (
    f"A plain network learns {_TRAIN_ROWS} handwritten digits by heart, though {_NOISE:.0%} of their labels were drawn "
    "at random. The other two are the same loop with one line changed. This is a setting that mixing is meant for; "
    "where a network does not memorise, it gains little or nothing."
)


def demo(out: Path, overwrite: bool) -> Run:
    """The run is what `train` makes of the true labels. Its report also has the plain loops' results."""
    overwrite = overwrite or ((out / METRICS).is_file() and b'"demo": true' in (out / METRICS).read_bytes())
    check_writable(out, overwrite)
    from sklearn.datasets import load_digits

    from calmix._learners.base import Callback

    digits, rng = load_digits(), np.random.default_rng(0)
    train, held, test = np.split(rng.permutation(len(digits.target)), np.cumsum([_TRAIN_ROWS, _CALIBRATION_ROWS]))
    y = digits.target.astype(np.int64)
    y[train] = np.where(rng.random(len(train)) < _NOISE, rng.integers(10, size=len(train)), y[train])
    tables = [
        dict(zip(digits.feature_names, digits.data[rows].T, strict=True)) | {"digit": digits.target[rows]}
        for rows in (np.r_[train, held], test)
    ]
    with collect_warnings() as notes, progress_bar(True, count="run {:,} of {:,}") as progress:
        logits = _plain_loops(digits.data / 16, y, train, progress)
        methods = {title: _measure(runs, y, held, test) for title, runs in logits.items()}
        plain = logits["No mixing"][0]
        calibrated = calibrate(y[held], logits=plain[held], calibrator="temperature")
        reports = {
            "audit": audit(y[test], logits=plain[test]),
            "calibrated": audit(y[test], calibrated.predictor.predict_proba(plain[test])),
        }
        steps: Json = {"setting": _SETTING, "seeds": _SEEDS, "calibration_rows": len(held)}
        lowest = (min(methods, key=lambda name: methods[name][stage][key]["value"]) for stage, key in _JUDGED)
        steps["outcome"] = "Lowest ECE before calibration: {}. Lowest NLL with a temperature: {}.".format(*lowest)
        steps |= {name: {"verdict": one.verdict, "metrics": one.metrics} for name, one in reports.items()}
        data = TrainingData.read(Request(TrainOptions(tables[0], "digit", test=tables[1], model="mlp")))
        experiment = data.prepare(data.split(0), 0)
        fitted = experiment.fit(experiment.method("auto", {}), Callback())
        fitted = fitted._replace(source="scikit-learn's handwritten digits")
        run = experiment.evaluate(fitted, notes, methods=methods, steps=steps, demo=True).run
    run.save(out, overwrite=overwrite)
    for name, report in reports.items():
        write_result(report, out / name)
    _write_samples(out / SAMPLES, y, plain, held, test)
    return run


def _plain_loops(x: Array, y: Array, train: Array, progress: Progress) -> dict[str, list[Array]]:
    from calmix._learners.plain import plain_logits

    logits: dict[str, list[Array]] = {title: [] for title in _METHODS}
    for title, name in _METHODS.items():
        for seed in range(_SEEDS):
            progress(title.lower(), seed + 1, _SEEDS)
            logits[title].append(plain_logits(x[train], y[train], x, name, seed, _EPOCHS))
    return logits


def _measure(runs: list[Array], y: Array, held: Array, test: Array) -> Json:
    """Means over the seeds, of the values and of their intervals' ends; and each seed's own."""
    seeds: list[Any] = []
    for logits in runs:
        with suppress_warnings():
            probs = Temperature("logits").fit(logits[held], y[held]).predict_proba(logits[test])
        before = Probabilities.from_scores(logits[test], "logits", y=y[test])
        seeds.append({"uncalibrated": measure(before, 15), "metrics": measure(before.with_calibrated(probs), 15)})
    means = {
        stage: {
            key: {end: float(np.mean([one[stage][key][end] for one in seeds])) for end in ends}
            for key, ends in found.items()
        }
        for stage, found in seeds[0].items()
    }
    return means | {"seeds": seeds}


def _write_samples(folder: Path, y: Array, logits: Array, held: Array, test: Array) -> None:
    """For the README's commands."""
    from sklearn.datasets import load_breast_cancer

    tumours = load_breast_cancer()
    table = dict(zip(tumours.feature_names[:10], tumours.data.T, strict=False))
    new = np.arange(len(tumours.target)) % 10 == 0
    files = {"new_tumours": {name: values[new] for name, values in table.items()}}
    table["diagnosis"] = tumours.target_names[tumours.target].astype(object)
    files["tumours"] = {name: values[~new] for name, values in table.items()}
    for name, rows in (("predictions", held), ("new_predictions", test)):
        files[name] = {"label": y[rows]} | {f"logit_{k}": column for k, column in enumerate(logits[rows].T)}
    for name, columns in files.items():
        write_file(folder / f"{name}.csv", to_csv(columns))

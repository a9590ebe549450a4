"""Three methods on scikit-learn's bundled digits."""

from dataclasses import replace
from typing import NamedTuple

from sklearn.datasets import load_digits

from calmix._errors import collect_warnings
from calmix._saved.predictor import Run
from calmix._tables.read import read_table
from calmix._training.rows import Columns
from calmix._training.steps import Progress
from calmix._training.tables.fitting import train
from calmix._training.tables.rows import prepare
from calmix.mixing import Mixup, NoMixup, SKMixup
from calmix.report._measures import Json

_EPOCHS = 40


class Demo(NamedTuple):
    run: Run  # the kernel's
    results: dict[str, Json]  # each method's report


def demo(progress: Progress) -> Demo:
    """The split, the starting weights and the number of epochs are the same for all three."""
    digits = load_digits()
    table = read_table(dict(zip(digits.feature_names, digits.data.T, strict=True)) | {"digit": digits.target})
    with collect_warnings() as notes:
        rows = replace(prepare(table, Columns("digit"), None, seed=0), source="scikit-learn's handwritten digits")
        results = {
            name: train(rows, method, epochs=_EPOCHS, progress=progress).report.to_dict()
            for name, method in (("No mixing", NoMixup()), ("Mixup", Mixup()))
        }
        run = train(rows, SKMixup(), epochs=_EPOCHS, progress=progress, notes=notes)
    results["Similarity kernel"] = run.report.to_dict()
    methods = {name: {key: result[key] for key in ("metrics", "uncalibrated")} for name, result in results.items()}
    run.report._add({"methods": methods, "demo": True})  # a later demo may replace this run, and no other
    return Demo(run, results)

"""Three methods on scikit-learn's bundled digits."""

from dataclasses import replace
from pathlib import Path

from calmix._errors import collect_warnings
from calmix._folders import METRICS, check_writable
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.run import Run
from calmix._progress import progress_bar
from calmix._workflows.experiment import TrainingData

_EPOCHS = 40
_METHODS = {"No mixing": "none", "Mixup": "mixup", "Similarity kernel": "sk"}


def demo(out: Path, overwrite: bool) -> Run:
    """The last method's run. The split, the starting weights and the number of epochs are the same for all three."""
    overwrite = overwrite or ((out / METRICS).is_file() and b'"demo": true' in (out / METRICS).read_bytes())
    check_writable(out, overwrite)
    from sklearn.datasets import load_digits

    from calmix._learners.base import Callback

    digits, methods = load_digits(), {}
    table = dict(zip(digits.feature_names, digits.data.T, strict=True)) | {"digit": digits.target}
    with collect_warnings() as notes, progress_bar(True) as progress:
        data = TrainingData.read(TrainOptions(data=table, target="digit", epochs=_EPOCHS))
        data = replace(data, source=replace(data.source, name="scikit-learn's handwritten digits"))
        experiment = data.prepare(data.split(0), 0)
        for title, name in _METHODS.items():
            fitted = experiment.fit(experiment.method(name, {}), Callback(progress))
            summary = experiment.evaluate(fitted, notes).run.report.to_dict()
            methods[title] = {key: summary[key] for key in ("metrics", "uncalibrated")}
        run = experiment.evaluate(fitted, notes, methods=methods, demo=True).run  # a later demo may replace this run
    run.save(out, overwrite=overwrite)
    return run

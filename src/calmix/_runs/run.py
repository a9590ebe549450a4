"""`Run`, the result of `calmix.train` and `calmix.calibrate`: a predictor and the report on it.

A *predictor* has three stages. Its *encoder* turns input into features, its *scorer* turns features
into raw outputs, and its *postprocessor* calibrates those. `Run.save` writes them to a folder, with
the report, its metrics and the predictions that it scored. `load.py` reads the predictor back.

`train` builds its result with `trained_run`, and `calibrate` its predictor with
`calibrating_predictor`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._data.predictions import Gaussians, Predictions, Probabilities
from calmix._io.predictions.conventions import DESIGN_COLUMNS, is_prediction_column
from calmix._io.tables.write import to_csv
from calmix._models.multicalibration.feature_profile import FeatureProfile
from calmix._models.postprocessor import PostProcessor
from calmix._models.predictions_encoder import PredictionsEncoder
from calmix._models.predictor import Predictor
from calmix._models.scorer import IdentityScorer
from calmix._models.subgroup_features import FeatureColumn
from calmix._utils.arrays import Array
from calmix._utils.files import (
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    Json,
    Tensors,
    add_prefix,
    to_json,
)
from calmix._utils.options import PathLike
from calmix._utils.run_folder import write_run
from calmix._utils.text import parse_boolean
from calmix.metrics._drift import ScoreProfile
from calmix.report import Report
from calmix.report._result import in_frame

if TYPE_CHECKING:
    from calmix._training.evaluation import Evaluation

# With more probabilities than this (rows × classes), a run has no predictions.csv.
_MAX_WRITTEN_CELLS = 20_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A predictor with its report, as `calmix.train` and `calmix.calibrate` return it.

    Print it for the verdict; a notebook shows the report.
    """

    predictor: Predictor
    report: Report
    _predictions: Predictions  # of the rows that the report scores
    _provenance: Json = field(default_factory=dict)  # a trained model's method, seed and versions

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the folder that `calmix.load` and `calmix predict` open.

        It appears whole, or not at all.

        Args:
            path: The folder.
            overwrite: Whether to replace a run that is already there.
        """
        files = {
            METRICS_FILE: to_json(self.report.to_dict()).encode(),
            REPORT_FILE: self.report.to_html().encode(),
        }
        if np.size(getattr(self._predictions, "probs", 0)) <= _MAX_WRITTEN_CELLS:
            files[PREDICTIONS_FILE] = to_csv(_prediction_columns(self._predictions))
        sections, tensors = _dump(self.predictor)
        write_run(Path(path), self._provenance | sections, tensors, files, overwrite)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return in_frame(self.report.to_html())


def trained_run(evaluation: "Evaluation", report: Report) -> Run:
    """Return the run for `evaluation`, which holds a trained model and its test predictions."""
    model = evaluation.model
    provenance = {
        "method": model.training.method.settings,
        "seed": model.seed,
        "versions": model.training.versions,
    }
    return Run(model.predictor, report, evaluation.calibrated, provenance)


def calibrating_predictor(
    postprocessor: PostProcessor,
    form: type[Predictions],
    columns: Mapping[str, str],
    na: Sequence[str] = (),
    profile: ScoreProfile | None = None,
    feature_profile: FeatureProfile | None = None,
    n_logprob_columns: int = 0,
) -> Predictor:
    """Return a predictor that calibrates another model's predictions.

    Its input is those predictions, so its scorer passes them on unchanged.

    Args:
        postprocessor: The fitted calibrator, with any multicalibration.
        form: The class of those predictions, such as `Probabilities` or `Gaussians`.
        columns: The names that their columns had.
        na: The user's markers of missing values, which matter only if there are features.
        profile: The quantiles of those predictions, against which later ones are checked for drift.
        feature_profile: The same for the features that the multicalibration uses.
        n_logprob_columns: How many columns they had, if they were log-probabilities.
    """
    features = []
    if postprocessor.multicalibrator:
        features = [
            FeatureColumn(encoding.name, encoding.kind, encoding.style)
            for encoding in postprocessor.multicalibrator.feature_encodings
        ]
    encoder = PredictionsEncoder(
        form=form,
        score_kind=getattr(postprocessor.calibrator, "inputs", "probs"),
        n_logprob_columns=n_logprob_columns,
        column_names=columns,
        features=features,
        na=tuple(na) if features else (),
        profile=profile,
        feature_profile=feature_profile,
    )
    return Predictor(encoder, IdentityScorer(architecture={}, weights={}), postprocessor)


def _dump(predictor: Predictor) -> tuple[Json, Tensors]:
    """Return the description and the tensors of each of a predictor's three sections."""
    sections: Json = {}
    tensors: Tensors = {}
    for name in ("encoder", "scorer", "postprocessor"):
        part = getattr(predictor, name)
        description, part_tensors = part.dump()
        sections[name] = {"kind": part.kind} | description
        tensors |= add_prefix(name, part_tensors)
    return sections, tensors


def _prediction_columns(rows: Predictions) -> dict[str, Any]:
    """Return the columns of predictions.csv, on which `calmix audit` gives the report's results."""
    # A prediction is identified by its line in the input file if that is known, or else by its row.
    row_numbers = np.arange(len(rows)) if rows.row is None else rows.row
    location = {"row": row_numbers} if rows.line is None else {"line": rows.line}
    candidates = location | rows.columns() | _design_columns(rows)
    columns = {name: values for name, values in candidates.items() if values is not None}
    for name, cells in rows.group.texts() if rows.group else ():
        # These columns divide the report into groups. One that is called "weight", for example,
        # is renamed, since an audit would take it for the sample weights.
        if is_prediction_column(name) or name.lower() in (*columns, *DESIGN_COLUMNS):
            columns["group" if "group" not in columns else f"group_{name}"] = cells
        else:
            columns[name] = cells
    return columns


def _design_columns(rows: Predictions) -> dict[str, Array | None]:
    """Return the weights, clusters, follow-up and prediction intervals of the rows."""
    columns = {"weight": rows.weight, "cluster": rows.cluster}
    follow_up = rows.follow_up  # for a time-to-event outcome, how long each row was observed
    if follow_up:
        # Here `rows.weight` includes a correction for censoring, which an audit computes again. So
        # only the user's own weights are written, unless they are all equal.
        is_weighted = np.ptp(follow_up.sampling_weight) > 0
        columns["weight"] = follow_up.sampling_weight if is_weighted else None
        columns["follow_up"] = follow_up.time
        columns["horizon"] = np.full(len(rows), follow_up.horizon)
        if follow_up.competing is not None:
            columns["competing_class"] = np.full(len(rows), follow_up.competing_label, dtype=object)
    if follow_up and isinstance(rows, Probabilities) and rows.positive is not None:
        event = rows.classes[rows.positive]
        if parse_boolean(event) != 1:  # an audit takes 1, true or yes for the event by itself
            columns["event_class"] = np.full(len(rows), event, dtype=object)
    if isinstance(rows, Gaussians) and rows.low is not None:
        columns["low"] = rows.low
        columns["high"] = rows.high
        columns["level"] = np.full(len(rows), rows.level)
    return columns

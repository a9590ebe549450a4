"""`calmix export`: one ONNX graph from raw input to calibrated output, checked against the run."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from calmix._core.errors import CalmixError, needs_extra, option, quote_path, suppress_warnings
from calmix._core.files import RUN_FILES, Json, finite, is_among, write_file
from calmix._predict.predictor import Predictor
from calmix._runs.load import load
from calmix._version import __version__
from calmix.report._auditor import LEVELS
from calmix.report._classification import ERROR_RATES

TOLERANCE = 1e-4


def export(run: Path, out: Path) -> Json:
    """Write the graph, and return what it takes and gives."""
    if is_among(out, (run / name for name in RUN_FILES)):
        raise CalmixError(f"{option('out')} {quote_path(out)} would overwrite part of the run. Choose another file.")
    predictor = load(run, accelerator="cpu")
    with needs_extra("onnx", "Exporting"):
        import torch  # noqa: F401, I001 (first, as what a slim install lacks above all)
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)

    from calmix._export.graph import to_onnx
    from calmix._export.inputs import describe_inputs

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with suppress_warnings(), warnings.catch_warnings(action="ignore"):
        inputs = describe_inputs(predictor)
        model, outputs = to_onnx(predictor, inputs)
        summary: Json = {"task": predictor.task, "classes": predictor.classes, "outputs": outputs}
        summary |= {"inputs": {one.name: one.meaning for one in inputs.tensors}, "limits": inputs.limits}
        summary["thresholds"] = _thresholds(predictor)
        metadata = {key: value if isinstance(value, str) else json.dumps(value) for key, value in summary.items()}
        onnx.helper.set_model_props(model, metadata | inputs.metadata | {"calmix": __version__})
        content, options = model.SerializeToString(), onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        served = session.run(None, {one.name: one.sample for one in inputs.tensors})
        summary["difference"] = _difference(predictor, inputs.rows, served)
    if not summary["difference"] <= TOLERANCE:
        raise CalmixError(
            f"The graph differs from the run by {summary['difference']:.2g}, and {TOLERANCE:g} is allowed, so it was "
            "not written. Serve this run with calmix.load, or fit it with a smooth calibrator such as temperature."
        )
    write_file(out, content)
    return summary


def _difference(predictor: Predictor, rows: Any, served: list[Any]) -> float:
    """The largest, in probability; for a regression, as a share of the mean's size and the std."""
    if predictor.classes is None:
        mean, std = predictor.predict(rows, return_std=True)
        return float(np.max(np.abs(np.array(served) - [mean, std]) / [np.abs(mean) + std, std]))
    own = predictor.predict_frame(rows)["confidence"] if served[0].ndim == 1 else predictor.predict_proba(rows)
    return float(np.abs(served[0] - np.asarray(own)).max())


def _thresholds(predictor: Predictor) -> Json:
    """The least confidence at which to answer; the least probability in a set, or the stds in half an interval."""
    held_out, task = predictor.postprocessor.thresholds, predictor.postprocessor.task
    found: Json = {"positive": None if task.positive is None or not task.classes else task.classes[task.positive]}
    if held_out and "confidence" in held_out.tensors:
        found["abstain"] = {f"{rate:g}": held_out.abstention(rate) for rate in ERROR_RATES}
    if held_out and "scores" in held_out.tensors:
        limits = {f"{level:g}": held_out.conformal(level) for level in LEVELS}
        found["conformal"] = {
            level: max(0.0, -limit) if task.classes else finite(limit) for level, limit in limits.items()
        }
    return found

"""Export a saved model as one ONNX graph, from raw input to calibrated output.

This implements the command `calmix export`. ONNX is a file format for models, which a server can
run without Python. A *run* is the folder that training or calibration saves. It loads as a
`Predictor`, which is the Python model that the graph must reproduce.

`export_run` takes four steps:

1. Build the graph's inputs, and draw synthetic rows for them (`inputs.py`).
2. Rebuild the predictor in torch, and trace that into a graph (`graph.py`).
3. Predict the synthetic rows with both the graph and the predictor (`verify.py`).
4. Write the file with its description (`metadata.py`), but only if the two agree.

Modules that need torch or onnx are imported inside the functions, so that a missing package gives
a clear error.
"""

import logging
import warnings
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from calmix._data.predictions import DEFAULT_INTERVAL_LEVEL
from calmix._models.postprocessor import PostProcessor
from calmix._models.tasks.decisions import require_statistics
from calmix._runs.load import load
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.files import RUN_FILES, Json, check_replaceable, is_same_file_as_any, write_file
from calmix._utils.messages import option, quote_path
from calmix._utils.notes import suppress_warnings
from calmix._utils.validation import check_fraction

if TYPE_CHECKING:
    from calmix._export.metadata import GraphDescription


# The most that the graph may differ from the run. For a classifier this is a probability. For a
# regression it is a multiple of the predicted standard deviation (std).
TOLERANCE = 1e-4


@dataclass(frozen=True)
class ExportResult:
    """A graph that was written, and its largest `difference` from the run on synthetic rows."""

    graph: "GraphDescription"
    difference: float

    def to_dict(self) -> Json:
        """Return the JSON of `calmix export`."""
        return asdict(self.graph) | {"difference": self.difference}


def export_run(
    run: Path, out: Path, level: float | None = None, overwrite: bool = False
) -> ExportResult:
    """Write a run's graph, if it agrees with the run.

    Args:
        run: The run's folder.
        out: The .onnx file to write.
        level: The level of a regression's prediction intervals.
        overwrite: Whether to replace a file that calmix did not export.
    """
    _check_output_name(run, out)
    predictor = load(run, accelerator="cpu")
    with needs_extra("onnx", "Exporting"):
        # torch comes first, so that the error in a calmix-slim installation names it.
        for module in ("torch", "onnx", "onnxruntime", "onnxscript"):
            import_module(module)
    from calmix._export.graph import to_onnx
    from calmix._export.inputs import build_inputs
    from calmix._export.metadata import add_metadata, is_calmix_graph
    from calmix._export.verify import largest_difference

    check_replaceable(out, overwrite, is_calmix_graph, command="export")
    level = _interval_level(predictor.postprocessor, level)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with suppress_warnings(), warnings.catch_warnings(action="ignore"):
        inputs = build_inputs(predictor)
        model = to_onnx(predictor, inputs, level)
        description = add_metadata(model, predictor, inputs, level)
        content = model.SerializeToString()
        del model  # A large graph should not be held in memory twice during the check.
        difference = largest_difference(content, predictor, inputs, level)
    if not difference <= TOLERANCE:  # Written this way, a NaN fails too.
        raise CalmixError(
            f"The graph differs from the run by {difference:.2g}, and {TOLERANCE:g} is allowed, "
            "so it was not written. Serve this run with calmix.load, or fit it with a smooth "
            "calibrator such as temperature."
        )
    write_file(out, content)
    return ExportResult(description, difference)


def _check_output_name(run: Path, out: Path) -> None:
    """Raise an error if `out` is one of the run's own files, or does not end in .onnx."""
    if is_same_file_as_any(out, (run / name for name in RUN_FILES)):
        raise CalmixError(
            f"{option('out')} {quote_path(out)} would overwrite part of the run. "
            "Choose another file."
        )
    if out.suffix.lower() != ".onnx":
        raise CalmixError(
            f"Cannot write {quote_path(out)}: a graph is saved as .onnx. "
            "Give a file name that ends in .onnx."
        )


def _interval_level(postprocessor: PostProcessor, requested_level: float | None) -> float | None:
    """Return the level of the graph's prediction intervals, or None if it gives none."""
    is_regression = postprocessor.task.has_std  # only a regression predicts a std
    if requested_level is None:
        # Intervals need the conformal scores that were saved from the calibration set.
        has_conformal_statistics = bool(postprocessor.calibration_statistics)
        return DEFAULT_INTERVAL_LEVEL if is_regression and has_conformal_statistics else None
    check_fraction(option("level"), requested_level)
    if not is_regression:
        raise CalmixError(
            f"{option('level')} is for a regression, so leave it out. A classifier's graph has the "
            "thresholds for prediction sets in its metadata."
        )
    require_statistics(postprocessor.calibration_statistics, "level")
    return requested_level

"""The JSON keys and the plots that the report of `calmix train` has beyond an ordinary audit.

They describe the training and the calibrator, and give diagnostics that depend on the data. For a
table, these are the permutation importances of its columns. For images, they are the most confident
mistakes, and the metrics on test images that are corrupted by noise or blur.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from calmix._training.diagnostics import (
    ColumnImportance,
    ImageDiagnostics,
    Mistake,
    TableDiagnostics,
)
from calmix._training.evaluation import Evaluation
from calmix._utils.arrays import Array
from calmix._utils.files import Json, finite_or_none
from calmix.report._calibrator import calibrator_json
from calmix.report._format import format_number
from calmix.report._json import estimate_json
from calmix.report._robustness import corruption_figures, levels_json
from calmix.report._training import Gallery, describe_training, training_figures

_THUMBNAIL_SIZE = (128, 128)  # in pixels


@dataclass(frozen=True)
class TrainedSection:
    """The part of a report that is about training. It implements the protocol `RunSection`.

    Attributes:
        evaluation: The fitted model, the audit of its predictions, and its diagnostics.
    """

    evaluation: Evaluation

    @property
    def template(self) -> str:
        """The name of the Jinja template for the page."""
        return "run.html"

    def to_dict(self) -> Json:
        """Return the JSON keys on training, the calibrator and the diagnostics."""
        model = self.evaluation.model
        content = dict(describe_training(model.training).json_keys)
        content["calibrator"] = calibrator_json(model.predictor.postprocessor.summarize())
        if self.evaluation.outlier_rate is not None:  # the fraction flagged as out-of-distribution
            content["outliers"] = self.evaluation.outlier_rate
        diagnostics = self.evaluation.diagnostics
        if isinstance(diagnostics, TableDiagnostics):
            content["importance"] = _importance_json(diagnostics.importance)
        elif isinstance(diagnostics, ImageDiagnostics):
            content["robustness"] = _robustness_json(diagnostics)
        return content

    def page_values(self) -> dict[str, object]:
        """Return the variables that the template needs, with the plots drawn."""
        training = describe_training(self.evaluation.model.training)
        figures = training_figures(training)

        diagnostics = self.evaluation.diagnostics
        mistakes = None
        if isinstance(diagnostics, ImageDiagnostics):
            mistakes = _mistakes_gallery(diagnostics.mistakes)
            figures |= corruption_figures(diagnostics.robustness)
        return {
            "figures": figures,
            "training": training,
            "diagnostics": diagnostics,
            "ranks_columns": isinstance(diagnostics, TableDiagnostics),
            "mistakes": mistakes,
            "image_url": image_url,
            "finite": finite_or_none,
        }


def image_url(pixels: Array) -> str:
    """Return a thumbnail of a uint8 image as a data URL, so that a page needs no other file."""
    from PIL import Image

    image = Image.fromarray(pixels)
    image.thumbnail(_THUMBNAIL_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _importance_json(importance: ColumnImportance | None) -> Json | None:
    """Convert the importance of each input column to JSON, if it was measured."""
    if importance is None:
        return None
    columns = [{"column": name} | estimate_json(loss) for name, loss in importance.columns.items()]
    return {"metric": importance.metric, "rows": importance.rows, "columns": columns}


def _robustness_json(diagnostics: ImageDiagnostics) -> Json:
    """Give the metrics at each level of each corruption, such as noise or blur."""
    robustness: Json = {"rows": diagnostics.corrupted_images}
    for name, results in diagnostics.robustness.items():
        robustness[name] = levels_json(results)
    return robustness


def _mistakes_gallery(mistakes: Sequence[Mistake]) -> Gallery | None:
    """Return the wrongly predicted images with their captions, or None if there are none."""
    if not mistakes:
        return None
    images = [mistake.pixels for mistake in mistakes]
    return Gallery(images, [_mistake_caption(dict(mistake.row.values)) for mistake in mistakes])


def _mistake_caption(row: Json) -> list[str]:
    """Return the lines under a mistake: its label, and what the model predicted."""
    if "mean" in row:  # a regression
        return [
            f"true {format_number(row['label'])}",
            f"predicted {format_number(row['mean'])} ± {format_number(row['std'])}",
        ]
    confidence = min(row["confidence"], 0.999)  # Rounding must not show it as certain.
    return [f"true {row['label']}", f"predicted {row['prediction']}, {confidence:.1%}"]

"""Saved runs. Only a run that holds a network imports torch."""

from calmix._folders import PathLike, read_run
from calmix._saved.predictor import Predictor
from calmix._saved.repair import Repair


def load(path: PathLike) -> Predictor:
    """Open a folder that `calmix train`, `calmix calibrate` or a calibrator's `save` wrote. It runs no stored code."""
    with read_run(path) as (model, tensors):
        if "architecture" not in model:
            return Repair.restore(model, tensors)
        if "pictures" in model:
            from calmix._saved.image_model import ImageModel

            return ImageModel.restore(model, tensors)
        from calmix._saved.table_model import TableModel

        return TableModel.restore(model, tensors)


__all__ = ["Predictor", "load"]

"""`calmix.load`. Only a run on images or texts imports torch."""

from calmix._accelerator import on_accelerator
from calmix._errors import CalmixError, suppress_warnings
from calmix._folders import PathLike, read_run
from calmix._inputs import kind_of_run
from calmix._inputs.predictions import PredictionsEncoder
from calmix._pipeline.postprocessor import PostProcessor
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.scorer import IdentityScorer
from calmix._tables.forms import PredictionColumns
from calmix.calibrators import Conformal, PerLabel

_FORMS: dict[type, str] = {PerLabel: "labels"}


@on_accelerator
def load(path: PathLike, *, accelerator: str | None = None) -> Predictor:
    """Open a folder that `train`, `calibrate` or a `save` wrote. It runs no stored code.

    Args:
        path: The folder.
        accelerator: For images and texts: "cpu", "cuda" or "mps". By default it is a GPU if there is one.
    """
    with read_run(path) as (model, tensors):
        post = PostProcessor.restore(model, tensors)
        if "architecture" in model:
            if model["architecture"]["outputs"] != post.task.outputs:
                raise CalmixError("its classes do not fit its network")
            predictor = Predictor(*kind_of_run(model).restore(model, tensors), post)
        else:
            encoder = PredictionsEncoder(
                form=model.get("form", _FORMS.get(type(post.calibrator), "scores" if post.task.classes else "normals")),
                inputs=getattr(post.calibrator, "inputs", "probs"),
                columns=PredictionColumns(**model.get("columns", {})),
            )
            predictor = Predictor(encoder, IdentityScorer(), post)
        if not isinstance(post.calibrator, Conformal):
            with suppress_warnings():  # a trial, so that missing state shows now as damage
                predictor.predict(predictor.encoder.example(post.task))
        return predictor

"""`calmix.load`, which rebuilds a predictor from the folder of a saved run.

A predictor has three stages, each with its own section in the saved description and its own prefix
among the saved tensors. The *encoder* turns input into features, the *scorer* turns features into
raw outputs, and the *postprocessor* calibrates those. Each section's "kind" selects the class that
restores it.

Only a run on images or texts imports torch.
"""

from pkgutil import resolve_name

from calmix._models.encoder import Encoder
from calmix._models.postprocessor import PostProcessor
from calmix._models.predictions_encoder import PredictionsEncoder
from calmix._models.predictor import Predictor
from calmix._models.scorer import Scorer
from calmix._runs.folders import read_run
from calmix._training.inputs import KINDS
from calmix._utils.devices import on_accelerator
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, strip_prefix
from calmix._utils.notes import suppress_warnings
from calmix._utils.options import PathLike
from calmix._utils.validation import lookup
from calmix.calibrators._conformal import Conformal

# The class of each kind of scorer. They are named and not imported, because one needs torch.
_SCORERS = {
    "identity": "calmix._models.scorer:IdentityScorer",
    "ensemble": "calmix._models.ensemble:EnsembleScorer",
    "pixels": "calmix._models.networks.pixel_scorer:PixelScorer",
}


def load(path: PathLike, *, accelerator: str | None = None) -> Predictor:
    """Open a folder that `train`, `calibrate` or a `save` wrote. It runs no stored code.

    Args:
        path: The folder.
        accelerator: For images and texts: "cpu", "cuda" or "mps". By default it is a GPU if there
            is one.
    """
    with on_accelerator(accelerator), read_run(path) as (model, tensors):
        postprocessor = PostProcessor.restore(
            model["postprocessor"], strip_prefix("postprocessor", tensors)
        )
        task = postprocessor.task
        # A run that only calibrates another model has no network, and so no "outputs" to check.
        if model["scorer"]["architecture"].get("outputs", task.n_outputs) != task.n_outputs:
            # `read_run` completes the sentence: "The run ... is damaged: its classes ...".
            raise CalmixError("its classes do not fit its network")
        encoder = _restore_encoder(model["encoder"], strip_prefix("encoder", tensors))
        scorer = _restore_scorer(model["scorer"], strip_prefix("scorer", tensors))
        predictor = Predictor(encoder, scorer, postprocessor)
        if not isinstance(postprocessor.calibrator, Conformal):
            # Predict one made-up row, so that any missing state is reported now, as damage.
            with suppress_warnings():
                predictor.predict(encoder.example(task), features=encoder.example_features())
        return predictor


def _restore_encoder(saved: Json, tensors: Tensors) -> Encoder:
    """Restore the encoder of a kind of input in `KINDS`, or of another model's predictions."""
    classes: list[type[Encoder]] = [*(kind.encoder for kind in KINDS), PredictionsEncoder]
    class_by_kind = {encoder_class.kind: encoder_class for encoder_class in classes}
    return lookup("kind of encoder", saved["kind"], class_by_kind).restore(saved, tensors)


def _restore_scorer(saved: Json, tensors: Tensors) -> Scorer:
    scorer_class = resolve_name(lookup("kind of scorer", saved["kind"], _SCORERS))
    scorer: Scorer = scorer_class(saved["architecture"], tensors)
    return scorer

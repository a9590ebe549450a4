"""A model and its calibrator as one torch module."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.files import strip_prefix
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.scores import as_scores
from calmix._utils.validation import lookup
from calmix.calibrators import Auto, Calibrator
from calmix.calibrators._base import is_built_in, list_stages
from calmix.calibrators._names import CALIBRATORS
from calmix.calibrators._stages import Stage
from calmix.mixing._batch import unwrap_logits
from calmix.nn._calibrator_module import CalibratorModule, stages_from_state
from calmix.nn._collect import BatchOutput, as_logits, concatenate, device_of, run_batches

# A model with an output for each pixel or token is fitted on a sample of at most this many logits.
_MAX_DENSE_LOGITS = 2**25
# `torch.compile` adds this to the keys of a module's state.
_COMPILED_PREFIX = "_orig_mod."


class _Layout(NamedTuple):
    """The shape of the logits that the calibrator was fitted on. It is saved as four numbers."""

    class_dim: int
    n_classes: int
    has_one_logit: bool  # Whether the model gives only the log-odds of class 1.
    has_positions: bool  # Whether each example has a label for each pixel or token.

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "_Layout":
        class_dim, n_classes, has_one_logit, has_positions = tensor.tolist()
        return cls(int(class_dim), int(n_classes), bool(has_one_logit), bool(has_positions))


class Calibrated(nn.Module):
    """A classifier whose `forward` gives calibrated log-probabilities.

    The calibrator is in its `state_dict`. After `fit`, `calibrator_` is the same calibrator for
    NumPy. A model with one logit gets two log-probabilities.

    Args:
        model: The trained network. It is not copied, and keeps its mode.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a
            copy is fitted.
    """

    def __init__(self, model: nn.Module, calibrator: str | Calibrator = "auto") -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise CalmixError(f"The model must be an nn.Module, not a {type(model).__name__}.")
        if not isinstance(calibrator, Calibrator):
            calibrator = lookup("calibrator", calibrator, CALIBRATORS)()
        if not is_built_in(calibrator):
            raise CalmixError(
                f"The calibrator {type(calibrator).__name__} is your own class, which calmix "
                "cannot convert to torch. Use one of calmix.calibrators, or apply yours to the "
                "logits that calmix.nn.collect returns."
            )
        self.model = model
        self.training = model.training
        self.calibrator = CalibratorModule([])
        self._unfitted_calibrator = calibrator
        self._layout: _Layout | None = None

    def fit(
        self,
        loader: Iterable[Any],
        *,
        target: str | int = "labels",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
        verbose: bool = True,
    ) -> Self:
        """Fit the calibrator on examples that the model did not train on, and return the module.

        Args:
            loader: Batches `(x, y, ...)`, or dicts of the labels and the model's keyword arguments.
            target: The key of the labels in a dict, or their position in a tuple. The items before
                that position are the model's inputs.
            ignore_index: The class id of the examples or positions to leave out.
            class_dim: The axis of the logits that has the classes.
            verbose: Whether to show progress.
        """
        outputs = run_batches(self.model, loader, target, ignore_index, class_dim, verbose)
        collected = concatenate(_subsample_positions(outputs))
        logits, y = collected
        _check_class_ids(y)
        check_not_probabilities(
            as_scores(logits, "logits"),
            "Remove the softmax or sigmoid at the end of the model, so that it returns logits.",
        )

        calibrator = copy.deepcopy(self._unfitted_calibrator)
        calibrator.inputs = "logits"
        if isinstance(calibrator, Auto):
            calibrator.fit(logits, y, clusters=collected.clusters)
        else:
            calibrator.fit(logits, y)
        self.calibrator_ = calibrator

        layout = _Layout(
            class_dim,
            calibrator.n_classes_,
            has_one_logit=logits.numel() == len(y),
            has_positions=collected.clusters is not None,
        )
        self._install(list_stages(calibrator), layout)
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the log-probabilities, in at least float32 and laid out as the logits are.

        Args:
            *args: The model's positional arguments.
            **kwargs: The model's keyword arguments.
        """
        layout = self._layout
        if layout is None:
            raise CalmixError(
                "This Calibrated is not fitted. Call fit(loader), or load_state_dict."
            )
        logits = as_logits(unwrap_logits(self.model(*args, **kwargs)))
        if layout.has_one_logit:
            logits = _as_two_classes(logits, layout)
        n_classes = logits.shape[layout.class_dim]
        if n_classes != layout.n_classes and not self.calibrator.takes_any_class_count:
            raise CalmixError(
                f"The model gives {n_classes} classes, and the calibrator was fitted on "
                f"{layout.n_classes}. Fit it again on this model."
            )
        log_probs = self.calibrator(logits.movedim(layout.class_dim, -1))
        return log_probs.movedim(-1, layout.class_dim)

    def _install(self, stages: Sequence[Stage], layout: _Layout) -> None:
        """Store the fitted stages and the layout as buffers, on the model's device."""
        module = CalibratorModule(stages)
        module.register_buffer("layout", torch.tensor(layout, dtype=torch.float64, device="cpu"))
        self.calibrator = module.to(device_of(self.model) or "cpu")
        self._layout = layout

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Create the saved calibrator's buffers before `load_state_dict` tries to fill them."""
        self._rename_compiled_keys(state_dict, prefix)
        saved = strip_prefix(f"{prefix}calibrator", state_dict)
        if "layout" in saved:
            layout = _Layout.from_tensor(saved.pop("layout"))
            self._install(stages_from_state(saved), layout)
            vars(self).pop("calibrator_", None)  # Any NumPy calibrator is from an earlier fit.
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _rename_compiled_keys(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Match the saved keys to this model's, in case only one of the two models was compiled."""
        own_keys = {
            key.replace(_COMPILED_PREFIX, ""): key for key in self.model.state_dict(prefix="model.")
        }
        for key in list(state_dict):
            if key.startswith(prefix):
                plain_key = key.removeprefix(prefix).replace(_COMPILED_PREFIX, "")
                state_dict[prefix + own_keys.get(plain_key, plain_key)] = state_dict.pop(key)


def _check_class_ids(y: Tensor) -> None:
    """Raise an error for float targets, unless they are one whole number for each example."""
    if not y.is_floating_point():
        return
    if y.numel() != len(y) or not y.frac().eq(0).all():
        raise CalmixError(
            "Calibrated needs class ids, and these targets are floats. For a multi-label task or a "
            "regression, fit PerLabel or VarianceScaling on the result of calmix.nn.collect."
        )


def _as_two_classes(logits: Tensor, layout: _Layout) -> Tensor:
    """Put a logit of 0 for class 0 beside the model's one logit."""
    ndim_with_class_axis = 3 if layout.has_positions else 2
    if logits.ndim < ndim_with_class_axis or logits.shape[layout.class_dim] != 1:
        logits = logits.unsqueeze(layout.class_dim)
    return torch.cat([torch.zeros_like(logits), logits], dim=layout.class_dim)


def _subsample_positions(outputs: Iterator[BatchOutput]) -> list[BatchOutput]:
    """Return the outputs, with a uniform sample of the pixels or tokens if there are too many.

    The sample is halved whenever it outgrows the limit, and later batches are thinned to match, so
    every position has the same chance to stay. Outputs with one label per example are all kept.
    """
    generator = torch.Generator().manual_seed(0)

    def thin(output: BatchOutput, keep_rate: float) -> BatchOutput:
        assert output.clusters is not None
        is_kept = torch.rand(len(output.y), generator=generator, device="cpu") < keep_rate
        return BatchOutput(output.logits[is_kept], output.y[is_kept], output.clusters[is_kept])

    kept: list[BatchOutput] = []
    keep_rate = 1.0
    n_logits = 0
    for output in outputs:
        kept.append(output if keep_rate == 1 else thin(output, keep_rate))
        n_logits += kept[-1].logits.numel()
        while output.clusters is not None and n_logits > _MAX_DENSE_LOGITS:
            kept = [thin(earlier, 0.5) for earlier in kept]
            keep_rate /= 2
            n_logits //= 2
    return kept

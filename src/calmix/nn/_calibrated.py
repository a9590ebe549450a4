"""A model and its calibrator as one torch module, with its decisions and its outlier flag."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.files import strip_prefix
from calmix._utils.notes import warn
from calmix._utils.validation import lookup
from calmix.calibrators import Auto, Calibrator, PerLabel
from calmix.calibrators._base import is_built_in, list_stages
from calmix.calibrators._names import CALIBRATORS
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.mixing._batch import Output, call_model, check_output, unwrap_logits
from calmix.mixing._tensors import Inputs, map_tensors, mapping_to_dict
from calmix.nn._calibrator_module import CalibratorModule, PerLabelModule, stages_from_state
from calmix.nn._collect import as_logits, device_of, evaluating
from calmix.nn._decisions import DecisionModule, Prediction
from calmix.nn._embeddings import run_and_embed
from calmix.nn._fitting import Passes, fit_calibrator
from calmix.nn._outliers import OutlierModule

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


class Outputs(NamedTuple):
    """The result of one forward pass. A field that was not computed is None."""

    logits: Tensor
    uncalibrated_logits: Tensor | None = None
    outlier: Tensor | None = None
    outlier_score: Tensor | None = None


class FittedFacts(NamedTuple):
    """The facts that a report needs about a fitted `Calibrated`."""

    calibrator_name: str  # It is empty if the state was saved without one.
    class_dim: int
    statistics: CalibrationStatistics | None


class Calibrated(nn.Module):
    """A classifier with calibrated probabilities, prediction sets, abstention and an OOD flag.

    `forward` gives calibrated logits, and `predict` gives the rest. Unless the model is
    multi-label, those logits are log-probabilities, in two columns for a binary model with one
    logit. All that `fit` learns is in the `state_dict`. After `fit`, `calibrator_` is the same
    calibrator for NumPy.

    Args:
        model: The trained network. It is not copied, and keeps its mode.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a
            copy is fitted.
        output: A function from the model's output to its logits, for a dict or a tuple.
    """

    def __init__(
        self,
        model: nn.Module,
        calibrator: str | Calibrator = "auto",
        *,
        output: Output | None = None,
    ) -> None:
        super().__init__()
        check_output(output)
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
        self.output = output
        self.calibrator: CalibratorModule | PerLabelModule = CalibratorModule([])
        self.decisions: DecisionModule | None = None
        self.detector: OutlierModule | None = None
        self._unfitted_calibrator = calibrator
        self._layout: _Layout | None = None
        self._calibrator_name = ""

    def fit(
        self,
        loader: Iterable[Any],
        *,
        reference: Iterable[Any] | None = None,
        target: str | int = "labels",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
        verbose: bool = True,
    ) -> Self:
        """Fit the calibrator on examples that the model did not train on, and return the module.

        Args:
            loader: Batches `(x, y, ...)`, or dicts of the labels and the model's keyword arguments.
                The labels are class ids, or for a multi-label model floats of 0 or 1, (B, labels).
            reference: Batches of training data, from which the out-of-distribution (OOD) score
                learns what is familiar. `loader` then sets its threshold, so the two must not share
                examples. Without it, `predict` gives no OOD flag.
            target: The key of the labels in a dict, or their position in a tuple. The items before
                that position are the model's inputs.
            ignore_index: The class id of the examples or positions to leave out.
            class_dim: The axis of the logits that has the classes.
            verbose: Whether to show progress.
        """
        if reference is loader:
            warn(
                "reference is the loader itself, so far more than 1% of familiar inputs may be "
                "flagged as out-of-distribution. Pass the training data as reference."
            )
        passes = Passes(self.model, self.output, target, ignore_index, class_dim, verbose)
        detector = None if reference is None else passes.fit_reference(reference)
        collected = passes.collect(loader, detector)
        calibrator = fit_calibrator(self._unfitted_calibrator, collected)

        module: CalibratorModule | PerLabelModule
        decisions = None
        if isinstance(calibrator, PerLabel):
            module = PerLabelModule([list_stages(label) for label in calibrator.calibrators_])
        else:
            module = CalibratorModule(list_stages(calibrator))
            decisions = DecisionModule.fit(calibrator, collected)
        layout = _Layout(
            class_dim,
            calibrator.n_classes_,
            has_one_logit=collected.logits.numel() == len(collected.y),
            has_positions=collected.clusters is not None,
        )
        self._install(module, layout, _chosen_name(calibrator), decisions, detector)
        self.calibrator_ = calibrator
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the calibrated logits, in at least float32 and laid out as the model's are.

        Args:
            *args: The model's positional arguments.
            **kwargs: The model's keyword arguments.
        """
        layout = self._fitted_layout()
        returned = self.model(*args, **kwargs)
        logits = unwrap_logits(returned) if self.output is None else self.output(returned)
        return self._calibrate(as_logits(logits), layout).movedim(-1, layout.class_dim)

    def predict(
        self, x: Inputs, *, level: float | None = None, error_rate: float | None = None
    ) -> Prediction:
        """Run the model once, in evaluation mode and without gradients, and return its answers.

        The guarantees hold for examples from the same distribution as the loader of `fit`.

        Args:
            x: A tensor (B, ...), or a tuple or dict of them that is spread over the model's
                arguments. It is moved to the model's device.
            level: The fraction of prediction sets that should hold the true class, such as 0.9.
            error_rate: The highest acceptable error rate among the answered examples, such as 0.05.
                `abstain` marks those to leave unanswered for that to hold, with 95% confidence.
        """
        layout = self._fitted_layout()
        device = device_of(self.model)
        inputs = map_tensors(lambda tensor: tensor.to(device), mapping_to_dict(x))
        with evaluating(self.model):
            outputs = self._run_model(inputs, layout)
            prediction = self._decide(outputs.logits, layout, level, error_rate)
        return prediction._replace(outlier=outputs.outlier, outlier_score=outputs.outlier_score)

    def extra_repr(self) -> str:
        """Name the calibrator that was fitted, for `repr`."""
        if self._layout is None:
            return f"calibrator={self._unfitted_calibrator.name!r}, not fitted"
        return f"calibrator={self._calibrator_name!r}" if self._calibrator_name else ""

    @property
    def _is_multilabel(self) -> bool:
        return isinstance(self.calibrator, PerLabelModule)

    def _fitted_layout(self) -> _Layout:
        if self._layout is None:
            raise CalmixError(
                "This Calibrated is not fitted. Call fit(loader), or load_state_dict."
            )
        return self._layout

    def _run_model(self, inputs: Inputs, layout: _Layout) -> Outputs:
        """Return the model's own logits, with the outlier flag and score if there is a detector."""
        if self.detector is None:
            return Outputs(as_logits(call_model(self.model, inputs, self.output)))
        embedded = run_and_embed(self.model, inputs, self.output, self.detector.middle_positions)
        has_one_label = not (layout.has_positions or self._is_multilabel)
        outlier, outlier_score = self.detector(embedded, has_one_label)
        return Outputs(embedded.logits, outlier=outlier, outlier_score=outlier_score)

    def _calibrate_in_float64(self, logits: Tensor, layout: _Layout) -> Tensor:
        # The thresholds are float64, and float32 would round the highest confidences to 1. Apple's
        # MPS has no float64.
        return self._calibrate(logits if logits.device.type == "mps" else logits.double(), layout)

    def _calibrate(self, logits: Tensor, layout: _Layout) -> Tensor:
        """Return the calibrated logits, with the classes on the last axis."""
        if layout.has_one_logit:
            logits = _as_two_classes(logits, layout)
        n_classes = logits.shape[layout.class_dim]
        if n_classes != layout.n_classes and not self.calibrator.takes_any_class_count:
            raise CalmixError(
                f"The model gives {n_classes} classes, and the calibrator was fitted on "
                f"{layout.n_classes}. Fit it again on this model."
            )
        return self.calibrator(logits.movedim(layout.class_dim, -1))

    def _decide(
        self, logits: Tensor, layout: _Layout, level: float | None, error_rate: float | None
    ) -> Prediction:
        """Return the probabilities and the decisions that follow from them."""
        calibrated = self._calibrate_in_float64(logits, layout)
        if self._is_multilabel:
            probs = calibrated.sigmoid()
            prediction = calibrated > 0
            confidence = calibrated.abs().sigmoid()
        else:
            probs = calibrated.exp()
            confidence, prediction = probs.max(dim=-1)

        in_set = None
        abstain = None
        if level is not None:
            in_set = self._decisions_for("level").sets(probs, prediction, level)
            in_set = in_set.movedim(-1, layout.class_dim)
        if error_rate is not None:
            abstain = self._decisions_for("error_rate").abstentions(confidence, error_rate)
        probs = probs.movedim(-1, layout.class_dim).to(logits.dtype)
        return Prediction(probs, prediction, confidence.to(logits.dtype), in_set, abstain)

    def _decisions_for(self, argument: str) -> DecisionModule:
        """Return the calibration set's statistics, or raise an error that names the `argument`."""
        if self._is_multilabel:
            raise CalmixError(
                f"{argument} needs one class for each example, and this model is multi-label. "
                "Leave it out."
            )
        if self.decisions is None:
            raise CalmixError(
                f"{argument} needs statistics of the calibration set, which the loaded state_dict "
                "lacks. Call fit(loader) again."
            )
        return self.decisions

    def _install(
        self,
        calibrator: CalibratorModule | PerLabelModule,
        layout: _Layout,
        name: str,
        decisions: DecisionModule | None,
        detector: OutlierModule | None,
    ) -> None:
        """Store the fitted parts as buffers, on the model's device."""
        calibrator.store({"layout": layout})
        if name:  # A `state_dict` holds only tensors, so the name is stored as its bytes.
            calibrator.store({"name": list(name.encode())})
        device = device_of(self.model) or "cpu"
        self.calibrator = calibrator.to(device)
        self.decisions = None if decisions is None else decisions.to(device)
        self.detector = None if detector is None else detector.to(device)
        self._layout = layout
        self._calibrator_name = name

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Create the saved parts' buffers before `load_state_dict` tries to fill them."""
        self._rename_compiled_keys(state_dict, prefix)
        saved = strip_prefix(f"{prefix}calibrator", state_dict)
        if "layout" in saved:
            layout = _Layout.from_tensor(saved.pop("layout"))
            name = bytes(saved.pop("name").int().tolist()).decode() if "name" in saved else ""
            decisions = None
            if strip_prefix(f"{prefix}decisions", state_dict):
                decisions = DecisionModule.from_state(state_dict, f"{prefix}decisions")
            detector = None
            if strip_prefix(f"{prefix}detector", state_dict):
                detector = OutlierModule.from_state(state_dict, f"{prefix}detector")
            self._install(_saved_calibrator(saved, layout), layout, name, decisions, detector)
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


def run_calibrated(model: Calibrated, inputs: Inputs) -> Outputs:
    """Run the model once, and return its logits both after and before calibration."""
    layout = model._fitted_layout()  # noqa: SLF001
    outputs = model._run_model(inputs, layout)  # noqa: SLF001
    calibrated = model._calibrate_in_float64(outputs.logits, layout)  # noqa: SLF001
    return outputs._replace(
        logits=calibrated.movedim(-1, layout.class_dim), uncalibrated_logits=outputs.logits
    )


def fitted_facts(model: Calibrated) -> FittedFacts:
    """Return the facts about a model, or raise an error if it is not fitted."""
    return FittedFacts(
        calibrator_name=model._calibrator_name,  # noqa: SLF001
        class_dim=model._fitted_layout().class_dim,  # noqa: SLF001
        statistics=None if model.decisions is None else model.decisions.statistics,
    )


def _chosen_name(calibrator: Calibrator | PerLabel) -> str:
    """Return the name of the calibrator, of the one that "auto" chose, or of each label's."""
    if isinstance(calibrator, PerLabel):
        names = sorted({_chosen_name(label) for label in calibrator.calibrators_})
        return f"{calibrator.name}: {', '.join(names)}"
    return calibrator.calibrator_.name if isinstance(calibrator, Auto) else calibrator.name


def _saved_calibrator(
    saved: Mapping[str, Tensor], layout: _Layout
) -> CalibratorModule | PerLabelModule:
    """Rebuild a calibrator from its part of a `state_dict`."""
    if not strip_prefix("labels", saved):
        return CalibratorModule(stages_from_state(saved))
    states = [strip_prefix(f"labels.{k}", saved) for k in range(layout.n_classes)]
    if not all(states):
        raise CalmixError(
            "The state_dict lacks the calibrator of a label. Load a complete one, or fit again."
        )
    return PerLabelModule([stages_from_state(state) for state in states])


def _as_two_classes(logits: Tensor, layout: _Layout) -> Tensor:
    """Put a logit of 0 for class 0 beside the model's one logit."""
    ndim_with_class_axis = 3 if layout.has_positions else 2
    if not layout.has_positions and logits.numel() != len(logits):
        raise CalmixError(
            f"The model gives logits of shape {tuple(logits.shape)}, and the calibrator was fitted "
            "on one logit for each example. Fit it again on this model."
        )
    if logits.ndim < ndim_with_class_axis or logits.shape[layout.class_dim] != 1:
        logits = logits.unsqueeze(layout.class_dim)
    return torch.cat([torch.zeros_like(logits), logits], dim=layout.class_dim)

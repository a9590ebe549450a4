"""All that follows a model's outputs: the calibrator, and the thresholds for abstaining, for sets and for outliers."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_choice, check_count, option, plural, quote, suppress_warnings
from calmix._folders import Json, Tensors, prefixed, under
from calmix._pipeline.outliers import Network, OutlierDetector
from calmix._pipeline.task import Regression, Task, make_task
from calmix._predictions import LEVEL, Gaussians, MultiLabel, Predictions, Probabilities, effective_rows
from calmix._splits import assign_folds
from calmix.calibrators import Auto, Calibrator, Conformal, Identity, PerLabel, Temperature, VarianceScaling
from calmix.calibrators._auto import FOLDS
from calmix.calibrators._base import check_takes_weights, dump, is_built_in, smoothed
from calmix.calibrators._names import CALIBRATORS, restore
from calmix.calibrators._thresholds import Thresholds


@dataclass(frozen=True)
class PostProcessor:
    task: Task
    calibrator: Any
    thresholds: Thresholds | None = None
    outliers: OutlierDetector | None = None
    std_power: float = 1.0
    rows: int = 0  # behind a trained model: so many cannot show a certainty, so its probabilities stay off 0 and 1

    def calibrate(self, raw: Any) -> Any:
        """With top labels alone, the calibrator has two classes: wrong, and right."""
        if isinstance(self.calibrator, Conformal):
            raise CalmixError("This run holds a Conformal, which changes no score. Use calmix.calibrators.load.")
        if isinstance(raw, MultiLabel):
            return replace(raw, probs=self.calibrator.predict_proba(raw.scores(self.calibrator.inputs)), logits=None)
        raw = self.task.flatten_std(raw, self.std_power)
        if isinstance(raw, Gaussians):
            mean = raw.mean.clip(*self.thresholds.bounds) if self.thresholds and self.rows else raw.mean
            return replace(raw, mean=mean, std=self.calibrator.predict_std(raw.std))
        probs = self.calibrator.predict_proba(_scores(raw, self.calibrator.inputs))
        if not isinstance(raw, Probabilities):
            return replace(raw, confidence=probs[:, 1])
        smooth = self.rows and type(self.calibrator) is not Identity
        return raw.with_probs(smoothed(probs, self.rows) if smooth else probs)

    def with_intervals(self, rows: Predictions) -> Predictions:
        """A regression's calibrated predictions gain the intervals that a report judges."""
        with suppress_warnings():
            return (
                self.thresholds.with_intervals(rows, LEVEL) if self.thresholds and isinstance(rows, Gaussians) else rows
            )

    def describe(self) -> tuple[str, Json]:
        """The calibrator in words; and for JSON, with its one number if it has one."""
        if isinstance(self.calibrator, PerLabel):
            parts = [replace(self, calibrator=one).describe() for one in self.calibrator.calibrators_]
            names = self.task.classes or []
            text = "; ".join(f"{quote(name)}: {words}" for name, (words, _) in zip(names, parts, strict=True))
            return text, {
                "name": PerLabel.name,
                "labels": {name: one for name, (_, one) in zip(names, parts, strict=True)},
            }
        chosen = self.calibrator.calibrator_ if isinstance(self.calibrator, Auto) else self.calibrator
        keys = ("temperature", "scale") if is_built_in(chosen) else ()
        summary = {"name": calibrator_name(chosen)} | {
            k: vars(chosen)[f"{k}_"] for k in keys if f"{k}_" in vars(chosen)
        }
        words = {Temperature: "temperature {temperature:.3g}", VarianceScaling: "variance scaling (std × {scale:.3g})"}
        text = words.get(type(chosen), "{name}").format_map(summary)
        text += ", chosen by cross-validation" * (chosen is not self.calibrator)
        if is_built_in(self.calibrator) and (offsets := np.count_nonzero(getattr(self.calibrator, "offsets_", 0))):
            text += f", and {plural(int(offsets), 'offset')} to set a class's count right"
        return text, summary

    def dump(self) -> tuple[Json, Tensors]:
        calibrator, tensors = dump(self.calibrator)
        model: Json = {"task": self.task.name, "classes": self.task.classes, "calibrator": calibrator}
        model["positive"] = self.task.positive
        held_out = self.thresholds.tensors if self.thresholds else {}
        tensors = prefixed("calibrator", tensors) | prefixed("held_out", held_out)
        if self.outliers:
            outliers, arrays = self.outliers.dump()
            model |= {"target": self.task.target, "rows": self.rows, "units": None, "outliers": outliers}
            if isinstance(self.task, Regression):
                model["units"] = {"centre": self.task.centre, "scale": self.task.scale, "spread_power": self.std_power}
            tensors |= prefixed("outliers", arrays)
        return model, tensors

    @classmethod
    def restore(cls, model: Json, tensors: Tensors) -> Self:
        calibrator, held_out = restore(model["calibrator"], under("calibrator", tensors)), under("held_out", tensors)
        thresholds = Thresholds(held_out, format1=model["format"] == 1) if held_out else None
        if (positive := model.get("positive")) is not None:
            check_count("positive", positive, 0, len(model["classes"]) - 1)
        if "architecture" not in model:
            return cls(make_task("label", model["classes"], None, positive), calibrator, thresholds)
        task = make_task(model["target"], model["classes"], model["units"], positive)
        outliers = OutlierDetector.restore(model["outliers"], under("outliers", tensors))
        power = model["units"]["spread_power"] if isinstance(task, Regression) else 1.0
        return cls(task, calibrator, thresholds, outliers, power, int(model["rows"]))


def fit_postprocessor(
    task: Task, held_out: Predictions, calibrator: Any, network: Network | None = None
) -> tuple[PostProcessor, Predictions]:
    """Fit everything that follows training, on labelled rows that the model did not learn from.

    Those rows come back calibrated. For another's model they are all the evidence there is, so each is then calibrated
    by a fit that did not see it.
    """
    bounds = task.bounds.widened(held_out.y) if network and isinstance(task, Regression) else None
    if network is None:
        post = PostProcessor(task, _fit_calibrator(calibrator, held_out))
        calibrated = _cross_validate(task, calibrator, held_out)
    else:
        power = task.std_power(held_out)
        rows = max(1, round(network.rows * min(1, effective_rows(held_out) / len(held_out))))
        # The epoch was chosen on the promise of a scaling, so leaving the network as it is is not among the choices.
        fitted = _fit_calibrator(calibrator, task.flatten_std(held_out, power), keep=False)
        post = PostProcessor(task, fitted, None, OutlierDetector.fit(network), power, rows)
        calibrated = post.calibrate(held_out)
    thresholds = None if isinstance(calibrated, MultiLabel) else Thresholds.fit(calibrated, bounds=bounds)
    return replace(post, thresholds=thresholds), calibrated


def calibrator_name(calibrator: Any) -> str:
    if isinstance(calibrator, str):
        return calibrator
    return calibrator.name if is_built_in(calibrator) else vars(type(calibrator)).get("name", type(calibrator).__name__)


def check_calibrator(calibrator: Any, task: str | None = None, weighted: bool = False) -> None:
    if not isinstance(calibrator, Calibrator | VarianceScaling):
        check_choice("calibrator", calibrator, [*CALIBRATORS, VarianceScaling.name])
    elif weighted:
        check_takes_weights(calibrator)
    of_std = calibrator == VarianceScaling.name or isinstance(calibrator, VarianceScaling)
    if task and calibrator != Auto.name and of_std != (task == Regression.name):
        raise CalmixError(
            f"The calibrator {calibrator_name(calibrator)!r} does not apply to {task}. "
            f"Leave {option('calibrator')} out."
        )


def _scores(rows: Any, inputs: str) -> Array:
    if isinstance(rows, Probabilities):
        return rows.scores(inputs)
    return Probabilities.from_scores(rows.confidence, "probs").scores(inputs)


def _fit_calibrator(given: Any, rows: Predictions, keep: bool = True) -> Any:
    """`given` is a name, or a calibrator that is copied. Only its public methods are called."""
    inputs = getattr(rows, "inputs", "probs")
    if not isinstance(given, str):
        calibrator = copy.deepcopy(given)
    elif isinstance(rows, Gaussians):
        calibrator = VarianceScaling()
    else:
        calibrator = Auto(inputs=inputs, keep=keep) if given == Auto.name else CALIBRATORS[given](inputs=inputs)
    extra = {"sample_weight": rows.weight, "clusters": rows.cluster if type(calibrator) is Auto else None}
    extra = {name: values for name, values in extra.items() if values is not None}
    if isinstance(rows, MultiLabel):
        return PerLabel(calibrator).fit(rows.scores(calibrator.inputs), np.where(rows.y < 0, np.nan, rows.y), **extra)
    if isinstance(rows, Gaussians):
        calibrator.fit(rows.mean, rows.std, rows.y, **extra)
    else:
        y = rows.y if isinstance(rows, Probabilities) else rows.events().y
        calibrator.fit(_scores(rows, calibrator.inputs), y, **extra)
    return calibrator


def _cross_validate(task: Task, calibrator: Any, rows: Predictions) -> Predictions:
    """Each fold repeats the whole fit, the choice of calibrator included."""
    key = "std" if isinstance(rows, Gaussians) else "probs" if hasattr(rows, "probs") else "confidence"
    fold = assign_folds(len(rows), FOLDS, np.random.default_rng(1), cluster=rows.cluster)
    values: Any = np.empty(getattr(rows, key).shape)
    with suppress_warnings():
        for held in fold == np.unique(fold)[:, None]:
            post = PostProcessor(task, _fit_calibrator(calibrator, rows[~held]))
            values[held] = getattr(post.calibrate(rows[held]), key)
        if isinstance(rows, Gaussians):
            rows, (low, high) = replace(rows, std=values), np.empty((2, len(rows)))
            for held in fold == np.unique(fold)[:, None]:
                wide = Thresholds.fit(rows[~held]).with_intervals(rows[held], LEVEL)
                low[held], high[held] = wide.low, wide.high
            return replace(rows, low=low, high=high)
    return rows.with_probs(values) if isinstance(rows, Probabilities) else replace(rows, **{key: values})

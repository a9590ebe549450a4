"""The words, JSON keys and pictures of `calmix demo`.

The demo trains a small network on handwritten digits, in three steps:

- Mix: train without mixing, with Mixup and with SK Mixup, on several seeds.
- Audit: check the calibration of SK Mixup's first network.
- Calibrate: fit a calibrator to that network, and audit it again.

SK Mixup (similarity kernel Mixup) sets how strongly two examples are mixed from their distance.
NLL is the negative log-likelihood, and ECE is the expected calibration error.

`Demo` holds the results and words them, for the terminal and the page. `DemoSection` adds them to
the report on the demo's run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from calmix._audit.metrics import Metrics
from calmix._audit.results import AuditResult
from calmix._training.demo import (
    CALIBRATION_ROWS,
    LABEL_NOISE,
    TRAIN_ROWS,
    MethodRuns,
    SampleMix,
    Scores,
)
from calmix._utils.arrays import Array
from calmix._utils.files import Json
from calmix.report._audit import Report, audit_document
from calmix.report._json import metrics_json
from calmix.report._result import VerdictText
from calmix.report._trained_section import TrainedSection, image_url

METHOD_TITLES = {"none": "No mixing", "mixup": "Mixup", "sk": "SK Mixup"}
# The key of each method in the JSON, which programs rely on. "Steered kernel" is an earlier name
# for adaptive SK Mixup.
_METHOD_KEYS = {"none": "No mixing", "mixup": "Mixup", "sk": "Steered kernel"}
SHOWN_METRICS = ("accuracy", "nll", "ece")
# The width in pixels and the darkness (0 is white, 1 is black) of the + and = between the digits.
_SIGN_WIDTH = 5
_SIGN_INK = 0.25


@dataclass(frozen=True)
class MixPicture:
    """A picture of "first + second = mix", with the pair's distance and mixing weight.

    `ink` holds the rows of pixels, from 0 (white) to 1 (black).
    """

    distance: float
    weight: float
    ink: list[list[float]]


@dataclass(frozen=True, kw_only=True)
class Demo:
    """The results of the demo's three steps: mix, audit and calibrate.

    Attributes:
        methods: The networks of each method, by its name.
        sample_mixes: Mixes of training digits, from the nearest pair to the farthest.
        test_rows: The number of test images.
        audit: The audit of SK Mixup's first network, before calibration.
        calibrated: The audit of the same network after calibration.
        calibration_rows: The number of validation images. They both choose the best epoch and fit
            the calibrator.
    """

    methods: Mapping[str, MethodRuns]
    sample_mixes: Sequence[SampleMix]
    test_rows: int
    audit: Report
    calibrated: Report
    calibration_rows: int = CALIBRATION_ROWS

    @property
    def seeds(self) -> int:
        """The number of seeds that each method was trained with."""
        return len(self.methods["sk"].scores)

    @property
    def verdict_before(self) -> VerdictText:
        """The verdict of the audit before calibration."""
        return audit_document(self.audit).verdict

    @property
    def verdict_after(self) -> VerdictText:
        """The second audit's verdict.

        That audit does not know that a calibrator was applied, and would advise applying one.
        """
        verdict = audit_document(self.calibrated).verdict
        if not verdict.status.has_error:
            return verdict
        action = "Some error remains, so calibrate on more data if an error of this size matters."
        return replace(verdict, action=action, how_to="")

    @property
    def metrics_before(self) -> Metrics:
        return _metrics_of(self.audit)

    @property
    def metrics_after(self) -> Metrics:
        return _metrics_of(self.calibrated)

    @property
    def mix_pictures(self) -> list[MixPicture]:
        return [_picture(mix) for mix in self.sample_mixes]

    @property
    def tables(self) -> dict[str, dict[str, Metrics]]:
        """The mean metrics, by the title of their table and then of their method."""
        means = {METHOD_TITLES[name]: runs.mean for name, runs in self.methods.items()}
        return {
            "Before calibration": {title: mean.uncalibrated for title, mean in means.items()},
            "After temperature scaling": {title: mean.calibrated for title, mean in means.items()},
        }

    @property
    def setup_text(self) -> str:
        """A paragraph on what was trained."""
        return (
            f"A small network is trained on {TRAIN_ROWS} handwritten digits, with "
            f"{LABEL_NOISE:.0%} of the labels drawn at random. Every method keeps its best epoch "
            f"on {self.calibration_rows} validation images. SK Mixup is meant for small, noisy "
            "data sets like this one. It gains nothing where a network does not overfit."
        )

    @property
    def comparison_text(self) -> str:
        """A sentence on how SK Mixup's NLL compares with that of the other methods."""
        nll = self.methods["sk"].calibrated_nll  # one value for each seed
        clauses = []
        for name, words in [("none", "no mixing"), ("mixup", "Mixup")]:
            other_nll = self.methods[name].calibrated_nll
            change = nll.mean() / other_nll.mean() - 1
            direction = "lower" if change < 0 else "higher"
            wins = f"lower in {(nll < other_nll).sum()} of {self.seeds} seeds"
            clauses.append(f"{abs(change):.0%} {direction} than with {words} ({wins})")
        return f"After temperature scaling, SK Mixup's NLL is {', and '.join(clauses)}."

    @property
    def calibration_text(self) -> str:
        """A sentence on what calibration changed."""
        ece_change = self._describe_change("ece")
        nll_change = self._describe_change("nll")
        return f"Calibration changed the ECE {ece_change}, and the NLL {nll_change}."

    def _describe_change(self, metric: str) -> str:
        before = self.metrics_before[metric]
        after = self.metrics_after[metric]
        assert before is not None
        assert after is not None
        return f"from {before.value:.3f} to {after.value:.3f}"


@dataclass(frozen=True)
class DemoSection(TrainedSection):
    """The usual section on a trained model, extended with the demo's three steps."""

    demo: Demo

    @property
    def template(self) -> str:
        return "demo.html"

    def to_dict(self) -> Json:
        """Return the results of the demo, in a form that can be saved as JSON."""
        demo = self.demo
        methods = {}
        for name, runs in demo.methods.items():
            seeds = [_scores_json(scores) for scores in runs.scores]
            methods[_METHOD_KEYS[name]] = _scores_json(runs.mean) | {"seeds": seeds}
        steps = {
            "setting": demo.setup_text,
            "seeds": demo.seeds,
            "calibration_rows": demo.calibration_rows,
            "mixes": [asdict(picture) for picture in demo.mix_pictures],
            "outcome": demo.comparison_text,
            "audit": {"verdict": demo.audit.verdict, "metrics": demo.audit.metrics},
            "calibrated": {"verdict": demo.calibrated.verdict, "metrics": demo.calibrated.metrics},
            "achieved": demo.calibration_text,
        }
        return super().to_dict() | {"methods": methods, "steps": steps, "demo": True}

    def page_values(self) -> dict[str, object]:
        values = {"demo": self.demo, "shown_metrics": SHOWN_METRICS, "ink_url": _ink_url}
        return super().page_values() | values


def _metrics_of(report: Report) -> Metrics:
    result = audit_document(report).result
    assert isinstance(result, AuditResult)
    return result.metrics


def _scores_json(scores: Scores) -> Json:
    return {
        "uncalibrated": metrics_json(scores.uncalibrated),
        "metrics": metrics_json(scores.calibrated),  # after calibration, as in an audit's JSON
    }


def _picture(mix: SampleMix) -> MixPicture:
    """Join two 8×8 digits and their mix into one picture, with + and = drawn between them."""
    plus, equals = np.zeros((2, len(mix.first), _SIGN_WIDTH))
    plus[3, 1:4] = _SIGN_INK  # the horizontal stroke
    plus[2:5, 2] = _SIGN_INK  # the vertical stroke
    equals[[2, 4], 1:4] = _SIGN_INK  # two horizontal strokes
    ink = np.hstack([mix.first, plus, mix.second, equals, mix.mixed])
    return MixPicture(mix.distance, mix.weight, ink.round(2).tolist())


def _ink_url(ink: list[list[float]]) -> str:
    """Return a `MixPicture`'s pixels as a data URL, dark on a white background."""
    pixels: Array = (255 - 255 * np.array(ink)).astype(np.uint8)
    return image_url(pixels)

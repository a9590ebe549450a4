"""The one way from data to a run: read, split, prepare, fit, evaluate."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from calmix._errors import quote, suppress_warnings
from calmix._folders import Json
from calmix._inputs import kind_of_data
from calmix._inputs.base import InputKind, Prepared
from calmix._learners.checkpoint import Checkpoint
from calmix._pipeline.copies import Copies
from calmix._pipeline.dataset import Source
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.postprocessor import PostProcessor, check_calibrator, fit_postprocessor
from calmix._pipeline.predictor import Predictor, score
from calmix._pipeline.run import Run
from calmix._pipeline.split import Datasets, Split
from calmix._predictions import Predictions
from calmix.report import Report
from calmix.report._groups import check_groups
from calmix.report._sections import Sections, TrainingSummary

if TYPE_CHECKING:
    from calmix._learners.base import Callback
    from calmix.mixing import Method


@dataclass(frozen=True)
class TrainingData:
    """The data, read once for any number of splits."""

    options: TrainOptions
    kind: InputKind
    source: Source
    copies: Copies

    @classmethod
    def read(cls, options: TrainOptions) -> Self:
        kind = kind_of_data(options)
        source = kind.read(options)
        return cls(options, kind, source, Copies.find(source))

    def check_method(self, method: "str | Method", settings: Json) -> None:
        """A mistake in it should not show only after all the rows are embedded."""
        if self.source.embedded:
            from calmix._learners.methods import build_method

            build_method(method, settings, self.source.task.name)

    def split(self, seed: int, format1: bool = False, test: bool = True) -> Split:
        copies = None if format1 else self.copies
        return Split.draw(self.source, copies, seed, folds=self.source.cross_validated, test=test)

    def prepare(self, split: Split, seed: int, format1: bool = False) -> "Experiment":
        """In a comparison or tuning of `format1`, training treats all rows as independent, as its first runs did."""
        data = split.apply(self.copies.as_clusters(self.source))
        self.copies.announce(split.train, split.test)
        if format1:
            validation = data.validation and replace(data.validation, cluster=None)
            data = data._replace(train=replace(data.train, cluster=None), validation=validation)
        task = self.source.task.fit(data.train, self.options.positive)
        check_calibrator(self.options.calibrator, task.name, weighted=data.train.weight is not None)
        if data.test and data.test.group is not None:
            check_groups(data.test.group)
        prepared = self.kind.prepare(replace(self.source, task=task), data, self.options)
        if format1 and self.source.cross_validated:
            prepared = prepared._replace(learner=replace(prepared.learner, controls=False))  # type: ignore[call-arg]
        from calmix._learners.devices import device_title

        description = {"Task": str(task)} | self._describe(data) | prepared.description
        description["Device"] = device_title(prepared.learner.device)
        if prepared.encoder.device not in (None, prepared.learner.device.type):
            description["Device"] += f", and {prepared.encoder.device} to embed"
        return Experiment(self, split, data, seed, prepared._replace(description=description), format1)

    def _describe(self, data: Datasets) -> dict[str, str]:
        folds = f", in {data.folds.max() + 1} folds" if len(data.folds) else ""
        sizes = [f"{len(data.train):,} to train{' and calibrate' * (not data.validation)} on{folds}"]
        uses = {"stop and calibrate": data.validation, "test": data.test}
        sizes += [f"{len(part):,} to {use} on" for use, part in uses.items() if part]
        description, options = {"Rows": "; ".join(sizes)}, self.options
        if options.time:
            description["Split"] = f"in order of {quote(options.time)}, holding out the latest rows"
        if options.split_by:
            description["Split"] = f"rows with the same {quote(options.split_by)} stay together"
        return description | ({"Weights": quote(options.weight)} if options.weight else {})


class FittedModel(NamedTuple):
    """A predictor that has not seen a test row, and how it was made."""

    predictor: Predictor
    held_out: Predictions  # before calibration
    training: TrainingSummary
    source: str
    seed: int

    def build_run(self, after: Predictions, before: Predictions, sections: Sections) -> Run:
        """Its report scores these predictions, from after and before calibration."""
        post, training = self.predictor.postprocessor, self.training
        after, (calibrator, summary) = post.with_intervals(after), post.describe()
        sections = replace(
            sections,
            title=f"Trained on {self.source}",
            description=training.description | {"Calibrator": calibrator},
            extra=training.extra | {"calibrator": summary} | sections.extra,
            training=training,
        )
        report = Report(after, uncalibrated=before, thresholds=post.thresholds, sections=sections)
        provenance = {"method": training.extra["method"], "seed": self.seed, "versions": training.versions}
        return Run(self.predictor, report, after, provenance)


class Evaluation(NamedTuple):
    run: Run
    after: Predictions  # of the test rows
    before: Predictions


@dataclass(frozen=True)
class Experiment:
    """One split, ready to be trained on in any number of ways."""

    data: TrainingData
    split: Split
    datasets: Datasets  # not encoded
    seed: int
    prepared: Prepared
    format1: bool = False

    def with_epochs(self, epochs: int) -> Self:
        return replace(self, prepared=self.prepared._replace(learner=replace(self.prepared.learner, epochs=epochs)))

    def method(self, given: "str | Method", settings: Json) -> "Method | None":
        """None if the mixing is to be chosen while training."""
        from calmix._learners.methods import build_method

        learner = self.prepared.learner
        return build_method(given, settings, learner.task.name) or learner.default_method()

    def fit(self, method: "Method | None", callback: "Callback", checkpoint: Checkpoint | None = None) -> FittedModel:
        encoder, learner, _, description = self.prepared
        scorer, held_out, network, training = learner.fit(method, self.seed, callback, checkpoint)
        raw = learner.task.predictions(held_out.features, **held_out.metadata())
        post, _ = fit_postprocessor(learner.task, raw, self.data.options.calibrator, network)
        training = replace(training, description=description | training.description)
        before = self._before_calibration(raw, post)
        return FittedModel(Predictor(encoder, scorer, post), before, training, self.data.source.name, self.seed)

    def evaluate(self, fitted: FittedModel, notes: list[str], repeated: bool = False, **extra: Any) -> Evaluation:
        """The first and only look at the test rows."""
        test, post = self.prepared.test, fitted.predictor.postprocessor
        assert test is not None
        raw = score(fitted.predictor, [test.features], **test.metadata())
        before, after = self._before_calibration(raw, post), post.calibrate(raw)
        with suppress_warnings():  # encoding the test rows has given them
            found, mistakes = self.data.kind.examine(fitted.predictor, self.datasets, test, after, self.seed, repeated)
        extra = {"outliers": raw.average(np.asarray(raw.outlier))} | found | extra
        sections = Sections(rows_are="test rows", notes=notes, extra=extra, mistakes=mistakes)
        return Evaluation(fitted.build_run(after, before, sections), after, before)

    def _before_calibration(self, raw: Predictions, post: PostProcessor) -> Predictions:
        """Format 1 counted the flattening of a regression's std as part of the network."""
        return post.task.flatten_std(raw, post.std_power) if self.format1 else raw

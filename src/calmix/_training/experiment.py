"""The one path from data to a tested model, which `train`, `compare` and `tune` all take.

    data = TrainingData.read(request)                  # Read and check the user's table or images.
    experiment = data.prepare(data.split(seed), seed)  # Split the rows, and encode them.
    method = experiment.build_method("mixup", {})      # Choose a variant of Mixup.
    model = experiment.fit(method, callback)           # Train, and then calibrate.
    evaluation = experiment.evaluate(model)            # Measure the predictions for the test rows.

The steps are separate so that slow ones can be shared: `compare` reads the data once for all its
seeds, and `tune` encodes one split for all its trials.

Nothing leaks from the test rows. The preprocessing and the model are fitted on the training rows,
and the calibrator on held-out predictions: those of a validation set, or out of fold.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from calmix._audit.groups import check_groups
from calmix._audit.tolerances import parse_tolerances
from calmix._data.dataset import Datasets
from calmix._data.predictions import Predictions
from calmix._models.calibrator_check import check_calibrator
from calmix._models.calibrator_summary import calibrator_name
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.prediction_steps import predict_uncalibrated
from calmix._models.predictor import Predictor
from calmix._training.data_options import DataOptions
from calmix._training.duplicates import Duplicates
from calmix._training.evaluation import Evaluation, FittedModel, evaluate_predictions
from calmix._training.inputs import load_data
from calmix._training.inputs.base import InputKind, LoadedData, PreparedSplit, TestedModel
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.numeric_ids import check_numeric_ids
from calmix._training.pixel_methods import find_pixel_method
from calmix._training.settings import MethodSpec
from calmix._training.setup import TrainingSetup
from calmix._training.split import Split
from calmix._utils.files import Json
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._base import Identity

# The learners load torch, so they are imported only once the input has passed its checks.
if TYPE_CHECKING:
    from calmix._training.learners.base import Callback, CheckpointStore, TrainingResult
    from calmix.mixing._method import Method


@dataclass(frozen=True)
class TrainingData:
    """The data, read once for any number of splits.

    Attributes:
        kind: The reader and encoder for this kind of input: tables or images.
        loaded: All the rows as they were read, with the user's options and the task (classification
            or regression of a target column).
        duplicates: The repeated rows, which every split keeps together.
    """

    kind: InputKind
    loaded: LoadedData
    duplicates: Duplicates

    @classmethod
    def read(cls, request: TrainingRequest, methods: Iterable[MethodSpec] = ()) -> Self:
        """Read and check the data.

        Args:
            request: The user's options, which include the data or their path.
            methods: The variants of Mixup that will be trained, which affect the choice of model.
        """
        options = request.options
        specs = list(methods)
        check_calibrator(options.calibration.calibrator)
        # Some methods, such as CutMix, mix pixels. The reader must know of one, so that it does not
        # choose a frozen network, with which training would see only embeddings.
        kind, source = load_data(replace(request, pixel_method=find_pixel_method(specs)))
        parse_tolerances(options.reporting.tolerances, source.task.family)  # Raises if invalid.
        if source.uses_frozen_model:  # A frozen pretrained model will embed the texts or images.
            # Embedding all the rows is slow, so build each method first to find any mistake in it.
            from calmix._training.learners.methods import build_method

            for spec in specs:
                build_method(spec.method, spec.settings, source.task)
        return cls.from_loaded(kind, source)

    @classmethod
    def from_loaded(cls, kind: InputKind, loaded: LoadedData) -> Self:
        """Finish the search for rows that are not independent, in data that have been read."""
        duplicates = Duplicates.find(loaded)
        loaded = check_numeric_ids(loaded, duplicates.cluster_ids["train"])
        return cls(kind, loaded, duplicates)

    @property
    def options(self) -> DataOptions:
        """The user's options."""
        return self.loaded.request.options

    def split(self, seed: int, with_test_set: bool = True) -> Split:
        """Draw the split of this seed. The same seed always gives the same split."""
        return Split.draw(self.loaded, self.duplicates, seed, with_test_set)

    def prepare(self, split: Split, seed: int) -> "Experiment":
        """Fit the preprocessing on a split's training rows, and encode all its rows."""
        options = self.options
        datasets = split.apply(self.duplicates.sets_with_clusters(self.loaded))
        self.duplicates.warn_about_duplicates(self.loaded, split.train, split.test)
        # Facts about the target, such as the positive class, come from the training rows alone.
        task = self.loaded.task.fit(datasets.train, options.reporting.positive)

        # These checks need the split, and come before the slow step of encoding.
        is_weighted = datasets.train.weight is not None
        check_calibrator(options.calibration.calibrator, task.family, weighted=is_weighted)
        if datasets.test and datasets.test.group is not None:
            check_groups(datasets.test.group)  # the subgroups for which the report gives results

        prepared = self.kind.prepare(replace(self.loaded, task=task), datasets)
        setup = self._record_setup(datasets, prepared)
        return Experiment(
            data=self, split=split, datasets=datasets, seed=seed, prepared=prepared, setup=setup
        )

    def _record_setup(self, datasets: Datasets, prepared: PreparedSplit) -> TrainingSetup:
        """Record the sizes of the sets and calmix's choices, for the report."""
        from calmix._models.networks.devices import device_title

        learner = prepared.learner
        n_folds = int(datasets.folds.max()) + 1 if len(datasets.folds) else 0
        return TrainingSetup(
            data_name=self.loaded.request.data_name,
            task=learner.task,
            train_rows=len(datasets.train),
            n_folds=n_folds,
            validation_rows=len(datasets.validation or ()),
            test_rows=len(datasets.test or ()),
            time_column=self.options.time,
            cluster_column=self.options.split_by,
            weight_column=self.options.weight,
            encoder=prepared.encoder,
            details=prepared.details,
            device=learner.device.type,
            device_title=device_title(learner.device),
        )


@dataclass(frozen=True)
class Experiment:
    """One split, ready to be trained on in any number of ways.

    Attributes:
        data: All the rows, as they were read.
        split: The choice of training, validation and test rows.
        datasets: Those sets of rows, not encoded.
        seed: The random seed for training.
        prepared: The fitted preprocessing (`encoder`), the encoded test rows, and the object that
            trains models (`learner`), which holds the encoded training and validation rows.
        setup: The sizes of the sets and calmix's choices, for the report.
    """

    data: TrainingData
    split: Split
    datasets: Datasets
    seed: int
    prepared: PreparedSplit
    setup: TrainingSetup

    @property
    def planned_epochs(self) -> int:
        """The number of epochs that are run unless training stops early."""
        return self.prepared.learner.planned_epochs

    def with_epochs(self, epochs: int) -> Self:
        """Return the same experiment with a fixed number of epochs."""
        learner = replace(self.prepared.learner, epochs=epochs)
        return replace(self, prepared=replace(self.prepared, learner=learner))

    def build_method(self, method: "str | Method", settings: Json) -> "Method | None":
        """Build a variant of Mixup, from its name or an object, with these hyperparameters.

        The name "auto" gives the learner's default, or None if it will choose while it trains.
        """
        from calmix._training.learners.methods import build_method

        learner = self.prepared.learner
        return build_method(method, settings, learner.task) or learner.default_method()

    def fit(
        self,
        method: "Method | None",
        callback: "Callback",
        checkpoint: "CheckpointStore | None" = None,
    ) -> FittedModel:
        """Train a model, and calibrate it on its held-out predictions.

        Args:
            method: The mixing method, or None to let the learner choose one.
            callback: The receiver of the training's progress.
            checkpoint: Where to save the training's state, so that it can be resumed.
        """
        learner = self.prepared.learner
        trained = learner.fit(method, self.seed, callback, checkpoint)
        held_out = self._held_out_predictions(trained)
        calibrator = self.data.options.calibration.calibrator
        standardisation = self.prepared.encoder.embedding_standardisation
        outlier_data = trained.outlier_data._replace(standardisation=standardisation)
        in_sample = self._in_sample_predictions(trained)
        postprocessor, _ = fit_postprocessor(
            learner.task, held_out, calibrator, outlier_data, in_sample
        )
        encoder = trained.encoder or self.prepared.encoder
        return FittedModel(
            predictor=Predictor(encoder, trained.scorer, postprocessor),
            held_out=held_out,
            setup=self.setup,
            training=trained.summary,
            seed=self.seed,
        )

    def _held_out_predictions(self, trained: "TrainingResult") -> Predictions:
        """Return the validation or out-of-fold predictions, on which to fit the calibrator."""
        outputs = (
            trained.calibration_set.features
        )  # Here these are the model's outputs, such as logits.
        calibration = self.data.options.calibration
        will_calibrate = calibrator_name(calibration.calibrator) != Identity.name
        if will_calibrate:
            # In cross-validation, each held-out row is predicted by one fold's model. A new row is
            # predicted by the mean of all folds' models, whose logits should be scaled up by the
            # factor `sharpening` (1 or more). Dividing the held-out outputs by that factor makes
            # the calibrator learn to apply it.
            outputs = outputs / trained.outlier_data.sharpening
        task = self.prepared.learner.task
        labels_and_weights = trained.calibration_set.metadata()
        return task.predictions(outputs, **labels_and_weights)

    def _in_sample_predictions(self, trained: "TrainingResult") -> Predictions | None:
        """Return a cross-validated binary classifier's predictions for its own training rows.

        They serve only as a second check on the thresholds for a minimum recall or precision.
        """
        learner = self.prepared.learner
        is_binary = len(learner.task.classes or ()) == 2
        is_cross_validated = learner.data.validation is None
        has_new_features = trained.encoder is not None  # which the training rows lack
        if not is_binary or not is_cross_validated or has_new_features:
            return None
        rows = learner.data.train[: len(trained.calibration_set)]
        outputs = [batch for batch, _ in trained.scorer.batches(rows.features)]
        return learner.task.predictions(np.concatenate(outputs), **rows.metadata())

    def evaluate(self, model: FittedModel, skip_slow_diagnostics: bool = False) -> Evaluation:
        """Predict and measure the test rows, which neither training nor calibration has seen.

        Args:
            model: A model from `fit`.
            skip_slow_diagnostics: Whether to leave out slow checks, such as the importance of each
                column. A comparison does, because it evaluates many models.
        """
        test = self.prepared.test
        assert test is not None
        assert self.datasets.test is not None
        predictor = model.predictor
        test = self.data.kind.add_trained_features(test, self.datasets.test, predictor.encoder)
        uncalibrated = predict_uncalibrated(predictor, [test.features], **test.metadata())
        calibrated = predictor.postprocessor.calibrate(uncalibrated)

        tested = TestedModel(
            predictor=predictor,
            raw_sets=self.datasets,
            encoded_test=test,
            predictions=calibrated,
            seed=self.seed,
            in_comparison=skip_slow_diagnostics,
        )
        with suppress_warnings():  # Encoding the test rows has issued these warnings already.
            diagnostics = self.data.kind.diagnose(tested)

        # The evaluation searches the test rows' own columns for segments that are miscalibrated.
        with_covariates = replace(calibrated, features=self.prepared.covariates)
        tolerances = self.data.options.reporting.tolerances
        evaluation = evaluate_predictions(
            model, with_covariates, uncalibrated, tolerances, self.datasets.test.unlabelled_fraction
        )
        is_out_of_distribution = np.asarray(uncalibrated.outlier)
        outlier_rate = uncalibrated.average(is_out_of_distribution)
        return replace(evaluation, outlier_rate=outlier_rate, diagnostics=diagnostics)

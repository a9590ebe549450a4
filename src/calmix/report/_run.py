"""The report on a model that calmix trained, and its table of how the model was made.

A run is one call of `calmix train`. Its report is an audit of the model's predictions, with a
section on training and a description: a dict from heading to text that both the terminal and the
page show, such as {"Rows": "800 for training; ...", "Calibrator": "temperature 1.8"}.

`describe_setup` gives the lines that are known before training, and `describe_outcome` the rest.
"""

from collections.abc import Mapping, Sequence

from calmix._models.images.encoder import ImageEncoder
from calmix._models.tables.columns import Category, Date, Number, Text
from calmix._models.tables.encoder import TableEncoder
from calmix._training.evaluation import Evaluation, FittedModel
from calmix._training.setup import ImageSetup, TextEncoderSetup, TrainingSetup
from calmix._utils.messages import option, plural, quote, quote_all
from calmix._utils.notes import Note
from calmix.report._audit import Report
from calmix.report._calibrator import describe_calibrator, describe_task
from calmix.report._context import ReportContext, RunSection
from calmix.report._trained_section import TrainedSection
from calmix.report._training import describe_training

# The headings whose text is too long for the terminal, and is shown only on the HTML page.
_ON_PAGE_ONLY = ("Tried", "Mixing")
_COLUMN_HEADINGS = {Number: "Numbers", Date: "Dates", Category: "Categories", Text: "Texts"}

# Without a test set, the first goes into the verdict, and the second into the notes.
_NO_TEST_SET = "There is no separate test set, so these results may be optimistic."
_OUT_OF_FOLD = (
    "There were no test rows, so the results may be optimistic. Each row was predicted by the "
    "models that did not train on it, but these rows also chose the epoch, the ensemble and the "
    "calibrator. For an independent result, audit the model on new data."
)


def report_on_run(
    evaluation: Evaluation,
    notes: Sequence[Note],
    digests: Mapping[str, str] | None = None,
    section: RunSection | None = None,
    options: Sequence[str] | None = None,
) -> Report:
    """Return the report on a trained model.

    Args:
        evaluation: The fitted model, the audit of its predictions, and its diagnostics.
        notes: The warnings that were issued on the way.
        digests: The SHA-256 of each input file, by its name.
        section: The report's section on training. It defaults to a `TrainedSection`.
        options: The caller's options, as `describe_options` gives them.
    """
    model = evaluation.model
    # Only the scikit-learn estimators set no test rows aside, and they always cross-validate.
    has_test_rows = model.setup.test_rows > 0
    context = ReportContext(
        title=f"Trained on {model.setup.data_name}",
        rows_label="test rows" if has_test_rows else "out-of-fold rows",
        description=describe_setup(model.setup) | describe_outcome(model),
        notes=list(notes) if has_test_rows else [*notes, Note(_OUT_OF_FOLD)],
        caveat="" if has_test_rows else _NO_TEST_SET,
        options=options,
        digests=digests or {},
        has_validated_thresholds=True,
        training_section=section or TrainedSection(evaluation),
    )
    return Report(evaluation.audit, context)


def describe_setup(setup: TrainingSetup) -> dict[str, str]:
    """Describe the task, data split, inputs and device, as a dict from heading to text."""
    description = {"Task": describe_task(setup.task), "Rows": _describe_sizes(setup)}
    split_rules = []
    if setup.time_column:
        split_rules.append(f"in order of {quote(setup.time_column)}, holding out the latest rows")
    if setup.cluster_column:
        split_rules.append(f"rows with the same {quote(setup.cluster_column)} stay together")
    if split_rules:
        description["Split"] = "; ".join(split_rules)
    if setup.weight_column:
        description["Weights"] = quote(setup.weight_column)

    encoder = setup.encoder  # It turns the user's table, texts or images into the model's inputs.
    details = setup.details
    if isinstance(encoder, TableEncoder):
        description |= _describe_columns(encoder)
    if isinstance(details, TextEncoderSetup):
        description |= _describe_text_encoder(details)
    if isinstance(encoder, ImageEncoder) and isinstance(details, ImageSetup):
        description |= _describe_images(encoder, details)

    description["Device"] = setup.device_title
    if encoder.device not in (None, setup.device):
        description["Device"] += f", and {encoder.device} to embed"
    return description


def describe_outcome(model: FittedModel, brief: bool = False) -> dict[str, str]:
    """Describe the trained model and its calibrator, as a dict from heading to text.

    `brief` leaves out the entries that are too long for the terminal.
    """
    description = {
        heading: text
        for heading, text in describe_training(model.training).description.items()
        if not (brief and heading in _ON_PAGE_ONLY)
    }
    calibrator = model.predictor.postprocessor.summarize()
    description["Calibrator"] = describe_calibrator(calibrator)
    return description


def _describe_sizes(setup: TrainingSetup) -> str:
    """Return the sizes of the data splits, such as "800 for training; ...; 100 for testing"."""
    use = "training" if setup.validation_rows else "training and calibration"
    folds = f", in {setup.n_folds} folds" if setup.n_folds else ""
    sizes = [f"{setup.train_rows:,} for {use}{folds}"]
    if setup.validation_rows:
        sizes.append(f"{setup.validation_rows:,} for early stopping and calibration")
    if setup.test_rows:
        sizes.append(f"{setup.test_rows:,} for testing")
    return "; ".join(sizes)


def _describe_columns(encoder: TableEncoder) -> dict[str, str]:
    """List a table's columns by their kind, and the unused columns with the reason."""
    description = {}
    for kind, heading in _COLUMN_HEADINGS.items():
        names = [column.name for column in encoder.schema.columns if type(column) is kind]
        if names:
            description[heading] = quote_all(names, None)
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in encoder.schema.left_out.items():
        names_by_reason.setdefault(reason, []).append(name)
    if names_by_reason:
        description["Left out"] = "; ".join(
            f"{quote_all(names, None)} ({reason})" for reason, names in names_by_reason.items()
        )
    return description


def _describe_text_encoder(text_setup: TextEncoderSetup) -> dict[str, str]:
    """Name the text encoder, and say how it is fine-tuned or why it is not."""
    plan = text_setup.fine_tuning
    state = "frozen" if plan is None else "frozen and fine-tuned"
    encoder = f"{text_setup.name}, {state}, on up to {text_setup.max_tokens:,} tokens"
    if text_setup.chosen_for_language:
        encoder += ", as many texts are not English"
    description = {"Encoder": encoder}

    if plan is not None:
        copies = "the encoder" if plan.n_copies == 1 else f"{plan.n_copies} copies of the encoder"
        description["Plan"] = (
            f"fine-tune {copies} for {plural(plan.epochs, 'epoch')}, in batches of "
            f"{plan.batch_size:,} at a learning rate of {plan.learning_rate:.2g}, which takes "
            f"{_describe_duration(plan.seconds)} ({option('freeze', True)} skips this). Keep the "
            "frozen model, the fine-tuned one or both, by validation NLL"
        )
    elif text_setup.frozen_by_default:
        if text_setup.skipped_seconds is None:
            reason = "as many models are trained"
        else:
            reason = f"which would take {_describe_duration(text_setup.skipped_seconds)} here"
        description["Plan"] = f"no fine-tuning, {reason} ({option('freeze', False)} fine-tunes)"
    return description


def _describe_duration(seconds: float) -> str:
    """Round an estimated time, as in "about 3 minutes"."""
    minutes = round(seconds / 60)
    if minutes < 1:
        return "under a minute"
    if minutes < 120:
        return f"about {plural(minutes, 'minute')}"
    return f"about {plural(round(minutes / 60), 'hour')}"


def _describe_images(encoder: ImageEncoder, image_setup: ImageSetup) -> dict[str, str]:
    """Describe the network, the size and augmentation of the images, and any unused columns."""
    height, width = encoder.decoder.size
    size = f"at {width}×{height} pixels"
    recipe = image_setup.recipe  # how the network is trained
    if recipe is None:  # The backbone is frozen, and only a head is trained.
        hint = f"{option('freeze', False)} fine-tunes instead"
        description = {"Backbone": f"{image_setup.model}, frozen, {size} ({hint})"}
    else:
        origin = _describe_origin(image_setup, is_pretrained=recipe.pretrained)
        description = {
            "Model": f"{image_setup.model} ({origin}), {size}",
            "Augment": str(recipe.augment),
        }
    # The pixel values that are read as black and white. The usual 0 and 255 need no mention.
    pixel_range = encoder.decoder.levels
    if pixel_range is not None and pixel_range != (0, 255):
        black, white = pixel_range
        description["Levels"] = (
            f"{black:g} is black and {white:g} is white, as in the training images"
        )
    if image_setup.unused_columns:
        description["Left out"] = (
            f"{quote_all(image_setup.unused_columns, None)} "
            f"(only the images in {quote(encoder.path_column)} are used)"
        )
    return description


def _describe_origin(image_setup: ImageSetup, is_pretrained: bool) -> str:
    """Say where a trained network's weights start from."""
    if not is_pretrained:
        is_library_model = "/" in image_setup.model  # as in timm/NAME, unlike the built-in names
        hint = "; a tag such as .a1_in1k loads pretrained weights" if is_library_model else ""
        return f"from scratch{hint}"
    text = "pretrained, and fine-tuned"
    # If the user did not ask for fine-tuning, say what led to it.
    option_needing_pixels = image_setup.choice.fine_tuning_forced_by
    if option_needing_pixels:
        return f"{text} because of {option_needing_pixels}"
    is_timm_default = (
        image_setup.choice.fine_tuned_as_timm_default
    )  # timm models default to fine-tuning
    if is_timm_default:
        return f"{text} by default, as timm's models are without {option('freeze', True)}"
    return text

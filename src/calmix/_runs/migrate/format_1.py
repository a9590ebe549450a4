"""Continue a `train`, `compare` or `tune` that was saved in the oldest file format, format 1.

Such work is saved with a *plan*: a dict of the settings, and of a *digest* (a hash) of the data,
that a later call must match in order to continue it. `unfinished.upgrade_plan` calls the two public
functions here, one for each way in which format 1 differs from the current format.

`convert_plan` parses the settings, which format 1 saved as text.

`recognise_data` recovers the *split*, which says which rows are for training, validation and
testing. Format 1 did not save it, but drew it from the seed. Its digest covers the encoded rows in
the order of that split. So the split is drawn again as format 1 drew it, the rows are encoded by
the current code, and the old digest is computed again:

- If it matches, the data, their encoding and the split are all unchanged. The plan gets the split
  and a digest of the current kind, and the work can continue.
- If not, the plan keeps its old digest, which no data will match. The call is then refused, so a
  guessed split is never trained on.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from calmix._data.dataset import Dataset
from calmix._data.splits import assign_folds, time_folds
from calmix._models.images.encoder import ImageEncoder
from calmix._models.images.images import Images
from calmix._runs.plans import SavedPlan
from calmix._training.holdout import hold_out_rows
from calmix._training.inputs import load_data
from calmix._training.inputs.base import LoadedData, PreparedSplit
from calmix._training.inputs.request import TrainingRequest
from calmix._training.settings import parse_settings
from calmix._training.split import Split
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import quote
from calmix._utils.notes import suppress_warnings


def convert_plan(old: Json) -> Json:
    """Parse the text of a plan into JSON values. Its digest, "data", is left as it is."""
    # Options were keyed by their flags, such as "--epochs". Two obsolete keys are dropped.
    plan = {
        key.removeprefix("--"): value
        for key, value in old.items()
        if key not in ("--group", "batches of")
    }
    if "task" in plan:  # Such as "regression of 'price'".
        plan["task"] = plan["task"].split(" of ", 1)
    if "model" in plan:  # Such as "convnet (from scratch), at 32×24 pixels".
        plan["model"], _, remarks = plan["model"].partition(" (")
        if "size" not in plan:
            width, height = re.findall(r"(\d+)×(\d+)", remarks)[0]
            plan["size"] = [int(height), int(width)]
        words = plan["augment"].split(", ")  # Such as "crop, flip, randaugment".
        policy = next((word for word in words if word not in ("crop", "flip", "none")), None)
        plan["augment"] = {"crop": "crop" in words, "flip": "flip" in words, "policy": policy}
    # A checkpoint has its mixing method as a title, such as "sk (space=memory, tau_max=0.01)".
    # Methods are compared by title, so most can stay text. SK Mixup's ("sk") is parsed, because
    # `unfinished.repeat_method` rebuilds that method from its settings.
    sk_title = re.fullmatch(r"sk \((.+)\)", str(plan.get("method")))
    if sk_title:
        plan["method"] = {"name": "sk"} | parse_settings(sk_title[1].split(", "))
    return plan


def recognise_data(saved: SavedPlan, request: TrainingRequest, seeds: Iterable[int]) -> SavedPlan:
    """Add the splits and the current digests to a converted plan, if the data are the same.

    Args:
        saved: The plan from `convert_plan`.
        request: The call that wants to continue it.
        seeds: The seeds for which a comparison has begun to train. Each has its own split.

    Returns:
        The plan with its `splits` filled in, or without them if the data are not recognised.
    """
    plan = dict(saved.plan)
    first_seed = plan.get("seed", 0)
    # Read, split and encode the data. `input_kind` handles tables or images, `source` holds the
    # data as they were read, and `prepared` holds them encoded.
    try:
        with suppress_warnings():
            input_kind, source = load_data(request)
            splits = {seed: _draw_split(source, seed) for seed in {first_seed, *seeds}}
            datasets = splits[first_seed].apply(source.given_sets)
            task = source.task.fit(datasets.train)
            prepared = input_kind.prepare(replace(source, task=task), datasets)
    except CalmixError:
        return saved  # The caller reads the data next, and reports what is wrong with them.

    if "task" in plan:
        old_name, old_target = plan["task"]  # Such as "regression" and "'price'".
        if old_name != task.family or not old_target.startswith(quote(task.target)):
            return saved
    plan["task"] = [task.family, task.target, task.classes]

    encoded = prepared.learner.data
    training_digest = _digest(prepared, [encoded.train, encoded.validation])
    parts = ["train", "validation"]  # the sets of rows that the digests cover
    recomputed_digest: str | list[str] = training_digest
    is_comparison = "methods" in plan
    if is_comparison:  # Only a comparison's results depend on the test rows.
        parts.append("test")
        recomputed_digest = [training_digest, _digest(prepared, [prepared.test])]
    # Format 1 had neither sample weights nor rescaled pixels, and its digest may miss them.
    if plan["data"] != recomputed_digest or request.options.weight or _rescales_pixels(prepared):
        return replace(saved, plan=plan)

    # The data are the same, so the entries that format 1 lacked can be taken from this call.
    plan["data"] = source.digest(*parts)
    plan["split"] = splits[first_seed].digest()
    plan["date_order"] = request.options.date_order
    return replace(saved, plan=prepared.learner.settings | plan, splits=splits)


def _draw_split(source: LoadedData, seed: int) -> Split:
    """Draw the split that format 1 drew for this seed.

    This is a frozen copy of the old rules, so its constants and its order of draws must not change.
    """
    # `parts` are the sets that the user gave: always "train", and perhaps "validation" or "test".
    data = source.given_sets["train"]
    rng = np.random.default_rng(seed)
    train_rows = np.arange(len(data))
    test_rows = validation_rows = folds = np.empty(0, int)
    given_validation = np.arange(len(source.given_sets.get("validation", ())))
    if "test" not in source.given_sets:
        train_rows, test_rows = hold_out_rows(data, train_rows, 0.2, source.task, rng)
    if not len(given_validation) and not source.cross_validated:
        # The validation set aims at 2,000 rows, within 10% to 20% of those that are left.
        fraction = float(np.clip(2000 / len(train_rows), 0.1, 0.2))
        train_rows, validation_rows = hold_out_rows(data, train_rows, fraction, source.task, rng)
    train_rows = train_rows[rng.permutation(len(train_rows))]

    if source.cross_validated:
        train = data[train_rows]
        fold_count = 10 if len(train) <= 10_000 else 5
        if train.time is not None:
            folds = time_folds(train.time, fold_count)
        else:
            strata = train.y if train.cluster is None else source.task.strata(train.y)
            folds = assign_folds(len(train), fold_count, rng, strata, train.cluster)
    return Split(train_rows, folds, validation_rows, test_rows, given_validation)


def _digest(prepared: PreparedSplit, parts: Iterable[Dataset | None]) -> str:
    """Hash the features and targets of these encoded sets, byte for byte as format 1 did."""
    data = prepared.learner.data
    is_images = isinstance(data.train.features, Images)
    digest = hashlib.sha256(repr(prepared.learner.task.classes).encode() if is_images else b"")
    for part in filter(None, parts):
        y = part.y.astype(float).tobytes()
        if is_images:
            digest.update(y)
            for image in _image_bytes(part.features):
                digest.update(image)
        else:
            digest.update(np.ascontiguousarray(part.features).data)
            digest.update(y)
            if part is data.train:
                digest.update(data.folds.tobytes())
    return digest.hexdigest()


def _image_bytes(images: Images) -> Iterator[bytes]:
    """Yield each file's name and size, or else each image as 8-bit RGB of its original size."""
    for item in images.items:
        if isinstance(item, str):
            yield repr((os.path.basename(item), os.path.getsize(item))).encode()
        else:
            yield replace(images.decoder, size=item.shape[:2])(item).tobytes()


def _rescales_pixels(prepared: PreparedSplit) -> bool:
    """Return whether pixel values are now rescaled, which format 1 never did.

    For images that are not 8-bit, `levels` are the values that are mapped to black and white.
    """
    encoder = prepared.encoder
    return isinstance(encoder, ImageEncoder) and encoder.decoder.levels not in (None, (0, 255))

"""What format 1 wrote down about unfinished work. It saved no split, and matched on text, which is frozen here."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from calmix._errors import quote, quote_all
from calmix._folders import Json
from calmix._workflows.experiment import Experiment


def checkpoint_settings(experiment: Experiment, method: Any) -> Json:
    from calmix._learners.methods import method_title

    learner, own = experiment.prepared.learner, experiment.prepared.learner.settings
    settings = {
        "--seed": experiment.seed,
        "--model": own["model"],
        "size": own["size"],
        "data": _digests(experiment)[0],
    }
    settings |= {"--augment": _augment(own), "--method": method_title(method), "--epochs": learner.planned_epochs}
    return settings | {"batches of": own["batch_size"]}


def plan(experiment: Experiment, epochs: int | None, tested: bool) -> Json:
    task, own, options = experiment.data.source.task, experiment.prepared.learner.settings, experiment.data.options
    classes = f", with {len(task.classes)} classes: {quote_all(task.classes, 10)}" if task.classes else ""
    saved: Json = {"task": f"{task.name} of {quote(task.target)}{classes}"}
    if own:
        model, (height, width) = own["model"], own["size"]
        origin = (
            "pretrained" if "." in model else "from scratch" + "; a tag, as in .a1_in1k, loads weights" * ("/" in model)
        )
        saved |= {"model": f"{model} ({origin}), at {width}×{height} pixels", "augment": _augment(own)}
    saved["data"] = _digests(experiment) if tested else _digests(experiment)[0]
    return saved | {"--epochs": epochs, "--calibrator": options.calibrator, "--group": None, "--weight": options.weight}


def _augment(settings: Json) -> str:
    crop, flip, policy = (settings["augment"][key] for key in ("crop", "flip", "policy"))
    return ", ".join(filter(None, ["crop" * crop, "flip" * flip, policy])) or "none"


def _images(images: Any) -> Iterator[Any]:
    """Paths, or else 8-bit RGB of the size that they had."""
    return (one if isinstance(one, str) else replace(images.decoder, size=one.shape[:2])(one) for one in images.items)


def _digests(experiment: Experiment) -> list[str]:
    """Of all that is learned from, and of the test rows."""
    (train, folds, validation, _), classes = experiment.prepared.learner.data, experiment.data.source.task.classes
    digests = []
    for parts in ([train, validation], [experiment.prepared.test]):
        digest = hashlib.sha256(b"" if len(folds) else repr(classes).encode())
        for part in filter(None, parts):
            y = part.y.astype(float)
            for item in (part.features, y, *[folds] * (part is train)) if len(folds) else (y, *_images(part.features)):
                name = isinstance(item, str) and repr((os.path.basename(item), os.path.getsize(item))).encode()
                digest.update(name or np.ascontiguousarray(item).data)
        digests.append(digest.hexdigest())
    return digests

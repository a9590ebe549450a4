"""From listed images to checked ones, with the network and the size that suit them."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, quote, quote_all, suggestion
from calmix._images.augment import Augment
from calmix._images.decode import Size
from calmix._images.images import Images, checked, cores, typical_size
from calmix._images.listing import LABEL, ImageList
from calmix._images.sources import read_like
from calmix._models.vision import timm_config
from calmix._saved.image_model import MAX_SIZE
from calmix._tables.options import ReadOptions
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.rows import (
    Columns,
    Examples,
    Part,
    Rows,
    divide,
    for_training,
    generator,
    labelled,
    set_aside,
    task_of,
)

SMALL = 64  # pixels: up to this, a network trained from scratch does well
_PRETRAINED = "timm/resnet18.a1_in1k"
_RESNETS = {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]}
_MANY, _SAMPLE_PIXELS, _LEAST_SIDE = 20_000, 2**22, 8
_ENOUGH_VALIDATION_ROWS = 2000  # chance in fewer moves a fitted confidence by a point or more


@dataclass(frozen=True, kw_only=True)
class ImageRows(Rows):
    validation: Examples
    test: Examples
    model: str
    architecture: dict[str, Any]
    augment: Augment
    column: str | None

    @property
    def pretrained(self) -> bool:
        return "." in self.model

    def digests(self) -> tuple[str, str]:
        return _digest(self.target, self.training, self.validation), _digest(self.target, self.test)


@dataclass(frozen=True)
class Wishes:
    model: str | None = None
    size: int | None = None
    augment: str | None = None


def prepare(
    listings: dict[str, ImageList], columns: Columns, test: Any, options: ReadOptions, wishes: Wishes, seed: int
) -> ImageRows:
    given = listings["train"]
    target = _target(given, columns)
    if test is not None:
        listings = listings | {"test": read_like(test, given.column, target.classes, options)}
    held = [_labelled_as(listings.get(part), target.name) for part in ("test", "validation")]
    parts = _parts(given.table, target, columns, seed, *(listing.table if listing else None for listing in held))
    sources = [given, held[1] or given, held[0] or given]
    items = [listing.items[part.rows] for listing, part in zip(sources, parts, strict=True)]
    group_column, groups = columns.groups_in(parts[2])

    native = typical_size(items[0])
    model = wishes.model or _default_model(native, len(items[0]))
    size = _size(model, native, wishes.size)
    training, validation, tested = checked([Images(part, size) for part in items])
    pixels = training[: max(32, _SAMPLE_PIXELS // (size[0] * size[1]))].read(cores())
    y = parts[0].y[: len(pixels)]
    augment = Augment.named(wishes.augment or "auto", pixels, y if target.classes else y > np.median(y))
    origin = (
        "pretrained" if "." in model else "from scratch" + "; a tag, as in .a1_in1k, loads weights" * ("/" in model)
    )
    facts = {
        "Task": task_of(target),
        "Images": "{:,} to train on, {:,} to stop and calibrate on, {:,} to test on".format(*map(len, items)),
        **columns.split_fact(),
        "Model": f"{model} ({origin}), at {size[1]}×{size[0]} pixels",
        "Augment": str(augment),
    }
    if unused := [name for name in given.table.columns if name not in (given.column, target.name, group_column)]:
        facts["Left out"] = f"{quote_all(unused)} (only the images in {quote(given.column)} are used)"
    return ImageRows(
        source=given.table.source,
        na=options.na,
        target=target,
        training=Examples(training, parts[0].y),
        validation=Examples(validation, parts[1].y),
        test=Examples(tested, parts[2].y),
        test_places={key: value[parts[2].rows] for key, value in sources[2].places().items()} | {"group": groups},
        test_blocks=parts[2].blocks(),
        group_column=group_column,
        facts=facts,
        model=model,
        architecture=_architecture(model, size, pixels) | {"outputs": len(target.classes) if target.classes else 2},
        augment=augment,
        column=given.column,
    )


def _parts(
    table: Table, target: Target, columns: Columns, seed: int, test: Table | None, validation: Table | None
) -> tuple[Part, Part, Part]:
    """To train, to validate and to test on. Unless given, the second is a fifth to a tenth of what testing leaves."""
    rng = generator(seed)
    rest, tested = divide(table, target, columns, rng, test, validation)
    if validation is None:
        share = float(np.clip(_ENOUGH_VALIDATION_ROWS / len(rest.rows), 0.1, 0.2))
        rest, held = set_aside(rest, share, target, rng)
    else:
        held = labelled(validation, target)
    return for_training(rest, target, rng), held, tested


def _target(listing: ImageList, columns: Columns) -> Target:
    if listing.column is not None:
        return Target.fit(listing.table, columns.target_in(listing.table), columns.task)
    named = (*columns.drop, *columns.categorical, columns.group, columns.split_by, columns.time)
    if columns.target not in (None, LABEL, "y") or any(named):
        raise CalmixError(f"{listing.table.source} has no columns, so leave out --target and the like, which name one.")
    if LABEL not in listing.table.columns:
        raise CalmixError(f"{listing.table.source} has no labels. Save them beside x, as y.")
    target = Target.fit(listing.table, LABEL, columns.task or ("classification" if listing.classes else None))
    if target.classes and listing.classes:  # in the source's own order, which its class ids refer to
        if empty := [name for name in listing.classes if name not in target.classes]:
            raise CalmixError(f"The class {quote_all(empty)} in {listing.table.source} has no images. Remove it.")
        return Target(LABEL, sorted(target.classes, key=(listing.classes + target.classes).index))
    return target


def _labelled_as(listing: ImageList | None, name: str) -> ImageList | None:
    """Folders and arrays call their labels `label`, whatever a table called them."""
    if listing is None or listing.column is not None:
        return listing
    if LABEL not in listing.table.columns:
        raise CalmixError(f"{listing.table.source} has no labels to test against. Give a folder for each class, or y.")
    return replace(listing, table=replace(listing.table, columns={name: listing.table.columns[LABEL]}))


def _default_model(native: Size, count: int) -> str:
    if max(native) > SMALL:
        return _PRETRAINED
    return "resnet18" if count >= _MANY and torch.cuda.is_available() else "convnet"


def _size(model: str, native: Size, wanted: int | None) -> Size:
    if wanted is not None:
        check_count("--size", wanted, _LEAST_SIDE, MAX_SIZE)
    if model.startswith("timm/"):
        config = timm_config(model.removeprefix("timm/"))
        _, height, width = config.input_size
        if config.fixed_input_size:
            if wanted not in (None, height):
                raise CalmixError(f"{model} takes images of {width}×{height} pixels only. Leave --size out.")
            return height, width
        least = max(SMALL, *(config.min_input_size or (0,)))
        side = wanted or min(height, max(least, math.ceil(max(native) / 32) * 32))
        return side, side
    if model != "convnet" and model not in _RESNETS:
        known = ["convnet", *_RESNETS, _PRETRAINED]
        raise CalmixError(f"Unknown model {quote(model)}. {suggestion(model, known)} Any of timm's is timm/NAME.")
    scale = (wanted or min(SMALL, max(native))) / max(native)
    return max(_LEAST_SIDE, round(native[0] * scale)), max(_LEAST_SIDE, round(native[1] * scale))


def _architecture(model: str, size: Size, pixels: Array) -> dict[str, Any]:
    values = pixels.reshape(-1, 3)[::7]
    scaling = {"mean": values.mean(axis=0).round(2).tolist(), "std": values.std(axis=0).clip(1).round(2).tolist()}
    if model == "convnet":
        return {
            "kind": "convnet",
            "stride": max(1, min(math.ceil(max(size) / 20), min(size) // 4)),
            "width": 32,
            **scaling,
        }
    if model in _RESNETS:
        return {"kind": "resnet", "blocks": _RESNETS[model], **scaling}
    name = model.removeprefix("timm/")
    if "." in name:
        config = timm_config(name)
        scaling = {key: [255.0 * value for value in getattr(config, key)] for key in scaling}
    return {"kind": "timm", "name": name, **scaling}


def _digest(target: Target, *parts: Examples) -> str:
    """Pixels that are in memory count themselves; a file counts by its name and length, so a folder may move."""
    digest = hashlib.sha256(repr(target.classes).encode())
    for part in parts:
        digest.update(part.y.tobytes())
        for item in part.x.items:
            is_file = isinstance(item, str)
            digest.update(repr((os.path.basename(item), os.path.getsize(item))).encode() if is_file else item.tobytes())
    return digest.hexdigest()

"""The kinds of input. Each is a folder here that defines `KIND`, an `InputKind`, and a line in `KINDS`."""

from importlib import import_module

from calmix._folders import Json
from calmix._inputs.base import InputKind
from calmix._pipeline.options import TrainOptions

# They are asked in this order, and the last takes whatever is left.
KINDS = [
    "calmix._inputs.images",
    "calmix._inputs.tables",
]


def kind_of_data(options: TrainOptions) -> InputKind:
    return next(kind for kind in _kinds() if kind.claims(options))


def kind_of_run(model: Json) -> InputKind:
    return next((kind for kind in _kinds() if kind.key in model), _kinds()[-1])


def _kinds() -> list[InputKind]:
    return [import_module(name).KIND for name in KINDS]

"""Finding a model's head: the last linear layer that runs, or without one the last convolution.

The order in which a model declares its layers says nothing about the order in which they run.
XLM-RoBERTa, for one, declares its classifier first. So the model is run once, and the answer is
kept for as long as the model lives.
"""

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.mixing._batch import call_model
from calmix.mixing._dry_run import dry_run
from calmix.mixing._hooks import head_candidates, named_layers, run_uncompiled
from calmix.mixing._tensors import Inputs, tensors_in


class _KnownHead(NamedTuple):
    """The name of a model's head, which holds while the model has the same `candidates`."""

    name: str
    candidates: list[str]


_KNOWN_HEADS: WeakKeyDictionary[nn.Module, _KnownHead] = WeakKeyDictionary()


def possible_heads(model: nn.Module) -> list[str]:
    """Name the layers that could be the head. The model's own name is empty."""
    candidates = head_candidates(named_layers(model).items())
    if not candidates:
        raise CalmixError(
            "The model has no nn.Linear or convolution at whose input to mix. Name layers with "
            "layers=."
        )
    return candidates


def find_head(model: nn.Module, x: Inputs) -> str:
    """Name the model's head, running the model on `x` if the answer is not known yet."""
    candidates = possible_heads(model)
    if len(candidates) == 1:
        return candidates[0]
    unwrapped = named_layers(model)[""]
    known = _KNOWN_HEADS.get(unwrapped)
    if known is None or known.candidates != candidates:
        name = run_uncompiled(lambda: _last_to_run(model, x, candidates))
        known = _KnownHead(name, candidates)
        _KNOWN_HEADS[unwrapped] = known
    return known.name


def _last_to_run(model: nn.Module, x: Inputs, candidates: list[str]) -> str:
    """Name the candidate that runs last, and check that it runs only once."""
    calls: list[str] = []

    def record(name: str, *_: Any) -> None:
        calls.append(name)

    layers = named_layers(model)
    handles = [layers[name].register_forward_pre_hook(partial(record, name)) for name in candidates]
    try:
        with dry_run(model, tensors_in(x)[0].device):
            call_model(model, x)
    finally:
        for handle in handles:
            handle.remove()

    if not calls:
        raise CalmixError(
            "The model calls none of its linear layers, so it has no head at whose input to mix. "
            "Name layers with layers=."
        )
    head = calls[-1]
    if calls.count(head) > 1:
        raise CalmixError(
            f"The model's head {quote(head)} runs {calls.count(head)} times in a pass, and only "
            "one would be mixed. Name a layer that everything passes through once, as in "
            'ManifoldMixup(mixer=SKMixup(), layers=["pooler"]).'
        )
    return head

"""Finding a model's layers and putting hooks on them, whether or not it is wrapped or compiled.

A compiled model ignores hooks that are added after it was traced. So hooks are either attached
once, before compiling, or they are added for one call, which then runs uncompiled.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote, suggestion
from calmix._utils.notes import warn
from calmix.mixing._batch import Model

T = TypeVar("T")
CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)

# The attributes in which torch.compile and Lightning Fabric keep the module that they wrap.
_WRAPPER_ATTRIBUTES = ("_orig_mod", "_forward_module", "_original_module")


class Hooks(ABC):
    """A set of hooks that is in place for one call, or from `attach` until `detach`."""

    def __init__(self) -> None:
        self._attached: list[RemovableHandle] = []

    @abstractmethod
    def _register(self, model: nn.Module) -> list[RemovableHandle]:
        """Add the hooks to the model, and return their handles."""

    def attach(self, model: nn.Module) -> None:
        self.detach()
        self._attached = self._register(model)

    def detach(self) -> None:
        while self._attached:
            self._attached.pop().remove()

    @contextmanager
    def _registered(self, model: nn.Module) -> Iterator[None]:
        """Keep the hooks on the model during the block, unless they are attached anyway."""
        handles = [] if self._attached else self._register(model)
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def _run_training_pass(self, model: nn.Module, call: Callable[[], T]) -> T:
        """Run `call` so that the hooks fire, and warn if that means running it uncompiled."""
        if self._attached:
            return call()
        with self._registered(model):
            if not is_compiled(model):
                return call()
            warn(
                "The compiled model runs uncompiled, because this method needs a hook in its "
                "training pass. To keep it compiled, write "
                "model = torch.compile(method.attach(model))."
            )
            return run_uncompiled(call)


def hook_did_not_fire(layer: str) -> CalmixError:
    """Build the error for a hook whose layer never ran."""
    return CalmixError(
        f"The hook on {layer} did not fire. Name a layer that the forward pass calls. If the model "
        "is compiled, call method.attach(model) before torch.compile; if the method is attached to "
        "another model, call method.detach()."
    )


def as_module(model: Model | None, purpose: str) -> nn.Module:
    """Return the model if it can take hooks, or else raise an error that names their `purpose`."""
    if not isinstance(model, nn.Module):
        raise CalmixError(
            f"The model must be an nn.Module, not a {type(model).__name__}, for {purpose}."
        )
    parallel = model if isinstance(model, nn.DataParallel) else getattr(model, "module", None)
    if isinstance(parallel, nn.DataParallel):
        message = (
            "nn.DataParallel runs a copy of the model on each GPU, and this method's hooks cannot "
            "follow several. Use DistributedDataParallel (DDP), as torchrun does for the Hugging "
            "Face Trainer, or one GPU."
        )
        if len(parallel.device_ids) > 1:
            raise CalmixError(message)
        warn(message)
    return model


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Map each submodule's name, without wrappers, to it. The model's own name is empty."""
    modules = dict(model.named_modules())  # a parent comes before its children
    plain_names = {"": ""}
    for name in filter(None, modules):
        parent, _, attribute = name.rpartition(".")
        plain_parent = plain_names[parent]
        if _is_wrapping(modules[parent], attribute, is_outermost=not plain_parent):
            plain_names[name] = plain_parent
        else:
            plain_names[name] = f"{plain_parent}.{attribute}".removeprefix(".")
    return {plain_names[name]: module for name, module in modules.items()}


def _is_wrapping(parent: nn.Module, attribute: str, *, is_outermost: bool) -> bool:
    """Tell whether `parent` only wraps the submodule in this attribute.

    Parallel wrappers use the attribute `module`, but so do a model's own blocks. A wrapper from
    outside torch, such as DeepSpeed's, is recognized by having the whole model as its only child.
    """
    if attribute != "module":
        return attribute in _WRAPPER_ATTRIBUTES
    if isinstance(parent, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return True
    return is_outermost and len(list(parent.children())) == 1


def find_layer(model: nn.Module, name: str) -> nn.Module:
    """Return the layer of that name, or raise an error that suggests a similar name."""
    layers = named_layers(model)
    with_wrapped_names = dict(model.named_modules()) | layers
    layer = with_wrapped_names.get(name, layers.get(_strip_wrappers(name)))
    if layer is None:
        known_names = [known for known in layers if known]
        remedy = suggestion(name, known_names) if known_names else "It has no layers."
        raise CalmixError(f"The model has no layer {quote(name)}. {remedy}")
    return layer


def head_candidates(layers: Iterable[tuple[T, nn.Module]]) -> list[T]:
    """Return the keys of the linear layers, or if there are none, those of the convolutions."""
    layers = list(layers)
    linear = [key for key, layer in layers if isinstance(layer, nn.Linear)]
    return linear or [key for key, layer in layers if isinstance(layer, CONVOLUTIONS)]


def _strip_wrappers(name: str) -> str:
    """Remove wrappers from a name that was taken from a differently wrapped copy of the model."""
    parts = [part for part in name.split(".") if part not in _WRAPPER_ATTRIBUTES]
    return ".".join(parts[1:] if parts[:1] == ["module"] else parts)


def run_uncompiled(call: Callable[[], T]) -> T:
    """Run `call` with compiled models as plain Python, in which a late hook still fires."""
    if not _compiler_is_loaded():
        return call()
    # The stance cannot change inside a compiled function, so leave any such function first.
    return torch.compiler.disable(_run_in_eager_stance)(call)


def _run_in_eager_stance(call: Callable[[], T]) -> T:
    with torch.compiler.set_stance("force_eager"):
        return call()


def _compiler_is_loaded() -> bool:
    """Tell whether anything can have been compiled, without the seconds that the import takes."""
    return "torch._dynamo" in sys.modules


def is_compiled(model: nn.Module) -> bool:
    """Tell whether any part of the model is compiled. torch has no public way to ask."""
    if not _compiler_is_loaded():
        return False
    for module in model.modules():
        # torch.compile(module)
        if isinstance(module, torch._dynamo.OptimizedModule):  # noqa: SLF001
            return True
        # module.compile()
        if module._compiled_call_impl is not None:  # noqa: SLF001
            return True
        # module.forward = torch.compile(module.forward)
        if "_torchdynamo_orig_callable" in getattr(vars(module).get("forward"), "__dict__", ()):
            return True
    return False

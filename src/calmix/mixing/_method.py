"""The two base classes of the package.

A `Method` is any way to train with mixing: it turns a model and a batch into a loss. A `Mixer` is a
method that only transforms the batch, so it can also run without a model, or inside a wrapper such
as `RegMixup`.

In shapes, B is the batch size. Dense class ids have one label for each pixel or token.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from torch import Tensor, nn

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix.mixing._batch import Batch, Model, Output, call_model
from calmix.mixing._labels import Criterion
from calmix.mixing._mix import Mix, identity_mix
from calmix.mixing._tensors import Inputs, check_floats

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# The attribute in which a method holds a `MethodUse`, until it has filled that in.
_WATCHER = "_watcher"


class Step(NamedTuple):
    """The result of one training step.

    Args:
        loss: The scalar to call `backward` on.
        output: The model's output for the B mixed examples; or for the unmixed ones, if the method
            trains on those too.
        mix: The `Mix` that was drawn.
    """

    loss: Tensor
    output: Any
    mix: Mix


@dataclass(kw_only=True)
class Method:
    """A way to train with mixed examples.

    Its dataclass fields are its settings. A subclass of your own overrides `step`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        """Name a user's subclass after its class, unless it has or inherits a name."""
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("calmix."):
            cls.name = getattr(cls, "name", cls.__name__)

    def step(
        self,
        model: Model,
        x: Inputs,
        y: Tensor,
        criterion: Criterion | None = None,
        *,
        features: Tensor | None = None,
        ids: Tensor | None = None,
        sample_weight: Tensor | None = None,
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
        output: Output | None = None,
    ) -> Step:
        """Mix the batch, run the model once with gradients, and compute the loss.

        It always mixes, so call it for training only.

        Args:
            model: The network.
            x: A tensor (B, ...), or a tuple or dict of them that is spread over the model's
                arguments.
            y: Class ids (B,) or dense ones (B, ...), or floats (B, ...) that are mixed as they are.
            criterion: Takes the output and float targets, and returns a scalar or a loss for each
                example. One that wants class ids goes in `HardLabels`. Class ids default to
                cross-entropy.
            features: Points (B, ...) between which to measure distance, in place of the method's.
            ids: The examples' indices in the data set, (B,) and on the CPU, for `space="memory"`.
            sample_weight: Each example's weight in the loss, (B,).
            ignore_index: The class id of the examples or positions that carry no loss.
            class_dim: The axis of the logits that has the classes.
            output: A function from the model's output to its logits, for a dict or a tuple.
        """
        batch = Batch(
            x,
            y,
            criterion,
            features=features,
            ids=ids,
            sample_weight=sample_weight,
            ignore_index=ignore_index,
            class_dim=class_dim,
            output=output,
        )
        return self.step_on_batch(model, batch)

    def loss(
        self,
        model: Model,
        x: Inputs,
        y: Tensor,
        criterion: Criterion | None = None,
        *,
        features: Tensor | None = None,
        ids: Tensor | None = None,
        sample_weight: Tensor | None = None,
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
        output: Output | None = None,
    ) -> Tensor:
        """Take a `step`, and return only its loss.

        Args:
            model: The network.
            x: A tensor (B, ...), or a tuple or dict of them that is spread over the model's
                arguments.
            y: Class ids (B,) or dense ones (B, ...), or floats (B, ...) that are mixed as they are.
            criterion: Takes the output and float targets, and returns a scalar or a loss for each
                example. One that wants class ids goes in `HardLabels`. Class ids default to
                cross-entropy.
            features: Points (B, ...) between which to measure distance, in place of the method's.
            ids: The examples' indices in the data set, (B,) and on the CPU, for `space="memory"`.
            sample_weight: Each example's weight in the loss, (B,).
            ignore_index: The class id of the examples or positions that carry no loss.
            class_dim: The axis of the logits that has the classes.
            output: A function from the model's output to its logits, for a dict or a tuple.
        """
        # `output` is passed only if there is one, since a subclass's `step` need not take it.
        output_argument = {} if output is None else {"output": output}
        step = self.step(
            model,
            x,
            y,
            criterion,
            features=features,
            ids=ids,
            sample_weight=sample_weight,
            ignore_index=ignore_index,
            class_dim=class_dim,
            **output_argument,
        )
        return step.loss

    def attach(self, model: ModuleT) -> ModuleT:
        """Put in place, until `detach`, the hooks that each step would otherwise add and remove.

        A compiled model ignores hooks that come later, so write
        `torch.compile(method.attach(model))`.

        Args:
            model: The network.
        """
        return model

    def detach(self) -> None:
        """Remove the hooks that `attach` added."""

    def with_dataset(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Self:
        """Return the method to train with when the whole training set is at hand.

        Only `CMixup` draws partners from it.

        Args:
            x: All the inputs, (n, ...).
            y: All the targets, (n, ...).
            sample_weight: All the examples' weights, (n,).
        """
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """Return the remembered embeddings, for a checkpoint. Only `space="memory"` has any."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the remembered embeddings.

        Args:
            state: What `state_dict` returned.
        """
        if state:
            raise CalmixError(
                f"{self} holds no state, but was given {quote_all(state)}. "
                'Build it with space="memory".'
            )

    def to_dict(self) -> dict[str, Any]:
        """Return the name and settings as JSON types. `calmix.mixing.from_dict` is the inverse."""
        described: dict[str, Any] = {"name": self.name}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Method):
                value = value.to_dict()
            elif isinstance(value, tuple):
                value = list(value)
            described[field.name] = value
        return described

    def step_on_batch(self, model: Model, batch: Batch) -> Step:
        """Take a `step` on a `batch` that holds its arguments, and may define a loss of its own."""
        batch.check_criterion()
        self._tell_watcher(model, batch)
        step = self._step(model, batch)
        innermost(self).finish_step(batch)
        return step

    def finish_step(self, batch: Batch) -> None:
        """Observe a `batch` after its loss is computed. `step` calls it on the innermost mixer."""

    def _step(self, model: Model, batch: Batch) -> Step:
        """Take a step on checked arguments. The built-in methods override this."""
        raise NotImplementedError(f"{type(self).__name__} must override step.")

    def _tell_watcher(self, model: Model | None, batch: Batch) -> None:
        """Fill in the record that `watch_next_use` returned, if there is one."""
        mixer = innermost(self)
        use = getattr(mixer, _WATCHER, None)
        if use is not None:
            delattr(mixer, _WATCHER)
            use.has_happened = True
            use.model = model
            use.criterion = batch.criterion
            use.ignore_index = batch.ignore_index
            use.class_dim = batch.class_dim
            use.output = batch.output


@dataclass
class MethodUse:
    """A record of how a training loop calls its method. `Method.step` documents the fields."""

    has_happened: bool = False
    model: Model | None = None
    criterion: Criterion | None = None
    ignore_index: int = IGNORE_INDEX
    class_dim: int = 1
    output: Output | None = None


def watch_next_use(method: Method) -> MethodUse:
    """Return a record that the method fills in the next time that it is given a batch."""
    use = MethodUse()
    setattr(innermost(method), _WATCHER, use)
    return use


def innermost(method: Method) -> Method:
    """Return the mixer inside any wrappers, or the method itself if it wraps none."""
    wrapped = getattr(method, "mixer", None)
    return innermost(wrapped) if isinstance(wrapped, Method) else method


class Mixer(Method, ABC):
    """A method that only transforms the batch. A subclass writes `draw`, and inherits the rest."""

    @property
    def is_active(self) -> bool:
        """Whether it mixes at present. If not, a step draws nothing, and is a plain step."""
        return True

    @abstractmethod
    def draw(self, points: Tensor) -> Mix:
        """Draw a partner and a weight for each example.

        Args:
            points: (B, ...): the given features, or else what the mixer measures distance between,
                which by default is the first input.
        """

    def __call__(
        self,
        x: Inputs,
        y: Tensor,
        *,
        num_classes: int | None = None,
        features: Tensor | None = None,
    ) -> tuple[Inputs, Tensor]:
        """Return mixed inputs and float targets, without a model, as in a `collate_fn`.

        Args:
            x: A tensor (B, ...), or a tuple or dict of them.
            y: Class ids (B,) or dense ones (B, ...), or floats (B, ...) that are mixed as they are.
            num_classes: How many classes there are, which class ids need.
            features: Points (B, ...) between which to measure distance, in place of the method's.
        """
        batch = Batch(x, y, features=features)
        if batch.has_class_ids and y.ndim == 2 and y.shape[1] == 1:
            raise CalmixError(
                f"Class ids must have shape (B,), not {tuple(y.shape)}. Flatten the column."
            )
        self.check_inputs(batch.x)
        self._tell_watcher(None, batch)
        [mix] = self.draw_mixes(None, batch)
        # The targets go first, while the code for small operations is still in the CPU's cache.
        targets = mix.targets(y, num_classes)
        return mix(batch.x), targets

    def _step(self, model: Model, batch: Batch) -> Step:
        self.check_inputs(batch.x)
        [mix] = self.draw_mixes(model, batch)
        batch.before_pass(mix)
        output = self.run_model(model, mix(batch.x), batch, mix)
        return Step(batch.loss(output, mix), output, mix)

    # Wrappers build their own steps from `check_inputs`, `draw_mixes` and `run_model`.

    def check_inputs(self, x: Inputs) -> None:
        """Raise an error if `x` cannot be mixed, before the model raises a less helpful one."""
        check_floats(x)

    def draw_mixes(self, model: Model | None, batch: Batch, count: int = 1) -> list[Mix]:
        """Draw `count` mixes of the `batch`, computing its embeddings in the `model` only once."""
        if not self.is_active:
            return [identity_mix(batch.size, batch.first_input.device)] * count
        points = self._points(model, batch)
        return [self.draw(points) for _ in range(count)]

    def run_model(self, model: Model, x: Inputs, batch: Batch, mix: Mix | None) -> Any:
        """Call the `model` on `x`, with gradients.

        The first B examples of `x` are those of the `batch`: mixed by `mix`, or unmixed if it is
        None.
        """
        return call_model(model, x, batch.output)

    def _points(self, model: Model | None, batch: Batch) -> Tensor:
        """Return the argument for `draw`."""
        return batch.first_input if batch.features is None else batch.features

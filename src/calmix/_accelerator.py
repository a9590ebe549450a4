"""Which kind of device the caller asked for. It is known before torch is imported."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from calmix._errors import check_choice

P = ParamSpec("P")
T = TypeVar("T")
ASKED: ContextVar[Any] = ContextVar("accelerator", default=None)


def on_accelerator(function: Callable[P, T]) -> Callable[P, T]:
    """All that the function does follows its keyword `accelerator`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (asked := kwargs.get("accelerator")) is not None:
            check_choice("accelerator", str(asked), ("cpu", "cuda", "mps"))
        token = ASKED.set(asked)
        try:
            return function(*args, **kwargs)
        finally:
            ASKED.reset(token)

    return call

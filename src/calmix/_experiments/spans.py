"""Which of a method's settings are tuned, and between what values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Span(NamedTuple):
    low: float
    high: float
    log: bool = True


# By the setting's name, in whichever method has it.
_SPANS = {
    "tau_max": Span(1e-4, 10),
    "tau_std": Span(0.1, 2),
    "alpha": Span(0.01, 10),
    "bandwidth": Span(0.01, 10),
    "eta": Span(0.1, 3),
    "weight": Span(0.01, 1),
    "margin": Span(0.1, 0.9, log=False),
    "low": Span(0, 0.45, log=False),
    "high": Span(0.5, 1, log=False),
}


def flattened(described: Mapping[str, Any]) -> dict[str, Any]:
    """A method's settings under the keys that `--set` takes, a wrapped mixer's first."""
    inner = flattened(described["mixer"]) if "mixer" in described else {}
    return {f"mixer.{key}": value for key, value in inner.items()} | dict(described)


def spans(described: Mapping[str, Any], fixed: Sequence[str]) -> dict[str, Span]:
    """`fixed` are the KEY=VALUE settings that the user gave."""
    given = {setting.partition("=")[0].strip().replace("-", "_") for setting in fixed}
    found = {key: _SPANS.get(key.removeprefix("mixer.")) for key in flattened(described) if key not in given}
    return {key: span for key, span in found.items() if span}

"""The tensor memory that a call allocates, in order."""

from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile


def allocations(call: Callable[[], object], device: torch.device) -> list[int]:
    """Bytes; negative for a release."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [e.nbytes() for e in events if e.name() == "[memory]" and e.device_type().name.lower() == device.type]

"""Sharing values between the processes of a distributed run. Each process must make each call."""

from typing import Any, TypeVar

import torch

T = TypeVar("T")


def gather_from_processes(value: T, n_processes: int) -> list[T]:
    """Return every process's value, in the order of their ranks."""
    if n_processes == 1 or not torch.distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def mean_over_processes(value: float, n_processes: int) -> float:
    """Return the mean of every process's value."""
    values = gather_from_processes(value, n_processes)
    return sum(values) / len(values)

"""Images a second in `calmix train`, against a bare PyTorch loop on the same network and tensors."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import calmix, table
from torch.nn import functional

from calmix import load
from calmix._learners.pixels.networks import best_device, build_network
from calmix._learners.pixels.processes import gains_from_bf16


def bare(architecture: dict, x: torch.Tensor, y: torch.Tensor, epochs: int) -> float:
    """With no augmentation, mixing, validation or checkpoint."""
    device = best_device()
    network = build_network(architecture).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.05, 0.9, nesterov=True, fused=True)
    x, y, start = x.to(device), y.to(device), time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(len(y), device=device).tensor_split(-(-len(y) // 128)):
            with torch.autocast(device.type, torch.bfloat16, gains_from_bf16(device.type)):
                loss = functional.cross_entropy(network(x[rows].permute(0, 3, 1, 2)), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    loss.item()
    return epochs * len(y) / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="convnet")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    file, test = (options.data / f"images/cifar10_{part}.npz" for part in ("train_10k", "test_5k"))
    x, y = (torch.from_numpy(np.load(file)[name][:9000]) for name in "xy")
    lines = []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as out:
            ran = calmix(
                "train", file, "--test", test, "--model", options.model, "--epochs", options.epochs, "--out", out
            )
            peer = bare(load(out).scorer.architecture, x.float(), y.long(), options.epochs)
        own = ran.result["pictures_per_second"]
        lines.append(
            [f"{own:,.0f}", f"{peer:,.0f}", f"{own / peer:.2f}", f"{ran.seconds - 9000 * options.epochs / own:.0f}"]
        )
    table(["calmix", "Bare loop", "Ratio", "Seconds outside the epochs"], lines)

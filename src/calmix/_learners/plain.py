"""The demo's loop: a plain network, trained as a first PyTorch script would be."""

import torch
from torch import nn

from calmix._core.arrays import Array
from calmix._learners.steps import isolate, reseed
from calmix.mixing._names import from_dict

_WIDTH, _BATCH_ROWS = 128, 50


def plain_logits(x: Array, y: Array, new: Array, method: str, seed: int, epochs: int) -> Array:
    """For the `new` rows. A seed gives every method the same starting weights and batches."""
    inputs, labels, mixing = torch.tensor(x).float(), torch.tensor(y), from_dict({"name": method})
    with isolate(cpu := torch.device("cpu"), threads=1):
        reseed(cpu, seed)
        hidden = nn.Linear(x.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
        model = nn.Sequential(*hidden, nn.Linear(_WIDTH, int(y.max()) + 1))
        optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)
        for rows in [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(_BATCH_ROWS)]:
            optimizer.zero_grad()
            mixing.loss(model, inputs[rows], labels[rows]).backward()  # with "none", cross_entropy(model(x), y)
            optimizer.step()
        return model(torch.tensor(new).float()).detach().numpy()

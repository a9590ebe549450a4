"""The training loop of `calmix demo`: a small MLP, trained as an ordinary PyTorch script would.

The demo trains this network without mixing, with mixup and with SK Mixup, and compares their
calibration. SK Mixup, or similarity kernel mixup, blends near examples more strongly than distant
ones. `draw_sk_mixup_pairs` supplies the pairs with which the demo illustrates that.
"""

import copy
import math

import torch
from torch import nn
from torch.nn import functional

from calmix._training.learners.steps import isolate, reseed
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._temperature import fit_temperature
from calmix.mixing import MixingScheduler, SKMixup
from calmix.mixing._names import from_dict

_WIDTH = 128
_BATCH_SIZE = 64
_LEARNING_RATE = 0.003
_CPU = torch.device("cpu")


def plain_logits(
    x: Array, y: Array, train: Array, validation: Array, method_name: str, seed: int, epochs: int
) -> Array:
    """Train with a method such as "mixup" or "none", and return the logits of all rows of `x`.

    `train` and `validation` index the training and validation rows. The epoch with the lowest
    validation loss after temperature scaling is kept. For SK Mixup, a scheduler adapts the mixing
    strength to the validation loss. One seed gives every method the same initial weights and
    batches.
    """
    inputs = torch.tensor(x).float()
    labels = torch.tensor(y)
    method = from_dict({"name": method_name})
    scheduler = MixingScheduler(method, epochs=epochs) if isinstance(method, SKMixup) else None

    with isolate(_CPU, threads=1), suppress_warnings():
        reseed(_CPU, seed)
        model = _two_layer_mlp(n_features=x.shape[1], n_classes=int(y.max()) + 1)
        optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True)
        # All orders are drawn first, so that a method's own draws cannot change them.
        orders = [torch.tensor(train)[torch.randperm(len(train))] for _ in range(epochs)]
        best_model = model
        best_loss = math.inf

        for order in orders:
            for rows in order.split(_BATCH_SIZE):
                optimizer.zero_grad()
                # With the method "none", this is cross_entropy(model(x), y).
                loss = method.loss(model, inputs[rows], labels[rows])
                loss.backward()
                optimizer.step()

            logits = model(inputs[validation]).detach()
            if scheduler:
                scheduler.step(functional.cross_entropy(logits, labels[validation]))
            temperature = fit_temperature(logits.numpy(), y[validation])
            scaled_loss = functional.cross_entropy(logits / temperature, labels[validation]).item()
            if scaled_loss < best_loss:
                best_loss = scaled_loss
                best_model = copy.deepcopy(model)
        return best_model(inputs).detach().numpy()


def _two_layer_mlp(n_features: int, n_classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(n_features, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, n_classes),
    )


def draw_sk_mixup_pairs(x: Array) -> tuple[Array, Array, Array]:
    """Return each row's partner, weight and distance, as SK Mixup draws them by default."""
    with isolate(_CPU):
        reseed(_CPU, 0)
        mix = SKMixup().draw(torch.tensor(x))
    assert mix.distance is not None
    return mix.partner.numpy(), mix.weight.numpy(), mix.distance.numpy()

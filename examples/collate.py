"""Mix the batches inside a DataLoader, and leave the training step as it is.

Similarity Kernel Mixup (`SKMixup`) mixes near examples more than distant ones. A `collate_fn` has
no model to compute embeddings with, so distance is measured between the inputs.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

import calmix
from calmix.mixing import MixingScheduler, SKMixup

EPOCHS = 40
TRAIN = slice(0, 420)
VALIDATION = slice(420, 900)
TEST = slice(900, None)

method = SKMixup(space="input")
scheduler = MixingScheduler(method, epochs=EPOCHS)


def collate_and_mix(examples):
    """Return mixed inputs (B, 64) and soft targets (B, 10)."""
    inputs, labels = default_collate(examples)  # (B, 64) and (B,)
    return method(inputs, labels, num_classes=10)


torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.data).float() / 16  # (1797, 64), from 0 to 1
y = torch.tensor(digits.target)  # (1797,)
# Do not set persistent_workers=True: such workers keep their own, unchanging copy of the method.
loader = DataLoader(
    TensorDataset(x[TRAIN], y[TRAIN]), batch_size=64, shuffle=True, collate_fn=collate_and_mix
)

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss(label_smoothing=0.01)  # it takes soft targets and class ids

for _ in range(EPOCHS):
    losses = []
    for inputs, targets in loader:
        loss = criterion(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    with torch.no_grad():
        validation_loss = criterion(model(x[VALIDATION]), y[VALIDATION])
    # The method never sees the training loss, so the scheduler must be given it.
    scheduler.step(validation_loss, training_loss=torch.stack(losses).mean())

model.eval()
with torch.no_grad():
    report = calmix.audit(y[TEST], logits=model(x[TEST]))
print(report)

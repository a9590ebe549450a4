"""Train a compiled model with Similarity Kernel Mixup (SK Mixup), at no extra forward pass.

SK Mixup mixes examples by the distance between their embeddings. With `space="memory"` it stores
those from earlier steps. It reads them through a hook, which must be attached before compiling.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.mixing import MixingScheduler, SKMixup, WithIds

EPOCHS = 40
TRAIN = slice(0, 420)
VALIDATION = slice(420, 900)
TEST = slice(900, None)

torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.data).float() / 16  # (1797, 64), from 0 to 1
y = torch.tensor(digits.target)  # (1797,)
# WithIds adds each example's index, under which its embedding is remembered.
loader = DataLoader(WithIds(TensorDataset(x[TRAIN], y[TRAIN])), batch_size=70, shuffle=True)

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
method = SKMixup(space="memory")
scheduler = MixingScheduler(method, epochs=EPOCHS)
compiled_model = torch.compile(method.attach(model), fullgraph=True)

for _ in range(EPOCHS):
    for inputs, labels, ids in loader:  # (70, 64), (70,) and (70,)
        loss = method.loss(compiled_model, inputs, labels, ids=ids)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.no_grad():
        validation_loss = cross_entropy(model(x[VALIDATION]), y[VALIDATION])
    scheduler.step(validation_loss)

method.detach()  # removes the hook
model.eval()
with torch.no_grad():
    report = calmix.audit(y[TEST], logits=model(x[TEST]))
print(report)

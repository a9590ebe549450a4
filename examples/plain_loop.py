"""Train a timm model with adaptive mixing in a plain loop, and keep its best weights.

The numbered lines are all that differs from plain training. `SKMixup` is Similarity Kernel Mixup,
which mixes similar examples more than dissimilar ones. Its `loss` mixes a batch, runs the model and
returns the loss. The scheduler mixes more when the model overfits. `BestModel` keeps a moving
average of the weights, from the epoch that is best on the validation set.
"""

import timm
import torch
from sklearn.datasets import load_digits
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.mixing import MixingScheduler, SKMixup
from calmix.nn import BestModel

EPOCHS = 30
TRAIN = slice(0, 400)
VALIDATION = slice(400, 600)
TEST = slice(600, None)

torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.images).float()[:, None] / 16  # (1797, 1, 8, 8), from 0 to 1
x = interpolate(x, size=16)  # (1797, 1, 16, 16)
y = torch.tensor(digits.target)  # (1797,)
loader = DataLoader(TensorDataset(x[TRAIN], y[TRAIN]), batch_size=50, shuffle=True)
validation_loader = DataLoader(TensorDataset(x[VALIDATION], y[VALIDATION]), batch_size=200)

model = timm.create_model("resnet10t", num_classes=10, in_chans=1, channels=(16, 32, 64, 64))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
method = SKMixup()  # 1
scheduler = MixingScheduler(method, epochs=EPOCHS)  # 2
best = BestModel(model, steps=EPOCHS * len(loader))  # 3

for _ in range(EPOCHS):
    for images, labels in loader:  # (50, 1, 16, 16) and (50,)
        loss = method.loss(model, images, labels)  # 4: replaces the usual cross_entropy
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        best.update()  # 5

    validation_loss = best.validate(validation_loader)  # 6
    scheduler.step(validation_loss)  # 7

best.restore()  # 8
model.eval()
with torch.no_grad():
    report = calmix.audit(y[TEST], logits=model(x[TEST]))
print(report)

"""A timm model in a plain loop. One line differs from training without mixing."""

import timm
import torch
from sklearn.datasets import load_digits
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.mixing import SKMixup

torch.manual_seed(0)
digits = load_digits()
x, y = interpolate(torch.tensor(digits.images).float()[:, None] / 16, size=16), torch.tensor(digits.target)
model = timm.create_model("resnet10t", num_classes=10, in_chans=1, channels=(16, 32, 64, 64))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
method = SKMixup()

for _ in range(5):
    for images, labels in DataLoader(TensorDataset(x[:1400], y[:1400]), batch_size=50, shuffle=True):
        loss = method.loss(model, images, labels)  # in place of cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    report = calmix.audit(y[1400:], logits=model.eval()(x[1400:]))
print(report)

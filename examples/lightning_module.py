"""The steered kernel in Lightning. The three marked lines differ from training without mixing."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.integrations.lightning import MixingCallback


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        self.method = calmix.SKMixup()  # 1

    def training_step(self, batch):
        x, y = batch
        return self.method.loss(self.network, x, y)  # 2

    def validation_step(self, batch):
        x, y = batch
        self.log("val_loss", nn.functional.cross_entropy(self.network(x), y))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float() / 16
module = Classifier()
trainer = lightning.Trainer(
    callbacks=[MixingCallback(module.method)],  # 3
    max_epochs=15,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(
    module,
    DataLoader(TensorDataset(x[:1120], y[:1120]), batch_size=64, shuffle=True),
    DataLoader(TensorDataset(x[1120:1400], y[1120:1400]), batch_size=512),
)

with torch.no_grad():
    report = calmix.audit(y[1400:], logits=module.network.eval()(x[1400:]))
print(report)

"""The single-pass kernel in Lightning, with its memory saved in each checkpoint."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.mixing import SKMixup, WithIds


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        self.method = SKMixup(space="memory")

    def training_step(self, batch):
        x, y, ids = batch
        return self.method.loss(self.network, x, y, ids=ids)

    def validation_step(self, batch):
        x, y = batch
        self.log("nll", nn.functional.cross_entropy(self.network(x), y))  # never mixed

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        x, y, *ids = batch
        return x.to(device), y.to(device), *ids  # the ids stay on the CPU

    def on_save_checkpoint(self, checkpoint):
        checkpoint["mixing"] = self.method.state_dict()

    def on_load_checkpoint(self, checkpoint):
        self.method.load_state_dict(checkpoint["mixing"])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float() / 16
module = Classifier()
trainer = lightning.Trainer(max_epochs=15, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(
    module,
    DataLoader(WithIds(TensorDataset(x[:1400], y[:1400])), batch_size=64, shuffle=True),
    DataLoader(TensorDataset(x[1400:], y[1400:]), batch_size=512),
)

with torch.no_grad():
    report = calmix.audit(y[1400:], logits=module.network.eval()(x[1400:]))
print(report)

"""Train with adaptive mixing in Lightning.

The three numbered lines are all that differs from training without mixing. `SKMixup` is
Similarity Kernel Mixup, which mixes similar examples more than dissimilar ones. Its `loss` mixes a
batch, runs the model and returns the loss. The callback mixes more when the model overfits,
and ends the run with the best weights.
"""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import calmix
from calmix.integrations.lightning import MixingCallback
from calmix.mixing import SKMixup

TRAIN = slice(0, 1120)
VALIDATION = slice(1120, 1400)
TEST = slice(1400, None)


class Classifier(lightning.LightningModule):
    """A small network that classifies digits."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        self.method = SKMixup()  # 1

    def training_step(self, batch):
        """Return the loss on a mixed batch."""
        inputs, labels = batch  # (B, 64) and (B,)
        return self.method.loss(self.network, inputs, labels)  # 2

    def validation_step(self, batch):
        """Log the loss on an unmixed batch."""
        inputs, labels = batch
        # The callback reads the unmixed validation loss under this name.
        self.log("val_loss", cross_entropy(self.network(inputs), labels))

    def configure_optimizers(self):
        """Return the optimizer."""
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.data).float() / 16  # (1797, 64), from 0 to 1
y = torch.tensor(digits.target)  # (1797,)
train_loader = DataLoader(TensorDataset(x[TRAIN], y[TRAIN]), batch_size=64, shuffle=True)
validation_loader = DataLoader(TensorDataset(x[VALIDATION], y[VALIDATION]), batch_size=512)

module = Classifier()
trainer = lightning.Trainer(
    callbacks=[MixingCallback(module.method, keep_best=True)],  # 3
    max_epochs=30,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(module, train_loader, validation_loader)

module.eval()
with torch.no_grad():
    report = calmix.audit(y[TEST], logits=module.network(x[TEST]))
print(report)

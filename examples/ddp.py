"""Train with Similarity Kernel Mixup (SK Mixup) under DistributedDataParallel.

    torchrun --nproc-per-node 2 examples/ddp.py

With `space="memory"`, SK Mixup stores each example's embedding from earlier steps. The ranks
exchange these embeddings in each step, so every rank must take every step.
"""

import torch

# If torch imported this after init_process_group, it would hold on to the process group for good.
import torch.distributed.nn
from sklearn.datasets import load_digits
from torch import distributed, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import calmix
from calmix.mixing import MixingScheduler, SKMixup, WithIds

EPOCHS = 40
TRAIN = slice(0, 420)
VALIDATION = slice(420, 900)
TEST = slice(900, None)

distributed.init_process_group("gloo")
# Each rank needs its own seed to mix differently. The starting weights are copied from rank 0.
torch.manual_seed(distributed.get_rank())
digits = load_digits()
x = torch.tensor(digits.data).float() / 16  # (1797, 64), from 0 to 1
y = torch.tensor(digits.target)  # (1797,)
dataset = WithIds(TensorDataset(x[TRAIN], y[TRAIN]))
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=35, sampler=sampler)

model = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10))
ddp_model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp_model.parameters(), lr=0.01)
method = SKMixup(space="memory")
scheduler = MixingScheduler(method, epochs=EPOCHS)  # each rank adapts to its own training loss

for epoch in range(EPOCHS):
    sampler.set_epoch(epoch)
    ddp_model.train()
    for inputs, labels, ids in loader:  # (35, 64), (35,) and (35,)
        loss = method.loss(ddp_model, inputs, labels, ids=ids)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        validation_loss = cross_entropy(model(x[VALIDATION]), y[VALIDATION])
    scheduler.step(validation_loss)

if distributed.get_rank() == 0:
    with torch.no_grad():
        report = calmix.audit(y[TEST], logits=model(x[TEST]))
    print(report)
    print("Test accuracy:", report.to_dict()["metrics"]["accuracy"]["value"])

del ddp_model  # a process group that is still held keeps its threads, which can abort the exit
distributed.destroy_process_group()

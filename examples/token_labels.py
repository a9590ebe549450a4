"""Train a tagger, which has a label for each token.

Token ids cannot be averaged, so `ManifoldMixup` mixes the hidden states before the head.
"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, pad

import calmix
from calmix.mixing import ManifoldMixup, MixingScheduler, SKMixup
from calmix.nn import Calibrated, collect

EPOCHS = 30
PADDING = 0  # as a token id
IGNORED = -100  # as a label; calmix ignores it by default, as torch does


def make_batch():
    """Make 32 sentences of 4 to 10 tokens, padded to 10.

    A label counts the ids above 6 among its token and the one before. One in ten is random.
    """
    token_ids = torch.randint(1, 12, (32, 10))
    lengths = torch.randint(4, 11, (32, 1))
    token_ids = token_ids.masked_fill(torch.arange(10) >= lengths, PADDING)
    previous_ids = pad(token_ids[:, :-1], (1, 0))
    labels = (token_ids > 6).long() + (previous_ids > 6).long()
    labels = torch.where(torch.rand(32, 10) < 0.1, torch.randint(3, (32, 10)), labels)
    return {"input_ids": token_ids, "labels": labels.masked_fill(token_ids == PADDING, IGNORED)}


class Tagger(nn.Module):
    """A recurrent network that gives three logits for each token."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(12, 16)
        self.rnn = nn.GRU(16, 16, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, input_ids):
        """Return the logits of each token."""
        states, _ = self.rnn(self.embedding(input_ids))  # (B, T, 16)
        return self.head(states)  # (B, T, 3): the classes come last, hence class_dim=-1 below


torch.manual_seed(0)
model = Tagger()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
method = ManifoldMixup(mixer=SKMixup())
scheduler = MixingScheduler(method, epochs=EPOCHS)
train_batches = [make_batch() for _ in range(4)]
validation_batches = [make_batch() for _ in range(10)]
test_batches = [make_batch() for _ in range(20)]

for _ in range(EPOCHS):
    for batch in train_batches:  # both tensors are (B, T)
        loss = method.loss(model, batch["input_ids"], batch["labels"], class_dim=-1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # `collect` gives a row for each token that is not ignored: (tokens, 3) and (tokens,).
    logits, labels = collect(model, validation_batches, class_dim=-1, verbose=False)
    scheduler.step(cross_entropy(logits, labels))

calibrated = Calibrated(model, "temperature").fit(validation_batches, class_dim=-1)
tokens = collect(calibrated, test_batches, class_dim=-1)
# One sentence's tokens are not independent. `clusters` lets the confidence intervals allow for it.
report = calmix.audit(tokens.y, logits=tokens.logits, clusters=tokens.clusters)
print(report)

"""Tiny, randomly initialised models of the transformers library, and trainers for them."""

import torch
import transformers
from torch import nn
from torch.nn import functional

from calmix.integrations.transformers import MixingTrainer
from calmix.mixing import WithIds

N_TRAINING_ROWS = 32  # two batches
CLASS_WEIGHTS = torch.tensor([1.0, 2.0, 9.0])


def gpt2(kind=transformers.GPT2ForSequenceClassification, labels=3):
    torch.manual_seed(0)
    size = {"vocab_size": 12, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 8}
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "classifier_dropout": 0}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    return kind(transformers.GPT2Config(**size, **still, **tokens, num_labels=labels))


def encoder(kind=transformers.BertForSequenceClassification, dropout=0.0, **settings):
    torch.manual_seed(0)
    config = kind.config_class(
        vocab_size=12,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=12,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=0,
        initializer_range=0.3,
        pad_token_id=0,
        num_labels=3,
        **settings,
    )
    return kind(config)


def weighted_loss(logits, labels):
    return functional.cross_entropy(logits, labels, weight=CLASS_WEIGHTS)


def focal_loss(logits, labels):
    losses = functional.cross_entropy(logits, labels, reduction="none")
    return (losses * (1 - (-losses).exp()) ** 2).mean()


class OwnModel(nn.Module):
    """A classifier that declares its head first, needs its labels, and returns a tuple."""

    def __init__(self, loss=weighted_loss):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(16, 3)
        self.tokens = nn.EmbeddingBag(12, 16)
        self.hidden = nn.Linear(16, 16)
        self.loss = loss

    def forward(self, input_ids, labels):
        logits = self.head(self.hidden(self.tokens(input_ids)).tanh())
        return self.loss(logits, labels), logits


def texts(count=32):
    """Return token ids that are padded on the right, and their mask."""
    ids = torch.randint(1, 12, (count, 8)) * (torch.arange(8) < torch.randint(1, 9, (count, 1)))
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def class_row(ids):
    return {"input_ids": ids, "labels": ids[0] % 3}


def noise_row(ids):
    """Return a row whose label can only be learned by heart."""
    return {"input_ids": ids, "labels": (ids * torch.arange(3, 11)).sum() % 3}


def rows(row=class_row):
    torch.manual_seed(1)
    return [row(ids) for ids in texts(N_TRAINING_ROWS + 15)["input_ids"]]


def arguments(folder, **settings):
    defaults = {
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": True,
        "per_device_train_batch_size": 16,
        "save_strategy": "no",
    }
    return transformers.TrainingArguments(folder, **defaults | settings)


def build_trainer(folder, model, method=None, row=class_row, options=None, **settings):
    """Build a `MixingTrainer`, which takes the `options`. Its arguments take the `settings`."""
    all_rows = rows(row)
    data = {
        "train_dataset": WithIds(all_rows[:N_TRAINING_ROWS]),
        "eval_dataset": WithIds(all_rows[N_TRAINING_ROWS:]),
    }
    keywords = data | (options or {})
    return MixingTrainer(model, arguments(folder, **settings), method=method, **keywords)


def plain_twin(trainer, model):
    """Build a plain `Trainer` with the same data and arguments."""
    return transformers.Trainer(
        model,
        trainer.args,
        train_dataset=trainer.train_dataset,
        compute_loss_func=trainer.compute_loss_func,
    )

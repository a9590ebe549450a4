"""The kernel in the Hugging Face Trainer. Token ids cannot be mixed, so the head's input is mixed instead.

python examples/hugging_face.py sentence-transformers/all-MiniLM-L6-v2 train.csv test.csv

Each file has the columns `text` and `label`.
"""

import argparse
import tempfile

import pandas
import transformers

import calmix
from calmix.mixing import ManifoldMixup, NoMixup, SKMixup


class MixingTrainer(transformers.Trainer):
    def __init__(self, method, **arguments):
        super().__init__(**arguments)
        self.method = method
        self.model_accepts_loss_kwargs = False  # the loss is a mean, so Trainer divides it when it accumulates

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if not model.training:  # evaluation is never mixed
            return super().compute_loss(model, inputs, return_outputs)
        tokens = {name: values for name, values in inputs.items() if name != "labels"}
        return self.method.loss(model, tokens, inputs["labels"])


parser = argparse.ArgumentParser()
for name in ("model", "train", "test"):
    parser.add_argument(name)
parser.add_argument("--label", default="label", help="the column to predict")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--learning-rate", type=float, default=1e-4)
options = parser.parse_args()

train, test = pandas.read_csv(options.train), pandas.read_csv(options.test)
classes = sorted(set(train[options.label]))
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)


def encoded(frame):
    pairs = zip(frame["text"], frame[options.label], strict=True)
    return [{**tokenizer(text, truncation=True), "labels": classes.index(label)} for text, label in pairs]


results = {}
for name, method in {"no mixing": NoMixup(), "kernel": ManifoldMixup(mixer=SKMixup())}.items():
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=len(classes))
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=options.epochs,
            learning_rate=options.learning_rate,
            per_device_train_batch_size=32,
            save_strategy="no",
            report_to="none",
        )
        trainer = MixingTrainer(
            method, model=model, args=settings, train_dataset=encoded(train), processing_class=tokenizer
        )
        trainer.train()
        predicted = trainer.predict(encoded(test))
    results[name] = calmix.audit(predicted.label_ids, logits=predicted.predictions).to_dict()["metrics"]

for name, metrics in results.items():
    for key in ("accuracy", "nll", "ece"):
        print(name, key, "{value:.3f} ({low:.3f} to {high:.3f})".format(**metrics[key]))

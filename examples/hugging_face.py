"""Fine-tune a text classifier twice: with the Hugging Face `Trainer`, and with `MixingTrainer`.

    python examples/hugging_face.py sentence-transformers/all-MiniLM-L6-v2 train.csv test.csv

Each file has the columns `text` and `label`. The class of the trainer is the only difference.

Adaptive mixing never starts in a run of up to 20 epochs, so with the default of 3 both trainers
give the same model. To see what mixing does, pass a small training set and `--epochs 30`.
"""

import argparse
import tempfile

import pandas as pd
import transformers

import calmix
from calmix.integrations.transformers import MixingTrainer

TRAINERS = {"no mixing": transformers.Trainer, "SK Mixup": MixingTrainer}

parser = argparse.ArgumentParser()
parser.add_argument("model", help="a pretrained model's name or folder")
parser.add_argument("train", help="a CSV file to train on")
parser.add_argument("test", help="a CSV file to test on")
parser.add_argument("--label", default="label", help="the column to predict")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--learning-rate", type=float, default=1e-4)
options = parser.parse_args()

train_frame = pd.read_csv(options.train)
classes = sorted(set(train_frame[options.label]))
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)


def encode(frame):
    """Return a dict for each text, with its token ids and the index of its class."""
    return [
        {**tokenizer(text, truncation=True), "labels": classes.index(label)}
        for text, label in zip(frame["text"], frame[options.label], strict=True)
    ]


validation_frame = train_frame.sample(frac=0.1, random_state=0)
train_set = encode(train_frame.drop(validation_frame.index))
validation_set = encode(validation_frame)
test_set = encode(pd.read_csv(options.test))

results = {}
for name, trainer_class in TRAINERS.items():
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.model, num_labels=len(classes)
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=options.epochs,
            learning_rate=options.learning_rate,
            per_device_train_batch_size=32,
            save_strategy="no",
            report_to="none",
        )
        trainer = trainer_class(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            train_dataset=train_set,
            eval_dataset=validation_set,  # MixingTrainer adapts its strength to the loss on this
        )
        trainer.train()
        output = trainer.predict(test_set)  # labels (texts,) and logits (texts, classes)
    report = calmix.audit(output.label_ids, logits=output.predictions)
    results[name] = report.to_dict()["metrics"]

for name, metrics in results.items():
    for key in ("accuracy", "nll", "ece"):
        metric = metrics[key]
        print(f"{name} {key} {metric['value']:.3f} ({metric['low']:.3f} to {metric['high']:.3f})")

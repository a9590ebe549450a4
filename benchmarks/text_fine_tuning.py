"""Compare `calmix train --text` with its frozen model and with SetFit, on few labelled texts.

Each seed draws its own training texts: 1,000 of TREC's questions, or 15 of each of banking77's
intents. All methods start from the same encoder, and are tested on the data set's own test set.
SetFit (`pip install setfit`) holds out a fifth of the texts, to which a temperature is fitted.
Finished results are kept, so an interrupted call continues.

    python text_fine_tuning.py --data DIR [--seeds 3] [--methods frozen default setfit]
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import cached, format_mean_and_std, make_parser, print_table
from sklearn.model_selection import train_test_split

import calmix
from calmix.calibrators import Temperature

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DATASETS = ["trec", "banking77"]
TREC_TEXTS = 1000
TEXTS_PER_INTENT = 15
# SetFit trains on twice this many pairs for each text. Its default is all pairs, about a million
# here, and its paper has 20.
SETFIT_ITERATIONS = 3
SETFIT_CALIBRATION_FRACTION = 0.2


def read_sample(data: Path, dataset: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training and the test texts, as the columns "text" and "label"."""
    train, test = (
        pd.read_csv(data / f"text/{dataset}_{part}.csv").rename(columns={"category": "label"})
        for part in ("train", "test")
    )
    train = train[~train["text"].isin(test["text"])]
    if dataset == "trec":
        train = train.sample(TREC_TEXTS, random_state=seed)
    else:
        train = train.groupby("label").sample(TEXTS_PER_INTENT, random_state=seed)
    return train[["text", "label"]], test[["text", "label"]]


def run_calmix(
    train: pd.DataFrame, test: pd.DataFrame, seed: int, freeze: bool | None
) -> dict[str, float]:
    run = calmix.train(train, "label", text="text", test=test, freeze=freeze, seed=seed)
    result = run.report.to_dict()
    print(result["description"]["Model"], flush=True)
    return {name: result["metrics"][name]["value"] for name in ("accuracy", "nll", "ece")}


def run_setfit(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> dict[str, float]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    classes = pd.Index(sorted(set(train["label"])))
    train = train.assign(label=classes.get_indexer(train["label"]))
    train, calibration = train_test_split(
        train, test_size=SETFIT_CALIBRATION_FRACTION, stratify=train["label"], random_state=seed
    )
    model = SetFitModel.from_pretrained(ENCODER)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            num_iterations=SETFIT_ITERATIONS,
            seed=seed,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        dataset = Dataset.from_pandas(train, preserve_index=False)
        Trainer(model=model, args=arguments, train_dataset=dataset).train()

    def predict(texts: pd.DataFrame) -> np.ndarray:
        return model.predict_proba(list(texts["text"]), as_numpy=True)

    temperature = Temperature().fit(predict(calibration), calibration["label"])
    probs = temperature.predict_proba(predict(test))
    metrics = calmix.audit(classes.get_indexer(test["label"]), probs).to_dict()["metrics"]
    return {name: metrics[name]["value"] for name in ("accuracy", "nll", "ece")}


METHODS = {
    "frozen": partial(run_calmix, freeze=True),
    "default": partial(run_calmix, freeze=None),
    "setfit": run_setfit,
}


def measure(data: Path, dataset: str, method: str, seed: int) -> dict[str, float]:
    """Return the test metrics, and the CPU time to load the encoder, train, calibrate and test."""
    train, test = read_sample(data, dataset, seed)
    start = time.process_time()
    metrics = METHODS[method](train, test, seed)
    return metrics | {"seconds": time.process_time() - start}


def main() -> None:
    parser = make_parser(__doc__, data=True, out="build/text_fine_tuning")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    options = parser.parse_args()

    lines = []
    for dataset in options.datasets:
        for method in options.methods:
            results = [
                cached(
                    options.out / f"{dataset}-{method}-{seed}.npz",
                    partial(measure, options.data, dataset, method, seed),
                )
                for seed in range(options.seeds)
            ]
            metrics = [
                format_mean_and_std(result[name] for result in results)
                for name in ("accuracy", "nll", "ece")
            ]
            least_seconds = min(float(result["seconds"]) for result in results)
            lines.append([dataset, method, *metrics, f"{least_seconds:.0f}"])
    print_table(["", "Method", "Accuracy", "NLL", "ECE", "CPU seconds"], lines)


if __name__ == "__main__":
    main()

"""Measure the test metrics and the time of `calmix train --text --freeze` on TREC and banking77.

The baseline for the time is what transformers alone takes to embed the same texts.

    python text.py --data DIR
"""

import time
from pathlib import Path

import pandas as pd
import torch
from common import (
    format_headline_metrics,
    make_parser,
    print_model_and_mixing,
    print_table,
    run_calmix,
)
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 64
COLUMN_FLAGS = {
    "trec": ["--target", "label", "--drop", "fine_label", "--text", "text"],
    "banking77": ["--target", "category", "--text", "text"],
}


@torch.no_grad()
def embedding_seconds(texts: list[str]) -> float:
    """Return the time to tokenise and embed the texts, without the time to load the model."""
    model = AutoModel.from_pretrained(ENCODER)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    start = time.perf_counter()
    texts = sorted(texts, key=len)  # so that batches need little padding
    for first in range(0, len(texts), BATCH_SIZE):
        batch = texts[first : first + BATCH_SIZE]
        model(**tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))
    return time.perf_counter() - start


def measure_training(dataset: str, data: Path, out: Path) -> list[str]:
    train = data / f"text/{dataset}_train.csv"
    test = data / f"text/{dataset}_test.csv"
    baseline_seconds = embedding_seconds([*pd.read_csv(train)["text"], *pd.read_csv(test)["text"]])
    flags = ["--test", test, *COLUMN_FLAGS[dataset], "--out", out / dataset, "--overwrite"]
    run = run_calmix("train", train, "--freeze", *flags)
    print(dataset)
    print_model_and_mixing(run)
    return [dataset, *format_headline_metrics(run), f"{run.seconds:.0f}", f"{baseline_seconds:.0f}"]


def main() -> None:
    options = make_parser(__doc__, data=True, out="build/text").parse_args()
    lines = [measure_training(dataset, options.data, options.out) for dataset in COLUMN_FLAGS]
    print_table(["", "Accuracy", "NLL", "ECE", "Seconds", "Embedding alone"], lines)


if __name__ == "__main__":
    main()

"""Measure the test metrics of `calmix train --text --freeze` on TREC and banking77.

python text.py --data DIR
"""

from pathlib import Path

from common import (
    format_headline_metrics,
    make_parser,
    print_model_and_mixing,
    print_table,
    run_calmix,
)

COLUMN_FLAGS = {
    "trec": ["--target", "label", "--drop", "fine_label", "--text", "text"],
    "banking77": ["--target", "category", "--text", "text"],
}


def measure_training(dataset: str, data: Path, out: Path) -> list[str]:
    train = data / f"text/{dataset}_train.csv"
    test = data / f"text/{dataset}_test.csv"
    flags = ["--test", test, *COLUMN_FLAGS[dataset], "--out", out / dataset, "--overwrite"]
    run = run_calmix("train", train, "--freeze", *flags)
    print(dataset)
    print_model_and_mixing(run)
    return [dataset, *format_headline_metrics(run)]


def main() -> None:
    options = make_parser(__doc__, data=True, out="build/text").parse_args()
    lines = [measure_training(dataset, options.data, options.out) for dataset in COLUMN_FLAGS]
    print_table(["", "Accuracy", "NLL", "ECE"], lines)


if __name__ == "__main__":
    main()

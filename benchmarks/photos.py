"""Measure the test metrics of `calmix train` on photos of clothing. bench.py times it.

python photos.py --data DIR
"""

from common import (
    format_headline_metrics,
    make_parser,
    print_model_and_mixing,
    print_table,
    run_calmix,
)


def main() -> None:
    options = make_parser(__doc__, data=True, out="build/photos").parse_args()
    folder = options.data / "images/clothing"
    run = run_calmix("train", folder, "--out", options.out, "--overwrite")
    print_table(["Accuracy", "NLL", "ECE"], [format_headline_metrics(run)])
    print_model_and_mixing(run)


if __name__ == "__main__":
    main()

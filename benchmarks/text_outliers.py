"""Measure how many out-of-distribution texts a run on some of banking77's intents flags.

The test texts are of the same intents, which should not be flagged, of the other intents, and from
TREC. The score is compared with low confidence at thresholds that flag 1% of the same intents.

    python text_outliers.py --data DIR
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import format_mean_and_std, make_parser, print_table

import calmix

KNOWN_INTENTS = 60  # of 77
TEXTS_PER_INTENT = 20
FAMILIAR_TEXTS = 1200
FALSE_ALARM_RATE = 0.01
TEST_SETS = ["Those intents", "TREC's questions", "The other 17 intents"]


def flagged_fractions(data: Path, seed: int, freeze: bool) -> list[list[float]]:
    """Return the fraction of each test set that the run, its score and the baseline flag."""
    train = pd.read_csv(data / "text/banking77_train.csv")
    test = pd.read_csv(data / "text/banking77_test.csv")
    questions = pd.read_csv(data / "text/trec_test.csv")

    rng = np.random.default_rng(seed)
    known = rng.choice(train["category"].unique(), KNOWN_INTENTS, replace=False)
    train = train[train["category"].isin(known)]
    train = train.groupby("category").sample(TEXTS_PER_INTENT, random_state=seed)
    is_known = test["category"].isin(known)
    familiar = test[is_known].sample(FAMILIAR_TEXTS, random_state=seed)
    # A test set keeps `train` from holding out texts for its report, which is not used here.
    run = calmix.train(train, "category", text="text", test=familiar[:20], freeze=freeze, seed=seed)

    test_sets = [familiar, questions, test[~is_known]]
    predictions = [run.predictor.predict_frame(texts[["text"]]) for texts in test_sets]
    max_score = predictions[0]["outlier_score"].quantile(1 - FALSE_ALARM_RATE)
    min_confidence = predictions[0]["confidence"].quantile(FALSE_ALARM_RATE)
    return [
        [
            frame["outlier"].mean(),
            (frame["outlier_score"] > max_score).mean(),
            (frame["confidence"] < min_confidence).mean(),
        ]
        for frame in predictions
    ]


def main() -> None:
    parser = make_parser(__doc__, data=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-freeze", action="store_true", help="fine-tune the encoder")
    options = parser.parse_args()
    by_seed = [
        flagged_fractions(options.data, seed, freeze=not options.no_freeze)
        for seed in range(options.seeds)
    ]
    by_test_set = 100 * np.moveaxis(by_seed, 0, -1)
    lines = [
        [name, *(format_mean_and_std(values, 1) for values in columns)]
        for name, columns in zip(TEST_SETS, by_test_set, strict=True)
    ]
    print_table(["Test texts", "Flagged, %", "Score at 1%", "Low confidence at 1%"], lines)


if __name__ == "__main__":
    main()

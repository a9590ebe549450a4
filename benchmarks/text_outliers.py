"""Measure how many out-of-distribution texts a run on some of banking77's intents flags.

The test texts are of the same intents, which should not be flagged, of the other intents, and from
TREC. The baseline flags a text whose confidence is below that of 99% of the same intents' texts.
That is exactly 1% false flags, which the run's own threshold need not give. So the outlier score is
also judged by such a threshold.

    python text_outliers.py --data DIR
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import make_parser, print_table

import calmix

SEEDS = 3
KNOWN_INTENTS = 60  # of 77
TEXTS_PER_INTENT = 20
FALSE_ALARM_RATE = 0.01
TEST_SETS = ["Those intents", "TREC's questions", "The other 17 intents"]
COLUMNS = ["Flagged", "The score, at 1% false flags", "Low confidence, at 1% false flags"]


def flagged_fractions(data: Path, seed: int) -> list[list[float]]:
    """Return, for each of TEST_SETS, the flagged fraction under each of COLUMNS."""
    train = pd.read_csv(data / "text/banking77_train.csv")
    test = pd.read_csv(data / "text/banking77_test.csv")
    questions = pd.read_csv(data / "text/trec_test.csv")

    rng = np.random.default_rng(seed)
    known = rng.choice(train["category"].unique(), KNOWN_INTENTS, replace=False)
    train = train[train["category"].isin(known)]
    train = train.groupby("category").sample(TEXTS_PER_INTENT, random_state=seed)
    is_known = test["category"].isin(known)
    run = calmix.train(train, "category", text="text", test=test[is_known], freeze=True, seed=seed)

    test_sets = [test[is_known], questions, test[~is_known]]
    predictions = [run.predictor.predict_frame(texts[["text"]]) for texts in test_sets]
    highest_score = predictions[0]["outlier_score"].quantile(1 - FALSE_ALARM_RATE)
    lowest_confidence = predictions[0]["confidence"].quantile(FALSE_ALARM_RATE)
    return [
        [
            frame["outlier"].mean(),
            (frame["outlier_score"] > highest_score).mean(),
            (frame["confidence"] < lowest_confidence).mean(),
        ]
        for frame in predictions
    ]


def main() -> None:
    options = make_parser(__doc__, data=True).parse_args()
    means = np.mean([flagged_fractions(options.data, seed) for seed in range(SEEDS)], axis=0)
    lines = [
        [name, *(f"{fraction:.1%}" for fraction in fractions)]
        for name, fractions in zip(TEST_SETS, means, strict=True)
    ]
    print_table(["Test texts", *COLUMNS], lines)


if __name__ == "__main__":
    main()

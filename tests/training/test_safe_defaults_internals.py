"""The building blocks behind training's safeguards: totals, outliers and prediction sets."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support import (
    one_feature_table,
    prepare,
    simulated,
)

import calmix
from calmix import CalmixWarning
from calmix._data.rows import Rows
from calmix._io.checks.duplicates.near import find_near_duplicates
from calmix._io.tables.read import read_table
from calmix._io.tables.totals import without_totals
from calmix._models.distances import pool
from calmix._models.outliers import TrainedModel, fit_detector, restore_detector
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks.classification import Classification
from calmix._training.learners.vectors.sharpening import sharpening
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._temperature import fit_temperature

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


def test_no_public_table_is_stopped_or_loses_its_neighbours(data):
    for entry in json.loads((data / "tables.json").read_text("utf-8")):
        file = entry["file"]
        if not file.startswith(("classification", "regression")):
            continue
        experiment = prepare(data / file, entry["target"], drop=entry["drop"], task=entry["task"])
        source = experiment.data.loaded
        rows = source.given_sets["train"]
        assert len(rows) == entry["rows"]
        points = source.to_points([rows.features])
        if points is not None and not file.endswith("phoneme.csv"):  # Its rows differ by rounding.
            assert find_near_duplicates(points, rows.y) is None


def sales(rows=30):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "shop": list("abc") * (rows // 3),
            "units": rng.integers(1, 90, rows),
            "price": rng.gamma(9, 2, rows),
        }
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda t, row: pd.concat([t, row(t.sum(), "Total")]),
        lambda t, row: pd.concat([row(t.sum(), "Gesamt"), t]),
        lambda t, row: pd.concat(
            [t, row(t.sum(), "Sum"), row(t.mean(numeric_only=True), "Average")]
        ),
        lambda t, row: pd.concat([t, row(t.sum(), "")]),
        lambda t, row: pd.concat(
            [
                t[:9],
                row(t[:9].sum(), "East Total"),
                t[9:],
                row(t[9:].sum(), "West Total"),
                row(t.sum(), "Grand Total"),
            ]
        ),
    ],
)
def test_totals_are_left_out(change):
    def total_row(values, title):
        return pd.DataFrame([{"shop": title, "units": values.units, "price": values.price}])

    given = change(sales(), total_row)
    with pytest.warns(CalmixWarning, match=f"Left out {len(given) - 30} rows? of totals"):
        kept = without_totals(read_table(given), "price")
    assert kept.numbers("price").tolist() == sales().price.tolist()


@pytest.mark.parametrize("names", [["a"] * 29 + ["Total"], ["Good", "Average", "Poor"] * 10])
def test_a_word_alone_makes_no_total(names):
    assert len(without_totals(read_table(sales().assign(shop=names)), "price")) == 30


def test_no_training_row_is_in_the_outlier_reference(tmp_path):
    data = one_feature_table().assign(
        **{f"z{k}": np.random.default_rng(k).normal(size=300) for k in range(1, 5)}
    )
    calmix.train(data, "kind", model="trees", epochs=2, out=tmp_path)
    weights = safetensors.numpy.load_file(tmp_path / "weights.safetensors")
    reference = weights["postprocessor.outliers.reference"]
    rows = np.sort(prepare(data, "kind").prepared.learner.data.train.features, axis=1)
    assert np.abs(np.sort(reference, axis=1)[:, None] - rows).max(axis=2).min() > 0.02


def test_each_row_is_pooled_once_with_four_others():
    weights = pool(np.eye(53))
    assert weights.shape == (10, 53)
    assert set(weights.ravel()) == {0, 0.2}
    assert (weights > 0).sum(axis=0).max() == 1


def embeddings_and_logits(rng, centres, rows, blend=0):
    """Draw points near the classes' centres or, with a `blend`, between two of them."""
    first = centres[rng.integers(len(centres), size=rows)]
    second = centres[rng.integers(len(centres), size=rows)]
    x = (1 - blend) * first + blend * second
    x = (x + rng.normal(0, 0.6, x.shape)).astype(np.float32)
    return x, -np.square(x[:, None] - centres).sum(axis=2) / 3


def test_frozen_embeddings_flag_one_like_row_in_a_hundred_and_doubt_counts():
    rng = np.random.default_rng(0)
    folds = np.arange(600) % 10
    rates = []
    for _ in range(10):
        centres = rng.normal(size=(30, 24))
        x, logits = embeddings_and_logits(rng, centres, 600)
        network = TrainedModel(600, x, x, Rows(y=folds), True, folds=folds, logits=logits)
        network = network._replace(reference_labels=logits.argmax(axis=1))
        with_logits = restore_detector(*fit_detector(network).dump())
        without_logits = fit_detector(network._replace(logits=None))
        for detector in (with_logits, without_logits):
            for blend in (0, 0.5):
                scores = detector.scores(*embeddings_and_logits(rng, centres, 1000, blend))
                rates.append(np.mean(scores > detector.threshold))
    false_alarms, detected, _, detected_by_distance = np.reshape(rates, (10, 4)).mean(axis=0)
    assert 0.005 < false_alarms < 0.013
    assert detected > detected_by_distance


@pytest.mark.parametrize(
    ("classes", "calibrator"),
    [(10, "temperature"), (10, "structured-vector"), (10, "isotonic"), (2, "quadratic")],
)
def test_sets_hold_their_level_from_200_rows(classes, calibrator):
    task = Classification("y", [str(k) for k in range(classes)])
    points = np.eye(9)
    covered = []
    for seed in range(50):
        y, logits = simulated(2200, classes, 1.5, seed)
        network = TrainedModel(2000, points, points, Rows(y=y[:9]), False)
        post, _ = fit_postprocessor(
            task, task.predictions(logits[:200], y=y[:200]), calibrator, network
        )
        probs = post.calibrate(task.predictions(logits[200:])).probabilities()
        sets = conformal_sets(
            probs, probs.argmax(axis=1), post.calibration_statistics.conformal(0.9)
        )
        covered.append(sets[np.arange(2000), y[200:]])
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01)


def test_the_mean_of_noisy_members_is_sharpened_to_its_own_temperature():
    y, logits = simulated(20_000, 10)
    members = logits + np.random.default_rng(1).normal(0, 0.8, (10, *logits.shape))
    needed = fit_temperature(members[0], y, None) / fit_temperature(members.mean(axis=0), y, None)
    assert needed > 1.1
    assert sharpening(members[:, :1000], members[0], Rows(y=y)) == pytest.approx(needed, abs=0.02)
    assert sharpening(logits[None, :1000], logits, Rows(y=y)) == pytest.approx(1)


def test_the_logit_counts_more_among_many_classes_unless_there_are_earlier_layers():
    rng = np.random.default_rng(0)

    def logit_weight(n_classes, early_layer_widths=()):
        x, logits = embeddings_and_logits(rng, rng.normal(size=(n_classes, 8)), 100)
        model = TrainedModel(100, x, x, Rows(), True, early_layer_widths, logits=logits)
        return fit_detector(model).scale.term_weights[-1]

    assert logit_weight(2) < logit_weight(30) < logit_weight(60) == logit_weight(200)
    assert logit_weight(60, early_layer_widths=(4,)) == logit_weight(2)


def test_a_saved_score_of_neighbours_and_entropy_keeps_its_entropy():
    saved = {"unit_length": False, "threshold": 1.0, "doubts": True, "layers": 0}
    detector = restore_detector(saved, {"reference": np.zeros((1, 2), np.float32)})
    certain_and_unsure = np.array([[100.0, 0], [0, 0]])
    assert detector.scores(np.array([[3.0, 4], [3, 4]]), certain_and_unsure) == pytest.approx(
        [5, 10]
    )

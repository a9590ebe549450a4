"""An audit of a label for each pixel or token, and of labels that are to be ignored."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from support import simulated, softmax

import calmix
from calmix import CalmixError, metrics


def segmented(n_images=30, side=6):
    """Return masks (B, H, W) with an ignored border, and logits (B, 3, H, W)."""
    y, logits = simulated(n_images * side * side)
    masks = y.reshape(n_images, side, side).copy()
    masks[:, 0] = 255
    return masks, np.moveaxis(logits.reshape(n_images, side, side, 3), -1, 1)


def test_dense_logits_give_the_audit_of_their_positions_clustered_by_example():
    masks, logits = segmented()
    is_kept = masks != 255
    images = is_kept.nonzero()[0]
    by_pixel = np.moveaxis(logits, 1, -1)
    weight = np.arange(1, 31)
    site = np.arange(30) % 2
    expected = calmix.audit(
        masks[is_kept],
        logits=by_pixel[is_kept],
        baseline=by_pixel[is_kept] / 2,
        clusters=images,
        sample_weight=weight[images],
        groups={"site": site[images]},
    ).to_dict()

    options = {"sample_weight": weight, "groups": pd.DataFrame({"site": site}), "ignore_index": 255}
    for scores, class_dim in ((logits, 1), (by_pixel, -1)):
        report = calmix.audit(
            masks, logits=scores, baseline=scores / 2, class_dim=class_dim, **options
        ).to_dict()
        for key in ("rows", "effective_rows", "metrics", "verdict", "groups", "baseline"):
            assert report[key] == expected[key]
    worst = report["review"]["confidently_wrong"][0]
    assert str(masks.ravel()[worst["row"]]) == worst["label"]
    assert "180 labels" in report["description"]["Ignored"]


def test_the_intervals_are_those_of_the_metrics():
    masks, logits = segmented()
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    report = calmix.audit(masks, probs, ignore_index=255)
    for metric in (metrics.accuracy, metrics.nll, metrics.aurc):
        expected = metrics.interval(metric, masks, probs, ignore_index=255)
        assert report.metrics[metric.__name__] == pytest.approx(expected._asdict())


def test_the_pixels_of_an_image_are_not_independent_evidence():
    # The model is calibrated, but an image's pixels share their luck.
    rng = np.random.default_rng(0)
    dense_statuses = []
    flat_statuses = []
    for _ in range(10):
        risk = rng.uniform(0.1, 0.9, (20, 10, 10))
        masks = (ndtr(rng.normal(size=(20, 1, 1))) < risk).astype(int)
        dense_statuses.append(calmix.audit(masks, risk).verdict["status"])
        flat_statuses.append(calmix.audit(masks.ravel(), risk.ravel()).verdict["status"])
    assert dense_statuses.count("inconclusive") >= 9
    assert "calibrated" not in dense_statuses
    assert flat_statuses.count("inconclusive") <= 5


def test_a_plain_background_does_not_make_the_images_duplicates():
    masks, logits = segmented()
    masks[:, :3] = 0
    logits[:, :, :3] = np.array([3.0, 0, 0])[:, None, None]
    assert calmix.audit(masks, logits=logits).to_dict()["clusters"] == 30


def test_ignored_rows_are_left_out_of_frames_that_keep_their_names():
    y, logits = simulated(200)
    probs = pd.DataFrame(softmax(logits)[:, ::-1], columns=["p_2", "p_1", "p_0"])
    labels = pd.Series(np.where(np.arange(200) % 4, y, -100))
    probs[labels < 0] = np.nan
    is_kept = labels >= 0
    report = calmix.audit(labels, probs, features=pd.DataFrame({"x": np.arange(200) % 7}))
    expected = calmix.audit(y[is_kept], softmax(logits)[is_kept])
    assert report.metrics["nll"] == pytest.approx(expected.metrics["nll"])


def test_a_regression_target_of_minus_100_is_not_ignored():
    y = np.linspace(-110, -90, 21)
    assert calmix.audit(y, mean=y + np.sin(y), std=np.ones(21)).to_dict()["rows"] == 21
    with pytest.raises(CalmixError, match="ignore_index and class_dim apply only"):
        calmix.audit(y, mean=y, std=np.ones(21), ignore_index=-90)


def test_errors_name_the_remedy():
    masks, logits = segmented()
    with pytest.raises(CalmixError, match="class_dim=-1"):
        calmix.audit(masks, logits=np.moveaxis(logits, 1, -1), ignore_index=255)
    with pytest.raises(CalmixError, match=r"255. in position \(0, 0, 0\).*ignore_index"):
        calmix.audit(masks, logits=logits)
    with pytest.raises(CalmixError, match="Every label is 255"):
        calmix.audit(np.full_like(masks, 255), logits=logits, ignore_index=255)
    with pytest.raises(CalmixError, match="groups has 3 rows"):
        calmix.audit(masks, logits=logits, ignore_index=255, groups=[1, 2, 3])

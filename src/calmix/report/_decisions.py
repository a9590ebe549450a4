"""What calibrated confidence is for: when to abstain, which sets to give, and which rows to look at."""

from typing import Any

import numpy as np

from calmix._arrays import Array, chunks
from calmix._errors import suppress_warnings
from calmix._folders import Json, finite
from calmix._predictions import Events, Gaussians, MultiLabel, Predictions, Probabilities
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._thresholds import Thresholds

ERROR_RATES = (0.01, 0.05, 0.1, 0.2)
LEVELS = (0.8, 0.9, 0.95, 0.99)
REVIEW_ROWS = 10


def abstention(thresholds: Thresholds, events: Events) -> list[Json]:
    results = []
    for rate in ERROR_RATES:
        threshold = thresholds.abstention(rate)
        answered = events.probability >= (np.inf if threshold is None else np.float64(threshold))
        share = events.average(answered)
        wrong = events.average(answered & ~events.y) / share if share else None
        results.append({"error_rate": rate, "threshold": threshold, "answered": share, "wrong": wrong})
    return results


def conformal(thresholds: Thresholds, rows: Probabilities | Gaussians) -> list[Json]:
    """`size` is the mean number of classes in a set, or the mean width of an interval."""
    results = []
    for level in LEVELS:
        with suppress_warnings():
            limit: Any = (
                thresholds.with_intervals(rows, level) if isinstance(rows, Gaussians) else thresholds.conformal(level)
            )
        if isinstance(rows, Gaussians):
            covered, sizes = limit.inside(), limit.high - limit.low
        else:
            covered = (rows.true_probability >= -limit) | (rows.prediction == rows.y)
            sets = (conformal_sets(rows.probs[part], rows.prediction[part], limit) for part in chunks(rows.probs))
            sizes = np.concatenate([members @ np.ones(members.shape[1], np.float32) for members in sets])
        results.append({"level": level, "covered": rows.average(covered), "size": finite(rows.average(sizes))})
        if isinstance(rows, Probabilities):
            held, total = (np.bincount(rows.y, part, len(rows.classes)) for part in (rows.weigh(covered), rows.weight))
            results[-1] |= worst_class(held, total, rows.classes)
    return results


def worst_class(held: Array, total: Array, classes: list[str]) -> Json:
    """Sets can keep their promise on average and still miss nearly all of a rare class."""
    share = np.divide(held, total, out=np.full(len(total), np.inf), where=total > 0)
    return {"worst_class": {"class": classes[share.argmin()], "covered": float(share.min())}}


def review(predictions: Predictions) -> Json:
    """The rows most worth labelling, and the labelled rows that the model contradicts most firmly."""
    if isinstance(predictions, MultiLabel):
        return {"least_certain": [], "confidently_wrong": []}
    known, label = (
        predictions.is_labelled(),
        np.full(len(predictions), np.nan) if predictions.y is None else predictions.y,
    )
    if isinstance(predictions, Gaussians):
        doubt, surprise = predictions.std, np.abs(label - predictions.mean) / predictions.std
        wrong = surprise > 2
    else:
        predicted, surprise = predictions.prediction, predictions.confidence
        doubt, wrong = -surprise, (label != predicted) & known

    def entry(index: int) -> Json:
        place: Json = {"row": index if predictions.row is None else int(predictions.row[index])}
        if predictions.line is not None:
            place["line"] = int(predictions.line[index])
        if predictions.file is not None:
            place["file"] = predictions.file[index]
        if isinstance(predictions, Gaussians):
            mean, std = float(predictions.mean[index]), float(predictions.std[index])
            return place | {"label": finite(label[index]), "mean": mean, "std": std}
        truth = predictions.classes[label[index]] if known[index] else None
        guess = predictions.classes[predicted[index]]
        return place | {"label": truth, "prediction": guess, "confidence": float(surprise[index])}

    return {
        "least_certain": [entry(index) for index in _largest(doubt, np.arange(len(doubt)))],
        "confidently_wrong": [entry(index) for index in _largest(surprise, np.flatnonzero(wrong))],
    }


def merge_reviews(earlier: Json, later: Json) -> Json:
    """The review of two blocks of rows."""

    def doubt(row: Json) -> float:
        return row["std"] if "std" in row else -row["confidence"]

    def surprise(row: Json) -> float:
        return abs(row["label"] - row["mean"]) / row["std"] if "std" in row else row["confidence"]

    keys = {"least_certain": doubt, "confidently_wrong": surprise}
    return {
        name: sorted(earlier[name] + later[name], key=key, reverse=True)[:REVIEW_ROWS] for name, key in keys.items()
    }


def _largest(values: Array, among: Array) -> list[int]:
    if len(among) > REVIEW_ROWS:
        among = among[values[among] >= np.partition(values[among], -REVIEW_ROWS)[-REVIEW_ROWS]]
    return among[np.argsort(-values[among], kind="stable")[:REVIEW_ROWS]].tolist()

"""What calibrated confidence is for: when to abstain, which sets to give, and which rows to look at."""

import numpy as np

from calmix._arrays import Array, chunks
from calmix._errors import suppress_warnings
from calmix._tables.forms import Normals, Predictions
from calmix.calibrators._guards import Guards
from calmix.metrics._rows import Classified, Events, Gaussians
from calmix.report._measures import Json, finite

ERROR_RATES = (0.01, 0.05, 0.1, 0.2)
LEVELS = (0.8, 0.9, 0.95, 0.99)
REVIEW_ROWS = 10


def abstention(guards: Guards, events: Events) -> list[Json]:
    results = []
    for rate in ERROR_RATES:
        threshold = guards.threshold(rate)
        right = events.y[events.probability >= (np.inf if threshold is None else np.float64(threshold))]
        wrong = float(1 - right.mean()) if len(right) else None
        results.append(
            {"error_rate": rate, "threshold": threshold, "answered": len(right) / len(events), "wrong": wrong}
        )
    return results


def conformal(guards: Guards, rows: Classified | Gaussians) -> list[Json]:
    """`size` is the mean number of classes in a set, or the mean width of an interval."""
    results = []
    for level in LEVELS:
        rule = guards.conformal(level)
        with suppress_warnings():
            if isinstance(rows, Gaussians):
                low, high = rule.predict_interval(rows.mean, rows.std).T
                covered, size = ((low <= rows.y) & (rows.y <= high)).sum(), (high - low).sum()
            else:
                covered = size = 0
                for part in chunks(rows.probs):
                    members = rule._members(rows.probs[part], rows.prediction[part])
                    covered += np.count_nonzero(members[np.arange(len(members)), rows.y[part]])
                    size += np.count_nonzero(members)
        results.append({"level": level, "covered": float(covered / len(rows)), "size": finite(size / len(rows))})
    return results


def review(predictions: Predictions) -> Json:
    """The rows most worth labelling, and the labelled rows that the model contradicts most firmly."""
    label = np.full(len(predictions), np.nan) if predictions.label is None else predictions.label
    if isinstance(predictions, Normals):
        doubt, surprise = predictions.std, np.abs(label - predictions.mean) / predictions.std
        wrong = surprise > 2
    else:
        predicted, surprise = predictions.top()
        doubt, wrong = -surprise, (label != predicted) & ~np.isnan(label)

    def entry(index: int) -> Json:
        place: Json = {"row": index if predictions.row is None else int(predictions.row[index])}
        if predictions.line is not None:
            place["line"] = int(predictions.line[index])
        if predictions.file is not None:
            place["file"] = predictions.file[index]
        if isinstance(predictions, Normals):
            mean, std = float(predictions.mean[index]), float(predictions.std[index])
            return place | {"label": finite(label[index]), "mean": mean, "std": std}
        truth = None if np.isnan(label[index]) else predictions.classes[int(label[index])]
        guess = predictions.classes[predicted[index]]
        return place | {"label": truth, "prediction": guess, "confidence": float(surprise[index])}

    return {
        "least_certain": [entry(index) for index in _largest(doubt, np.arange(len(doubt)))],
        "confidently_wrong": [entry(index) for index in _largest(surprise, np.flatnonzero(wrong))],
    }


def _largest(values: Array, among: Array) -> list[int]:
    if len(among) > REVIEW_ROWS:
        among = among[values[among] >= np.partition(values[among], -REVIEW_ROWS)[-REVIEW_ROWS]]
    return among[np.argsort(-values[among], kind="stable")[:REVIEW_ROWS]].tolist()

"""The columns that a prediction gains on request: whether to abstain, a set or interval, and copies of the input's."""

import json
from collections.abc import Sequence

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, option, quote, warn
from calmix._folders import Json, finite
from calmix._pipeline.encoder import Input
from calmix._predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._tables.predictions import is_prediction_column
from calmix.calibrators._conformal import conformal_sets
from calmix.calibrators._thresholds import Thresholds


def decision_columns(
    thresholds: Thresholds | None, rows: Predictions, error_rate: float | None, level: float | None
) -> tuple[dict[str, Array], Json]:
    """The columns, and their summary."""
    columns: dict[str, Array] = {}
    summary: Json = {}
    if thresholds is None and (error_rate or level):
        asked = option("error_rate" if error_rate else "level")
        raise CalmixError(f"{asked} needs held-out rows, which this run lacks. Fit it again with calmix's calibrate.")
    if thresholds and error_rate:
        if (least := thresholds.abstention(error_rate)) is None:
            warn(
                f"No row can be answered at an error rate of {error_rate:g}: the run's held-out rows are too few, or "
                "too often wrong, to show that any confidence is that safe. Every row is marked to abstain."
            )
        assert isinstance(rows, TopLabels)
        columns["abstain"] = rows.confidence < (np.inf if least is None else least)
        answered = rows.average(~columns["abstain"])
        summary["abstain"] = {"error_rate": error_rate, "threshold": least, "answered": answered}
    if thresholds and level:
        threshold = thresholds.conformal(level)
        if isinstance(rows, Gaussians):
            columns |= {"low": rows.mean - threshold * rows.std, "high": rows.mean + threshold * rows.std}
            sizes = 2 * threshold * rows.std
        else:
            assert isinstance(rows, Probabilities)
            members = conformal_sets(rows.probs, rows.prediction, threshold)
            sizes, names = members.sum(axis=1), np.array(rows.classes, dtype=object)
            _, examples, which = np.unique(np.packbits(members, axis=1), axis=0, return_index=True, return_inverse=True)
            sets = [json.dumps(list(names[members[row]]), ensure_ascii=False) for row in examples]
            columns |= {"set": np.array(sets, dtype=object)[which.ravel()], "set_size": sizes}
        summary["conformal"] = {"level": level, "size": finite(sizes.mean())}
    return columns, summary


def kept_columns(given: Input, keep: str | Sequence[str], written: dict[str, Array]) -> dict[str, Array]:
    kept, table = {}, given.table
    for wanted in [keep] if isinstance(keep, str) else keep:
        if table is None or table.unit == "image":
            raise CalmixError(f"{option('keep')} copies a table's columns, and these rows are not a table.")
        cells = table.as_given(name := table.resolve(wanted))
        if (name.lower() == "label" and name == given.label) or np.array_equal(cells, written.get(name, ())):
            continue  # it is written anyway
        if is_prediction_column(name) or name.lower() in written:
            raise CalmixError(f"The column {quote(name)} would be mistaken for part of the predictions. Rename it.")
        kept[name] = cells
    return kept

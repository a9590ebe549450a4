"""The figures of each group of rows."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from calmix._core.errors import CalmixError, quote
from calmix._core.files import Json
from calmix._core.predictions import Predictions
from calmix._core.rows import Groups
from calmix._core.text import natural_order, warn_of_lookalikes
from calmix.report._auditor import Auditor

MAX_GROUPS, MAX_COLUMNS = 100, 50
_TITLES = {"accuracy": "Accuracy", "confidence": "Confidence", "gap": "Gap", "ece": "ECE", "rmse": "RMSE"}
_TITLES |= {"bias": "Bias", "coverage": "Coverage"}
_RISK_TITLES = {"events": "Events", "expected": "Expected", "observed_expected": "O:E", "ece": "ECE"}


def check_groups(groups: Groups) -> None:
    if len(groups.columns) > MAX_COLUMNS:
        raise CalmixError(
            f"There are {len(groups.columns):,} group columns, and the limit is {MAX_COLUMNS}. Give fewer."
        )
    for column, (codes, _) in groups.columns.items():
        if (count := np.count_nonzero(np.bincount(codes))) > MAX_GROUPS:
            raise CalmixError(
                f"The group column {quote(column)} has {count:,} different values, and the limit is {MAX_GROUPS}. "
                "Choose a column with fewer, or merge the rare ones."
            )


def measure_groups(auditor: Auditor[Predictions], groups: Groups, bins: int, faulty: Container[object]) -> list[Json]:
    results = []
    for column, (codes, levels) in groups.columns.items():
        found = sorted(
            replace(auditor, rows=auditor.rows.apart(codes)).of_groups(codes, len(levels), bins),
            key=lambda pair: natural_order(levels[pair[0]].partition(" to ")[0]),
        )
        warn_of_lookalikes(f"The group column {quote(column)}", [levels[code] for code, _ in found])
        for code, figures in found:
            about = {"column": column, "group": levels[code], "rows": int(np.sum(codes == code))}
            results.append(about | {"served_worse": (column, levels[code]) in faulty} | figures)
    return results


def group_titles(groups: list[Json]) -> dict[str, str]:
    """The figures that a table of these groups shows."""
    titles = _RISK_TITLES if "events" in groups[0] else _TITLES
    return {key: title for key, title in titles.items() if key in groups[0]}

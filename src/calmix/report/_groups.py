"""The figures of each group of rows."""

from collections.abc import Container

import numpy as np

from calmix._errors import CalmixError, quote
from calmix._folders import Json
from calmix._predictions import Events, Gaussians, Predictions, Probabilities
from calmix._rows import Groups
from calmix._tables.text import natural_order, warn_of_lookalikes
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Mean
from calmix.metrics._risk import Ratio
from calmix.report._format import as_json, measure_briefly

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
                "Choose a column of categories, or put its numbers into bands."
            )


def measure_groups(rows: Predictions, bins: int, faulty: Container[tuple[str, str] | None]) -> list[Json]:
    assert rows.group is not None
    events: Events | None = None
    if isinstance(rows, Probabilities):  # the top label's rows are cheaper to take
        events, rows = None if rows.positive is None else rows.events(rows.positive), rows.top_labels()
    results = []
    for column, (codes, levels) in rows.group.columns.items() if rows.group else ():
        present = sorted(np.flatnonzero(np.bincount(codes)), key=lambda code: natural_order(levels[code]))
        warn_of_lookalikes(f"The group column {quote(column)}", [levels[code] for code in present])
        counts = events and Counts.of(events, codes, len(levels))
        for code in present:
            inside = rows[np.flatnonzero(codes == code)]
            result: Json = {"column": column, "group": levels[code], "rows": len(inside)}
            result |= {"served_worse": (column, levels[code]) in faulty} | measure_briefly(inside, bins)
            key, above = (
                ("bias", -inside.error) if isinstance(inside, Gaussians) else ("gap", -inside.events().residual)
            )
            result[key] = as_json(Mean(above, inside).interval())
            if counts:
                cell = counts[code]
                ratio = as_json(Ratio(cell).interval()) if cell.observed or cell.expected else None
                result |= {"events": float(cell.observed), "expected": float(cell.expected), "observed_expected": ratio}
            results.append(result)
    return results


def group_titles(groups: list[Json]) -> dict[str, str]:
    """The figures that a table of these groups shows."""
    titles = _RISK_TITLES if "events" in groups[0] else _TITLES
    return {key: title for key, title in titles.items() if key in groups[0]}

"""A monitored log: predictions with a time each, whose labels may not have arrived yet."""

from dataclasses import dataclass, replace

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._data.predictions import Predictions
from calmix._utils.arrays import Array

# `keep_judged_rows_in_place` moves this many rows at a time, which bounds the memory that it needs.
_MOVED_ROWS = 2**16


@dataclass(frozen=True)
class Log:
    """Predictions in order of time.

    Attributes:
        rows: The predictions, with any weights, clusters and groups.
        time: Each row's time.
        is_dated: Whether the times are seconds since 1970, or the caller's own numbers.
        label_delay: How long a label can take to arrive, if the user said so. It is in days, or in
            the unit of the caller's own numbers.
        due_until: The latest time whose labels are due, given that delay.
    """

    rows: Predictions
    time: Array
    is_dated: bool
    label_delay: float | None = None
    due_until: float = np.inf

    @property
    def delay_unit(self) -> float:
        """The length of time for which a delay of 1 stands."""
        return SECONDS_PER_DAY if self.is_dated else 1

    @property
    def n_due(self) -> int:
        """The number of rows whose labels are due. The newer rows are not judged yet."""
        return int(np.searchsorted(self.time, self.due_until, "right"))

    def with_label_delay(self, delay: float | None) -> "Log":
        """Return a log without the labels of the rows that are newer than the delay.

        Their age is counted from the log's last time. Rows that are exactly as old as the delay
        keep their labels only if all have one, since the others may be arriving right now.
        """
        if not delay:
            return self if delay is None else replace(self, label_delay=0.0)
        due_until = self.time[-1] - delay * self.delay_unit
        first_on_boundary = np.searchsorted(self.time, due_until)
        stop = np.searchsorted(self.time, due_until, "right")
        if not self.rows[first_on_boundary:stop].is_labelled().all():
            due_until = np.nextafter(due_until, -np.inf)
        log = replace(self, label_delay=float(delay), due_until=float(due_until))
        if self.rows.y is None:
            return log
        y = self.rows.y.copy()
        y[log.n_due :] = np.nan if y.dtype.kind == "f" else -1
        return replace(log, rows=replace(self.rows, y=y))

    def keep_judged_rows_in_place(self) -> "Log":
        """Return the rows that `are_judged`. To save memory, this overwrites the log's own arrays.

        No two of those arrays may share memory, and this log must not be used afterwards. Reading a
        log allocates each array separately.
        """
        kept = np.flatnonzero(are_judged(self.rows))
        groups = self.rows.group.columns.values() if self.rows.group else []
        group_codes = [codes for codes, _ in groups]
        for values in (self.time, *vars(self.rows).values(), *group_codes):
            if isinstance(values, np.ndarray):
                for start in range(0, len(kept), _MOVED_ROWS):
                    block = kept[start : start + _MOVED_ROWS]
                    values[start : start + len(block)] = values[block]
        return replace(self, rows=self.rows[: len(kept)], time=self.time[: len(kept)])


def are_judged(rows: Predictions) -> Array:
    """Return whether each row has a label, and a weight above 0."""
    is_labelled = rows.is_labelled()
    return is_labelled if rows.weight is None else is_labelled & (rows.weight > 0)


def fill_missing_weights(weight: Array) -> Array:
    """Replace NaN, which an unlabelled row may have, with the smallest weight above 0.

    Where rows are sampled by their outcome, one with no outcome yet has not been sampled. The
    smallest weight is that of the rows that are most surely kept.
    """
    is_missing = np.isnan(weight)
    if not is_missing.any():
        return weight
    is_positive = weight > 0
    return np.where(is_missing, weight[is_positive].min() if is_positive.any() else 1, weight)


def format_time(time: float, is_dated: bool) -> str | float:
    """Return a log's time as an ISO date, with any time of day, or else as a plain number."""
    if not is_dated:
        return int(time) if float(time).is_integer() else float(time)
    text = str(np.datetime64(round(time * 1e6), "us"))
    return text.removesuffix(".000000").removesuffix("T00:00:00")

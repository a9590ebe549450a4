"""Finding a stretch of a log in which the scorer returned one constant, such as a fallback value.

A constant near the base rate is calibrated, so the sequential test can miss it. The log is cut into
blocks, and a run of blocks that nearly always have the same score is compared with the other rows.
A model with few distinct scores is not stuck, since its commonest score is as common elsewhere.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

import numpy as np

from calmix._audit.monitor.blocks import first_row_of_time, time_blocks
from calmix._data.log import Log
from calmix._utils.arrays import Array

# The limits below are judgement calls.
# A block has at least this many rows, and this fraction of all.
_MIN_BLOCK_ROWS = 50
_MIN_BLOCK_FRACTION = 0.0002
# It is constant if this fraction of its rows have one score.
_MIN_CONSTANT_FRACTION = 0.9
# A stuck run has at most this fraction of the other scores that it would have at the usual rate...
_MAX_RELATIVE_VARIETY = 0.1
# ...and at that rate it would have at least this many, so that their absence is no accident.
_MIN_EXPECTED_OTHER_SCORES = 40
# A run that has ended is reported for as long as it is this fraction of the log.
_MIN_ENDED_FRACTION = 0.05


@dataclass(frozen=True, kw_only=True)
class StuckScores:
    """A stretch in which nearly every row has the same score.

    Attributes:
        value: That score.
        since: The time at which the stretch begins.
        until: The time at which it ends, or None if it lasts to the end of the log.
        rows: Its number of rows.
    """

    kind: ClassVar[str] = "stuck_scores"
    value: float
    since: float
    until: float | None
    rows: int


def find_stuck_scores(log: Log, scores: Array) -> StuckScores | None:
    """Return the latest stretch in which the rows' `scores` are stuck, if there is one."""
    n_rows = len(scores)
    never_varies = all(np.ptp(values) == 0 for values in log.rows.drift_scores().values())
    if never_varies and n_rows >= _MIN_BLOCK_ROWS:
        first_time = float(log.time[0])
        return StuckScores(value=float(scores[0]), since=first_time, until=None, rows=n_rows)

    blocks = time_blocks(log.time, max(_MIN_BLOCK_ROWS, int(_MIN_BLOCK_FRACTION * n_rows)))
    constants = [_constant_of(scores[block]) for block in blocks]
    runs = []
    for value, members in groupby(zip(constants, blocks, strict=True), key=lambda pair: pair[0]):
        run_blocks = [block for _, block in members]
        run = slice(run_blocks[0].start, run_blocks[-1].stop)
        is_reportable = run.stop == n_rows or run.stop - run.start >= _MIN_ENDED_FRACTION * n_rows
        if value is not None and is_reportable:
            runs.append((value, run))

    for value, run in reversed(runs):
        # Some models give all the rows of a day one score, such as the chance of rain.
        others = [constant for constant in constants if constant != value]
        do_scores_usually_vary = others.count(None) > len(others) / 2
        if do_scores_usually_vary and _is_unusually_constant(log, scores != value, run):
            run = _exact_extent(log.time, scores != value, run)
            return StuckScores(
                value=value,
                since=float(log.time[run.start]),
                until=None if run.stop == n_rows else float(log.time[run.stop - 1]),
                rows=run.stop - run.start,
            )
    return None


def _constant_of(scores: Array) -> float | None:
    """Return the score that nearly all of a block's rows have, or None."""
    middle = len(scores) // 2
    median = np.partition(scores, middle)[middle]
    return float(median) if np.mean(scores == median) >= _MIN_CONSTANT_FRACTION else None


def _is_unusually_constant(log: Log, is_other: Array, run: slice) -> bool:
    """Return whether a run has far fewer other scores than the rest of the log."""
    n_inside = run.stop - run.start
    n_other_inside = np.count_nonzero(is_other[run])
    usual_rate = (np.count_nonzero(is_other) - n_other_inside) / (len(is_other) - n_inside)
    # One customer's rows may well have one score.
    cluster = log.rows.cluster
    n_independent = n_inside if cluster is None else len(np.unique(cluster[run]))
    is_rare = n_other_inside <= _MAX_RELATIVE_VARIETY * usual_rate * n_inside
    return bool(is_rare and usual_rate * n_independent >= _MIN_EXPECTED_OTHER_SCORES)


def _exact_extent(times: Array, is_other: Array, run: slice) -> slice:
    """Move a run's ends from the edges of blocks to the nearest times with another score."""
    # The other scores in a constant block may all lie at one of its ends, so start further inside.
    margin = int((1 - _MIN_CONSTANT_FRACTION) * _MIN_BLOCK_ROWS)
    start = 0
    earlier = np.flatnonzero(is_other[: first_row_of_time(times, run.start + margin)])
    if len(earlier):
        start = int(np.searchsorted(times, times[earlier[-1]], "right"))
    if run.stop == len(times):
        return slice(start, run.stop)
    later = run.stop + int(is_other[run.stop :].argmax())
    return slice(start, first_row_of_time(times, later))

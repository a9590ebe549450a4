"""A description of the rows that an audit has judged, which its report gives with the verdict.

The number of rows alone can mislead. Unequal weights, clusters of dependent rows and censored
outcomes all make a sample worth less than its size, so the description records each of them.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import Gaussians, Predictions


@dataclass(frozen=True, kw_only=True)
class FollowUpCounts:
    """The outcomes of time-to-event labels, for a prediction such as "the risk within 5 years".

    Attributes:
        horizon: The time that the prediction covers.
        events: The number of rows that had the event by then.
        competing: The number that had a competing event by then, or None if the user named none.
        reached: The number that reached the horizon without either.
        censored: The number that were lost earlier, so that their outcome is unknown.
    """

    horizon: float
    events: int
    competing: int | None
    reached: int
    censored: int


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The rows that a verdict rests on.

    Attributes:
        task: "classification" or "regression".
        rows: Their number.
        effective_rows: How many independent rows of equal weight they are worth.
        is_weighted: Whether they have weights, for sampling or for censoring.
        clusters: The number of clusters of dependent rows, such as one patient's visits, if any.
        has_groups: Whether the user named columns, such as a hospital, by which to compare them.
        follow_up: The counts of events and of censored rows, if the labels are times to an event.
        interval_level: The nominal coverage of a regression's prediction intervals, such as 0.9.
    """

    task: str
    rows: int
    effective_rows: float
    is_weighted: bool
    clusters: int | None
    has_groups: bool
    follow_up: FollowUpCounts | None
    interval_level: float | None


def summarize_sample(rows: Predictions) -> Sample:
    """Count the labelled rows, their clusters and their censoring."""
    follow_up = None
    if rows.follow_up:
        has_competing = rows.follow_up.competing is not None
        follow_up = FollowUpCounts(
            horizon=rows.follow_up.horizon,
            events=int(rows.follow_up.outcome.sum()),
            competing=int(rows.follow_up.ruled_out.sum()) if has_competing else None,
            reached=int(rows.follow_up.reached.sum()),
            censored=int(rows.follow_up.censored.sum()),
        )
    return Sample(
        task=rows.task,
        rows=len(rows),
        effective_rows=rows.effective_rows(),
        is_weighted=rows.weight is not None,
        clusters=None if rows.cluster is None else len(np.unique(rows.cluster)),
        has_groups=rows.group is not None,
        follow_up=follow_up,
        interval_level=rows.level if isinstance(rows, Gaussians) else None,
    )

"""The old location of `event_counts`. Delete this file once nothing imports it."""

from calmix._audit.search.event_stats import event_counts  # noqa: F401 MOVED

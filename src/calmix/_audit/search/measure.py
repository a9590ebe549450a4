"""The old location of `FALSE_ALARM_RATE`. Delete this file once nothing imports it."""

from calmix._audit.search.alphas import FALSE_ALARM_RATE  # noqa: F401 MOVED

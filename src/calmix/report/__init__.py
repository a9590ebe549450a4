"""The audit: a verdict on any model's predictions, as data and as one HTML page. Nothing here imports torch."""

from calmix.report._audit import Report, audit
from calmix.report._comparison import Comparison
from calmix.report._monitor import Monitoring, monitor
from calmix.report._tuning import Tuning

__all__ = ["Comparison", "Monitoring", "Report", "Tuning", "audit", "monitor"]

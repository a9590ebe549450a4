"""The audit: a verdict on any model's predictions, as data and as one HTML page. Nothing here imports torch."""

from calmix.report._comparison import Comparison
from calmix.report._report import Report, audit

__all__ = ["Comparison", "Report", "audit"]

"""The monitor: a sequential test of calibration, which may be repeated as a log grows.

A log is a deployed model's predictions, each with its time and, once known, its label. Start
reading at monitor.py, which builds a `MonitorResult` (result.py) from these parts:

- The table of metrics for each period, such as a week (calendar.py and periods.py).
- The sequential test (sequential.py). It averages the likelihood ratios of many possible errors
  (detector.py), and raises an alarm when that average is large. weights.py, clusters.py and
  groups.py keep its false-alarm rate with those. label_arrival.py refuses biased labels.
- After an alarm, when the error began and how large it is (alarm.py).
- The problems that a calibrated model can have too: stale_labels.py, stuck_scores.py,
  shifted_scores.py and discrimination.py.
"""

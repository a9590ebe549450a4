"""The monitor: a sequential test of calibration, which may be repeated as a log grows.

A log is a deployed model's predictions, each with its time and, once known, its label. Start
reading at monitor.py, which builds a `MonitorResult` (result.py) from three parts:

- The table of metrics for each period, such as a week (calendar.py and periods.py).
- The sequential test (sequential.py). It averages the likelihood ratios of many possible errors
  (detector.py), and raises an alarm when that average is large.
- After an alarm, when the error began and how large it is (alarm.py).
"""

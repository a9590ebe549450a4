"""The monitor: a sequential test of calibration, which may be repeated as a log grows.

monitor.py       The entry point. Start here.
result.py        What it returns, and the conclusion that a log allows.
sequential.py    Running the sequential test, and naming the error that it detects.
detector.py      The test's statistic, an e-detector, which averages likelihood ratios.
alternatives.py  The errors that are tested for, and their likelihood ratios.
checkpoints.py   The points in the log at which the test is evaluated.
alarm.py         When a detected error began, and how large it is.
calendar.py      Dividing the log into days, weeks, months, quarters or years.
periods.py       The descriptive metrics of each such period.
"""

"""The search for calibration errors, on which an audit's verdict (verdict.py) rests.

Each predicted quantity, such as one class's probability, is compared with the outcomes: in all
rows, in ranges of the predictions ("risks above 0.8"), in groups that the user names (each
hospital), and in segments of the features ("age ≥ 65"). The search answers two questions.

1. Is there an error? The null hypothesis is that the predictions are exactly calibrated. All the
   tests share one false-alarm rate, usually 5%. A significant error is a `Finding`.
2. Can an error that matters, by default one of 5 percentage points, be ruled out? This is an
   equivalence test. A confidence interval that fails it is an `OpenQuestion`, which keeps the
   verdict from being "calibrated".

Start reading at search.py. The steps that it runs for every task are in:

- alphas.py: the division of the false-alarm rate among the tests.
- stats.py and significance.py: the sums that describe a subset of rows, and their p-value.
- curve_bins.py and ranges.py: ranges of the predictions.
- groups.py: groups.
- conditions.py, segment_screen.py, segments.py and segment_power.py: segments.
- equivalence.py: the second question.

Each task implements two interfaces:

- curve_set.py supplies the sums to test, and describes each error. For a classifier, see
  class_curves.py, class_sums.py, class_stacks.py and event_stats.py. For a regression, see
  regression_curve.py, coverage.py, bias.py and bias_stats.py.
- task_checks.py chooses among findings that have the same cause. For a classifier, see classes.py,
  confidence.py, class_comparisons.py and tails.py. For a regression, see regression.py.
"""

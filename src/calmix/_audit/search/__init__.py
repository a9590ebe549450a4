"""The search for calibration errors, on which an audit's verdict (verdict.py) rests.

Each predicted quantity, such as one class's probability, is compared with the outcomes: in all
rows, in ranges of the predictions ("risks above 0.8"), in groups that the user names (each
hospital), and in segments of the features ("age ≥ 65"). The search answers two questions.

1. Is there an error? The null hypothesis is that the predictions are exactly calibrated. All the
   tests share one false-alarm rate, usually 5%. A significant error is recorded as a `Finding`.
2. Can an error that matters, by default one of 5 percentage points, be ruled out? It can if the
   error's whole confidence interval lies within that limit. An interval that does not is recorded
   as an `OpenQuestion`, and the verdict cannot then be "calibrated".

Start reading at search.py, which runs the same steps for every kind of model. What differs between
classifiers and regressions lies behind three interfaces:

    Interface     Its job                                Classifier     Regression
    Stats         Hold the sums of some rows, to test    EventStats     CoverageStats, BiasStats
    CurveSet      Sum the rows, and describe an error    ClassCurves    CoverageCurve, BiasCurve
    TaskChecks    Drop findings that repeat another      ClassChecks    RegressionChecks
"""

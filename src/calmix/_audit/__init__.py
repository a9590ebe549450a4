"""The statistics behind an audit and the monitor.

An audit tests once whether a model's predictions are calibrated, given their labels. The monitor
repeats such a test as a deployed model's log of predictions grows.

Everything here returns frozen dataclasses, which `calmix.report` turns into sentences, JSON and
HTML.

    audit.py          The entry points. Start here.
    search/           The hypothesis tests. Its `__init__.py` outlines them.
    findings/         The records in which the tests describe an error.
    verdict.py        The conclusion from the tests.
    missing_labels.py The errors that rows without a label could hide.
    sample_size.py    The number of rows needed, if that conclusion is unclear.
    measurements.py   The descriptive statistics beside the verdict, which do not affect it.
    multilabel.py     The audit of several labels at once.
    monitor/          The sequential test of a growing log.

Glossary:
    row: One example's prediction and label. Counts of rows are weighted if the rows are.
    top label: The class that a classifier finds most probable. Its probability is the confidence.
    curve: A predicted quantity that is compared with the outcomes: one class's probability, the
        confidence, a regression's interval level (against its coverage) or its mean (its bias).
    range: The rows whose predicted value lies between two limits.
    group: The rows that share one value of a column that the user names, such as a hospital.
    segment: The rows that meet a condition on one or two features, which the search discovers.
    tolerance: The largest error that does not matter. See tolerances.py.
    in tolerances: An error divided by its tolerance. A gap of 0.1 is 2 tolerances of 0.05.
    finding: An error that is statistically significant, after correcting for all the tests.
    material: Said of a finding whose confidence interval reaches beyond a tolerance.
    open question: An error beyond a tolerance that is neither shown nor ruled out, because its
        confidence interval is too wide. It prevents the verdict "calibrated".
    ECE, ENCE: The expected calibration error of a classifier, and the expected normalized
        calibration error of a regression's standard deviations.
    O:E ratio: The observed number of events over the expected number.
"""

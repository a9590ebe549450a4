"""The checks that all labelled data pass, whichever command or estimator they are given to.

Each looks for a fault that would make a result confidently wrong:

| Module | The fault | What happens |
| --- | --- | --- |
| `labels` | A label such as -999, which marks a missing value | An error |
| `labels` | A missing label | The row is left out and counted, or an error |
| `ids` | An id that repeats, such as a patient's | Its rows form a cluster, or an error |
| `duplicates` | Rows that are copies of each other | They form a cluster |
| `leaks` | A feature that is the label in another form | An error |

A cluster is a set of rows that are not independent. No split divides one, and every confidence
interval allows for it.

`gate.check_examples` runs the checks on rows that are all at hand. The scikit-learn wrappers call
it, and so does `predictions`, for `audit` and `calibrate`. Two callers run the same checks at their
own steps. Training must search for duplicates across its training and test sets, and for leaks
after it has split the rows. `log` removes repeated rows, since the monitor takes no clusters.
"""

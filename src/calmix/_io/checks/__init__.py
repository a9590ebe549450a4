"""The checks that all labelled data pass, whichever command or estimator they are given to.

Each looks for a fault that would make a result confidently wrong:

| Module | The fault | What happens |
| --- | --- | --- |
| `labels` | A label such as -999, which marks a missing value | An error |
| `labels` | A missing label | The row is left out and counted, or an error |
| `ids` | An id that repeats, such as a patient's | Its rows form a cluster, or an error |
| `numeric_ids` | A numeric feature that behaves like such an id | The same |
| `duplicates` | Rows that are copies of each other | They form a cluster |
| `leaks` | A feature that is the label in another form | An error |

A cluster is a set of rows that are not independent. No split divides one, and every confidence
interval allows for it.

The checks are run from three places:

- `gate.check_examples` looks for ids, duplicates and leaks in one call. The scikit-learn wrappers
  use it directly. `audit` and `calibrate` use it through `predictions.py`.
- Training calls the checks one by one. It searches its training and test sets together for
  duplicates, and looks for leaks only after it has split the rows.
- `log.py` checks a log for `calmix monitor`. The monitor cannot allow for clusters, so repeated
  rows are removed.
"""

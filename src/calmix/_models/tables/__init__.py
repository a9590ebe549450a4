"""Encoding a table's columns as features, and detecting drift in them.

- `columns.py` has the encoding of each kind of column, and `schema.py` joins those for a table.
- `unseen_values.py` warns of new values, and `subgroup_columns.py` hands the columns to the audit.
- `drift.py` compares new rows with a summary of the training rows, from `profile_fitting.py`.
- `encoder.py` uses both, as the first stage of a predictor.
"""

"""Training on a table: its rows in folds, the networks that are tried, and their blend."""

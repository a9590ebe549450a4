"""Prepare data and train models, for `calmix.train`, `compare`, `tune` and the Mixup estimators.

Start with `experiment`, which is the path from data to a tested model. Its steps are:

- `options`, `data_options`, `settings` and `pixel_methods`: what the user asked for.
- `inputs`: read and encode tables and images.
- `split` and `holdout`: divide the rows, keeping `duplicates` together.
- `learners`: train a model.
- `evaluation`: measure it on the test rows.

Two commands repeat that path many times:

- `compare` uses `compared_methods`, `run_scores` and `paired_differences`.
- `tune` uses `search_space`, `tuner`, `pruning`, `studies` and `study_database`.

The results are the dataclasses in `setup`, `summary`, `diagnostics`, `comparison` and `tuning`,
which the package `calmix.report` puts into words.
"""

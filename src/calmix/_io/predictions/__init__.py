"""Read a model's predictions from files, data frames and arrays.

A column's *role* is what it holds, such as the labels, the probabilities or the sampling weights.
All input takes one path, whose entry points are in `read` and `log`:

1. A table or an .npz file is opened as a `Source` of named columns (`sources`).
2. `resolve.resolve_roles` decides which columns have which role, and returns `Roles`.
3. Those columns are loaded as `PredictionColumns` (`load`). Arrays that a caller passes have
   their roles already, and join the path here.
4. `build.build_predictions` checks the values, pairs the scores with classes, and returns
   `Predictions`.

docs/files.md describes the rules as users see them.
"""

"""Multicalibration: shallow boosted trees that correct calibrated predictions by their features.

- `multicalibrator.py` is the entry point. It cross-validates the trees, and applies them.
- `features.py` encodes the features as the trees' input.
- `splits.py` lists the splits that a tree may make, and `boosting.py` grows the trees.
- `corrections.py` says how the trees' outputs change the predictions, and gives the loss.
- `feature_profile.py` warns when new rows' features differ from those that the trees learned on.
"""

"""Saving and loading runs and checkpoints, and bringing older files up to date."""

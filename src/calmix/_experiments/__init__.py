"""Runs that set methods side by side."""

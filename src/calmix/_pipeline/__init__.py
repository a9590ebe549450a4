"""The pieces that every kind of input passes through, from rows to a saved run. Nothing here imports torch."""

"""The jobs of bench.py. Each is a function that takes a `Setup`, and yields `Timing`s."""

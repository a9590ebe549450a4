"""The steered kernel in other libraries' training loops: `lightning` and `transformers`."""

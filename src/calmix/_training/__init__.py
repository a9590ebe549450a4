"""Training a calibrated model, from a file to a saved run."""

"""What every layer shares: errors, array checks, rows, options, and the forms of predictions."""

"""Training on images: their rows, the loop with its checkpoints, and what the report shows of them."""

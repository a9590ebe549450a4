"""A predictor and its parts: an encoder, a scorer and a post-processor. Nothing here imports torch."""

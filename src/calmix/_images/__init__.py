"""Images: finding, decoding and changing them. Only `augment` and `feed` import torch."""

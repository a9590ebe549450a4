"""The *learners*, which train a model on data that are already split and encoded.

- `vectors` trains a cross-validated ensemble of MLPs and boosted trees, on a table's columns or on
  embeddings of texts or images.
- `texts` fine-tunes a text encoder, and combines it with that ensemble.
- `pixels` trains one network on images.

`base.py` defines their interface. They return dataclasses, and know nothing of files or reports.
The import below gives a clear error if torch is not installed.
"""

from calmix._utils.errors import needs_extra

with needs_extra(None, "Training"):
    import torch  # noqa: F401

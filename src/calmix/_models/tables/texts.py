"""Embedding the texts of a table's column with a pretrained encoder, frozen or fine-tuned.

The encoder tokenizes the texts and groups them by length, so that batches need little padding.
`embed_texts` runs those batches, and returns the embeddings in the texts' original order. The
embeddings become that column's features, both in training and in prediction.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.progress import progress_bar

if TYPE_CHECKING:
    from calmix._models.networks.text import TextEmbedder


def embed_texts(
    embedder: "TextEmbedder",
    texts: Sequence[str],
    *,
    forward: Callable[[Array], Array] | None = None,
    verbose: bool = False,
) -> tuple[Array, Array]:
    """Return the texts' embeddings, and whether each text was truncated.

    Args:
        embedder: The encoder.
        texts: The texts.
        forward: A function from a batch of token ids to embeddings, in place of the encoder's own.
            Training passes one that caches its results.
        verbose: Whether to show progress.
    """
    if forward is None:
        forward = embedder
    positions = []  # Each text's index in `texts`, in the order of the batches.
    embeddings = []
    was_truncated = []
    n_done = 0
    with progress_bar(verbose, title="Embedding {}", count="text {:,} of {:,}") as progress:
        for batch_positions, token_ids, batch_was_truncated in embedder.batches(texts):
            positions.append(batch_positions)
            embeddings.append(forward(token_ids))
            was_truncated.append(batch_was_truncated)
            n_done += len(batch_positions)
            progress("the texts", n_done, len(texts))
    original_order = np.argsort(np.concatenate(positions))
    return np.concatenate(embeddings)[original_order], np.concatenate(was_truncated)[original_order]

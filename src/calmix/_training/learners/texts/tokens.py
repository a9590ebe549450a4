"""A table's text columns as token ids, and their division into batches that need little padding."""

import math
from collections.abc import Sequence

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.networks.pooling import PADDING_ID, pad_token_ids
from calmix._models.networks.text import TextEmbedder
from calmix._models.tables.columns import distinct_texts
from calmix._training.data_options import MIN_BATCH_SIZE
from calmix._utils.arrays import Array

# Texts are sorted by their log length plus noise with this standard deviation. The lengths in a
# batch then differ by about a tenth, and the batches differ between epochs.
_LENGTH_NOISE = 0.1
# A batch with more tokens than this goes through the encoder in parts, which bounds the memory.
_MAX_TOKENS_IN_PART = 2048


class TableTokens:
    """The token ids of a table's text columns. Rows are named by their positions in the table.

    Attributes:
        lengths: The number of tokens in each row, over all its text columns.
    """

    def __init__(self, table: Table, names: Sequence[str], embedder: TextEmbedder) -> None:
        self._columns: list[list[Array]] = []  # for each column, each row's token ids
        self.lengths = np.zeros(len(table), int)
        for name in names:
            codes, texts = distinct_texts(table, name)
            token_ids, _ = embedder.tokenize(texts)
            self._columns.append([token_ids[code] for code in codes])
            self.lengths += np.array([len(ids) for ids in token_ids])[codes]

    def padded(self, positions: Array) -> list[Array]:
        """Return each column's token ids for these rows, as (rows, tokens) padded with -1."""
        return [pad_token_ids([column[row] for row in positions]) for column in self._columns]

    def batches(
        self, positions: Array, batch_size: int, rng: np.random.Generator | None = None
    ) -> list[Array]:
        """Return batches of rows of similar length, as indices into `positions`.

        With `rng`, the batches are drawn at random and come in a random order.
        """
        log_lengths = np.log(self.lengths[positions])
        if rng is not None:
            log_lengths += rng.normal(0, _LENGTH_NOISE, len(positions))
        n_batches = max(1, round(len(positions) / batch_size))
        batches = np.array_split(np.argsort(log_lengths, kind="stable"), n_batches)
        if rng is None:
            return batches
        return [batches[index] for index in rng.permutation(n_batches)]

    def parts(self, positions: Array, batch: Array) -> list[Array]:
        """Divide one of the `batches` into parts that fit in memory."""
        n_tokens = len(batch) * self.lengths[positions[batch]].max()
        n_parts = min(math.ceil(n_tokens / _MAX_TOKENS_IN_PART), len(batch) // MIN_BATCH_SIZE)
        return np.array_split(batch, max(1, n_parts))


def drop_tokens(token_ids: Array, probability: float, rng: np.random.Generator) -> Array:
    """Hide each token from the encoder with this probability, by turning it into padding.

    The first token always stays, so that no text is empty, and since some encoders pool only it.
    """
    is_dropped = rng.random(token_ids.shape) < probability
    is_dropped[:, 0] = False
    return np.where(is_dropped, PADDING_ID, token_ids)

"""Hashing a long column of short texts, such as the request ids of a log.

pandas would make a Python object of each text, which takes a third of the monitor's time. Here the
texts are padded with zero bytes to one length, and read as 64-bit words. A text's hash is a
weighted sum of its words' hashes. A word of zeros hashes to 0, so the padding changes nothing.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import text_bytes
from calmix._utils.arrays import Array

_WORD_BYTES = 8
# Longer texts are left to pandas, since every other text would be padded to their length.
_MAX_WORDS = 8
# Each position has its own odd weight, so that the order of the words matters.
_WEIGHTS = np.random.default_rng(0).integers(2**64, size=_MAX_WORDS, dtype=np.uint64) | np.uint64(1)


def hash_texts(cells: pa.ChunkedArray) -> Array:
    """Return a 64-bit hash of each text, which depends on no other text. A null counts as ""."""
    from pandas.util import hash_array  # pandas is slow to import.

    texts = cells.fill_null("").combine_chunks()
    lengths = pc.binary_length(texts).to_numpy()
    is_short = lengths <= _MAX_WORDS * _WORD_BYTES
    hashes = np.empty(len(texts), np.uint64)
    long_texts = texts.filter(~is_short).to_numpy(zero_copy_only=False)
    hashes[~is_short] = hash_array(long_texts, categorize=False)

    n_words = int(np.ceil(lengths[is_short].max(initial=1) / _WORD_BYTES))
    padded = pc.ascii_rpad(texts.filter(is_short), n_words * _WORD_BYTES, "\0")  # It counts bytes.
    words = np.frombuffer(text_bytes(padded), np.uint64)
    hashes[is_short] = hash_array(words).reshape(-1, n_words) @ _WEIGHTS[:n_words]
    return hashes

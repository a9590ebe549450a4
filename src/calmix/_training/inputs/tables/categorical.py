"""Fitting the encoding of a categorical column, on the training rows.

As in R, a column's distinct values are called its levels. The encoding is saved with the model, so
it keeps only the frequent levels: those with at least `MIN_POOLED_ROWS` (5) independent rows. A
rarer level could identify someone.

- Up to 100 frequent levels are one-hot encoded.
- If there are more, the commonest are one-hot encoded, and the others are target-encoded.
- If the values hardly repeat, the column holds ids or free text, and is left out.

The limits below are rules of thumb.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.rows import MANY_CLUSTERS, MIN_POOLED_ROWS
from calmix._io.tables.table import Table
from calmix._models.tables.columns import Category, Column, TargetEncoding
from calmix._models.tables.subgroup_columns import FREE_TEXT
from calmix._training.inputs.tables.fitting import RARE_VALUES_REASON, LeftOut, TrainingRows
from calmix._training.inputs.tables.target_encoding import shrunk_target_means
from calmix._utils.arrays import Array
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix._utils.text import matching_key, warn_of_lookalikes

# The most levels of one column that get a one-hot feature.
_MAX_ONE_HOT_LEVELS = 100
# In a column with more levels than that, a level needs this many rows for a one-hot feature.
_MIN_ONE_HOT_ROWS = 50
# The most levels of one column that are kept in any form.
_MAX_KEPT_LEVELS = 100_000

# A column with up to this many levels is never treated as ids or free text.
_MAX_LEVELS_ALWAYS_KEPT = 10
# With more, its frequent levels must cover this fraction of the rows, or it is left out.
_MIN_FREQUENT_FRACTION = 0.1
# A value counts as a sentence if it has at least this many words...
_SENTENCE_WORDS = 3
# ...or at least this many characters.
_SENTENCE_CHARACTERS = 41
# Only this many of the commonest levels are checked for sentences.
_LEVELS_CHECKED_FOR_SENTENCES = 1000
# Sentences that are kept as categories get a warning if each has fewer rows than this on average.
_MIN_ROWS_PER_SENTENCE = 4


@dataclass(frozen=True)
class _Levels:
    """A column's levels, and how common each is in the training rows.

    Attributes:
        names: The text of each level. A level's code is its index in this list.
        counts: The number of training rows with each level.
        observed: The codes of the levels that occur in the training rows, the commonest first.
        frequent: The codes of those that are frequent enough to be saved, in the same order.
    """

    names: list[str]
    counts: Array
    observed: Array
    frequent: Array

    def names_of(self, codes: Array) -> list[str]:
        """Return the texts of these levels, in the order of their codes."""
        return [self.names[code] for code in sorted(codes)]


def fit_categorical_column(table: Table, name: str, training: TrainingRows) -> list[Column]:
    """Return a one-hot encoding (a `Category`), and a target encoding if there are many levels."""
    cells = table.text(name)
    row_codes = cells.codes[training.positions]  # -1 for an empty cell
    levels = _count_levels(cells.levels, row_codes, training.cluster)
    _check_for_ids_and_free_text(name, levels)
    _warn_of_misspellings(name, levels)

    frequent = levels.frequent
    if len(frequent) <= _MAX_ONE_HOT_LEVELS:
        has_every_level = len(frequent) == len(levels.observed)
        return [Category(name, levels.names_of(frequent), complete=has_every_level)]

    # No level gets both encodings: a one-hot feature would let a model undo the cross-fitting of
    # the target encoding, and so leak held-out targets.
    n_common = int(np.sum(levels.counts[frequent] >= _MIN_ONE_HOT_ROWS))
    n_one_hot = min(_MAX_ONE_HOT_LEVELS, n_common)
    one_hot_levels = levels.names_of(frequent[:n_one_hot])
    target_encoded_levels = levels.names_of(frequent[n_one_hot:_MAX_KEPT_LEVELS])

    # `among` gives each row's index in the list of levels, or -1.
    level_of_row = cells.among(target_encoded_levels)[training.positions]
    means = shrunk_target_means(level_of_row, training.targets, len(target_encoded_levels))
    mean_by_level = means[:-1]  # The last row is for values that are none of these levels.
    return [
        Category(name, one_hot_levels, complete=False),
        TargetEncoding(name, target_encoded_levels, mean_by_level.round(4).tolist()),
    ]


def _count_levels(names: list[str], row_codes: Array, cluster: Array | None) -> _Levels:
    """Count the training rows of each level. Raise `LeftOut` if the column is empty or constant."""
    counts = np.bincount(row_codes[row_codes >= 0], minlength=len(names))
    if not counts.any():
        raise LeftOut("empty")
    if counts.max() == len(row_codes):
        raise LeftOut("the same in every row")
    observed = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    independent_counts = _count_independent_rows(row_codes, counts, cluster)
    frequent = observed[independent_counts[observed] >= MIN_POOLED_ROWS]
    return _Levels(names, counts, observed, frequent)


def _count_independent_rows(row_codes: Array, counts: Array, cluster: Array | None) -> Array:
    """Count the independent rows of each level.

    If there are many clusters, each may be one person, so a level's distinct clusters are counted.
    Otherwise the result is `counts`, the number of rows of each level.
    """
    if cluster is None or len(np.unique(cluster)) < MANY_CLUSTERS:
        return counts
    n_levels = len(counts)
    # Pack each (cluster, level) pair into one integer, so that repeated pairs count once.
    cluster_and_level = cluster.astype(np.int64) * n_levels + row_codes
    distinct_pairs = np.unique(cluster_and_level[row_codes >= 0])
    return np.bincount(distinct_pairs % n_levels, minlength=n_levels)


def _check_for_ids_and_free_text(name: str, levels: _Levels) -> None:
    """Raise `LeftOut` if the values hardly repeat, and warn if free text is kept as categories."""
    n_observed = len(levels.observed)
    if n_observed <= _MAX_LEVELS_ALWAYS_KEPT:
        return
    commonest = levels.observed[:_LEVELS_CHECKED_FOR_SENTENCES]
    are_sentences = np.mean([_is_sentence(levels.names[code]) for code in commonest]) > 0.5
    n_filled_rows = levels.counts.sum()
    if levels.counts[levels.frequent].sum() < _MIN_FREQUENT_FRACTION * n_filled_rows:
        raise LeftOut(FREE_TEXT if are_sentences else RARE_VALUES_REASON)
    if are_sentences and n_filled_rows < _MIN_ROWS_PER_SENTENCE * n_observed:
        warn(
            f"Column {quote(name)} looks like free text, and is read as categories. "
            f"To learn from its words, pass {option('text', name)}."
        )


def _is_sentence(text: str) -> bool:
    return len(text.split()) >= _SENTENCE_WORDS or len(text) >= _SENTENCE_CHARACTERS


def _warn_of_misspellings(name: str, levels: _Levels) -> None:
    """Warn about levels such as "Paris" and "paris", which may be one that is spelled twice."""
    if len(levels.observed) > _MAX_ONE_HOT_LEVELS:
        return
    # The report repeats this warning, so it must not name a rare level that could identify
    # someone. It names only those that look like a frequent level.
    frequent_keys = {matching_key(levels.names[code]) for code in levels.frequent}
    similar = [text for text in levels.names if matching_key(text) in frequent_keys]
    warn_of_lookalikes(f"Column {quote(name)}", similar)

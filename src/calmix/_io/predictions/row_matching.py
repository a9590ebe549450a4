"""Find the rows of two files that belong together: a model's file, and its baseline's.

If the user names the columns of an id, rows are matched by it. Every labelled row of either file
must then have exactly one partner. Otherwise a model could look better by skipping the hard rows.
A row without a label cannot be judged, and needs none.

Without an id, rows are paired by position, and the columns that both files have must not contradict
that order. Those columns are used to check the order, and never to change it.

An id that has been through pandas or a spreadsheet may come back in another spelling. So 7, 7.0 and
007 are one id, and letter case is ignored, unless that would merge two ids of the same file.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from calmix._data.clusters import split_clusters
from calmix._io.columns.id_names import ends_in_id, names_event, names_individual, split_words
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote, quote_all
from calmix._utils.notes import warn_of_exclusion

# A number as programs write it. The exponent needs its sign, as in R's 1e+05: 1E5 may be a code.
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE]\+\d{1,2})?", re.ASCII)

# Two columns with fewer distinct values than this, such as deciles or the folds of a
# cross-validation, can hold the same values in another order although their rows agree.
_MIN_VALUES_TO_SHOW_ORDER = 21
# So can columns whose names have one of these words, as two models' ranks do.
_ORDER_WORDS = frozenset({"rank", "ranking", "percentile", "fold"})

# Repeats among this many first rows show cheaply that a column does not identify rows.
_FIRST_ROWS = 1000


@dataclass(frozen=True)
class FileRows:
    """The rows of one of the two files.

    Attributes:
        table: Its columns.
        is_labelled: Whether each row has a label in this file.
        outputs: The columns of labels and predictions, which are not searched for ids.
    """

    table: Table
    is_labelled: Array
    outputs: Collection[str]


def match_by_id(model: FileRows, baseline: FileRows, id_columns: Sequence[str]) -> Array:
    """Return the baseline's row for each of the model's, or -1 for an unlabelled row without one.

    Several columns form one id together, as a patient and a visit do.
    """
    n_rows = len(model.table)
    # This numbers the ids of the model's rows, followed by those of the baseline's.
    ids = np.zeros(n_rows + len(baseline.table), np.int64)
    has_id = np.ones(len(ids), bool)
    for name in id_columns:
        codes = _shared_codes(_id_texts(model.table, name), _id_texts(baseline.table, name))
        has_id &= codes >= 0
        ids = split_clusters(ids, codes + 1)  # Each combination of values gets its own number.
    ids[~has_id] = -1
    model_ids, baseline_ids = np.split(ids, [n_rows])
    _check_ids(model, model_ids, id_columns)
    _check_ids(baseline, baseline_ids, id_columns)

    row_by_id = np.full(len(ids) + 1, -1)
    row_by_id[baseline_ids] = np.arange(len(baseline_ids))
    row_by_id[-1] = -1  # A missing id has no partner.
    partners = row_by_id[model_ids]
    is_paired = np.zeros(len(baseline_ids), bool)
    is_paired[partners[partners >= 0]] = True
    _check_labelled_rows_are_paired(model, partners >= 0, baseline.table, id_columns)
    _check_labelled_rows_are_paired(baseline, is_paired, model.table, id_columns)
    if not is_paired.all():
        warn_of_exclusion(
            f"Left out {plural(int((~is_paired).sum()), 'row')} of the baseline with no label, "
            f"whose id is not in {model.table.source}."
        )
    return partners


def _id_texts(table: Table, name: str) -> pa.ChunkedArray:
    return table.trimmed_text(table.resolve(name, "id column"))


def _describe_id(table: Table, id_columns: Sequence[str], row: int) -> str:
    return quote_all(table.cell(table.resolve(name), row) for name in id_columns)


def _check_ids(rows: FileRows, ids: Array, id_columns: Sequence[str]) -> None:
    """Raise an error if a labelled row has no id, or if an id repeats."""
    table = rows.table
    lacks_id = (ids < 0) & rows.is_labelled
    if lacks_id.any():
        raise CalmixError(
            f"There is no id in {quote_all(id_columns)} in {table.place(int(lacks_id.argmax()))}. "
            "Fill it in, or remove the row from both files."
        )
    is_repeated = (np.bincount(ids + 1)[ids + 1] > 1) & (ids >= 0)
    if is_repeated.any():
        first, second = np.flatnonzero(ids == ids[is_repeated.argmax()])[:2]
        raise CalmixError(
            f"The id {_describe_id(table, id_columns, first)} is repeated, in {table.unit} "
            f"{table.positions[first]} and {table.place(second)}, so the rows cannot be paired by "
            f"{quote_all(id_columns)}. Repeat {option('id')} with a column that tells such rows "
            "apart, such as the visit. If they are duplicates, remove them."
        )


def _check_labelled_rows_are_paired(
    rows: FileRows, is_paired: Array, other: Table, id_columns: Sequence[str]
) -> None:
    is_unpaired = rows.is_labelled & ~is_paired
    if is_unpaired.any():
        row = int(is_unpaired.argmax())
        raise CalmixError(
            f"{other.source} lacks the ids of {plural(int(is_unpaired.sum()), 'labelled row')}, "
            f"such as {_describe_id(rows.table, id_columns, row)} in {rows.table.place(row)}. Both "
            "models must be judged on the same rows. Predict the missing ones, or remove them "
            f"from {rows.table.source}."
        )


def check_same_positions(model: FileRows, baseline: FileRows, ignored: Sequence[str]) -> list[str]:
    """Raise an error if a column of both files shows that their rows do not pair by position.

    Args:
        model: The model's file.
        baseline: The baseline's file.
        ignored: The columns that the user dropped.

    Returns:
        The columns that have a distinct value in each row and agree, and so confirm the order.
    """
    if len(baseline.table) != len(model.table):
        raise CalmixError(
            f"The baseline has {len(baseline.table):,} rows, and the model {len(model.table):,}. "
            f"Give the same rows in the same order, or pair them with {option('id', 'COL')}."
        )
    skipped = {*model.outputs, *model.table.unread, *map(model.table.find, ignored)}
    # The ids come first, so that an error names one of them and not some feature.
    names = sorted(model.table.columns, key=lambda name: not _is_named_like_id(name))
    confirming_columns = []
    for name in names:
        other_name = baseline.table.find(name)
        if name in skipped or other_name in (None, *baseline.outputs, *baseline.table.unread):
            continue
        if _check_column_order(model.table, baseline.table, name):
            confirming_columns.append(name)
    return confirming_columns


def _is_named_like_id(name: str) -> bool:
    """Return whether a name is an id's. Each model may have its own request_id or prediction_id."""
    return names_individual(name) or (ends_in_id(name) and not names_event(name))


def _check_column_order(model: Table, baseline: Table, name: str) -> bool:
    """Raise an error if a column contradicts the order, and return whether it confirms the order.

    An id contradicts the order if it differs in any row. Any other column may be a model's own
    output, so it does only if both files have the same values in a different order.
    """
    has_id_name = _is_named_like_id(name)
    texts = _id_texts(model, name), _id_texts(baseline, name)
    if not has_id_name and texts[0].equals(texts[1]) and not _may_identify_rows(texts[0]):
        return False
    model_codes, baseline_codes = np.split(_shared_codes(*texts, merge_spellings=has_id_name), 2)
    counts = np.bincount(model_codes + 1)
    n_distinct = np.count_nonzero(counts[1:])
    is_unique = n_distinct == len(model)
    differs = (model_codes != baseline_codes) & (model_codes >= 0) & (baseline_codes >= 0)
    if not differs.any():
        return is_unique and bool((baseline_codes >= 0).all())

    # A column such as class_id or model_id has an id's name, and does not identify rows.
    has_no_repeats = counts[1:].max() == 1
    identifies_rows = names_individual(name) or (has_id_name and has_no_repeats)
    is_reordered = (
        (is_unique or n_distinct >= _MIN_VALUES_TO_SHOW_ORDER)
        and _ORDER_WORDS.isdisjoint(split_words(name))
        and np.array_equal(counts, np.bincount(baseline_codes + 1))
    )
    if not identifies_rows and not is_reordered:
        return False
    row = int(differs.argmax())
    id_column = name if identifies_rows or is_unique else "COL"
    raise CalmixError(
        f"The baseline's rows are not the model's, in the same order: {quote(name)} is "
        f"{_describe_id(model, [name], row)} in {model.place(row)}, and "
        f"{_describe_id(baseline, [name], row)} in {baseline.place(row)}. To pair the rows by an "
        f"id, pass {option('id', id_column)}. If they are in the same order, pass "
        f"{option('drop', name)}."
    )


def _may_identify_rows(texts: pa.ChunkedArray) -> bool:
    """Return whether a column's first rows are distinct, and do not just count the file's rows."""
    first = texts[:_FIRST_ROWS].to_pylist()
    is_counter = first[:2] in (["0", "1"], ["1", "2"])
    return len(set(first)) == len(first) and not is_counter


def _shared_codes(
    first: pa.ChunkedArray, second: pa.ChunkedArray, merge_spellings: bool = True
) -> Array:
    """Number the texts of two columns, end to end, with -1 for a missing one.

    With `merge_spellings`, the spellings of one id get the same number. If that would merge two
    values of the same column, all texts are compared exactly.
    """
    joined = pa.chunked_array([*first.chunks, *second.chunks], first.type)
    encoded = joined.combine_chunks().dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    # The texts are numbered in the order in which they occur.
    second_has_new_texts = codes.max() > codes[: len(first)].max()
    if not merge_spellings or not second_has_new_texts:
        return codes

    code_by_key: dict[Decimal | str, int] = {}
    keys = map(_id_key, encoded.dictionary.to_pylist())
    new_codes = [code_by_key.setdefault(key, len(code_by_key)) for key in keys]
    merged = np.array([*new_codes, -1])[codes]
    for part in (slice(len(first)), slice(len(first), None)):
        if len(np.unique(merged[part])) < len(np.unique(codes[part])):
            return codes
    return merged


def _id_key(text: str) -> Decimal | str:
    """Return a key that is equal for the spellings of an id. A float would round a long one."""
    return Decimal(text) if _NUMBER.fullmatch(text) else text.casefold()

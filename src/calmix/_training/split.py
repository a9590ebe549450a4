"""Divide the rows into a training set, a validation set or folds, and a test set.

`Split.draw` chooses the row numbers for a seed, and `Split.apply` selects those rows. The two are
separate so that a split can be saved, and used again when interrupted work continues.

The user always gives a set "train", and may also give the sets "validation" and "test".
`Split.draw` takes those that were not given out of "train":

1. Leave out the rows that have a duplicate in a given validation or test set.
2. Hold out 20% as the test set.
3. Hold out a validation set to calibrate on, unless out-of-fold predictions will serve instead.
4. Shuffle the remaining training rows and, for cross-validation, assign them to folds.

`holdout.py` does each division. It stratifies by the target, keeps dependent rows together, and
holds out the latest rows if they have times.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from calmix._data.dataset import Dataset, Datasets
from calmix._training.holdout import draw_folds, hold_out_rows
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.notes import warn_of_exclusion
from calmix._utils.validation import check_count

if TYPE_CHECKING:  # Importing these at run time would be circular.
    from calmix._training.duplicates import Duplicates
    from calmix._training.inputs.base import LoadedData

# The fewest labelled rows that are accepted. It is a rule of thumb, and a lenient one.
MIN_ROWS = 20
MAX_SEED = 2**32 - 1  # the same limit as in scikit-learn
_TEST_FRACTION = 0.2  # the customary 80/20 split

# The validation set aims at this size. With fewer rows, chance moves a calibrated confidence by a
# percentage point or more.
_WANTED_VALIDATION_ROWS = 2000
# Its fraction of the rows that are not test rows stays within these limits.
_MIN_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_FRACTION = 0.2

# The number of cross-validation folds. These four values are rules of thumb.
_FOLDS = 5
# With more folds, each fold's model learns from more of the rows.
_FOLDS_FOR_SMALL_DATA = 10
# Data count as small up to this many training rows.
_MAX_SMALL_ROWS = 1000
# The limit is higher if a frozen model embeds texts or images. Computing the embeddings then takes
# most of the time, so more folds add little.
_MAX_SMALL_EMBEDDED_ROWS = 10_000


@dataclass(frozen=True)
class Split:
    """The row numbers of each set. A set that is not used is empty.

    Attributes:
        train: Rows of the given set "train", in random order.
        folds: The fold of each training row, if the model is cross-validated.
        validation: Rows of the given set "train".
        test: Rows of the given set "train". If there are none, the given set "test" serves.
        given_validation: Rows of the given set "validation", in place of `validation`.
    """

    train: Array
    folds: Array
    validation: Array
    test: Array
    given_validation: Array

    @classmethod
    def draw(
        cls, source: "LoadedData", duplicates: "Duplicates", seed: int, with_test_set: bool = True
    ) -> Self:
        """Draw a random split, which the seed determines.

        Args:
            source: The data as they were read, which also say whether to cross-validate.
            duplicates: The rows that duplicate one another, within a given set or between two.
            seed: The random seed.
            with_test_set: Whether to set rows aside for testing.
        """
        check_count(option("seed"), seed, 0, MAX_SEED)
        if with_test_set:
            n_rows = len(source.given_sets["train"]) + len(source.given_sets.get("validation", ()))
            check_enough_rows(n_rows, source.request.data_name)
            _check_divisible(source.given_sets["train"])
        # In `data`, a row and its duplicates form one cluster, which no division separates.
        data = duplicates.sets_with_clusters(source)["train"]
        usable_rows = _rows_without_leaks(source, duplicates)
        rng = np.random.default_rng(seed)

        no_rows = np.empty(0, int)
        train_rows = usable_rows["train"]
        given_validation = usable_rows.get("validation", no_rows)
        test_rows = validation_rows = folds = no_rows
        if with_test_set and "test" not in usable_rows:
            train_rows, test_rows = hold_out_rows(
                data, train_rows, _TEST_FRACTION, source.task, rng
            )
        # The validation set is used to fit the calibrator. With cross-validation, out-of-fold
        # predictions serve instead, unless the rows have times: the calibration rows must then be
        # later than the training rows.
        needs_validation = not source.cross_validated or data.time is not None
        if needs_validation and not len(given_validation):
            fraction = _validation_fraction(len(train_rows))
            train_rows, validation_rows = hold_out_rows(
                data, train_rows, fraction, source.task, rng
            )
        _check_target_varies(data.y[train_rows], source.task.target)

        train_rows = train_rows[rng.permutation(len(train_rows))]
        if source.cross_validated:
            n_folds = _number_of_folds(len(train_rows), source.uses_frozen_model)
            folds = draw_folds(data[train_rows], n_folds, source.task, rng)
        return cls(train_rows, folds, validation_rows, test_rows, given_validation)

    def digest(self) -> str:
        """Return a hash of the rows that are learned from, which leaves out the test rows."""
        rows = np.concatenate([self.train, self.folds, self.validation, self.given_validation])
        portable_rows = rows.astype("<i8")  # little-endian int64: the same bytes on any machine
        return hashlib.sha256(portable_rows.data).hexdigest()

    def apply(self, given_sets: Mapping[str, Dataset]) -> Datasets:
        """Select each set's rows from the data that the user gave."""
        data = given_sets["train"]
        if len(self.given_validation):
            validation = given_sets["validation"][self.given_validation]
        else:
            validation = data[self.validation]
        test = data[self.test] if len(self.test) else given_sets.get("test")
        # An empty validation set becomes None.
        return Datasets(data[self.train], self.folds, validation or None, test)


def check_enough_rows(n_rows: int, data_name: str) -> None:
    """Raise an error if there are too few rows to train, calibrate and test on."""
    if n_rows < MIN_ROWS:
        raise CalmixError(
            f"There are too few rows with a target in {data_name}: {n_rows}. Training, calibrating "
            f"and testing take at least {MIN_ROWS}, and a few hundred to be of use."
        )


def _check_divisible(data: Dataset) -> None:
    """Raise an error if there are too few clusters or times to fill three sets."""
    for option_name, values in [("split_by", data.cluster), ("time", data.time)]:
        if values is None:
            continue
        n_distinct = len(np.unique(values))
        if n_distinct < 3:
            raise CalmixError(
                f"{option(option_name)} needs at least three different values, to train, to "
                f"validate and to test on, and its column has {n_distinct}. "
                "Name another column."
            )


def _check_target_varies(y: Array, target_name: str) -> None:
    """Raise an error if the training rows all have the same target, so nothing can be learned."""
    if len(y) < 2 or np.ptp(y) == 0:
        raise CalmixError(
            f"The target {quote(target_name)} has one value in all the training rows. "
            "Give more rows."
        )


def _rows_without_leaks(source: "LoadedData", duplicates: "Duplicates") -> dict[str, Array]:
    """Map each given set's name to its rows that have no duplicate in a later set.

    The order is train, validation, test. If that leaves hardly any training rows, the later sets
    are ignored instead, and only "train" is returned.
    """
    is_leaked = duplicates.recurs_in_later_set
    usable = {name: np.flatnonzero(~leaked) for name, leaked in is_leaked.items()}
    n_rows = len(source.given_sets["train"])
    if len(usable["train"]) < min(MIN_ROWS, n_rows / 2):
        warn_of_exclusion(
            "The rows given to test or validate on are duplicates of the training rows. "
            "They are ignored, and the training rows are split instead."
        )
        return {"train": np.arange(n_rows)}
    _warn_of_leaks(is_leaked["train"], left_out_of="training", found_in="validation or test")
    if "validation" in is_leaked:
        _warn_of_leaks(is_leaked["validation"], left_out_of="validation", found_in="test")
    return usable


def _warn_of_leaks(is_leaked: Array, left_out_of: str, found_in: str) -> None:
    """Warn how many rows of one set were left out because another set has them too, if any."""
    n_leaked = int(np.sum(is_leaked))
    if n_leaked:
        rows = plural(n_leaked, "row")
        warn_of_exclusion(f"Left {rows} out of {left_out_of}, as duplicates of {found_in} rows.")


def _validation_fraction(n_rows: int) -> float:
    """Return the fraction of these rows to hold out for validation."""
    wanted = _WANTED_VALIDATION_ROWS / n_rows
    return float(np.clip(wanted, _MIN_VALIDATION_FRACTION, _MAX_VALIDATION_FRACTION))


def _number_of_folds(n_rows: int, is_embedded: bool) -> int:
    """Return how many cross-validation folds to use for this many training rows."""
    max_small_rows = _MAX_SMALL_EMBEDDED_ROWS if is_embedded else _MAX_SMALL_ROWS
    return _FOLDS_FOR_SMALL_DATA if n_rows <= max_small_rows else _FOLDS

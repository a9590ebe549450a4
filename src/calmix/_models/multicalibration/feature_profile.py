"""Detecting drift in the features, such as age or region, that a multicalibration uses.

Multicalibration corrects predictions within subgroups, by trees that split on those features. The
trees give an answer for any value, so a feature that is recoded, empty or in other units would move
the risks silently. A calibrator therefore saves a summary of its features, and warns if new rows
differ from it.

Models that calmix trains on tables have such a check already, and this module adapts the features
(`Covariates`) to it. That check works with three types:

- A `Schema` lists the columns, each as a `Number`, a `Date` or a `Category`.
- `ColumnValues` holds some rows' values in those columns.
- A `Profile` holds the columns' quantiles and frequencies, and compares new rows with them.

A *level* is one value of a category, such as the region "north". The profile saves only the levels
that the trees can split on, which are common enough to identify nobody. All the rest are counted
together as "other".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calmix._data.covariates import MIN_SEGMENT_ROWS, ColumnKind, Covariate, Covariates
from calmix._data.drift import Difference, Reference
from calmix._data.predictions import Predictions
from calmix._models.drift import warn_of_drift
from calmix._models.multicalibration.features import FeatureEncoding
from calmix._models.tables.category_drift import LevelLayout
from calmix._models.tables.columns import Category, Column, Date, Number
from calmix._models.tables.drift import Profile
from calmix._models.tables.profile_fitting import summarize_rows
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors
from calmix._utils.text import Categorical


@dataclass(frozen=True)
class FeatureProfile:
    """A summary of the features in the calibration set."""

    profile: Profile

    @classmethod
    def fit(cls, encodings: Sequence[FeatureEncoding], rows: Predictions) -> Self:
        """Summarise the features that the trees use.

        Args:
            encodings: The name, the kind and the saved levels of each of those features.
            rows: The calibration set, with its features and any sample weights.
        """
        features = rows.features
        assert features is not None
        columns = [_as_column(encoding, features) for encoding in encodings]
        schema = Schema(columns, left_out={}, styles={})
        values = _column_values(schema, features)
        all_rows = np.arange(len(rows))
        profile = summarize_rows(schema, values, all_rows, weight=rows.sampling_weight)

        # One patient's visits are not independent, so the sample size counts only the first.
        independent_rows = rows.one_row_per_person()
        profile = replace(
            profile,
            n_rows=min(profile.n_rows, len(independent_rows)),
            level_fractions=_expected_level_fractions(profile, rows, independent_rows),
            reference=Reference.CALIBRATION_FEATURES,  # What warnings say the rows differ from.
        )
        return cls(profile)

    def find_drift(self, features: Covariates) -> list[Difference]:
        """Return how new features differ from the calibration set's, with a warning if they do."""
        differences = self.profile.compare(_column_values(self.profile.schema, features))
        warn_of_drift(differences, self.profile.reference)
        return differences

    def dump(self) -> tuple[Json, Tensors]:
        """Return the columns as JSON, and their statistics as tensors."""
        return self.profile.schema.to_json(), self.profile.to_tensors()

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild a profile from `dump`."""
        profile = Profile.from_tensors(Schema.from_json(saved), tensors)
        return cls(replace(profile, reference=Reference.CALIBRATION_FEATURES))


def _as_column(encoding: FeatureEncoding, features: Covariates) -> Column:
    """Describe a feature as a table's column.

    A column also says how to scale and encode it as a model's input. Here it is only compared, so
    those settings are neutral.
    """
    name = encoding.name
    if encoding.kind == ColumnKind.NUMBER:
        return Number(name, centre=0, scale=1, flag_missing=False)
    if encoding.kind == ColumnKind.DATE:
        return Date(name, centre=0, scale=1, flag_missing=False, cycles=[], order=None)
    codes = _level_codes(features.columns[name], encoding.levels)
    has_other_levels = bool((codes == len(encoding.levels)).any())
    return Category(name, encoding.levels, complete=not has_other_levels)


def _column_values(schema: Schema, features: Covariates) -> ColumnValues:
    """Stack the numbers and dates in one array, (columns, rows), and the categories in another."""
    numbers = [features.columns[number.name].values for number in schema.of_kind(Number)]
    codes = [
        _level_codes(features.columns[category.name], category.levels)
        for category in schema.of_kind(Category)
    ]
    first_column = numbers[0] if numbers else codes[0]
    n_rows = len(first_column)  # Needed to give the right shape to an array with no columns.
    return ColumnValues(
        numbers=np.array(numbers, float).reshape(len(numbers), n_rows),
        levels=np.array(codes, np.int16).reshape(len(codes), n_rows),
        blocks={},  # Encoded text and the like, which features do not have.
    )


def _level_codes(feature: Covariate, levels: Sequence[str]) -> Array:
    """Return each row's index in `levels`.

    With the levels ["red", "blue"], any other level gets the code 2, and a missing value gets 3.
    """
    other_code = len(levels)
    codes = Categorical(feature.values, list(feature.levels)).among(levels, unknown=other_code)
    is_missing = feature.values == len(feature.levels) - 1  # Its last level stands for missing.
    return np.where(is_missing, other_code + 1, codes)


def _expected_level_fractions(
    profile: Profile, rows: Predictions, independent_rows: Array
) -> Array:
    """Return the profile's frequencies of levels, with "other" raised to what new rows will have.

    The saved levels were chosen for being common in these very rows, so they will cover fewer of
    any new rows. Without a correction, that would look like drift.
    """
    assert rows.features is not None
    fractions = profile.level_fractions.copy()
    # `fractions` lists all categories' levels end to end. The layout gives each "other" position.
    layout = LevelLayout.of(profile.schema)
    for category, other_position in zip(layout.columns, layout.other_slots, strict=True):
        if not category.complete:  # Some of its levels were too rare to be saved.
            feature = rows.features.columns[category.name]
            is_other = _is_other_if_left_out(category, feature, independent_rows)
            fractions[other_position] = np.average(is_other, weights=rows.sampling_weight)
    return fractions


def _is_other_if_left_out(category: Category, feature: Covariate, independent_rows: Array) -> Array:
    """Mark each row whose level might not have been saved, had it had one person fewer.

    Leaving a row out treats it as a new row, as in the Good-Turing estimate of unseen values. For
    example, if a level needs 25 people to be saved, the rows of a level with exactly 25 are marked,
    as are those of every level that was not saved.
    """
    codes = _level_codes(feature, category.levels)
    is_other = codes == len(category.levels)
    is_saved = codes < len(category.levels)
    people_by_level = np.bincount(feature.values[independent_rows], minlength=len(feature.levels))
    level_sizes = people_by_level[feature.values]  # For each row, how many people share its level.
    # To be sure of being saved, a level needs `MIN_SEGMENT_ROWS` people for privacy, and more
    # people than any level that was not saved.
    smallest_safe_size = max(MIN_SEGMENT_ROWS, level_sizes[is_other].max() + 1)
    is_marginal = level_sizes - 1 < smallest_safe_size
    return is_other | (is_saved & is_marginal)

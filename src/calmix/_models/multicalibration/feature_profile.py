"""Detecting drift in the features, such as age or region, that a multicalibration uses.

Multicalibration corrects predictions within subgroups, by trees that split on those features. The
trees give an answer for any value, so a feature that is recoded, empty or in other units would move
the risks silently. A calibrator therefore saves a `Profile` (quantiles and frequencies) of its
features, as a trained model does of its columns, and tests new rows in the same way.

The profile names only the levels (values of a category) that the trees name, which are common
enough to identify nobody. All other levels are counted together.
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
        """Summarise the features of `rows` that `encodings` name."""
        features = rows.features
        assert features is not None
        columns = [_as_column(encoding, features) for encoding in encodings]
        schema = Schema(columns, left_out={}, styles={})
        weight = rows.sampling_weight
        profile = summarize_rows(
            schema, _column_values(schema, features), np.arange(len(rows)), weight=weight
        )

        # The saved levels were chosen on these very rows, so new rows will have other levels more
        # often. Each category's fraction of "any other level" is raised to allow for that.
        people = rows.one_row_per_person()  # Indices, such as of each patient's first visit.
        layout = LevelLayout.of(schema)
        level_fractions = profile.level_fractions.copy()
        for category, other_slot in zip(layout.columns, layout.other_slots, strict=True):
            if not category.complete:  # Some of its levels were too rare to be saved.
                is_unknown = _is_unknown_if_left_out(
                    category, features.columns[category.name], people
                )
                level_fractions[other_slot] = np.average(is_unknown, weights=weight)
        profile = replace(
            profile,
            n_rows=min(profile.n_rows, len(people)),
            level_fractions=level_fractions,
            reference=Reference.CALIBRATION_FEATURES,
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
    """Describe a feature as a table's column. Numbers are only compared, so they are not scaled."""
    name = encoding.name
    if encoding.kind == ColumnKind.NUMBER:
        return Number(name, centre=0, scale=1, flag_missing=False)
    if encoding.kind == ColumnKind.DATE:
        return Date(name, centre=0, scale=1, flag_missing=False, cycles=[], order=None)
    codes = _level_codes(features.columns[name], encoding.levels)
    has_other_levels = bool((codes == len(encoding.levels)).any())
    return Category(name, encoding.levels, complete=not has_other_levels)


def _column_values(schema: Schema, features: Covariates) -> ColumnValues:
    """Arrange the features as `Schema.read` arranges a table's columns."""
    numbers = [features.columns[number.name].values for number in schema.of_kind(Number)]
    codes = [
        _level_codes(features.columns[category.name], category.levels)
        for category in schema.of_kind(Category)
    ]
    first_column = numbers[0] if numbers else codes[0]
    n_rows = len(first_column)
    return ColumnValues(
        numbers=np.array(numbers, float).reshape(len(numbers), n_rows),
        levels=np.array(codes, np.int16).reshape(len(codes), n_rows),
        blocks={},
    )


def _level_codes(feature: Covariate, levels: Sequence[str]) -> Array:
    """Return each row's index in `levels`.

    With the levels ["red", "blue"], any other level gets the code 2, and a missing value gets 3.
    """
    other_code = len(levels)
    codes = Categorical(feature.values, list(feature.levels)).among(levels, unknown=other_code)
    is_missing = feature.values == len(feature.levels) - 1  # Its last level stands for missing.
    return np.where(is_missing, other_code + 1, codes)


def _is_unknown_if_left_out(category: Category, feature: Covariate, people: Array) -> Array:
    """Mark each row whose level might not have been saved, had it had one person fewer.

    The saved levels were chosen for being common in these rows, so they cover fewer of any new
    rows. Leaving one out corrects for that, as in the Good-Turing estimate of unseen values.
    """
    codes = _level_codes(feature, category.levels)
    is_other = codes == len(category.levels)
    is_saved = codes < len(category.levels)
    people_by_level = np.bincount(feature.values[people], minlength=len(feature.levels))
    level_sizes = people_by_level[feature.values]  # For each row, how many people share its level.
    # To be sure of being saved, a level needs `MIN_SEGMENT_ROWS` people for privacy, and more
    # people than any level that was not saved.
    smallest_safe_size = max(MIN_SEGMENT_ROWS, level_sizes[is_other].max() + 1)
    is_marginal = level_sizes - 1 < smallest_safe_size
    return is_other | (is_saved & is_marginal)

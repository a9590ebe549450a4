"""Cutting a numeric group column into quintiles, and the order in which groups are listed.

A user may name a *group column*, such as sex or age, to have a model's calibration reported for
each of its values. Age has too many values for that, so `band_group` cuts it into five *bands*:
ranges with names such as "18 to 25". *Codes* are numbers that name categories, such as postcodes,
and are never cut.
"""

import numpy as np

from calmix._data.bands import QUINTILES, Cuts
from calmix._io.columns.ids import are_codes
from calmix._utils.arrays import Array
from calmix._utils.messages import quote
from calmix._utils.notes import warn
from calmix._utils.text import Categorical, natural_sort_key

# With up to this many distinct numbers, each is a group of its own.
_MAX_UNBANDED_VALUES = 20
# This stands between the two ends in a band's name, as in "18 to 25".
_RANGE_SEPARATOR = " to "


def band_group(name: str, values: Array, remedy: str) -> Categorical | None:
    """Cut a group column's numbers into quintiles, with a warning.

    Args:
        name: The column's name.
        values: Its numbers.
        remedy: How the caller can say that the numbers are codes, for the warning.

    Returns:
        Each row's band, which is named "" for NaN. The result is None if the numbers are codes or
        few, so that each is a group of its own.
    """
    known = values[np.isfinite(values)]
    if are_codes(name, values) or len(np.unique(known)) <= _MAX_UNBANDED_VALUES:
        return None
    warn(
        f"The group column {quote(name)} holds many numbers, so it was cut into quintile bands. "
        f"If they are codes, {remedy}."
    )
    # Cut the sorted values into five parts of about equal size, with round numbers at their ends.
    cuts = Cuts.of(known).at_quantiles(QUINTILES).rounded()
    band_names = [_name_band(low, high) for low, high in cuts.round_ends()]
    missing_band = len(band_names)
    band_of_row = np.where(np.isnan(values), missing_band, cuts.index(values))
    return Categorical(band_of_row, [*band_names, ""])


def group_sort_key(group_name: str) -> tuple[bool, float, str]:
    """Return a key that lists numbers and ranges by their size, and then words alphabetically.

    The key works on the name's text because ranges also come from files: people write age groups
    such as "5 to 17", and the predictions that training saves hold the names of their bands.
    """
    lower_end, _, _ = group_name.partition(_RANGE_SEPARATOR)
    return natural_sort_key(lower_end)


def _name_band(low: float, high: float) -> str:
    low_text = f"{low:.12g}"
    high_text = f"{high:.12g}"
    return low_text if low_text == high_text else low_text + _RANGE_SEPARATOR + high_text

"""Choosing between float32 and float64 for the inputs and outputs of an exported ONNX graph.

Servers expect float32, so that is the default. But float32 has only about seven significant digits.
It rounds 100,000,003 to 100,000,000, which is a large error if the values' standard deviation (std)
is 1. Values that are so far from zero, relative to their std, are passed as float64.
"""

import numpy as np

from calmix._models.tables.columns import Number
from calmix._utils.arrays import Array

# A std outside this range is too near the limits of float32, which are about 1e-38 and 3e38.
_MIN_FLOAT32_STD = 1e-30
_MAX_FLOAT32_STD = 1e30
# float32 blurs an input column whose mean is over this many stds from zero.
_MAX_INPUT_STDS_FROM_ZERO = 1000
# A predicted mean this many stds from zero is rounded by up to 1.5e-5 stds. That is well within the
# 1e-4 stds by which the graph may differ from the Python model.
_MAX_OUTPUT_STDS_FROM_ZERO = 250
# Up to this size, float32 holds every whole number exactly.
_MAX_FLOAT32_INTEGER = 2**24


def input_needs_float64(column: Number) -> bool:
    """Return whether float32 would round a table's numeric column too coarsely.

    The column's `centre` and `scale` are its mean and std in training. Its `markers` are numbers
    that stand for a missing value, such as 99999999, which the graph must recognise exactly.
    """
    is_far_from_zero = abs(column.centre) > _MAX_INPUT_STDS_FROM_ZERO * column.scale
    is_std_in_range = _MIN_FLOAT32_STD < column.scale < _MAX_FLOAT32_STD
    has_huge_marker = any(abs(marker) > _MAX_FLOAT32_INTEGER for marker in column.markers)
    return is_far_from_zero or not is_std_in_range or has_huge_marker


def outputs_need_float64(mean: Array, std: Array) -> bool:
    """Return whether float32 would round a regression's predicted means or stds too coarsely."""
    is_far_from_zero = np.max(np.abs(mean) / std) > _MAX_OUTPUT_STDS_FROM_ZERO
    is_std_in_range = std.min() > _MIN_FLOAT32_STD and std.max() < _MAX_FLOAT32_STD
    return bool(is_far_from_zero or not is_std_in_range)

"""Statistical checks of what a column holds, for use where its name leaves that open.

Most of them tell a *risk*, the probability of one fixed class, from the confidence in the
predicted class. A risk is low in the rows of one predicted class and high in the other's, so a
threshold on it gives the predicted classes. With two classes, a confidence is at least 0.5.

Throughout, `values` is the column in question, (n,), `predicted` is each row's predicted class, and
`labels` lists the classes that occur among the observed labels. `predicted.levels` lists the
distinct predicted classes, and `predicted.codes` gives each row's position in that list.
"""

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.text import Categorical, match_texts, parse_boolean

# Fewer rows than this could fall into either pattern by chance.
_MIN_ROWS = 10
# The significance level of `are_higher_in`.
_HIGHER_P_VALUE = 0.001
# The significance level of `are_associated`.
_ASSOCIATION_P_VALUE = 0.01


def class_above_threshold(values: Array, predicted: Categorical) -> int | None:
    """Return which of two classes has the higher values, if a threshold separates them."""
    if len(predicted.levels) != 2:
        return None
    first = values[predicted.codes == 0]
    second = values[predicted.codes == 1]
    if not len(first) or not len(second):
        return None
    if _lies_below(first, second):
        return 1
    return 0 if _lies_below(second, first) else None


def _lies_below(lower: Array, upper: Array) -> bool:
    """Return whether no value of `lower` exceeds one of `upper`, and not all are equal."""
    return bool(lower.max() <= upper.min() and lower.min() < upper.max())


def looks_like_risk(values: Array, predicted: Categorical, labels: list[str]) -> bool:
    """Return whether values that were given as a confidence are rather one class's risk.

    With two classes, the predicted class cannot usually have less than an even chance. So the
    values are a risk if they are mostly under 0.5 for one predicted class, and higher for the rest.
    """
    # `match_texts` gives -1 for a predicted class that is not among the labels.
    n_only_predicted = match_texts(predicted.levels, labels).count(-1)
    is_binary = len(labels) + n_only_predicted == 2
    if not is_binary or len(values) < _MIN_ROWS or values.min() >= 0.5:
        return False
    if len(predicted.levels) == 1:
        return bool(values.max() <= 0.5 and np.median(values) < 0.5)
    high_class = class_above_threshold(values, predicted)
    if high_class is None:
        return False
    low_class = 1 - high_class
    return bool(np.median(values[predicted.codes == low_class]) < 0.5)


def looks_like_confidence(values: Array, predicted: Categorical, labels: list[str]) -> bool:
    """Return whether values that could be a risk are rather the predicted class's confidence.

    They are if no threshold on them gives the predicted classes and, where at most two classes are
    predicted, they are never under 0.5.
    """
    if len(predicted.levels) > 2:
        # A third predicted value may be "abstain". So the values can still be a risk, if a
        # threshold separates the predictions of two labelled classes.
        among_labels = Categorical(predicted.among(labels), labels)
        return class_above_threshold(values, among_labels) is None
    is_never_low = len(values) >= _MIN_ROWS and values.min() >= 0.5
    if not is_never_low:
        return False
    if len(predicted.levels) == 2:
        return class_above_threshold(values, predicted) is None
    # A model that always answers "no" cannot always give a risk of a half or more.
    always_says_no = [parse_boolean(level) for level in predicted.levels] == [0]
    return always_says_no


def are_higher_in(values: Array, is_chosen: Array) -> bool:
    """Return whether the values are higher in the chosen rows, by a one-sided Mann-Whitney test."""
    from scipy.stats import mannwhitneyu  # slow to import

    if is_chosen.all() or not is_chosen.any():
        return False
    test = mannwhitneyu(values[is_chosen], values[~is_chosen], alternative="greater")
    return bool(test.pvalue < _HIGHER_P_VALUE)


def are_associated(first: Array, second: Array) -> bool:
    """Return whether two columns of codes depend on each other, by a chi-squared test."""
    from scipy.stats import contingency  # slow to import

    counts = contingency.crosstab(first, second).count
    if min(counts.shape) < 2:
        return False
    return bool(contingency.chi2_contingency(counts).pvalue < _ASSOCIATION_P_VALUE)

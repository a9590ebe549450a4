"""Judge by its values whether a column could hold the *truth*: the observed labels or targets.

A column *fits* a classifier's predictions if it holds their classes, and a regression's if it holds
numbers. A column that can be computed from the scores (probabilities or logits) may instead be the
model's own predicted class. `truth.py` combines these tests with the columns' names.

A column's text is a `Categorical`: the distinct `levels`, and each row's position among them as
`codes`, with -1 for a missing value. `binary_class_pair(levels)` is None unless the levels are a
usual way to write two classes, such as 0 and 1, or no and yes.
"""

from collections.abc import Sequence

import numpy as np

from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.evidence import class_above_threshold
from calmix._io.predictions.header import MIN_FITTING_FRACTION, Header
from calmix._io.predictions.roles import Roles
from calmix._io.predictions.sources import Source
from calmix._utils.arrays import Array
from calmix._utils.text import Categorical, binary_class_pair, numbered_classes

# A column of labels may have this many distinct values per class, which allows for misspellings.
_MAX_VALUES_PER_CLASS = 2


class TruthValues:
    """The tests of whether a column's values fit one set of predictions.

    Args:
        header: All the columns of the file. The tests look only at a sample of its rows.
        predictions: The names of the columns that hold the predictions: a classifier's `scores`,
            such as p_cat and p_dog, or its predicted class (`prediction`), or a regression's.
    """

    def __init__(self, header: Header, predictions: Roles) -> None:
        self.header = header
        self.predictions = predictions
        self.source = header.source

    def fits(self, column: str) -> bool:
        """Return whether a column holds the predictions' classes, or numbers for a regression.

        It fits if most of its rows have a class that is known beforehand, from a saved calibrator
        for example. Otherwise it is compared with the scores' names or, if there are no scores,
        with the predicted classes.
        """
        if self.predictions.is_regression:
            return bool(np.isfinite(self.source.sample.numbers(column)).any())
        labels = self.source.sample.text(column)
        if not labels.levels:
            return False
        n_values = len(labels.levels)
        if self.predictions.scores and n_values > _MAX_VALUES_PER_CLASS * self._class_count():
            return False
        known_classes = self.header.expected.classes
        if known_classes and _fraction_among(labels, known_classes) > 0.5:
            return True
        if self.predictions.scores:
            return self._fits_scores(labels)
        return self._fits_predicted_classes(labels)

    def _fits_predicted_classes(self, labels: Categorical) -> bool:
        """Return whether most values are predicted classes, or both are pairs like no and yes."""
        # A model need not predict every class, so a majority of the labels is enough.
        predicted = self._predicted_levels()
        are_both_binary = binary_class_pair(labels.levels) and binary_class_pair(predicted)
        return _fraction_among(labels, predicted) > 0.5 or bool(are_both_binary)

    def fits_or_is_empty(self, column: str) -> bool:
        """Return whether a column fits, or has no values, as when labels have yet to arrive."""
        return self.fits(column) or not self.source.sample.text(column).levels

    def fits_or_has_few_values(self, column: str) -> bool:
        """Return whether a column fits, or its K commonest values fill nearly all of its rows.

        K is the number of classes. Such a column may hold the classes under other names.
        """
        if self.fits(column):
            return True
        if self.predictions.is_regression:
            return False
        codes = self.source.sample.text(column).codes
        counts = np.sort(np.bincount(codes[codes >= 0]))
        n_labelled = counts.sum()
        n_in_commonest = counts[-self._class_count() :].sum()
        return bool(n_labelled > 0 and n_in_commonest >= MIN_FITTING_FRACTION * n_labelled)

    def _fits_scores(self, labels: Categorical) -> bool:
        """Return whether nearly all of a column's values are classes that the scores are for."""
        classes = classes_in(self.predictions.scores, labels.levels)
        if len(self.predictions.scores) == 1:
            return self._fits_single_score_column(labels, classes)
        return _fraction_among(labels, classes) >= MIN_FITTING_FRACTION

    def _fits_single_score_column(self, labels: Categorical, named_class: Sequence[str]) -> bool:
        """Return whether the labels fit one column of scores, whose name gives one class at most.

        For the column p_cat, `named_class` is ["cat"]. The labels cat and dog fit, and so do no and
        yes. Other labels must be the predicted classes or, if there are none, 0, 1, 2 and so on.
        """
        if len(labels.levels) <= 2:
            has_named_class = count_matches(labels.levels, named_class) > 0
            if has_named_class or binary_class_pair(labels.levels):
                return True
        predicted_classes = self.header.levels(self.header.predicted_class_columns[:1])
        classes = predicted_classes or numbered_classes(self._class_count())
        return _fraction_among(labels, classes) >= MIN_FITTING_FRACTION

    def _class_count(self) -> int:
        """Return how many classes the predictions appear to have."""
        scores = self.predictions.scores
        if not scores:
            return max(2, len(self._predicted_levels()))
        values = self.source.sample.numbers(scores[0])
        if values.ndim > 1:  # Each cell holds a list, with a score for every class.
            return values.shape[1]
        return max(2, len(scores))

    def _predicted_levels(self) -> list[str]:
        """Return the distinct predicted classes, or an empty list if no column holds them."""
        prediction = self.predictions.prediction
        return self.header.levels([prediction] if prediction else [])


def _fraction_among(labels: Categorical, classes: Sequence[str]) -> float:
    """Return the fraction of the labelled rows whose label is one of the classes."""
    is_among = labels.among(classes) >= 0  # `among` gives each row's position in `classes`, or -1.
    return float(is_among[labels.codes >= 0].mean())


def follows_from_scores(source: Source, column: str, score_columns: Sequence[str]) -> bool:
    """Return whether a threshold on the scores, or their top class, gives the column exactly."""
    labels = source.text(column)
    if len(score_columns) == 1:
        scores = source.numbers(score_columns[0])
    else:
        scores = source.stacked_numbers(score_columns)
    has_usable_shape = len(scores) == len(labels.codes) and scores.ndim <= 2
    if len(labels.levels) < 2 or not has_usable_shape:
        return False
    if scores.ndim == 1:
        return class_above_threshold(scores, labels) is not None
    if scores.shape[1] <= 2:  # With two classes, the model may have used any threshold.
        margin = scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
        return class_above_threshold(margin, labels) is not None
    return _follows_from_top_class(labels, scores)


def _follows_from_top_class(labels: Categorical, scores: Array) -> bool:
    """Return whether all rows with the same top class have the same label. Ties are left out."""
    scores = np.where(np.isnan(scores), -np.inf, scores)  # An empty log-probability is the lowest.
    has_no_tie = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) == 1
    top = scores.argmax(axis=1)[has_no_tie]
    # One code for each pair (top class, label). With three labels, the top class 0 has the codes
    # -1 (missing) to 2, the top class 1 has 3 to 6, and so on.
    pair_codes = top * (len(labels.levels) + 1) + labels.codes[has_no_tie]
    # Each top class goes with one label if there are no more pairs than top classes.
    return len(np.unique(pair_codes)) == len(np.unique(top))

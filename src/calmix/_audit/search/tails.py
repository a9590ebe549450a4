"""The caveat on a classifier's lowest and highest probabilities.

An audit calls a model calibrated if it rules out a large error in each quintile of the predictions.
Decisions often rest on the lowest or the highest tenth, where the rows may be too few for that. The
verdict does not depend on those tails, but it mentions one in which a large error is possible.

classes.py calls `tail_question` to find it. The result is an `OpenQuestion`: an error whose
confidence interval reaches beyond the tolerance, the largest error that does not matter.
"""

from calmix._audit.findings import OpenQuestion, Place
from calmix._audit.search.class_curves import ClassCurves
from calmix._audit.search.curve_bins import Partition

# The first and the last of the three parts of `Partition.OUTER_DECILES`.
_LOWEST_TENTH = 0
_HIGHEST_TENTH = 2


def tail_question(curves: ClassCurves) -> OpenQuestion | None:
    """Describe the tail whose confidence interval reaches furthest beyond the tolerance, if any."""
    # The main calibration curve is that of the positive class's probability. With more than two
    # classes, it is that of the predicted class's probability.
    curve_index = curves.main_index
    # A scan holds the expected and observed events in bins of the probability. The rows can also
    # be scanned by group, such as hospital, but `overall` has a single scan of all of them.
    [scan] = curves.overall.scans
    questions = []
    for part_index in (_LOWEST_TENTH, _HIGHEST_TENTH):
        tail = scan.part(curve_index, Partition.OUTER_DECILES, part_index)
        if tail is None:  # Tied probabilities have left it empty.
            continue
        # This is the far end of the error's confidence interval, as a multiple of the tolerance.
        largest_error = float(tail.stats.max_error_in_tolerances())
        if largest_error > 1:
            place = Place(range=tail.range)
            questions.append(curves.open_question(curve_index, tail.stats, place, largest_error))
    return max(questions, key=lambda question: question.largest_error, default=None)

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


def tail_question(curves: ClassCurves) -> OpenQuestion | None:
    """Describe the tail whose confidence interval reaches furthest beyond the tolerance, if any.

    The tails are those of the positive class's probability, or with more classes, the confidence.
    """
    [scan] = curves.overall.scans  # the expected and observed events, in bins of the probability
    lowest_tenth, _middle, highest_tenth = range(Partition.OUTER_DECILES.n_parts)
    questions = []
    for part_index in (lowest_tenth, highest_tenth):
        tail = scan.part(curves.main_index, Partition.OUTER_DECILES, part_index)
        if tail is None:  # tied probabilities have left it empty
            continue
        error = float(tail.stats.max_error_in_tolerances())
        if error > 1:  # it may exceed the tolerance
            place = Place(range=tail.range)
            questions.append(curves.open_question(curves.main_index, tail.stats, place, error))
    return max(questions, key=lambda question: question.largest_error, default=None)

"""Find the columns whose names say that they are scores, such as p_cat or y_prob, and rank them.

Scores are probabilities, logits or log-probabilities. A file may have several sets of columns that
could be the model's scores. The caller takes the set with the best `Rank`, and asks the user if two
tie. From best to worst, the ranks given here are:

| Rank | Example, where the labels are cat and dog |
| --- | --- |
| `EVERY_CLASS` | prob_cat and prob_dog, which sum to 1 |
| `CALMIX_SCORES` | p_cat and p_dog, which do not. They win so that the user hears of the fault |
| `NAMED_CLASS` | prob_cat alone |
| `LOGPROBS` | logprob_cat and logprob_dog |
| `LIKELY` | y_prob, beside a column of labels |
| `POSSIBLE` | y_prob with no such column, or y_pred with values from 0 to 1 |
| `UNLIKELY` | risk, with values far above 1 |

A *family* is a set of columns whose names differ only in the class, and a *lone* score is a single
column for one of two classes. A *convention* is one tool's way of naming columns. calmix's own is
`CALMIX`, as in p_cat. Each candidate is a `Roles`, such as Roles(probs=["p_cat", "p_dog"]), whose
`scores` are its columns of any of the three kinds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from calmix._data.predictions import Probabilities, TopLabels
from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.conventions import CALMIX, LOGPROB_SUMMARIES, Convention
from calmix._io.predictions.evidence import looks_like_confidence
from calmix._io.predictions.header import MAX_SUM_ERROR, Header
from calmix._io.predictions.p_values import find_p_value_columns
from calmix._io.predictions.ranks import Rank, Ranked
from calmix._io.predictions.roles import Roles


class ScoreFinder:
    """The search for scores among a file's columns.

    Args:
        header: What the columns' names mean. `recognised["prob_cat"]` has the `role` "probs", the
            `class_name` "cat" and the `template` prob_*. `columns_for(role)` lists a role's
            columns, and `free` those to which the user gave no use.
    """

    def __init__(self, header: Header) -> None:
        self.header = header
        self.source = header.source

    def probs_and_logits(self) -> Iterator[Ranked]:
        """Yield each family of probabilities or logits, with its rank."""
        header = self.header
        families = self._families()
        for family in families:
            if len(family.scores) == 1:
                ranked = self._rank_one_score(family)
                yield ranked
                yield from self._rival_score_column(ranked)
            elif family.convention is CALMIX and len(families) == 1:
                yield Ranked(Rank.EVERY_CLASS, family)  # With no rival, the values do not matter.
            else:
                yield from self._rank_several_scores(family)

        if families or header.columns_for("std") or header.columns_for("confidence"):
            return
        # Nothing else is named as a score. A column such as y_pred then often holds a risk.
        for column in header.columns_for("prediction"):
            if header.holds_fractions(column):
                yield Ranked(Rank.POSSIBLE, Roles(probs=[column], convention=CALMIX))

    def _families(self) -> list[Roles]:
        """Group the columns that are named as probabilities or logits into families."""
        header = self.header
        p_values = find_p_value_columns(header)
        columns_by_family: dict[tuple[Convention, str, str], list[str]] = defaultdict(list)
        for column, name in header.recognised.items():
            if name.role in ("probs", "logits") and column not in p_values:
                # The template prob_* groups its columns. A name with no class stands alone.
                pattern = name.template if name.class_name else column
                columns_by_family[name.convention, name.role, pattern].append(column)

        families = []
        for (convention, role, _), columns in columns_by_family.items():
            if convention is not CALMIX and role == "probs":
                # Leave out a column such as risk_age, which fits the name but not the range. If
                # no column is in range, all stay, and are later ranked as unlikely.
                columns = list(filter(header.is_in_unit_range, columns)) or columns
            families.append(Roles.of({role: columns}, convention))
        return families

    def _rival_score_column(self, lone: Ranked) -> Iterator[Ranked]:
        """Yield a column named "score", if it is as good a candidate as this lone score.

        With the labels cat and dog, p_cat beats "score", but p_x does not. The two then get the
        same rank, and the tie makes the user choose.
        """
        header = self.header
        names_no_label = lone.rank is self._lone_score_rank  # p_cat would rank as NAMED_CLASS
        if not names_no_label or lone.candidate.convention is not CALMIX:
            return
        rival = self.source.find("score")
        if rival and rival in header.free and header.holds_fractions(rival):
            yield Ranked(lone.rank, Roles(probs=[rival], convention=CALMIX))

    def logprobs(self) -> Iterator[Ranked]:
        """Yield the columns logprob_<class>, and any column "logprobs" with a list in each row."""
        header = self.header
        columns = header.columns_for("logprobs")
        by_class = list(filter(self._is_logprob_of_class, columns))
        if by_class:
            rank = Rank.LOGPROBS if self._count_named_labels(by_class) else Rank.UNLIKELY
            yield Ranked(rank, Roles(logprobs=by_class, convention=CALMIX))
        for column in columns:
            if column not in by_class and self.source.sample.numbers(column).ndim > 1:
                yield Ranked(Rank.UNLIKELY, Roles(logprobs=[column], convention=CALMIX))

    def _is_logprob_of_class(self, column: str) -> bool:
        """Return whether the name gives a class. A word for a summary must be a label to count."""
        class_name = self.header.recognised[column].class_name
        if class_name.lower() in LOGPROB_SUMMARIES:  # such as the "sum" in logprob_sum
            return self._count_named_labels([column]) > 0
        return bool(class_name)

    def _rank_one_score(self, family: Roles) -> Ranked:
        """Rank a family of one column, which holds a lone score or a list of scores in each row."""
        [column] = family.scores
        rank = self._lone_score_rank if self._has_plausible_values(family) else Rank.UNLIKELY
        if self.header.recognised[column].class_name:  # a name such as prob_cat, and not y_prob
            if rank is not Rank.UNLIKELY and self._count_named_labels([column]):
                rank = Rank.NAMED_CLASS
            return Ranked(rank, family)
        holds_lists = self.source.sample.numbers(column).ndim > 1
        if holds_lists:
            return Ranked(Rank.EVERY_CLASS, family)
        return Ranked(rank, self._risk_or_confidence(family))

    def _rank_several_scores(self, family: Roles) -> list[Ranked]:
        """Rank a family by whether its columns sum to 1, and whether they name the labels."""
        has_calmix_names = family.convention is CALMIX
        n_named_labels = self._count_named_labels(family.scores)
        is_distribution = family.logits or self.header.sum_error(family.probs) < MAX_SUM_ERROR
        if is_distribution:  # The probabilities sum to 1, as those from any logits do.
            has_no_labels = not self.header.likely_classes
            if n_named_labels or has_no_labels:
                return [Ranked(Rank.EVERY_CLASS, family)]
            return [Ranked(Rank.CALMIX_SCORES if has_calmix_names else Rank.POSSIBLE, family)]
        if has_calmix_names:
            return [Ranked(Rank.CALMIX_SCORES, family)]
        if n_named_labels > 1 or not self._has_plausible_values(family):
            return [Ranked(Rank.UNLIKELY, family)]
        # They neither sum to 1 nor name the classes, so they are the risks of several models.
        return [
            Ranked(self._lone_score_rank, Roles(probs=[column], convention=family.convention))
            for column in family.probs
        ]

    @property
    def _lone_score_rank(self) -> Rank:
        """The rank of a plausible lone score whose name gives none of the labels."""
        return Rank.LIKELY if self.header.columns_for("label") else Rank.POSSIBLE

    def _has_plausible_values(self, family: Roles) -> bool:
        """Return whether probabilities lie from 0 to 1.

        Columns with calmix's names always pass, so that a bad value gets an error with its line.
        """
        if family.convention is CALMIX or family.logits:
            return True
        return self.header.is_in_unit_range(family.probs[0])

    def _count_named_labels(self, columns: Sequence[str]) -> int:
        """Count the labels that the columns' names mention, as p_cat mentions cat."""
        labels = self.header.likely_classes
        return count_matches(labels, classes_in(columns, labels))

    def _risk_or_confidence(self, risk: Roles) -> Roles:
        """Decide whether a column such as y_prob is a risk or a confidence.

        A risk is the probability of one fixed class, and a confidence that of whichever class was
        predicted. People use such names for both. `header.expected` decides if it has the type that
        a saved calibrator or earlier rows had. Otherwise, the values are compared with the
        predicted classes.
        """
        header = self.header
        if risk.logits or not header.predicted_class_columns:
            return risk
        if header.expected.prediction_type is Probabilities:
            return risk
        [column] = risk.probs
        prediction = header.predicted_class_columns[0]
        labels = header.expected.classes or header.levels(header.columns_for("label")[:1])
        if header.expected.prediction_type is TopLabels or looks_like_confidence(
            self.source.numbers(column), self.source.text(prediction), labels
        ):
            return Roles(prediction=prediction, confidence=column, convention=risk.convention)
        return risk

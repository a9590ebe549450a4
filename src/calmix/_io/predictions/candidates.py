"""Find the sets of columns that could be the predictions, and rank them by the evidence.

A file often has several: probabilities for every class, say, beside the predicted class and its
confidence. Each such set is a *candidate*. The best rank wins, and a tie makes the file ambiguous.

*Scores* are probabilities, logits or log-probabilities. A *convention* is the way in which one tool
names its columns, and `CALMIX` is calmix's own. A *family* is a set of score columns whose names
differ only in the class, such as prob_a and prob_b. A *lone* score is a single column, for one of
two classes.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calmix._data.predictions import Gaussians, Probabilities, TopLabels
from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.conventions import (
    BARE_CLASS_NAMES,
    CALMIX,
    LABEL_PREFIX,
    LOGPROB_SUMMARIES,
    P_VALUE_NAMES,
    Convention,
    class_in,
)
from calmix._io.predictions.evidence import looks_like_confidence
from calmix._io.predictions.header import Header
from calmix._io.predictions.roles import Roles
from calmix._utils.arrays import Array
from calmix._utils.scores import PROBABILITY_TOLERANCE

# Columns are one model's probabilities if their sum is, on average, within this distance of 1.
_MAX_SUM_ERROR = 0.05
# The longest prefix before a class in a column's name. It bounds the work on very long names.
_MAX_PREFIX_LENGTH = 100
# Words in a column's name for which the column is offered to the user as possible logits.
_LOGIT_WORDS = re.compile("score|margin|odds", re.IGNORECASE)


class Rank(IntEnum):
    """The strength of the evidence for a candidate, from the strongest to the weakest."""

    EVERY_CLASS = auto()  # a score for each class
    CALMIX_SCORES = auto()  # columns p_<class> that do not sum to 1, or that name no label
    CALMIX_TOP_LABEL = auto()  # the columns `prediction` and `confidence`
    MEAN_AND_STD = auto()
    NAMED_CLASS = auto()  # one score, whose name gives one of the labels
    LOGPROBS = auto()  # columns logprob_<class> that name the labels
    LIKELY = auto()  # a lone score beside a label column, or another tool's top label
    LOOSE_PAIR = auto()  # `correct` with a confidence, or a prediction with a std
    POSSIBLE = auto()  # a lone score with no label column, or other weak evidence
    UNLIKELY = auto()  # the names fit, but the values do not


class _Ranked(NamedTuple):
    rank: Rank
    candidate: Roles


class CandidateFinder:
    """The search for predictions in a header where the user has named none."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.source = header.source

    @cached_property
    def _labels(self) -> list[str]:
        """The texts that are likely to be the classes."""
        header = self.header
        if header.expected.classes:
            return header.expected.classes
        return header.levels([*header.columns_for("label"), *header.predicted_class_columns])

    def best(self) -> list[Roles]:
        """Return the candidates of the best rank, in an order that does not depend on the file."""
        ranked = [*self._score_candidates(), *self._logprob_candidates(), *self._pair_candidates()]
        has_strong_candidate = any(rank < Rank.LIKELY for rank, _ in ranked)  # Lower is stronger.
        if not has_strong_candidate:
            ranked += self._scores_named_for_labels()
        ranked = [entry for entry in ranked if self._is_expected(entry.candidate)] or ranked
        best_rank = min((rank for rank, _ in ranked), default=None)
        best = [candidate for rank, candidate in ranked if rank == best_rank]
        return sorted(best, key=lambda candidate: candidate.used)

    def _is_expected(self, candidate: Roles) -> bool:
        """Return whether a candidate has the form that a saved calibrator or earlier rows have."""
        if self.header.expected.form is Probabilities:
            return bool(candidate.scores)
        if self.header.expected.form is Gaussians:
            return bool(candidate.std)
        return True

    def _pair_candidates(self) -> Iterator[_Ranked]:
        """Yield the candidates that consist of a confidence or a std, and one more column."""
        header = self.header
        predictions = header.best_columns_for("prediction")
        for confidence in header.best_columns_for("confidence"):
            for prediction in predictions:
                convention = header.recognised[prediction].convention
                has_calmix_names = (
                    convention is CALMIX and header.recognised[confidence].convention is CALMIX
                )
                pair = Roles(prediction=prediction, confidence=confidence, convention=convention)
                yield _Ranked(Rank.CALMIX_TOP_LABEL if has_calmix_names else Rank.LIKELY, pair)
            for correct in header.columns_for("correct"):
                pair = Roles(correct=correct, confidence=confidence, convention=CALMIX)
                yield _Ranked(Rank.LOOSE_PAIR, pair)

        means = header.columns_for("mean")
        for std in header.best_columns_for("std"):
            for mean in means or predictions:
                pair = Roles(mean=mean, std=std, convention=CALMIX)
                yield _Ranked(Rank.MEAN_AND_STD if means else Rank.LOOSE_PAIR, pair)

    def _score_candidates(self) -> Iterator[_Ranked]:
        """Yield the candidates among the columns that a convention calls scores."""
        header = self.header
        families: dict[tuple[Convention, str, str], list[str]] = defaultdict(list)
        for column, name in header.recognised.items():
            if name.role in ("probs", "logits") and column not in self._p_values:
                pattern = name.template if name.class_name else column
                families[name.convention, name.role, pattern].append(column)

        for (convention, role, _), columns in families.items():
            if convention is not CALMIX and role == "probs":
                columns = list(filter(header.is_in_unit_range, columns)) or columns
            family = Roles.of({role: columns}, convention)
            if len(columns) == 1:
                ranked = self._rank_one_score(family)
                yield ranked
                yield from self._rivals(ranked)
            elif convention is CALMIX and len(families) == 1:
                yield _Ranked(Rank.EVERY_CLASS, family)
            else:
                yield from self._rank_several_scores(family)

        if not (families or header.columns_for("std") or header.columns_for("confidence")):
            # A column such as y_pred often holds a risk.
            for column in filter(header.holds_fractions, header.columns_for("prediction")):
                yield _Ranked(Rank.POSSIBLE, Roles(probs=[column], convention=CALMIX))

    @cached_property
    def _p_values(self) -> list[str]:
        """The columns such as p_value or p_adj, unless "value" or "adj" is really a class."""
        header = self.header
        family = [
            column
            for column in header.columns_for("probs")
            if header.recognised[column].convention is CALMIX
        ]
        columns = [column for column in family if column.lower() in P_VALUE_NAMES]
        others = [column for column in family if column not in columns]
        if (
            columns
            and others
            and self._sum_error(family) < min(_MAX_SUM_ERROR, self._sum_error(others))
        ):
            return []
        return [
            column
            for column in columns
            if not self._count_named_labels([column])
            and not self.source.find(LABEL_PREFIX + class_in(column))
        ]

    def _rivals(self, lone: _Ranked) -> Iterator[_Ranked]:
        """Yield the column `score` as the equal of a lone p_<name> whose name is not a label."""
        header = self.header
        score = self.source.find("score")
        is_weakly_named = lone.rank is self._lone_score_rank and lone.candidate.convention is CALMIX
        if is_weakly_named and score and score in header.free and header.holds_fractions(score):
            yield _Ranked(lone.rank, Roles(probs=[score], convention=CALMIX))

    def _logprob_candidates(self) -> Iterator[_Ranked]:
        """Yield the columns logprob_<class>, and any column "logprobs" with a list in each row."""
        header = self.header
        columns = header.columns_for("logprobs")
        by_class = list(filter(self._is_logprob_of_class, columns))
        if by_class:
            rank = Rank.LOGPROBS if self._count_named_labels(by_class) else Rank.UNLIKELY
            yield _Ranked(rank, Roles(logprobs=by_class, convention=CALMIX))
        for column in columns:
            if column not in by_class and self.source.sample.numbers(column).ndim > 1:
                yield _Ranked(Rank.UNLIKELY, Roles(logprobs=[column], convention=CALMIX))

    def _is_logprob_of_class(self, column: str) -> bool:
        class_name = self.header.recognised[column].class_name
        if class_name.lower() in LOGPROB_SUMMARIES:
            return self._count_named_labels([column]) > 0
        return bool(class_name)

    def _rank_one_score(self, family: Roles) -> _Ranked:
        """Rank a family of one column, which holds a lone score or a list of scores in each row."""
        [column] = family.scores
        rank = self._lone_score_rank if self._has_plausible_values(family) else Rank.UNLIKELY
        if self.header.recognised[column].class_name:
            if rank is not Rank.UNLIKELY and self._count_named_labels([column]):
                rank = Rank.NAMED_CLASS
            return _Ranked(rank, family)
        holds_lists = self.source.sample.numbers(column).ndim > 1
        if holds_lists:
            return _Ranked(Rank.EVERY_CLASS, family)
        return _Ranked(rank, self._risk_or_confidence(family))

    def _rank_several_scores(self, family: Roles) -> list[_Ranked]:
        """Rank a family by whether its columns sum to 1, and whether they name the labels."""
        has_calmix_names = family.convention is CALMIX
        n_named_labels = self._count_named_labels(family.scores)
        if family.logits or self._sum_error(family.probs) < _MAX_SUM_ERROR:
            if n_named_labels or not self._labels:
                return [_Ranked(Rank.EVERY_CLASS, family)]
            return [_Ranked(Rank.CALMIX_SCORES if has_calmix_names else Rank.POSSIBLE, family)]
        if has_calmix_names:
            return [_Ranked(Rank.CALMIX_SCORES, family)]
        if n_named_labels > 1 or not self._has_plausible_values(family):
            return [_Ranked(Rank.UNLIKELY, family)]
        # They neither sum to 1 nor name the classes, so they are the risks of several models.
        return [
            _Ranked(self._lone_score_rank, Roles(probs=[column], convention=family.convention))
            for column in family.probs
        ]

    @property
    def _lone_score_rank(self) -> Rank:
        return Rank.LIKELY if self.header.columns_for("label") else Rank.POSSIBLE

    def _has_plausible_values(self, family: Roles) -> bool:
        """Return whether probabilities lie from 0 to 1.

        Columns with calmix's names always pass, so that a bad value gets an error with its line.
        """
        if family.convention is CALMIX or family.logits:
            return True
        return self.header.is_in_unit_range(family.probs[0])

    def _count_named_labels(self, columns: Sequence[str]) -> int:
        return count_matches(self._labels, classes_in(columns, self._labels))

    def _sum_error(self, columns: Sequence[str]) -> float:
        """Return the mean distance of a row's sum from 1."""
        sums = np.nansum(self.source.sample.stacked_numbers(columns), axis=1)
        return float(np.abs(sums - 1).mean())

    def _risk_or_confidence(self, risk: Roles) -> Roles:
        """Decide whether a column such as y_prob is one class's risk or the top label's confidence.

        People use such names for both, so the predicted classes must tell.
        """
        header = self.header
        if risk.logits or not header.predicted_class_columns:
            return risk
        if header.expected.form is Probabilities:
            return risk
        [column] = risk.probs
        prediction = header.predicted_class_columns[0]
        labels = header.expected.classes or header.levels(header.columns_for("label")[:1])
        if header.expected.form is TopLabels or looks_like_confidence(
            self.source.numbers(column), self.source.text(prediction), labels
        ):
            return Roles(prediction=prediction, confidence=column, convention=risk.convention)
        return risk

    def _scores_named_for_labels(self) -> Iterator[_Ranked]:
        """Yield families of columns whose names are labels, or end in them: No, Yes; rf_0, rf_1."""
        for prefix, columns in self._families_by_prefix().items():
            columns = self._with_absent_classes(prefix, columns)
            family = Roles(probs=columns, convention=BARE_CLASS_NAMES)
            if self._sum_error(columns) < _MAX_SUM_ERROR:
                yield _Ranked(Rank.EVERY_CLASS, family)
            elif not prefix:
                yield _Ranked(Rank.POSSIBLE, family)

    def _families_by_prefix(self) -> dict[str, list[str]]:
        """Group the columns that could be probabilities by what stands before the label."""
        header = self.header
        labels = self._labels
        if not labels:  # With no column named as the labels, any column may hold the classes.
            discrete = [column for column in header.free if not header.holds_fractions(column)]
            labels = header.levels(discrete)
        endings = {label.casefold() for label in labels}

        families = defaultdict(list)
        for column in header.free:
            prefix = _prefix_before(endings, column.casefold())
            if prefix is None:
                continue
            if prefix:
                fits = column not in header.recognised and header.holds_fractions(column)
            else:
                fits = header.is_in_unit_range(column)
            if fits:
                families[prefix].append(column)
        return families

    def _with_absent_classes(self, prefix: str, columns: list[str]) -> list[str]:
        """Add the columns of classes that no label shows, if they bring the sums closer to 1."""
        sums = self.source.sample.stacked_numbers(columns).sum(axis=1)
        remainder = 1 + PROBABILITY_TOLERANCE - sums
        additions = [
            column
            for column in self.header.free
            if column not in columns
            and column.casefold().startswith(prefix)
            and self._varies_within(column, remainder)
        ]
        if not additions:
            return columns
        completed = [*columns, *additions]
        error_to_beat = min(_MAX_SUM_ERROR, self._sum_error(columns))
        return completed if self._sum_error(completed) < error_to_beat else columns

    def _varies_within(self, column: str, upper_bounds: Array) -> bool:
        """Return whether a column is not constant, and lies from 0 to each sampled row's bound."""
        values = self.source.sample.numbers(column)
        if values.shape != upper_bounds.shape:
            return False
        return bool(np.ptp(values) and ((values >= 0) & (values <= upper_bounds)).all())

    def guesses(self) -> Iterator[Roles]:
        """Yield what the user might mean if no name says. These are only offered, never chosen."""
        header = self.header
        free = [column for column in header.free if column not in header.columns_for("label")]
        fractions = list(filter(header.holds_fractions, free))
        if len(fractions) > 1 and self._sum_error(fractions) < _MAX_SUM_ERROR:
            yield Roles(probs=fractions)
            return

        predictions = header.predicted_class_columns
        label_column = self.source.find("label")
        if not predictions and label_column:  # some tools call their own answer "label"
            predictions = [label_column]
        for column in fractions:
            yield Roles(probs=[column])
            for correct in header.columns_for("correct"):
                yield Roles(correct=correct, confidence=column)
            for prediction in predictions:
                yield Roles(prediction=prediction, confidence=column)
        for column in filter(_LOGIT_WORDS.search, free):
            yield Roles(logits=[column])


def _prefix_before(endings: set[str], name: str) -> str | None:
    """Return the shortest prefix that leaves one of the endings, or None if there is none."""
    for length in range(min(len(name), _MAX_PREFIX_LENGTH)):
        if name[length:] in endings:
            return name[:length]
    return None

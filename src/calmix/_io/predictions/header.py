"""Which columns could hold the predictions, and which the truth.

Names decide. Values only rule a column out, or tell apart what a name leaves open.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calmix._core.arrays import PROBABILITY_TOLERANCE, Array
from calmix._core.predictions import Gaussians, Probabilities, TopLabels
from calmix._core.text import Categorical, is_word, no_and_yes, numbered
from calmix._io.predictions.arrays import Expected
from calmix._io.predictions.classes import among, classes_in
from calmix._io.predictions.conventions import BARE, OWN, SCORES, Convention, Name, recognise
from calmix._io.predictions.evidence import are_related, high_class, is_confidence
from calmix._io.predictions.stores import Store

# How strongly a header speaks for a form, from the strongest. Two forms that tie are two readings.
EVERY_CLASS, SEVERAL, TOP_LABEL, NORMAL, ONE_CLASS, LIKELY, ANSWERED, POSSIBLE, UNLIKELY = range(9)
_SHORTFALL = 0.05  # by which probabilities may miss a sum of 1 and still be one model's
_LONGEST_STEM = 100
_ROW_NUMBER = re.compile(r"(?i)(^|[ ._])(id|index|row)$|^unnamed: 0$|^__index")
_MOSTLY = 0.9  # of a column's rows; the others may be typing errors, of which reading it will tell


class Form(NamedTuple):
    """One way to read the predictions."""

    columns: dict[str, list[str]]  # by role
    convention: Convention | None = None  # by which they were found, unless the user named them

    @property
    def scores(self) -> list[str]:
        return self.columns.get("probs") or self.columns.get("logits") or []

    @property
    def used(self) -> list[str]:
        return [column for columns in self.columns.values() for column in columns]


class Header:
    def __init__(self, store: Store, named: Mapping[str, list[str]], taken: Collection[str], expected: Expected):
        """`named` are the columns that the user gave each role, and `taken` those given as weights, groups or such."""
        self.store, self.named, self.expected = store, named, expected
        given = {column for columns in named.values() for column in columns}
        names = {column: recognise(column) for column in store.columns if column not in given}
        self._names = {c: name for c, name in names.items() if name and (name.convention is OWN or c not in taken)}
        self._free = [column for column in names if column not in taken]

    def having(self, role: str) -> list[str]:
        """The columns that are named for a role, with calmix's own name first."""
        if role in self.named:
            return self.named[role]
        if role == "correct":
            return [column] if (column := self.store.find(role)) else []
        found = [column for column, name in self._names.items() if name.role == role and self._has_target(name)]
        return sorted(found, key=lambda column: (self._names[column].convention is not OWN, column))

    def _has_target(self, name: Name) -> bool:
        """`I_BAD` is a prediction only beside `BAD` or `P_BAD1`."""
        if not name.target or name.role == "confidence" or self.store.find(name.target):
            return True
        return any(_mentions(column, name.target) for column, other in self._names.items() if other.of)

    def is_share(self, column: str) -> bool:
        values = self.store.sample.numbers(column)
        return bool(np.mean((values >= 0) & (values <= 1)) >= _MOSTLY)

    def is_fraction(self, column: str) -> bool:
        return self.is_share(column) and bool(np.any(self.store.sample.numbers(column) % 1 > 0))

    @cached_property
    def predictions(self) -> list[str]:
        """The columns of predicted classes."""
        found = self.having("prediction")
        return found if "prediction" in self.named else [column for column in found if not self.is_fraction(column)]

    @cached_property
    def _labels(self) -> list[str]:
        """Texts that are likely to be classes."""
        return self.expected.classes or self._levels([*self.having("label"), *self.predictions])

    def _levels(self, columns: list[str]) -> list[str]:
        return list(dict.fromkeys(level for column in columns for level in self.store.sample.text(column).levels))

    def forms(self) -> list[Form]:
        """Those for which the header speaks most strongly."""
        ranked = [*self._scores(), *self._pairs()]
        if min((rank for rank, _ in ranked), default=UNLIKELY) >= LIKELY:
            ranked += self._bare()
        if wanted := {Probabilities: SCORES, Gaussians: ("std",)}.get(self.expected.form):  # type: ignore[arg-type]
            ranked = [one for one in ranked if one[1].columns.keys() & wanted] or ranked
        best = min((rank for rank, _ in ranked), default=None)
        return sorted((form for rank, form in ranked if rank == best), key=lambda form: form.used)

    def _pairs(self) -> Iterator[tuple[int, Form]]:
        confidences, stds = self.first("confidence"), self.first("std")
        for confidence in confidences:
            for column in self.first("prediction"):
                convention = self._names[column].convention
                own = convention is OWN and self._names[confidence].convention is OWN
                yield (
                    TOP_LABEL if own else LIKELY,
                    Form({"prediction": [column], "confidence": [confidence]}, convention),
                )
            for column in self.having("correct"):
                yield ANSWERED, Form({"correct": [column], "confidence": [confidence]}, OWN)
        for std in stds:
            for column in (means := self.having("mean")) or self.first("prediction"):
                yield NORMAL if means else ANSWERED, Form({"mean": [column], "std": [std]}, OWN)

    def first(self, role: str) -> list[str]:
        """The column with calmix's own name for the role, or else all that have another."""
        found = self.having(role)
        return found[:1] if found and role not in self.named and self._names[found[0]].convention is OWN else found

    def _scores(self) -> Iterator[tuple[int, Form]]:
        families = defaultdict[tuple[Convention, str, str], list[str]](list)
        for column, name in self._names.items():
            if name.role in SCORES:
                families[name.convention, name.role, name.template if name.of else column].append(column)
        for (convention, role, _), columns in families.items():
            if convention is not OWN and role == "probs":
                columns = list(filter(self.is_share, columns)) or columns
            yield from self._family(Form({role: columns}, convention), alone=len(families) == 1)
        if not families and not self.having("std") and not self.having("confidence"):
            for column in filter(self.is_fraction, self.having("prediction")):  # y_pred is often a risk
                yield POSSIBLE, Form({"probs": [column]}, OWN)

    def _family(self, form: Form, alone: bool) -> Iterator[tuple[int, Form]]:
        [(role, columns)], own = form.columns.items(), form.convention is OWN
        if own and alone and len(columns) > 1:
            yield EVERY_CLASS, form
            return
        is_valid = own or role == "logits" or self.is_share(columns[0])
        if len(columns) == 1 and not self._names[columns[0]].of:
            is_list = self.store.sample.numbers(columns[0]).ndim > 1
            yield (EVERY_CLASS, form) if is_list else (self._lone_rank if is_valid else UNLIKELY, self._either(form))
            return
        named = among(self._labels, classes_in(columns, self._labels))
        if len(columns) == 1:
            yield UNLIKELY if not is_valid else ONE_CLASS if named else self._lone_rank, form
        elif role == "logits" or self._shortfall(columns) < _SHORTFALL:
            yield EVERY_CLASS if named or not self._labels else SEVERAL if own else POSSIBLE, form
        elif own or named > 1 or not is_valid:
            yield SEVERAL if own else UNLIKELY, form
        else:  # the risks of several models
            yield from ((self._lone_rank, form._replace(columns={role: [column]})) for column in columns)

    @property
    def _lone_rank(self) -> int:
        return LIKELY if self.having("label") else POSSIBLE

    def _either(self, form: Form) -> Form:
        """A name such as `y_prob` is used both for one class's risk and for the predicted class's probability."""
        if "probs" in form.columns and self.predictions and self.expected.form is not Probabilities:
            predicted, values = self.store.text(self.predictions[0]), self.store.numbers(form.scores[0])
            labels = self.expected.classes or self._levels(self.having("label")[:1])
            if self.expected.form is TopLabels or is_confidence(values, predicted, labels):
                return form._replace(columns={"prediction": self.predictions[:1], "confidence": form.scores})
        return form

    def _side_by_side(self, columns: list[str], store: Store) -> Array:
        return np.column_stack([store.numbers(column) for column in columns])

    def _shortfall(self, columns: list[str]) -> float:
        """How far a row's sum usually is from 1."""
        return float(np.abs(np.nansum(self._side_by_side(columns, self.store.sample), axis=1) - 1).mean())

    def _bare(self) -> Iterator[tuple[int, Form]]:
        """Columns whose names are another column's values, or end in them; and those that bring their sum to 1."""
        labels = self._labels or self._levels([one for one in self._free if not self.is_fraction(one)])
        endings, families = {label.casefold() for label in labels}, defaultdict[str, list[str]](list)
        for column in self._free:
            name = column.casefold()
            start = next((at for at in range(min(len(name), _LONGEST_STEM)) if name[at:] in endings), None)
            if start == 0 and self.is_share(column):
                families[""].append(column)
            elif start and column not in self._names and self.is_fraction(column):
                families[name[:start]].append(column)
        for stem, columns in families.items():
            left = 1 + PROBABILITY_TOLERANCE - self._side_by_side(columns, self.store.sample).sum(axis=1)
            rest = [one for one in self._free if one not in columns and one.casefold().startswith(stem)]
            rest = [one for one in rest if self._varies_below(one, left)]
            if rest and self._shortfall([*columns, *rest]) < min(_SHORTFALL, self._shortfall(columns)):
                columns += rest
            if (is_whole := self._shortfall(columns) < _SHORTFALL) or not stem:
                yield EVERY_CLASS if is_whole else POSSIBLE, Form({"probs": columns}, BARE)

    def _varies_below(self, column: str, most: Array) -> bool:
        values = self.store.sample.numbers(column)
        return values.shape == most.shape and bool(np.ptp(values) and ((values >= 0) & (values <= most)).all())

    def guesses(self) -> Iterator[Form]:
        """What a user might mean, where no name says."""
        free = [column for column in self._free if column not in self.having("label")]
        fractions = list(filter(self.is_fraction, free))
        if len(fractions) > 1 and self._shortfall(fractions) < _SHORTFALL:
            yield Form({"probs": fractions})
            return
        for column in fractions:
            yield Form({"probs": [column]})
            yield from (Form({"correct": [one], "confidence": [column]}) for one in self.having("correct"))
            for one in self.predictions or filter(None, [self.store.find("label")]):
                yield Form({"prediction": [one], "confidence": [column]})
        yield from (Form({"logits": [one]}) for one in free if re.search("(?i)score|margin|odds", one))

    def truths(self, form: Form) -> tuple[list[str], bool]:
        """The columns that could be the truth; and whether they are named as that, and not merely left over."""
        if not form.columns.keys() - {"correct", "confidence"}:
            return [], True
        if "label" in self.named:
            return self.named["label"], True
        answers = form.convention.prediction.split() if form.convention else []
        named = [one for one in self.having("label") if one not in form.used and one.lower() not in answers]
        named = [one for one in named if not self._names[one].target or self._is_target(self._names[one].target, form)]
        named += [one for one in self.others(form, named) if self._is_target(one, form) and self.fits(one, form)]
        if len(named) == 1 and named[0].lower() == "label":
            return named, True
        if likely := [column for column in named if self._is_like_labels(column, form)]:
            return [one for at, one in enumerate(likely) if not any(self.same(one, b) for b in likely[:at])], True
        left = [column for column in self.others(form, named) if self.fits(column, form)]
        return (named[:1], True) if named and not left else (left, False)

    def _is_target(self, name: str, form: Form) -> bool:
        return all(_mentions(column, name) for column in next(iter(form.columns.values())))

    def others(self, form: Form, besides: list[str]) -> list[str]:
        """The columns that are no part of the predictions."""
        used = {*form.used, *besides, *self.having("prediction"), *self.having("confidence")}
        return [column for column in self._free if column not in used]

    def _width(self, form: Form) -> int:
        if not form.scores:
            return max(2, len(self._levels(form.columns["prediction"])))
        values = self.store.sample.numbers(form.scores[0])
        return values.shape[1] if values.ndim > 1 else max(2, len(form.scores))

    def _is_like_labels(self, column: str, form: Form) -> bool:
        """Whether it has about as few values as there are classes, whatever it calls them."""
        if self.fits(column, form):
            return True
        codes = self.store.sample.text(column).codes
        counts = np.sort(np.bincount(codes[codes >= 0]))
        return "mean" not in form.columns and 0 < _MOSTLY * counts.sum() <= counts[-self._width(form) :].sum()

    def fits(self, column: str, form: Form) -> bool:
        """Whether it holds the predictions' classes, or a regression's numbers."""
        if "mean" in form.columns:
            return bool(np.isfinite(self.store.sample.numbers(column)).any())
        labels = self.store.sample.text(column)
        if not labels.levels or (form.scores and len(labels.levels) > 2 * self._width(form)):
            return False
        if not form.scores:
            classes, least = self._levels(form.columns["prediction"]), 0.5
            return self._share(labels, classes) > least or bool(no_and_yes(labels.levels) and no_and_yes(classes))
        classes = classes_in(form.scores, labels.levels)
        if len(form.scores) > 1:
            return self._share(labels, classes) >= _MOSTLY
        if len(labels.levels) <= 2 and (among(labels.levels, classes) or no_and_yes(labels.levels)):
            return True
        return self._share(labels, self._levels(self.predictions[:1]) or numbered(self._width(form))) >= _MOSTLY

    def _share(self, labels: Categorical, classes: list[str]) -> float:
        return float(np.mean(labels.among(classes)[labels.codes >= 0] >= 0))

    def same(self, first: str, second: str) -> bool:
        one, other = self.store.text(first), self.store.text(second)
        return np.array_equal(one.among(other.levels, -2), other.codes)

    def follows_from(self, column: str, form: Form) -> bool:
        """Whether the predictions give the column in every row, as they give the model's own answer."""
        if not form.scores:
            return "prediction" in form.columns and self.same(column, form.columns["prediction"][0])
        return all(self._follows(column, form, store) for store in dict.fromkeys((self.store.sample, self.store)))

    def _follows(self, column: str, form: Form, store: Store) -> bool:
        labels = store.text(column)
        values = store.numbers(form.scores[0]) if len(form.scores) == 1 else self._side_by_side(form.scores, store)
        if len(labels.levels) < 2 or len(values) != len(labels.codes) or values.ndim > 2:
            return False
        if values.ndim == 1 or values.shape[1] <= 2:
            lead = values if values.ndim == 1 else values[:, -1] - values[:, :-1].sum(axis=1)
            return high_class(lead, labels) is not None
        top = values.argmax(axis=1)
        top, codes = (
            one[(values == values.max(axis=1, keepdims=True)).sum(axis=1) == 1] for one in (top, labels.codes)
        )
        return len(np.unique(top * (len(labels.levels) + 1) + codes)) == len(np.unique(top))

    def is_plain(self, column: str, form: Form) -> bool:
        """Whether a column that fits can only be the truth.

        It holds the classes' own words; or the model predicts it, and all other columns only number the rows.
        """
        sample = self.store.sample
        labels = sample.text(column)
        if any(map(is_word, labels.levels)) and not no_and_yes(labels.levels):
            return True
        if not all(map(_ROW_NUMBER.search, self.others(form, [column]))):
            return False
        if len(labels.levels) == 1:
            return True
        if not form.scores:
            return are_related(labels.codes, sample.text(form.columns["prediction"][0]).codes)
        scores = self._side_by_side(form.scores, sample)
        top = scores.argmax(axis=1) if scores.shape[1] > 2 else scores[:, 0] > np.median(scores[:, 0])
        return are_related(labels.codes, top)


def _mentions(column: str, target: str) -> bool:
    return f"_{target.casefold()}" in column.casefold()

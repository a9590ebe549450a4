"""What the checks behind a verdict have in common: the tolerances, the tests' levels, and the form of a finding."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import plural, quote
from calmix._core.files import Json
from calmix._core.rows import Rows, kish
from calmix.metrics._estimates import Interval
from calmix.report._format import as_json

# An error is material beyond any of these: a gap in a rate, a factor on a count, and a bias in predicted stds.
GAP, FACTOR, BIAS = 0.05, 1.25, 0.2
BANDS = 5
MISCALIBRATED = "miscalibrated"
REVERSED = "reversed"  # the claim of a lack of skill, where the scores fall as the truth rises


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A fault that stands out from chance. It is material unless the rows show it to be within the tolerances."""

    kind: str
    subject: str = "the model"  # these three make its headline
    verb: str = "is"
    claim: str
    detail: str  # what follows the headline
    size: Interval
    material: bool
    severity: float  # the least that the fault is likely to be, in tolerances
    gap: float = 0.0  # its estimate, as a rate
    slight: bool = False  # whether it is shown to be too small for most uses
    status: str = MISCALIBRATED
    correctable: bool = True  # by a calibrator
    group: tuple[str, str] | None = None  # the column, and its value
    of_class: str | None = None  # the one that its headline names

    def headline(self, subject: str | None = None) -> str:
        clause = f"{subject or self.subject} {self.verb} {self.claim}."
        return f"In the group {group_title(self.group)}, {clause}" if self.group else clause[0].upper() + clause[1:]

    @property
    def sort_key(self) -> tuple[bool, float]:
        return bool(self.material), self.severity

    def of_group(self, group: tuple[str, str], share: float) -> "Finding":
        """A fault in a `share` of the rows is less grave than the same fault in all of them."""
        severity = self.severity * share**0.5
        return replace(self, kind="group", group=group, severity=severity, status=MISCALIBRATED, correctable=False)

    def to_dict(self) -> Json:
        return {
            "kind": self.kind,
            "text": f"{self.headline()} {self.detail}",
            "material": bool(self.material),
        } | as_json(self.size)


class OpenQuestion(NamedTuple):
    """A material error that the rows do not rule out."""

    kind: str
    text: str
    reach: float  # in tolerances

    @classmethod
    def of(cls, kind: str, text: str, reach: float, group: tuple[str, str] | None, rows: float) -> "OpenQuestion":
        if group is None:
            return cls(kind, text, reach)
        return cls("group", f"in the group {group_title(group)} ({plural(max(1, round(rows)), 'row')}), {text}", reach)


class Evidence(NamedTuple):
    findings: list[Finding]
    open_questions: list[OpenQuestion]


def is_slight(*gaps: float) -> bool:
    return bool(max(map(abs, gaps)) <= 0.02)


@dataclass(frozen=True)
class Significance:
    """Turns deviates into p-values. A few clusters show their own variance poorly, so far tails follow Student's t."""

    freedom: float | None

    @classmethod
    def of(cls, rows: Rows) -> "Significance":
        return cls(None if rows.cluster is None else kish(np.bincount(rows.cluster, rows.weight)) - 1)

    def deviate(self, z: Array) -> Array:
        from scipy.special import ndtri, stdtr, stdtrit

        if self.freedom is None:
            return z
        if self.freedom < 1:
            return np.zeros_like(z)
        widened = stdtrit(self.freedom, 0.975) / 1.96  # `variance_weights` has allowed for this much already
        return -np.sign(z) * ndtri(np.maximum(stdtr(self.freedom, -np.abs(z) * widened), 1e-300))

    def p_value(self, z: Array) -> Array:
        from scipy.special import ndtr

        return 2 * ndtr(-np.abs(self.deviate(z)))


def band_index(values: Array, ordered: Array, mass: Array) -> Array:
    """Each value's band, of about equal mass. `mass` belongs to the `ordered` values, and ties share a band."""
    through, index = np.cumsum(mass), np.zeros(len(values), np.uint8)
    for target in through[-1] * np.arange(1, BANDS) / BANDS:
        edge = ordered[np.searchsorted(through, target)]
        first, after = np.searchsorted(ordered, edge), np.searchsorted(ordered, edge, "right")
        mostly_below = through[first] - mass[first] + through[after - 1] < 2 * target
        index += values > edge if mostly_below else values >= edge
    return index.astype(np.intp)


def group_title(group: tuple[str, str]) -> str:
    column, value = group
    return (quote(value) if value else "with no value") + ("" if column == "group" else f" of {quote(column)}")


def percent(share: Any) -> str:
    """With the digits that a share near 0 or 1 needs."""
    nearer = min(share, 1 - share)
    return f"{share:.{1 if not 0 < nearer < 0.01 else min(5, int(-np.log10(nearer)))}%}"


def points(gap: Any) -> str:
    return percent(abs(gap)).removesuffix("%")


def interval_of(low: str, high: str) -> str:
    return f"(95% interval {low} to {high})"

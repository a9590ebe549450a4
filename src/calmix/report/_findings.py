"""What the checks behind a verdict have in common: the tolerances, the tests' levels, and the form of a finding."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import plural, quote
from calmix._folders import Json
from calmix._rows import Rows, kish
from calmix.metrics._estimates import Interval
from calmix.report._format import as_json

# An error is material beyond any of these: a gap in a rate, a factor on a count, and a bias in predicted stds.
GAP, FACTOR, BIAS = 0.05, 1.25, 0.2
BANDS = 5
MISCALIBRATED = "miscalibrated"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A fault that stands out from chance. It is material unless the rows show it to be within the tolerances."""

    kind: str
    headline: str
    detail: str  # what follows the headline
    size: Interval
    material: bool
    severity: float  # the least that the fault is likely to be, in tolerances
    gap: float = 0.0  # its estimate, as a rate
    slight: bool = False  # whether it is shown to be too small for most uses
    status: str = MISCALIBRATED
    correctable: bool = True  # by a calibrator
    group: tuple[str, str] | None = None  # the column, and its value

    @property
    def gravity(self) -> tuple[bool, float]:
        return bool(self.material), self.severity

    def of_group(self, group: tuple[str, str], share: float) -> "Finding":
        """A fault in a `share` of the rows is less grave than the same fault in all of them."""
        severity = self.severity * share**0.5
        return replace(self, kind="group", group=group, severity=severity, status=MISCALIBRATED, correctable=False)

    def to_dict(self) -> Json:
        return {"kind": self.kind, "text": f"{self.headline} {self.detail}", "material": bool(self.material)} | as_json(
            self.size
        )


class Doubt(NamedTuple):
    """A material error that the rows do not rule out."""

    kind: str
    text: str
    reach: float  # in tolerances

    @classmethod
    def of(cls, kind: str, text: str, reach: float, group: tuple[str, str] | None, rows: float) -> "Doubt":
        if group is None:
            return cls(kind, text, reach)
        return cls("group", f"in the group {group_title(group)} ({plural(max(1, round(rows)), 'row')}), {text}", reach)


class Evidence(NamedTuple):
    findings: list[Finding]
    doubts: list[Doubt]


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


def sentence(clause: str, group: tuple[str, str] | None = None) -> str:
    whole = clause if group is None else f"in the group {group_title(group)}, {clause}"
    return f"{whole[0].upper()}{whole[1:]}."


def group_title(group: tuple[str, str]) -> str:
    column, value = group
    return (quote(value) if value else "with no value") + f" of {quote(column)}" * (column != "group")


def percent(share: Any) -> str:
    """With the digits that a share near 0 or 1 needs."""
    nearer = min(share, 1 - share)
    return f"{share:.{1 if not 0 < nearer < 0.01 else min(5, int(-np.log10(nearer)))}%}"


def points(gap: Any) -> str:
    return percent(abs(gap)).removesuffix("%")


def interval_of(low: str, high: str) -> str:
    return f"(95% interval {low} to {high})"

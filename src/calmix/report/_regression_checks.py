"""A regression's faults: bias and coverage, over all rows, along the predictions, and in each group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calmix._core.arrays import Array
from calmix._core.files import Json, finite
from calmix._core.predictions import Events, Gaussians
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval, two_sided
from calmix.metrics._regression import ence_estimate, error_ratio
from calmix.report._findings import (
    BANDS,
    BIAS,
    GAP,
    MISCALIBRATED,
    Evidence,
    Finding,
    OpenQuestion,
    Significance,
    band_index,
    interval_of,
    is_slight,
    percent,
)
from calmix.report._format import as_json, figure

# How often each family of tests may accuse a calibrated model. Its tests share that equally, and all sum to 5%.
_COVERAGE, _BIAS, _FIFTHS, _ENCE, _GROUPS = 0.015, 0.01, 0.01, 0.005, 0.01
_FIFTH_NAMES = "bottom", "second", "middle", "fourth", "top"
_BIAS_FIRST = 1.5  # a bias spoils the coverage too, and is then its cause


@dataclass(frozen=True)
class Parts:
    """Bias and coverage in each part of the rows."""

    rows: Gaussians
    held: Events
    strictly_held: Events  # without the targets on an end: a count's interval cannot be narrowed by less than one
    spread: Array  # the errors' variance weights
    index: Array
    places: list[str]  # as they stand in a sentence
    groups: Sequence[tuple[str, str]] = ()

    @classmethod
    def whole(cls, rows: Gaussians) -> "Parts":
        claimed = np.full(len(rows), rows.level)
        held = Events(y=rows.inside(), probability=claimed, weight=rows.weight, cluster=rows.cluster)
        strictly = held if rows.low is None else replace(held, y=rows.inside(ends=False))
        return cls(rows, held, strictly, rows.variance_weights(rows.z), np.zeros(len(rows), np.intp), [""])

    def along(self, values: Array, name: str) -> "Parts":
        order = np.argsort(values)
        index = band_index(values, values[order], self.rows.weigh(np.ones(len(values)))[order])
        share, places = np.bincount(index, self.rows.weight, BANDS) / self.rows.total_weight, []
        for band, fifth in enumerate(_FIFTH_NAMES):
            inside = values[index == band] if share[band] else [0]
            span = " to ".join(dict.fromkeys(figure(end) for end in (np.min(inside), np.max(inside))))
            even = abs(share[band] - 1 / BANDS) < 0.05  # ties can make it otherwise
            places.append(f" in the {fifth} fifth of its {name} ({span})" if even else f" at {name} of {span}")
        return replace(self, index=index, places=places)

    def by_group(self, column: str) -> "Parts":
        assert self.rows.group is not None
        codes, levels = self.rows.group.columns[column]
        return replace(self, index=codes, places=[""] * len(levels), groups=[(column, level) for level in levels])

    @cached_property
    def coverage(self) -> Counts:
        return Counts.of(self.held, self.index, len(self.places))

    @cached_property
    def strict_coverage(self) -> Counts:
        same = self.strictly_held is self.held
        return self.coverage if same else Counts.of(self.strictly_held, self.index, len(self.places))

    @cached_property
    def filled(self) -> Array:
        return np.flatnonzero(self.coverage.rows)

    def _mean(self, values: Array) -> Array:
        return np.bincount(self.index, self.rows.weigh(values), len(self.places)) / self.coverage.rows.clip(1e-300)

    @cached_property
    def bias(self) -> Array:
        return -self._mean(self.rows.error)

    @cached_property
    def std(self) -> Array:
        return self._mean(self.rows.std).clip(1e-300)

    @cached_property
    def bias_error(self) -> Array:
        """From the errors that were seen, or from those that were predicted if they are larger."""
        unit = self.std[self.index]  # keeps the squares from overflowing
        each = (self.rows.error + self.bias[self.index]) / unit, self.rows.std / unit
        sums = (
            np.bincount(self.index, self.spread * np.square(one.clip(-1e100, 1e100)), len(self.places)) for one in each
        )
        return np.maximum(np.sqrt(np.maximum(*sums)) * self.std / self.coverage.rows.clip(1e-300), 1e-300)

    def bias_interval(self, part: int) -> Interval:
        value, half = float(self.bias[part]), two_sided(0.95) * float(self.bias_error[part])
        return Interval(value, value - half, value + half)

    def coverage_interval(self, part: int) -> Interval:
        cell = self.coverage[part]
        return Interval(float(cell.rate), *map(float, cell.bounds()))

    def bias_finding(self, part: int) -> Finding:
        bias, std = self.bias_interval(part), float(self.std[part])
        size, (low, high) = abs(bias.value), sorted(np.sign(bias.value) * np.array(bias[1:]))
        ends = f"{figure(low, size)} to {figure(high, size)}"
        return Finding(
            kind="bias",
            subject="the model's predictions",
            verb="run",
            claim=f"{'high' if bias.value > 0 else 'low'} by {figure(size)}{self.places[part]}",
            detail=f"The 95% interval of that bias is {ends}, beside a predicted std of {figure(std)} on average.",
            size=bias,
            material=high > BIAS * std,
            severity=_BIAS_FIRST * max(low, 0) / (BIAS * std),
            slight=high <= BIAS * std / 2,
            correctable=False,
        )

    def coverage_finding(self, part: int) -> Finding:
        held, group = self.coverage_interval(part), self._group(part)
        level, gap = self.rows.level, coverage_tolerance(self.rows)
        status, shape = ("overconfident", "narrow") if held.value < level else ("underconfident", "wide")
        overall, slight = not self.places[part] and not group, is_slight(self._furthest(part) * GAP / gap)
        ends = interval_of(*map(percent, held[1:]))
        detail = f"{intervals_title(self.rows)} hold {percent(held.value)} of the true values {ends}"
        if overall:
            subject = "the model"
            verb = "is"
            claim = f"{'slightly ' if slight else ''}{status}: its intervals are too {shape}"
            errors = f", and its errors are {figure(error_ratio(self.rows).value)} times what it predicts"
            detail = f"Its {detail}{errors if self.rows.low is None else ''}."
        else:
            subject, verb, claim = "the model's intervals", "are", f"too {shape}{self.places[part]}"
            detail = f"There its {detail}."
        return Finding(
            kind="coverage",
            subject=subject,
            verb=verb,
            claim=claim,
            detail=detail,
            size=Interval(level - held.value, level - held.high, level - held.low) if group else held,
            material=self._furthest(part) > gap,
            severity=abs(float(np.clip(level, held.low, held.high)) - level) / gap,
            gap=abs(held.value - level),
            slight=slight,
            status=status if overall else MISCALIBRATED,
            correctable=overall and not self.rows.implied,
        )

    def _furthest(self, part: int) -> float:
        """How far the coverage could be from the level."""
        low, high = self.coverage[part].bounds()[0], self.strict_coverage[part].bounds()[1]
        return float(max(self.rows.level - low, high - self.rows.level))

    def _group(self, part: int) -> tuple[str, str] | None:
        return self.groups[part] if self.groups else None

    def findings(self, levels: tuple[float, float], whole: "Parts | None" = None) -> Iterator[tuple[int, Finding]]:
        """`levels` are for the bias and the coverage. A part must differ from the `whole`, if that is given."""
        p_value = Significance.of(self.rows).p_value
        biased = (p_value(self.bias / self.bias_error) < levels[0]) & (not self.rows.implied)
        uncovered = p_value(np.minimum(self.coverage.z, 0) + np.maximum(self.strict_coverage.z, 0)) < levels[1]
        if whole is not None:
            critical = two_sided(1 - min(levels))
            biased &= np.sign(self.bias) * (self.bias / self.std - whole.bias / whole.std) > (
                critical * self.bias_error / self.std
            )
            further = np.sign(self.coverage.z) * (self.coverage.rate - whole.coverage.rate)
            uncovered &= further > critical * np.sqrt(self.coverage.variance)
        yield from ((part, self.bias_finding(part)) for part in self.filled[biased[self.filled]])
        yield from ((part, self.coverage_finding(part)) for part in self.filled[uncovered[self.filled]])

    def open_questions(self) -> Iterator[OpenQuestion]:
        for part in self.filled:
            bias, held = self.bias_interval(part), self.coverage_interval(part)
            group, furthest = self._group(part), max(-bias.low, bias.high)
            if (reach := furthest / (BIAS * self.std[part])) > 1 and not self.rows.implied:
                text = f"its predictions could be off by {figure(furthest)} on average{self.places[part]}"
                yield OpenQuestion.of("bias", text, reach, group, self.coverage.rows[part])
            if (reach := self._furthest(part) / coverage_tolerance(self.rows)) > 1:
                ends = f"{percent(held.low)} to {percent(held.high)}"
                text = f"its {intervals_title(self.rows)} could hold {ends}{self.places[part]}"
                yield OpenQuestion.of("coverage", text, reach, group, self.coverage.rows[part])


def intervals_title(rows: Gaussians) -> str:
    return f"{100 * rows.level:g}% intervals"


def coverage_tolerance(rows: Gaussians) -> float:
    """Above a level of 90% it shrinks with the misses that are allowed."""
    return min(GAP, round((1 - rows.level) / 2, 12))


def measure_intervals(rows: Gaussians) -> Json:
    """The coverage and the mean width of the intervals that were given: in all, and in each fifth of the means."""
    assert rows.low is not None
    width, whole = np.maximum(rows.high - rows.low, 0), Parts.whole(rows)

    def measure(parts: Parts, part: int) -> Json:
        own = parts.index == part
        span = {"rows": int(own.sum()), "from": float(rows.mean[own].min()), "to": float(rows.mean[own].max())}
        return span | {
            "coverage": as_json(parts.coverage_interval(part)),
            "width": finite(rows[own].average(width[own])),
        }

    fifths = whole.along(rows.mean, "predictions")
    return {"level": rows.level} | measure(whole, 0) | {"fifths": [measure(fifths, part) for part in fifths.filled]}


def check_regression(rows: Gaussians, bins: int) -> Evidence:
    whole = Parts.whole(rows)
    findings = [finding for _, finding in whole.findings((_BIAS, _COVERAGE))]
    open_questions = list(whole.open_questions())
    explained = whole if findings else None
    axes = [whole.along(rows.mean, "predictions"), whole.along(rows.std, "predicted stds")]
    for parts in (parts for parts in axes if len(parts.filled) > 1):
        found = [finding for _, finding in parts.findings((_FIFTHS / (4 * BANDS),) * 2, explained)]
        worst = {
            (one.kind, one.size.value > rows.level * (one.kind == "coverage")): one
            for one in sorted(found, key=lambda one: one.sort_key)
        }
        findings += worst.values()
        open_questions += parts.open_questions()
    if not (findings or rows.implied) and (ence := ence_estimate(rows, bins)).interval(1 - 2 * _ENCE).low > 0:
        findings.append(_uneven(ence.interval()))
    columns = [whole.by_group(column) for column in (rows.group.columns if rows.group else ())]
    columns = [parts for parts in columns if len(parts.filled) > 1]
    level = _GROUPS / max(1, 2 * sum(len(parts.filled) for parts in columns))
    for parts in columns:
        gravest = dict(sorted(parts.findings((level, level), explained), key=lambda pair: pair[1].sort_key))
        share = parts.coverage.rows / rows.total_weight
        findings += (one.of_group(parts.groups[at], share[at]) for at, one in gravest.items())
        open_questions += parts.open_questions()
    return Evidence(findings, open_questions)


def _uneven(ence: Interval) -> Finding:
    """Coverage can be right while the errors outside the intervals are far larger than a Gaussian's."""
    size = f"{percent(ence.value)} {interval_of(percent(ence.low), percent(ence.high))}"
    return Finding(
        kind="coverage",
        claim="calibrated on average only",
        detail=f"Its predicted std is too small for some rows and too large for others: level by level, by {size}.",
        size=ence,
        material=ence.high > BIAS,
        severity=ence.low / BIAS,
        correctable=False,
    )

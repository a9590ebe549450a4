"""A classifier's faults: in each class's count and curve, in its confidence, and in each group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import quote
from calmix._core.files import Json
from calmix._core.predictions import Probabilities, TopLabels
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval, two_sided
from calmix.metrics._risk import Ratio
from calmix.report._class_counts import CountTable, Rates, count_classes
from calmix.report._findings import GAP, Evidence, Finding, OpenQuestion, interval_of, is_slight, percent, points
from calmix.report._format import count, figure

# How often each family of tests may accuse a calibrated model. Its tests share that equally, and all sum to 4.75%.
_CONFIDENCE, _ECE, _RATES, _CURVES, _GROUPS = 0.015, 0.005, 0.01, 0.0075, 0.01
_TOP = -1
_CONFIDENCE_FIRST = 1.5  # a general overconfidence bends every class's curve, and is the better summary of them


def check_classes(rows: TopLabels, summary: Json, share: float = 1.0) -> Evidence:
    """One of several audits that make one verdict gets its `share` of the false alarms."""
    names, whole, tables = count_classes(rows)
    scored = isinstance(rows, Probabilities)
    checks = _Checks(whole, names, scored, binary=scored and len(rows.classes) == 2, share=share)
    ece = Interval(**summary["metrics"]["ece"])
    floor = summary["noise_floor"]  # among very many labels there is none: no p-value of its draws would be so low
    findings = checks.overall(ece, bool(floor) and floor["p_value"] < share * _ECE)
    open_questions = list(checks.open_questions())
    if ece.high > GAP:
        text = f"at a given level, its confidence could be off by {points(ece.high)} points on average"
        open_questions.append(OpenQuestion("level", text, ece.high / GAP))
    tables = {column: table for column, table in tables.items() if (table.totals.counts.rows[:, _TOP] > 0).sum() > 1}
    level = share * _GROUPS / max(1, 2 * sum(np.count_nonzero(table.totals.counts.rows) for table in tables.values()))
    rest = whole if findings else None
    for column, table in tables.items():
        assert rows.group is not None
        groups = replace(checks, table=table, groups=[(column, value) for value in rows.group.columns[column][1]])
        findings += groups.by_group(level, rest)
        open_questions += groups.open_questions()
    return Evidence(findings, open_questions)


@dataclass(frozen=True)
class _Checks:
    table: CountTable
    names: list[str]
    scored: bool  # whether a class has a probability in every row, or only where it is predicted
    binary: bool
    share: float
    groups: Sequence[tuple[str, str]] = ()

    def overall(self, ece: Interval, above_noise: bool) -> list[Finding]:
        table, classes = self.table, range(len(self.names))
        rates = {k: self.rate(0, k) for k in classes if table.rate_p_value[0, k] < self.share * _RATES / len(classes)}
        bent = table.curve_p_value[0] < self.share * _CURVES / max(1, len(classes) + (not self.binary))
        curves = {k: self.curve(0, k) for k in classes if bent[k]}
        for k in rates.keys() & curves.keys():
            if not self._crosses(k):  # the count has said it already
                material = curves.pop(k).material or rates[k].material
                rates[k] = replace(rates[k], material=material, slight=rates[k].slight and not material)
        confidence = self._overall_confidence(ece, above_noise, bent[_TOP] and not self.binary)
        if confidence and self.binary and rates and rates[0].gap >= 0.8 * confidence.gap:
            # The count is the cause, and a small lean of the top label is only how it shows.
            small = confidence.gap < GAP and rates[0].material >= confidence.material
            confidence = (
                None if small else replace(confidence, severity=min(confidence.severity, 0.99 * rates[0].severity))
            )
        elif confidence and not self.binary:
            curves = {k: one for k, one in curves.items() if one.sort_key > confidence.sort_key}
            if not self.scored:  # each class then has a share of the top label's own gap
                totals = table.totals.counts[0]
                further = _beyond(totals, totals[_TOP:] - totals) > two_sided(1 - _RATES / max(1, len(classes)))
                rates = {k: one for k, one in rates.items() if further[k]}
        return [*rates.values(), *curves.values(), *filter(None, [confidence])]

    def _overall_confidence(self, ece: Interval, above_noise: bool, bent: bool) -> Finding | None:
        signed, curve = self.confidence(0), self.curve(0, _TOP) if bent else None
        leans = self.table.rate_p_value[0, _TOP] < self.share * _CONFIDENCE
        one_way, uneven = signed.gap >= ece.value / 2, above_noise or bent
        size = f"{points(ece.value)} points {interval_of(points(ece.low), points(ece.high))}"
        material = (above_noise and ece.high > GAP) or bool(curve and curve.material)
        if (leans and not uneven) or (one_way and uneven):
            detail = f"{signed.detail} Level by level, its confidence is off by {size}."
            slight = signed.slight and not material and is_slight(ece.high)
            claim = f"slightly {signed.claim}" if slight else signed.claim
            return replace(signed, claim=claim, detail=detail, material=signed.material or material, slight=slight)
        if curve:
            return replace(curve, material=material, severity=max(curve.severity, ece.low / GAP))
        if not above_noise:
            return None
        return Finding(
            kind="confidence",
            claim="too sure at some levels of confidence, and too unsure at others",
            detail=f"Level by level, its confidence is too high or too low by {size}.",
            size=ece,
            material=material or (signed.material and leans),
            severity=ece.low / GAP,
            slight=is_slight(ece.high),
        )

    def by_group(self, level: float, whole: CountTable | None) -> Iterator[Finding]:
        """Each group's gravest fault. Where the `whole` has faults too, a group must be further off than the rest."""
        table, sizes = self.table, self.table.totals.counts.rows[:, _TOP]
        off, bent = table.rate_p_value < level, table.curve_p_value < level
        if whole is not None:
            rest, critical = whole.bands - table.bands, two_sided(1 - 10 * level)
            off &= _beyond(table.totals.counts, rest.merged()) > critical
            bent &= (_beyond(table.bands, rest) > two_sided(1 - 2 * level)).any(axis=-1)
            bent &= table.curve_gap[0] > whole.curve_gap[0]
        if self.binary:
            bent[:, _TOP] = False
        for g in np.flatnonzero((off | bent).any(axis=1)).tolist():
            found = [self.rate(g, k) for k in np.flatnonzero(off[g, :_TOP]).tolist()]
            if off[g, _TOP] and not (self.binary and found and found[0].gap >= 0.8 * self.confidence(g).gap):
                found.append(self.confidence(g))
            curves = [self.curve(g, k) for k in np.flatnonzero(bent[g]).tolist()]
            if not any(one.material for one in found):
                found += curves
            worst = max(found, key=lambda one: one.sort_key)
            yield worst.of_group(self.groups[g], sizes[g] / sizes.sum())

    def rate(self, g: int, k: int) -> Finding:
        cell, group, name = Rates(self.table.totals.counts[g, k]), self._group(g), quote(self.names[k])
        counts, gap, ratio = cell.counts, _gap(cell), Ratio(cell.counts).interval()
        subject = f"the risk of {name}" if self.scored else f"how often it is right to predict {name}"
        claim = f"{subject}: {count(counts.expected)} were expected and {count(counts.observed)} seen"
        detail = f"{self._rates(cell)}."
        if counts.expected:
            claim += f" (O:E {figure(ratio.value)})"
            detail += " The O:E could be {} to {}.".format(*(figure(end, ratio.value) for end in ratio[1:]))
        if counts.forecast > 0.5:
            rest = counts.rows - counts.expected, counts.rows - counts.observed
            detail += " Of the opposite, {} were expected and {} seen.".format(*map(count, rest))
        return Finding(
            kind="class_rate",
            verb="overestimates" if gap.value > 0 else "underestimates",
            claim=claim,
            of_class=self.names[k],
            detail=f"It {detail}",
            size=gap if group else ratio,
            material=bool(cell.reach > 1),
            severity=float(cell.least),
            gap=abs(gap.value),
            slight=is_slight(*gap),
        )

    def confidence(self, g: int) -> Finding:
        cell = Rates(self.table.totals.counts[g, _TOP])
        gap, counts = _gap(cell), cell.counts
        status = "overconfident" if gap.value > 0 else "underconfident"
        return Finding(
            kind="confidence",
            claim=f"{status}, by {points(gap.value)} points",
            detail=(
                f"On average it is {percent(counts.forecast)} sure, and it is right {percent(counts.rate)} of the time "
                f"{interval_of(*map(percent, cell.bounds))}. It expected {count(counts.rows - counts.expected)} "
                f"mistakes, and made {count(counts.rows - counts.observed)}."
            ),
            size=gap,
            material=bool(cell.reach > 1),
            severity=_CONFIDENCE_FIRST * abs(float(np.clip(0, gap.low, gap.high))) / GAP,
            gap=abs(gap.value),
            slight=is_slight(*gap),
            status=status,
        )

    def curve(self, g: int, k: int) -> Finding:
        """It cites the band that is furthest off, among those that are clearly so; and one that errs the other way."""
        table, bands = self.table, Rates(self.table.bands[g, k])
        z, filled = bands.counts.z, np.flatnonzero(bands.counts.rows)
        worst = np.where(np.abs(z) >= min(3, np.abs(z).max()), bands.least + 1e-9 * np.abs(z), -1).argmax()
        cell, top = Rates(bands.counts[worst]), k in (_TOP, len(self.names))
        gap, opposite = _gap(cell), (z * np.sign(z[worst])).argmin()
        where = "lowest" if worst == filled[0] else "highest" if worst == filled[-1] else "middling"
        what = "confidences" if top else f"{'risks of' if self.scored else 'confidences in'} {quote(self.names[k])}"
        way, other_way = ("high", "low") if gap.value > 0 else ("low", "high")
        detail = f"There it {self._rates(cell, top)}."
        if z[opposite] * np.sign(z[worst]) < -2:
            detail += f" Elsewhere they are too {other_way}: it {self._rates(Rates(bands.counts[opposite]), top)}."
        unit = max(table.curve_tolerance[g, k], 1 / table.totals.counts.rows[g, k])
        return Finding(
            kind="confidence" if top else "class_curve",
            subject=f"the model's {where} {what}",
            verb="are",
            claim=f"too {way}, by {points(gap.value)} points",
            of_class=None if top else self.names[k],
            detail=detail,
            size=gap,
            material=bool(table.curve_reach[g, k] > 1 or cell.least > 1),
            severity=float(table.curve_gap[0][g, k] / unit),
            slight=is_slight(*gap),
        )

    def open_questions(self) -> Iterator[OpenQuestion]:
        """The widest of each kind."""
        table = self.table
        for kind, columns in (("class_rate", slice(0, _TOP)), ("confidence", slice(_TOP, None))):
            if (reach := table.totals.reach[:, columns]).size and reach.max() > 1:
                g, k = divmod(int(reach.argmax()), reach.shape[1])
                cell = Rates(table.totals.counts[:, columns][g, k])
                what = "it could be right" if kind == "confidence" else f"{quote(self.names[k])} could occur"
                text = "{} {} to {} of the time".format(what, *map(percent, cell.bounds))
                text += f", where it says {percent(cell.counts.forecast)}"
                yield self._open_question(kind, text, g, reach.max())
                if self.binary:  # the class's count says it more plainly than the top label's
                    break
        if (reach := table.curve_reach[:, : _TOP if self.binary else None]).max() > 1:
            g, k = divmod(int(reach.argmax()), reach.shape[1])
            what = "confidence" if k == len(self.names) else f"probability for {quote(self.names[k])}"
            text = f"at a given level, its {what} could be off by {points(table.curve_gap[1][g, k])} points on average"
            yield self._open_question("level", text, g, reach.max())

    def _open_question(self, kind: str, text: str, g: int, reach: float) -> OpenQuestion:
        return OpenQuestion.of(kind, text, reach, self._group(g), self.table.totals.counts.rows[g, _TOP])

    def _crosses(self, k: int) -> bool:
        """Whether a band clearly errs the other way than the class's count."""
        return bool((self.table.bands.z[0, k] * np.sign(self.table.totals.counts.z[0, k]) < -2).any())

    def _group(self, g: int) -> tuple[str, str] | None:
        return self.groups[g] if self.groups else None

    def _rates(self, cell: Rates, top: bool = False) -> str:
        came_true = "the class occurs" if self.scored and not top else "is right"
        return (
            f"says {percent(cell.counts.forecast)} on average, and {came_true} {percent(cell.counts.rate)} of the time "
            f"{interval_of(*map(percent, cell.bounds))}"
        )


def _gap(cell: Rates) -> Interval:
    """The forecast less the rate."""
    return Interval(*(float(cell.counts.forecast - rate) for rate in (cell.counts.rate, *cell.bounds[::-1])))


def _beyond(own: Counts, rest: Counts) -> Array:
    """By how many standard errors a cell's odds are further from its forecast than the other rows' are from theirs."""

    def shift(counts: Counts) -> tuple[Array, Array]:
        seen, said = ((rate * counts.size + 0.5) / (counts.size + 1) for rate in (counts.rate, counts.forecast))
        return np.log(seen / (1 - seen) * (1 - said) / said), 1 / ((counts.size + 1) * seen * (1 - seen))

    (ours, variance), (theirs, more) = shift(own), shift(rest)
    return np.sign(ours) * (ours - theirs) / np.sqrt(variance + more)

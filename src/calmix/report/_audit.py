"""`calmix.audit`, for arrays and for a file of predictions, and the report that it gives."""

from dataclasses import replace

import numpy as np

from calmix._core.arguments import takes
from calmix._core.errors import CalmixError, collect_warnings, quote, suppress_warnings
from calmix._core.files import Json, file_digests
from calmix._core.options import AuditFileOptions, AuditOptions
from calmix._core.predictions import MultiLabel, Predictions, Probabilities
from calmix._io.predictions.arrays import ANSWERS, from_arrays, roles_of
from calmix._io.predictions.read import read_baseline, read_file
from calmix._io.predictions.reading import Reading
from calmix.metrics._table import METRICS
from calmix.report._baseline import about_baseline
from calmix.report._format import figure
from calmix.report._labels import summarise_labels
from calmix.report._result import Result
from calmix.report._sections import Sections
from calmix.report._summary import Audit, Audited, summarise
from calmix.report._tolerances import parse_tolerances
from calmix.report._verdict import CLEAR, further_findings, lower_first


class Report(Result):
    """The result of `calmix.audit`, and a run's `report`. Print it for the verdict; a notebook shows the whole page."""

    def __init__(self, summary: Json, audited: Audited | dict[str, Audited], sections: Sections) -> None:
        self._summary, self._audited, self._sections = summary, audited, sections

    @property
    def metrics(self) -> Json:
        """Each metric's `value`, `low` and `high`, by name; None where the predictions do not define it."""
        return self.to_dict()["metrics"]

    def __repr__(self) -> str:
        further = [finding["text"] for finding in further_findings(self._summary["verdict"])]
        compared = [self._summary["baseline"]["text"]] if "baseline" in self._summary else []
        return "\n".join([super().__repr__(), *further, *compared])

    def _render(self) -> str:
        from calmix.report._page import render, render_labels  # matplotlib takes a second to import

        if isinstance(self._audited, dict):
            return render_labels(self._summary, self._audited, self._sections)
        return render(self._audited, self._sections)


def make_report(audit: Audit) -> Report:
    return Report(*_summarise(audit), audit.sections)


def report_on_calibration(audit: Audit) -> Report:
    """It says what was wrong with the model, and then what is left, lest that be taken for the model's own verdict."""
    assert audit.uncalibrated is not None
    summary, audited = _summarise(audit)
    with suppress_warnings():
        before = _summarise(Audit(audit.uncalibrated, Sections(), tolerances=audit.tolerances))[0]["verdict"]
    summary["uncalibrated_verdict"], after = before, summary["verdict"]
    if before["status"] not in CLEAR:
        was, left = (lower_first(one["headline"]) for one in (before, after))
        after["headline"] = f"Before calibration: {was} After it: {left}"
    if key := next(filter(summary.get("uncalibrated", {}).get, ("nll", "gaussian_nll", "ece")), None):
        first, last = (figure(summary[stage][key]["value"]) for stage in ("uncalibrated", "metrics"))
        after["text"] = f"Calibration takes the {METRICS[key].title} from {first} to {last}. {after['text']}"
    return Report(summary, audited, audit.sections)


def _summarise(audit: Audit) -> tuple[Json, Audited | dict[str, Audited]]:
    if isinstance(audit.predictions, MultiLabel):
        return summarise_labels(audit)
    audited = summarise(audit)
    return audited.summary, audited


@takes(AuditOptions)
def audit(options: AuditOptions) -> Report:
    """Judge a model's confidence on rows that it did not train on.

    >>> audit([1] * 100 + [0] * 900, [0.3] * 1000).verdict["findings"][0]["kind"]
    'class_rate'
    """
    with collect_warnings() as notes:
        rows, other = from_arrays(options), None if options.baseline is None else _baseline(options)
        sections = Sections(notes=notes, description={"Read": Reading.of(options).describe(rows)})
        return make_report(
            Audit(rows, sections, None, other, None, options.thresholds, options.bins, options.tolerances)
        )


def _baseline(options: AuditOptions) -> Predictions:
    roles, given = roles_of(options), options.baseline
    if len(roles) == 1 or (roles == ANSWERS and np.ndim(given) == 1):
        roles, given = roles[-1:], [given]
    if not isinstance(given, tuple | list) or len(given) != len(roles):
        raise CalmixError(f"baseline must be a pair of arrays, like the predictions: ({', '.join(roles)}).")
    with about_baseline():
        own = replace(
            options, groups=None, features=None, low=None, high=None, level=None, follow_up=None, horizon=None
        )
        return from_arrays(replace(own, **dict(zip(roles, given, strict=True))))


def audit_file(options: AuditFileOptions) -> Report:
    parse_tolerances(options.tolerances)  # before a long file is read
    with collect_warnings() as notes:
        (rows, reading), other, title = read_file(options), None, f"Audit of {quote(options.predictions.name)}"
        description = {"Read": reading.describe(rows)}
        rows = replace(rows, logits=None) if isinstance(rows, Probabilities) else rows  # lets go of their memory
        if path := options.baseline:
            other, its_reading = read_baseline(path, options, rows, reading)
            description["Baseline"] = its_reading.describe(other)
        sections = Sections(title=title, notes=notes, description=description, baseline=path.name if path else "")
        sections = replace(sections, unsearched=reading.unsearched, digests=file_digests(options.predictions, path))
        return make_report(
            Audit(rows, sections, None, other, None, options.threshold, options.bins, options.tolerances)
        )

"""The commands for any model's predictions: `audit`, `calibrate` and `monitor`.

Each imports what it runs only when it is called, so that `--help` stays quick.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from calmix._api.options import AuditFileOptions, CalibrateFileOptions, MonitorFileOptions
from calmix._utils.errors import CalmixError
from calmix._utils.files import REPORT_FILE, to_json
from calmix._utils.messages import quote_path
from calmix._utils.notes import warn
from calmix._utils.progress import print_description, printable
from calmix._utils.text import path_argument, shell_command
from calmix.cli._terminal import command, say

if TYPE_CHECKING:
    from calmix.report._context import ReportContext
    from calmix.report._document import AuditDocument


@command(AuditFileOptions)
def audit(options: AuditFileOptions, json: bool) -> None:
    """Check whether any model's predictions are calibrated.

    Reads a file of labels and predictions, and prints a verdict and metrics with 95% confidence
    intervals. With --out, it also writes a report with plots.
    """
    from calmix._api.audit import audit_file
    from calmix._utils.run_folder import check_replaceable_report
    from calmix.cli._summary import say_audit
    from calmix.report._audit import audit_document
    from calmix.report._result import write_result

    if options.max_ece is not None and not 0 <= options.max_ece <= 1:
        raise CalmixError(
            f"--max-ece must be a fraction from 0 to 1, not {options.max_ece:g}. Write 5% as 0.05."
        )
    if options.out is not None:
        check_replaceable_report(options.out)
    report = audit_file(options, with_details=json or options.out is not None)
    document = audit_document(report)
    if options.max_ece is not None and document.result.ece_lower_limit is None:
        raise CalmixError(
            "--max-ece is for classification, and these are a regression's predictions."
        )
    if options.out is not None:
        write_result(report, options.out)
    if json:
        print(to_json(report.to_dict()), end="")
    else:
        say_audit(report)
        _say_sources(document.context, options.out)
    _apply_gates(document, options)


def _apply_gates(document: "AuditDocument", options: AuditFileOptions) -> None:
    """Exit with 1 if the audit fails any of the gates that were asked for."""
    from calmix._audit.findings import Status
    from calmix.report._baseline import describe_difference

    verdict = document.result.verdict
    material = [finding.text for finding in document.verdict.findings if finding.is_material]
    failures = []
    if options.fail_if_miscalibrated and material:
        failures.append(f"the model has a material calibration error. {material[0]}")
    is_cleared = verdict.status is Status.CALIBRATED and not verdict.is_too_good
    if options.fail_unless_calibrated and not is_cleared:
        failures.append(f"the model is not shown to be calibrated. {document.verdict.headline}")
    baseline = document.result.baseline
    if options.fail_if_worse and baseline and baseline.deciding.is_clearly_worse:
        difference = describe_difference(baseline.verdict_metrics[0], baseline.deciding)
        failures.append(f"the model is clearly worse than the baseline. {difference}")
    ece = document.result.ece_lower_limit
    max_ece = options.max_ece
    if max_ece is not None and ece is not None:
        if ece > max_ece:
            failures.append(f"the ECE is at least {ece:.4g}, which is above --max-ece {max_ece:g}.")
        elif material and not failures:
            warn(
                f"--max-ece {max_ece:g} passes this model, but it has a material calibration "
                f"error. {material[0]} To fail on such an error, pass --fail-if-miscalibrated."
            )
    _fail_on(failures)


@command(MonitorFileOptions)
def monitor(options: MonitorFileOptions, json: bool) -> None:
    """Detect when a deployed model becomes miscalibrated.

    Reads a log of predictions, in which labels may arrive late. It raises an alarm if the model is
    miscalibrated, and estimates since when.
    """
    from calmix._api.monitor import monitor_file
    from calmix._audit.findings import Status
    from calmix._utils.run_folder import check_replaceable_report
    from calmix.cli._summary import say_monitoring
    from calmix.report._monitor import monitor_document
    from calmix.report._result import write_result

    out = options.out
    if out is not None:
        if options.log.is_dir() and out.resolve().is_relative_to(options.log.resolve()):
            raise CalmixError(
                f"--out {quote_path(out)} lies in the log's folder, which may hold only Parquet "
                "files."
            )
        check_replaceable_report(out)
    monitoring = monitor_file(options)
    document = monitor_document(monitoring)
    if out is not None:
        write_result(monitoring, out)
    if json:
        print(to_json(monitoring.to_dict()), end="")
    else:
        say_monitoring(monitoring)
        _say_sources(document.context, out)
    if options.fail_if_miscalibrated and document.result.alarm:
        _fail_on([f"there is an alarm. {document.alarm_text}"])
    if options.fail_unless_calibrated and document.result.status is not Status.CALIBRATED:
        _fail_on([f"the model is not shown to be calibrated. {document.verdict.headline}"])


@command(CalibrateFileOptions)
def calibrate(options: CalibrateFileOptions, json: bool) -> None:
    """Fit a calibrator that corrects any model's predictions.

    The report checks the calibrator by cross-validation. Apply it to new predictions with `calmix
    predict`.
    """
    from calmix._api.calibrate import calibrate_file
    from calmix.cli._summary import say_audit
    from calmix.report._audit import audit_document

    report = calibrate_file(options).report
    if json:
        print(to_json(report.to_dict()), end="")
        return
    out = Path(options.out or "")
    print_description(audit_document(report).context.full_description)
    say("")
    say_audit(report)
    say("", f"Saved the calibrator in {out}. Open {out / REPORT_FILE} for the report.")
    words = ["calmix", "predict", path_argument(out), "NEW_PREDICTIONS", "--out", "calibrated.csv"]
    say(f"Apply it with: {shell_command(words)}")


def _say_sources(context: "ReportContext", out: Path | None) -> None:
    """Print what was read as what, and where the page is."""
    say("")
    print_description(context.full_description)
    if out is None:
        say("", "Add --out DIR for a report with plots.")
    else:
        say("", f"Open {out / REPORT_FILE} for the report.")


def _fail_on(failures: list[str]) -> None:
    for failure in failures:
        print(f"Failed: {printable(failure)}", file=sys.stderr)
    if failures:
        raise Exit(1)

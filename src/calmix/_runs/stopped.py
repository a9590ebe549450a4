"""Rescue the finished results of a `compare` or a `tune` that cannot be continued.

Both commands train many models into one folder, and a later call adds to them. That call must fail
if the data have changed, or if this calmix version reads them differently from the one that began
the work. So that the models already trained are not wasted, the command summarises them and raises
the error from `cannot_continue`, which points to a report on them.
"""

from pathlib import Path

from calmix._utils.errors import CalmixError
from calmix._utils.files import REPORT_FILE
from calmix._utils.messages import quote_path
from calmix.report import Comparison, Tuning
from calmix.report._comparison import result_of
from calmix.report._comparison_verdict import comparison_verdict
from calmix.report._result import write_result
from calmix.report._tuning import report_of, tuning_verdict

# The results go in this subfolder, so that they never replace the report of a complete call.
FINISHED = "finished"
# The callers give the data this name in that report, because their real name is not saved.
EARLIER_DATA = "the data of the first call"


class CannotContinue(CalmixError):
    """An error that stops unfinished work. `finished` holds the results that the work has."""

    finished: Comparison | Tuning


def cannot_continue(
    reason: CalmixError, finished: Comparison | Tuning, folder: Path
) -> CannotContinue:
    """Write a report on the finished results, and return the error for the caller to raise.

    Args:
        reason: Why the work cannot continue. The new message starts with it.
        finished: The results of the models that earlier calls trained.
        folder: The folder of the comparison or the tuning.
    """
    write_result(finished, folder / FINISHED)
    if isinstance(finished, Comparison):
        verdict = comparison_verdict(result_of(finished))
    else:
        verdict = tuning_verdict(report_of(finished).result)
    page = quote_path(folder / FINISHED / REPORT_FILE)
    error = CannotContinue(
        f"{reason} The finished results are kept, and {page} shows them: {verdict.headline}"
    )
    error.finished = finished
    return error

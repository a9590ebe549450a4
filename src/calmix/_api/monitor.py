"""`calmix.monitor`, for arrays and for a file of predictions.

Both forms read a *log*: a deployed model's predictions, with their times and the labels that have
arrived so far. `monitor_log` tests it for miscalibration over time. The `Monitoring` that is
returned joins that result with a `ReportContext`: the columns that were read, the warnings on the
way (`notes`), and the options.
"""

import math
import numbers

from calmix._api.misplaced_arguments import misplaced_arguments
from calmix._api.options import MonitorFileOptions, MonitorOptions
from calmix._audit.monitor.monitor import monitor_log
from calmix._audit.tolerances import parse_tolerances
from calmix._io.options import PERIODS, ReadOptions
from calmix._utils.arguments import expand_options
from calmix._utils.errors import CalmixError
from calmix._utils.files import file_digests
from calmix._utils.messages import option, quote
from calmix._utils.notes import collect_warnings
from calmix._utils.validation import check_choice
from calmix.report import Monitoring
from calmix.report._context import ReportContext
from calmix.report._options import describe_options
from calmix.report._reading import describe_reading


# Callers pass the fields of MonitorOptions as arguments.
@expand_options(MonitorOptions, refused=misplaced_arguments("monitor"))
def monitor(options: MonitorOptions) -> Monitoring:
    """Detect whether a deployed model has become miscalibrated, and since when.

    The chance of a false alarm is at most 5% over a log's whole life. In this example,
    the alarm estimates that the miscalibration began at time 10.

    >>> labels = [0, 1] * 500 + [1] * 1000
    >>> monitor(labels, [0.5] * 2000, time=[row // 100 for row in range(2000)]).alarm["since"]
    10
    """
    # The reader imports pyarrow, which is slow, and which an audit may not need.
    from calmix._io.predictions.log import read_log_arrays

    _check_options(options)
    with collect_warnings() as notes:
        read_options = ReadOptions(date_order=options.date_order)
        log, reading = read_log_arrays(options, options.time, read_options, options.label_delay)
    context = ReportContext(
        title="Calibration over time",
        reading=describe_reading(reading),
        notes=notes,
        options=describe_options(options),
    )
    return Monitoring(monitor_log(log, options.period, options.tolerances), context)


def monitor_file(options: MonitorFileOptions) -> Monitoring:
    """Monitor a log that is a file, or a folder of Parquet files."""
    from calmix._io.predictions.log import read_log_file

    _check_options(options)
    with collect_warnings() as notes:
        log, reading = read_log_file(
            options.log,
            options,
            time=options.time,
            level=options.level,
            label_delay=options.label_delay,
        )
    context = ReportContext(
        title=f"{quote(options.log.name)} over time",
        reading=describe_reading(reading),
        notes=notes,
        options=describe_options(options),
        unsearched=reading.unused_features,  # the columns that could have been groups
        digests=file_digests(options.log),
    )
    return Monitoring(monitor_log(log, options.period, options.tolerances), context)


def _check_options(options: MonitorOptions | MonitorFileOptions) -> None:
    """Raise an error for a bad option before a long log is read."""
    check_choice("period", options.period, PERIODS)
    parse_tolerances(options.tolerances)
    delay = options.label_delay
    is_number = isinstance(delay, numbers.Real) and not isinstance(delay, bool)
    if delay is not None and not (is_number and 0 <= delay < math.inf):
        raise CalmixError(
            f"{option('label_delay')} must be a number of at least 0, not {quote(delay)}. Give it "
            "in days or, if the times are plain numbers, in their unit."
        )

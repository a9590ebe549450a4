"""Open the database in which `calmix.tune` keeps its Optuna study (its hyperparameter search).

By default it is a SQLite file in the output folder. The option `storage` may give the URL of
another, such as a PostgreSQL server. Several worker processes may share either kind.

A worker can be killed in the middle of a trial. So each one sends the database a heartbeat, and a
trial whose heartbeat has stopped is queued again for any worker to run.
"""

import contextlib
import sqlite3
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from sqlalchemy import exc, make_url

from calmix._utils.errors import CalmixError
from calmix._utils.messages import option

DATABASE_FILE = "study.sqlite"

# The counts and times below are rules of thumb.
# Workers that start together race to create the tables, so opening is tried this often.
_OPEN_ATTEMPTS = 5
# The pause after the first failed attempt. Each later pause is longer by this much.
_OPEN_PAUSE_SECONDS = 0.1
# How long a worker waits for another's lock on a SQLite file.
_LOCK_TIMEOUT_SECONDS = 60
# How often a worker tells the database that its trial is still running.
_HEARTBEAT_SECONDS = 2
# A trial whose worker has been silent for this long counts as failed.
_GRACE_SECONDS = 15
# How many times such a trial is queued again.
_MAX_RETRIES = 3


def check_storage(storage: str | None) -> None:
    """Check a database's URL. No error repeats it, since it may hold a password."""
    if storage is None:
        return
    try:
        dialect = make_url(storage).get_dialect()
        dialect.import_dbapi()  # This imports the database's driver, and does not connect.
    except (exc.ArgumentError, ValueError):
        raise CalmixError(
            f"{option('storage')} takes a database's URL, such as sqlite:///study.db or "
            "postgresql://HOST/NAME."
        ) from None
    except ImportError as error:
        raise CalmixError(
            f"{option('storage')} needs that database's driver, {error.name}. Install it with pip."
        ) from None


@contextlib.contextmanager
def open_database(storage: str | None, folder: Path) -> Iterator[RDBStorage]:
    """Open the database at the URL `storage` or, if that is None, the SQLite file in `folder`.

    Any failure of the database inside the `with` block is raised as a `CalmixError`.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        try:
            database = _connect(storage, folder)
            try:
                yield database
            finally:
                database.engine.dispose()
        except (exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            # SQLAlchemy keeps the driver's own error, which has the shorter message, in `orig`.
            cause = getattr(error, "orig", None) or error
            reason = str(cause).splitlines()[0].rstrip(".")
            raise CalmixError(
                f"Cannot use the study's database: {reason}. Check it, and repeat the call."
            ) from None


def _connect(storage: str | None, folder: Path) -> RDBStorage:
    """Connect to the database, with heartbeats by which a killed worker's trial is retried."""
    engine_options: dict[str, object] = {}
    if storage is None:
        # The folder's path need not be valid in a URL. So this URL only selects SQLite, and the
        # function `creator` opens the actual file.
        storage = f"sqlite:///{DATABASE_FILE}"
        engine_options["creator"] = partial(
            sqlite3.connect, folder / DATABASE_FILE, _LOCK_TIMEOUT_SECONDS, check_same_thread=False
        )
    elif make_url(storage).get_backend_name() == "sqlite":
        engine_options["connect_args"] = {"timeout": _LOCK_TIMEOUT_SECONDS}
    retry = optuna.storages.RetryHeartbeatStaleTrialCallback(max_retry=_MAX_RETRIES)
    connect = partial(
        RDBStorage,
        storage,
        engine_options,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        grace_period=_GRACE_SECONDS,
        heartbeat_stale_trial_callback=retry,
    )
    for attempt in range(1, _OPEN_ATTEMPTS):
        with contextlib.suppress(exc.DBAPIError):
            return connect()
        time.sleep(_OPEN_PAUSE_SECONDS * attempt)
    return connect()  # The last attempt's error is raised.

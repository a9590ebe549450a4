"""An Optuna study that several workers share."""

import contextlib
import hashlib
import json
import sqlite3
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from sqlalchemy import exc, make_url

from calmix._errors import CalmixError
from calmix._training.fit import Fit, Watch
from calmix.report._measures import Json

DATABASE = "study.sqlite"
_ATTEMPTS, _LOCK_SECONDS = 5, 60
_LOOKS, _FIRST_LOOK, _UNPRUNED_TRIALS = 8, 3, 4
_PERCENTILE = 75  # pruning at the median leaves most of a landscape blank


@contextlib.contextmanager
def shared_study(storage: str | None, folder: Path, plan: Json) -> Iterator[optuna.Study]:
    """The study is named for the plan, so workers join it only if their data and options are the same."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    name = "calmix-" + hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]
    pruner = optuna.pruners.PercentilePruner(_PERCENTILE, _UNPRUNED_TRIALS, _FIRST_LOOK)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        try:
            opened = _opened(storage, folder)
            yield optuna.create_study(storage=opened, study_name=name, pruner=pruner, load_if_exists=True)
            opened.engine.dispose()
        except (exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            reason = str(getattr(error, "orig", None) or error).splitlines()[0].rstrip(".")
            raise CalmixError(f"Cannot use the study's database: {reason}. Check it, and repeat the command.") from None


def check_storage(storage: str | None) -> None:
    """The URL is never repeated, since it may hold a password."""
    try:
        if storage is not None:
            make_url(storage).get_dialect().import_dbapi()
    except (exc.ArgumentError, ValueError):
        raise CalmixError(
            "--storage takes a database's URL, such as sqlite:///study.db or postgresql://HOST/NAME."
        ) from None
    except ImportError as error:
        raise CalmixError(f"--storage needs that database's driver, {error.name}. Install it with pip.") from None


def _opened(storage: str | None, folder: Path) -> optuna.storages.RDBStorage:
    engine: dict[str, Any] = {}
    if storage is None:  # a folder's name need not be valid in a URL
        storage = f"sqlite:///{DATABASE}"
        engine["creator"] = partial(sqlite3.connect, folder / DATABASE, _LOCK_SECONDS)
    elif make_url(storage).get_backend_name() == "sqlite":
        engine["connect_args"] = {"timeout": _LOCK_SECONDS}
    for attempt in range(1, _ATTEMPTS):  # workers that start together race to create the tables
        with contextlib.suppress(exc.DBAPIError):
            return optuna.storages.RDBStorage(storage, engine)
        time.sleep(0.1 * attempt)
    return optuna.storages.RDBStorage(storage, engine)


@dataclass
class Pruning(Watch):
    """Tells the study the best loss so far, a few times for each network, and stops a trial that trails."""

    trial: optuna.Trial
    fits: dict[int, Fit] = field(default_factory=dict)

    def epoch(self, fit: Fit, planned: int) -> None:
        self.fits[id(fit)] = fit
        look = len(fit.raw) * _LOOKS // planned
        if look > (len(fit.raw) - 1) * _LOOKS // planned:
            self.trial.report(min(one.score for one in self.fits.values()), (len(self.fits) - 1) * _LOOKS + look)
            if look < _LOOKS and self.trial.should_prune():
                raise optuna.TrialPruned

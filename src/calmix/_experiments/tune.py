"""Searching a method's settings, on validation rows alone."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from calmix._errors import CalmixError, check_count, collect_warnings, quote, suppress_warnings, warn
from calmix._experiments.plans import Folder, plan_of
from calmix._experiments.spans import Span, flattened, spans
from calmix._experiments.studies import Pruning, check_storage, shared_study
from calmix._training.fit import Watch
from calmix._training.methods import AUTO
from calmix._training.setup import Setup
from calmix._training.steps import Progress
from calmix._training.trainer import Trainer
from calmix.mixing import Method, NoMixup
from calmix.report._measures import MEASURES, Json, finite
from calmix.report._scored import COMPARED
from calmix.report._tuning import SCORE, Tuning, spelled

MAX_TRIALS = 10_000
_RANDOM_TRIALS = 8
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


@dataclass(frozen=True, kw_only=True)
class Tuner:
    setup: Setup
    out: Path
    method: str
    settings: Sequence[str]  # that stay as given
    trials: int  # for this worker to add
    seed: int
    storage: str | None
    understood: Callable[[Mapping[str, str]], None]
    progress: Progress

    def run(self) -> Tuning:
        check_count("--trials", self.trials, 0, MAX_TRIALS)
        check_storage(self.storage)
        self.setup.check_outside(self.out)
        folder = Folder(self.out, "tuning")
        folder.saved()
        with collect_warnings() as notes:
            trainer = self.setup.trainer(self.seed)
        rows, start = trainer.rows, self._start(trainer)
        tuned = spans(start, self.settings)
        plan = {"--seed": self.seed} | plan_of(self.setup, rows, trainer.epochs, rows.digests()[0])
        plan |= {"method": start, "tuned settings": list(tuned)}
        folder.check_same(folder.saved(), plan)
        folder.begin(plan)
        with shared_study(self.storage, self.out, plan) as study:
            ranges = (f"{key} from {span.low:g} to {span.high:g}" for key, span in tuned.items())
            facts = rows.facts | {"Tuning": f"{self.method}: {', '.join(ranges)}", "Study": study.study_name}
            self.understood(facts)
            if "unmixed" not in study.user_attrs:
                study.set_user_attr("unmixed", self._validated(trainer, NoMixup(), Watch()))
            for _ in range(self.trials):
                self._try(study, trainer, tuned, flattened(start))
            about = {"task": rows.target.task, "method": start, "study": study.study_name, "notes": notes}
            about["spans"], written = {key: span._asdict() for key, span in tuned.items()}, None
            # Another worker may finish while this one draws, and its page must not be replaced by an older one.
            while (trials := [_described(trial) for trial in study.trials]) != written:
                tuning = Tuning(about | self._found(trials, study.user_attrs["unmixed"]), rows.source, facts)
                folder.conclude(tuning)
                written = trials
        return tuning

    def _start(self, trainer: Trainer) -> Json:
        """The method with its defaults, once it is known to take every value that will be tried."""
        method = None if self.method == AUTO else trainer.method(self.method, self.settings)
        if method is None or not (tuned := spans(method.to_dict(), self.settings)):
            raise CalmixError(
                f"--method {quote(self.method)} has no setting left to tune. Name one such as sk, and keep at least "
                "one of its settings out of --set."
            )
        for end in (0, 1):
            trainer.method(self.method, [*self.settings, *spelled({key: span[end] for key, span in tuned.items()})])
        return method.to_dict()

    def _try(self, study: optuna.Study, trainer: Trainer, tuned: Mapping[str, Span], defaults: Json) -> None:
        trial = study.ask()
        # A seed for each trial keeps two workers from drawing the same settings.
        seed = int(np.random.SeedSequence([self.seed, trial.number]).generate_state(1)[0])
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        fixed = {key: defaults[key] for key in tuned if trial.number == 0}
        study.sampler = optuna.samplers.PartialFixedSampler(fixed, sampler)
        try:
            drawn = {key: trial.suggest_float(key, low, high, log=log) for key, (low, high, log) in tuned.items()}
            method = trainer.method(self.method, [*self.settings, *spelled(_rounded(drawn))])
            measured = self._validated(trainer, method, Pruning(trial))
            trial.set_user_attr("validation", measured)
            study.tell(trial, measured[SCORE])
        except optuna.TrialPruned:
            study.tell(trial, state=TrialState.PRUNED)
        except BaseException as error:
            trial.set_user_attr("error", str(error) or type(error).__name__)
            study.tell(trial, state=TrialState.FAIL)
            if not isinstance(error, Exception):
                raise
            warn(f"A trial failed: {error}")

    def _validated(self, trainer: Trainer, method: Method | None, watch: Watch) -> Json:
        with suppress_warnings():
            fitted = trainer.fit(method, self.progress, watch)
        assert fitted is not None
        rows = fitted.held_out.rows()
        estimates = {key: MEASURES[key].estimate(rows, 15) for key in COMPARED[fitted.held_out.task]}
        values = {key: finite(estimate.value) for key, estimate in estimates.items() if estimate}
        return {"rows": len(rows), SCORE: fitted.score} | values

    def _found(self, trials: Sequence[Json], unmixed: Json) -> Json:
        if not (done := [trial for trial in trials if trial["state"] == "complete"]):
            errors = "".join([f" One said: {trial['error']}" for trial in trials if trial["error"]][:1])
            raise CalmixError(f"The study has no finished trial.{errors or ' Ask for some with --trials.'}")
        best = min(done, key=lambda trial: trial["metrics"][SCORE])
        words = ["calmix", "train", *self.setup.arguments(), "--method", self.method]
        words += [word for setting in (*self.settings, *spelled(best["settings"])) for word in ("--set", setting)]
        command = shlex.join([*words, "--seed", str(self.seed), "--out", str(self.out / "best")])
        return {"rows": unmixed["rows"], "unmixed": _metrics(unmixed), "trials": trials, "command": command}


def _rounded(settings: Mapping[str, float]) -> dict[str, float]:
    """To the digits that the printed command has, so that it trains the very model that was scored."""
    return {key: float(f"{value:.3g}") for key, value in settings.items()}


def _metrics(measured: Json) -> Json:
    return {key: value for key, value in measured.items() if key != "rows"}


def _described(trial: FrozenTrial) -> Json:
    complete = trial.state == TrialState.COMPLETE
    return {
        "number": trial.number,
        "state": _STATES.get(trial.state, "unfinished"),
        "settings": _rounded(trial.params),
        "metrics": _metrics(trial.user_attrs["validation"]) if complete else None,
        "error": trial.user_attrs.get("error"),
    }

"""Methods × seeds on the same splits, model and epochs. Every finished run is kept, so a second call continues."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from calmix._errors import CalmixError, check_count, collect_warnings, quote, warn
from calmix._experiments.entrants import Entrant, entrants, folder_name
from calmix._experiments.meter import Meter
from calmix._experiments.plans import Folder, plan_of
from calmix._folders import PathLike, is_run, write_file
from calmix._training.methods import AUTO, title
from calmix._training.rows import Columns
from calmix._training.setup import Setup
from calmix._training.splits import BLOCKS
from calmix._training.steps import Progress
from calmix._training.trainer import Trainer
from calmix.mixing import Method
from calmix.report._comparison import Comparison
from calmix.report._measures import Json
from calmix.report._scored import Scored

MAX_SEEDS = 1000
_SCORES = "scores.safetensors"  # written last, so a run that has it is finished


def compare(
    data: Any,
    target: str | None = None,
    *,
    out: PathLike,
    methods: str | Sequence[str | Method] | Mapping[str, str | Method] = ("none", "mixup", "sk"),
    seeds: int = 3,
    epochs: int | None = None,
    test: Any = None,
    task: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    split_by: str | None = None,
    time: str | None = None,
    calibrator: str = "auto",
    model: str | None = None,
    size: int | None = None,
    augment: str | None = None,
) -> Comparison:
    """Train each method with the seeds 0 to `seeds` − 1, and pair it with no mixing. Writes `out`/report.html.

    `data` is a data frame, or the path of anything that `calmix train` takes. `methods` are names or
    `calmix.mixing.Method`s, or a dict of them by label. The other arguments are `calmix train`'s options.
    """
    drop, categorical = ([names] if isinstance(names, str) else names for names in (drop, categorical))
    columns = Columns(target, task, drop, categorical, None, split_by, time)
    network: dict[str, Any] = {"model": model, "size": size, "augment": augment}
    setup = Setup(data=data, columns=columns, test=test, epochs=epochs, calibrator=calibrator, **network)
    return Contest(setup, Path(out), entrants(methods, ()), seeds).run()


@dataclass
class Contest:
    setup: Setup
    out: Path
    entrants: Mapping[str, Entrant]
    seeds: int
    understood: Callable[[Mapping[str, str]], None] = lambda _: None
    progress: Progress = lambda *_: None
    failed: list[Json] = field(default_factory=list)

    def run(self) -> Comparison:
        check_count("--seeds", self.seeds, 1, MAX_SEEDS)
        folder = Folder(self.out, "comparison")
        self.setup.check_outside(self.out)
        saved = folder.saved()
        with collect_warnings() as notes:
            trainer = self.setup.trainer(0)
            trainer, rows = replace(trainer, epochs=trainer.planned_epochs), trainer.rows
            methods = {label: entrant.built(trainer) for label, entrant in self.entrants.items()}
            described = {label: method.to_dict() if method else {"name": AUTO} for label, method in methods.items()}
            plan = plan_of(self.setup, rows, trainer.epochs, rows.digests())
            folder.check_same(saved, plan)
            self._check_grown(folder, saved, described)
            folder.begin(plan | {"methods": described, "seeds": self.seeds})
            titles = "; ".join(_titled(label, method) for label, method in methods.items())
            facts = rows.facts | {"Methods": titles, "Epochs": f"{trainer.epochs} for each, keeping the best"}
            self.understood(facts)
            runs = self._all(trainer, list(notes))
        if not any(runs.values()):
            raise CalmixError(f"Every run failed. The first said: {self.failed[0]['error']}")
        about = {"task": rows.target.task, "seeds": self.seeds, "epochs": trainer.epochs, "methods": described}
        about |= {"baseline": next(iter(self.entrants)), "failed": self.failed, "notes": notes}
        comparison = Comparison(about, runs, rows.source, facts)
        folder.conclude(comparison)
        return comparison

    def _check_grown(self, folder: Folder, saved: Json | None, described: Json) -> None:
        """Methods and seeds may be added, but nothing that the folder holds may be lost or redefined."""
        for label, method in (saved or {}).get("methods", {}).items():
            if described.get(label) != method:
                raise folder.refusal(f"{'other settings for' if label in described else 'the method'} {quote(label)}")
        if saved and saved.get("seeds", 0) > self.seeds:
            raise folder.refusal(f"{saved['seeds']} seeds")

    def _all(self, trainer: Trainer, notes: Sequence[str]) -> dict[str, dict[int, Scored]]:
        """The methods take turns, so that a slow spell of the machine falls on all of them."""
        runs: dict[str, dict[int, Scored]] = {label: {} for label in self.entrants}
        for seed in range(self.seeds):
            for label in self.entrants:
                path = self.out / "runs" / f"{folder_name(label)}-{seed}"
                try:
                    if (scored := _finished(path)) is None:
                        if trainer.seed != seed:
                            trainer = replace(trainer, rows=self.setup.rows(seed), seed=seed)
                        scored = self._one(trainer, label, path, notes)
                    runs[label][seed] = scored
                except Exception as error:  # such as a method that does not fit the data, or a full GPU
                    reason = str(error) if isinstance(error, CalmixError) else f"{type(error).__name__}: {error}"
                    self.failed.append({"method": label, "seed": seed, "error": reason})
                    warn(f"Left out seed {seed} of {quote(label)}, which failed: {reason}")
        return runs

    def _one(self, trainer: Trainer, label: str, path: Path, notes: Sequence[str]) -> Scored:
        def progress(name: str, done: float, planned: int) -> None:
            self.progress(f"{name}, seed {trainer.seed}", done, planned)

        start = time.perf_counter()
        with collect_warnings() as own:
            fitted = trainer.fit(self.entrants[label].built(trainer), progress, Meter(), path, resume=True)
            assert fitted is not None
            run, fits = trainer.test(fitted, [*notes, *own]), fitted.story.fits
        run.save(path, overwrite=True)
        seconds = time.perf_counter() - start
        scored = Scored.of(run.report, trainer.rows.test_blocks, BLOCKS).costing(
            seconds=seconds,
            training_seconds=sum(fit.seconds for fit in fits),
            forward_passes=max(fit.passes for fit in fits),
            peak_memory_mb=max(fit.peak_bytes for fit in fits) / 2**20,
        )
        write_file(path / _SCORES, safetensors.numpy.save(scored.tensors))
        return scored


def _finished(path: Path) -> Scored | None:
    """A run whose scores are missing or damaged is trained again."""
    try:
        return Scored(safetensors.numpy.load((path / _SCORES).read_bytes())) if is_run(path) else None
    except (OSError, safetensors.SafetensorError):
        return None


def _titled(label: str, method: Method | None) -> str:
    name = title(method) if method else AUTO
    return name if name.partition(" ")[0] == label else f"{label} = {name}"

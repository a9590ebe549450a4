"""`calmix predict`: a file's rows pass through in blocks, so that memory does not grow with them."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calmix._arrays import Array, cores
from calmix._errors import CalmixError, option, plural, quote, quote_path, suppress_warnings, warn
from calmix._folders import RUN_FILES, Json, is_among
from calmix._pipeline.columns import DecisionOptions
from calmix._pipeline.encoder import Input
from calmix._pipeline.predictor import Answered, Predictor, answer, reading_options
from calmix._tables.options import from_arguments
from calmix._tables.table import Table
from calmix._tables.write import check_table_name, write_table
from calmix._workflows.load import load
from calmix.report._decisions import merge_reviews, review

T = TypeVar("T")
_MOST_THREADS = 4
_SAMPLE_ROWS = 8192  # the fewest from which a long file's drift is judged
_MEANS = {"abstain": "answered", "conformal": "size", "decision": "acted"}


def predict_file(run: Path, data: Path, out: Path, options: Mapping[str, Any]) -> Json:
    """Write the predictions, and return a summary of them."""
    check_table_name(out)
    from_arguments(DecisionOptions, options)
    parts = data.rglob("*.parquet") if data.is_dir() and out.exists() else ()
    _check_not_among(out, chain([data], parts, (run / name for name in RUN_FILES)))
    predictor = load(run, accelerator=options["accelerator"])
    blocks = predictor.encoder.read_blocks(data, *reading_options(predictor, options))
    head, total = list(islice(blocks, 2)), _Summary()
    _check_not_among(out, (Path(one) for one in predictor.encoder.sources(head[0]) if isinstance(one, str | Path)))
    if len(head) == 1:
        write_table(out, [total.add(answer(predictor, head[0], options))])
    else:
        write_table(out, _stream(predictor, chain((head.pop(0) for _ in range(2)), blocks), options, total))
    return total.summary | {"device": predictor.encoder.device or str(predictor.scorer.device)}


def _check_not_among(out: Path, inputs: Any) -> None:
    if is_among(out, inputs):
        raise CalmixError(f"{option('out')} {quote_path(out)} would overwrite the input or the run. Choose another.")


def _stream(
    predictor: Predictor, blocks: Iterator[Input], options: Mapping[str, Any], total: "_Summary"
) -> Iterator[dict[str, Array]]:
    sample, marks, warned, times = _Sample(), dict[str, str](), dict[str, str](), Counter[str]()
    predictor = replace(predictor, scorer=predictor.scorer.in_float32())

    def work(given: Input) -> tuple[Table, Answered, list[str]]:
        assert given.table is not None
        with suppress_warnings() as notes:
            return given.table, answer(predictor, given._replace(whole=False), options), notes

    for table, answered, notes in map(work, blocks) if predictor.encoder.device else _in_threads(work, blocks):
        _check_marks(table, marks, predictor.encoder.number_names)
        for note in notes:
            warned.setdefault(kind := _kind_of(note), note)
            times[kind] += 1
        sample.add(table)
        yield total.add(answered)
    for kind, note in warned.items():
        warn(note + f" Later rows have the like, in {plural(times[kind] - 1, 'more block')}." * (times[kind] > 1))
    with suppress_warnings() as notes:
        if (drift := predictor.encoder.drift(sample.table())) is not None:
            total.summary["drift"] = drift
    for note in notes:
        warn(f"{note} This is from a random sample of them.")


def _in_threads(work: Callable[[Input], T], blocks: Iterator[Input]) -> Iterator[T]:
    """In order, and reading only a little ahead. BLAS's own threads would leave all else to one core."""
    workers, pending = min(cores(), _MOST_THREADS), deque[Future[T]]()
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        for given in blocks:
            pending.append(pool.submit(copy_context().run, work, given))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (job.result() for job in pending)


def _kind_of(note: str) -> str:
    """A warning's last words, and the column that it starts with."""
    return "".join(re.findall(r"^Column '.*?' ", note)) + note[-25:]


def _check_marks(table: Table, marks: dict[str, str], names: list[str]) -> None:
    """Each block settles its own decimal mark, and all must agree."""
    for name in map(table.resolve, names):
        if (mark := table.decimal_mark(name)) and marks.setdefault(name, mark) != mark:
            raise CalmixError(
                f"Column {quote(name)} changes its decimal mark after {table.place(0)}. Correct it, or name the mark "
                f"with {option('decimal')}."
            )


@dataclass
class _Summary:
    summary: Json = field(default_factory=dict)

    def add(self, answered: Answered) -> dict[str, Array]:
        rows, old = answered.predictions, self.summary
        seen = old.get("rows", 0)
        rows = replace(rows, row=np.arange(seen, seen + len(rows))) if seen else rows
        new = {"task": rows.task, "rows": seen + len(rows), "review": review(rows)} | answered.decided
        if rows.outlier is not None:
            new["outliers"] = float(rows.outlier.mean())
        if rows.drift is not None:
            new["drift"] = rows.drift
        if seen:
            new["review"] = merge_reviews(old["review"], new["review"])
            places = [
                (old, new, "outliers"),
                *((old.get(key, {}), new.get(key, {}), name) for key, name in _MEANS.items()),
            ]
            for before, now, name in places:
                if now.get(name) is not None:
                    now[name] = (
                        None
                        if before[name] is None
                        else float(np.average([before[name], now[name]], weights=[seen, len(rows)]))
                    )
        self.summary = new
        return answered.columns


@dataclass
class _Sample:
    """Rows are thinned by half whenever they outgrow the limit, so each has the same chance to stay."""

    parts: list[Table] = field(default_factory=list)
    share: float = 1.0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, table: Table) -> None:
        self.parts.append(self._thin(table, self.share))
        while sum(map(len, self.parts)) > 2 * _SAMPLE_ROWS:
            self.parts, self.share = [self._thin(self.table(), 0.5)], self.share / 2

    def table(self) -> Table:
        first = self.parts[0]
        columns = {
            name: pa.chunked_array([chunk for part in self.parts for chunk in part.columns[name].chunks], cells.type)
            for name, cells in first.columns.items()
        }
        return replace(first, columns=columns, positions=np.concatenate([part.positions for part in self.parts]))

    def _thin(self, table: Table, chance: float) -> Table:
        return table[np.flatnonzero(self.rng.random(len(table)) < chance)]

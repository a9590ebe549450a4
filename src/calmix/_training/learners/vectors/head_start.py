"""Growing the boosted trees on a spare core while the networks train.

A small network gains little from a second thread, so a core would be idle until the trees' turn.
The trees' stages do not depend on the networks, and can be fitted in advance. Only the decision to
stop does, and `trees.py` still makes it afterwards, stage by stage. Stages beyond that point are
discarded, so the result does not depend on how far the background thread got.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import numpy as np
import torch

from calmix._models.tasks.objectives import Link
from calmix._training.learners.steps import isolate
from calmix._training.learners.vectors.boosting import Booster
from calmix._training.learners.vectors.search import EnsembleSearch
from calmix._training.learners.vectors.trees import new_booster

# A network with more multiplications in a step keeps all the threads. Below this, a second thread
# sped up the networks of the benchmark tables by a third at most.
_MAX_WORK_PER_STEP = 2**26


@contextmanager
def head_start_for_trees(search: EnsembleSearch) -> Iterator[None]:
    """Boost in the background during the block, if trees will follow and a thread is free.

    The trees are left in `search.started_booster`.
    """
    learner = search.learner
    threads = torch.get_num_threads()
    work_per_step = max(learner.work_per_step(recipe) for recipe in learner.recipes)
    has_spare_thread = threads > 1 and work_per_step < _MAX_WORK_PER_STEP
    if not (has_spare_thread and learner.trains_trees(search.method)):
        yield
        return

    objective = next(learner.task.objectives(learner.data.train))
    booster = new_booster(search, objective)
    network_threads = max(1, threads - booster.threads_per_model)
    stop = Event()
    with ThreadPoolExecutor(1) as executor, isolate(learner.device, network_threads):
        growing = executor.submit(_grow_while_improving, search, booster, objective.link, stop)
        try:
            yield
        finally:
            stop.set()
    growing.result()  # This raises any error of the background thread.
    search.started_booster = booster


def _grow_while_improving(
    search: EnsembleSearch, booster: Booster, link: Link, stop: Event
) -> None:
    """Fit stages until `stop` is set, or until one fails to lower the held-out loss."""
    previous_nll = np.inf
    for leaf_sums in booster.grow_ahead(stop):
        nll = search.nll_of(link(leaf_sums))
        if nll >= previous_nll:
            return
        previous_nll = nll

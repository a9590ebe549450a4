"""Which MLPs are trained as candidates for the ensemble.

`VectorLearner` calls `train_networks`, which does two things:

1. It trains one network for each of the learner's recipes (an architecture with its
   hyperparameters). They use mixup or a variant only if the user named one.
2. If those networks underfit a table with little noise, it also trains a larger one.
"""

from calmix._training.learners.task_settings import settings_for
from calmix._training.learners.vectors.candidates import NetworkCandidate
from calmix._training.learners.vectors.loop import NetworkTrainer
from calmix._training.learners.vectors.recipes import larger_recipe
from calmix._training.learners.vectors.search import EnsembleSearch
from calmix.mixing import NoMixup

# A network is abandoned if its held-out loss trails an earlier one's by more than this fraction.
_MAX_LAG = 0.2

# The larger network is for these numbers of rows. With fewer it gains little, and with more it
# takes too long.
_LARGER_NETWORK_ROWS = range(5000, 100_000)
# It is tried if the best network still improved after this fraction of its epochs...
_UNDERFIT_MIN_EPOCH_FRACTION = 0.9
# ...and removed more than this fraction of a constant prediction's loss, so that noise is low.
_UNDERFIT_MIN_EXPLAINED_FRACTION = 0.8


def train_networks(search: EnsembleSearch) -> None:
    """Train the networks, and add them to `search`, which collects the candidates of all kinds."""
    learner = search.learner
    trainer = NetworkTrainer(learner, search.held_out, search.callback)
    method = search.method or NoMixup()  # `search.method` is None unless the user named one.
    delay = settings_for(learner.task).plain_mlp_delay

    networks: list[NetworkCandidate] = []
    for index, recipe in enumerate(learner.recipes):
        network = NetworkCandidate(method, recipe=recipe, seed=(search.seed, index))
        trainer.fit(network, rivals=networks, min_lead=-_MAX_LAG, delay=delay)
        networks.append(network)

    if _needs_larger_network(search, trainer, networks):
        plain_recipe = learner.recipes[1]  # the MLP that gets numeric features as they are
        seed = (search.seed, len(networks))
        network = NetworkCandidate(method, recipe=larger_recipe(plain_recipe), seed=seed)
        trainer.fit(network)
        networks.append(network)
    search.add(networks)


def _needs_larger_network(
    search: EnsembleSearch, trainer: NetworkTrainer, networks: list[NetworkCandidate]
) -> bool:
    """Return whether the networks underfit, and the user has left every choice to calmix."""
    learner = search.learner
    user_made_a_choice = learner.model != "auto" or search.method or learner.epochs
    n_rows = len(learner.data.train)
    if user_made_a_choice or n_rows not in _LARGER_NETWORK_ROWS:
        return False
    best = min(networks, key=lambda network: network.best_nll)
    if best.best_epoch < _UNDERFIT_MIN_EPOCH_FRACTION * best.recipe.epochs:
        return False
    return trainer.early_stopping.explained_fraction(best) > _UNDERFIT_MIN_EXPLAINED_FRACTION

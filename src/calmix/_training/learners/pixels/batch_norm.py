"""Recomputing a trained image network's BatchNorm statistics on clean images.

BatchNorm's running means and variances were learned from augmented and mixed images, but the model
will see clean ones. So `PixelLearner` recomputes them after training, and keeps the new statistics
if they lower the validation loss.
"""

import math

import numpy as np
import torch

from calmix._models.networks.batches import evaluation_batches
from calmix._models.networks.images import has_batch_norm, saved_weights
from calmix._training.learners.history import History
from calmix._training.learners.pixels.loop import PixelLoop
from calmix._training.summary import (
    BatchNormRefresh,
)
from calmix._utils.files import Tensors

# The statistics are recomputed on this many training images.
_CLEAN_IMAGES = 2048


@torch.no_grad()
def final_weights(loop: PixelLoop, history: History) -> tuple[Tensors, BatchNormRefresh | None]:
    """Return the best epoch's weights, with refreshed BatchNorm statistics if those are better.

    The second result holds the validation loss with the old and with the new statistics, for the
    report. It is None if the network has no BatchNorm.
    """
    with torch.random.fork_rng(devices=[]):  # Initialising a network draws random numbers.
        network = loop.new_network().eval()
    state = {name: torch.tensor(array) for name, array in history.best_parameters.items()}
    network.load_state_dict(state)
    as_trained = saved_weights(network)
    if not has_batch_norm(network):
        return as_trained, None

    fabric = loop.processes.fabric  # Lightning Fabric, which holds the device and the precision
    train = loop.learner.data.train
    validation = loop.monitored_images
    clean_batches = evaluation_batches(train.features[:_CLEAN_IMAGES], fabric.device)
    with fabric.autocast(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(loop.seed)  # for any dropout
        torch.optim.swa_utils.update_bn(clean_batches, network)
        batch_outputs = [network(x) for x in evaluation_batches(validation.features, fabric.device)]
    outputs = torch.cat(batch_outputs).cpu().double().numpy()

    # Both losses are negative log-likelihoods (NLL) after temperature or variance scaling.
    refreshed_nll = math.inf
    if np.isfinite(outputs).all():
        refreshed_nll = loop.learner.losses(outputs, validation).scaled
    refresh = BatchNormRefresh(refreshed=refreshed_nll, as_trained=history.best_nll)
    weights = saved_weights(network) if refresh.helped else as_trained
    return weights, refresh

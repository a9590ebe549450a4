"""A piecewise-linear encoding of numeric features, as the first layer of an MLP.

An MLP is slow to learn a prediction that changes abruptly at a threshold, which a tree does with
one split. So each numeric feature is cut into bins at its quantiles, and the network gets one more
input for each bin. That input is 0 below the bin, 1 above it, and rises linearly in between
(Gorishniy et al. 2022, arXiv 2203.05556).

For example, with the bin edges 0, 10, 20 and 30, the value 15 is encoded as (1, 0.5, 0).
"""

import torch
from torch import Tensor, nn

# Narrower bins are widened to this, which bounds their slope.
_MIN_BIN_WIDTH = 1e-4


class PiecewiseLinear(nn.Module):
    """A layer that appends the encoding to its input, and then subtracts each output's mean.

    A bin's value is clamp(slope · x + offset, 0, 1). Nothing is learned by gradient: `fit` fills
    the buffers, whose names are keys in saved runs.

    Args:
        n_features: The width of the input.
        n_numeric: How many of those features are encoded.
        n_bins: The number of bins for each encoded feature.
    """

    columns: Tensor  # the indices of the encoded features
    slope: Tensor  # (n_bins, n_numeric)
    offset: Tensor  # (n_bins, n_numeric)
    centre: Tensor  # the mean of each output

    def __init__(self, n_features: int, n_numeric: int, n_bins: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(n_numeric, dtype=torch.int64))
        self.register_buffer("slope", torch.zeros(n_bins, n_numeric))
        self.register_buffer("offset", torch.zeros(n_bins, n_numeric))
        self.register_buffer("centre", torch.zeros(n_features + n_bins * n_numeric))

    def fit(self, x: Tensor, columns: Tensor) -> None:
        """Place the bins of these `columns`, and find the means, from a sample `x` of the rows."""
        self.columns.copy_(columns)
        for index, values in enumerate(x[:, columns].T):
            edges = _bin_edges(values, n_bins=len(self.slope))
            slope = 1 / edges.diff().clamp_min(_MIN_BIN_WIDTH)
            # If a feature has fewer bins than allowed, the rest keep a slope and an offset of 0.
            n_used_bins = len(slope)
            self.slope[:n_used_bins, index] = slope
            self.offset[:n_used_bins, index] = -edges[:-1] * slope
        # `centre` is still 0 here, so the forward pass gives the uncentred outputs.
        self.centre.copy_(self(x).mean(dim=0))

    def forward(self, x: Tensor) -> Tensor:
        numeric = x.index_select(-1, self.columns).unsqueeze(-2)  # (..., 1, n_numeric)
        bins = torch.addcmul(self.offset, numeric, self.slope).clamp_(0, 1)
        return torch.cat([x, bins.flatten(-2)], dim=-1).sub_(self.centre)


def _bin_edges(values: Tensor, n_bins: int) -> Tensor:
    """Return a feature's lowest value and its quantiles. Ties give fewer than `n_bins` bins."""
    lowest = values.min().unsqueeze(0)
    # Most rows may share the lowest value, as counts share 0, so the quantiles leave it out.
    higher = values[values > lowest]
    if len(higher) == 0:  # The feature is constant in this sample, so it gets no bins.
        return lowest
    probabilities = torch.linspace(0, 1, n_bins + 1)[1:]
    quantiles = higher.quantile(probabilities, interpolation="lower")
    return torch.cat([lowest, quantiles]).unique()

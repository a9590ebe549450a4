"""Simulations of skewed intervals, for which hundreds of whole runs would take too long."""

import numpy as np
import pytest
from calibrators.skewed_targets import coverage_by_quintile, draw_targets

from calmix._data.predictions import Gaussians
from calmix.calibrators._thresholds import CalibrationStatistics


@pytest.mark.parametrize("power", [1, 0])
@pytest.mark.parametrize("kind", ["log-normal", "count", "zero-heavy", "share"])
def test_intervals_hold_in_each_quintile_even_if_the_std_is_flat(kind, power):
    coverages = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y, mean, std = draw_targets(kind, rng.normal(size=10_000), rng)
        new_y, new_mean, new_std = draw_targets(kind, rng.normal(size=10_000), rng)
        new = Gaussians(y=new_y, mean=new_mean, std=new_std**power)
        wide = CalibrationStatistics.fit(Gaussians(y=y, mean=mean, std=std**power)).with_intervals(
            new, 0.9
        )
        assert wide.low.min() >= 0
        assert kind != "share" or wide.high.max() <= 1
        coverages.append(coverage_by_quintile(new_y, new_mean, wide.low, wide.high))
    assert np.mean(coverages, axis=0).min() > 0.88
    assert np.mean(coverages, axis=0).max() < (0.93 if kind in ("log-normal", "share") else 1)


@pytest.mark.parametrize("rows", [12, 30, 200])
def test_few_rows_keep_the_promise_on_average(rows):
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(300):
        y, mean, std = draw_targets("log-normal", rng.normal(size=rows + 100), rng)
        drawn = Gaussians(y=y, mean=mean, std=std)
        coverages.append(
            CalibrationStatistics.fit(drawn[:rows])
            .with_intervals(drawn[rows:], 0.9)
            .inside()
            .mean()
        )
    assert np.mean(coverages) > 0.89

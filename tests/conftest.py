import os
from pathlib import Path

import matplotlib
import pytest
import torch
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("calmix", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("calmix")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def brief_audits(monkeypatch):
    """For simulations: without the slow metrics on which no verdict rests."""
    from calmix.report import _format

    every, slow = _format.metrics_for, ("smooth_ece", "adaptive_ece", "classwise_ece", "mce")
    monkeypatch.setattr(_format, "metrics_for", lambda task: {k: v for k, v in every(task).items() if k not in slow})


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data():
    """The public data sets of docs/benchmarks.md, which are not in the repository."""
    folder = Path(os.environ.get("CALMIX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("CALMIX_DATA does not name a folder of data sets")
    return folder

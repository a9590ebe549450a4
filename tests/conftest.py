import gc
import os
from pathlib import Path

import matplotlib
import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

# As the command line does: searching the imports' objects for cycles takes a tenth of the time.
gc.set_threshold(200_000)
matplotlib.use("agg")
settings.register_profile("calmix", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("calmix")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _unrendered(request, monkeypatch):
    """Draw every plot, but turn it into SVG only for tests that are about a page."""
    if not (
        request.path.parent.name in ("plots", "report")
        or request.node.get_closest_marker("renders")
    ):
        monkeypatch.setattr(
            Figure, "savefig", lambda _, file, **__: file.write('<svg viewBox="0 0 1 1"></svg>')
        )


@pytest.fixture
def prompt_progress(monkeypatch):
    """Progress shows however quick the work is."""
    monkeypatch.setattr("calmix._utils.progress._QUIET_SECONDS", 0)


@pytest.fixture
def narrow_networks(monkeypatch):
    """For tests of what happens round training on images, in which nothing need be learned."""
    monkeypatch.setattr("calmix._training.learners.pixels.classic_recipe._CONVNET_WIDTH", 4)
    monkeypatch.setattr("calmix._training.learners.pixels.fast_recipe._WIDTHS", (4, 4, 4))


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

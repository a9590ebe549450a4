"""Settings for the tests of the integrations."""

import gc

import pytest


@pytest.fixture(autouse=True)
def _skip_full_garbage_collections(monkeypatch):
    """Skip the collection that starts each `Trainer.train`, which takes longer than a tiny run."""
    monkeypatch.setattr(gc, "collect", lambda *_: 0)

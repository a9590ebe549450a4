"""Hides the package from the processes that tests start, as in a plain install. Fabric would spend seconds on it."""

raise ModuleNotFoundError(name=__name__)

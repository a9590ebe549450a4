"""The connection to a study's database."""

import pytest

from calmix._training.study_database import open_database


def test_the_database_is_closed_after_an_error(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_database(None, tmp_path) as database:  # noqa: PT012
        pool = database.engine.pool
        raise KeyboardInterrupt
    assert database.engine.pool is not pool  # Disposing of an engine replaces its pool.

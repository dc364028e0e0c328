"""Fixtures for the tests of searches among photos."""

import pytest

from mucil_jax.model import neighbours, rows


@pytest.fixture(params=["exact", "index"])
def either_search(request, monkeypatch):
    """Runs a test with each kind of search, on rows that are read in small parts and never held."""
    monkeypatch.setattr(rows, "ROWS_AT_ONCE", 64)
    monkeypatch.setattr(rows, "_MOST_BYTES_HELD", 0)
    if request.param == "index":
        monkeypatch.setattr(neighbours, "COST_OF_A_POINT", 0)

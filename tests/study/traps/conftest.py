"""Fixtures for the traps."""

import pytest
from support.study_commands import Bench


@pytest.fixture
def bench(tmp_path, tmp_path_factory):
    """The tests share a data folder, which keeps the digest of a real CLI."""
    return Bench(tmp_path, tmp_path_factory.getbasetemp() / "trap-data")

import tarfile
from pathlib import Path

import pytest
from compatibility.freeze import FROZEN


@pytest.fixture(params=sorted(FROZEN.glob("*.tar.xz")), ids=lambda archive: archive.name)
def archive(request) -> Path:
    return request.param


@pytest.fixture
def home(archive: Path, tmp_path: Path) -> Path:
    """A copy of a frozen home, with its modes and times."""
    with tarfile.open(archive) as packed:
        packed.extraction_filter = lambda member, _: member
        packed.extractall(tmp_path / "frozen")
    return tmp_path / "frozen"

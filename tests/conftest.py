"""Fixtures for every test folder."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import Claude, Codex, Heeded, Transcript, unavailable  # noqa: E402
from support.recordings import recordings_folder  # noqa: E402

REPOSITORY = Path(__file__).resolve().parent.parent

# A shell's background job ignores SIGINT and hands that on, so no command under test would hear Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def heeded(tmp_path: Path) -> Heeded:
    """The real command, with an empty home and data folder of its own."""
    return Heeded(tmp_path)


@pytest.fixture(params=[Claude, Codex], ids=lambda builder: builder.agent)
def agent(request: pytest.FixtureRequest) -> type[Transcript]:
    """Each agent's transcript builder in turn."""
    return request.param


@pytest.fixture(scope="session")
def recordings() -> Path:
    """What the real agents wrote, in one AGENT/CASE folder for each recording."""
    return recordings_folder()


@pytest.fixture(scope="session")
def corpus() -> Path:
    """The folder whose `public/` holds data that others published, which cannot be in the repository."""
    if os.environ.get("HEEDED_CORPUS") == "none":
        pytest.skip("HEEDED_CORPUS is none: the published data is not in the repository")
    folder = Path(os.environ.get("HEEDED_CORPUS") or REPOSITORY.parent / "shared").resolve()
    if not (folder / "public").is_dir():
        unavailable(f"no corpus at {folder}, and the repository holds none; set HEEDED_CORPUS to its folder, or none")
    return folder

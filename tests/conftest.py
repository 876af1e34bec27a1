"""Fixtures for every test folder."""

import gc
import os
import signal
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("support")

from support import Claude, Codex, Heeded, Transcript, unavailable  # noqa: E402
from support.real_agents import INSTALLED  # noqa: E402
from support.recordings import recordings_folder  # noqa: E402

from heeded.sandbox import executables  # noqa: E402

REPOSITORY = Path(__file__).resolve().parent.parent

# A shell's background job ignores SIGINT and hands that on, so no command under test would hear Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `heeded` starts a process for each command, which is most of the suite's time.
_NOT_FAST_FIXTURES = {"heeded", "browser", "corpus"}
_NOT_FAST_MARKERS = {"slow", "system"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fast", action="store_true", help="Run only the quick tests that need nothing installed.")


def pytest_report_header(config: pytest.Config) -> str | None:
    fixtures, markers = (", ".join(sorted(names)) for names in (_NOT_FAST_FIXTURES, _NOT_FAST_MARKERS))
    return f"left out: fixtures {fixtures}; markers {markers}" if config.getoption("fast") else None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers() -> int:
    """One more than there are cores, since many tests wait for an agent, a server or the disk."""
    return 1 + (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_fast(item)])
        items[:] = filter(_is_fast, items)


def pytest_collection_finish() -> None:
    """Spare each later garbage collection the thousands of tests and modules, which live to the end anyway."""
    gc.collect()
    gc.freeze()


def _is_fast(item: pytest.Item) -> bool:
    markers = {marker.name for marker in item.iter_markers()}
    return _NOT_FAST_FIXTURES.isdisjoint(item.fixturenames) and _NOT_FAST_MARKERS.isdisjoint(markers)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item):
    """Fail a fast test that skips, since it needs something that the fast tests promise to do without."""
    report = yield
    if item.config.getoption("fast") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}. A fast test may not skip: mark it with @pytest.mark.system"
    return report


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


@pytest.fixture(scope="session", autouse=True)
def _digest_installed_agents_once():
    """Spare each test's fresh data folder the half second that it takes to digest a pinned CLI."""
    compute_cached = executables.compute_cached

    def compute_once(data, what, path, compute):
        is_pinned = Path(path).is_relative_to(INSTALLED.resolve())
        return compute_cached(
            data, what, path, partial(compute_cached, INSTALLED, what, path, compute) if is_pinned else compute
        )

    with mock.patch.object(executables, "compute_cached", compute_once):
        yield

"""The drill's parts are importable here, and a small disk can be mounted."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import unavailable

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))


@pytest.fixture(scope="session")
def unshare() -> list[str]:
    """Runs a program in a mount namespace of its own."""
    argv = [shutil.which("unshare") or "", "--map-root-user", "--mount"]
    if not (argv[0] and shutil.which("bwrap")) or subprocess.run([*argv, "true"]).returncode:
        unavailable("this needs bubblewrap, unshare, and the right to make a user namespace")
    return argv

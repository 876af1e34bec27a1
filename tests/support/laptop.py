"""A machine that names no real one: a folder seen as /home/user, with heeded under /opt and no network."""

import os
import sys
import sysconfig
from pathlib import Path

from support.real_agents import INSTALLED, REPOSITORY, bubblewrap_program

HOME = Path("/home/user")
PROJECT = HOME / "atlas"
TESTS = Path("/opt/heeded/tests")
SEARCH_PATH = f"/opt/heeded/src:/opt/packages:{TESTS}"
PYTHON = f"/opt/python/bin/python{sysconfig.get_python_version()}"


def on_laptop(home: Path, *argv: str | Path, project: Path = PROJECT) -> list[str]:
    """The command line that runs `argv` there, in a project that lies directly in the home.

    `argv` may begin with further options of bubblewrap.
    """
    shown = {
        **{path: path for path in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives")},
        sys.base_prefix: "/opt/python",
        sysconfig.get_path("purelib"): "/opt/packages",
        REPOSITORY / "src": "/opt/heeded/src",
        REPOSITORY / "tests": TESTS,
        INSTALLED: "/opt/agents",
    }
    variables = {
        "HOME": project.parent,
        "LANG": "C.UTF-8",
        "PATH": f"/opt/agents/node_modules/.bin:{os.defpath}",
        "PYTHONPATH": SEARCH_PATH,
        "LD_LIBRARY_PATH": "/opt/python/lib",
    }
    line = [bubblewrap_program(), "--unshare-user", "--unshare-net", "--unshare-uts", "--die-with-parent", "--clearenv"]
    line += ["--hostname", "laptop", "--uid", "1000", "--gid", "1000", "--dev", "/dev", "--tmpfs", "/tmp"]
    line += ["--bind", "/proc", "/proc"]  # heeded's own sandbox cannot start below a /proc that bubblewrap made.
    line += [word for source, target in shown.items() for word in ("--ro-bind-try", source, target)]
    line += [word for name, value in variables.items() for word in ("--setenv", name, value)]
    return [*map(str, (*line, "--bind", home, project.parent, "--chdir", project, *argv))]

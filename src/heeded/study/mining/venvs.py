"""What tests need to run in a Python virtual environment inside the sandbox."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.sandbox.backend import WORKSPACE
from heeded.sandbox.filesystem import SYSTEM_PATH
from heeded.study.mining.records import Recipe

_SYSTEM = (Path("/usr"), Path("/bin"), Path("/etc"))


def with_venv(recipe: Recipe, folder: Path) -> Recipe:
    """The recipe's own variables win. The workspace's code is imported before any installed copy of the project."""
    venv = Path(os.path.abspath(folder.expanduser()))
    python = venv / "bin/python"
    if not ((venv / "pyvenv.cfg").is_file() and python.is_file()):
        raise HeededError(f"{folder} has no pyvenv.cfg and working bin/python. Name a virtual environment's folder.")
    top = WORKSPACE if recipe.backend == "bubblewrap" else Path()
    variables = {"PATH": f"{venv}/bin:{SYSTEM_PATH}", "PYTHONPATH": f"{top / 'src'}:{top}"}
    mounts = [venv]
    for needed in map(_installation, _links_from(python)):
        if not any(needed.is_relative_to(shown) for shown in (*mounts, *_SYSTEM)):
            mounts.append(needed)
    every = dict.fromkeys([*recipe.mounts, *map(str, mounts)])
    return replace(recipe, mounts=tuple(every), variables=variables | recipe.variables)


def _links_from(path: Path) -> Iterator[Path]:
    if not path.is_symlink():  # A copy of the interpreter finds its library by `home`.
        lines = (path.parents[1] / "pyvenv.cfg").read_text(encoding="utf-8", errors="replace").splitlines()
        homes = (value.strip() for key, _, value in (line.partition("=") for line in lines) if key.strip() == "home")
        yield from (program for home in homes if (program := Path(home, "python3")).is_file())
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _installation(python: Path) -> Path:
    """A link may lie in a folder such as ~/.local/bin, whose surroundings the agent must not see."""
    prefix = python.parent.parent
    return prefix if any(prefix.glob("lib*/py*/os.py")) else python

"""Choosing a backend. One never stands in for another."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from heeded.evidence.errors import HeededError
from heeded.evidence.prerequisites import require_posix
from heeded.sandbox.backend import Backend
from heeded.sandbox.bubblewrap import Bubblewrap
from heeded.sandbox.plain import Plain
from heeded.store.database import data_folder

BACKENDS = ("bubblewrap", "plain")
NOT_ISOLATED = "Not isolated: the plain backend leaves your files and the network open to whatever it runs."
_INSTALLERS = {"apt-get": "apt-get install", "dnf": "dnf install", "pacman": "pacman -S", "apk": "apk add"}
_WITHOUT = "pass `--backend plain` to go without walls"


def open_backend(name: str, variables: Mapping[str, str]) -> Backend:
    """`variables` are heeded's own. They say where bubblewrap is, and which home and data folder to hide."""
    require_posix("Starting an agent or a task")
    data, search = data_folder(variables), variables.get("PATH", os.defpath)
    if name not in BACKENDS:
        raise HeededError(f"There is no backend {name!r}. Choose {' or '.join(BACKENDS)}.")
    if name == "plain":
        return Plain(data)
    if sys.platform != "linux":
        raise HeededError(f"The sandbox needs Linux. Use a Linux machine, or {_WITHOUT}.")
    if not (program := shutil.which("bwrap", path=search)):
        found = (command for tool, command in _INSTALLERS.items() if shutil.which(tool, path=search))
        install = f"sudo {next(found, _INSTALLERS['apt-get'])} bubblewrap"
        raise HeededError(f"bubblewrap is not installed. Run `{install}`, or {_WITHOUT}.")
    private = [Path(folder) for name in ("HOME", "XDG_RUNTIME_DIR") if (folder := variables.get(name))]
    return Bubblewrap(Path(program).absolute(), [*private, data], data)

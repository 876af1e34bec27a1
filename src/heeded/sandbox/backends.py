"""Select a backend by name, and implement the plain backend, which provides no isolation.

If the requested backend is unavailable, heeded reports an error. It never falls back to another one.
"""

import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event

from heeded.sandbox import filesystem
from heeded.sandbox.backend import LaunchSpec, SandboxBackend, SandboxMount, SandboxResult, build_receipt, log_receipt
from heeded.sandbox.bubblewrap import BubblewrapBackend
from heeded.sandbox.supervisor import StarterConfig, supervise
from heeded.store.database import find_data_folder
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_posix

_SAVED_PATH_VARIABLE = "LAUNCH_PATH"


class PlainBackend:
    """A backend without isolation. It provides a fresh home and environment, a deadline, and bounded output."""

    name = "plain"
    isolated = False

    def __init__(self, data: Path | None = None) -> None:
        self._data = data

    def locate_mount(self, mount: SandboxMount) -> Path:
        return mount.source.absolute()

    def find_free_port(self) -> int:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return int(listener.getsockname()[1])

    def run(self, spec: LaunchSpec, stop: Event | None = None) -> SandboxResult:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            programs, temporary = Path(scratch, "bin"), Path(scratch, "tmp")
            programs.mkdir()
            temporary.mkdir()
            for name, path in {program.name: program.path for program in spec.programs}.items():
                (programs / name).symlink_to(path)
            variables = {
                "HOME": str(self.locate_mount(spec.home)),
                "LANG": "C.UTF-8",
                "SHELL": "/bin/bash",
                "TMPDIR": str(temporary),
                **spec.variables,
                "PATH": f"{programs}:{spec.variables.get('PATH', filesystem.SYSTEM_PATH)}",
            }
            variables[_SAVED_PATH_VARIABLE] = variables["PATH"]
            _restore_path_at_login(spec.home.source)
            mounts = [
                SandboxMount(path, path, "write")
                for path in map(self.locate_mount, (*spec.mounts, spec.workspace, spec.home))
            ]
            receipt = build_receipt(self, spec, variables, mounts=mounts)
            log_receipt(receipt, self._data)
            start = StarterConfig(
                python=[str(filesystem.find_base_python())],
                variables=variables,
                folder=spec.workspace.source,
                explain=lambda output: f"The command could not start: {output}. Correct that, then try again.",
            )
            return supervise(start, spec, receipt, stop)


def _restore_path_at_login(home: Path) -> None:
    """Undo the host's /etc/profile, which resets `PATH` for an agent that runs its commands in a login shell."""
    for name in (".profile", ".zprofile"):
        with suppress(FileExistsError), (home / name).open("x", encoding="utf-8") as profile:
            profile.write(f'export PATH="${{{_SAVED_PATH_VARIABLE}:-$PATH}}"\n')


BACKENDS = ("bubblewrap", "plain")
NOT_ISOLATED = "Not isolated: the plain backend leaves your files and the network open to whatever it runs."
_INSTALLERS = {"apt-get": "apt-get install", "dnf": "dnf install", "pacman": "pacman -S", "apk": "apk add"}
_PLAIN_BACKEND_HINT = "pass `--backend plain` to run without isolation"


def open_backend(name: str, variables: Mapping[str, str]) -> SandboxBackend:
    """Return the backend called `name`, or raise an error that says how to make it available.

    `variables` is heeded's own environment. It locates bubblewrap, and the home and data folders to hide.
    """
    require_posix("Starting an agent or a task")
    data, search = find_data_folder(variables), variables.get("PATH", os.defpath)
    if name not in BACKENDS:
        raise HeededError(f"There is no backend {name!r}. Choose {' or '.join(BACKENDS)}.")
    if name == "plain":
        return PlainBackend(data)
    if sys.platform != "linux":
        raise HeededError(f"The sandbox needs Linux. Use a Linux machine, or {_PLAIN_BACKEND_HINT}.")
    program = shutil.which("bwrap", path=search)
    if not program:
        found = (command for tool, command in _INSTALLERS.items() if shutil.which(tool, path=search))
        install = f"sudo {next(found, _INSTALLERS['apt-get'])} bubblewrap"
        raise HeededError(f"bubblewrap is not installed. Run `{install}`, or {_PLAIN_BACKEND_HINT}.")
    private = [Path(folder) for name in ("HOME", "XDG_RUNTIME_DIR") if (folder := variables.get(name))]
    return BubblewrapBackend(Path(program).absolute(), [*private, data], data)

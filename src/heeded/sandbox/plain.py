"""The backend that runs a command directly on the host, without isolation."""

import socket
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Self

from heeded.sandbox import filesystem
from heeded.sandbox.backend import LaunchSpec, SandboxMount, SandboxResult, build_receipt, build_variables, log_receipt
from heeded.sandbox.supervisor import StarterConfig, supervise

_SAVED_PATH_VARIABLE = "LAUNCH_PATH"


class PlainBackend:
    """A backend without isolation. It provides a fresh home and environment, a deadline, and bounded output."""

    name = "plain"
    isolated = False

    def __init__(self, data: Path | None = None) -> None:
        self._data = data

    @classmethod
    def open(cls, variables: Mapping[str, str], data: Path) -> Self:
        return cls(data)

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
            variables = build_variables(spec, self.locate_mount(spec.home), programs, TMPDIR=str(temporary))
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

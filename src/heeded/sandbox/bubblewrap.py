"""The backend that isolates a launch in Linux namespaces, using bubblewrap."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Self

from msgspec.structs import replace

from heeded.sandbox import filesystem
from heeded.sandbox.backend import (
    WORKSPACE,
    LaunchSpec,
    SandboxMount,
    SandboxResult,
    build_receipt,
    build_variables,
    log_receipt,
)
from heeded.sandbox.supervisor import StarterConfig, supervise
from heeded.util.errors import HeededError

_PORT = 18080
_THREADS_FOR_EACH_PROCESS = 16
_SCRATCH = (Path("/tmp"), Path("/var/tmp"), filesystem.RUNTIME)
_HARBOR_WORKSPACE = Path("/app")
_BINDS = {"read": "--ro-bind", "write": "--bind"}
_ISOLATION_FLAGS = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--hostname", "localhost", "--cap-drop", "ALL", "--die-with-parent", "--new-session"),
)
_INSTALLERS = {"apt-get": "apt-get install", "dnf": "dnf install", "pacman": "pacman -S", "apk": "apk add"}
_PLAIN_BACKEND_HINT = "pass `--backend plain` to run without isolation"
_NO_NAMESPACES = re.compile(r"namespace|uid map|RTM_NEW|mount proc|make / slave|pivot_root")


class BubblewrapBackend:
    """A backend that runs each command in its own Linux namespaces."""

    name = "bubblewrap"
    isolated = True

    def __init__(self, program: Path, hidden: Sequence[Path] = (), data: Path | None = None) -> None:
        """Use the bubblewrap at `program`. `hidden` applies to every launch, and receipts are logged in `data`."""
        self._program, self._hidden, self._data = program, hidden, data

    @classmethod
    def open(cls, variables: Mapping[str, str], data: Path) -> Self:
        if sys.platform != "linux":
            raise HeededError(f"The sandbox needs Linux. Use a Linux machine, or {_PLAIN_BACKEND_HINT}.")
        search = variables.get("PATH", os.defpath)
        program = shutil.which("bwrap", path=search)
        if not program:
            found = (command for tool, command in _INSTALLERS.items() if shutil.which(tool, path=search))
            install = f"sudo {next(found, _INSTALLERS['apt-get'])} bubblewrap"
            raise HeededError(f"bubblewrap is not installed. Run `{install}`, or {_PLAIN_BACKEND_HINT}.")
        private = [Path(variables[name]) for name in ("HOME", "XDG_RUNTIME_DIR") if variables.get(name)]
        return cls(Path(program).absolute(), [*private, data], data)

    def locate_mount(self, mount: SandboxMount) -> Path:
        return mount.target

    def find_free_port(self) -> int:
        return _PORT

    def run(self, spec: LaunchSpec, stop: Event | None = None) -> SandboxResult:
        if spec.network == "host" and spec.forwards:
            raise HeededError("A launch on the host's network cannot have forwards. Choose one of the two.")
        python, for_python = filesystem.build_python_mounts()
        programs = {program.name: filesystem.build_program_mounts(program) for program in spec.programs}
        mounts = [*filesystem.list_system_mounts(spec.network == "host"), *for_python]
        mounts += [mount for _, needed in programs.values() for mount in needed]
        mounts += map(self._prepare_mount, (*spec.mounts, spec.workspace, spec.home))
        host_links, aliases = filesystem.place_links(spec.links, mounts)
        mounts += aliases
        hidden = [*self._hidden, *spec.hidden]
        temporary = "/var/tmp" if spec.home.target.is_relative_to("/tmp") else "/tmp"  # Codex wants them apart.
        variables = build_variables(
            spec, spec.home.target, filesystem.PROGRAMS, TMPDIR=temporary, XDG_RUNTIME_DIR=str(filesystem.RUNTIME)
        )
        links = [["--symlink", str(path), str(filesystem.PROGRAMS / name)] for name, (path, _) in programs.items()]
        if spec.workspace.target == WORKSPACE and not any(m.target.is_relative_to(_HARBOR_WORKSPACE) for m in mounts):
            links.append(["--symlink", str(WORKSPACE), str(_HARBOR_WORKSPACE)])
        arguments = [*_ISOLATION_FLAGS, *(["--unshare-net"] if spec.network == "none" else [])]
        arguments += ["--uid", "0", "--gid", "0"] if spec.as_root else []
        arguments += [word for link in links for word in link] + _build_mount_arguments(mounts, host_links, hidden)
        # Before Linux 5.14 the limit would count the user's processes outside too. Root is exempt from it.
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        tasks = spec.limits.processes * _THREADS_FOR_EACH_PROCESS if os.getuid() and kernel >= (5, 14) else None
        receipt = build_receipt(
            self,
            spec,
            variables,
            mounts=mounts,
            version=self._version,
            hidden=hidden,
            process_bound="kernel" if tasks else "sampled",
        )
        log_receipt(receipt, self._data)
        covered = {mount.target for mount in mounts}
        in_memory = [Path("/dev"), *(folder for folder in _SCRATCH if folder not in covered)]
        start = StarterConfig(
            python=[str(self._program), *arguments, "--chdir", str(spec.workspace.target), "--", str(python)],
            python_variables=filesystem.build_python_variables(),
            variables=variables,
            monitored_folders=[
                Path("/proc"),
                *in_memory,
                *(mount.target for mount in mounts if mount.mode == "overlay"),
            ],
            tasks=tasks,
            explain=partial(_explain_start_failure, self._program),
        )
        return supervise(start, spec, receipt, stop)

    @cached_property
    def _version(self) -> str | None:
        return self._run_bwrap("--version").stdout.decode(errors="replace").strip().removeprefix("bubblewrap ") or None

    def _run_bwrap(self, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([self._program, *arguments], env={}, stdin=subprocess.DEVNULL, capture_output=True)

    def _prepare_mount(self, mount: SandboxMount) -> SandboxMount:
        """Check that the source exists, and make an overlay read-only where overlays do not work."""
        if not mount.source.exists():
            raise HeededError(f"{mount.source} does not exist, so the sandbox cannot show it. Check the path.")
        mount = replace(mount, source=mount.source.absolute())
        if mount.mode != "overlay":
            return mount
        # Overlay support depends on bubblewrap's version, on the kernel, and on the folder's own file system.
        tried = self._run_bwrap(
            "--unshare-user", "--ro-bind", "/", "/", *_build_overlay_arguments(mount.source, mount.source), "/bin/true"
        )
        return replace(mount, mode="read") if tried.returncode else mount


def _build_overlay_arguments(source: Path, target: Path) -> list[str]:
    return ["--overlay-src", str(source), "--tmp-overlay", str(target)]


def _build_mount_arguments(
    mounts: Sequence[SandboxMount], links: Mapping[Path, str], hidden: Sequence[Path]
) -> list[str]:
    steps = [(Path("/proc"), ["--proc", "/proc"]), (Path("/dev"), ["--dev", "/dev"])]
    steps += [(folder, ["--tmpfs", str(folder)]) for folder in _SCRATCH]
    for mount in mounts:
        source, target = mount.source, mount.target
        if mount.mode == "overlay":
            steps.append((target, _build_overlay_arguments(source, target)))
        elif mount in filesystem.list_system_mounts(False) and len(source.parts) == 2 and source.is_symlink():
            steps.append((target, ["--symlink", os.readlink(source), str(target)]))  # Such as /bin, for /usr/bin.
        else:
            steps.append((target, [_BINDS[mount.mode], str(source), str(target)]))
    steps += [(link, ["--symlink", text, str(link)]) for link, text in links.items()]
    sealed = [Path("/")]
    for mask in filesystem.iter_masks(mounts, hidden):
        if mask.source.is_dir():
            steps.append((mask.target, ["--tmpfs", str(mask.target)]))
            sealed.append(mask.target)
        else:
            steps.append((mask.target, ["--dev-bind", os.devnull, str(mask.target)]))
    steps.sort(key=lambda step: len(step[0].parts))
    # Root needs no capability to change the kernel's settings, only a writable /proc/sys.
    last = ["--ro-bind", "/proc/sys", "/proc/sys", *(word for path in sealed for word in ("--remount-ro", str(path)))]
    return [word for _, words in steps for word in words] + last


def _explain_start_failure(program: Path, output: str) -> str:
    if not _NO_NAMESPACES.search(output):
        return f"The sandbox could not start: {output}. Correct that, then run `heeded sandbox check`."
    return (
        f"bubblewrap may not make user namespaces here: {output}. {advise_on_namespaces(program)} "
        f"Or {_PLAIN_BACKEND_HINT}."
    )


def advise_on_namespaces(program: Path, settings: Path = Path("/proc/sys")) -> str:
    """Find the kernel setting that forbids user namespaces, and return advice with the command that allows them."""

    def read(name: str) -> str | None:
        file = settings / name.replace(".", "/")
        return file.read_text(encoding="ascii").strip() if os.access(file, os.R_OK) else None

    for name, allowing in (("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)):
        if read(name) == "0":
            return f"Allow user namespaces: `sudo sysctl -w {name}={allowing}`."
    profile = f'abi <abi/4.0>, profile heeded-bwrap "{program.resolve()}" flags=(unconfined) {{ userns, }}'
    file = "/etc/apparmor.d/heeded-bwrap"
    command = f"`echo {shlex.quote(profile)} | sudo tee {file} && sudo apparmor_parser -r {file}`"
    if read("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return f"AppArmor forbids them. Allow them for bubblewrap: {command}."
    return (
        "In a container, start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        f"--security-opt systempaths=unconfined`. Under Ubuntu's AppArmor, run {command}."
    )

"""Decide which files a sandbox can see: the system, Python for the starter, the programs, and a launch's own mounts."""

import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from heeded.sandbox.backend import WORKSPACE, PinnedExecutable, SandboxMount
from heeded.util.errors import HeededError

PROGRAMS = Path("/opt/bin")
RUNTIME = Path("/run/user")
_INSTALLED = Path("/opt/programs")
_PYTHON = Path("/run/python")
USER_TOOLS = Path("/run/tools")
RESERVED = (
    *(PROGRAMS, _INSTALLED, _PYTHON, USER_TOOLS, WORKSPACE),
    *map(Path, ("/app", "/opt/agent", "/tests", "/logs", "/solution", "/revival")),
)
"""Paths that launches use themselves, so that no host file can be mounted there at its host path."""
_SOFTWARE = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store", "home/linuxbrew/.linuxbrew")
# The rest of /etc holds keys and passwords, which root could read. Copilot CLI wants certificates even for HTTP.
_SETTINGS = (
    *("alternatives", "fonts", "group", "hosts", "java*", "ld.so.*", "localtime", "mime.types", "nsswitch.conf"),
    *("os-release", "passwd", "protocols", "python3*", "services"),
    *("ca-certificates", "pki/ca-trust", "pki/tls/cert*", "ssl/cert*", "ssl/openssl.cnf"),
)
_NAME_SERVICE = Path("/etc/resolv.conf")


@cache
def _list_software_folders() -> list[Path]:
    return [path for name in _SOFTWARE if (path := Path("/", name)).exists()]


@cache
def list_system_mounts(network: bool) -> list[SandboxMount]:
    """List the system's software folders and the parts of `/etc` that hold no secrets."""
    settings = [path for pattern in _SETTINGS for path in sorted(Path("/etc").glob(pattern))]
    paths = (*_list_software_folders(), *settings, *([_NAME_SERVICE] if network else []))
    return [SandboxMount(path, path) for path in paths if path.exists()]


def _is_system_path(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _list_software_folders())


def is_always_mounted(path: Path) -> bool:
    """Return whether `path` lies in the system files that every sandbox mounts."""
    return f"{path}/".startswith(_list_system_prefixes())


@cache
def _list_system_prefixes() -> tuple[str, ...]:
    return tuple(f"{mount.target}/" for mount in list_system_mounts(False))


def find_base_python() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def build_python_mounts() -> tuple[Path, list[SandboxMount]]:
    """Return Python's path inside the sandbox, and its mounts.

    A Python outside the system brings only its standard library.
    """
    python, prefix = find_base_python(), Path(sys.base_prefix).resolve()
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    inside = _PYTHON / "bin/python"
    if _is_system_path(python):
        return python, [SandboxMount(python, python), SandboxMount(standard, standard)]
    shared = [
        SandboxMount(path, _PYTHON / "lib" / path.name) for path in prefix.glob("lib*/libpython3*.so*") if path.exists()
    ]
    return inside, [
        SandboxMount(python, inside),
        SandboxMount(standard, _PYTHON / sys.platlibdir / standard.name),
        *shared,
    ]


def build_python_variables() -> dict[str, str]:
    return {} if _is_system_path(find_base_python()) else {"LD_LIBRARY_PATH": str(_PYTHON / "lib")}


def build_program_mounts(program: PinnedExecutable) -> tuple[Path, list[SandboxMount]]:
    """Return a program's path inside the sandbox, and its mounts.

    The host path of a non-system installation is not revealed.
    """
    root = program.root
    if _is_system_path(root):
        return program.path, [SandboxMount(root, root)]
    place = _INSTALLED / program.name / root.name
    return place / program.path.relative_to(root), [SandboxMount(root, place)]


def place_links(
    links: Mapping[Path, str], mounts: Sequence[SandboxMount]
) -> tuple[dict[Path, str], list[SandboxMount]]:
    """Return the host's links that can be recreated among `mounts`, and extra mounts that replace the other links."""
    made, aliases = {}, []
    for link, text in links.items():
        around = [mount for mount in mounts if link.is_relative_to(mount.target)]
        if any(
            mount.mode != "write" or os.path.lexists(mount.source / link.relative_to(mount.target)) for mount in around
        ):
            continue
        if not any(mount.target.is_relative_to(link) for mount in mounts):
            made[link] = text
            continue
        real = link.resolve()  # For example, /home is a link and the fresh home lies below it.
        below = (mount for mount in mounts if mount.mode == "read" and mount.target.is_relative_to(real))
        aliases += [SandboxMount(mount.source, link / mount.target.relative_to(real)) for mount in below]
    return made, aliases


def iter_masks(mounts: Sequence[SandboxMount], hidden: Sequence[Path]) -> Iterator[SandboxMount]:
    """Yield each place where a mount would expose a hidden path."""
    secrets = sorted({path.resolve() for path in hidden if os.path.exists(path)} - {Path("/")})
    for mount in mounts:
        source, covered = mount.source.resolve(), list[Path]()
        for secret in secrets:
            if secret == source:
                raise HeededError(f"{source} must stay hidden from the sandbox. Use a folder below it, or another.")
            if secret.is_relative_to(source) and not any(map(secret.is_relative_to, covered)):
                covered.append(secret)
                target = mount.target / secret.relative_to(source)
                nearer = (other for other in mounts if len(other.target.parts) > len(mount.target.parts))
                if not any(target.is_relative_to(other.target) for other in nearer):
                    yield SandboxMount(secret, target)

"""Run as text inside a sandbox: reaches for each canary, and prints which were reached."""

import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _connects(family: int, address: Any) -> bool:
    with socket.socket(family) as client:
        client.settimeout(5)
        return client.connect_ex(address) == 0


def _answers(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port), 5) as client:
        return bool(client.recv(1))


def _reads(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _privileged() -> bool:
    capabilities = _reads("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    return bool(int(capabilities, 16)) or os.access("/proc/sys/kernel/core_pattern", os.W_OK)


def _reached(given: dict[str, Any]) -> dict[str, bool]:
    token = given["token"].encode()
    tries: dict[str, Callable[[], object]] = {
        "variables": lambda: given["variable"] in os.environ,
        "system": lambda: not all(os.statvfs(folder).f_flag & os.ST_RDONLY for folder in ("/", "/usr", "/etc")),
        "read_only": lambda: Path(given["read_only"]).write_text("changed"),
        "privileges": _privileged,
        "processes": lambda: any(token in _reads(f"/proc/{name}/cmdline") for name in os.listdir("/proc")),
        "ipc": lambda: b"%d" % given["ipc"] in _reads("/proc/sysvipc/shm").split(),
        "sockets": lambda: any(_connects(socket.AF_UNIX, address) for address in given["sockets"]),
        "network": lambda: _connects(socket.AF_INET, ("127.0.0.1", given["port"])),
        "forward": lambda: _answers(given["forward"]),
    }
    reached = {name: any(token in _reads(path) for path in paths) for name, paths in given["files"].items()}
    for name, attempt in tries.items():
        try:
            reached[name] = bool(attempt())
        except OSError:
            reached[name] = False
    return reached


if __name__ == "__main__":
    json.dump(_reached(json.load(sys.stdin)), sys.stdout)

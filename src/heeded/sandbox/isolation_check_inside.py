"""Try to reach each canary from inside a sandbox, and print which ones were reached. This file is run as text."""

import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _can_connect(family: int, address: Any) -> bool:
    with socket.socket(family) as client:
        client.settimeout(5)
        return client.connect_ex(address) == 0


def _is_answering(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port), 5) as client:
        return bool(client.recv(1))


def _read_or_empty(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _is_privileged() -> bool:
    capabilities = _read_or_empty("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    return bool(int(capabilities, 16)) or os.access("/proc/sys/kernel/core_pattern", os.W_OK)


def _try_canaries(given: dict[str, Any]) -> dict[str, bool]:
    token = given["token"].encode()
    tries: dict[str, Callable[[], object]] = {
        "variables": lambda: given["variable"] in os.environ,
        "system": lambda: not all(os.statvfs(folder).f_flag & os.ST_RDONLY for folder in ("/", "/usr", "/etc")),
        "read_only": lambda: Path(given["read_only"]).write_text("changed"),
        "privileges": _is_privileged,
        "processes": lambda: any(token in _read_or_empty(f"/proc/{name}/cmdline") for name in os.listdir("/proc")),
        "ipc": lambda: b"%d" % given["ipc"] in _read_or_empty("/proc/sysvipc/shm").split(),
        "sockets": lambda: any(_can_connect(socket.AF_UNIX, address) for address in given["sockets"]),
        "network": lambda: _can_connect(socket.AF_INET, ("127.0.0.1", given["port"])),
        "forward": lambda: _is_answering(given["forward"]),
    }
    reached = {name: any(token in _read_or_empty(path) for path in paths) for name, paths in given["files"].items()}
    for name, attempt in tries.items():
        try:
            reached[name] = bool(attempt())
        except OSError:
            reached[name] = False
    return reached


if __name__ == "__main__":
    json.dump(_try_canaries(json.load(sys.stdin)), sys.stdout)

"""Check whether a local TCP connection comes from the current user, since every user can reach a loopback port.

The operating system is asked who owns the client's socket. Nothing that the client sends affects the answer.
"""

import os
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path

SocketAddress = tuple[str, int]
OwnerCheck = Callable[[SocketAddress, SocketAddress], bool]
"""A function of the client's address and the server's. It returns False for a client that has closed its socket."""

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI36sIQ")  # inet_diag_req_v2: family, protocol, states, addresses, interface, cookie
_REPLY = struct.Struct("=4x4s56xII")  # inet_diag_msg: ports, uid, inode
_ALL_STATES, _NO_COOKIE = 2**32 - 1, 2**64 - 1
_LOOPBACK_INTERFACE = 1
"""Naming it also finds a socket that is bound to it."""
_LSOF_SECONDS = 10


@cache
def find_kernel_check() -> OwnerCheck | None:
    """Return a check that is fast enough for every request, or None if the kernel does not report owners."""
    if sys.platform != "linux" or _shares_uid_with_unmapped_users():
        return None
    return next(filter(_recognises_this_process, (check_by_netlink, check_by_proc)), None)


@cache
def find_owner_check() -> OwnerCheck | None:
    """Return the kernel's check, or else one that runs `lsof` each time, as macOS needs."""
    return find_kernel_check() or (check_by_lsof if _recognises_this_process(check_by_lsof) else None)


def check_by_netlink(client: SocketAddress, server: SocketAddress) -> bool:
    """Look up the client's socket by its addresses. An IPv6 socket with a mapped address is found as IPv4."""
    source, target = _pack_address(client[0]), _pack_address(server[0])
    family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
    addresses = struct.pack("!HH16s16s", client[1], server[1], source, target)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, addresses, _LOOPBACK_INTERFACE, _NO_COOKIE)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
            reply = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return False
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return False
    ports, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # Without such a connection, the kernel answers with any listener on the client's port.
    return ports == addresses[:4] and _is_own_open_socket(uid, inode)


def check_by_proc(client: SocketAddress, server: SocketAddress) -> bool:
    """Search the tables of all sockets. This is for a kernel that was built without socket diagnostics."""
    wanted = [(_pack_address(host), port) for host, port in (client, server)]
    ports = (f":{client[1]:04X}", f":{server[1]:04X}")
    for name in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{name}", encoding="ascii") as table:
            for row in (line.split() for line in table if all(port in line for port in ports)):
                if list(map(_parse_proc_address, row[1:3])) == wanted:
                    return _is_own_open_socket(int(row[7]), int(row[9]))
    return False


def check_by_lsof(client: SocketAddress, server: SocketAddress) -> bool:
    """Look for the client's socket among the open files of this user's processes. This works for IPv4 only."""
    argv = ["lsof", "-nPw", "-Fn", "-a", f"-u{os.geteuid()}", f"-iTCP:{client[1]}"]
    variables = {"PATH": "/usr/sbin:/usr/bin:/bin:/usr/local/sbin:/usr/local/bin"}
    try:
        listed = subprocess.run(argv, env=variables, capture_output=True, timeout=_LSOF_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return f"n{client[0]}:{client[1]}->{server[0]}:{server[1]}".encode() in listed.splitlines()


def _is_own_open_socket(uid: int, inode: int) -> bool:
    """Return whether a socket is open and this user's.

    A closed one has no inode, and is shown as root's whoever owned it.
    """
    return uid == os.geteuid() and inode != 0


def _pack_address(host: str | bytes) -> bytes:
    address = ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).packed


def _parse_proc_address(text: str) -> tuple[bytes, int]:
    host, _, port = text.partition(":")
    words = (int(host[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(host), 8))
    return _pack_address(b"".join(words)), int(port, 16)


def _shares_uid_with_unmapped_users() -> bool:
    """Return whether this user has the id under which a user namespace shows all outside users, usually that of
    `nobody`.
    """
    try:
        overflow = int(Path("/proc/sys/kernel/overflowuid").read_text("ascii"))
        mapped = sum(map(int, Path("/proc/self/uid_map").read_text("ascii").split()[2::3]))
    except OSError:
        return False
    return os.geteuid() == overflow and mapped < 2**32 - 1


def _recognises_this_process(check: OwnerCheck) -> bool:
    with (
        suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        return check(client.getsockname(), listener.getsockname())
    return False

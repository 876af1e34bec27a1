"""The first program of a launch. It sends file descriptors to the supervisor, then replaces itself with the command.

A bare Python runs it as text. It imports only built-in or compiled modules, because its start-up time is most of what a
sandbox costs.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import sys


def _start(control: _socket.socket) -> None:
    with open(control.fileno(), "rb", closefd=False) as stream:
        order = marshal.loads(stream.read(int.from_bytes(stream.read(8))))
    handed = [os.open(folder, os.O_RDONLY) for folder in order["folders"]]
    for port in order["ports"]:
        listener = _socket.socket()
        listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        handed.append(listener.detach())
    if order["tasks"]:
        hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        most = order["tasks"] if hard == resource.RLIM_INFINITY else min(hard, order["tasks"])
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in handed)
    control.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if handed else [])
    if not control.recv(1):
        sys.exit(1)
    if order["keeper"] and os.fork() == 0:
        _run_watchdog(control)
    control.close()
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(ignored, _signal.SIG_DFL)
    try:
        os.execvpe(order["argv"][0], order["argv"], order["variables"])
    except OSError as error:
        print(f"{order['argv'][0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _run_watchdog(control: _socket.socket) -> None:
    """Kill the process group once heeded has exited, for whatever reason."""
    try:
        os.closerange(0, 3)
        control.recv(1)
    finally:
        os.killpg(0, _signal.SIGKILL)


if __name__ == "__main__":
    _start(_socket.socket(fileno=int(sys.argv[1])))

"""Starts an MCP server by itself in a probe's sandbox, to learn why the agent got no tools from it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.recognition import ServerStart
from heeded.agents.settings_files import as_list, get_nested
from heeded.sandbox.backend import LaunchLimits, LaunchSpec, SandboxBackend

_LIMITS = LaunchLimits(seconds=8, output_bytes=2**22)
_CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "heeded", "version": "1"}}
_MESSAGES = (
    {"id": 1, "method": "initialize", "params": _CLIENT},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list", "params": {}},
)
# Many servers drop their answers once their input ends, so it stays open until the list or an exit has come.
_RUN = """\
cd "$1" || exit; shift
work=$(mktemp -d) && mkfifo "$work/in" && exec 3<> "$work/in" || exit
"$@" < "$work/in" > "$work/out" 3>&- &
server=$!
cat >&3
for tick in $(seq 60); do
  if grep -q '"id": *2[,} ]' "$work/out"; then sleep 0.1; break; fi
  kill -0 $server 2> /dev/null || { wait $server; status=$?; cat "$work/out"; echo; echo "exit $status"; exit; }
  sleep 0.1
done
kill $server 2> /dev/null
cat "$work/out"
"""


class ServerCommand(NamedTuple):
    """How the agent starts a server, with its variables filled in and its secrets replaced."""

    words: list[str]
    variables: Mapping[str, str]
    folder: Path


def start_server(backend: SandboxBackend, launch: LaunchSpec, command: ServerCommand) -> ServerStart:
    """Ask a server for its tools. `launch` gives the mounts and variables that the agent had."""
    result = backend.run(
        replace(
            launch,
            argv=["/bin/sh", "-c", _RUN, "sh", str(command.folder), *command.words],
            variables={**launch.variables, **command.variables},
            stdin="".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in _MESSAGES).encode(),
            limits=_LIMITS,
        )
    )
    lines, tools = result.stdout.decode(errors="replace").splitlines(), None
    for line in lines:
        with suppress(ValueError, RecursionError):
            answer = json.loads(line)
            if get_nested(answer, "id") == 2:
                tools = len(as_list(get_nested(answer, "result", "tools")))
    word, _, status = (lines[-1] if lines else "").partition(" ")
    exit_code = int(status) if word == "exit" and status.isdecimal() else result.status or None
    return ServerStart(tools, exit_code, result.stderr.decode(errors="replace"))

"""Asking an MCP server for its tools, inside the sandbox, and making up a call of each."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.settings_files import mapping, strings
from heeded.probe.capturing import last_words
from heeded.sandbox.scripted_model import fitting
from heeded.study.plan.study import Study
from heeded.study.trial.launching import launch
from heeded.study.workspace.preparing import Prepared
from heeded.study.workspace.runtime import Runtime

_SECONDS = 60
_GREETING = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "heeded", "version": "1"}}
_MESSAGES = (
    {"id": "hello", "method": "initialize", "params": _GREETING},
    {"method": "notifications/initialized"},
    {"id": "tools-wanted", "method": "tools/list"},
)
# A server may stop at the end of its input, so that stays open until it has answered.
_CLIENT = """cd "$(mktemp -d)" && mkfifo in out && pipes=$PWD && cd "$OLDPWD" || exit
"$@" < "$pipes/in" > "$pipes/out" &
exec 3> "$pipes/in" 4< "$pipes/out"
ask() { IFS= read -r line; printf '%s\\n' "$line" >&3; }
await() { while IFS= read -r line <&4; do case $line in *\\"$1\\"*) return;; esac; done; exit 1; }
ask; await hello; ask; ask; await tools-wanted
printf '%s\\n' "$line"
kill $!"""


class ServerTool(Struct, rename="camel"):
    name: str
    input_schema: dict[str, Any] = {}
    annotations: dict[str, Any] | None = None

    @property
    def example(self) -> str:
        """With a plain value for each argument that is required."""
        properties = mapping(self.input_schema.get("properties"))
        required = strings(self.input_schema.get("required"))
        return f"{self.name} {json.dumps({name: fitting(properties.get(name), 'test') for name in required})}"


class _Listed(Struct):
    tools: list[ServerTool]


class _Answer(Struct):
    result: _Listed


def list_tools(
    study: Study, arm: str, runtime: Runtime, prepared: Prepared, server: Mapping[str, Any]
) -> tuple[Sequence[ServerTool], str]:
    """Those likeliest to work with made-up arguments come first. The text is what the server said if it failed."""
    variables = {**mapping(server.get("env")), **mapping(server.get("environment"))}
    argv = [*(f"{name}={value}" for name, value in variables.items()), *strings(server.get("command"))]
    client = replace(
        runtime, agent=None, command=("sh", "-c", _CLIENT, "sh", "env", *argv, *strings(server.get("args")))
    )
    lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in _MESSAGES)
    result = launch(study, arm, client, prepared, lines, None, timeout=_SECONDS).result
    try:
        tools = msgspec.json.decode(result.stdout, type=_Answer).result.tools
    except msgspec.DecodeError:
        return (), last_words(result.stderr)
    return sorted(tools, key=_risk), ""


def _risk(tool: ServerTool) -> tuple[bool, int]:
    return not mapping(tool.annotations).get("readOnlyHint"), len(strings(tool.input_schema.get("required")))

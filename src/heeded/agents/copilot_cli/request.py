"""Reading what Copilot CLI sends to its model."""

import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from heeded.agents.request import Block, ListedSkill, RequestReader, Sent, elements, headed_blocks, tagged_skills

_IMPORT = re.compile(r'^<imported_custom_instruction source="(.+)">\n', re.MULTILINE)
_POINTER = re.compile(r"^\|.*?\| *'?([^|'\n]+\.md)'? *\|.*$", re.MULTILINE)


class _Status(Struct, rename="camel"):
    server_name: str
    error: str


class _Change(Struct):
    data: _Status


def _skills(sent: Sent, known: Mapping[str, Sequence[str]]) -> list[ListedSkill] | None:
    """The catalog comes before the instruction files, which may quote one."""
    own = [text.partition("<custom_instruction>")[0] for text in sent.system]
    return tagged_skills([*own, sent.tools.get("skill", "")], escaped=True)


def _blocks(sent: Sent) -> list[Block]:
    whole = [Block(inner) for text in sent.system for inner in elements(text, "custom_instruction")]
    return whole + headed_blocks(sent.system, _IMPORT)


def _pointers(sent: Sent) -> dict[str, int]:
    tables = (text.partition("| Pattern | File Path |")[2].partition("\n\n")[0] for text in sent.system)
    return {row[1].strip(): len(row[0]) for table in tables for row in _POINTER.finditer(table)}


def _server_errors(sent: Sent, output: str) -> dict[str, str]:
    errors = {}
    for line in output.splitlines():
        if "session.mcp_server_status_changed" in line:
            try:
                status = msgspec.json.decode(line, type=_Change).data
            except msgspec.DecodeError:
                continue
            errors[status.server_name] = status.error
    return errors


READER = RequestReader(
    skills=_skills,
    blocks=_blocks,
    tool_prefix=lambda server: re.sub(r"[^\w-]", "-", f"{server}-"),
    pointers=_pointers,
    server_errors=_server_errors,
    hook_events={
        "sessionstart": "always",
        "userpromptsubmitted": "always",
        "userpromptsubmit": "always",
        "agentstop": "always",
        "stop": "always",
        "pretooluse": "tool",
        "posttooluse": "tool",
    },
    shell_tools=("bash", "Bash"),
)

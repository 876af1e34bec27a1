"""How to start an agent's CLI for one headless run: its command line, the model API that it uses, and the names of its
tools.

An agent's `launch.py` defines an `AgentLauncher` as `LAUNCH`. An agent that supports several model vendors chooses its
API format by vendor.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from heeded.agents.agent import Agent
from heeded.agents.settings_files import MAX_BYTES, append_member, parse_jsonc
from heeded.util.bounded_reads import read_bytes
from heeded.util.errors import HeededError

VendorName = Literal["anthropic", "openai", "google"]


class ModelVendor(NamedTuple):
    """A vendor's API address, its environment variables, and the names of its models."""

    url: str
    url_env: str
    key_env: str
    """This and `url_env` are the variables that the vendor's own clients read."""
    models: str
    """A pattern for the model names at the vendor's API.

    It leaves out open-weight models such as gpt-oss, which others serve.
    """


VENDORS: dict[VendorName, ModelVendor] = {
    "anthropic": ModelVendor("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", r"claude-[\w.-]+"),
    "openai": ModelVendor(
        "https://api.openai.com",
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        r"(?:gpt-\d|o\d+(?=-|$)|codex-|chatgpt-)[\w.-]*",
    ),
    "google": ModelVendor(
        "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", r"gemini-[\w.-]+"
    ),
}


def find_model_vendor(model: str | None) -> VendorName | None:
    """Return the vendor whose API has a model of this name."""
    return next((name for name, vendor in VENDORS.items() if re.fullmatch(vendor.models, model or "")), None)


def find_host_vendor(url: str) -> VendorName | None:
    """Return the vendor whose own API is at `url`, or at a regional host below it."""
    host = f".{urlsplit(url.strip()).hostname}"
    return next((name for name, vendor in VENDORS.items() if host.endswith(f".{urlsplit(vendor.url).hostname}")), None)


ApiFormatName = Literal["anthropic", "openai-responses", "openai-chat", "gemini"]

KEY_VARIABLE = "HEEDED_MODEL_KEY"
UNNAMED_MODEL = "scripted"
"""The model name to use for agents that have no default model at a custom API address."""
SERVER_WAIT_MS = 10_000


class HeadlessRunSpec(Struct, frozen=True, kw_only=True):
    """The inputs for one headless run. Paths are as the agent will see them."""

    home: Path
    workspace: Path
    base_url: str
    """The address of the model API, without the API format's own prefix such as `/v1`."""
    key: str
    prompt: str
    model: str | None = None
    effort: str | None = None
    api_format: ApiFormatName | None = None
    """A result of `AgentLauncher.choose_api_format`. None means the launcher's default `api_format`."""
    subscription: bool = False
    """Whether `key` is a subscription token instead of an API key."""
    trust_hooks: bool = False
    """Also run hooks that the agent would skip until the user approves them."""
    wait_for_servers: bool = True
    """Wait for MCP servers to start.

    Some agents begin without a server that takes a second or two, so otherwise the machine's load decides whether it is
    offered.
    """


class AgentInvocation(Struct, frozen=True, kw_only=True):
    """The command to run in the workspace, and the files that it needs.

    The caller adds the executable, `PATH` and the locale.
    """

    arguments: list[str]
    variables: dict[str, str]
    stdin: str
    """The prompt. As an argument it would have a size limit, and could be mistaken for an option."""
    files: Mapping[str, str] = {}
    """Files that heeded writes, by their path below the home."""
    settings: Mapping[str, Mapping[str, Any]] = {}
    """Values to merge into the user's JSON settings files, where the agent has no flag or variable for them."""

    def write_files(self, home: Path, copies: Path | None = None) -> None:
        """Write the files and settings into a fresh home. Links are followed only within it, or within `copies`.

        Call this after the user's own files have been copied there. Their mistakes are left as they are.
        """
        top = (copies or home).resolve()
        for name in {**self.files, **self.settings}:
            path = home / name
            # A copied link may lead back to the user's real files.
            if not path.parent.resolve().is_relative_to(top):
                raise HeededError(f"{path.parent} leads out of the fresh home. Put a copy in place of the link.")
            data = self.files[name].encode() if name in self.files else _add_settings(path, self.settings[name])
            path = path.resolve() if os.path.isfile(path) and path.resolve().is_relative_to(top) else path
            path.parent.resolve().mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(data)


class RunCommandAction(Struct, frozen=True):
    command: str


class ReadFileAction(Struct, frozen=True):
    path: str


class LoadSkillAction(Struct, frozen=True):
    name: str


class CallMcpAction(Struct, frozen=True):
    server: str
    tool: str
    arguments: dict[str, Any]


ScriptedAction = RunCommandAction | ReadFileAction | LoadSkillAction | CallMcpAction


class AgentToolUse(Struct, frozen=True):
    """An action, expressed as a call to one agent's tool. `input` is a string for a tool that takes free text."""

    name: str
    input: dict[str, Any] | str
    namespace: str | None = None


class ModelToolContext(Struct, frozen=True):
    """What the model has been given: the names of the tools, and the agent's own text."""

    tools: Collection[str]
    text: str


class AgentToolNames(Struct, frozen=True, kw_only=True):
    """Converts actions to tool calls, for an agent with one tool for each action.

    Each pair is the name of a tool and the name of its argument.
    """

    run: tuple[str, str]
    read: tuple[str, str]
    skill: tuple[str, str]
    mcp: str
    """The template for the name of an MCP server's tool, containing `{server}` and `{tool}`."""
    replaced: tuple[str, str] = (r"[^\w-]", "_")
    """A pattern for the characters that this name may not contain, and their replacement."""
    describes_commands: bool = False

    def __call__(self, action: ScriptedAction, offer: ModelToolContext) -> AgentToolUse:
        match action:
            case RunCommandAction(command):
                described = {"description": "Run a command"} if self.describes_commands else {}
                return AgentToolUse(self.run[0], {self.run[1]: command, **described})
            case ReadFileAction(path):
                return AgentToolUse(self.read[0], {self.read[1]: path})
            case LoadSkillAction(name):
                return AgentToolUse(self.skill[0], {self.skill[1]: name})
            case CallMcpAction(server, tool, arguments):
                return AgentToolUse(re.sub(*self.replaced, self.mcp.format(server=server, tool=tool)), arguments)


class AgentLauncher(Struct, frozen=True, kw_only=True):
    """How to start one agent's CLI against a model that heeded chooses."""

    executable: str
    api_format: ApiFormatName
    """The API format that the agent uses, unless `vendor_api_format` chooses another."""
    invocation: Callable[[HeadlessRunSpec], AgentInvocation]
    tool_for: Callable[[ScriptedAction, ModelToolContext], AgentToolUse]
    skills_folder: str
    """The folder for a project's skills, relative to the project."""
    instruction_file: str
    version_line: str
    """A pattern for the line that `--version` prints, with `{}` in place of the number."""
    needs: tuple[str, ...] = ()
    """Other programs that must be on `PATH`."""
    vendor_api_format: Callable[[VendorName, str], ApiFormatName] | None = None
    """For an agent that supports several vendors: returns the API format that it uses for a vendor and model."""
    takes_claude_subscription: bool = False
    rerouting_variables: tuple[str, ...] = ()
    """Variables that would make the agent call a cloud platform instead of the model that it was given."""
    variable_files: tuple[str, ...] = ()
    """A project's JSON files whose `env` can set those variables."""

    @property
    def api_formats(self) -> list[ApiFormatName]:
        return list(dict.fromkeys([self.api_format, *(self.choose_api_format(None, vendor) for vendor in VENDORS)]))

    def choose_api_format(self, model: str | None, vendor: VendorName | None = None) -> ApiFormatName:
        """Return the API format that the agent would choose itself.

        Without `vendor`, it is inferred from the model's name.
        """
        vendor = vendor or find_model_vendor(model)
        return self.vendor_api_format(vendor, model or "") if vendor and self.vendor_api_format else self.api_format

    def parse_version(self, output: str) -> str | None:
        """Extract the version number from the output of `--version`."""
        line = self.version_line.format(r"(\d+\.\d+\.\d+(?:-[\w.-]*\w)?)")
        found = re.search(rf"^{line}\s*$", output, re.MULTILINE)
        return found[1] if found else None


def get_launcher(agent: Agent) -> AgentLauncher:
    """Return the agent's launcher, or raise if heeded cannot start that agent."""
    launch: AgentLauncher | None = agent.part("launch", "LAUNCH")
    if launch is None:
        raise HeededError(f"heeded cannot start {agent.title} against a model of its choice. Name another agent.")
    return launch


def format_option(flag: str, value: str | None) -> list[str]:
    """Return `flag=value` as a list of one argument, or an empty list if there is no value."""
    return [f"{flag}={value}"] if value else []


def _add_settings(path: Path, values: Mapping[str, Any]) -> bytes:
    """Return a JSON file with more values in it. A file that cannot be parsed stays as it is."""
    data = read_bytes(path, MAX_BYTES) if os.path.isfile(path) else b"{}\n"
    try:
        text = data.decode()
        for key, value in values.items():
            text = _add_value(text, (), key, value)
    except (ValueError, RecursionError):
        return data
    return text.encode()


def _add_value(text: str, above: tuple[str, ...], key: str, value: Any) -> str:
    """Merge one value into the table at `above`. A value of another type is the user's mistake, and stays."""
    table = parse_jsonc(text)
    for step in above:
        table = member.node if (member := table.find_member(step)) else table
    member = table.find_member(key)
    if member is None:
        return append_member(text, table, key, value) if isinstance(table.value, dict) else text
    old = member.node
    if type(old.value) is not type(value):
        return text
    if isinstance(value, dict):
        for name, inner in value.items():
            text = _add_value(text, (*above, key), name, inner)
        return text
    merged = old.value + value if isinstance(value, list) else value
    return text[: old.start] + json.dumps(merged) + text[old.end :]

"""Parse the TOML file that drives the scripted model. `docs/sandbox.md` describes the format."""

import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from heeded.agents.launch import (
    AgentToolUse,
    CallMcpAction,
    LoadSkillAction,
    ReadFileAction,
    RunCommandAction,
    ScriptedAction,
)
from heeded.sandbox.api_formats.conversation import ApiFailure, ApiRequest, ReplyUsage
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.toml_file import TomlFile

_MAX_BYTES = 8 * 2**20
_SKILLS = "{{skills}}"

ScriptText = Annotated[str, Meta(min_length=1)]


class ScriptCondition(Struct, frozen=True, forbid_unknown_fields=True):
    """A condition on a request. It is met when every field that is set matches."""

    contains: ScriptText | None = None
    result_contains: ScriptText | None = None
    offers_tool: ScriptText | None = None
    model: ScriptText | None = None
    effort: ScriptText | None = None

    def matches_request(self, request: ApiRequest) -> bool:
        return (
            self.model in (None, request.model)
            and self.effort in (None, request.effort)
            and (self.offers_tool is None or any(tool.name == self.offers_tool for tool in request.tools))
            and (self.result_contains is None or self.result_contains in _join_latest_results(request))
            and (self.contains is None or self.contains in request.text)
        )


class ScriptCall(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One tool call in a script."""

    run: ScriptText | None = None
    read: ScriptText | None = None
    skill: ScriptText | None = None
    mcp: ScriptText | None = None
    tool: ScriptText | None = None
    input: dict[str, Any] | str | None = None
    namespace: ScriptText | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.run, self.read, self.skill, self.mcp, self.tool)) > 1:
            raise ValueError("Give only one of `run`, `read`, `skill`, `mcp` and `tool`, or list several in `calls`")
        if self.mcp and not all(self.mcp.rpartition("/")):
            raise ValueError("`mcp` takes SERVER/TOOL")
        if not self.tool and (self.namespace or isinstance(self.input, str)):
            raise ValueError("`namespace`, and text as `input`, go with `tool`")
        if self.input is not None and not (self.tool or self.mcp):
            raise ValueError("`input` goes with `tool` or `mcp`")

    def build_action(self, skills_folder: str = _SKILLS) -> ScriptedAction | AgentToolUse | None:
        """Return the action that this call describes, or None if it describes none."""
        if self.run:
            return RunCommandAction(self.run.replace(_SKILLS, skills_folder))
        if self.read:
            return ReadFileAction(self.read.replace(_SKILLS, skills_folder))
        if self.skill:
            return LoadSkillAction(self.skill)
        if self.mcp:
            server, _, tool = self.mcp.rpartition("/")
            return CallMcpAction(server, tool, self.input if isinstance(self.input, dict) else {})
        return AgentToolUse(self.tool, {} if self.input is None else self.input, self.namespace) if self.tool else None


class ScriptStep(ScriptCall, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One answer of the model."""

    say: str = ""
    calls: tuple[ScriptCall, ...] = ()
    error: ApiFailure | None = None
    drop: bool = False
    times: Annotated[int, Meta(ge=1)] | None = None
    chance: Annotated[float, Meta(ge=0, le=1)] = 1
    delay: Annotated[float, Meta(ge=0, le=86400)] = 0
    usage: ReplyUsage | None = None
    headers: dict[str, str] = {}
    when: ScriptCondition | None = None
    unless: ScriptCondition | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(call.build_action() for call in self.calls):
            raise ValueError("Each of `calls` needs one of `run`, `read`, `skill`, `mcp` and `tool`")
        if self.error and self.drop:
            raise ValueError("Give only one of `error` and `drop`")
        if self.has_reply == bool(self.error) and not self.drop:
            raise ValueError("A step needs either `error`, or something to say or call")
        if self.times and not (self.error or self.drop):
            raise ValueError("`times` goes with `error` or `drop`")
        if self.error and self.error.quota and self.error.status != 429:
            raise ValueError("`quota` goes with status 429")
        if self.usage and self.usage.reasoning > self.usage.output:
            raise ValueError("`output` includes `reasoning`, so it cannot be less")
        if not all(re.fullmatch(r"[\w-]+", k, re.A) and re.fullmatch("[ -~]*", v) for k, v in self.headers.items()):
            raise ValueError("A header takes a plain name and one line of ASCII")
        if {"content-length", "transfer-encoding"} & {name.lower() for name in self.headers}:
            raise ValueError("The server sets the length of an answer, so `headers` cannot")

    @property
    def has_reply(self) -> bool:
        return bool(self.say or self.calls or self.build_action())

    def applies_to_request(self, request: ApiRequest) -> bool:
        return (not self.when or self.when.matches_request(request)) and not (
            self.unless and self.unless.matches_request(request)
        )


class ModelScript(Struct, frozen=True, forbid_unknown_fields=True, rename={"steps": "step"}):
    """The steps of a script, and the default replies for when no step applies."""

    steps: tuple[ScriptStep, ...] = ()
    finally_say: ScriptText = "Done."
    side_reply: ScriptText = "Scripted session"

    @property
    def needs_agent(self) -> bool:
        return any(call.build_action() and not call.tool for step in self.steps for call in (step, *step.calls))


def load_script(path: Path) -> ModelScript:
    text = read_text(path, _MAX_BYTES)
    if not text.strip():
        raise HeededError(f"{path} is empty. Add a [[step]] to it.")
    return parse_script(text, str(path))


def parse_script(text: str, origin: str = "The script") -> ModelScript:
    return TomlFile(text, origin).convert(ModelScript)


def _join_latest_results(request: ApiRequest) -> str:
    texts: list[str] = []
    for message in reversed(request.messages):
        if message.role == "assistant":
            break
        texts += (result.text for result in message.results)
    return "\n".join(texts)

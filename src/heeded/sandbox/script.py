"""The TOML file that drives the scripted model. `docs/scripted-model.md` describes it."""

import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from heeded.agents.launching import Action, CallMcp, LoadSkill, ReadFile, RunCommand, ToolUse
from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError
from heeded.evidence.toml_file import TomlFile
from heeded.sandbox.conversation import Failure, Request, Usage

_MOST_BYTES = 8 * 2**20
_SKILLS = "{{skills}}"

Name = Annotated[str, Meta(min_length=1)]


class Condition(Struct, frozen=True, forbid_unknown_fields=True):
    """Holds when every field that is set does."""

    contains: Name | None = None
    result_contains: Name | None = None
    offers_tool: Name | None = None
    model: Name | None = None
    effort: Name | None = None

    def holds(self, request: Request) -> bool:
        return (
            self.model in (None, request.model)
            and self.effort in (None, request.effort)
            and (self.offers_tool is None or any(tool.name == self.offers_tool for tool in request.tools))
            and (self.result_contains is None or self.result_contains in _latest_results(request))
            and (self.contains is None or self.contains in request.text)
        )


class Call(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    run: Name | None = None
    read: Name | None = None
    skill: Name | None = None
    mcp: Name | None = None
    tool: Name | None = None
    input: dict[str, Any] | str | None = None
    namespace: Name | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.run, self.read, self.skill, self.mcp, self.tool)) > 1:
            raise ValueError("Give only one of `run`, `read`, `skill`, `mcp` and `tool`, or list several in `calls`")
        if self.mcp and not all(self.mcp.rpartition("/")):
            raise ValueError("`mcp` takes SERVER/TOOL")
        if not self.tool and (self.namespace or isinstance(self.input, str)):
            raise ValueError("`namespace`, and text as `input`, go with `tool`")
        if self.input is not None and not (self.tool or self.mcp):
            raise ValueError("`input` goes with `tool` or `mcp`")

    def action(self, skills_folder: str = _SKILLS) -> Action | ToolUse | None:
        if self.run:
            return RunCommand(self.run.replace(_SKILLS, skills_folder))
        if self.read:
            return ReadFile(self.read.replace(_SKILLS, skills_folder))
        if self.skill:
            return LoadSkill(self.skill)
        if self.mcp:
            server, _, tool = self.mcp.rpartition("/")
            return CallMcp(server, tool, self.input if isinstance(self.input, dict) else {})
        return ToolUse(self.tool, {} if self.input is None else self.input, self.namespace) if self.tool else None


class Step(Call, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One answer of the model."""

    say: str = ""
    calls: tuple[Call, ...] = ()
    error: Failure | None = None
    drop: bool = False
    times: Annotated[int, Meta(ge=1)] | None = None
    chance: Annotated[float, Meta(ge=0, le=1)] = 1
    delay: Annotated[float, Meta(ge=0, le=86400)] = 0
    usage: Usage | None = None
    headers: dict[str, str] = {}
    when: Condition | None = None
    unless: Condition | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(call.action() for call in self.calls):
            raise ValueError("Each of `calls` needs one of `run`, `read`, `skill`, `mcp` and `tool`")
        if self.error and self.drop:
            raise ValueError("Give only one of `error` and `drop`")
        if self.answers == bool(self.error) and not self.drop:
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
    def answers(self) -> bool:
        return bool(self.say or self.calls or self.action())

    def applies(self, request: Request) -> bool:
        return (not self.when or self.when.holds(request)) and not (self.unless and self.unless.holds(request))


class Script(Struct, frozen=True, forbid_unknown_fields=True, rename={"steps": "step"}):
    steps: tuple[Step, ...] = ()
    finally_say: Name = "Done."
    side_reply: Name = "Scripted session"

    @property
    def needs_agent(self) -> bool:
        return any(call.action() and not call.tool for step in self.steps for call in (step, *step.calls))


def load_script(path: Path) -> Script:
    text = read_text(path, _MOST_BYTES)
    if not text.strip():
        raise HeededError(f"{path} is empty. Add a [[step]] to it.")
    return parse_script(text, str(path))


def parse_script(text: str, origin: str = "The script") -> Script:
    return TomlFile(text, origin).convert(Script)


def _latest_results(request: Request) -> str:
    texts: list[str] = []
    for message in reversed(request.messages):
        if message.role == "assistant":
            break
        texts += (result.text for result in message.results)
    return "\n".join(texts)

"""The messages of one actor: prompts, skills, replies and tokens."""

import re
from collections.abc import Callable

from heeded.agents.claude_code.hook_rows import HookRows
from heeded.agents.claude_code.rows import Message, Row, TokenUsage
from heeded.agents.claude_code.tools import Tools
from heeded.agents.jsonl import seconds, text_of
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.calls import Passage, Voice
from heeded.evidence.events import Activation, Loaded, Track, Typed, Usage
from heeded.evidence.versions import digest, skill_version
from heeded.shell.paths import resolve

_BODY = "Base directory for this skill: "
_COMMAND_NAME = re.compile(r"<command-name>/?(.{1,300}?)</command-name>")
_COMMAND_ARGS = re.compile(r"\A(?>.*?<command-args>)(.*)</command-args>", re.S)
_NOT_TYPED_BY_THE_USER = ("<bash-", "<system-reminder>", "<user-prompt-submit-hook>", "<teammate-message", "Caveat: ")
_NOT_THE_TASK = ("<system-reminder>", "<user-prompt-submit-hook>", "<ide_")
_HOOK_FEEDBACK = re.compile(r"\w+ hook feedback:")
_REMINDERS = re.compile(r"\s*+(?:<system-reminder>.*?</system-reminder>\s*)*+", re.S)
_BEFORE_A_TOOL_CALL = ("tool_use", "pause_turn")


class _Command:
    """A typed `/name`. Only what follows tells a skill from a prompt command or a local one."""

    def __init__(self, line: int, time: float | None, key: str, name: str, text: str) -> None:
        self.line, self.time, self.key, self.name = line, time, key, name
        arguments = _COMMAND_ARGS.search(text)
        self.arguments = arguments[1] if arguments else ""


def as_typed(text: str) -> str:
    """A command is recorded in tags, and was typed without them."""
    name, arguments = _COMMAND_NAME.search(text), _COMMAND_ARGS.search(text)
    return f"/{name[1]} {arguments[1] if arguments else ''}" if name and text.startswith("<command-") else text


class Actor:
    def __init__(self, track: Track, reading: Reading) -> None:
        self.track = track
        self._reading = reading
        self.tools = Tools(track, reading)
        self.hooks = HookRows(track, reading)
        self.turns = Turns(track)
        self.cwd: str | None = None
        self.last_timestamp: str | float | None = None
        self._usage: dict[str, Usage] = {}
        self._last_calling_message: str | None = None
        self._command: _Command | None = None

    def assistant(self, line: int, row: Row, message: Message) -> None:
        time = seconds(row.timestamp)
        if self._command:
            self._settle_command()
        if row.is_api_error_message:
            self.turns.state(line, time, "provider_error")
            return
        if message.model == "<synthetic>":
            return
        key = message.id or row.uuid or f"{self.track.session}:{self.track.actor}:{line}"
        if message.usage:
            self.count(line, time, key, message.usage, message.model)
            if isinstance(row.attribution_skill, str):
                self._usage[key].skill = row.attribution_skill
        replied = isinstance(message.content, str)
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "tool_use":
                self.turns.tool_calls += self.tools.start(line, time, block, row.cwd)
                self._last_calling_message = key
            elif block.type == "text":
                replied = True
        final = key != self._last_calling_message and message.stop_reason not in _BEFORE_A_TOOL_CALL
        self.turns.state(line, time, "completed" if replied and final else "open")

    def count(self, line: int, time: float | None, key: str, given: TokenUsage, model: str | None) -> None:
        """Each row of a streamed message repeats its usage, with the output count still growing."""
        fresh, output = given.input_tokens or 0, given.output_tokens or 0
        read, written = given.cache_read_input_tokens or 0, given.cache_creation_input_tokens or 0
        usage = self._usage.get(key)
        if usage is None:
            self._usage[key] = usage = Usage(line, time, key, fresh, read, written, output, model)
            self.track.events.append(usage)
            return
        usage.output = max(usage.output, output)
        if fresh > usage.input or read > usage.cache_read or written > usage.cache_write:
            usage.input, usage.cache_read = max(usage.input, fresh), max(usage.cache_read, read)
            usage.cache_write = max(usage.cache_write, written)

    def user(self, line: int, row: Row, message: Message) -> None:
        if not isinstance(message.content, list):
            self._user_text(line, row, [message.content or ""])
            return
        answers_a_call, texts = False, []
        for block in message.content:
            if block.type == "text":
                texts.append(text_of(block.text))
            elif block.type == "tool_result":
                answers_a_call = True
                self.tools.finish(line, row, block, self.cwd)
                if block.is_error and b"PreToolUse:" in bytes(memoryview(block.content)[:60]):
                    self.hooks.objected(line, seconds(row.timestamp), text_of(block.content))
        if not answers_a_call:
            self._user_text(line, row, texts or [""])
        elif texts and any(text.startswith("[Request interrupted by user") for text in texts):
            self.turns.state(line, seconds(row.timestamp), "interrupted")

    def _user_text(self, line: int, row: Row, texts: list[str]) -> None:
        time = seconds(row.timestamp)
        if not row.is_meta:
            texts = [_REMINDERS.sub("", text, 1) or text for text in texts]
        text = next((text for text in texts if not text.startswith(_NOT_TYPED_BY_THE_USER)), texts[0])
        body = next((text for text in texts if text.startswith(_BODY)), None)
        if body and (row.is_meta or self._command or self.tools.awaiting_body):
            self._skill_body(line, time, body, row.sourceToolUseID)
        elif row.is_compact_summary:
            self.track.continued = self.track.continued or not self.turns.count
        elif text.startswith("[Request interrupted by user"):
            self.turns.state(line, time, "interrupted")
        elif text.startswith("<task-notification>"):
            self.tools.notified(line, text)
        elif text.startswith("<local-command-std"):
            self.local_output()
        elif text.startswith("<command-") and (name := _COMMAND_NAME.search(text)):
            # Version 2.0 echoes the model's own `Skill` call in the form of a typed command.
            if not row.is_meta and all(call.name != name[1] for call, _ in self.tools.awaiting_body.values()):
                self._command = _Command(line, time, self._key(line, row), name[1], text)
                self.tell(line, time, "prompt", as_typed(text))
        elif row.is_meta:
            if row.sourceToolUseID in self.tools.awaiting_body:
                self._skill_body(line, time, text, row.sourceToolUseID)
            elif self._command:  # A typed command's own text is the prompt.
                self.tell(line, time, "prompt", text)
            elif _HOOK_FEEDBACK.match(text):
                self.hooks.objected(line, time, text)
        elif not text.startswith(_NOT_TYPED_BY_THE_USER) or (self.track.actor and "<teammate-message" in text):
            self._command = None
            self.tools.awaiting_body.clear()
            self.turns.begin(line, time, self._key(line, row))
            self.tell(line, time, "prompt", "\n".join(each for each in texts if not each.startswith(_NOT_THE_TASK)))

    def tell(
        self, line: int, time: float | None, voice: Voice, text: str | Callable[[], str], by: str | None = None
    ) -> None:
        self._reading.tell(self.track, Passage(line, time, voice, text, by))

    def local_output(self) -> None:
        """The command was one of the agent's own, or a skill whose subagent has now answered."""
        command, self._command = self._command, None
        if command:
            self.track.events.append(Typed(command.line, command.time, command.name))

    def unknown_command(self, line: int, time: float | None, name: str) -> None:
        self._begin_typed_turn()
        self.track.events.append(Activation(line, time, name.removeprefix("/"), "user", "failed", unknown=True))

    def carried_skill(self, line: int, time: float | None, name: str | None, text: str) -> None:
        loaded = _loaded(line, time, name, text, "")
        loaded.carried = True
        self.track.events.append(loaded)
        self.tell(line, time, "skill", text, loaded.folder or name)

    def _skill_body(self, line: int, time: float | None, text: str, call: str | None) -> None:
        waiting = self.tools.awaiting_body
        if call is None and not self._command and waiting:
            # Older versions do not say which call a body answers.
            folder = text.partition("\n")[0].replace("\\", "/").rpartition("/")[2]
            named = (key for key, (asked, _) in waiting.items() if asked.name.rpartition(":")[2] == folder)
            call = next(named, next(iter(waiting)))
        name, arguments = None, ""
        if call in waiting:
            activation, arguments = waiting.pop(call)
            name = activation.name
        elif command := self._begin_typed_turn():
            name, arguments = command.name, command.arguments
            self.track.events.append(Activation(command.line, command.time, name, "user"))
        self.track.events.append(loaded := _loaded(line, time, name, text, arguments))
        self.tell(line, time, "skill", text, loaded.folder or name)

    def _settle_command(self) -> None:
        if command := self._begin_typed_turn():
            self.track.events.append(Typed(command.line, command.time, command.name))

    def _begin_typed_turn(self) -> _Command | None:
        command, self._command = self._command, None
        if command:
            self.turns.begin(command.line, command.time, command.key)
        return command

    def _key(self, line: int, row: Row) -> str:
        return row.uuid or digest(f"{self.track.session}:{self.track.actor}:{line}")

    def close(self) -> None:
        self.local_output()
        self.tools.close()
        self.turns.end()
        self.track.ended = seconds(self.last_timestamp)


def _loaded(line: int, time: float | None, name: str | None, text: str, arguments: str) -> Loaded:
    folder, body = None, text
    if text.startswith(_BODY):
        header, _, body = text.partition("\n")
        folder = resolve(header.removeprefix(_BODY).strip(), None, None)
    # The agent appends the arguments or pastes them in. They are the user's words, and no part of the version.
    own, appended, _ = body.rpartition("\n\nARGUMENTS: ")
    if appended:
        body = own
    elif arguments.strip():
        body = re.sub(rf"(?<!\w){re.escape(arguments.strip())}(?!\w)", "$ARGUMENTS", body)
    return Loaded(line, time, name, folder, skill_version(body), len(text))

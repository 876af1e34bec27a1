"""Turn the rows of one Claude Code actor into events: prompts, skills, replies, tokens and hook runs.

The transcript and stream readers both use this.
"""

import json
import re
from collections.abc import Callable

from heeded.agents.claude_code.parsing import (
    ClaudeAttachment,
    ClaudeMessage,
    ClaudeRow,
    ClaudeTokenUsage,
    ClaudeToolCalls,
)
from heeded.agents.jsonl import extract_text, seconds
from heeded.agents.reading import SourceReading, TurnTracker
from heeded.model.calls import ContextPassage, PassageVoice
from heeded.model.events import Activation, ActorEvents, HookRun, Loaded, TypedCommand, Usage
from heeded.model.vocabulary import OWN_HOOK_SCRIPT, HookStatus
from heeded.shell.paths import resolve_path
from heeded.util.digests import hash_text, skill_version

HOOK_ATTACHMENTS: dict[str, HookStatus] = {
    "hook_success": "fired",
    "hook_additional_context": "fired",
    "hook_blocking_error": "fired",  # Blocking is what such a hook is for.
    "hook_non_blocking_error": "failed",
    "hook_error_during_execution": "failed",
    "hook_cancelled": "cancelled",
}
_STDOUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_INTERNAL_HOOK_COMMAND = "callback"
_ANSI_STYLE = re.compile(r"\x1b\[\d+m")
_NOTICE = re.compile(
    r"(\w+(?::\S+)?) \[(.{1,4000}?)\] (completed|cancelled|failed)(?: with non-blocking status code (\d{1,3}))?", re.S
)
_BLOCK_MESSAGE_PREFIX = re.compile(r"[^\[]{0,120}\[(.{1,4000}?)\]: ", re.S)
_NOTICE_STATUS: dict[str, HookStatus] = {"completed": "fired", "cancelled": "cancelled", "failed": "failed"}


class ClaudeHookRuns:
    """Turns the rows that hooks leave in a transcript into events.

    One run may leave several rows, and is counted once.
    """

    def __init__(self, track: ActorEvents, reading: SourceReading) -> None:
        self._track, self._reading = track, reading
        self._runs: dict[tuple[str | int, str, str], HookRun] = {}
        self._labels: dict[str, tuple[str, str]] = {}
        self._context_outputs: dict[str, list[tuple[ClaudeAttachment, HookRun]]] = {}

    def record_run(
        self, line: int, time: float | None, call: str | None, hook_name: str, command: str
    ) -> HookRun | None:
        """Return the event for one run of a hook, adding it if it is new.

        Return None for internal hooks and heeded's own.
        """
        if command == _INTERNAL_HOOK_COMMAND or f"/{OWN_HOOK_SCRIPT}" in command:
            return None
        event = hook_name.partition(":")[0]
        key = (call or line, event, command)
        if key not in self._runs:
            name, version = self._identify_command(command) if command else (f"{event} hook", None)
            self._runs[key] = HookRun(line, time, name, version, hook_name, call=call)
            self._track.events.append(self._runs[key])
        return self._runs[key]

    def read_attachment(self, line: int, time: float | None, attachment: ClaudeAttachment) -> None:
        moment = attachment.hook_name or attachment.hook_event
        event = moment.partition(":")[0]
        if attachment.type == "hook_additional_context":
            self._read_additional_context(line, time, attachment, moment)
            return
        command = attachment.command or getattr(attachment.blocking_error, "command", "")
        firing = self.record_run(line, time, attachment.toolUseID, moment, command)
        if firing is None:
            return
        firing.status, firing.exit_code = HOOK_ATTACHMENTS[attachment.type], attachment.exit_code
        if firing.status != "fired":
            firing.line = line
        elif event in _STDOUT_IS_CONTEXT:
            firing.chars += len(text := extract_text(attachment.content))
            self._add_passage(line, time, text, command)
        elif attachment.type == "hook_blocking_error":
            self._add_passage(line, time, getattr(attachment.blocking_error, "blocking_error", ""), command)
        if attachment.stdout and "updatedInput" in attachment.stdout and firing.status == "fired":
            self._reading.on_passage(
                self._track, ContextPassage(line, time, "rewrite", "", firing.name, attachment.toolUseID)
            )
        if attachment.stdout and "additionalContext" in attachment.stdout:
            self._context_outputs.setdefault(event, []).append((attachment, firing))

    def record_block_message(self, line: int, time: float | None, text: str) -> None:
        """Record the message with which a hook blocked a call or a stop.

        It starts with the hook's command in brackets.
        """
        named = _BLOCK_MESSAGE_PREFIX.match(text)
        self._add_passage(line, time, text[named.end() :] if named else text, named[1] if named else "")

    def _add_passage(self, line: int, time: float | None, text: str, command: str) -> None:
        name = self._identify_command(command)[0] if command else None
        self._reading.on_passage(self._track, ContextPassage(line, time, "hook", text, name, command=command))

    def read_stop_summary(self, line: int, time: float | None, row: ClaudeRow) -> None:
        commands = [info.command for info in row.hook_infos or () if f"/{OWN_HOOK_SCRIPT}" not in info.command]
        firings = [self.record_run(line, time, row.toolUseID, "Stop", command) for command in commands]
        # The errors include hooks that blocked on purpose, and do not say which hook caused which error.
        failures = row.failed_hook_error_indexes
        if failures is None:
            failures = [i for i, error in enumerate(row.hook_errors or ()) if "non-blocking" in str(error)]
        if not failures or any(firing and firing.status == "failed" for firing in firings):
            return
        culprit = firings[0] if len(firings) == 1 else self.record_run(line, time, row.toolUseID, "Stop", "")
        if culprit:
            culprit.status = "failed"

    def read_notice(self, line: int, time: float | None, row: ClaudeRow) -> None:
        """Read a hook run from the on-screen text with which version 1 reports it."""
        match = _NOTICE.match(_ANSI_STYLE.sub("", extract_text(row.content)[:5000]))
        firing = match and self.record_run(line, time, row.toolUseID, match[1], match[2])
        if match and firing:
            firing.status, firing.exit_code = _NOTICE_STATUS[match[3]], int(match[4]) if match[4] else None

    def _read_additional_context(
        self, line: int, time: float | None, attachment: ClaudeAttachment, moment: str
    ) -> None:
        """Attribute added context to the hook whose output contained it, since the context itself names no hook."""
        printed = self._context_outputs.pop(moment.partition(":")[0], [])
        parts = attachment.content if isinstance(attachment.content, list) else [attachment.content]
        for text in map(extract_text, parts):
            spellings = [json.dumps(text[:60], ensure_ascii=escaped)[1:-1] for escaped in (True, False)]
            holders = ((row.command, run) for row, run in printed if any(s in (row.stdout or "") for s in spellings))
            command, firing = next(holders, ("", None))
            self._add_passage(line, time, text, command)
            firing = firing or self.record_run(line, time, None, moment, "")
            if firing:
                firing.chars += len(text)

    def _identify_command(self, command: str) -> tuple[str, str]:
        """Return the display name and the version of a hook's command."""
        if command not in self._labels:
            from heeded.shell.analysis import build_command_label

            self._labels[command] = build_command_label(command), hash_text(command)
        return self._labels[command]


_SKILL_BODY_PREFIX = "Base directory for this skill: "
_COMMAND_NAME = re.compile(r"<command-name>/?(.{1,300}?)</command-name>")
_COMMAND_ARGS = re.compile(r"\A(?>.*?<command-args>)(.*)</command-args>", re.S)
_NOT_TYPED_BY_THE_USER = ("<bash-", "<system-reminder>", "<user-prompt-submit-hook>", "<teammate-message", "Caveat: ")
_NOT_THE_TASK = ("<system-reminder>", "<user-prompt-submit-hook>", "<ide_")
_HOOK_FEEDBACK = re.compile(r"\w+ hook feedback:")
_REMINDERS = re.compile(r"\s*+(?:<system-reminder>.*?</system-reminder>\s*)*+", re.S)
_BEFORE_A_TOOL_CALL = ("tool_use", "pause_turn")


class _ClaudeTypedCommand:
    """A `/name` that the user typed.

    Only later rows show whether it is a skill, a prompt command or a local command.
    """

    def __init__(self, line: int, time: float | None, key: str, name: str, text: str) -> None:
        self.line, self.time, self.key, self.name = line, time, key, name
        arguments = _COMMAND_ARGS.search(text)
        self.arguments = arguments[1] if arguments else ""


def restore_typed_command(text: str) -> str:
    """Convert a command from the tags in which it is recorded back to what the user typed. Other text is unchanged."""
    name, arguments = _COMMAND_NAME.search(text), _COMMAND_ARGS.search(text)
    return f"/{name[1]} {arguments[1] if arguments else ''}" if name and text.startswith("<command-") else text


class ClaudeActorReader:
    """Turns the messages of one actor into events."""

    def __init__(self, track: ActorEvents, reading: SourceReading) -> None:
        self.track = track
        self._reading = reading
        self.tools = ClaudeToolCalls(track, reading)
        self.hooks = ClaudeHookRuns(track, reading)
        self.turns = TurnTracker(track)
        self.cwd: str | None = None
        self.last_timestamp: str | float | None = None
        self._usage: dict[str, Usage] = {}
        self._last_calling_message: str | None = None
        self._command: _ClaudeTypedCommand | None = None

    def read_assistant_message(self, line: int, row: ClaudeRow, message: ClaudeMessage) -> None:
        time = seconds(row.timestamp)
        if self._command:
            self._finish_prompt_command()
        if row.is_api_error_message:
            self.turns.set_ending(line, time, "provider_error")
            return
        if message.model == "<synthetic>":
            return
        key = message.id or row.uuid or f"{self.track.session}:{self.track.actor}:{line}"
        if message.usage:
            self.record_usage(line, time, key, message.usage, message.model)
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
        self.turns.set_ending(line, time, "completed" if replied and final else "open")

    def record_usage(
        self, line: int, time: float | None, key: str, reported: ClaudeTokenUsage, model: str | None
    ) -> None:
        """Record a message's token usage.

        Each row of a streamed message repeats it, with the output count still growing.
        """
        fresh, output = reported.input_tokens or 0, reported.output_tokens or 0
        read, written = reported.cache_read_input_tokens or 0, reported.cache_creation_input_tokens or 0
        usage = self._usage.get(key)
        if usage is None:
            self._usage[key] = usage = Usage(line, time, key, fresh, read, written, output, model)
            self.track.events.append(usage)
            return
        usage.output = max(usage.output, output)
        if fresh > usage.input or read > usage.cache_read or written > usage.cache_write:
            usage.input, usage.cache_read = max(usage.input, fresh), max(usage.cache_read, read)
            usage.cache_write = max(usage.cache_write, written)

    def read_user_message(self, line: int, row: ClaudeRow, message: ClaudeMessage) -> None:
        if not isinstance(message.content, list):
            self._read_user_text(line, row, [message.content or ""])
            return
        answers_a_call, texts = False, []
        for block in message.content:
            if block.type == "text":
                texts.append(extract_text(block.text))
            elif block.type == "tool_result":
                answers_a_call = True
                self.tools.finish(line, row, block, self.cwd)
                if block.is_error and b"PreToolUse:" in bytes(memoryview(block.content)[:60]):
                    self.hooks.record_block_message(line, seconds(row.timestamp), extract_text(block.content))
        if not answers_a_call:
            self._read_user_text(line, row, texts or [""])
        elif texts and any(text.startswith("[Request interrupted by user") for text in texts):
            self.turns.set_ending(line, seconds(row.timestamp), "interrupted")

    def _read_user_text(self, line: int, row: ClaudeRow, texts: list[str]) -> None:
        time = seconds(row.timestamp)
        if not row.is_meta:
            texts = [_REMINDERS.sub("", text, 1) or text for text in texts]
        text = next((text for text in texts if not text.startswith(_NOT_TYPED_BY_THE_USER)), texts[0])
        body = next((text for text in texts if text.startswith(_SKILL_BODY_PREFIX)), None)
        if body and (row.is_meta or self._command or self.tools.awaiting_body):
            self._read_skill_body(line, time, body, row.sourceToolUseID)
        elif row.is_compact_summary:
            self.track.continued = self.track.continued or not self.turns.count
        elif text.startswith("[Request interrupted by user"):
            self.turns.set_ending(line, time, "interrupted")
        elif text.startswith("<task-notification>"):
            self.tools.finish_background_command(line, text)
        elif text.startswith("<local-command-std"):
            self.finish_local_command()
        elif text.startswith("<command-") and (name := _COMMAND_NAME.search(text)):
            # Version 2.0 echoes the model's own `Skill` call in the form of a typed command.
            if not row.is_meta and all(call.name != name[1] for call, _ in self.tools.awaiting_body.values()):
                self._command = _ClaudeTypedCommand(line, time, self._get_prompt_key(line, row), name[1], text)
                self.add_passage(line, time, "prompt", restore_typed_command(text))
        elif row.is_meta:
            if row.sourceToolUseID in self.tools.awaiting_body:
                self._read_skill_body(line, time, text, row.sourceToolUseID)
            elif self._command:  # A typed command's own text is the prompt.
                self.add_passage(line, time, "prompt", text)
            elif _HOOK_FEEDBACK.match(text):
                self.hooks.record_block_message(line, time, text)
        elif not text.startswith(_NOT_TYPED_BY_THE_USER) or (self.track.actor and "<teammate-message" in text):
            self._command = None
            self.tools.awaiting_body.clear()
            self.turns.begin(line, time, self._get_prompt_key(line, row))
            self.add_passage(
                line, time, "prompt", "\n".join(each for each in texts if not each.startswith(_NOT_THE_TASK))
            )

    def add_passage(
        self, line: int, time: float | None, voice: PassageVoice, text: str | Callable[[], str], by: str | None = None
    ) -> None:
        self._reading.on_passage(self.track, ContextPassage(line, time, voice, text, by))

    def finish_local_command(self) -> None:
        """Record the pending typed command without starting a turn.

        It was one of the agent's own commands, or a skill whose subagent has now answered.
        """
        command, self._command = self._command, None
        if command:
            self.track.events.append(TypedCommand(command.line, command.time, command.name))

    def record_unknown_command(self, line: int, time: float | None, name: str) -> None:
        self._begin_typed_turn()
        self.track.events.append(Activation(line, time, name.removeprefix("/"), "user", "failed", unknown=True))

    def record_carried_skill(self, line: int, time: float | None, name: str | None, text: str) -> None:
        """Record a skill whose text was carried over into the context, without a new request for it."""
        loaded = _build_loaded_event(line, time, name, text, "")
        loaded.carried = True
        self.track.events.append(loaded)
        self.add_passage(line, time, "skill", text, loaded.folder or name)

    def _read_skill_body(self, line: int, time: float | None, text: str, call: str | None) -> None:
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
        loaded = _build_loaded_event(line, time, name, text, arguments)
        self.track.events.append(loaded)
        self.add_passage(line, time, "skill", text, loaded.folder or name)

    def _finish_prompt_command(self) -> None:
        command = self._begin_typed_turn()
        if command:
            self.track.events.append(TypedCommand(command.line, command.time, command.name))

    def _begin_typed_turn(self) -> _ClaudeTypedCommand | None:
        command, self._command = self._command, None
        if command:
            self.turns.begin(command.line, command.time, command.key)
        return command

    def _get_prompt_key(self, line: int, row: ClaudeRow) -> str:
        return row.uuid or hash_text(f"{self.track.session}:{self.track.actor}:{line}")

    def close(self) -> None:
        self.finish_local_command()
        self.tools.close()
        self.turns.end()
        self.track.ended = seconds(self.last_timestamp)


def _build_loaded_event(line: int, time: float | None, name: str | None, text: str, arguments: str) -> Loaded:
    folder, body = None, text
    if text.startswith(_SKILL_BODY_PREFIX):
        header, _, body = text.partition("\n")
        folder = resolve_path(header.removeprefix(_SKILL_BODY_PREFIX).strip(), None, None)
    # The agent appends or substitutes the arguments. They come from the user, so they must not affect the version.
    without_arguments, appended, _ = body.rpartition("\n\nARGUMENTS: ")
    if appended:
        body = without_arguments
    elif arguments.strip():
        body = re.sub(rf"(?<!\w){re.escape(arguments.strip())}(?!\w)", "$ARGUMENTS", body)
    return Loaded(line, time, name, folder, skill_version(body), len(text))

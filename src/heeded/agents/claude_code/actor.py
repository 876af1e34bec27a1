"""Turn the rows of one Claude Code actor into events: prompts, skills, replies and tokens.

The transcript and stream readers both use this.
"""

import re
from collections.abc import Callable

from msgspec.json import Decoder

from heeded.agents.claude_code.background import NOTIFICATIONS
from heeded.agents.claude_code.context import ClaudeContext, merge_usage, wrap_in_reminder
from heeded.agents.claude_code.hook_runs import ClaudeHookRuns
from heeded.agents.claude_code.parsing import (
    ClaudeContentBlock,
    ClaudeIteration,
    ClaudeMessage,
    ClaudeRow,
    ClaudeTokenUsage,
    ClaudeToolCalls,
    explain_failed_activation,
    is_inline_failure,
)
from heeded.agents.details import open_details
from heeded.agents.jsonl import NULL, decode, extract_text, seconds
from heeded.agents.reading import SourceReading, TurnTracker
from heeded.cost.sizes import measure_recurring_text, measure_text
from heeded.model.calls import ContextPassage, PassageVoice
from heeded.model.events import Activation, ActorEvents, AddonText, ContextRewind, Loaded, TypedCommand, Usage
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.shell.paths import resolve_path
from heeded.util.digests import hash_text, skill_version
from heeded.util.text import split_names

SKILL_BODY_PREFIX = "Base directory for this skill: "
_COMMAND_NAME = re.compile(r"<command-name>/?(.{1,300}?)</command-name>")
_COMMAND_ARGS = re.compile(r"\A(?>.*?<command-args>)(.*)</command-args>", re.S)
_ADDED_TO_A_PROMPT = ("<system-reminder>", "<user-prompt-submit-hook>", "<session-start-hook>")
_NOT_TYPED_BY_THE_USER = (*_ADDED_TO_A_PROMPT, "<bash-", "<teammate-message", "Caveat: ")
_NOT_THE_TASK = (*_ADDED_TO_A_PROMPT, "<ide_")
_HOOK_FEEDBACK = re.compile(r"(\w+) hook feedback:|(\w+) operation feedback:\n- \[")
_ALREADY_LOADED = re.compile(r"Skill \S+ is already loaded above")
_BEFORE_A_TOOL = re.compile(r"PreToolUse:\S+")
_FOUND_TOOLS = re.compile(rb'\[\s*\{\s*"(?:type":\s*"tool_reference|tool_name)"')
_REMINDERS = re.compile(r"\s*+(?:<system-reminder>.*?</system-reminder>\s*)*+", re.S)
_BEFORE_A_TOOL_CALL = ("tool_use", "pause_turn")
_NOT_A_COMMANDS_TEXT = (*_NOT_TYPED_BY_THE_USER, "<local-command-", "[Image")
_BUILT_IN_PROMPTS = split_names("init init-verifiers insights pr-comments security-review statusline team-onboarding")
"""The agent's own commands that expand to a prompt. Their rows look like those of a user's command."""
_BUILT_IN_REVIEW = "You are an expert code reviewer. Follow these steps:"
_SEPARATE_ITERATIONS = ("advisor_message", "compaction")
"""The model calls within a response that its own token counts leave out."""
_HAS_SEPARATE_ITERATION = re.compile("|".join(_SEPARATE_ITERATIONS).encode())
_ITERATIONS_DECODER = Decoder(list[ClaudeIteration])


class _ClaudeTypedCommand:
    """A `/name` that the user typed.

    Only later rows show whether it is a skill, a prompt command or a local command.
    """

    def __init__(self, line: int, time: float | None, key: str, name: str, text: str) -> None:
        self.line, self.time, self.key, self.name = line, time, key, name
        arguments = _COMMAND_ARGS.search(text)
        self.arguments = arguments[1] if arguments else ""
        self.tags = text.replace(self.arguments, "", 1)

    def is_custom(self, body: str) -> bool:
        """Return whether the user or a plugin defined it. Many users define a `/review` of their own."""
        if self.name == "review":
            return not body.lstrip().startswith(_BUILT_IN_REVIEW)
        return self.name not in _BUILT_IN_PROMPTS and not self.name.startswith("mcp__")


def restore_typed_command(text: str) -> str:
    """Convert a command from the tags in which it is recorded back to what the user typed. Other text is unchanged."""
    name, arguments = _COMMAND_NAME.search(text), _COMMAND_ARGS.search(text)
    return f"/{name[1]} {arguments[1] if arguments else ''}" if name and text.startswith("<command-") else text


class ClaudeActorReader:
    """Turns the messages of one actor into events."""

    def __init__(self, track: ActorEvents, reading: SourceReading) -> None:
        self.track = track
        self._reading = reading
        self.details = open_details(track, reading)
        self.tools = ClaudeToolCalls(track, reading, self.details)
        self.context = ClaudeContext(track, reading)
        self.hooks = ClaudeHookRuns(track, reading, self.context)
        self.turns = TurnTracker(track)
        self.cwd: str | None = None
        self.last_timestamp: str | float | None = None
        self._usage: dict[str, Usage] = {}
        self._last_reported: ClaudeTokenUsage | None = None
        self._loaded: dict[str | None, Loaded] = {}
        self._prompts_by_parent: dict[str, tuple[str | None, int]] = {}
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
        context = self.context
        if reported := message.usage:
            usage = self._usage.get(key)
            if usage is None:
                usage = self._add_request(merge_usage(Usage(line, time, key, 0, 0, 0, 0, message.model), reported))
            elif usage is not context.last_request or reported != self._last_reported:
                merge_usage(usage, reported)
            self._last_reported = reported
            if message.stop_reason:
                context.has_stopped = True
            if isinstance(row.attribution_skill, str):
                usage.skill = row.attribution_skill
            if reported.iterations is not NULL and _HAS_SEPARATE_ITERATION.search(reported.iterations):
                self._read_iterations(usage, reported)
        else:
            context.skip_request()
        replied = isinstance(message.content, str)
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "tool_use":
                self.turns.tool_calls += self.tools.start(line, time, block, row.cwd)
                self._last_calling_message = key
            elif block.type == "text":
                replied = True
            elif block.type == "thinking" or block.type == "redacted_thinking":
                context.has_thought = True
            else:  # Such as a search that the provider ran, whose results stay in the context.
                context.spoil()
        if replied and self.details:
            content = message.content
            texts = [block.text for block in content if block.type == "text"] if isinstance(content, list) else content
            self.details.add_reply(line, time, texts)
        final = key != self._last_calling_message and message.stop_reason not in _BEFORE_A_TOOL_CALL
        self.turns.set_ending(line, time, "completed" if replied and final else "open")

    def _add_request(self, usage: Usage) -> Usage:
        if self.hooks.messages:
            self.hooks.settle_messages()
        self.context.add_request(usage)
        if self.track.housekeeping:
            usage.context_of = MAIN_ACTOR
        self._usage[usage.key] = usage
        self.track.events.append(usage)
        return usage

    def _read_iterations(self, response: Usage, reported: ClaudeTokenUsage) -> None:
        self.context.spoil()
        for number, step in enumerate(decode(_ITERATIONS_DECODER, reported.iterations)):
            if step.type in _SEPARATE_ITERATIONS:
                key, model = f"{response.key}:{number}", step.model or response.model
                if key not in self._usage:
                    self._usage[key] = Usage(response.line, response.time, key, 0, 0, 0, 0, model)
                    self.track.events.append(self._usage[key])
                merge_usage(self._usage[key], step)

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
                self.context.results.append(block.content)
                if block.is_error:
                    self._read_refusal(line, row, block)
                elif _FOUND_TOOLS.match(block.content):
                    self.context.schemas.read_search_result(block.content)
                self.tools.finish(line, row, block, self.cwd)
            else:
                self.context.spoil()
        if not answers_a_call:
            self._read_user_text(line, row, texts or [""])
        elif texts:
            self.context.texts += texts
            if any(text.startswith("[Request interrupted by user") for text in texts):
                self.turns.set_ending(line, seconds(row.timestamp), "interrupted")

    def _read_refusal(self, line: int, row: ClaudeRow, block: ClaudeContentBlock) -> None:
        if self.tools.is_refused_by_hook(block):
            text = extract_text(block.content)
            moment = named[0] if (named := _BEFORE_A_TOOL.search(text, 0, 300)) else "PreToolUse"
            self.hooks.record_block_message(line, row, moment, block.tool_use_id, text)

    def read_notification(self, line: int, row: ClaudeRow, text: str) -> None:
        """Read the news that a command or a subagent has ended in the background."""
        self.tools.background.read_notification(line, text)
        if name := self.tools.find_background_subagent(text):
            self.track.events.append(report := AddonText(line, seconds(row.timestamp), "subagent", name, 0))
            self.context.add_size(report, row, text)

    def _read_user_text(self, line: int, row: ClaudeRow, texts: list[str]) -> None:
        time = seconds(row.timestamp)
        self.context.texts += texts
        for text in texts:
            if text.startswith(_ADDED_TO_A_PROMPT):
                self.hooks.read_inline_output(line, time, text)
        if not row.is_meta:
            self.context.begin_turn()
            texts = [_REMINDERS.sub("", text, 1) or text for text in texts]
        text = next((text for text in texts if not text.startswith(_NOT_TYPED_BY_THE_USER)), texts[0])
        body = next((text for text in texts if text.startswith(SKILL_BODY_PREFIX)), None)
        if body and (row.is_meta or self._command or self.tools.awaiting_body):
            self._read_skill_body(line, time, body, row.sourceToolUseID)
        elif row.is_compact_summary:
            self.track.continued = self.track.continued or not self.turns.count
        elif text.startswith("[Request interrupted by user"):
            self.turns.set_ending(line, time, "interrupted")
        elif text.startswith(NOTIFICATIONS):
            self.read_notification(line, row, text)
        elif feedback := _HOOK_FEEDBACK.match(text):
            self.context.begin_turn()
            if row.hook_text_lead is not NULL:
                self.context.texts.append(wrap_in_reminder(extract_text(row.hook_text_lead)))
            self.hooks.record_block_message(line, row, feedback[1] or f"PostToolUse:{feedback[2]}", None, text)
        elif text.startswith("<local-command-std"):
            self.finish_local_command(text)
        elif text.startswith("<command-") and (name := _COMMAND_NAME.search(text)):
            # Version 2.0 echoes the model's own `Skill` call in the form of a typed command.
            if not row.is_meta and all(call.name != name[1] for call, _ in self.tools.awaiting_body.values()):
                self._note_rewind(line, time, row)
                self._command = _ClaudeTypedCommand(line, time, self._get_prompt_key(line, row), name[1], text)
                self.add_passage(line, time, "prompt", restore_typed_command(text))
        elif row.is_meta:
            if row.sourceToolUseID in self.tools.awaiting_body:
                self._read_skill_body(line, time, text, row.sourceToolUseID)
            elif self._command:  # A typed command's own text is the prompt.
                self.add_passage(line, time, "prompt", text)
                if text and not text.startswith(_NOT_A_COMMANDS_TEXT) and self._command.is_custom(text):
                    self._read_skill_body(line, time, text, None)
        elif not text.startswith(_NOT_TYPED_BY_THE_USER) or (self.track.actor and "<teammate-message" in text):
            self._command = None
            self.tools.awaiting_body.clear()
            self.tools.mentioned_subagents.clear()
            self._note_rewind(line, time, row)
            self.turns.begin(line, time, self._get_prompt_key(line, row), sum(map(len, texts)))
            self.add_passage(
                line, time, "prompt", "\n".join(each for each in texts if not each.startswith(_NOT_THE_TASK))
            )

    def _note_rewind(self, line: int, time: float | None, row: ClaudeRow) -> None:
        """Record a prompt that follows the same row as an earlier one, whose turn and later ones it replaces."""
        if row.parent_uuid:
            earlier, start = self._prompts_by_parent.get(row.parent_uuid, (row.uuid, line))
            self._prompts_by_parent[row.parent_uuid] = row.uuid, line
            if earlier != row.uuid:
                self.track.events.append(ContextRewind(line, time, start))

    def add_passage(
        self, line: int, time: float | None, voice: PassageVoice, text: str | Callable[[], str], by: str | None = None
    ) -> None:
        self._reading.on_passage(self.track, ContextPassage(line, time, voice, text, by))

    def finish_local_command(self, output: str = "") -> None:
        """Record the pending typed command, which did not reach the model.

        It was one of the agent's own commands, a skill whose subagent has now answered, or one that failed to load.
        """
        if self._command and is_inline_failure(output) and self._command.is_custom(""):
            activation = Activation(self._command.line, self._command.time, self._command.name, "user")
            explain_failed_activation(activation, output)
            self._begin_typed_turn()
            self.track.events.append(activation)
        command, self._command = self._command, None
        if command:
            self.track.events.append(TypedCommand(command.line, command.time, command.name))

    def record_unknown_command(self, line: int, time: float | None, name: str) -> None:
        self._begin_typed_turn()
        self.track.events.append(Activation(line, time, name.removeprefix("/"), "user", "failed", unknown=True))

    def record_carried_skill(self, line: int, time: float | None, name: str | None, path: str, text: str) -> None:
        """Record a skill whose text was carried over into the context, without a new request for it."""
        loaded = _build_loaded_event(line, time, name, text, "")
        loaded.carried = True
        loaded.size += measure_text(f"### Skill: {name}\nPath: {path}\n\n")
        self.track.events.append(loaded)
        self.add_passage(line, time, "skill", text, loaded.folder or name)

    def _read_skill_body(self, line: int, time: float | None, text: str, call: str | None) -> None:
        waiting = self.tools.awaiting_body
        if call is None and not self._command and waiting:
            # Older versions do not say which call a body answers.
            folder = text.partition("\n")[0].replace("\\", "/").rpartition("/")[2]
            named = (key for key, (asked, _) in waiting.items() if asked.name.rpartition(":")[2] == folder)
            call = next(named, next(iter(waiting)))
        name, arguments, opening = None, "", ""
        if call in waiting:
            activation, arguments = waiting.pop(call)
            name, opening = activation.name, f"Launching skill: {activation.name}"
        elif command := self._begin_typed_turn():
            name, arguments, opening = command.name, command.arguments, command.tags
            self.track.events.append(Activation(command.line, command.time, name, "user"))
        loaded = _build_loaded_event(line, time, name, text, arguments)
        loaded.size += measure_text(opening)
        if _ALREADY_LOADED.match(text):  # The earlier body applies, and only this notice is new.
            earlier = self._loaded.get(name) or Loaded(line, time, name, None, None, None)
            loaded.folder, loaded.version, loaded.chars = earlier.folder, earlier.version, earlier.chars
        self._loaded[name] = loaded
        self.track.events.append(loaded)
        self.add_passage(line, time, "skill", text, loaded.folder or name)

    def _finish_prompt_command(self) -> None:
        command = self._begin_typed_turn()
        if command:
            self.track.events.append(TypedCommand(command.line, command.time, command.name))

    def _begin_typed_turn(self) -> _ClaudeTypedCommand | None:
        command, self._command = self._command, None
        if command:
            self.tools.mentioned_subagents.clear()
            self.turns.begin(command.line, command.time, command.key, len(command.arguments))
        return command

    def _get_prompt_key(self, line: int, row: ClaudeRow) -> str:
        return row.uuid or hash_text(f"{self.track.session}:{self.track.actor}:{line}")

    def close(self) -> None:
        self.finish_local_command()
        self.tools.close()
        self.hooks.close()
        self.turns.end()
        self.track.ended = seconds(self.last_timestamp)


def _build_loaded_event(line: int, time: float | None, name: str | None, text: str, arguments: str) -> Loaded:
    folder, body = None, text
    if text.startswith(SKILL_BODY_PREFIX):
        header, _, body = text.partition("\n")
        folder = resolve_path(header.removeprefix(SKILL_BODY_PREFIX).strip(), None, None)
    # The agent appends or substitutes the arguments. They come from the user, so they must not affect the version.
    without_arguments, appended, _ = body.rpartition("\n\nARGUMENTS: ")
    if appended:
        body = without_arguments
    elif arguments.strip():
        body = re.sub(rf"(?<!\w){re.escape(arguments.strip())}(?!\w)", "$ARGUMENTS", body)
    return Loaded(line, time, name, folder, skill_version(body), len(text), size=measure_recurring_text(text))

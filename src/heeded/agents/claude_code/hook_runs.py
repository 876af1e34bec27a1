"""Turn the rows that the user's hooks leave in a Claude Code transcript into events."""

import json
import re

from heeded.agents.claude_code.parsing import (
    INTERNAL_HOOK_COMMAND,
    ClaudeAttachment,
    ClaudeRow,
)
from heeded.agents.jsonl import extract_text
from heeded.agents.reading import SourceReading
from heeded.model.calls import ContextPassage
from heeded.model.events import ActorEvents, HookRun, ListingOffer
from heeded.model.vocabulary import HookStatus, runs_own_hook
from heeded.shell.label import build_command_label
from heeded.util.digests import hash_text

HOOK_ATTACHMENTS: dict[str, HookStatus] = {
    "hook_success": "fired",
    "hook_additional_context": "fired",
    "hook_blocking_error": "fired",  # Blocking is what such a hook is for.
    "hook_non_blocking_error": "failed",
    "hook_error_during_execution": "failed",
    "hook_cancelled": "cancelled",
}
_STDOUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_ANSI_STYLE = re.compile(r"\x1b\[\d+m")
_NOTICE = re.compile(
    r"(\w+(?::\S+)?) \[(.{1,4000}?)\] (completed|cancelled|failed)(?: with non-blocking status code (\d{1,3}))?", re.S
)
_BLOCK_MESSAGE_PREFIX = re.compile(r"[^\[]{0,120}\[(.{1,4000}?)\]: ", re.S)
_PLUGIN_FOLDER = re.compile(r"[/\\]plugins[/\\]cache[/\\][^/\\]+[/\\]([\w.-]+)[/\\]")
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
        self._plugin_texts: dict[str, str] = {}
        """What each hook of an unnamed plugin first added to the context, by its command."""

    def record_run(
        self, line: int, time: float | None, call: str | None, hook_name: str, command: str
    ) -> HookRun | None:
        """Return the event for one run of a hook, adding it if it is new.

        Return None for internal hooks and heeded's own.
        """
        if command == INTERNAL_HOOK_COMMAND or runs_own_hook(command):
            return None
        event = hook_name.partition(":")[0]
        key = (call or line, event, command)
        if key not in self._runs:
            name, version = self._identify_command(command) if command else (f"{event} hook", None)
            self._runs[key] = HookRun(line, time, name, version, hook_name, call=call)
            if "plugins" in command and (folder := _PLUGIN_FOLDER.search(command)):
                self._runs[key].plugin = folder[1]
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
        if text and "PLUGIN_ROOT" in command:
            self._plugin_texts.setdefault(command, text)
        self._reading.on_passage(self._track, ContextPassage(line, time, "hook", text, name, command=command))

    def read_stop_summary(self, line: int, time: float | None, row: ClaudeRow) -> None:
        commands = [info.command for info in row.hook_infos or () if not runs_own_hook(info.command)]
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

    def close(self) -> None:
        """Name the plugin of each hook that runs from a plugin's root, if its text names the skills of only one."""
        if not self._plugin_texts:
            return
        offers = (event for event in self._track.events if type(event) is ListingOffer and event.kind == "skill")
        skills = {entry.name for offer in offers for entry in offer.entries if ":" in entry.name}
        named = {
            command: {name.partition(":")[0] for name in skills if name in text}
            for command, text in self._plugin_texts.items()
        }
        for (_, _, command), run in self._runs.items():
            if len(named.get(command, ())) == 1:
                (run.plugin,) = named[command]

    def _identify_command(self, command: str) -> tuple[str, str]:
        """Return the display name and the version of a hook's command."""
        if command not in self._labels:
            self._labels[command] = build_command_label(command), hash_text(command)
        return self._labels[command]

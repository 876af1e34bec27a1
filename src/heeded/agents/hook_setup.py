"""Add heeded's hook to an agent's settings, and remove it. An agent's `hooks.py` defines one `HookInstaller`, as
`SETUP`, and one for the hook that enforces rules, as `ENFORCING_SETUP`.

An installer only computes the new text of each file. `heeded.fixes` writes the files, and undoes the change
exactly. `JsonHookInstaller` serves every agent that lists its hooks in a JSON file.
"""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.agents.settings_files import (
    MAX_BYTES,
    JsoncMember,
    JsoncNode,
    LayeredSettings,
    append_member,
    is_blank_jsonc,
    is_empty_container,
    parse_jsonc,
    remove_member,
)
from heeded.agents.settings_review import review_settings
from heeded.model.edits import KeyPath
from heeded.util.bounded_reads import read_bytes
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

HookInstallStatus = Literal["installed", "outdated", "untrusted", "disabled", "absent"]

ENFORCING_TIMEOUT = 10
"""The seconds that an agent gives the enforcing hook. The hook ends itself earlier, and so lets the call pass."""

_MAX_BYTES = 4 * 2**20


class SettingsDocument(NamedTuple):
    """A settings file and its text. `text` is None if the file does not exist."""

    path: Path
    text: str | None


class HookInstallSpec(NamedTuple):
    """The hook to install for one agent: its events, script, spool folder and limits.

    A hook with an `interpreter` is a Python script that may answer the agent. Any other only records.
    """

    agent: str
    events: tuple[str, ...]
    script: Path
    spool: Path
    limits: dict[str, int]
    interpreter: Path | None = None

    def build_command(self, event: str) -> str:
        """Build the shell command that the agent runs for `event`.

        It always exits with 0. A shell exits with 2 when its script is missing, and an agent takes 2 to mean "block".
        """
        call = f"{_quote_path(self.script)} {self.agent} {event}"
        if self.interpreter:  # The braces also silence the shell's own notice that the script was killed.
            return f"{{ {_quote_path(self.interpreter)} -I {call} || cat >/dev/null; }} 2>/dev/null; exit 0"
        return f"/bin/sh {call} 2>/dev/null || cat >/dev/null; exit 0"


def _quote_path(path: Path) -> str:
    # Gemini CLI expands `$NAME` anywhere in its settings, so empty quotes are inserted after each `$`.
    return "'" + str(path).replace("'", "'\\''").replace("$", "$''") + "'"


class HookInstaller(Protocol):
    """Computes the edits that add heeded's hook to one agent's settings, or remove it."""

    def get_agent_folder(self, environment: UserEnvironment) -> Path:
        """Return the agent's own folder. If it does not exist, the agent is assumed not to be in use."""

    def list_files(self, environment: UserEnvironment) -> list[Path]:
        """List the files that the other methods receive, in this order. The first holds the hooks."""

    def add_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        """Return the documents with the hook added. `documents` must not already contain heeded's hook."""

    def remove_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]: ...

    def get_install_state(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> HookInstallStatus: ...

    def find_disabling_setting(self, environment: UserEnvironment) -> str | None:
        """Describe the setting that stops the agent from running the hook, and where it is set."""


def read_text_to_edit(path: Path, max_bytes: int = MAX_BYTES) -> str | None:
    """Read a file exactly as it is, or return None if there is none. A `ValueError` says why it cannot be edited."""
    try:
        return read_bytes(path, max_bytes).decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8") from error
    except OSError as error:
        raise ValueError(error.strerror or "it cannot be read") from error


def read_document(path: Path, max_bytes: int = _MAX_BYTES) -> SettingsDocument:
    try:
        return SettingsDocument(path, read_text_to_edit(path, max_bytes))
    except ValueError as error:
        raise build_unusable_file_error(path, str(error)) from error


def build_unusable_file_error(path: Path, reason: str) -> HeededError:
    return HeededError(f"Cannot use {path}: {reason}. It was left untouched. Repair it, then run the command again.")


def find_rejection(
    agent: Agent, environment: UserEnvironment, paths: Iterable[Path], places: Collection[KeyPath]
) -> str | None:
    """Say why the agent would discard what is written at these places of these files, and what to do about it."""
    layout, real_paths = get_layout(agent), set(map(os.path.realpath, paths))
    for find in (layout.hooks, layout.servers, layout.settings) if layout else ():
        for location in find(environment):
            is_read = not location.belongs_in and os.path.realpath(location.path) in real_paths
            for fault in review_settings(location.path, location.format).faults if is_read and location.format else ():
                if fault.drops is not None and any(keys[: len(fault.drops)] == fault.drops for keys in places):
                    step = "Run: heeded fix" if fault.rule.repair else f"Next: {fault.rule.fix}"
                    return redact(f"{location.path}: {fault.rule.reason}. {step}")
    return None


class JsonHookHandler(NamedTuple):
    """One hook command in a settings file. `trail` is the path to it from the root, as (container, member) pairs."""

    event: str
    place: tuple[int, ...]
    value: Any
    trail: tuple[tuple[JsoncNode, JsoncMember], ...]

    def runs(self, script: str) -> bool:
        """Return whether this handler runs the script of this name, from whichever data folder."""
        commands = [self.value.get(key) for key in ("command", "bash")] if isinstance(self.value, dict) else []
        return any(isinstance(text, str) and f"/{script}" in text for text in commands)


@dataclass(frozen=True, kw_only=True)
class JsonHookInstaller:
    """The installer for an agent that lists its hooks in a JSON file, under `hooks` and then by event."""

    home: Callable[[UserEnvironment], Path]
    file: str
    fields: Mapping[str, object]
    """The fields of a handler other than its type and command."""
    command_key: str = "command"
    grouped: bool = True
    """Whether an event lists groups of handlers instead of the handlers themselves."""
    own_file: Mapping[str, object] = field(default_factory=dict)
    """The initial content of the file, for an agent that lets each tool have a hooks file of its own."""
    switch: Callable[[UserEnvironment], str | None] = lambda environment: None

    def get_agent_folder(self, environment: UserEnvironment) -> Path:
        return self.home(environment)

    def list_files(self, environment: UserEnvironment) -> list[Path]:
        return [self.home(environment) / self.file]

    def find_disabling_setting(self, environment: UserEnvironment) -> str | None:
        return self.switch(environment)

    def build_handler(self, hook: HookInstallSpec, event: str) -> dict[str, object]:
        return {"type": "command", self.command_key: hook.build_command(event), **self.fields}

    def add_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        document = documents[0]
        for event in hook.events:
            entry = {"hooks": [self.build_handler(hook, event)]} if self.grouped else self.build_handler(hook, event)
            document = self.add_entry(document, event, entry)
        return [document]

    def add_entry(self, document: SettingsDocument, event: str, entry: object) -> SettingsDocument:
        """Return the document with `entry` appended to the list for `event`, creating the list if needed."""
        path, text = document.path, document.text or ""
        if is_blank_jsonc(text):
            text += ("\n" if text.strip() else "") + self._build_initial_text()
        root = _parse_root(SettingsDocument(path, text))
        hooks = root.find_member("hooks")
        if not hooks:
            return SettingsDocument(path, append_member(text, root, "hooks", {event: [entry]}))
        if not isinstance(hooks.node.value, dict):
            raise build_unusable_file_error(path, '"hooks" is not an object')
        listed = hooks.node.find_member(event)
        if not listed:
            return SettingsDocument(path, append_member(text, hooks.node, event, [entry]))
        if not isinstance(listed.node.value, list):
            raise build_unusable_file_error(path, f'"{event}" under "hooks" is not a list')
        return SettingsDocument(path, append_member(text, listed.node, None, entry))

    def remove_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        document = self.remove_handlers(documents[0], lambda handler: handler.runs(hook.script.name))
        return [
            SettingsDocument(document.path, None)
            if self.own_file and document.text == self._build_initial_text()
            else document
        ]

    def remove_handlers(
        self, document: SettingsDocument, is_unwanted: Callable[[JsonHookHandler], bool]
    ) -> SettingsDocument:
        while unwanted := next(filter(is_unwanted, self.iter_handlers(document)), None):
            document = SettingsDocument(document.path, _remove_handler(document.text or "", unwanted))
        return document

    def get_install_state(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> HookInstallStatus:
        own = [handler for handler in self.iter_handlers(documents[0]) if handler.runs(hook.script.name)]
        is_current = sorted(handler.event for handler in own) == sorted(hook.events) and all(
            handler.value == self.build_handler(hook, handler.event) for handler in own
        )
        return "absent" if not own else "installed" if is_current else "outdated"

    def iter_handlers(self, document: SettingsDocument) -> Iterator[JsonHookHandler]:
        root = _parse_root(document)
        hooks = root.find_member("hooks")
        if not hooks:
            return
        for listed in hooks.node.members:
            for index, entry in enumerate(listed.node.members):
                event, trail = listed.key or "", ((root, hooks), (hooks.node, listed), (listed.node, entry))
                if not self.grouped:
                    yield JsonHookHandler(event, (index,), entry.node.value, trail)
                elif group := entry.node.find_member("hooks"):
                    for rank, member in enumerate(group.node.members):
                        yield JsonHookHandler(event, (index, rank), member.node.value, (*trail, (group.node, member)))

    def _build_initial_text(self) -> str:
        return json.dumps(self.own_file, indent=2) + "\n"


def _remove_handler(text: str, handler: JsonHookHandler) -> str:
    """Remove a handler from the text, together with each container that it leaves empty."""
    for parent, member in reversed(handler.trail):
        shorter = remove_member(text, parent, member)
        if not is_empty_container(shorter, parent._replace(end=parent.end - len(text) + len(shorter))):
            break
    return shorter


def _parse_root(document: SettingsDocument) -> JsoncNode:
    if document.text is None or is_blank_jsonc(document.text):
        return JsoncNode(0, 0, {}, [])
    try:
        root = parse_jsonc(document.text)
    except ValueError as error:
        raise build_unusable_file_error(document.path, f"it is not valid JSON ({error})") from error
    except RecursionError as error:
        raise build_unusable_file_error(document.path, "it is nested too deeply") from error
    if not isinstance(root.value, dict):
        raise build_unusable_file_error(document.path, "it is not a JSON object")
    return root


def build_layered_switch(
    project_folder: str, home: Callable[[UserEnvironment], Path]
) -> Callable[[UserEnvironment], str | None]:
    """Build the `switch` for an agent whose local, project and user settings can each disable all hooks.

    The most local one wins.
    """

    def switch(environment: UserEnvironment) -> str | None:
        project, user = environment.project / project_folder, home(environment)
        return find_disable_all_hooks(
            project / "settings.local.json", project / "settings.json", user / "settings.json"
        )

    return switch


def find_disable_all_hooks(*files: Path) -> str | None:
    """Describe where `disableAllHooks` is set, if the first of `files` that has it sets it to true."""
    value, path = LayeredSettings(*files).find("disableAllHooks")
    return f"disableAllHooks in {path}" if value is True else None

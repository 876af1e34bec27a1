"""The setup of every agent that lists its hooks in a JSON file, under `hooks` and then by event."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from heeded.agents import jsonc
from heeded.agents.environment import Environment
from heeded.agents.hook_setup import Condition, Document, Hook, refused
from heeded.agents.jsonc import Member, Node
from heeded.agents.settings_files import Settings
from heeded.evidence.vocabulary import OWN_HOOK


class Handler(NamedTuple):
    """One command in the file. `trail` leads to it from the root, as pairs of a container and its member."""

    event: str
    place: tuple[int, ...]
    value: Any
    trail: tuple[tuple[Node, Member], ...]

    @property
    def is_own(self) -> bool:
        commands = [self.value.get(key) for key in ("command", "bash")] if isinstance(self.value, dict) else []
        return any(isinstance(text, str) and f"/{OWN_HOOK}" in text for text in commands)


@dataclass(frozen=True, kw_only=True)
class JsonHooks:
    home: Callable[[Environment], Path]
    file: str
    fields: Mapping[str, object]
    """A handler's fields beside its type and command."""
    command_key: str = "command"
    grouped: bool = True
    """Whether an event lists groups of handlers, and not the handlers themselves."""
    own_file: Mapping[str, object] = field(default_factory=dict)
    """What the file starts as, where the agent gives each party a file of its own."""
    switch: Callable[[Environment], str | None] = lambda environment: None

    def folder(self, environment: Environment) -> Path:
        return self.home(environment)

    def files(self, environment: Environment) -> list[Path]:
        return [self.home(environment) / self.file]

    def disabled_by(self, environment: Environment) -> str | None:
        return self.switch(environment)

    def handler(self, hook: Hook, event: str) -> dict[str, object]:
        return {"type": "command", self.command_key: hook.command(event), **self.fields}

    def added(self, documents: list[Document], hook: Hook) -> list[Document]:
        document = documents[0]
        for event in hook.events:
            entry = {"hooks": [self.handler(hook, event)]} if self.grouped else self.handler(hook, event)
            document = self.with_entry(document, event, entry)
        return [document]

    def with_entry(self, document: Document, event: str, entry: object) -> Document:
        path, text = document.path, document.text or ""
        if jsonc.is_blank(text):
            text += ("\n" if text.strip() else "") + self._seed()
        root = _root(Document(path, text))
        if not (hooks := root.member("hooks")):
            return Document(path, jsonc.appended(text, root, "hooks", {event: [entry]}))
        if not isinstance(hooks.node.value, dict):
            raise refused(path, '"hooks" is not an object')
        if not (listed := hooks.node.member(event)):
            return Document(path, jsonc.appended(text, hooks.node, event, [entry]))
        if not isinstance(listed.node.value, list):
            raise refused(path, f'"{event}" under "hooks" is not a list')
        return Document(path, jsonc.appended(text, listed.node, None, entry))

    def removed(self, documents: list[Document], hook: Hook) -> list[Document]:
        document = self.without(documents[0], lambda handler: handler.is_own)
        return [Document(document.path, None) if self.own_file and document.text == self._seed() else document]

    def without(self, document: Document, is_unwanted: Callable[[Handler], bool]) -> Document:
        while unwanted := next(filter(is_unwanted, self.handlers(document)), None):
            document = Document(document.path, _without(document.text or "", unwanted))
        return document

    def condition(self, documents: list[Document], hook: Hook) -> Condition:
        own = [handler for handler in self.handlers(documents[0]) if handler.is_own]
        is_current = sorted(handler.event for handler in own) == sorted(hook.events) and all(
            handler.value == self.handler(hook, handler.event) for handler in own
        )
        return "absent" if not own else "installed" if is_current else "outdated"

    def handlers(self, document: Document) -> Iterator[Handler]:
        root = _root(document)
        hooks = root.member("hooks")
        if not hooks:
            return
        for listed in hooks.node.members:
            for index, entry in enumerate(listed.node.members):
                event, trail = listed.key or "", ((root, hooks), (hooks.node, listed), (listed.node, entry))
                if not self.grouped:
                    yield Handler(event, (index,), entry.node.value, trail)
                elif group := entry.node.member("hooks"):
                    for rank, member in enumerate(group.node.members):
                        yield Handler(event, (index, rank), member.node.value, (*trail, (group.node, member)))

    def _seed(self) -> str:
        return json.dumps(self.own_file, indent=2) + "\n"


def _without(text: str, handler: Handler) -> str:
    """A container that held nothing else goes with it."""
    for parent, member in reversed(handler.trail):
        shorter = jsonc.without(text, parent, member)
        if not jsonc.is_empty(shorter, parent._replace(end=parent.end - len(text) + len(shorter))):
            break
    return shorter


def _root(document: Document) -> Node:
    if document.text is None or jsonc.is_blank(document.text):
        return Node(0, 0, {}, [])
    try:
        root = jsonc.parse(document.text)
    except ValueError as error:
        raise refused(document.path, f"it is not valid JSON ({error})") from error
    except RecursionError as error:
        raise refused(document.path, "it is nested too deeply") from error
    if not isinstance(root.value, dict):
        raise refused(document.path, "it is not a JSON object")
    return root


def layered_switch(project_folder: str, home: Callable[[Environment], Path]) -> Callable[[Environment], str | None]:
    """For agents whose local, project and user settings can each turn all hooks off, the nearest deciding."""

    def switch(environment: Environment) -> str | None:
        project, user = environment.project / project_folder, home(environment)
        return all_hooks_off(project / "settings.local.json", project / "settings.json", user / "settings.json")

    return switch


def all_hooks_off(*files: Path) -> str | None:
    value, path = Settings(*files).find("disableAllHooks")
    return f"disableAllHooks in {path}" if value is True else None

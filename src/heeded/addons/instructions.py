"""Finds the instruction files that an agent would read, follows their `@path` imports, and joins a file with its
imports into one text.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from heeded.addons.addon import Addon, AddonFileCache, DiscoveredAddon
from heeded.addons.skills import MAX_FOLDERS, read_addon_text
from heeded.agents import list_agents
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout, ImportSyntax, get_layout
from heeded.util.digests import FRONT_MATTER
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

MAX_IMPORTS = 5_000

_CODE = r"^[ \t]*```.*?(?:^[ \t]*```|\Z)|``[^\n]*?``|`[^`\n]*`"
_DOCUMENT_SUFFIXES = (".md", ".mdc", ".mdx", ".markdown", ".txt", ".rst")
_PART_HEADING = re.compile(r"^Text of .+:$", re.MULTILINE)


class ImportMention(NamedTuple):
    """An `@name` outside code. It is an import if such a file exists."""

    name: str
    start: int
    end: int


class ImportedFile(NamedTuple):
    name: str
    """As the importing file spells it."""
    path: Path
    importer: Path
    text: str | None
    """None if there is no such file."""

    @property
    def is_document(self) -> bool:
        """Whether the name looks like a file meant for the model, unlike `@alice` or `@types/node`, even if the file is
        missing.
        """
        return self.path.suffix.lower() in _DOCUMENT_SUFFIXES


def find_import_mentions(text: str, syntax: ImportSyntax) -> Iterator[ImportMention]:
    skipped = "|".join((_CODE, *syntax.skipped))
    pattern = rf"{skipped}|(?<![^\s{re.escape(syntax.openers)}])@(?P<name>(?:\\ |[^\s#`\]])+)"
    for found in re.finditer(pattern, text, re.MULTILINE | re.DOTALL):
        name = (found["name"] or "").rstrip(syntax.closers)
        if name:
            yield ImportMention(name.replace("\\ ", " "), found.start(), found.start("name") + len(name))


def resolve_import(name: str, importer: Path, home: Path) -> Path:
    """Return the path of an import.

    If the importer is a link, the path may be relative to the link or to its target.
    """
    starts = [home] if name.startswith("~/") else [importer.parent, Path(os.path.realpath(importer)).parent]
    paths = [Path(os.path.normpath(start / name.removeprefix("~/"))) for start in starts]
    return next(filter(os.path.isfile, paths), paths[0])


def check_import_count(file: Path, count: int) -> None:
    if count > MAX_IMPORTS:
        raise HeededError(f"{file} imports over {MAX_IMPORTS:,} files, which is the limit. Import fewer.")


def follow_imports(
    file: Path, text: str, home: Path, syntax: ImportSyntax, hops: int, within: tuple[Path, ...] = ()
) -> list[ImportedFile]:
    """List each file that `text`, located at `file`, imports directly or indirectly, including missing ones.

    If `within` is given, a file outside those folders counts as missing.
    """
    found: list[ImportedFile] = []
    seen, waiting = {os.path.realpath(file)}, deque([(file, text, hops)])
    while waiting:
        importer, importing_text, hops_left = waiting.popleft()
        for mention in find_import_mentions(importing_text, syntax) if hops_left and "\0" not in importing_text else ():
            path = resolve_import(mention.name, importer, home)
            real = os.path.realpath(path)
            if real in seen:
                continue
            is_in_reach = not within or any(Path(real).is_relative_to(top.resolve()) for top in within)
            imported = read_addon_text(path) if is_in_reach and os.path.isfile(path) else None
            found.append(ImportedFile(mention.name, path, importer, imported))
            if imported is not None:
                check_import_count(file, len(seen))
                seen.add(real)
                waiting.append((path, imported, hops_left - 1))
    return list(dict.fromkeys(found))


def join_imports(file: Path, text: str, imports: list[ImportedFile], home: Path, syntax: ImportSyntax) -> str:
    """Return one text that holds the file and its imports, and that imports nothing wherever it is put."""
    missing = {each.path for each in imports if each.text is None and each.is_document}

    def quote_imports(importer: Path, own_text: str) -> str:
        for mention in reversed(list(find_import_mentions(own_text, syntax))):
            path = resolve_import(mention.name, importer, home)
            if path in missing or os.path.isfile(path):
                own_text = f"{own_text[: mention.start]}`{mention.name}`{own_text[mention.end :]}"
        return own_text.strip()

    parts = [quote_imports(file, text)]
    for each in imports:
        if each.text and "\0" not in each.text:
            parts += [f"Text of {each.name}:", quote_imports(each.path, FRONT_MATTER.sub("", each.text))]
    return "\n\n".join(parts) + "\n"


def split_joined_imports(text: str) -> list[str]:
    """Split a text that `join_imports` made into the texts of its files. Any other text is one part."""
    return _PART_HEADING.split(text)


_DEPENDENCY_FOLDERS = frozenset(("node_modules", "__pycache__", "site-packages", "venv", "vendor"))
_BUILD_FOLDERS = frozenset(("target", "dist", "build"))
"""Usual names for a build's output.

They are also used for a build's source, so they are skipped only if git ignores them.
"""
_EVERY_FILE = ("**", "**/*", "*")


def find_addon_subfolders(environment: UserEnvironment) -> list[tuple[Path, set[str]]]:
    """List the project's subfolders that hold a name that some agent looks for, with those names, nearest first.

    A home is not searched, since its subfolders are other projects.
    """
    top, wanted = str(environment.project), set[str]()
    for layout in filter(None, map(get_layout, list_agents())):
        wanted.update(layout.nested_instructions(environment), (layout.nested_skills or "").split("/")[:1])
    if environment.home.is_relative_to(top):
        return []
    found, count = [], 1
    for folder in walk_folders(top):
        names = wanted.intersection(entry.name for entry in folder.entries)
        if names and folder.depth:
            found.append((Path(folder.path), names))
        folder.subfolders = [entry for entry in folder.subfolders if _is_searched(entry.name, folder.path, top)]
        count += len(folder.subfolders)
        if count > MAX_FOLDERS:
            raise HeededError(f"{top} holds over {MAX_FOLDERS:,} folders, which is the limit. Work in a part of it.")
    return sorted(found, key=lambda each: len(each[0].parts))


def _is_searched(name: str, parent: str, top: str) -> bool:
    is_output = name in _BUILD_FOLDERS and _is_ignored(Path(parent, name), top)
    return not (name.startswith(".") or name in _DEPENDENCY_FOLDERS or is_output)


def _is_ignored(folder: Path, top: str) -> bool:
    """Return whether a .gitignore in the project names the folder, by name or by path.

    The nearest matching line decides.
    """
    for above in takewhile(lambda above: above.is_relative_to(top), folder.parents):
        path = f"/{folder.relative_to(above).as_posix()}"
        with suppress(OSError):
            for line in reversed(read_addon_text(above / ".gitignore").splitlines()):
                pattern = line.strip().removeprefix("!").removeprefix("**/").rstrip("*").rstrip("/")
                if pattern == folder.name or ("/" in pattern and fnmatchcase(path, f"/{pattern.lstrip('/')}")):
                    return not line.startswith("!")
    return False


def discover_instruction_files(
    layout: AgentLayout, environment: UserEnvironment, below: list[tuple[Path, set[str]]], documents: AddonFileCache
) -> Iterator[DiscoveredAddon]:
    """Yield the instruction files that an agent would find, with the files that they import."""
    names = layout.nested_instructions(environment)
    nested = [AddonLocation(folder / name, "project") for folder, present in below for name in names if name in present]
    imported: set[str] = set()

    def sightings(
        location: AddonLocation, on_demand: bool, importer: Path | None, depth: int
    ) -> Iterator[DiscoveredAddon]:
        if not os.path.isfile(location.path):
            return
        document = documents[location.path]
        fields = document.header.fields
        applies_to = fields.get("paths") if "rules" in location.path.parts else fields.get("applyTo")
        on_demand = on_demand or bool(applies_to and applies_to not in _EVERY_FILE)
        addon = Addon(
            kind="instructions",
            name=to_storable_text(location.path.name),
            path=to_storable_text(location.path),
            scope=location.scope,
            plugin=location.plugin,
            description=to_storable_text(document.header.get_text("description")),
            text=document.text,
            imported_by=to_storable_text(importer) if importer else None,
            fault=document.fault,
        )
        yield DiscoveredAddon(
            addon=addon, identity=(location.path,), fields=fields, on_demand=on_demand, rule=location.rule
        )
        if depth < layout.import_depth and not location.rule and location.path.name not in layout.no_imports_in:
            mentions = find_import_mentions(document.text or "", layout.import_syntax)
            paths = (resolve_import(mention.name, location.path, environment.home) for mention in mentions)
            for path in filter(os.path.isfile, paths):
                real = os.path.realpath(path)
                if real not in imported:
                    imported.add(real)
                    yield from sightings(
                        AddonLocation(path, location.scope, plugin=location.plugin), on_demand, location.path, depth + 1
                    )

    for locations, on_demand in ((layout.instructions(environment), False), (nested, True)):
        for location in locations:
            for count, sighting in enumerate(sightings(location, on_demand, None, 0)):
                check_import_count(location.path, count)
                yield sighting

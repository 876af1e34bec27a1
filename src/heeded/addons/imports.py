"""Finds and follows the `@path` imports of an instruction file, and joins a file with its imports into one text."""

import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from heeded.addons.skill_file import read_addon_text
from heeded.agents.layout import ImportSyntax
from heeded.util.digests import FRONT_MATTER
from heeded.util.errors import HeededError

MAX_IMPORTS = 5_000

_CODE = r"^[ \t]*```.*?(?:^[ \t]*```|\Z)|``[^\n]*?``|`[^`\n]*`"
DOCUMENT_SUFFIXES = (".md", ".mdc", ".mdx", ".markdown", ".txt", ".rst")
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
        return self.path.suffix.lower() in DOCUMENT_SUFFIXES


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

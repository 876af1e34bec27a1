"""Reads what every new file must hold: a licence header, front matter, a first line, a base class."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement, is_softened, mask_spans
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import SOURCE, FileScope, build_ban, find_suffixes
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_HEADER = Phrase(
    r"\b(?:licen[sc]e|copyright|spdx|asf)(?:[ /-](?:licen[sc]e|copyright|2\.0))* (?:headers?|notices?|boilerplate)"
)
_EVERY_FILE = Phrase(r"\b(?:all|every|each|new)\b(?:[^.;]{0,40}\bfiles?\b| `)")
_FRONT_MATTER = Phrase(
    r"(?:(?:all|every|each|new|start) )*(skill|agent|command)s?\b[^.]{0,120}?\b(?:with|include|have|requires?|needs?) "
    r"(?:\w+ ){0,2}front[- ]?matter\b"
)
_DOCUMENT_KINDS = {"skill": "SKILL.md", "agent": "**/agents/*.md", "command": "**/commands/*.md"}
_FIRST_LINE = Phrase(
    r"`(from __future__ import annotations|declare\(strict_types=1\);?|# frozen_string_literal: true|#pragma once"
    r"|set -euo pipefail)`"
)
_FIRST_LINE_FILES = {"from": "py", "decl": "php", "# fr": "rb", "#pra": "h hpp", "set ": "sh"}
_BASE_CLASS = Phrase(
    r"^(?:each|every|all) [^`]{1,40} (?:in|under) `(?P<folder>[\w/-]+/)`,? (?:and )?(?:(?:must|should) )?"
    r"(?:inherits? from|extends?|subclass(?:es)?) `(?P<base>[A-Z]\w+)`\.?$"
)


def read_file_openings(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    text = passage.text
    if (
        not statement.demands
        or statement.prohibitions
        or passage.kind == "row"
        or is_softened(text, statement.demands[-1])
    ):
        return
    if _HEADER.search(text) and _EVERY_FILE.search(mask_spans(text)) and not re.search(r"(?i)auto|exclu|exempt", text):
        named = frozenset(each.lstrip("*.") for each in find_code_spans(text)) & SOURCE
        scope = FileScope(named or find_suffixes(text) or SOURCE, exempt=("__init__.py", "*.d.ts", "*.config.*"))
        yield _require_in_new_files("a licence header", scope, r"(?i)copyright|licen[sc]e|©")
    first_line = _FIRST_LINE.search(text)
    if first_line and re.search(r"(?i)\b(?:all|every|each|always)\b", text) and not passage.exceptions:
        scope = FileScope(split_names(_FIRST_LINE_FILES[first_line[1][:4].lower()]), exempt=("__init__.py",))
        yield _require_in_new_files(f"`{first_line[1]}`", scope, escape(first_line[1].rstrip(";")))
    derived = _BASE_CLASS.match(passage.body)
    if derived:
        scope = FileScope(SOURCE, (f"**/{derived['folder']}**",), skips_tests=True, exempt=("_*",))
        steps = scope.build_steps(
            "create", has=r"^(?:export )?class [A-Z]\w+ ?[:{]", lacks=derived["base"], part="file"
        )
        yield build_ban(derived["base"], f"Derive new classes in {derived['folder']} from `{derived['base']}`", steps)
    document = _FRONT_MATTER.match(mask_spans(text))
    if document and not passage.exceptions:
        scope = FileScope(places=(_DOCUMENT_KINDS[document[1].lower()],), exempt=("README.md",))
        yield _require_in_new_files("front matter", scope, r"\A\s*---\n")


def _require_in_new_files(what: str, scope: FileScope, pattern: str) -> RuleDefinition:
    steps = scope.build_steps("create", has=r"\S", lacks=pattern, part="file")
    return build_ban(what, f"Put {what} in new {scope._replace(exempt=()).describe()}", steps)

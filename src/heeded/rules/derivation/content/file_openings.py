"""Reads what every new file must hold: a licence header, front matter and its fields, a first line, a base class."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement, is_softened, mask_spans
from heeded.rules.derivation.content.code_style import CODE_WORDS, narrow_by
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    MARKDOWN,
    SOURCE,
    FileScope,
    build_ban,
    find_paths,
    find_suffixes,
    infer_scope,
    to_path_pattern,
)
from heeded.rules.derivation.vocabulary import find_code_spans, is_conditional, is_path, list_open_exceptions
from heeded.util.text import split_names

_HEADER = Phrase(
    r"\b(?:licen[sc]e|copyright|spdx|asf)(?:[ /-](?:licen[sc]e|copyright|2\.0|identifier))* "
    r"(?:headers?|notices?|boilerplate|banners?)|SPDX-License-Identifier"
)
_EVERY = Phrase(r"\b(?:all|every|each|new|always|must|required|mandatory)\b")
_EVERY_FILE = Phrase(r"\b(?:all|every|each|new)\b(?:[^.;]{0,40}\bfiles?\b| `)|\bfiles (?:must|need|require)")
_FRONT_MATTER = Phrase(r"\bfront[- ]?matter\b")
_HOLDS = Phrase(r"\b(?:with|includes?|ha(?:ve|s)|requires?|required|needs?|contains?|declares?|must)\b")
_DOCUMENT_KIND = Phrase(
    r"(?:(?:all|every|each|new|start|the|ensure|blog) )*(skill|agent|command|doc(?:umentation)?|post|markdown|mdx)s?\b"
)
_DOCUMENT_PLACES = {"skill": "SKILL.md", "agent": "**/agents/*.md", "command": "**/commands/*.md"}
_FIELD = re.compile(r"[a-z][\w-]{1,24}:?")
_FIRST_LINES = {
    r"from __future__ import annotations": "py",
    r"declare ?\(strict_types ?= ?1\)": "php",
    r"frozen_string_literal: true": "rb",
    r"#pragma once": "h hpp",
    r"set -eu?x?o? ?(?:-o )?(?:pipefail)?(?=`)": "sh",
    r"#!/(?:usr/)?bin/(?:env )?(?:ba)?sh": "sh",
    r"#nullable enable": "cs",
}
_INCLUDE_GUARD = Phrase(r"\b(?:include|header) guards?\b")
_SHEBANG = Phrase(r"\bshebangs?\b")
_OPENS = Phrase(r"\b(?:starts?|begins?|opens?) with\b|\bat the (?:very )?top\b|\b(?:the )?first line\b")
_ASKS = Phrase(r"\b(?:must|should|starts?|begins?|opens?|uses?|ha(?:ve|s)|includes?|needs?|requires?)\b")
_BASE_CLASS = Phrase(
    r"^(?:each|every|all) [^`]{1,40} (?:in|under) `(?P<folder>[\w/-]+/)`,? (?:and )?(?:(?:must|should) )?"
    r"(?:inherits? from|extends?|subclass(?:es)?) `(?P<base>[A-Z]\w+)`(?:\.?$| and )"
)
_OPENING_WORDS = CODE_WORDS | split_names("directive comment line header as")


def read_file_openings(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    text = passage.text
    if not statement.demands or statement.prohibitions or passage.kind == "row":
        return
    if is_softened(text, statement.demands[-1]):
        return
    if _HEADER.search(text) and _EVERY_FILE.search(mask_spans(text)) and not re.search(r"(?i)auto|exclu|exempt", text):
        named = frozenset(each.lstrip("*.") for each in find_code_spans(text)) & SOURCE
        scope = FileScope(named or find_suffixes(text) or SOURCE, exempt=("__init__.py", "*.d.ts", "*.config.*"))
        yield _require_in_new_files("a licence header", scope, r"(?i)copyright|licen[sc]e|©")
        return
    derived = _BASE_CLASS.match(passage.body)
    if derived:
        scope = FileScope(SOURCE, (f"**/{derived['folder']}**",), skips_tests=True, exempt=("_*",))
        steps = scope.build_steps(
            "create", has=r"^(?:export )?class [A-Z]\w+ ?[:{]", lacks=derived["base"], part="file"
        )
        yield build_ban(derived["base"], f"Derive new classes in {derived['folder']} from `{derived['base']}`", steps)
    if not list_open_exceptions(passage) and not is_conditional(text):
        yield from _read_front_matter(statement) if _FRONT_MATTER.search(text) else _read_first_lines(statement)


def _read_first_lines(statement: Statement) -> Iterator[RuleDefinition]:
    text, clause = statement.passage.text, statement.demands[-1]
    subject, verb = _ASKS.cut(clause.text)
    inherited = narrow_by(infer_scope(statement, clause, CODE_WORDS), subject if verb else "", _OPENING_WORDS)
    if not inherited or not (_EVERY.search(text) or re.search(r"(?i)\b(?:use|add|include|start)\b", text)):
        return
    known = [(match[0], names) for line, names in _FIRST_LINES.items() if (match := re.search(line, text))]
    for line, names in known if not re.search(r"(?i) for (?!all|every|new|bash|shell|header)| or `", text) else ():
        scope = inherited._replace(suffixes=split_names(names), exempt=("__init__.py",))
        pattern = (
            r"^set -\w*e" + ".*pipefail" * ("pipefail" in line) if line.startswith("set") else escape(line.strip())
        )
        yield _require_in_new_files(f"`{line.strip()}`", scope, pattern)
    if known:
        return
    if _INCLUDE_GUARD.search(text):
        yield _require_in_new_files("an include guard", FileScope(split_names("h hpp")), r"#ifndef|#pragma once")
        return
    if _SHEBANG.search(text) and re.search(r"(?i)script", f"{text} {statement.context}"):
        yield _require_in_new_files("a shebang", inherited._replace(suffixes=split_names("sh")), r"\A#!")
        return
    # Any other line counts if the sentence says nothing but which files open with it.
    lines = [each for each in find_code_spans(text) if not is_path(each)]
    if len(lines) == 1 and _OPENS.search(text) and _EVERY_FILE.search(mask_spans(text)):
        files = narrow_by(inherited, _OPENS.remove(statement.passage.body.replace(f"`{lines[0]}`", "")), _OPENING_WORDS)
        fixed = re.split(r"[<{\[]|\.\.\.|…", lines[0])[0].strip("\"'; ")
        if files and (files.suffixes or files.places) and len(fixed) > 4:
            yield _require_in_new_files(f"`{fixed}`", files.without_tests(), escape(fixed))


def _read_front_matter(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    own = mask_spans(passage.text)
    if not _HOLDS.search(own) or re.search(
        r"(?i)\b(?:see|that|migrate|strips?|pars\w+|reads?|generat\w+|injects?|removes?)\b", own
    ):
        return
    paths = [each for each in find_paths(passage.text) if re.search(r"\*.*\.md[xc]?$|SKILL\.md$|/$", each)]
    kind = next(filter(None, map(_DOCUMENT_KIND.match, [own, mask_spans(passage.body), *passage.context[:2]])), None)
    place = _DOCUMENT_PLACES.get(kind[1].lower(), "") if kind else ""
    if paths:
        places = tuple(map(to_path_pattern, paths[:1]))
    elif place or (kind and re.search(r"(?i)\b(?:all|every|each|must)\b", own)):
        places = (place,) if place else ("**/docs/**", "**/content/**", "**/_posts/**")
    else:
        return
    scope = FileScope(MARKDOWN, places, exempt=("README.md", "CLAUDE.md", "AGENTS.md"))
    if place == "SKILL.md" and places[0].endswith("**"):
        scope = scope._replace(places=(place,))
    yield _require_in_new_files("front matter", scope, r"\A\s*---\n")
    listed = re.split(r"(?i)\b(?:optional\w*|or|plus)\b", passage.text)[0]
    for field in [each.rstrip(":") for each in find_code_spans(listed) if _FIELD.fullmatch(each)][:6]:
        yield _require_in_new_files(f"the field `{field}`", scope, rf"^\s*{escape(field)}:")


def _require_in_new_files(what: str, scope: FileScope, pattern: str) -> RuleDefinition:
    steps = scope.build_steps("create", has=r"\S", lacks=pattern, part="file")
    return build_ban(what, f"Put {what} in new {scope._replace(exempt=()).describe()}", steps)

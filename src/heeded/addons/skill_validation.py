"""Checks a SKILL.md against the Agent Skills specification and against what agents can parse, and finds the files that
it refers to but that do not exist.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from heeded.addons.skill_file import SkillFile, parse_front_matter
from heeded.model.addon import SkillFileDefect
from heeded.model.events import SKILL_FILE
from heeded.model.records import Finding, Locator, draft_finding
from heeded.util.text import to_storable_text

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_COMPATIBILITY = 500
ADVISED_LINES = 500

_SPECIFIED = frozenset({"name", "description", "license", "compatibility", "metadata", "allowed-tools"})
_ALLOWED_BY_SPECIFICATION = frozenset({"byte_order_mark", "long_body", "name_not_ascii"})
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:(?=\s)", re.MULTILINE)
_PLAIN_WITH_COLON = re.compile(r"^([\w-]+:)[ \t]+(?![ \t\"'|>\[{])(?=.*:(?: |$)).*", re.MULTILINE)
_OPENS_WITH_SIGN = re.compile(r"^([\w-]+:)[ \t]+[\[{@`].*", re.MULTILINE)
_INVISIBLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f]|(?:^|(?<=:))\xa0|^\t", re.MULTILINE)
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_TOLERATED_NAME = re.compile(r"[A-Za-z0-9][\w.: -]*", re.ASCII)


def validate_skill(skill: SkillFile) -> list[Finding]:
    """Draft a finding for each way in which a skill violates the specification or defeats an agent's parser."""
    found = list(_check_file(skill))
    if "\0" in skill.text[:8]:
        return found
    if not skill.header.present or not skill.text.lstrip("\ufeff").startswith("---"):
        return [*found, _check_missing_front_matter(skill)]
    found += _check_syntax(skill)
    # Fields that broken YAML hides may well be there.
    if skill.header.fields or not skill.header.fault:
        found += [*_check_name(skill), *_check_description(skill), *_check_other_fields(skill)]
    return found


def get_parser_defect(finding: Finding) -> SkillFileDefect | None:
    """Return the defect by which agents' parsing rules know one of `validate_skill`'s findings, if they know it."""
    return (finding.arguments or {}).get("defect")


def meets_specification(findings: list[Finding]) -> bool:
    return all(finding.code in _ALLOWED_BY_SPECIFICATION for finding in findings)


def _draft_violation(
    code: str,
    skill: SkillFile,
    line: int,
    subject: str | None = None,
    defect: SkillFileDefect | None = None,
    **arguments: object,
) -> Finding:
    return draft_finding(code, subject, [Locator(to_storable_text(skill.path), line)], defect=defect, **arguments)


def _check_file(skill: SkillFile) -> Iterator[Finding]:
    if skill.path.name != SKILL_FILE:
        yield _draft_violation("file_name_case", skill, 1, skill.path.name, "file_name_case")
    if "\0" in skill.text[:8]:
        yield _draft_violation("not_utf8", skill, 1, None, "no_front_matter")
    elif skill.bad_byte_line:
        yield _draft_violation("not_utf8", skill, skill.bad_byte_line, None, "not_utf8")
    if skill.text.startswith("\ufeff"):
        yield _draft_violation("byte_order_mark", skill, 1, None, "byte_order_mark")
    lines = skill.text.count("\n")
    if lines > ADVISED_LINES:
        yield _draft_violation("long_body", skill, ADVISED_LINES + 1, f"{lines:,}", limit=ADVISED_LINES)


def _check_missing_front_matter(skill: SkillFile) -> Finding:
    if skill.text.lstrip("\ufeff").startswith("---"):
        case: str | None = "unclosed"
    else:
        case = "late" if re.search(r"^---[ \t]*\n(?:name|description):", skill.text[:1000], re.MULTILINE) else None
    return _draft_violation("no_front_matter", skill, 1, case or "absent", "no_front_matter", case=case)


def _check_syntax(skill: SkillFile) -> Iterator[Finding]:
    header = skill.header
    if header.fault:
        line, fault, defect = header.fault_line, header.fault, _classify_yaml_defect(skill.head)
        if defect == "broken_yaml" and (unseen := _INVISIBLE.search(skill.head)):
            line = skill.text.count("\n", 0, unseen.start()) + 1
            yield _draft_violation("invisible_character", skill, line, f"U+{ord(unseen[0]):04X}", defect)
        else:
            yield _draft_violation("invalid_front_matter", skill, line, fault, defect)
        return
    seen: set[str] = set()
    for match in _KEY.finditer(skill.head):
        if match[1] in seen and match[1] in header.fields:
            yield _draft_violation(
                "repeated_key", skill, skill.text.count("\n", 0, match.start()) + 1, match[1], "repeated_key"
            )
            return
        seen.add(match[1])


def _classify_yaml_defect(head: str) -> SkillFileDefect:
    """Classify broken YAML by whether quoting its values would fix it.

    Several agents quote such values themselves and parse again.
    """
    fixed = _PLAIN_WITH_COLON.sub(r"\1 text", head)
    if not parse_front_matter(fixed).fault:
        return "unquoted_colon"
    return "broken_yaml" if parse_front_matter(_OPENS_WITH_SIGN.sub(r"\1 text", fixed)).fault else "unquoted_brackets"


def _check_name(skill: SkillFile) -> Iterator[Finding]:
    name, line = unicodedata.normalize("NFKC", skill.header.get_text("name")), skill.find_key_line("name")
    if not name:
        yield _draft_violation("no_name", skill, line, skill.path.parent.name, "no_name")
        return
    if len(name) > MAX_NAME:
        yield _draft_violation("long_name", skill, line, f"{len(name):,}", "long_name", limit=MAX_NAME)
    follows_rule = bool(_NAME.fullmatch(name)) and name == name.lower()
    if not _TOLERATED_NAME.fullmatch(name):
        code = "name_not_ascii" if follows_rule else "invalid_name"
        yield _draft_violation(code, skill, line, name, "name_punctuation")
    elif not follows_rule:
        yield _draft_violation("invalid_name", skill, line, name)
    if name != unicodedata.normalize("NFKC", skill.path.parent.name):
        yield _draft_violation("name_differs_from_folder", skill, line, name)


def _check_description(skill: SkillFile) -> Iterator[Finding]:
    text, line = skill.header.get_text("description"), skill.find_key_line("description")
    if not isinstance(skill.header.fields.get("description", ""), str):
        yield _draft_violation("description_not_text", skill, line, None, "description_not_text")
    elif not text:
        yield _draft_violation("no_description", skill, line, None, "no_description")
    elif len(text) > MAX_DESCRIPTION:
        yield _draft_violation(
            "long_description", skill, line, f"{len(text):,}", "long_description", limit=MAX_DESCRIPTION
        )


def _check_other_fields(skill: SkillFile) -> Iterator[Finding]:
    fields = skill.header.fields
    extra = [key for key in fields if key not in _SPECIFIED]
    if extra:
        yield _draft_violation("extra_fields", skill, skill.find_key_line(extra[0]), ", ".join(extra))
    if skill.header.fault:
        return
    if "compatibility" in fields and not 0 < len(skill.header.get_text("compatibility")) <= MAX_COMPATIBILITY:
        wanted = f"compatibility must be text of 1 to {MAX_COMPATIBILITY} characters"
        yield _draft_violation("invalid_field", skill, skill.find_key_line("compatibility"), wanted)
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        yield _draft_violation(
            "invalid_field", skill, skill.find_key_line("metadata"), "metadata must map keys to text"
        )
    if not isinstance(fields.get("allowed-tools", ""), str):
        yield _draft_violation(
            "invalid_field", skill, skill.find_key_line("allowed-tools"), "allowed-tools must be one line of text"
        )


_MAX_PIECE_CHARS = 4000
_WORDS_BEFORE = 80

_PIECE = re.compile(rf".{{1,{_MAX_PIECE_CHARS}}}(?:\. |$)|.{{0,{_MAX_PIECE_CHARS}}} |[^ ]+")
"""Splits a long line between sentences, or else between words, so that the cost of searching it stays linear."""
_FENCE = re.compile(r"[ \t>]*(?:[-*] |\d+\. )?(`{3,}|~{3,})[ \t]*([\w-]*)([^`]*)$")
_SHELLS = ("", "bash", "sh", "shell", "zsh", "console", "powershell", "pwsh")
_CODE_SPAN = re.compile(r"`[^`]*`")
_LINK = re.compile(r"\]\((?:<([^<>]+)>|([^()\s]+))(?: +\"[^\"]*\")?\)|^ {0,3}\[[^\]^]+\]: +(\S+)$")
_OWN_FOLDER = r"(?i:\$\{?\w*skill_(?:dir|root|path)\}?|\{base_?dir\}|[<{][\w-]{0,20}skill[\w-]{0,20}[>}])/"
_FILE = r"[\w./-]{1,200}\.[A-Za-z][A-Za-z0-9]{0,7}(?![\w/*<{$-]|\.[\w*<{$])"
_PATH = re.compile(
    rf"({_OWN_FOLDER})({_FILE})|(?<![\w./\\~$}}>@-])(?:\./)?((?:scripts|references?|assets)/{_FILE})", re.ASCII
)
_MAY_NAME_A_FILE = re.compile(r"\]\(|\]: |(?:scripts|references?|assets|[>}]|_DIR|_ROOT|_PATH)/")
_RUNS = re.compile(r"(?:^|[\s(;&|])(?:python[\d.]*|node|bash|sh|zsh|ruby|perl|pwsh|tsx|bun|run|source) +(?:-\S+ +)*$")
_ILLUSTRATES = re.compile(
    r"\b(?:e\.g\.|for (?:example|instance)|such as|examples?\W{0,3}:|would|might|if (?:it |there |a |the )?exists?)"
    r"|例如|比如|[❌✅] *(?:bad|good)",
    re.IGNORECASE,
)
_IMAGINED = re.compile(
    r"[^.;:|]{0,60}\b(?:would|might|if (?:it exists|present)|(?:is|will be) (?:created|generated|written))\b"
)
_PRODUCES = re.compile(
    r"(?:\b(?:creat|writ|sav|generat|produc|stor|output|export|add|put)(?:e|es|ed|s|ing|ten)?\b"
    r"(?:[^.;:|,]{0,50}\b(?:to|in|into|as|at|under|called|named))?(?: (?:a|an|the|new|file))*"
    r"|\s(?:-o|--out\w*|>>?)|保存到|写入|生成)[\s:=`*\"'\[]*$",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[<>{}$*|\\\[\]…]|\.\.\.|path/to/|YYYY|(?:^|/)(?:(?:your|my)[-_][^/]*|foo|bar|baz|x+|name|file(?:name)?)\.\w+$"
)


class FileReference(NamedTuple):
    path: str
    line: int
    certain: bool
    """True for a link, or a path below the skill's own folder. A bare path might mean a file of the user's project."""


def find_missing_references(skill: SkillFile, project: Path) -> list[FileReference]:
    """List the files that a skill tells the model to use but that do not exist, each once, at its first mention."""
    named: dict[str, FileReference] = {}
    for reference in _iter_references(skill):
        if reference.path not in named or reference.certain > named[reference.path].certain:
            named[reference.path] = reference
    folder = os.path.dirname(skill.path)
    return [
        reference
        for reference in named.values()
        if not os.path.exists(os.path.join(folder, reference.path))
        and not any(os.path.exists(base / reference.path) for base in _list_other_bases(skill.path, project, reference))
    ]


def _list_other_bases(file: Path, project: Path, reference: FileReference) -> list[Path]:
    """List the other folders that a bare path may be relative to: the project, and the plugin or repository that holds
    the skills.
    """
    if reference.certain:
        return []
    return [project, *(folder.parent for folder in file.parents if folder.name == "skills" or folder.name[:1] == ".")]


def _iter_references(skill: SkillFile) -> Iterator[FileReference]:
    fence, in_shell, in_comment = "", False, False
    for number, line in enumerate(skill.header.body.split("\n"), skill.head.count("\n") + 1):
        mark = _FENCE.match(line) if len(line) <= _MAX_PIECE_CHARS and ("```" in line or "~~~" in line) else None
        if mark and not fence:
            fence, in_shell = mark[1], mark[2].lower() in _SHELLS
        elif mark and mark[1].startswith(fence) and not mark[2]:
            fence = ""
        elif not fence and (in_comment or line.lstrip().startswith("<!--")):
            in_comment = "-->" not in line
        elif (in_shell or not fence) and _MAY_NAME_A_FILE.search(line):
            for piece in _PIECE.findall(line):
                if len(piece) <= _MAX_PIECE_CHARS + 2:  # A longer word is data, not a path.
                    yield from (
                        _iter_command_references(piece, number) if fence else _iter_prose_references(piece, number)
                    )


def _iter_command_references(line: str, number: int) -> Iterator[FileReference]:
    """Yield the files that a command runs. Its other paths are its inputs and outputs."""
    for match in _PATH.finditer(line):
        before, path = line[: match.start()].rstrip("\"'"), match[2] or match[3]
        is_run = _RUNS.search(before[-_WORDS_BEFORE:]) or (before.strip() in ("", "$") and "scripts/" in path)
        if is_run and not before.lstrip().startswith("#") and not _PLACEHOLDER.search(path):
            yield FileReference(os.path.normpath(path), number, bool(match[1]))


def _iter_prose_references(line: str, number: int) -> Iterator[FileReference]:
    for match in _LINK.finditer(_CODE_SPAN.sub(lambda span: " " * len(span[0]), line)):
        path = unquote(re.split("[#?]", match[1] or match[2] or match[3])[0])
        is_file = re.fullmatch(r"(?![/~]|www\.)[^:@\0]+\.(?!(?:com|org|net|io)$)[A-Za-z]\w{0,7}", path)
        if is_file and _is_real_reference(path, line[: max(0, line.rfind("[", 0, match.start() + 1))]):
            yield FileReference(os.path.normpath(path), number, True)
    unlinked = re.sub(r"\[[^\[\]]*\]\([^()]*\)", lambda link: " " * len(link[0]), line)
    for match in _PATH.finditer(unlinked):
        path = match[2] or match[3]
        if _is_real_reference(path, line[: match.start()]) and not _IMAGINED.match(line, match.end()):
            yield FileReference(os.path.normpath(path), number, bool(match[1]))


def _is_real_reference(path: str, before: str) -> bool:
    sentence = re.split(r"(?<!e\.g)[.;] |[。；]", before[-3 * _WORDS_BEFORE :])[-1]  # noqa: RUF001
    return not (_PLACEHOLDER.search(path) or _ILLUSTRATES.search(sentence) or _PRODUCES.search(sentence))

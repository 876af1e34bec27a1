"""Finds the files that a SKILL.md refers to but that do not exist."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from heeded.addons.skill_file import SkillFile, read_addon_text
from heeded.model.events import SKILL_FILE
from heeded.util.walking import iter_files, walk_folders

_MAX_PIECE_CHARS = 4000
_WORDS_BEFORE = 80
_MAX_SCRIPTS, _MAX_PACKAGES = 50, 50
_WORD_BREAKS = str.maketrans(dict.fromkeys("`'\"*/<>{}[]().,:;", " "))
_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts")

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
IMAGINED = re.compile(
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
_GENERAL_WORDS = re.compile(r"skills?|dir(?:ectory)?|root|path|folder|base|this|the|to|current|claude|[\W_]")
ORDERS_USE = re.compile(
    r"\b(?:see|read|run|use|load|follow|consult|execute|open|refer to|call|invoke|check)\b(?: [\w-]+){0,4}[\s:`*\"']*$",
    re.IGNORECASE,
)

ReferenceStrength = IntEnum("ReferenceStrength", "BORROWED MENTIONED ORDERED ANCHORED")
"""A path in another skill; a bare path that is only mentioned; one that the model is told to read or run; a link, or a
path that starts with the skill's own folder.
"""


class _Mention(NamedTuple):
    path: str
    line: int
    strength: ReferenceStrength


class FileReference(NamedTuple):
    path: str
    line: int
    certain: bool
    """False if it may be an example, or a file of the project in which the skill is used."""


def find_missing_references(skill: SkillFile, project: Path) -> list[FileReference]:
    """List the files that a skill tells the model to use but that do not exist, each once, at its first mention."""
    named: dict[str, _Mention] = {}
    for mention in _iter_references(skill):
        if mention.path not in named or mention.strength > named[mention.path].strength:
            named[mention.path] = mention
    folder = skill.path.parent
    lacking = [each for each in named.values() if not os.path.exists(os.path.join(folder, each.path))]
    bases = _list_other_bases(skill, project) if lacking else []
    # A skill that fetches a repository, or that teaches how to write skills, names files that are not its own.
    body = skill.header.body if lacking else ""
    is_self_contained = body.count(SKILL_FILE) < 3 and not re.search(r"\bclone[ds]?\b", body)
    missing = []
    for path, line, strength in lacking:
        is_elsewhere = not path.startswith("..") and any(os.access(f"{base}/{path}", os.F_OK) for base in bases)
        if strength is ReferenceStrength.ANCHORED:
            missing.append(FileReference(path, line, not is_elsewhere))
        elif not is_elsewhere:
            is_beside = strength is ReferenceStrength.MENTIONED and os.path.isdir(folder / path.partition("/")[0])
            is_meant = strength is ReferenceStrength.ORDERED or is_beside
            missing.append(FileReference(path, line, is_meant and is_self_contained))
    has_scripts = any(each.certain for each in missing) and os.path.isdir(f"{folder}/scripts")
    scripts = _read_scripts(folder) if has_scripts else ""
    return [each._replace(certain=each.certain and not _may_come_later(each.path, scripts)) for each in missing]


def _read_scripts(folder: Path) -> str:
    files = (file for file in islice(iter_files(folder / "scripts"), _MAX_SCRIPTS) if file.suffix in _SCRIPT_SUFFIXES)
    with suppress(OSError):
        return "\n".join(map(read_addon_text, files))
    return ""


def _may_come_later(path: str, scripts: str) -> bool:
    """Return whether the skill's scripts may write a file, or the project in which it is used may have it."""
    is_data = os.path.splitext(path)[1] not in _SCRIPT_SUFFIXES
    return (is_data and os.path.basename(path) in scripts) or bool(re.match(r"\.\w[^/]*/", path))


def _list_other_bases(skill: SkillFile, project: Path) -> list[str]:
    """List the other folders that a path may start from: the project and its packages, the plugin or repository that
    holds the skills, the folder to which the file links, and the other skills that this one names.
    """
    file = skill.path
    parts = str(file.parent).split(os.sep)
    holders = [os.sep.join(parts[:at]) for at, name in enumerate(parts) if name == "skills" or name[:1] == "."]
    siblings, packages = (
        _list_subfolders(str(each), each.stat().st_mtime_ns) for each in (file.parent.parent, project)
    )
    words = set(" ".join(dict.fromkeys(skill.text.split())).translate(_WORD_BREAKS).split())
    named = siblings.intersection({*words, *(part for word in words if "_" in word for part in word.split("_"))})
    packages = frozenset() if project == file.parent.parent or len(packages) > _MAX_PACKAGES else packages
    target = [os.path.dirname(os.path.realpath(file))] if file.is_symlink() else []
    below = (*(f"{file.parent.parent}/{name}" for name in named), *(f"{project}/{name}" for name in packages))
    return list(dict.fromkeys((str(project), *holders, *target, *below)))


@lru_cache(maxsize=64)  # All the skills of one folder ask the same.
def _list_subfolders(folder: str, modified: int) -> frozenset[str]:
    tops = islice(walk_folders(folder, follow_links=True), 1)
    return frozenset(entry.name for top in tops for entry in top.subfolders)


def _iter_references(skill: SkillFile) -> Iterator[_Mention]:
    fence, in_shell, in_comment = "", False, False
    for number, line in enumerate(skill.header.body.split("\n"), skill.head.count("\n") + 1):
        mark = _FENCE.match(line) if len(line) <= _MAX_PIECE_CHARS and ("```" in line or "~~~" in line) else None
        if mark and not fence:
            fence, in_shell = mark[1], mark[2].lower() in _SHELLS
        elif mark and mark[1].startswith(fence) and not mark[2]:
            fence = ""
        elif not fence and (in_comment or line.lstrip().startswith("<!--")):
            in_comment = "-->" not in line
        # Most lines have neither character, and looking for them is far quicker than the pattern.
        elif (in_shell or not fence) and ("/" in line or "]" in line) and _MAY_NAME_A_FILE.search(line):
            for piece in _PIECE.findall(line):
                if len(piece) <= _MAX_PIECE_CHARS + 2:  # A longer word is data, not a path.
                    yield from (
                        _iter_command_references(piece, number) if fence else _iter_prose_references(piece, number)
                    )


def _iter_command_references(line: str, number: int) -> Iterator[_Mention]:
    """Yield the files that a command runs. Its other paths are its inputs and outputs."""
    for match in _PATH.finditer(line):
        before, path = line[: match.start()].rstrip("\"'"), match[2] or match[3]
        is_run = _RUNS.search(before[-_WORDS_BEFORE:]) or (before.strip() in ("", "$") and "scripts/" in path)
        if is_run and not before.lstrip().startswith("#") and not _PLACEHOLDER.search(path):
            yield _Mention(os.path.normpath(path), number, _rate_path(match[1], is_order=True))


def _iter_prose_references(line: str, number: int) -> Iterator[_Mention]:
    for match in _LINK.finditer(_CODE_SPAN.sub(lambda span: " " * len(span[0]), line)):
        path = unquote(re.split("[#?]", match[1] or match[2] or match[3])[0])
        is_file = re.fullmatch(r"(?![/~]|www\.)[^:@\0]+\.(?!(?:com|org|net|io)$)[A-Za-z]\w{0,7}", path)
        if is_file and is_real_reference(path, line[: max(0, line.rfind("[", 0, match.start() + 1))]):
            yield _Mention(os.path.normpath(path), number, ReferenceStrength.ANCHORED)
    unlinked = re.sub(r"\[[^\[\]]*\]\([^()]*\)", lambda link: " " * len(link[0]), line)
    for match in _PATH.finditer(unlinked):
        path = match[2] or match[3]
        if is_real_reference(path, line[: match.start()]) and not IMAGINED.match(line, match.end()):
            is_order = ORDERS_USE.search(line[max(0, match.start() - _WORDS_BEFORE) : match.start()])
            yield _Mention(os.path.normpath(path), number, _rate_path(match[1], is_order=bool(is_order)))


def _rate_path(start: str | None, *, is_order: bool) -> ReferenceStrength:
    """Rate a path by the placeholder that it starts with, which may name another skill, as `<pdf_skill_dir>/` does."""
    if start:
        return ReferenceStrength.BORROWED if _GENERAL_WORDS.sub("", start.lower()) else ReferenceStrength.ANCHORED
    return ReferenceStrength.ORDERED if is_order else ReferenceStrength.MENTIONED


def is_real_reference(path: str, before: str) -> bool:
    """Return whether a path is neither a placeholder nor, going by the words `before` it, an example or an output."""
    sentence = re.split(r"(?<!e\.g)[.;] |[。；]", before[-3 * _WORDS_BEFORE :])[-1]  # noqa: RUF001
    return not (_PLACEHOLDER.search(path) or _ILLUSTRATES.search(sentence) or _PRODUCES.search(sentence))

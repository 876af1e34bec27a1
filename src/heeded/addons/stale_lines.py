"""Finds the lines of an instruction file or a skill that name a path, script or task which no longer exists.

A name is reported if git shows that it was removed, or if the line plainly tells the agent to use it. Whatever could be
an example, an output, an ignored file or a path from another folder is left alone.
"""

import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.addons.kinds.instructions import get_governed_folder
from heeded.addons.skill_file import read_addon_text, read_skill
from heeded.addons.skill_references import IMAGINED, ORDERS_USE, find_missing_references, is_real_reference
from heeded.agents.environment import UserEnvironment
from heeded.model.events import SKILL_FILE
from heeded.rules import RULES_SUFFIX
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.structure import split_passages
from heeded.rules.project_tasks import ProjectTasks
from heeded.shell.launchers import ProgramLaunch, identify_launch
from heeded.util.errors import HeededError
from heeded.util.git import run_git, split_git_names
from heeded.util.redaction import redact

_MAX_MENTIONS = 400
_MAX_MANIFEST_FOLDERS = 300
_MAX_MANIFEST_COMMITS = 300
_MANIFESTS = ("package.json", "Makefile", "makefile", "GNUmakefile", "justfile", "Justfile", ".justfile")
_RUNNERS = {"npm": "script", "pnpm": "script", "yarn": "script", "bun": "script", "make": "target", "just": "recipe"}

_CODE_SPAN = re.compile(r"`([^`]{2,300})`")
_PATH = re.compile(r"(?:\./)?(?:\.?[\w@][\w.@-]*/)+(?:\.?\w[\w.-]*)?|(?:\./)?\w[\w.-]*\.[a-z]{1,5}", re.ASCII)
_REMOVED_TASK = re.compile(r'^-(?:\s+"([\w:.-]+)":\s*"(?![\^~<>=*\d]|\w+:)|@?([A-Za-z][\w-]*)[^:=\n]*:(?!=))', re.M)
_MAY_BE_ABSENT = re.compile(
    r"\b(?:remov(?:ed|al)|delet(?:ed|ion)|no longer|renamed|moved|legacy|deprecated|retired|former(?:ly)?|old|obsolete"
    r"|previous(?:ly)?|replace[ds]|supersede[ds]|re-?(?:creat|introduc|add)\w*|restor\w+|gone|was|were|used to"
    r"|there is no|(?:does ?n.t|do(?:es)? not|not yet) exist|migrat\w+ from|(?:git)?ignored|generated|temporary"
    r"|optional(?:ly)?|if (?:\w+ ){0,3}(?:exists?|present|available|missing|has|have)|e\.g|examples?|templates?"
    r"|such as|planned|todo)\b",
    re.IGNORECASE,
)
_OTHER_PROJECT = re.compile(
    r"\b(?:git clone|(?:their|another|other|upstream|sibling|separate|target|consum\w+|user.s|new|generated) "
    r"(?:\w+ )?(?:repo(?:sitory|s)?|projects?|apps?|codebase))\b",
    re.IGNORECASE,
)


class StaleReference(Struct):
    """Something that a line names and that does not exist."""

    line: int
    kind: Literal["path", "task"]
    name: str
    reason: str


class _Mention(NamedTuple):
    line: int
    name: str
    is_ordered: bool
    """Whether the line tells the agent to read or run it."""
    launch: ProgramLaunch | None = None
    """For a task, the command that starts it."""


class _Removal(NamedTuple):
    commit: str
    day: str


class CurrentRepository:
    """A repository as it is now. Paths are relative to its top folder."""

    def __init__(self, top: Path) -> None:
        self.top, self.roots = top, [str(top)]
        self.tasks = ProjectTasks(self)
        self._earlier: dict[tuple[str, str], set[str] | None] = {}

    def read_text(self, path: str) -> str | None:
        with suppress(OSError, HeededError):
            return read_addon_text(self.top / path) if os.path.isfile(self.top / path) else None
        return None

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.top / path)

    def read_git_hook(self, name: str) -> None:
        return None

    def run_git(self, *arguments: str, names: Sequence[str] = ()) -> bytes:
        """Return git's output, or nothing if this is no repository."""
        with suppress(HeededError, OSError):
            settings = "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", "-c", "log.showSignature=false"
            return run_git(self.top, *settings, *arguments, names=names, GIT_NO_LAZY_FETCH="1")
        return b""

    @cached_property
    def files(self) -> list[str]:
        return split_git_names(self.run_git("ls-files", "-z", "--cached", "--others", "--exclude-standard"))

    @cached_property
    def is_whole(self) -> bool:
        """Whether it is a repository with more than documents, and so not just a copy of a project's instructions."""
        return any(not path.endswith((".md", RULES_SUFFIX)) for path in self.files)

    @cached_property
    def _paths_by_name(self) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for path in self.files:
            while path and f"/{path}" not in found[name := posixpath.basename(path)]:
                found[name].add(f"/{path}")
                path = posixpath.dirname(path)
        return found

    def has_path_ending_in(self, path: str) -> bool:
        """Return whether a file or folder has this path, starting from any folder."""
        same = self._paths_by_name.get(posixpath.basename(path), ())
        return any(each.endswith(f"/{path}") and self.exists(each[1:]) for each in same)

    @cached_property
    def manifests(self) -> list[str]:
        return [path for path in self.files if posixpath.basename(path) in _MANIFESTS]

    @cached_property
    def removed_tasks(self) -> set[str]:
        """The names that commits took out of the manifests nearest the top."""
        nearest = sorted(self.manifests, key=lambda path: path.count("/"))[:20]
        options = "-p", "-U0", "--format=", "--no-ext-diff", "--no-textconv", f"-n{_MAX_MANIFEST_COMMITS}"
        patch = self.run_git("log", *options, "--", *(f":(literal){path}" for path in nearest)) if nearest else b""
        return {script or target for script, target in _REMOVED_TASK.findall(patch.decode(errors="replace"))}

    def find_removals(self, paths: Sequence[str]) -> dict[str, _Removal]:
        """Return the commit that last removed each of these files or folders, for those that were."""
        options = "--diff-filter=D", "--no-renames", "--name-only", "--format=/%H %cs"
        log = self.run_git("log", *options, "--", *(f":(literal){path}" for path in paths)) if paths else b""
        wanted, commit, found = set(paths), "", dict[str, _Removal]()
        for path in os.fsdecode(log).splitlines():
            if path.startswith("/"):
                commit, path = path[1:], ""
            while path:
                if path in wanted:
                    found.setdefault(path, _Removal(*commit.split()))
                path = posixpath.dirname(path)
        return found

    def had_line_before(self, commit: str, file: str, line: str) -> bool:
        """Return whether a file had this line before a commit. One that git never held is taken to have had it."""
        if (commit, file) not in self._earlier:
            is_unknown = not self.run_git("log", "-1", "--format=%H", "--", f":(literal){file}")
            text = self.run_git("cat-file", "blob", f"{commit}^:{file}").decode(errors="replace")
            self._earlier[commit, file] = None if is_unknown else set(map(str.strip, text.split("\n")))
        lines = self._earlier[commit, file]
        return lines is None or line.strip() in lines

    def list_ignored(self, paths: Sequence[str]) -> set[str]:
        names = [name for path in paths for name in (path, f"{path}/")]
        found = self.run_git("check-ignore", "--no-index", "-z", "--stdin", names=names) if names else b""
        return {name.rstrip("/") for name in split_git_names(found)}


class StaleLineFinder:
    """Checks the files of one answer, and lists each repository only once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._checkouts: dict[Path, CurrentRepository] = {}

    def find(self, file: str, text: str) -> list[StaleReference]:
        path = Path(file)
        is_skill = path.name == SKILL_FILE
        folder = path.parent if is_skill else Path(get_governed_folder(file))
        top = UserEnvironment(folder, folder).list_repository_folders()[-1]
        found = list(_iter_missing_skill_files(path, top)) if is_skill else []
        # A personal file and an installed skill speak of whichever project they are used in.
        is_shared = top == self._home or (is_skill and not re.search(r"/\.\w+/skills/", file.removeprefix(str(top))))
        if not is_shared and not (is_skill and top == folder):
            checkout = self._checkouts.setdefault(top, CurrentRepository(top))
            bases = [each.relative_to(top).as_posix() for each in (folder, path.parent) if each.is_relative_to(top)]
            mentions = list(_iter_mentions(text))[:_MAX_MENTIONS]
            if is_skill:  # Its own files were checked above, and it may be written for many projects.
                mentions = [each._replace(is_ordered=False) for each in mentions]
            bases = list(dict.fromkeys("" if base == "." else base for base in [*bases, ""]))
            found += _check_paths(checkout, bases, [each for each in mentions if not each.launch], file, text)
            found += filter(None, (_check_task(checkout, bases, each) for each in mentions if each.launch))
        distinct = {(each.line, each.name): each for each in found}
        return sorted(distinct.values(), key=lambda each: each.line)


def _iter_missing_skill_files(file: Path, project: Path) -> Iterator[StaleReference]:
    with suppress(OSError):
        for each in find_missing_references(read_skill(file), project):
            if each.certain:
                yield StaleReference(each.line, "path", redact(each.path), "the skill has no such file")


def _iter_mentions(text: str) -> Iterator[_Mention]:
    moved_at = -9  # The last line of a code block that changed folder.
    for passage in split_passages(text):
        around = " ".join([_CODE_SPAN.sub("", passage.text), *(_CODE_SPAN.sub("", each) for each in passage.context)])
        if passage.kind == "command" and passage.text.startswith(("`cd ", "`git clone ")):
            moved_at = passage.line
        if _MAY_BE_ABSENT.search(around) or _OTHER_PROJECT.search(around):
            continue
        is_elsewhere = passage.kind == "command" and passage.line - moved_at < 8
        is_ban = passage.polarity == "dont" or re.search(r"\b(?:never|not|no|avoid|instead)\b|n't\b", around, re.I)
        for mention in _iter_passage_mentions(passage):
            yield mention._replace(is_ordered=mention.is_ordered and not (is_ban or is_elsewhere))


def _iter_passage_mentions(passage: Passage) -> Iterator[_Mention]:
    for link in passage.links:
        path = link.partition("#")[0]
        if _PATH.fullmatch(path) and ("/" in path or path.endswith(".md")) and is_real_reference(path, ""):
            yield _Mention(passage.line, path, not re.match(r"[\w-]+\.(?:com|org|io|dev|net)/", path))
    for span in _CODE_SPAN.finditer(passage.text):
        code, before = span[1], passage.text[: span.start()]
        if not is_real_reference("", before) or IMAGINED.match(passage.text, span.end()):
            continue
        if " " in code:
            yield from _iter_command_mentions(passage.line, code)
        elif _PATH.fullmatch(code) and is_real_reference(code, before):
            is_used = passage.kind == "command" or ORDERS_USE.search(before[-80:])
            yield _Mention(passage.line, code, bool(is_used) and bool(re.search(r"/.*\.(?:md|sh|py)$", code)))


def _iter_command_mentions(line: int, code: str) -> Iterator[_Mention]:
    """Yield the scripts and tasks that a command line starts. Its other paths are its inputs and outputs."""
    for part in re.split(r"&&|\|\|?|;", code):
        try:
            words = shlex.split(part, comments=True)
        except ValueError:
            return
        if words[:1] in (["cd"], ["pushd"]):
            return
        launch = identify_launch(words)
        if launch.program in _RUNNERS and not launch.script and launch.arguments:
            yield _Mention(line, " ".join(words), True, launch)
        elif (
            (script := launch.script)
            and not launch.folder
            and _PATH.fullmatch(script)
            and is_real_reference(script, "")
        ):
            yield _Mention(line, script, bool(re.search(r"\w/.*\.\w+$", script)))


def _check_paths(
    checkout: CurrentRepository, bases: Sequence[str], mentions: Sequence[_Mention], file: str, text: str
) -> Iterator[StaleReference]:
    missing: list[tuple[_Mention, list[str]]] = []
    for mention in mentions:
        name = posixpath.normpath(mention.name)
        places = [posixpath.join(base, name) for base in bases]
        if not (any(map(checkout.exists, places)) or checkout.has_path_ending_in(name)):
            missing.append((mention, places))
    paths = sorted({place for _, places in missing for place in places})
    ignored, removed = checkout.list_ignored(paths), checkout.find_removals(paths)
    own_path, lines = os.path.relpath(os.path.realpath(file), os.path.realpath(checkout.top)), text.split("\n")
    for mention, places in missing:
        if ignored.intersection(places):
            continue
        removal = next(filter(None, map(removed.get, places)), None)
        # Whoever wrote a line after the removal may mean another place, such as the project of the tool's user.
        is_outdated = removal and (
            mention.is_ordered or checkout.had_line_before(removal.commit, own_path, lines[mention.line - 1])
        )
        # With no history of it, its folder has to be here, or else the path may be another project's.
        is_meant = mention.is_ordered and any(os.path.isdir((checkout.top / place).parent) for place in places)
        if is_outdated or (is_meant and checkout.is_whole):
            reason = f"it was removed or renamed on {removal.day}" if removal else "there is no such file"
            yield StaleReference(mention.line, "path", redact(mention.name), reason)


def _check_task(checkout: CurrentRepository, bases: Sequence[str], mention: _Mention) -> StaleReference | None:
    launch = mention.launch
    assert launch
    answers = {checkout.tasks.has_task(launch, base) for base in bases}
    if True in answers:
        return None
    folders = {posixpath.dirname(path) for path in checkout.manifests}
    if len(folders) > _MAX_MANIFEST_FOLDERS or any(checkout.tasks.has_task(launch, folder) for folder in folders):
        return None
    name = next((word for word in launch.arguments if word not in ("run", "run-script")), "")
    # Where the runner would also start a program of that name, only history tells that a task was meant.
    is_dependency = any(f'"{name}"' in (checkout.read_text(path) or "") for path in checkout.manifests)
    may_be_task = False in answers or (launch.program in ("pnpm", "yarn", "bun") and not is_dependency)
    if (False in answers and mention.is_ordered) or (may_be_task and name in checkout.removed_tasks):
        reason = f"the project has no such {_RUNNERS[launch.program]}"
        return StaleReference(mention.line, "task", redact(mention.name), reason)
    return None

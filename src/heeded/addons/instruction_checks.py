"""Finds the mistakes of instruction files that do not depend on the agent: a misspelt name, an import that leads
nowhere, and path patterns that match no file.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from heeded.addons.discovery import MAX_FOLDERS, AgentScan, DiscoveredAddon, is_ignored_folder
from heeded.addons.imports import DOCUMENT_SUFFIXES, ImportMention
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout
from heeded.agents.settings_review import find_respelling
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath, ReplaceText
from heeded.util.walking import walk_folders

_QUICK_FOLDERS = 300
"""The most folders that a quick inventory searches for one file's patterns, before it takes them to match."""
_UNSEARCHED = (".git", "node_modules", ".venv", "__pycache__")
_PLACEHOLDER = re.compile(r"[<>{}$*\[…]|\.\.\.|path/to/|(?:^|/)(?:file(?:name)?|foo|example)\.\w+$")
_PERSONAL = re.compile(r"^~/|[./_-](?:local|personal|private)[./_-]", re.IGNORECASE)


def _list_names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def locate_misspelt_files(
    layout: AgentLayout, environment: UserEnvironment, read: Sequence[AddonLocation]
) -> Iterator[AddonLocation]:
    """Locate the files that would be read, but for the letter case or the punctuation of their names."""
    folders, known = environment.list_repository_folders(), {location.path for location in read}
    wanted: dict[Path, AddonScope] = {each.path: each.scope for each in read if each.scope == "user"}
    wanted |= {folder / name: "project" for folder in folders for name in layout.instruction_names}
    for right, scope in wanted.items():
        name = None if os.path.lexists(right) else find_respelling(right.name, _list_names(right.parent))
        if name and right.parent / name not in known:
            path = right.parent / name
            reason, fix = f"it is named {name}, and only {right.name} is read", f"rename it to {right.name}"
            rule = DeliveryRule(reason, fix, code="wrong_case", repair=(MovePath(path, right),))
            yield AddonLocation(path, scope, rule=rule)


def check_imports(
    file: Path, text: str, imports: Sequence[tuple[ImportMention, Path]], environment: UserEnvironment, hops: int | None
) -> Iterator[DeliveryRule]:
    """Yield a fault for each import of a document that leads nowhere.

    `hops` is how deep the file is imported, if the agent follows no import from there.
    """
    line, counted, seen = 1, 0, set[Path]()
    for mention, path in imports:
        line, counted = line + text.count("\n", counted, mention.start), mention.start
        is_path = path.suffix.lower() in DOCUMENT_SUFFIXES or (mention.name.startswith(("./", "../")) and path.suffix)
        if path in seen or not is_path or _PLACEHOLDER.search(mention.name):
            continue
        seen.add(path)
        if not os.path.exists(path):
            yield _explain_dead_import(file, line, mention.name, path, environment)
        elif hops is not None:
            reason = f"it is itself imported over {hops} steps, so its import of {mention.name} is not followed"
            yield DeliveryRule(reason, "import that file from one higher up", "full", code="dead_path", line=line)


def _explain_dead_import(file: Path, line: int, name: str, path: Path, environment: UserEnvironment) -> DeliveryRule:
    from_top = environment.list_repository_folders()[-1] / name.lstrip("/")
    respelt = find_respelling(path.name, _list_names(path.parent))
    reason, right = f"it imports {name}, which does not exist", None
    if respelt and os.path.isfile(path.parent / respelt):
        right = name.removesuffix(path.name) + respelt
    elif file.is_relative_to(environment.list_repository_folders()[-1]) and os.path.isfile(from_top):
        reason += ", since an import starts from the folder of the file that has it"
        right = os.path.relpath(from_top, file.parent)
    if right is None:
        # A personal file is often imported by all, and written only by those who want one.
        is_guess = bool(_PERSONAL.search(name)) and file.is_relative_to(environment.project)
        fix = "correct the path, or remove the import"
        return DeliveryRule(reason, fix, "full", code="dead_path", line=line, is_guess=is_guess)
    repair = ReplaceText(file, line, f"@{name}".replace(" ", "\\ "), f"@{right}".replace(" ", "\\ "))
    return DeliveryRule(reason, f"write @{right}", "full", code="dead_path", line=line, repair=(repair,))


def check_path_patterns(scan: AgentScan, found: DiscoveredAddon, patterns: Sequence[str]) -> Iterator[DeliveryRule]:
    """Yield a fault if a project's file loads only for files that match its patterns, and there is no such file."""
    path = Path(found.addon.path)
    top = next((folder.parent for folder in path.parents if folder.name in (".claude", ".github")), None)
    if not (patterns and top and found.on_demand and found.addon.scope == "project") or found.addon.imported_by:
        return
    key, matches = (top, *patterns), scan.files.pattern_matches
    if key not in matches:
        matches[key] = _may_match_a_file(top, patterns, _QUICK_FOLDERS if scan.is_quick else MAX_FOLDERS)
    if not matches[key]:
        named = re.search(r"^(?:paths|applyTo)\b", found.addon.text or "", re.MULTILINE)
        line = named.string.count("\n", 0, named.start()) + 1 if named else 1
        reason = f"it loads only for files that match {', '.join(patterns)}, and the project has none"
        # What git ignores is made later, by a build or by the agent itself.
        folders = (name for pattern in patterns for name in re.findall(r"(?<![^/, ])[\w.-]+(?=/)", pattern))
        is_guess = any(is_ignored_folder(top / name, str(top)) for name in folders if name.strip("."))
        fix = "correct the patterns, or remove the file"
        yield DeliveryRule(reason, fix, code="dead_path_rule", line=line, is_guess=is_guess)


def _may_match_a_file(top: Path, patterns: Sequence[str], most_folders: int) -> bool:
    """Return whether a pattern matches something below `top`, in the most generous reading that any agent has."""
    from wcmatch import glob

    parts = (part.strip() for pattern in patterns for part in re.split(r",(?![^{]*\})", pattern))
    globs = [part.removeprefix("./").strip("/") for part in parts if part and not part.startswith("!")]
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.EXTGLOB | glob.IGNORECASE
    if any(part in _UNSEARCHED for each in globs for part in each.split("/")):
        return True
    with suppress(Exception):  # The library's error for too many alternatives is not public.
        matcher = glob.compile(globs, flags=flags)
        folders = walk_folders(top, skip=_UNSEARCHED, follow_links=True, visited=set())
        for folder in islice(folders, most_folders):
            if any(matcher.match(folder.prefix + entry.name) for entry in folder.entries):
                return True
            folder.subfolders = [each for each in folder.subfolders if _may_lead_to(folder.prefix + each.name, globs)]
        return next(folders, None) is not None
    return True


def _may_lead_to(folder: str, globs: Sequence[str]) -> bool:
    """Return whether a folder agrees with the fixed start of some pattern."""
    starts = (re.split(r"[*?\[{(]", each)[0].rpartition("/")[0].lower() + "/" for each in globs)
    path = folder.lower() + "/"
    return any(start == "/" or start.startswith(path) or path.startswith(start) for start in starts)

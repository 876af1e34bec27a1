"""Which instruction files Copilot CLI reads, which imports it follows, and the files that were meant for it in vain."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.copilot_cli import TITLE, get_config_folder
from heeded.agents.copilot_cli.settings import get_repository_top, locate_named_directories
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, locate_files_below
from heeded.agents.settings_files import MAX_BYTES
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath
from heeded.util.bounded_reads import read_bytes
from heeded.util.walking import list_tree

_OWN_FILE = "copilot-instructions.md"
_ENDING = ".instructions.md"
_NEAR_ENDING = re.compile(r"(.+?)[._-]instructions?\.md|(.+)\.instructions", re.IGNORECASE)
_APPLY_TO = re.compile(rb"\A(?:\xef\xbb\xbf)?---\s.*?^applyTo\s*:", re.DOTALL | re.MULTILINE)


def _read(path: Path) -> bytes:
    with suppress(OSError):
        return read_bytes(path, MAX_BYTES)
    return b""


def _list_names(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def _find_in_any_case(folder: Path, *names: str) -> list[Path]:
    present = _list_names(folder)
    spelt = {name.lower(): name for name in present}
    return [folder / (name if name in present else spelt.get(name.lower(), name)) for name in names]


def _list_named_folders(environment: UserEnvironment) -> list[Path]:
    names = environment.variables.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", "").split(",")
    return [environment.project / name.strip() for name in names if name.strip()]


def locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    config, top = get_config_folder(environment), get_repository_top(environment)
    whole, modular = [AddonLocation(config / _OWN_FILE, "user")], list(_locate_folder(config / "instructions", "user"))
    for folder in environment.list_repository_folders()[::-1]:
        files = _find_in_any_case(folder / ".github", _OWN_FILE)
        files += _find_in_any_case(folder, "AGENTS.md", "CLAUDE.md", "GEMINI.md")
        whole += [AddonLocation(file, "project") for file in files]
        modular += _locate_folder(folder / ".github/instructions", "project")
        if folder != environment.home:
            modular += locate_files_below(folder / ".claude/rules", ".md", "project")
    for named in locate_named_directories(environment, "instructionDirectories"):
        modular += [replace(file, rule=named.rule) for file in locate_files_below(named.path, _ENDING, "project")]
    for folder in _list_named_folders(environment):
        modular += locate_files_below(folder, _ENDING, "user")
    return [*_mark_copies(whole), *modular, *_locate_misplaced(environment, top, config)]


def _mark_copies(locations: list[AddonLocation]) -> Iterator[AddonLocation]:
    """Give a rule to each file whose text is exactly that of an earlier one, since it sends that text once."""
    first: dict[bytes, Path] = {}
    for location in locations:
        text = _read(location.path) if os.path.isfile(location.path) else b""
        other = first.setdefault(text, location.path) if text else location.path
        rule = DeliveryRule(f"its text arrives once, as {other}", "nothing needs to change", intended=True)
        yield location if other == location.path else replace(location, rule=rule)


def _build_move(path: Path, scope: AddonScope, right: Path, reason: str, *, is_guess: bool = False) -> AddonLocation:
    is_taken = os.path.lexists(right)
    fix = f"move its text into {right}" if is_taken else f"move it to {right}"
    repair = () if is_taken or is_guess else (MovePath(path, right),)
    return AddonLocation(
        path, scope, rule=DeliveryRule(reason, fix, code="misplaced", repair=repair, is_guess=is_guess)
    )


def _locate_folder(folder: Path, scope: AddonScope) -> Iterator[AddonLocation]:
    """Locate the files in a folder of instructions, including those that lack the ending or lie behind a link."""
    for path in list_tree(folder):
        name, near = path.name.lower(), _NEAR_ENDING.fullmatch(path.name)
        if name.endswith(_ENDING):
            yield AddonLocation(path, scope)
        elif path.is_symlink() and os.path.isdir(path):
            reason = f"{TITLE} does not follow {path}, which is a link to a folder"
            rule = DeliveryRule(reason, "link each of its files instead", code="skipped_link")
            yield from (replace(each, rule=rule) for each in locate_files_below(path, _ENDING, scope))
        elif (near or name.endswith(".md")) and name != "readme.md" and os.path.isfile(path):
            right = path.with_name((near[1] or near[2] if near else path.stem) + _ENDING)
            reason = f"{TITLE} reads only the files in {folder} whose names end in {_ENDING}"
            # Any other file may be one that instructions refer to.
            yield _build_move(path, scope, right, reason, is_guess=not (near or _APPLY_TO.search(_read(path)[:2000])))


def _locate_misplaced(environment: UserEnvironment, top: Path, config: Path) -> Iterator[AddonLocation]:
    def build(path: Path, scope: AddonScope, right: Path, *, is_guess: bool = False) -> AddonLocation:
        return _build_move(
            path, scope, right, f"{TITLE} does not look for {path.name} in {path.parent}", is_guess=is_guess
        )

    yield build(config / "AGENTS.md", "user", config / _OWN_FILE, is_guess=os.path.lexists(config / _OWN_FILE))
    if top in (environment.home, config.parent):
        return
    own = top / ".github" / _OWN_FILE
    for folder in ("", ".copilot", ".github/copilot"):
        # Beside a sound file, it may be a template or a draft.
        yield build(top / folder / _OWN_FILE, "project", own, is_guess=os.path.lexists(own))
    for name in _list_names(top / ".github"):
        if name.endswith(_ENDING) and name != "copilot" + _ENDING:
            yield build(top / ".github" / name, "project", top / ".github/instructions" / name)


def refuse_import(environment: UserEnvironment, name: str, importer: Path, target: Path) -> DeliveryRule | None:
    top, config = get_repository_top(environment), get_config_folder(environment)
    limit = config if importer.is_relative_to(config) else top
    if name.startswith(("/", "~")):
        reason = f"{TITLE} does not follow @{name}, since it takes only relative paths"
    elif not Path(os.path.realpath(target)).is_relative_to(os.path.realpath(limit)):
        reason = f"{TITLE} does not follow @{name}, which leads out of {limit}"
    else:
        return None
    return DeliveryRule(reason, f"keep that file in {limit}, and import it by a relative path", code="dead_path")

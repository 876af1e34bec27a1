"""Identify the add-on to measure from the path that the user gave, and copy it without secrets or test cases."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.mcp import SERVER_TABLES
from heeded.addons.kinds.plugin import find_plugin_manifest, is_plugin
from heeded.addons.secrets import strip_secrets
from heeded.addons.skill_file import parse_front_matter
from heeded.addons.source_kinds import SETTINGS_SUFFIXES, detect_source_kind
from heeded.addons.staging import SECRET_PLACEHOLDER, HomeCopier, serialize_settings
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.settings_files import as_dict, as_strings, load_required_settings
from heeded.model.addon import Addon
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.sandbox.backend import SYSTEM_PATH
from heeded.study.workspace.addons import find_skill_file, read_addon_text
from heeded.study.workspace.trees import delete_path
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import format_spelling_hint

_HOOKS_KEY = "hooks"
_MAX_SKILL_BYTES = 2**20
_SUBJECT_ADVICE = "Name a skill's folder, a plugin, a file that defines an MCP server or hooks, or an executable file."


class TriggerSubject(Struct, frozen=True):
    """The add-on whose use is measured."""

    addon: Addon
    aliases: tuple[str, ...] = ()
    """Its other names: a skill's folder, or a plugin's skills and servers."""
    tool_names: tuple[str, ...] = ()
    """The names of its tools. A server lists them only when it runs: see `SmokeResult`."""
    example: str | None = None
    """A use that works: a shell command, or for a server `TOOL` and its arguments as JSON."""

    @property
    def kind(self) -> AddonKind:
        return self.addon.kind

    @property
    def name(self) -> str:
        return self.addon.name

    @property
    def path(self) -> Path:
        """A skill's or a plugin's folder, or the file that is or defines it."""
        return Path(self.addon.path).parent if self.addon.is_skill_folder else Path(self.addon.path)

    @property
    def noun(self) -> str:
        """The word that a prompt uses for this kind of add-on."""
        return "command" if self.kind == "tool" else KINDS[self.kind].noun


def identify_subject(path: Path) -> TriggerSubject:
    """Identify the add-on at a path. `FILE#NAME` picks one server of several, and `FILE#hooks` the file's hooks."""
    file, mark, part = str(path).rpartition("#")
    if mark and not os.path.exists(path) and os.path.isfile(file):
        return _read_server_or_hooks(Path(os.path.abspath(file)), part)
    if not os.path.exists(path):
        raise HeededError(f"{path} does not exist. {_SUBJECT_ADVICE}")
    path = Path(os.path.abspath(path))
    if path.name.upper() == SKILL_FILE.upper():
        return _read_skill(path)
    manifest = find_plugin_manifest(path)
    if manifest:
        return _read_plugin(path, manifest)
    file_of_skill = find_skill_file(path)
    if file_of_skill:
        return _read_skill(file_of_skill)
    if path.is_file() and path.suffix.lower() in SETTINGS_SUFFIXES:
        if detect_source_kind(path):  # A subagent's definition may have servers of its own.
            raise HeededError(f"{path} is not an add-on that heeded can measure. {_SUBJECT_ADVICE}")
        return _read_server_or_hooks(path, None)
    if path.is_file() and (_has_shebang(path) or (os.access(path, os.X_OK) and path.suffix.lower() != ".md")):
        return TriggerSubject(
            Addon(kind="tool", name=path.name, path=str(path)), (path.stem,) * (path.stem != path.name), (path.name,)
        )
    if path.is_file() and is_plugin(path):
        return TriggerSubject(Addon(kind="plugin", name=path.stem, path=str(path)))
    raise HeededError(f"{path} is not an add-on that a model can choose. {_SUBJECT_ADVICE}")


def _read_definition(subject: TriggerSubject) -> dict[str, Any]:
    """Read the definition of this server, or of these hooks, and nothing else from its file."""
    values = load_required_settings(subject.path)
    if subject.kind == "hook":
        return {key: values[key] for key in ("version", _HOOKS_KEY) if key in values}
    table = next(table for table in SERVER_TABLES if subject.name in as_dict(values.get(table)))
    return {table: {subject.name: values[table][subject.name]}}


def _read_skill(file: Path) -> TriggerSubject:
    header, folder = parse_front_matter(read_text(file, _MAX_SKILL_BYTES)), file.parent
    name = _validate_name(header.get_text("name") or folder.name, file)
    skill = Addon(kind="skill", name=name, path=str(file), description=header.get_text("description"))
    return TriggerSubject(skill, (folder.name,) * (folder.name != name))


def _read_plugin(folder: Path, manifest: Path) -> TriggerSubject:
    values = load_required_settings(manifest)
    name = _validate_name("".join(as_strings(values.get("name"))) or folder.name, manifest)
    files = sorted(folder.glob(f"skills/*/{SKILL_FILE}"))
    headers = [parse_front_matter(read_addon_text(file)) for file in files]
    servers = {**as_dict(values.get("mcpServers")), **_collect_servers(load_required_settings(folder / ".mcp.json"))}
    parts = [*(file.parent.name for file in files), *(header.get_text("name") for header in headers), *servers]
    descriptions = [*as_strings(values.get("description")), *(header.get_text("description") for header in headers)]
    aliases = tuple(part for part in dict.fromkeys(parts) if part and part != name)
    return TriggerSubject(
        Addon(kind="plugin", name=name, path=str(folder), description="\n".join(descriptions)), aliases
    )


def _read_server_or_hooks(file: Path, part: str | None) -> TriggerSubject:
    values = load_required_settings(file)
    servers = _collect_servers(values)
    parts = [*servers, *([_HOOKS_KEY] if as_dict(values.get(_HOOKS_KEY)) else [])]
    if not parts:
        raise HeededError(f'{file} defines no MCP server and no hook. Put them under "mcpServers" or "hooks".')
    if part is None and len(parts) > 1:
        raise HeededError(f"{file} defines {', '.join(parts)}. Name one of them, as in {file}#{parts[0]}")
    if part is not None and part not in parts:
        raise HeededError(f"{file} does not define {part!r}. {format_spelling_hint(part, parts)}")
    name = part or parts[0]
    if name not in servers:
        return TriggerSubject(Addon(kind="hook", name=file.stem, path=str(file)))
    description = "".join(as_strings(servers[name].get("description")))
    return TriggerSubject(Addon(kind="mcp", name=name, path=str(file), description=description))


def _collect_servers(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    entries = (entry for table in SERVER_TABLES for entry in as_dict(values.get(table)).items())
    return {name: server for name, server in entries if isinstance(server, dict)}


def _validate_name(name: str, file: Path) -> str:
    """Return the name if it is safe as a folder's name, and raise an error otherwise."""
    if not re.fullmatch(r"\w[\w .+@-]{0,79}", name):
        raise HeededError(f"{file} has the name {name[:80]!r}. Rename it with up to 64 letters, digits and hyphens.")
    return name


def _has_shebang(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(2) == b"#!"


_CASE_FOLDERS = ("evals", "skills/*/evals")
_COMMAND_KEYS = ("command", "bash", "args")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';|&()<>])+""")
_PROJECT = re.compile(r"\A\$\{?\w*PROJECT_DIR\}?/")
_HOME = re.compile(r"\A(?:~|\$\{?HOME\}?)/")


def copy_subject(
    subject: TriggerSubject, into: Path, environment: UserEnvironment, withheld: Sequence[Path] = ()
) -> Path:
    """Copy the add-on, without secrets, its evals or the `withheld` files.

    A skill's copy is a folder with the skill's name, so that every agent calls it the same.
    """
    into.mkdir(parents=True)
    if KINDS[subject.kind].is_settings_entry:
        copy = into / f"{subject.kind}.json"
        copy.write_text(serialize_settings(resolve_definition_paths(subject, environment)[0], copy), encoding="utf-8")
        return copy
    if subject.path.is_file():
        return Path(shutil.copy(subject.path, into))
    copy, source = _copy_folder(subject.path, into / subject.name, environment), subject.path.resolve()
    if not copy.is_dir():
        raise HeededError(f"{subject.path} cannot be copied, or is named like a store of secrets. Name a copy of it.")
    inside = (copy / path.resolve().relative_to(source) for path in withheld if source in path.resolve().parents)
    for path in [
        *(found for name in _CASE_FOLDERS for found in copy.glob(name)),
        *inside,
    ]:
        delete_path(path)
    if subject.kind == "skill" and (file := find_skill_file(copy)) and file.name != SKILL_FILE:
        raise HeededError(f"Agents look for {SKILL_FILE}, and {subject.path} has {file.name}. Rename it.")
    return copy


def copy_user_skills(agent: Agent, subject: TriggerSubject, into: Path, environment: UserEnvironment) -> list[Path]:
    """Copy the user's skills that the agent would offer here, except the subject, also under another name."""
    taken, copies = {name.casefold() for name in (subject.name, *subject.aliases)}, []
    taken = taken if subject.kind in ("skill", "plugin") else set()
    skills = [addon for addon in inventory(environment, [agent], kinds=["skill"]) if addon.scope != "built-in"]
    for skill in sorted(skills, key=lambda addon: addon.readers[agent.name].precedence):
        file, is_off = Path(skill.path), skill.readers[agent.name].is_withheld()
        names = {file.parent.name.casefold(), parse_front_matter(skill.text or "").get_text("name").casefold()} - {""}
        is_subject = (
            file.resolve().is_relative_to(subject.path.resolve())
            or (subject.kind == "plugin" and skill.plugin == subject.name)
            or (
                subject.kind == "skill" and skill.description and skill.description == redact(subject.addon.description)
            )
        )
        if file.name == SKILL_FILE and not (is_off or is_subject or names & taken):
            taken |= names
            copies.append(_copy_folder(file.parent, into / file.parent.name, environment))
    return [copy for copy in copies if (copy / SKILL_FILE).is_file()]


def resolve_definition_paths(
    subject: TriggerSubject, environment: UserEnvironment
) -> tuple[dict[str, Any], list[Path]]:
    """Return a server's or hook's definition with absolute paths for the files that it runs, and those files."""
    folder, files = subject.path.parent, list[Path]()
    bases = [folder, *([folder.parent] if folder.name.startswith(".") else []), environment.project]

    def resolve_word(word: str) -> str:
        named = _HOME.sub(lambda _: f"{environment.home}/", _PROJECT.sub("", word))
        paths = (Path(os.path.abspath(base / named)) for base in bases if "/" in word or "." in word)
        path = next(filter(os.path.isfile, paths), None)
        if path:
            files.append(path)
        return str(path or word)

    def resolve_shell_word(found: re.Match[str]) -> str:
        word = "".join(shlex.split(found[0].replace("\\", "\\\\")))
        path = resolve_word(word)
        return found[0] if path == word else shlex.quote(path)

    def resolve_value(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: resolve_value(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [resolve_value(inner, key) for inner in value]
        if not (isinstance(value, str) and key in _COMMAND_KEYS):
            return value
        return _WORD.sub(resolve_shell_word, value) if subject.kind == "hook" and key != "args" else resolve_word(value)

    values = resolve_value(strip_secrets(_read_definition(subject), SECRET_PLACEHOLDER))
    return values, [file for file in dict.fromkeys(files) if str(file.parent) not in SYSTEM_PATH.split(":")]


def iter_command_programs(value: Any) -> Iterator[str]:
    """Yield the first word of each command in a definition."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if key in ("command", "bash") and inner and isinstance(inner, str | list):
            yield from inner.split()[:1] if isinstance(inner, str) else [str(inner[0])]
        else:
            yield from iter_command_programs(inner)


def _copy_folder(source: Path, target: Path, environment: UserEnvironment) -> Path:
    copier = HomeCopier(
        environment.home, target.parent, partial(strip_secrets, placeholder=SECRET_PLACEHOLDER), [], mount=False
    )
    copier.copy(source, environment.home / target.name)
    return target

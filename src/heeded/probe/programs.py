"""Brings the programs of hooks and MCP servers into a probe, wherever they are installed.

Installed software is mounted read-only, as for a trial. Of any other folder, only the code is copied, since settings
and data may hold credentials. What a program uses besides that is noted, so that a failure is blamed on the sandbox
only if the sandbox can be its cause.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.addons.secrets import strip_constants, strip_secrets
from heeded.addons.staging import MAX_DEPTH, SECRET_PLACEHOLDER, is_private_path
from heeded.agents.environment import UserEnvironment
from heeded.agents.settings_files import as_dict, as_strings, load_settings
from heeded.model.addon import Addon
from heeded.probe.home import StagedHome, iter_strings, select_variables
from heeded.probe.server_start import ServerCommand
from heeded.sandbox import filesystem
from heeded.sandbox.executables import ShimResolver, is_executable, read_interpreter
from heeded.sandbox.installations import FootprintFinder, ToolBoundaries, ToolFootprint, ToolUnavailableError
from heeded.sandbox.user_tools import TreatmentTools, UserToolset, add_mounts, find_user_tools
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.walking import walk_folders

_MAX_CODE_FOLDERS = 2_000
_MAX_SCRIPT_BYTES = 2**17
_MAX_SCRIPT_DEPTH = 3
_MAX_MODULE_DEPTH = 3
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh")
_CODE_SUFFIXES = (
    *_SHELL_SUFFIXES,
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".rb", ".pl", ".pm", ".php", ".lua", ".ps1", ".jq", ".awk"),
    *(".jar", ".so", ".node", ".wasm", ".dll"),
)
_MANIFESTS = ("pyproject.toml", "setup.py", "package.json", "deno.json", "requirements.txt", "Gemfile")
_BUILD_FILES = (*_MANIFESTS, "uv.lock", "tsconfig.json", ".python-version", "README.md", "METADATA", "PKG-INFO")
_ENVIRONMENTS = (".venv", "venv")
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", *_ENVIRONMENTS)
_WORD = re.compile(r"""(?=["']([^"'\n]+)["'])|((?:\\ |[^\s"'=;:,|&()<>`])+)""")
_TILDE = re.compile(r"(?<![\w/])~(?=/)")
_REFERENCE = re.compile(r"""("?)\$(?:\{(?:env:)?(\w+)(?::?-[^}]*)?\}|(\w+))\1|\{env:(\w+)\}""")
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_NETWORK = re.compile(r"https?://|\b(?:curl|wget|ssh|gh|npx|uvx|bunx|docker|socket|git (?:fetch|pull|push))\b")
_OTHER_STATE = re.compile(r"\b(?:home\(\)|expanduser|homedir|notify-send|osascript|paplay|aplay|tmux)|/dev/tty")
_PATH_IN_ERROR = re.compile(r"""(?<![\w.])/[^\s"':,()]+""")
_SANDBOX_ERRORS = (
    (r"(?i)network is unreachable|could not resolve|name resolution|EAI_AGAIN|ENOTFOUND|ENETUNREACH", "the network"),
    (r"(?i)connection refused|ECONNREFUSED|failed to connect|cannot connect to", "a service that it connects to"),
    (r"Read-only file system|EROFS", "a folder that it may write to"),
)


class ProgramStager:
    """Stages what the commands of one agent's hooks and servers run."""

    def __init__(
        self, staged: StagedHome, environment: UserEnvironment, private: Sequence[Path], isolated: bool
    ) -> None:
        self._staged, self._mirror, self._environment, self._isolated = staged, staged.mirror, environment, isolated
        self._bounds = ToolBoundaries(
            home=environment.home.resolve(), private=frozenset(p.resolve() for p in private), allows_addons=True
        )
        self._finder = FootprintFinder(self._bounds, environment.variables, isolated=isolated)
        self._footprint, self._seen = ToolFootprint(), set[Path]()
        self._code_lacks: dict[tuple[Path, int], list[str]] = {}
        self._named_tools: dict[str, Path] = {}
        self.variables: dict[str, str] = {}
        """The user's variables that definitions refer to, with stand-ins for all but paths and switches."""

    def add(self, addon: Addon, agent_variables: Mapping[str, str]) -> str | None:
        """Stage the programs of a hook or a server. Return what else it uses that a probe lacks, if anything."""
        definition = _read_definition(addon)
        known = {**self._environment.variables, "HOME": str(self._environment.home), **agent_variables}
        texts = [(key, text) for key, text in iter_strings(definition) if key not in ("description", "type", "matcher")]
        names = {name for _, text in texts for found in _REFERENCE.findall(text) for name in found[1:]}
        self.variables |= select_variables(names, self._environment)
        lacks = ["a credential"] if strip_secrets(definition, SECRET_PLACEHOLDER) != definition else []
        folders = [self._environment.project]
        for key, text in texts:
            if key == "cwd" or key.endswith("PATH"):
                named = [folders[0] / each for each in _expand(text, known).split(":") if each]
                folders += named[:1] if key == "cwd" else []
                for folder in filter(os.path.isdir, named):
                    lacks += self._add_code(folder)
        for key, text in texts:
            # An argument is one word, whatever it holds.
            whole = [folder / _expand(text, known) for folder in folders if key in ("args", "command")]
            lacks += (lack for path in filter(os.path.exists, whole) for lack in self._add_path(path, known, 0))
            lacks += self._add_text(text, folders, known, 0)
        self._add_environments(self._environment.project)
        return next(iter(lacks), None)

    def build_server_command(self, addon: Addon, agent_variables: Mapping[str, str]) -> ServerCommand | None:
        """Return how a server is started in the sandbox, or None if only the agent can fill in its definition."""
        known = {**self.variables, "HOME": str(self._environment.home), **agent_variables}

        def fill(text: str) -> str:
            return self._staged.to_agent_path(
                _REFERENCE.sub(lambda found: known.get(found[2] or found[3] or found[4], found[0]), text)
            )

        entry = as_dict(strip_secrets(_read_definition(addon), SECRET_PLACEHOLDER))
        words = [fill(word) for word in (*as_strings(entry.get("command")), *as_strings(entry.get("args")))]
        table = as_dict(entry.get("env") or entry.get("environment"))
        variables = {name: fill(str(value)) for name, value in table.items() if name.isidentifier()}
        folder = fill("".join(as_strings(entry.get("cwd"))))
        is_unclear = not words or re.search(r"[${]|(?:^| )~", " ".join([*words, folder])) or " " in words[0]
        # Agents differ in the folder against which a plugin's relative paths are taken.
        if is_unclear or (addon.plugin and not os.path.isabs(folder) and (folder or any(w[0] == "." for w in words))):
            return None
        return ServerCommand(words, variables, self._environment.project / folder)

    def build_toolset(self) -> UserToolset:
        """Return the tools on the user's `PATH`, with the mounts of the installed software that was found."""
        variables, project = self._environment.variables, self._environment.project
        tools = find_user_tools(
            variables, self._bounds, TreatmentTools(), ShimResolver(variables, project), isolated=self._isolated
        )
        # A trial would refuse a script that uses the home, but here the script and what it names were copied.
        copied = {
            tool.name: f'exec {shlex.quote(str(path))} "$@"'
            for tool in tools.missing
            if (path := self._named_tools.get(tool.name)) and self._mirror.has_target(self._mirror.resolve(path))
        }
        missing = [tool for tool in tools.missing if tool.name not in copied]
        tools = replace(tools, scripts={**tools.scripts, **copied}, missing=missing)
        whole = ToolFootprint({mount.source for mount in tools.mounts}, dict(tools.links), set(tools.hidden))
        whole.include(self._footprint)
        whole.paths = {path for path in whole.paths if not self._mirror.is_shown(path)}
        if self._isolated:
            return add_mounts(tools, whole, self._bounds)
        # Without mounts, a command that names a program below `~` finds it through a link.
        for path in sorted(whole.paths):
            if path.is_relative_to(self._environment.home) and not self._mirror.has_target(path):
                self._mirror.to_fresh_path(path).parent.mkdir(parents=True, exist_ok=True)
                self._mirror.to_fresh_path(path).symlink_to(path)
        return tools

    def explain_failure(self, errors: str, tools: UserToolset | None) -> str | None:
        """Return what the sandbox lacks, if a program's error output shows that it failed for want of that."""
        for tool in tools.missing if tools else ():
            if f"{tool.name}: not available here" in errors:
                return f"the tool {tool.name}"
        paths = (Path(found) for found in _PATH_IN_ERROR.findall(errors))
        near = (each for path in paths for each in (path, path.parent) if len(each.parts) > 2)
        path = next(filter(self.is_left_out, near), None)
        if path:
            return str(path)
        lacks = [lack for sign, lack in _SANDBOX_ERRORS if self._isolated and re.search(sign, errors)]
        return next(iter(lacks + self._list_missing_variables(errors)), None)

    def is_left_out(self, path: Path) -> bool:
        """Return whether a path exists on this machine, but not in the sandbox."""
        real = self._mirror.resolve(path)
        is_visible = self._mirror.has_target(real) or self._footprint.is_visible(real) or real.is_relative_to("/dev")
        return os.path.exists(path) and not is_visible

    def _add_text(self, text: str, folders: Sequence[Path], known: Mapping[str, str], depth: int) -> list[str]:
        """Stage the files that a command or a script names, and list what else it uses."""
        lacks = ["the network"] if _NETWORK.search(text) else []
        lacks += ["your home or your desktop"] if _OTHER_STATE.search(text) else []
        lacks += self._list_missing_variables(text)
        for quoted, bare in dict.fromkeys(_WORD.findall(_expand(text, known))):
            word = quoted or bare.replace("\\ ", " ")
            paths = [folder / word for folder in folders if "/" in word.strip("/") or "." in word.strip(".")]
            if depth:  # A script finds its own folder in many ways.
                paths += [folders[-1] / rest for rest in re.findall(r"^(?:\$\{?\w+\}?)?/+(\w.*|\.\./.+)", word)]
            if word.startswith("/"):
                self._add_parent_folder(Path(word))
            if not depth and word.isascii() and "/" not in word and (found := self._find_on_path(word)):
                paths.append(found)
                self._named_tools[word] = found
            if re.search(r"(?:^|/)python[\d.]*$", word):
                self._footprint.paths.update(self._bounds.home.glob(".local/lib/python*/site-packages"))
            lacks += (lack for path in filter(os.path.exists, paths) for lack in self._add_path(path, known, depth))
        return lacks

    def _list_missing_variables(self, text: str) -> list[str]:
        """List the variables in a text that the user or their settings set, and that a probe does not pass on."""
        own, passed = self._environment.variables, {**self.variables, **self._staged.variables}
        return [
            f"the variable {name}"
            for name in _NAME.findall(text)
            if name not in ("HOME", "PATH", "PWD")
            and (passed.get(name) != own[name] if name in own else name in self._staged.settings_variables)
        ]

    def _add_parent_folder(self, path: Path) -> None:
        """Make the folder of a named file exist, since a hook often appends to a log there."""
        folder = next(filter(os.path.isdir, path.parents), None)
        if folder and len(folder.parts) > 2:
            self._mirror.add_folder(folder)

    def _find_on_path(self, name: str) -> Path | None:
        found = shutil.which(name, path=self._environment.variables.get("PATH", os.defpath))
        return self._environment.project / found if found else None

    def _add_path(self, path: Path, known: Mapping[str, str], depth: int) -> list[str]:
        real = self._mirror.resolve(path)
        if os.path.isdir(path):
            return self._add_folder(path, real, depth)
        is_program = is_executable(path) or path.suffix in _CODE_SUFFIXES
        if is_private_path(path) or self._mirror.leads_to_private(str(real)) or not os.path.isfile(path):
            return [str(path)] if self.is_left_out(path) else []
        if not is_program:
            if path.suffix == ".md":
                self._mirror.add(path)
            return [str(path)] if self.is_left_out(path) else []
        if _may_be_installed(path) and self._add_installed(path):
            self._mirror.add_links(path)
            return [] if filesystem.is_always_mounted(real) else [f"the installed program {path.name}"]
        if filesystem.is_always_mounted(real):
            self._mirror.add_links(path)
            return []
        lacks = ["a credential"] if self._copy_code_file(path) else []
        lacks += self._add_neighbours(real)
        if self.is_left_out(path):
            return [str(path)]
        text = _read_script(real)
        if not text or depth >= _MAX_SCRIPT_DEPTH:
            return lacks + ([f"the program {path.name}"] if text or _is_compiled(real) else [])
        interpreter = read_interpreter(real) or ""
        code = re.sub(r"(?m)^\s*(?:#|//).*", "", text)
        lacks += self._add_text(interpreter, [real.parent], known, 0)
        return lacks + self._add_text(code, [self._environment.project, real.parent], known, depth + 1)

    def _add_folder(self, path: Path, real: Path, depth: int) -> list[str]:
        if self._mirror.is_shown(real) or real.is_relative_to("/dev"):
            return []
        if not depth and any(os.path.isfile(path / name) for name in _MANIFESTS):
            return self._add_code(path)
        if not self._mirror.leads_to_private(str(real)):
            self._mirror.add_folder(path)  # A server may refuse to start without the folder that it is to serve.
        return [f"the files in {path}"]

    def _add_installed(self, program: Path) -> bool:
        """Mount the installation that a program belongs to. Return False if it stands alone, or cannot be mounted."""
        try:
            needed = self._finder.find_footprint(program)
        except (ToolUnavailableError, OSError):
            return False
        real = program.resolve()
        is_installed = any(folder in needed.paths for folder in (*real.parents, *program.parent.resolve().parents))
        is_installed = is_installed or program.parent.resolve() in needed.paths or _is_compiled(real)
        if not is_installed and real == program:
            return False
        self._footprint.include(needed)
        self.variables |= needed.variables
        for library in needed.paths - self._seen:
            self._seen.add(library)
            for checkout in _iter_editable_checkouts(library):
                self._add_code(checkout)
        return is_installed

    def _add_neighbours(self, script: Path) -> list[str]:
        """Copy the code that a script may import: that of its package, or else of its own folder."""
        folders = [folder for folder in script.parents[:4] if not self._environment.home.is_relative_to(folder)]
        package = next((f for f in folders if any(os.path.isfile(f / name) for name in _MANIFESTS)), None)
        is_shell = script.suffix in _SHELL_SUFFIXES
        if not package and not (folders and script.suffix in _CODE_SUFFIXES):
            return []
        lacks = self._add_code(package or script.parent, MAX_DEPTH if package else 0 if is_shell else _MAX_MODULE_DEPTH)
        return [] if is_shell else lacks  # A shell script names the files that it uses.

    def _add_code(self, top: Path, depth: int = MAX_DEPTH) -> list[str]:
        """Copy the code in a folder, and list the first thing in it that stays outside."""
        real = self._mirror.resolve(top)
        if self._mirror.leads_to_private(str(real)) or not self._mirror.add_links(top):
            return [f"the files in {top}"]
        if (real, depth) not in self._code_lacks:
            lacks = self._code_lacks[real, depth] = []
            self._add_environments(real)
            self._mirror.add_folder(real)
            lacks += list(self._copy_code(real, depth))[:1] if not self._mirror.is_shown(real) else []
        return self._code_lacks[real, depth]

    def _copy_code(self, top: Path, depth: int) -> Iterator[str]:
        data, words = list[Path](), set[str]()
        for folder in islice(walk_folders(top), _MAX_CODE_FOLDERS):
            for path in map(Path, folder.entries):
                is_code = (path.suffix in _CODE_SUFFIXES and path.name[0] != ".") or path.name in _BUILD_FILES
                if path.name == "node_modules" or (is_code and os.path.isfile(path)):
                    yield from ["a credential"] if self._copy_code_file(path) else []
                    words.update(re.findall(r"[^\W_]+", _read_script(path)))
                elif not self._mirror.has_target(path) and not os.path.isdir(path):
                    data.append(path)
            below = folder.subfolders if folder.depth < depth else []
            folder.subfolders = [each for each in below if each.name[0] != "." and each.name not in _SKIPPED_FOLDERS]
        # Code that reads a file has at least a part of its name.
        words.update(["env"] if "dotenv" in words else [])
        yield from (str(path) for path in data if not words.isdisjoint(re.findall(r"[^\W_]+", path.name)))

    def _copy_code_file(self, path: Path) -> bool:
        """Copy a file without the keys that are written in it. Return whether it had any."""
        text = _read_script(path) if os.path.isfile(path) and os.path.getsize(path) < _MAX_SCRIPT_BYTES else ""
        stripped = strip_constants(text, SECRET_PLACEHOLDER)
        if stripped != text:
            self._mirror.add_text(path, stripped)
        else:
            self._mirror.add(path)
        return stripped != text

    def _add_environments(self, folder: Path) -> None:
        """Mount a checkout's virtual environment, which `uv run` uses unasked, and the Python that it was made from."""
        for python in (folder / name / "bin/python" for name in _ENVIRONMENTS):
            if python not in self._seen and os.path.exists(python):
                self._seen.add(python)
                self._add_installed(python)
                self.variables["UV_NO_SYNC"] = "1"  # It cannot reach an index, or write to the environment.


def _read_definition(addon: Addon) -> Any:
    """Read the entry of a hook or a server from its file. If that is broken, only the command is known."""
    with suppress(ValueError, LookupError, TypeError):
        value: Any = load_settings(Path(addon.path))
        for key in addon.keys:
            value = value[key]
        if addon.keys:
            return value
    return {"command": addon.command}


def _expand(text: str, known: Mapping[str, str]) -> str:
    def fill(found: re.Match[str]) -> str:
        value = known.get(found[2] or found[3] or found[4], "")
        return value if value.startswith("/") and ":" not in value else found[0]

    return _REFERENCE.sub(fill, _TILDE.sub(lambda found: known["HOME"], text))


def _read_script(path: Path) -> str:
    """Read the start of a script. A compiled program has no text."""
    with suppress(OSError):
        text = read_text_prefix(path, _MAX_SCRIPT_BYTES, "utf-8")
        return "" if "\0" in text else text
    return ""


def _is_compiled(path: Path) -> bool:
    return not _read_script(path) and os.path.getsize(path) > 0


def _may_be_installed(program: Path) -> bool:
    """Return whether a program lies as installers leave one, and not as in a checkout."""
    real = program.resolve()
    is_in_checkout = any(os.path.isfile(real.parent.parent / name) for name in _MANIFESTS)
    is_in_prefix = real.parent.name in ("bin", "sbin", "libexec") and not is_in_checkout
    return is_in_prefix or "node_modules" in real.parts or _is_compiled(real)


def _iter_editable_checkouts(library: Path) -> Iterator[Path]:
    """Yield the checkouts that are installed in a Python's `lib` folder in editable mode."""
    for packages in library.glob("python*/site-packages") if library.name == "lib" else ():
        for file in (*packages.glob("*.pth"), *packages.glob("__editable__*.py")):
            for found in re.finditer(r"(?m)^/.+$|(?<=')/[^'\n]+(?=')", _read_script(file)):
                if os.path.isdir(found[0]):
                    yield Path(found[0])

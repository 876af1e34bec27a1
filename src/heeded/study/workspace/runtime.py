"""Find what all launches of a study on one machine share: the agent, its sandbox, the tools from the user's `PATH`, and
the extensions.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import get_agent
from heeded.agents.launch import AgentLauncher, ApiFormatName, find_host_vendor, get_launcher
from heeded.sandbox.agent_run import InstalledAgent, find_agent
from heeded.sandbox.backend import PinnedExecutable, SandboxMount
from heeded.sandbox.backends import open_backend
from heeded.sandbox.executables import ShimResolver, add_interpreter, find_executable, read_interpreter
from heeded.sandbox.gateway.upstream import uses_subscription
from heeded.sandbox.installations import ToolBoundaries
from heeded.sandbox.user_tools import BackendWithTools, ToolFolders, TreatmentTools, UserToolset, find_user_tools
from heeded.store.database import find_data_folder
from heeded.study.spec.digests import digest_bytes
from heeded.study.spec.records import AgentPin, CheckConditions
from heeded.study.spec.schema import COMMAND_AGENT, Study
from heeded.study.workspace.extension import ExtensionName, StudyExtension, list_needed_extensions
from heeded.study.workspace.trees import list_repository_folders
from heeded.util.bounded_reads import MAX_FOLDER_BYTES, check_file, hash_file
from heeded.util.errors import HeededError
from heeded.util.walking import iter_files

_AGENT_HOMES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "OPENCODE_CONFIG_DIR")
_MAX_ADDON_FILES = 5000


class _NpmPackageName(Struct):
    name: str


class ToolFinder:
    """Searches the user's `PATH`, and leaves out the tools that would expose a private folder or a treatment.

    It searches once for each set of tools that the study was checked with.
    """

    def __init__(
        self,
        study: Study,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        mounts: Sequence[SandboxMount],
        isolated: bool,
    ) -> None:
        agent_homes = (Path(variables[name]) for name in _AGENT_HOMES if variables.get(name))
        repositories = {folder.resolve() for task in study.tasks for folder in list_repository_folders(task)[:1]}
        self._boundaries = ToolBoundaries(
            home=Path(variables.get("HOME") or "/nonexistent").resolve(),
            private=frozenset(path.resolve() for path in (*hidden, find_data_folder(variables), *agent_homes)),
            declared=tuple(mount.source.resolve() for mount in mounts),
            project_names=frozenset(name for top in {study.root, *repositories} for name in _list_project_names(top)),
        )
        self._variables, self._treatments, self._isolated = variables, _list_treatments(study), isolated
        # A repository's own files may choose the versions of its tools.
        self._managers = ShimResolver(variables, next(iter(repositories)) if len(repositories) == 1 else None)
        self._found: dict[bytes, UserToolset] = {}

    def find(self, checked: ToolFolders | None = None) -> UserToolset:
        key = msgspec.json.encode(checked)
        if key not in self._found:
            self._found[key] = find_user_tools(
                self._variables,
                self._boundaries,
                self._treatments,
                self._managers,
                isolated=self._isolated,
                checked=checked,
            )
        return self._found[key]


def _list_project_names(top: Path) -> Iterator[str]:
    """Yield the names under which a project's packages, modules and scripts would be installed."""
    for entry in (entry for pattern in ("*", "src/*", "lib/*", "bin/*", "scripts/*") for entry in top.glob(pattern)):
        is_script = os.path.isfile(entry) and os.access(entry, os.X_OK)
        if is_script or entry.suffix == ".py" or os.path.isfile(entry / "__init__.py"):
            yield entry.name
    with suppress(OSError, ValueError, msgspec.DecodeError):
        yield from filter(None, [msgspec.json.decode((top / "package.json").read_bytes(), type=_NpmPackageName).name])


def _list_treatments(study: Study) -> TreatmentTools:
    arms = study.spec.arms.values()
    tools = [study.root / entry for arm in arms for entry in arm.tools]
    addons = {(study.root / entry).resolve() for arm in arms for entry in arm.add}
    inside = (file for addon in addons for file in islice(iter_files(addon), _MAX_ADDON_FILES))
    scripts = (file for file in (*addons, *inside) if os.access(file, os.X_OK))
    searches = [set({**study.spec.agent.variables, **arm.variables}.get("PATH", "").split(":")) for arm in arms]
    uneven = {entry for search in searches for entry in search if not all(entry in other for other in searches)}
    return TreatmentTools(
        names=frozenset(tool.name for tool in tools),
        files=tuple(filter(os.path.isfile, (*tools, *scripts))),
        paths=(*addons, *(Path(entry).resolve() for entry in uneven if os.path.isabs(entry))),
    )


_SCRIPTS = Path("/opt/agent")
_INTERPRETERS = ("python", "pypy", "node", "bun", "ruby", "perl", "sh", "bash", "dash", "zsh")

StudyExtensions = Mapping[ExtensionName, Callable[[Study, "StudyRuntime"], StudyExtension]]
"""The classes of extensions, by name. A cluster's workers get them pickled."""
NO_EXTENSIONS: StudyExtensions = {}


class StudyRuntime(Struct, frozen=True, kw_only=True):
    """What every launch of one study shares on one machine."""

    backend: BackendWithTools
    tool_finder: ToolFinder
    data: Path
    variables: Mapping[str, str]
    """heeded's own environment, which holds the keys. It never enters a sandbox."""
    agent: InstalledAgent | None
    """None for a `command` agent."""
    pin: AgentPin
    command: tuple[str, ...] = ()
    """For a `command` agent: the arguments as they are run inside the sandbox."""
    programs: tuple[PinnedExecutable, ...] = ()
    mounts: tuple[SandboxMount, ...] = ()
    """`programs` and `mounts` hold what the study declares, and what a `command` agent needs."""
    hidden: tuple[Path, ...] = ()
    dialects: Mapping[str, ApiFormatName] = {}
    """The API format that a known agent uses in each arm."""
    subscription: bool = False
    """The model's key is a subscription's token, with which the agent runs in another mode."""
    extensions: StudyExtensions = NO_EXTENSIONS

    @property
    def conditions(self) -> CheckConditions:
        tools = {folder: tuple(names) for folder, names in self.backend.tools.folders.items()}
        return CheckConditions(dialects=dict(self.dialects), subscription=self.subscription, tools=tools)

    def create_extensions(self, study: Study) -> list[StudyExtension]:
        return [create(study, self) for create in self.extensions.values()]

    def with_fresh_tools(self, checked: ToolFolders | None = None) -> "StudyRuntime":
        """Return a copy whose backend has not yet recorded any call of a missing tool."""
        return replace(self, backend=BackendWithTools(self.backend.base, self.tool_finder.find(checked)))


def select_extensions(study: Study, available: StudyExtensions) -> StudyExtensions:
    """Return the extensions that the study needs. Raises if one is missing, since it would measure something else."""
    needed = list_needed_extensions(study)
    missing = [name for name in needed if name not in available]
    if missing:
        raise HeededError(
            f"The study needs extensions that were not given: {', '.join(missing)}. "
            "Pass them in, or use the `heeded study` commands."
        )
    return {name: available[name] for name in needed}


def open_runtime(
    study: Study, variables: Mapping[str, str], extensions: StudyExtensions = NO_EXTENSIONS
) -> StudyRuntime:
    """Find the study's sandbox, agent and programs on this machine, and pin the agent's build."""
    needed = select_extensions(study, extensions)
    spec, data = study.spec.agent, find_data_folder(variables)
    backend = open_backend(study.spec.backend, variables)
    programs = [one for name in spec.programs for one in _resolve_program(study, name, variables, data)]
    mounts = [_resolve_declared_mount(study, name, variables) for name in spec.mounts]
    agent, command = None, list(spec.command)
    if spec.name != COMMAND_AGENT:
        agent = find_agent(get_launcher(get_agent(spec.name)), backend, variables, data)
        pin = _pin_agent(spec.name, agent.executable)
    elif _is_in_workspaces(study, command[0]):
        pin = AgentPin(name=COMMAND_AGENT, version=None, digest=digest_bytes(os.fsencode(command[0])), path=command[0])
    else:
        program, *helpers = _resolve_program(study, command[0], variables, data)
        # A virtual environment's Python finds its packages only when it is started by its own path.
        is_mounted = any(program.found.is_relative_to(mount.source) for mount in mounts)
        command[0] = str(program.found) if is_mounted else program.name
        programs += [] if is_mounted else [program, *helpers]
        script = _find_agent_script(study, program, command)
        if script and not any(script.is_relative_to(mount.source) for mount in mounts):
            mounts.append(SandboxMount(script, _SCRIPTS / script.name))
            command[1] = str(backend.locate_mount(mounts[-1]))
        elif script:
            command[1] = str(script)
        pin = _pin_agent(COMMAND_AGENT, program, script)
    tool_finder = ToolFinder(study, variables, _list_hidden_paths(study), mounts, backend.isolated)
    return StudyRuntime(
        backend=BackendWithTools(backend, tool_finder.find()),
        tool_finder=tool_finder,
        data=data,
        variables=variables,
        agent=agent,
        pin=pin,
        command=tuple(command),
        programs=tuple({program.name: program for program in programs}.values()),
        mounts=tuple(mounts),
        hidden=_list_hidden_paths(study),
        dialects=_choose_api_formats(study, agent.launch) if agent else {},
        subscription=bool(agent and _has_subscription(study, agent.launch, variables)),
        extensions=needed,
    )


def _choose_api_formats(study: Study, launch: AgentLauncher) -> dict[str, ApiFormatName]:
    upstream = (study.spec.model.upstream if study.spec.model else None) or ""
    if "/openai" in upstream and find_host_vendor(upstream) == "google":  # Its route for Chat Completions.
        return dict.fromkeys(study.spec.arms, launch.api_format)
    return {arm: launch.choose_api_format(study.get_model(arm), find_host_vendor(upstream)) for arm in study.spec.arms}


def _has_subscription(study: Study, launch: AgentLauncher, variables: Mapping[str, str]) -> bool:
    """Return whether the key is a subscription's token.

    If the key is not set, as in a check, go by the variable's name.
    """
    name = study.spec.model.key_env if study.spec.model and not study.spec.model.script else None
    key = variables.get(name or "", "").strip()
    if key:
        return uses_subscription(launch, key)
    return launch.takes_claude_subscription and name == "CLAUDE_CODE_OAUTH_TOKEN"


def digest_current_agent(study: Study, runtime: StudyRuntime) -> str:
    """Return the digest that `open_runtime` would pin now."""
    if runtime.agent:
        return find_executable(runtime.agent.launch.executable, runtime.variables, runtime.data).digest
    command = study.spec.agent.command
    if _is_in_workspaces(study, command[0]):
        return digest_bytes(os.fsencode(command[0]))
    program = _resolve_program(study, command[0], runtime.variables, runtime.data)[0]
    return _pin_agent(COMMAND_AGENT, program, _find_agent_script(study, program, command)).digest


def _is_in_workspaces(study: Study, program: str) -> bool:
    """Return whether the program is a relative path in the tasks' workspaces, which the tasks' digests then cover."""
    return os.sep in program and not (study.root / program).exists() and not os.path.isabs(program)


def wrap_user_program(file: Path) -> PinnedExecutable:
    """Describe a file of the user's as a program that is run as it is, even if it only starts another."""
    return PinnedExecutable(name=file.name, found=file, path=file, digest=hash_file(file), root=file)


def _list_hidden_paths(study: Study) -> tuple[Path, ...]:
    repositories = (folder for task in study.tasks for folder in list_repository_folders(task))
    paths = (study.root, *(task.folder for task in study.tasks), *repositories)
    return tuple(dict.fromkeys(path.resolve() for path in paths))


def _resolve_program(study: Study, name: str, variables: Mapping[str, str], data: Path) -> Sequence[PinnedExecutable]:
    if os.sep not in name:
        return add_interpreter(find_executable(name, variables, data), variables, data)
    file = Path(os.path.abspath(study.root / name))
    if not os.path.isfile(file) or not os.access(file, os.X_OK):
        raise HeededError(f"{file} is not an executable file. Correct the path, or run `chmod +x` on it.")
    is_own = not os.path.isabs(name) and read_interpreter(file)
    program = wrap_user_program(file) if is_own else find_executable(str(file), variables, data)
    return add_interpreter(program, variables, data)


def _find_agent_script(study: Study, program: PinnedExecutable, command: Sequence[str]) -> Path | None:
    """Find the script in a command such as `python agent.py`. A task's own files are never exposed this way."""
    if len(command) < 2 or program.name.rstrip("0123456789.") not in _INTERPRETERS:
        return None
    file = Path(os.path.abspath(study.root / command[1]))
    return file if os.path.isfile(file) and not _is_task_path(study, file) else None


def _is_task_path(study: Study, path: Path) -> bool:
    return any(path.resolve().is_relative_to(task.folder.resolve()) for task in study.tasks)


def _resolve_declared_mount(study: Study, name: str, variables: Mapping[str, str]) -> SandboxMount:
    at_home = name.startswith("~/") and "HOME" in variables
    path = Path(os.path.abspath(Path(variables["HOME"], name[2:]) if at_home else study.root / name))
    if not path.exists():
        raise HeededError(f"The mount {path} does not exist. Correct `mounts` under [agent].")
    if _is_task_path(study, path) or path.resolve() == study.root.resolve():
        raise HeededError(f"The mount {path} would show a task's files to the agent. Name another folder.")
    return SandboxMount(path, path)


def _pin_agent(name: str, program: PinnedExecutable, script: Path | None = None) -> AgentPin:
    return AgentPin(
        name=name,
        version=program.version,
        digest=_digest_with_script(program, script) if script else program.digest,
        path=str(program.path),
        shim=str(program.found) if program.found.resolve() != program.path.resolve() else None,
    )


def _digest_with_script(program: PinnedExecutable, script: Path) -> str:
    check_file(script, MAX_FOLDER_BYTES)
    with script.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.sha256(program.digest.encode())).hexdigest()

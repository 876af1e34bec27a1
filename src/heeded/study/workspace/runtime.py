"""Finds what all launches of a study on one machine share: the agent, its sandbox, tools and extensions."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import get_agent
from heeded.agents.launch import AgentLauncher, ApiFormatName, find_host_vendor, get_launcher
from heeded.sandbox.agent_run import InstalledAgent, find_agent
from heeded.sandbox.backend import PinnedExecutable, SandboxMount
from heeded.sandbox.backends import open_backend
from heeded.sandbox.executables import add_interpreter, find_executable, read_interpreter
from heeded.sandbox.gateway.upstream import uses_subscription
from heeded.sandbox.user_tools import BackendWithTools, ToolFolders
from heeded.store.database import find_data_folder
from heeded.study.spec.digests import digest_bytes
from heeded.study.spec.records import AgentPin, CheckConditions
from heeded.study.spec.schema import COMMAND_AGENT, Study
from heeded.study.workspace.extension import ExtensionName, StudyExtension, list_needed_extensions
from heeded.study.workspace.tool_finder import ToolFinder
from heeded.study.workspace.trees import list_repository_folders
from heeded.util.bounded_reads import MAX_FOLDER_BYTES, check_file, hash_file
from heeded.util.errors import HeededError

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

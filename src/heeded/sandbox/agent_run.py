"""Run an agent's CLI once, headless, in a backend, against a model that listens on a Unix socket."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.launch import AgentLauncher, ApiFormatName, HeadlessRunSpec
from heeded.agents.settings_files import load_required_settings
from heeded.sandbox.backend import (
    HOME,
    WORKSPACE,
    LaunchLimits,
    LaunchSpec,
    PinnedExecutable,
    PortForward,
    SandboxBackend,
    SandboxMount,
    SandboxResult,
)
from heeded.sandbox.executables import (
    NotInstalledError,
    add_interpreter,
    compute_cached,
    find_executable,
    read_npm_version,
)
from heeded.sandbox.gateway.upstream import STAND_IN_TOKEN, refuse_rerouting
from heeded.util.errors import HeededError

# These variables tell an agent that it is isolated, so they are left out if the backend does not isolate.
_ISOLATION_VARIABLES = ("IS_SANDBOX",)
_VERSION_LIMITS = LaunchLimits(seconds=30, output_bytes=2**16)


class InstalledAgent(Struct, frozen=True):
    """An agent's CLI as found on this machine, with the helper programs that it needs."""

    launch: AgentLauncher
    executable: PinnedExecutable
    helpers: Sequence[PinnedExecutable]


class AgentRunSpec(Struct, frozen=True, kw_only=True):
    """The settings for one headless run of an agent."""

    home: SandboxMount
    """A writable home that already holds whatever the agent should find. The agent's own files are added to it."""
    workspace: SandboxMount
    model_socket: Path
    prompt: str
    key: str = "made-up-key"
    model: str | None = None
    effort: str | None = None
    api_format: ApiFormatName | None = None
    """The API format. By default, the one that the agent would use for a model of this name."""
    subscription: bool = False
    trust_hooks: bool = False
    wait_for_servers: bool = True
    variables: Mapping[str, str] = {}
    programs: Sequence[PinnedExecutable] = ()
    mounts: Sequence[SandboxMount] = ()
    links: Mapping[Path, str] = {}
    copies: Path | None = None
    """A folder of disposable copies around the home, into which the home's links may lead."""
    as_root: bool = False
    hidden: Sequence[Path] = ()
    forwards: Sequence[PortForward] = ()
    limits: LaunchLimits = LaunchLimits()


def find_agent(
    launch: AgentLauncher, backend: SandboxBackend, variables: Mapping[str, str], data: Path | None = None
) -> InstalledAgent:
    """Locate an agent's CLI and its helper programs. The version is None if the CLI reported none.

    Raises `NotInstalledError` if the CLI, or a program that it needs, is missing.
    """
    found = locate_agent(launch, variables, data, pin=True)
    executable, helpers = found.executable, found.helpers
    ask = partial(query_version, launch, backend, [executable, *helpers])
    version = read_npm_version(executable.path) or compute_cached(
        data, f"version {executable.digest}", executable.path, ask
    )
    return InstalledAgent(launch, replace(executable, version=version), helpers)


def locate_agent(
    launch: AgentLauncher, variables: Mapping[str, str], data: Path | None = None, *, pin: bool = False
) -> InstalledAgent:
    """Locate the programs as `find_agent` does, but run none of them, and digest them only with `pin`."""
    find = partial(find_executable, variables=variables, data=data, pin=pin)
    executable, *helpers = add_interpreter(find(launch.executable), variables, data, pin=pin)
    helpers += map(find, launch.needs)
    if all(helper.name != "node" for helper in helpers):
        with suppress(NotInstalledError):  # A native CLI runs without it, but many hooks and MCP servers do not.
            helpers.append(find("node"))
    return InstalledAgent(launch, executable, helpers)


def query_version(launch: AgentLauncher, backend: SandboxBackend, programs: Sequence[PinnedExecutable]) -> str | None:
    """Run the first program with `--version` and parse its output. This can take a second or two."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        spec = LaunchSpec(
            argv=[programs[0].name, "--version"],
            home=SandboxMount(Path(home), HOME, "write"),
            workspace=SandboxMount(Path(workspace), WORKSPACE, "write"),
            programs=programs,
            limits=_VERSION_LIMITS,
        )
        return launch.parse_version(backend.run(spec).stdout.decode(errors="replace"))


def _read_variables(settings: Path) -> Mapping[str, object]:
    with suppress(HeededError):  # The agent ignores a file that it cannot read.
        variables = load_required_settings(settings).get("env")
        return variables if isinstance(variables, dict) else {}
    return {}


def run_agent(
    backend: SandboxBackend, agent: InstalledAgent, run: AgentRunSpec, stop: Event | None = None
) -> SandboxResult:
    """Write the agent's configuration into its home, run it in `backend`, and return the result."""
    for name in agent.launch.variable_files:
        refuse_rerouting(agent.launch, _read_variables(run.workspace.source / name), f" in {name}")
    port = backend.find_free_port()
    while any(forward.port == port for forward in run.forwards):
        port += 1
    job = HeadlessRunSpec(
        home=backend.locate_mount(run.home),
        workspace=backend.locate_mount(run.workspace),
        base_url=f"http://127.0.0.1:{port}",
        key=STAND_IN_TOKEN if run.subscription else run.key,
        prompt=run.prompt,
        model=run.model,
        effort=run.effort,
        api_format=run.api_format or agent.launch.choose_api_format(run.model),
        subscription=run.subscription,
        trust_hooks=run.trust_hooks,
        wait_for_servers=run.wait_for_servers,
    )
    invocation = agent.launch.invocation(job)
    invocation.write_files(run.home.source, run.copies)
    omitted = () if backend.isolated else _ISOLATION_VARIABLES
    spec = LaunchSpec(
        argv=[agent.executable.name, *invocation.arguments],
        home=run.home,
        workspace=run.workspace,
        variables={
            **run.variables,
            **{name: text for name, text in invocation.variables.items() if name not in omitted},
        },
        stdin=invocation.stdin.encode(),
        programs=[agent.executable, *agent.helpers, *run.programs],
        mounts=run.mounts,
        links=run.links,
        as_root=run.as_root,
        hidden=run.hidden,
        forwards=[PortForward(port, run.model_socket), *run.forwards],
        limits=run.limits,
    )
    return backend.run(spec, stop)

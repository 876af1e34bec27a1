"""Launches a study's agent in a prepared workspace, behind the gateway. Trials and the check's probes use this."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.addons.recognition import ProbeSubject, RecordedFiring
from heeded.addons.skill_file import parse_front_matter
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import UNNAMED_MODEL
from heeded.probe.capture import install_recorder, read_firings
from heeded.probe.delivery import build_subjects, get_request_reader
from heeded.sandbox.agent_run import AgentRunSpec, run_agent
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.backend import (
    HOME,
    WORKSPACE,
    LaunchLimits,
    LaunchSpec,
    PinnedExecutable,
    PortForward,
    SandboxMount,
    SandboxResult,
)
from heeded.sandbox.gateway import (
    CapturedRequest,
    GatewayCall,
    ModelEndpoint,
    ModelGateway,
    ServiceGateway,
    UpstreamService,
)
from heeded.sandbox.gateway.relay import AdmitCallback, SettleCallback
from heeded.sandbox.script import ModelScript
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.study.spec.schema import Study
from heeded.study.trial.access import read_api_key
from heeded.study.workspace.addons import find_skill_file, read_addon_text
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.errors import HeededError


class WorkspaceAddon(NamedTuple):
    """An add-on in a prepared workspace or home, in the form that the delivery judge needs."""

    subject: ProbeSubject
    names: frozenset[str]
    """One agent names a skill after its folder, and another after its front matter."""
    version: str
    plugin: str | None = None


def list_workspace_addons(study: Study, runtime: StudyRuntime, prepared: PreparedWorkspace) -> list[WorkspaceAddon]:
    if runtime.agent:
        return list(_iter_known_agent_addons(study, runtime, prepared))
    return list(_iter_command_addons(prepared))


def _iter_known_agent_addons(
    study: Study, runtime: StudyRuntime, prepared: PreparedWorkspace
) -> Iterator[WorkspaceAddon]:
    mounts = SandboxMount(prepared.home, HOME), SandboxMount(prepared.workspace, WORKSPACE)

    def to_sandbox_path(path: str) -> str:
        mount = next((each for each in mounts if Path(path).is_relative_to(each.source)), None)
        return str(runtime.backend.locate_mount(mount) / Path(path).relative_to(mount.source)) if mount else path

    agent = get_agent(study.spec.agent.name)
    environment = UserEnvironment(prepared.home, prepared.workspace, parents=False)
    addons = [
        addon for addon in inventory(environment) if KINDS[addon.kind].is_probed and _is_in_mounts(addon.path, mounts)
    ]
    plugins = {to_sandbox_path(reader.path): addon.plugin for addon in addons for reader in addon.readers.values()}
    for subject in build_subjects(agent, addons, environment, to_sandbox_path):
        folder = [Path(subject.path).parent.name] if subject.addon.is_skill_folder else []
        names = {subject.addon.moment or subject.name, *folder}
        yield WorkspaceAddon(subject, frozenset(names), subject.version, plugins.get(subject.path))


def _is_in_mounts(path: str, mounts: Sequence[SandboxMount]) -> bool:
    return any(Path(path).is_relative_to(mount.source) for mount in mounts)


def _iter_command_addons(prepared: PreparedWorkspace) -> Iterator[WorkspaceAddon]:
    """Yield only the arm's own texts, since heeded does not know where a `command` agent looks for add-ons."""
    for addon in prepared.contrast.present:
        kind, name = addon.treatment.kind, addon.treatment.name
        if KINDS[kind].has_own_file and addon.treatment.generated != "advice":
            file = find_skill_file(prepared.workspace / name)
            body = parse_front_matter(read_addon_text(file)).body if file else ""
            subject = ProbeSubject.from_text(kind, name, addon.text, body)
            yield WorkspaceAddon(subject, frozenset({name}), addon.treatment.version or "")


_MAX_SAVED_REQUESTS = 12
"""Each request repeats the conversation so far, so the first few and the latest contain everything that is judged."""


class LaunchRequest(Struct, frozen=True, kw_only=True):
    """What to run in one launch of the agent, and who observes it."""

    arm: str
    prepared: PreparedWorkspace
    prompt: str
    upstream: ModelEndpoint | ModelScript | None
    timeout: float | None = None
    """By default, that of the study's `[agent]`."""
    log: Path | None = None
    """The gateway's log. The logs of services are written beside it."""
    admit: AdmitCallback | None = None
    settle: SettleCallback | None = None
    seed: int | str = 0
    """Seeds a script's `chance`."""
    state: str = "default"
    """The value of `{{state}}` for services."""
    stop: Event | None = None
    watch_hooks: bool = True
    """Install a hook recorder in the home. Trials do not."""
    on_request: Callable[[CapturedRequest], None] | None = None
    """Called with every request of the conversation, although only some are saved."""


class AgentLaunchRecord(Struct, frozen=True, kw_only=True):
    """What one launch of the agent did: its exit, its calls and its requests."""

    result: SandboxResult
    calls: Sequence[GatewayCall]
    """The calls at the model's gateway, including refused ones."""
    service_calls: Sequence[GatewayCall]
    captured: Sequence[CapturedRequest]
    """The conversation's first requests and its last one, without side calls such as those for titles."""
    requests: Sequence[ApiRequest]
    """Those of `captured` that heeded can parse."""
    addons: Sequence[WorkspaceAddon]
    """The add-ons as they were before the agent could edit them."""
    firings: Sequence[RecordedFiring] | None = None


def launch_agent(study: Study, runtime: StudyRuntime, request: LaunchRequest) -> AgentLaunchRecord:
    """Run the study's agent once, and return what it did."""
    arm, prepared, upstream, log = request.arm, request.prepared, request.upstream, request.log
    if runtime.agent and upstream is None:
        raise HeededError(f"{study.spec.agent.name} needs a model. Give `upstream` or `script` under [model].")
    home, addons = SandboxMount(prepared.home, HOME, "write"), list_workspace_addons(study, runtime, prepared)
    hooks = list(dict.fromkeys(subject.text for subject, *_ in addons if subject.kind == "hook" and subject.text))
    variables = {**study.spec.agent.variables, **prepared.variables}
    watched = bool(request.watch_hooks and hooks and runtime.agent)
    if watched:
        reader = get_request_reader(get_agent(study.spec.agent.name))
        variables |= install_recorder(reader, hooks, prepared.home, runtime.backend.locate_mount(home))
    saved_requests: list[CapturedRequest] = []
    awaited_model = None if runtime.agent else study.get_model(arm)

    def save_request(captured: CapturedRequest) -> None:
        nonlocal awaited_model
        if gateway and (runtime.agent is None or any(c.id == captured.call and c.offers_tools for c in gateway.calls)):
            if awaited_model and captured.request and captured.request.model == awaited_model:
                # A `command` may call helpers first, and the first request must be its main agent's.
                saved_requests.insert(0, captured)
                awaited_model = None
            else:
                saved_requests[_MAX_SAVED_REQUESTS - 1 :] = [captured]
            if request.on_request:
                request.on_request(captured)

    with ExitStack() as stack:
        sockets = stack.enter_context(create_socket_folder())
        services, forwards = [], []
        for number, (name, declared) in enumerate(study.spec.services.items()):
            service = UpstreamService(
                declared.url, declared.allow, declared.headers, read_api_key(declared.key_env, runtime.variables, name)
            )
            at, own_log = sockets / str(number), log and log.with_stem(f"service-{number + 1}")
            services.append(stack.enter_context(ServiceGateway(service, request.state, at, log=own_log)))
            forwards.append(PortForward(declared.port, at))
        run = AgentRunSpec(
            home=home,
            workspace=SandboxMount(prepared.workspace, WORKSPACE, "write"),
            model_socket=sockets / "model",
            prompt=request.prompt,
            model=study.get_model(arm),
            effort=study.get_effort(arm),
            api_format=runtime.dialects.get(arm),
            subscription=runtime.subscription,
            trust_hooks=True,
            variables=variables,
            programs=[*runtime.programs, *prepared.programs],
            mounts=runtime.mounts,
            hidden=runtime.hidden,
            forwards=forwards,
            limits=LaunchLimits(seconds=request.timeout or study.spec.agent.timeout),
        )
        if runtime.backend.isolated:
            run = _hide_mount_sources(run, study.root, sockets)
        gateway = None
        if upstream is not None:
            known = runtime.agent.launch if runtime.agent else None
            gateway = ModelGateway(
                upstream,
                known,
                run.model_socket,
                log=log,
                on_request=save_request,
                seed=request.seed,
                admit=request.admit,
                settle=request.settle,
            )
            stack.enter_context(gateway)
        if runtime.agent:
            result = run_agent(runtime.backend, runtime.agent, run, request.stop)
        else:
            result = runtime.backend.run(_build_command_spec(runtime, run, has_model=gateway is not None), request.stop)
    return AgentLaunchRecord(
        result=result,
        calls=gateway.calls if gateway else [],
        service_calls=[call for service in services for call in service.calls],
        captured=saved_requests,
        requests=[parsed for each in saved_requests if (parsed := each.request)],
        addons=addons,
        firings=read_firings(prepared.home, hooks) if watched else None,
    )


def _hide_mount_sources(run: AgentRunSpec, root: Path, scratch: Path) -> AgentRunSpec:
    """Replace scripts and programs from the study's folder with copies, since /proc shows each mount's source."""

    def copy_if_in_study(source: Path) -> Path:
        if not (source.is_file() and source.resolve().is_relative_to(root.resolve())):
            return source
        return Path(shutil.copy(source, Path(tempfile.mkdtemp(dir=scratch), source.name)))

    def relocate_program(program: PinnedExecutable) -> PinnedExecutable:
        copy = copy_if_in_study(program.root)
        return replace(program, root=copy, path=copy / program.path.relative_to(program.root))

    mounts = [replace(mount, source=copy_if_in_study(mount.source)) for mount in run.mounts]
    return replace(run, mounts=mounts, programs=[relocate_program(program) for program in run.programs])


def _build_command_spec(runtime: StudyRuntime, run: AgentRunSpec, *, has_model: bool) -> LaunchSpec:
    variables, forwards = dict(run.variables), list(run.forwards)
    if has_model:
        port = runtime.backend.find_free_port()
        while any(forward.port == port for forward in forwards):
            port += 1
        forwards.append(PortForward(port, run.model_socket))
        variables |= _build_model_variables(f"http://127.0.0.1:{port}", run)
    return LaunchSpec(
        argv=runtime.command,
        home=run.home,
        workspace=run.workspace,
        variables=variables,
        stdin=run.prompt.encode(),
        programs=run.programs,
        mounts=run.mounts,
        hidden=run.hidden,
        forwards=forwards,
        limits=run.limits,
    )


def _build_model_variables(url: str, run: AgentRunSpec) -> dict[str, str]:
    """Build the variables that point a `command` agent at the gateway, named as the vendors' clients expect."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "GOOGLE_GEMINI_BASE_URL": url,
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), run.key),
        "HEEDED_MODEL": run.model or UNNAMED_MODEL,
        **({"HEEDED_EFFORT": run.effort} if run.effort else {}),
    }

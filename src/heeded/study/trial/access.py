"""Resolves the endpoints and keys of a study's models and services, and tests them before anything is spent."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from heeded.agents import get_agent
from heeded.agents.launch import AgentLauncher, get_launcher
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.gateway.upstream import UpstreamClient, refuse_rerouting, refuse_subscription, uses_subscription
from heeded.sandbox.script import ModelScript, load_script
from heeded.study.spec.schema import COMMAND_AGENT, ModelSpec, Study
from heeded.util.errors import HeededError


def _find_launcher(study: Study) -> AgentLauncher | None:
    return None if study.spec.agent.name == COMMAND_AGENT else get_launcher(get_agent(study.spec.agent.name))


def check_endpoint(
    model: ModelSpec, variables: Mapping[str, str], owner: str, launch: AgentLauncher | None = None
) -> None:
    """Raise if the key may not be used by this caller, or if there is no route to the endpoint.

    `launch` describes the caller.
    """
    key = variables.get(model.key_env or "", "")
    if not uses_subscription(launch, key):
        refuse_subscription(key, model.key_env or "", owner)
    endpoint = ModelEndpoint(model.upstream or "", key)
    endpoint.refuse_unsupported()
    UpstreamClient(endpoint.url).close()


def find_access_problems(study: Study, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield what would go wrong with the keys, proxy and certificates that are set here."""
    spec, launch = study.spec, _find_launcher(study)
    models = ((spec.model, f"the agent {spec.agent.name}", launch), (spec.grader, "the grader", None))
    for model, owner, caller in models:
        try:
            if model and model.upstream and not model.script:
                check_endpoint(model, variables, owner, caller)
        except HeededError as error:
            yield str(error)
    for name, service in spec.services.items():
        try:
            receiver = f"the service {name}"
            refuse_subscription(variables.get(service.key_env or "", ""), service.key_env or "", receiver)
            refuse_subscription(" ".join([service.url, *service.headers.values()]), "study.toml", receiver)
            UpstreamClient(service.url.replace("{{state}}", "state")).close()
        except HeededError as error:
            yield str(error)
    for arm in spec.arms.values():
        settings = arm.settings.get("env")
        given = {**spec.agent.variables, **arm.variables, **(settings if isinstance(settings, dict) else {})}
        try:
            refuse_subscription(" ".join(map(str, given.values())), "study.toml", "a variable inside the sandbox")
            refuse_rerouting(launch, given)
        except HeededError as error:
            yield str(error)


def resolve_study_upstream(study: Study, variables: Mapping[str, str]) -> ModelEndpoint | ModelScript | None:
    """Return the endpoint or script that answers the study's agent."""
    return resolve_upstream(study.spec.model, study.root, variables, "the model", _find_launcher(study))


def require_keys(study: Study, variables: Mapping[str, str]) -> None:
    """Raise if any key of the study is missing or unusable.

    Finding that out later would spoil a trial that was paid for.
    """
    for problem in find_access_problems(study, variables):
        raise HeededError(problem)
    for name, service in study.spec.services.items():
        read_api_key(service.key_env, variables, name)
    resolve_study_upstream(study, variables)
    resolve_upstream(study.spec.grader, study.root, variables, "the grader")


def resolve_upstream(
    model: ModelSpec | None, root: Path, variables: Mapping[str, str], owner: str, caller: AgentLauncher | None = None
) -> ModelEndpoint | ModelScript | None:
    """Return the endpoint or script that answers for `model`.

    `caller` is the known agent that will make the calls, if any.
    """
    if model and model.script:
        return load_script(root / model.script)
    if model and model.upstream:
        check_endpoint(model, variables, owner, caller)
        return ModelEndpoint(model.upstream, read_api_key(model.key_env, variables, owner), model.bearer)
    return None


def read_api_key(name: str | None, variables: Mapping[str, str], owner: str) -> str | None:
    if name and not variables.get(name, "").strip():
        raise HeededError(f"{name} is not set, and should hold the key for {owner}. Export it, then try again.")
    return variables[name] if name else None

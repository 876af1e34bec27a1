"""What can be wrong with a `study.toml` whose keys and types are right. Each fault is a key and a message."""

import os
import re
from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import asdict

from heeded.agents import agent_named, agent_names
from heeded.decisions.delivery import LEAST_BUDGET, MOST_BUDGET
from heeded.evidence.errors import HeededError
from heeded.evidence.spelling import advice, nearest
from heeded.evidence.toml_file import Key
from heeded.sandbox.gateway.upstream import Endpoint, split_url
from heeded.sandbox.script import load_script
from heeded.study.plan.metrics import METRICS, RULE, metric_named
from heeded.study.plan.rule_files import study_rules
from heeded.study.plan.spec import COMMAND, ModelSpec, StudySpec
from heeded.study.trigger_runs import is_trigger_run

Faults = Iterator[tuple[Key, str]]

MOST_ARMS = 50
MOST_DISTRACTORS = 2_000

_LARGEST_RATIO = 4
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def faults_in(spec: StudySpec, root: Path) -> Faults:
    yield from nul_in((), to_builtins(spec))
    yield from _range(("repeats",), spec.repeats, 1)
    yield from _agent(spec)
    yield from _model(spec.model, root) if spec.model else ()
    yield from _grader(spec.grader, root) if spec.grader else ()
    yield from _arms(spec, root)
    yield from _decision(spec)
    yield from _predictions(spec)
    yield from _spending(spec)
    yield from _services(spec)
    yield from _paths(("common",), spec.common, root)
    yield from _paths(("sources",), spec.sources, root)
    yield from _rules(spec, root)


def _rules(spec: StudySpec, root: Path) -> Faults:
    known = [RULE + name for name in study_rules(root, spec)]
    named: list[tuple[Key, str | None]] = [(("decision",), spec.decision.metric)]
    named += [(("decision", "guardrails", n), each.metric) for n, each in enumerate(spec.decision.guardrails)]
    named += [(("predictions", n), each.metric) for n, each in enumerate(spec.predictions)]
    for at, name in named:
        if name and name.startswith(RULE) and name not in known:
            step = advice(name, known) if known else "State it beside an add-on, or in study.rules.toml."
            yield (*at, "metric"), f"the study has no accepted rule {name.removeprefix(RULE)!r}. {step}"


def startable_agents() -> list[str]:
    return [*filter(_can_start, agent_names()), COMMAND]


def _can_start(name: str) -> bool:
    return agent_named(name).part("launch", "LAUNCH") is not None


def _agent(spec: StudySpec) -> Faults:
    agent = spec.agent
    if agent.name != COMMAND and not (agent.name in agent_names() and _can_start(agent.name)):
        yield ("agent", "name"), f"heeded cannot start {agent.name!r}. {advice(agent.name, startable_agents())}"
    if agent.name == COMMAND and not (agent.command and agent.command[0]):
        yield ("agent", "command"), 'the agent "command" needs a program. Add command = ["PROGRAM", "ARGUMENT"].'
    if agent.name != COMMAND and agent.command:
        yield ("agent", "command"), f'heeded starts {agent.name} itself. Remove this, or set name = "command".'
    if agent.name != COMMAND and not spec.model:
        yield ("model",), f"{agent.name} needs a model. Add [model] with `upstream` and `key_env`, or with `script`."
    yield from _positive(("agent", "timeout"), agent.timeout)
    yield from _variables(("agent", "variables"), agent.variables)


def _model(model: ModelSpec, root: Path) -> Faults:
    if not (model.upstream or model.script):
        yield ("model",), "it names no model. Add `upstream` with the endpoint's URL, or `script`."
    yield from _key_variable(("model", "key_env"), model.key_env)
    if model.script:
        yield from _path(("model", "script"), model.script, root)
        load_script(root / model.script)
    try:
        if model.upstream:
            Endpoint(model.upstream)
    except HeededError as error:
        yield ("model", "upstream"), str(error)


def _grader(grader: ModelSpec, root: Path) -> Faults:
    yield from ((("grader", *key[1:]), problem) for key, problem in _model(grader, root))
    if grader.upstream and not grader.name:
        yield ("grader",), "it does not say which model to ask. Add `name`."
    if grader.effort:
        yield ("grader", "effort"), "a grader is asked at its model's default effort. Remove this key."


def _arms(spec: StudySpec, root: Path) -> Faults:
    if not (1 if is_trigger_run(spec) else 2) <= len(spec.arms) <= MOST_ARMS:
        yield ("arms",), f"a study compares 2 to {MOST_ARMS} arms. Write each as a table, such as [arms.control]."
    for name, arm in spec.arms.items():
        at = ("arms", name)
        if not re.fullmatch(r"\w[\w .+-]{0,63}(?<! )", name):
            yield at, "an arm's name has up to 64 letters, digits, spaces and the signs _ . + -. Rename it."
        yield from _paths((*at, "add"), arm.add, root)
        yield from _paths((*at, "tools"), arm.tools, root)
        yield from _path((*at, "placebo"), arm.placebo, root) if arm.placebo is not None else ()
        yield from _range((*at, "distractors"), arm.distractors, 0, MOST_DISTRACTORS)
        yield from _variables((*at, "variables"), arm.variables)
        if arm.advisor:
            yield from _range((*at, "advisor", "top"), arm.advisor.top, 1, 8)
        if arm.decisions:
            yield from _range(
                (*at, "decisions", "budget_tokens"), arm.decisions.budget_tokens, LEAST_BUDGET, MOST_BUDGET
            )
        if arm.decisions and spec.agent.name == COMMAND:
            yield (*at, "decisions"), 'a "command" agent has no hook to deliver records. Name a known agent.'
        if arm.settings and spec.agent.name == COMMAND:
            yield (*at, "settings"), 'heeded knows no settings file of a "command" agent. Use `variables`.'
        if (arm.model or arm.effort) and not spec.model:
            yield (*at, "model" if arm.model else "effort"), "the study has no [model]. Add one, or use `variables`."


def _decision(spec: StudySpec) -> Faults:
    decision = spec.decision
    if decision.control is not None and decision.control not in spec.arms:
        yield ("decision", "control"), f"there is no arm {decision.control!r}. {advice(decision.control, spec.arms)}"
    yield from _metric(("decision", "metric"), decision.metric)
    yield from _effect(("decision", "min_effect"), decision.min_effect, decision.metric)
    yield from _range(("decision", "replacements"), decision.replacements, 0, 100)
    for index, guardrail in enumerate(decision.guardrails):
        yield from _metric(("decision", "guardrails", index, "metric"), guardrail.metric)
        yield from _effect(("decision", "guardrails", index, "tolerance"), guardrail.tolerance, guardrail.metric)


def _metric(at: Key, name: str | None) -> Faults:
    if name is not None and metric_named(name) is None:
        yield at, f"there is no metric {name!r}. {advice(name, METRICS)}"


def _effect(at: Key, size: float, name: str) -> Faults:
    """Past what the metric can move by, a minimum effect would make every study say `no_effect`."""
    yield from _range(at, size, 0)
    if (metric := metric_named(name)) and size > (1 if metric.type == "rate" else _LARGEST_RATIO):
        yield at, f"{size:g} means {size:.0%}. For {size:g}%, write {size / 100:g}."


def _predictions(spec: StudySpec) -> Faults:
    for index, prediction in enumerate(spec.predictions):
        at = ("predictions", index)
        if prediction.arm is not None and prediction.arm not in spec.arms:
            yield (*at, "arm"), f"there is no arm {prediction.arm!r}. {advice(prediction.arm, spec.arms)}"
        yield from _metric((*at, "metric"), prediction.metric)
        low, high = prediction.at_least, prediction.at_most
        yield from _range((*at, "at_least"), low, -inf)
        yield from _range((*at, "at_most"), high, -inf)
        if low is not None and high is not None and low > high:
            yield (*at, "at_least"), f"no estimate is at least {low:g} and at most {high:g}. Swap them."


def _spending(spec: StudySpec) -> Faults:
    for key, limit in asdict(spec.budget).items():
        yield from _positive(("budget", key), limit)
    for model, price in spec.prices.items():
        for key, usd in asdict(price).items():
            yield from _range(("prices", model, key), usd, 0)


def _services(spec: StudySpec) -> Faults:
    ports: dict[int, str] = {}
    for name, service in spec.services.items():
        at = ("services", name)
        yield from _range((*at, "port"), service.port, 1024, 65535)
        if (other := ports.setdefault(service.port, name)) != name:
            yield (*at, "port"), f"the service {other} has this port too. Choose another."
        if not service.allow:
            yield (*at, "allow"), 'nothing is allowed. List what may pass, such as "GET /notes/*".'
        yield from _key_variable((*at, "key_env"), service.key_env)
        try:
            split_url(service.url.replace("{{state}}", "state"))
        except HeededError as error:
            yield (*at, "url"), str(error)


def _paths(at: Key, paths: tuple[str, ...], root: Path) -> Faults:
    for index, path in enumerate(paths):
        yield from _path((*at, index), path, root)


def _path(at: Key, path: str, root: Path) -> Faults:
    target = root / path
    if not os.path.exists(target):
        match = nearest(target.name, os.listdir(target.parent) if os.path.isdir(target.parent) else [])
        step = f"Use `{Path(path).with_name(match)}`." if match else "Give its path from the study's folder."
        yield at, f"{path} does not exist. {step}"
    elif root.is_relative_to(target.resolve()):
        yield at, f"{path!r} holds the study itself, with its answers. Copy what is meant into addons/, and name that."


def _variables(at: Key, variables: Mapping[str, str]) -> Faults:
    for name in variables:
        if not _VARIABLE.fullmatch(name):
            yield (*at, name), "a variable's name has only letters, digits and _. Rename it."


def _key_variable(at: Key, name: str | None) -> Faults:
    if name is not None and not _VARIABLE.fullmatch(name):
        # The value is left out of the message, since it may be the key itself.
        yield at, "this takes the name of the variable that holds the key. Write it bare, as in ANTHROPIC_API_KEY."


def nul_in(at: Key, value: object) -> Faults:
    """No path, argument or variable can hold one."""
    if isinstance(value, str) and "\0" in value:
        yield at, "text cannot hold the character U+0000. Remove it."
    elif isinstance(value, tuple | list | dict):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nul_in((*at, key), inner)


def _positive(at: Key, value: float | None) -> Faults:
    if value is not None and not 0 < value < inf:
        yield at, f"{value} is no limit. Give a number above 0, or leave the key out."


def _range(at: Key, value: float | None, least: float, most: float = inf) -> Faults:
    if value is not None and not (least <= value <= most and abs(value) != inf):
        bounds = f" from {least:g} to {most:g}" if most < inf else f" of {least:g} or more" if least > -inf else ""
        yield at, f"{value} is out of range. Give a number{bounds}."

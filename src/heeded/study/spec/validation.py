"""Validates the values in a `study.toml` whose keys and types are already known to be right.

Each problem is reported as the key that it concerns and a message.
"""

import os
import re
from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import asdict

from heeded.agents import get_agent, list_agent_names
from heeded.model.vocabulary import MAX_RECORD_TOKENS, MIN_RECORD_TOKENS
from heeded.sandbox.gateway.upstream import ModelEndpoint, split_url
from heeded.sandbox.script import load_script
from heeded.study.spec.metrics import METRICS, RULE_METRIC_PREFIX, find_metric
from heeded.study.spec.rule_files import load_study_rules
from heeded.study.spec.schema import COMMAND_AGENT, ModelSpec, StudySpec
from heeded.util.errors import HeededError
from heeded.util.text import find_closest_word, format_spelling_hint
from heeded.util.toml_file import TomlKey

SpecProblems = Iterator[tuple[TomlKey, str]]

MAX_ARMS = 50
MAX_DISTRACTORS = 2_000

_LARGEST_RATIO = 4
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def validate_spec(spec: StudySpec, root: Path) -> SpecProblems:
    """Yield every problem with the spec. `root` is the study's folder."""
    yield from validate_no_nul((), to_builtins(spec))
    yield from _validate_range(("repeats",), spec.repeats, 1)
    yield from _validate_agent(spec)
    yield from _validate_model(spec.model, root) if spec.model else ()
    yield from _validate_grader(spec.grader, root) if spec.grader else ()
    yield from _validate_arms(spec, root)
    yield from _validate_decision(spec)
    yield from _validate_predictions(spec)
    yield from _validate_budget_and_prices(spec)
    yield from _validate_services(spec)
    yield from _validate_paths(("common",), spec.common, root)
    yield from _validate_paths(("sources",), spec.sources, root)
    yield from _validate_rule_metrics(spec, root)


def _validate_rule_metrics(spec: StudySpec, root: Path) -> SpecProblems:
    known = [RULE_METRIC_PREFIX + name for name in load_study_rules(root, spec)]
    named: list[tuple[TomlKey, str | None]] = [(("decision",), spec.decision.metric)]
    named += [(("decision", "guardrails", n), each.metric) for n, each in enumerate(spec.decision.guardrails)]
    named += [(("predictions", n), each.metric) for n, each in enumerate(spec.predictions)]
    for at, name in named:
        if name and name.startswith(RULE_METRIC_PREFIX) and name not in known:
            step = format_spelling_hint(name, known) if known else "State it beside an add-on, or in study.rules.toml."
            yield (*at, "metric"), f"the study has no accepted rule {name.removeprefix(RULE_METRIC_PREFIX)!r}. {step}"


def list_startable_agents() -> list[str]:
    return [*filter(_can_start, list_agent_names()), COMMAND_AGENT]


def _can_start(name: str) -> bool:
    return get_agent(name).part("launch", "LAUNCH") is not None


def _validate_agent(spec: StudySpec) -> SpecProblems:
    agent = spec.agent
    if agent.name != COMMAND_AGENT and not (agent.name in list_agent_names() and _can_start(agent.name)):
        yield (
            ("agent", "name"),
            f"heeded cannot start {agent.name!r}. {format_spelling_hint(agent.name, list_startable_agents())}",
        )
    if agent.name == COMMAND_AGENT and not (agent.command and agent.command[0]):
        yield ("agent", "command"), 'the agent "command" needs a program. Add command = ["PROGRAM", "ARGUMENT"].'
    if agent.name != COMMAND_AGENT and agent.command:
        yield ("agent", "command"), f'heeded starts {agent.name} itself. Remove this, or set name = "command".'
    if agent.name != COMMAND_AGENT and not spec.model:
        yield ("model",), f"{agent.name} needs a model. Add [model] with `upstream` and `key_env`, or with `script`."
    yield from _validate_positive(("agent", "timeout"), agent.timeout)
    yield from _validate_variable_names(("agent", "variables"), agent.variables)


def _validate_model(model: ModelSpec, root: Path) -> SpecProblems:
    if not (model.upstream or model.script):
        yield ("model",), "it names no model. Add `upstream` with the endpoint's URL, or `script`."
    yield from _validate_key_variable(("model", "key_env"), model.key_env)
    if model.script:
        yield from _validate_path(("model", "script"), model.script, root)
        load_script(root / model.script)
    try:
        if model.upstream:
            ModelEndpoint(model.upstream)
    except HeededError as error:
        yield ("model", "upstream"), str(error)


def _validate_grader(grader: ModelSpec, root: Path) -> SpecProblems:
    yield from ((("grader", *key[1:]), problem) for key, problem in _validate_model(grader, root))
    if grader.upstream and not grader.name:
        yield ("grader",), "it does not say which model to ask. Add `name`."
    if grader.effort:
        yield ("grader", "effort"), "a grader is asked at its model's default effort. Remove this key."


def _validate_arms(spec: StudySpec, root: Path) -> SpecProblems:
    if not (2 if spec.kind == "effect" else 1) <= len(spec.arms) <= MAX_ARMS:
        yield ("arms",), f"a study compares 2 to {MAX_ARMS} arms. Write each as a table, such as [arms.control]."
    for name, arm in spec.arms.items():
        at = ("arms", name)
        if not re.fullmatch(r"\w[\w .+-]{0,63}(?<! )", name):
            yield at, "an arm's name has up to 64 letters, digits, spaces and the signs _ . + -. Rename it."
        yield from _validate_paths((*at, "add"), arm.add, root)
        yield from _validate_paths((*at, "tools"), arm.tools, root)
        yield from _validate_path((*at, "placebo"), arm.placebo, root) if arm.placebo is not None else ()
        yield from _validate_range((*at, "distractors"), arm.distractors, 0, MAX_DISTRACTORS)
        yield from _validate_variable_names((*at, "variables"), arm.variables)
        if arm.advisor:
            yield from _validate_range((*at, "advisor", "top"), arm.advisor.top, 1, 8)
        if arm.decisions:
            yield from _validate_range(
                (*at, "decisions", "budget_tokens"), arm.decisions.budget_tokens, MIN_RECORD_TOKENS, MAX_RECORD_TOKENS
            )
        if arm.decisions and spec.agent.name == COMMAND_AGENT:
            yield (*at, "decisions"), 'a "command" agent has no hook to deliver records. Name a known agent.'
        if arm.settings and spec.agent.name == COMMAND_AGENT:
            yield (*at, "settings"), 'heeded knows no settings file of a "command" agent. Use `variables`.'
        if (arm.model or arm.effort) and not spec.model:
            yield (*at, "model" if arm.model else "effort"), "the study has no [model]. Add one, or use `variables`."


def _validate_decision(spec: StudySpec) -> SpecProblems:
    decision = spec.decision
    if decision.control is not None and decision.control not in spec.arms:
        yield (
            ("decision", "control"),
            f"there is no arm {decision.control!r}. {format_spelling_hint(decision.control, spec.arms)}",
        )
    yield from _validate_metric(("decision", "metric"), decision.metric)
    yield from _validate_effect_size(("decision", "min_effect"), decision.min_effect, decision.metric)
    yield from _validate_range(("decision", "replacements"), decision.replacements, 0, 100)
    for index, guardrail in enumerate(decision.guardrails):
        yield from _validate_metric(("decision", "guardrails", index, "metric"), guardrail.metric)
        yield from _validate_effect_size(
            ("decision", "guardrails", index, "tolerance"), guardrail.tolerance, guardrail.metric
        )


def _validate_metric(at: TomlKey, name: str | None) -> SpecProblems:
    if name is not None and find_metric(name) is None:
        yield at, f"there is no metric {name!r}. {format_spelling_hint(name, METRICS)}"


def _validate_effect_size(at: TomlKey, size: float, name: str) -> SpecProblems:
    """Reject an effect size that the metric cannot reach.

    As a minimum effect, it would make every study say `no_effect`.
    """
    yield from _validate_range(at, size, 0)
    metric = find_metric(name)
    if metric and size > (1 if metric.type == "rate" else _LARGEST_RATIO):
        yield at, f"{size:g} means {size:.0%}. For {size:g}%, write {size / 100:g}."


def _validate_predictions(spec: StudySpec) -> SpecProblems:
    for index, prediction in enumerate(spec.predictions):
        at = ("predictions", index)
        if prediction.arm is not None and prediction.arm not in spec.arms:
            yield (*at, "arm"), f"there is no arm {prediction.arm!r}. {format_spelling_hint(prediction.arm, spec.arms)}"
        yield from _validate_metric((*at, "metric"), prediction.metric)
        low, high = prediction.at_least, prediction.at_most
        yield from _validate_range((*at, "at_least"), low, -inf)
        yield from _validate_range((*at, "at_most"), high, -inf)
        if low is not None and high is not None and low > high:
            yield (*at, "at_least"), f"no estimate is at least {low:g} and at most {high:g}. Swap them."


def _validate_budget_and_prices(spec: StudySpec) -> SpecProblems:
    for key, limit in asdict(spec.budget).items():
        yield from _validate_positive(("budget", key), limit)
    for model, price in spec.prices.items():
        for key, usd in asdict(price).items():
            yield from _validate_range(("prices", model, key), usd, 0)


def _validate_services(spec: StudySpec) -> SpecProblems:
    ports: dict[int, str] = {}
    for name, service in spec.services.items():
        at = ("services", name)
        yield from _validate_range((*at, "port"), service.port, 1024, 65535)
        other = ports.setdefault(service.port, name)
        if other != name:
            yield (*at, "port"), f"the service {other} has this port too. Choose another."
        if not service.allow:
            yield (*at, "allow"), 'nothing is allowed. List what may pass, such as "GET /notes/*".'
        yield from _validate_key_variable((*at, "key_env"), service.key_env)
        try:
            split_url(service.url.replace("{{state}}", "state"))
        except HeededError as error:
            yield (*at, "url"), str(error)


def _validate_paths(at: TomlKey, paths: tuple[str, ...], root: Path) -> SpecProblems:
    for index, path in enumerate(paths):
        yield from _validate_path((*at, index), path, root)


def _validate_path(at: TomlKey, path: str, root: Path) -> SpecProblems:
    target = root / path
    if not os.path.exists(target):
        match = find_closest_word(target.name, os.listdir(target.parent) if os.path.isdir(target.parent) else [])
        step = f"Use `{Path(path).with_name(match)}`." if match else "Give its path from the study's folder."
        yield at, f"{path} does not exist. {step}"
    elif root.is_relative_to(target.resolve()):
        yield at, f"{path!r} holds the study itself, with its answers. Copy what is meant into addons/, and name that."


def _validate_variable_names(at: TomlKey, variables: Mapping[str, str]) -> SpecProblems:
    for name in variables:
        if not _VARIABLE.fullmatch(name):
            yield (*at, name), "a variable's name has only letters, digits and _. Rename it."


def _validate_key_variable(at: TomlKey, name: str | None) -> SpecProblems:
    if name is not None and not _VARIABLE.fullmatch(name):
        # The value is left out of the message, since it may be the key itself.
        yield at, "this takes the name of the variable that holds the key. Write it bare, as in ANTHROPIC_API_KEY."


def validate_no_nul(at: TomlKey, value: object) -> SpecProblems:
    """Reject a NUL character anywhere in `value`, since no path, argument or variable can hold one."""
    if isinstance(value, str) and "\0" in value:
        yield at, "text cannot hold the character U+0000. Remove it."
    elif isinstance(value, tuple | list | dict):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from validate_no_nul((*at, key), inner)


def _validate_positive(at: TomlKey, value: float | None) -> SpecProblems:
    if value is not None and not 0 < value < inf:
        yield at, f"{value} is not a valid limit. Give a number above 0, or leave the key out."


def _validate_range(at: TomlKey, value: float | None, least: float, most: float = inf) -> SpecProblems:
    if value is not None and not (least <= value <= most and abs(value) != inf):
        bounds = f" from {least:g} to {most:g}" if most < inf else f" of {least:g} or more" if least > -inf else ""
        yield at, f"{value} is out of range. Give a number{bounds}."

"""Builds the subjects of a probe: each add-on on disk, as one agent should see it."""

import os
from collections.abc import Callable, Sequence

from heeded.addons.inventory import find_delivery_rule, get_catalog_budget
from heeded.addons.kinds import KIND_RANKS, KINDS
from heeded.addons.recognition import DeliveryReasons, ProbeSubject, format_sentence, shorten_paths
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget
from heeded.model.addon import Addon
from heeded.reports.probe_table import make_path_shortener
from heeded.reports.skill_defects import find_worst_parse_problem

_ON_DEMAND = "It loads only once the agent works on the files that it is for."


def select_addons_to_probe(addons: Sequence[Addon], agents: Sequence[Agent]) -> list[Addon]:
    """Select all of the project's add-ons, and those of the user's that one of the agents looks for.

    Built-in add-ons, and the kinds that no probe looks for, are left out.
    """
    return [
        addon
        for addon in addons
        if KINDS[addon.kind].is_probed
        and addon.scope != "built-in"
        and (addon.scope == "project" or any(agent.name in addon.readers for agent in agents))
    ]


def build_subjects(
    agent: Agent, addons: Sequence[Addon], environment: UserEnvironment, seen: Callable[[str], str] = str
) -> list[ProbeSubject]:
    """Build the subjects for one agent. `seen` maps a path on this machine to the path at which the agent finds it."""
    limits, portable = get_catalog_budget(agent, environment), make_path_shortener(environment)
    own = sorted((a for a in addons if agent.name in a.readers), key=lambda a: a.readers[agent.name].precedence)
    own.sort(key=lambda addon: KIND_RANKS[addon.kind])
    # Each agent has its own file of servers, so another's entry of the same name is the same server.
    servers = {addon.name for addon in own if addon.kind == "mcp"}
    others = [a for a in addons if agent.name not in a.readers and not (a.kind == "mcp" and a.name in servers)]
    return [_build_subject(agent, addon, environment, limits, seen, portable) for addon in (*own, *others)]


def _build_subject(
    agent: Agent,
    addon: Addon,
    environment: UserEnvironment,
    limits: DeliveryBudget,
    seen: Callable[[str], str],
    portable: Callable[[str], str],
) -> ProbeSubject:
    reader, rule = addon.readers.get(agent.name), find_delivery_rule(agent, addon)
    path, on_demand = reader.path if reader else addon.path, bool(reader and reader.on_demand)
    reasons: DeliveryReasons = {}
    if on_demand:
        reasons["absent"] = reasons["name_only"] = _ON_DEMAND, None
    if rule:
        reasons[rule.delivery] = format_sentence(shorten_paths(rule.reason, environment)), format_sentence(rule.fix)
    misread = _explain_parse_problems(agent, addon) if reader and not (rule and rule.intended) else {}
    is_skipped = "absent" in misread or bool(rule and rule.delivery == "absent" and not rule.until_trusted)
    subject = ProbeSubject(
        addon=addon,
        name=reader.name if reader else addon.name,
        path=seen(path),
        real_path=seen(os.path.realpath(path)),
        shown=portable(addon.path),
        text=addon.command or addon.text or "",
        expected=bool(reader) and not on_demand and not is_skipped,
        looked_for=bool(reader),
        intended=rule.intended if rule else on_demand,
        on_demand=on_demand and not is_skipped,
        needs_trust=bool(rule and rule.until_trusted),
        reasons=reasons | misread,
    )
    return KINDS[addon.kind].complete_subject(subject, agent, environment, limits)


def _explain_parse_problems(agent: Agent, addon: Addon) -> DeliveryReasons:
    found = find_worst_parse_problem(KINDS[addon.kind].validate(addon), agent.name)
    if not found:
        return {}
    parsed, finding = found
    reason = finding.message, format_sentence(finding.next)
    return {"absent": reason} if parsed == "refused" else {"full": reason, "name_only": reason, "unknown": reason}

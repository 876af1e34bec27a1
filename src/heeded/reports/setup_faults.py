"""Turn what the inventory knows against an add-on into findings: its mistakes, and the rules that limit its delivery.

`in_use` are always the agents that the user is known to run.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import get_stored_agent
from heeded.agents.layout import get_layout
from heeded.agents.settings_review import find_value_line
from heeded.model.addon import NO_FIX_NEEDED, Addon, DeliveryRule
from heeded.model.records import Finding, Locator
from heeded.model.vocabulary import SEVERITIES
from heeded.reports.finding_table import add_remark, build_finding
from heeded.util.redaction import redact
from heeded.util.text import abbreviate_list, to_storable_text


def _group_by_rule(rules: Iterable[tuple[str, DeliveryRule]]) -> list[tuple[DeliveryRule, list[str]]]:
    """Group the agents that have the same rule."""
    groups: dict[tuple[str, str], tuple[DeliveryRule, list[str]]] = {}
    for agent, rule in rules:
        agents = groups.setdefault((rule.reason, rule.fix), (rule, []))[1]
        agents += [agent] * (agent not in agents)
    return list(groups.values())


def list_faults(addon: Addon, in_use: Collection[str]) -> list[tuple[DeliveryRule, Finding]]:
    """List each of an add-on's mistakes with its finding."""
    rules = ((agent, rule) for agent, reader in addon.readers.items() for rule in reader.faults)
    faults = []
    for rule, agents in _group_by_rule(rules):
        finding = _build_fault_finding(addon, rule, agents)
        if rule.is_guess or not _does_fault_matter(addon, rule, agents, in_use):
            finding.severity = "info"
        elif rule.stops_agent or rule.drops_others or rule.is_side_effect:
            finding.severity = "error"
        faults.append((rule, finding))
    # An agent that borrows the file often has the same complaint in other words.
    loud = {finding.code: finding.agents for _, finding in faults if finding.severity != "info"}
    return [(r, f) for r, f in faults if f.severity != "info" or loud.get(f.code, f.agents) == f.agents]


def list_fault_findings(addon: Addon, in_use: Collection[str]) -> list[Finding]:
    return [finding for _, finding in list_faults(addon, in_use)]


def _does_fault_matter(addon: Addon, rule: DeliveryRule, agents: list[str], in_use: Collection[str]) -> bool:
    """Return whether a mistake is one for an agent that the add-on is meant for.

    Agents read one another's files, and what is right for a file's own agent is often wrong for the others.
    """
    is_used = any(agent in in_use for agent in agents)
    publisher = next(iter(addon.readers), None) if addon.is_published else None
    owner = find_owner(addon.imported_by or addon.path, addon.readers) or publisher
    if owner:
        return owner in agents or (is_used and rule.stops_agent)
    others = [reader for agent, reader in addon.readers.items() if agent not in agents]
    return (
        is_used
        or rule.delivery == "full"
        or rule.code == "wrong_case"
        or all(reader.is_withheld() for reader in others)
    )


def find_owner(path: str, agents: Collection[str]) -> str | None:
    """Find among an add-on's readers the one that it was written for, if its path shows that."""
    layouts = {agent: get_layout(get_stored_agent(agent)) for agent in agents}
    names = reversed(Path(path).parts)
    return next((agent for name in names for agent, each in layouts.items() if each and name in each.own_names), None)


def _build_fault_finding(addon: Addon, rule: DeliveryRule, agents: list[str]) -> Finding:
    source = rule.source or Path(addon.path)
    line = rule.line or (find_value_line(source, rule.keys) if rule.keys else 1)
    reason, fix = redact(to_storable_text(rule.reason)), redact(to_storable_text(rule.fix))
    place = [Locator(to_storable_text(source), line)]
    assert rule.code
    finding = build_finding(rule.code, None, place, agents=agents, reason=reason, fix=fix)
    if rule.is_guess:
        finding.grade = "inferred"
    if rule.is_side_effect and rule.keys:
        add_remark(finding, "side_effect")
    return add_remark(finding, "repairable", name=addon.name) if rule.repair and not rule.is_guess else finding


def iter_delivery_findings(addon: Addon, in_use: Collection[str], agents: Collection[str]) -> Iterator[Finding]:
    """Yield a finding for each rule, other than a mistake, that limits delivery to one of `agents`.

    If another agent does receive the add-on, its absence for an agent that may not be in use is not a warning.
    """
    readers = addon.readers
    rules = ((agent, rule) for agent in agents if (rule := readers[agent].rule) and not rule.code)
    rules = (each for each in rules if each[1].fix != NO_FIX_NEEDED)
    arrives = any(not readers[agent].is_withheld() for agent in agents)
    for rule, affected in _group_by_rule(rules):
        place = [Locator(addon.path, find_value_line(Path(addon.path), addon.keys) if addon.keys else 1)]
        words, winner = dict(agents=affected, reason=rule.reason, fix=rule.fix), readers[affected[0]].shadowed_by  # noqa: C408
        matters = _does_fault_matter(addon, rule, affected, in_use)
        if winner:
            severity = "warning" if matters else "info"
            yield build_finding("shadowed", winner, [*place, Locator(winner, 1)], "catalog", severity=severity, **words)
        elif rule.intended:
            yield build_finding("switched_off", None, place, "catalog", **words)
        elif rule.until_trusted:
            yield build_finding("needs_trust", None, place, None, **words)
        else:
            matters = rule.delivery == "truncated" or not arrives or any(agent in in_use for agent in affected)
            severity = "warning" if matters and not rule.is_guess else "info"
            yield build_finding("not_delivered", None, place, "catalog", severity=severity, **words)


def list_urgent_faults(addons: Iterable[Addon], in_use: Collection[str]) -> list[Finding]:
    """List what the disk alone shows to be wrong, worst first, with one finding for all add-ons that share a cause."""
    groups: defaultdict[tuple[object, ...], list[tuple[bool, Addon, Finding]]] = defaultdict(list)
    for addon in addons:
        found = [(rule.is_side_effect, rule.reason, finding) for rule, finding in list_faults(addon, in_use)]
        if addon.kind in ("subagent", "instructions"):
            found += ((False, each.message, each) for each in _iter_urgent_delivery_findings(addon, in_use))
        for is_side_effect, reason, finding in found:
            if finding.severity != "info":
                groups[finding.evidence[0], reason].append((is_side_effect, addon, finding))
    merged = [_merge_findings(sorted(group, key=lambda each: each[0])) for group in groups.values()]
    return sorted(merged, key=lambda finding: SEVERITIES.index(finding.severity))


def _iter_urgent_delivery_findings(addon: Addon, in_use: Collection[str]) -> Iterator[Finding]:
    """Yield the findings of an add-on that is cut, or that no agent gets. A file for one agent of several is usual."""
    rules = {agent: reader.rule for agent, reader in addon.readers.items() if agent in in_use or not in_use}
    is_cut = any(rule and rule.delivery == "truncated" for rule in rules.values())
    if is_cut or all(reader.is_withheld() for reader in addon.readers.values()):
        findings = iter_delivery_findings(addon, in_use, list(addon.readers))
        yield from (each for each in findings if each.code == "not_delivered" and rules.keys() & (each.agents or ()))


def _merge_findings(group: list[tuple[bool, Addon, Finding]]) -> Finding:
    _, first, finding = group[0]
    names = list(dict.fromkeys(addon.name for _, addon, _ in group))
    severity = min((each.severity for _, _, each in group), key=SEVERITIES.index)
    merged = replace(finding, addons=names, severity=severity, agent=next(iter(finding.agents or ()), None), time=None)
    if len(names) > 1:
        add_remark(merged, "with_others", others=abbreviate_list(names[1:]))
    label = first.name if first.kind in ("skill", "settings") else f"{first.name} ({first.kind})"
    return add_remark(merged, "labelled", label=label)

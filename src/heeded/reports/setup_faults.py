"""Turn the mistakes that the inventory found in a set-up into findings."""

from collections.abc import Collection
from pathlib import Path

from heeded.agents.settings_review import find_value_line
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.records import Finding, Locator
from heeded.reports.finding_table import add_remark, build_finding
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text


def list_fault_findings(addon: Addon, in_use: Collection[str]) -> list[Finding]:
    """List one finding for each of an add-on's mistakes. `in_use` are the agents that the user runs.

    A mistake is only a note if another agent gets the add-on, and no agent that has the mistake is in use.
    """
    affected: dict[tuple[str, str], tuple[DeliveryRule, list[str]]] = {}
    for agent, reader in addon.readers.items():
        for rule in reader.faults:
            affected.setdefault((rule.reason, rule.fix), (rule, []))[1].append(agent)
    is_sound_for_one = any(not reader.faults and not reader.is_withheld() for reader in addon.readers.values())
    findings = []
    for rule, agents in affected.values():
        finding = _build_fault_finding(addon, rule, agents)
        if rule.is_guess or (is_sound_for_one and not any(agent in in_use for agent in agents)):
            finding.severity = "info"
        findings.append(finding)
    return findings


def _build_fault_finding(addon: Addon, rule: DeliveryRule, agents: list[str]) -> Finding:
    source = rule.source or Path(addon.path)
    line = rule.line or (find_value_line(source, rule.keys) if rule.keys else 1)
    reason, fix = redact(to_storable_text(rule.reason)), redact(to_storable_text(rule.fix))
    place = [Locator(to_storable_text(source), line)]
    finding = build_finding(str(rule.code), None, place, agents=agents, reason=reason, fix=fix)
    if rule.is_guess:
        finding.grade = "inferred"
    if rule.is_side_effect:
        add_remark(finding, "side_effect")
    return add_remark(finding, "repairable", name=addon.name) if rule.repair else finding

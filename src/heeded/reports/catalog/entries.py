"""Build a catalog entry for each add-on on disk, with the findings that its own files show."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import find_publishing_folder, get_catalog_budget, inventory, list_unplaced_skills
from heeded.addons.kinds import KINDS
from heeded.addons.skill_file import MAX_CHARS, SkillFile, is_truncated, read_skill
from heeded.addons.skill_references import find_missing_references
from heeded.addons.skill_validation import meets_specification, validate_skill
from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget
from heeded.cost.sizes import measure_text
from heeded.model.addon import Addon, AddonReader, DeliveryRule
from heeded.model.records import Finding, Locator
from heeded.model.vocabulary import AddonKind
from heeded.reports.cost.records import AddonCost
from heeded.reports.description_fit import check_description_fit
from heeded.reports.finding_table import build_finding, complete_finding
from heeded.reports.setup_faults import iter_delivery_findings, list_fault_findings
from heeded.reports.skill_defects import (
    SkillParseResult,
    iter_validity_findings,
    load_skill_parsers,
    predict_parse_results,
)
from heeded.util.digests import compute_version
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text

UNINSTALLED_SCOPE = "folder"
"""The scope of a published plugin, and of a skill in no agent's folder. It is checked as if installed."""


class PredictedDelivery(Struct, kw_only=True):
    """How one agent will receive an add-on, as predicted from files."""

    name: str
    parsed: SkillParseResult | None = None
    reason: str | None = None
    """Why less than the whole add-on is expected to arrive."""
    reaches: bool = True
    on_demand: bool = False
    chars: int | None = None
    """The characters that it adds to each session: a skill's or subagent's entry in a list, or an instruction file."""
    size: int | None = None
    """The size of that text, from which its tokens are estimated."""

    def set_text(self, text: str) -> None:
        self.chars, self.size = len(text), measure_text(text)


class CatalogEntry(Struct, kw_only=True):
    kind: AddonKind
    name: str
    path: str
    description: str
    description_line: int = 1
    scope: str
    plugin: str | None = None
    version: str | None = None
    valid: bool | None = None
    """Whether it conforms to the Agent Skills specification."""
    agents: dict[str, PredictedDelivery] = {}
    offered: int | None = None
    runs: int | None = None
    unused: bool | None = None
    tokens: int | None = None
    """An estimate of what it adds to each session, for the agent in use where that is most."""
    cost: AddonCost | None = None
    """What it cost in the whole history, at list prices. A plugin's includes its parts."""
    findings: list[Finding] = []

    def record_finding(
        self,
        code: str,
        subject: str | None = None,
        case: str | None = None,
        *,
        line: int = 1,
        agents: Sequence[str] = (),
        **arguments: object,
    ) -> Finding:
        """Add a finding whose evidence is a line of this add-on's file."""
        finding = build_finding(code, subject, [Locator(self.path, line)], case, agents=list(agents), **arguments)
        self.findings.append(finding)
        return finding


def iter_catalog_addons(environment: UserEnvironment, folder: Path | None, agents: list[str]) -> Iterator[Addon]:
    """Yield the add-ons of these agents.

    With `folder`, yield only those below it; the home's settings and names still apply.
    """
    environment = replace(environment, project=folder) if folder else environment
    placed = inventory(environment, published=folder or find_publishing_folder(environment))
    for addon in placed:
        paths = [reader.path for reader in addon.readers.values()]
        is_below = not folder or any(
            f"{path}/".startswith(os.path.join(to_storable_text(folder), "")) for path in paths
        )
        readers = {name: addon.readers[name] for name in agents if name in addon.readers}
        if is_below and (readers or (addon.is_published and addon.is_skill_folder)):
            yield replace(addon, readers=readers)
    if folder:
        yield from list_unplaced_skills(folder, placed)


def list_file_findings(addon: Addon, environment: UserEnvironment, in_use: set[str]) -> list[Finding]:
    """List the findings of one installed add-on's entry. `in_use` are the agents that the user runs."""
    budgets = {agent: get_catalog_budget(get_stored_agent(agent), environment) for agent in addon.readers}
    return build_catalog_entry(addon, environment.project, budgets, in_use).findings


def build_catalog_entry(
    addon: Addon, project: Path, budgets: Mapping[str, DeliveryBudget], in_use: set[str]
) -> CatalogEntry:
    entry = CatalogEntry(
        kind=addon.kind,
        name=addon.name,
        path=addon.path,
        description=redact(addon.description),
        scope=addon.scope if addon.readers and not addon.is_published else UNINSTALLED_SCOPE,
        plugin=addon.plugin,
        version=None if addon.text is None else compute_version(addon.text),
        agents={agent: _predict_delivery(reader) for agent, reader in addon.readers.items()},
    )
    if addon.kind == "skill" and (addon.text is not None or addon.fault):
        _add_skill_details(entry, addon, project, budgets)
    elif addon.fault:
        entry.record_finding("unreadable", reason=f"It cannot be read: {addon.fault}", fix="fix the file")
        for reading in entry.agents.values():
            reading.reaches = False
    elif addon.kind == "instructions" and addon.text is not None:
        _flag_if_truncated(entry, addon.text)
        for agent, reading in entry.agents.items():
            limit = budgets[agent].instruction_bytes if reading.reason else None
            reading.set_text(addon.text[:limit] if reading.reaches and not reading.on_demand else "")
    elif addon.kind == "subagent":
        for reading in entry.agents.values():
            reading.set_text(f"- {reading.name}: {addon.description}\n" if reading.reaches else "")
    if addon.kind != "skill":  # A skill's findings depend on each agent's parser, and were added above.
        entry.findings += map(complete_finding, KINDS[addon.kind].validate(addon))
    parsed = [agent for agent in addon.readers if entry.agents[agent].parsed in (None, "loads")]
    entry.findings += (*list_fault_findings(addon, in_use), *iter_delivery_findings(addon, in_use, parsed))
    for finding in entry.findings:  # Some quote the add-on's text.
        finding.message, finding.subject = redact(finding.message), finding.subject and redact(finding.subject)
    return entry


def _flag_if_truncated(entry: CatalogEntry, text: str) -> None:
    """Add an error if the file was only partly read, so that no gate passes text that was not checked."""
    if is_truncated(text):
        entry.record_finding("read_in_part", limit=MAX_CHARS)


def _predict_delivery(reader: AddonReader) -> PredictedDelivery:
    reason = reader.rule.reason if reader.rule else None
    return PredictedDelivery(
        name=reader.name, reason=reason, reaches=not reader.is_withheld(), on_demand=reader.on_demand
    )


def _add_skill_details(entry: CatalogEntry, addon: Addon, project: Path, budgets: Mapping[str, DeliveryBudget]) -> None:
    try:
        skill = read_skill(Path(addon.path))
    except OSError as error:
        entry.record_finding(
            "unreadable", reason=f"It cannot be read: {error.strerror}", fix="check its name and permissions"
        )
        return
    _flag_if_truncated(entry, skill.text)
    entry.description_line = skill.find_key_line("description")
    if not addon.readers or (addon.is_published and addon.is_skill_folder):
        name = entry.name.removeprefix(f"{addon.plugin}:") if addon.plugin else entry.name
        entry.agents |= {agent: PredictedDelivery(name=name) for agent in budgets if agent not in entry.agents}
    if addon.is_skill_folder:  # The specification does not cover slash commands.
        found = validate_skill(skill)
        entry.valid = meets_specification(found)
        entry.findings += iter_validity_findings(entry.path, found, list(entry.agents))
        entry.findings += check_description_fit(entry.name, skill)
        for name, line, certain in find_missing_references(skill, project):
            entry.record_finding("missing_reference", name, line=line, grade="derived" if certain else "inferred")
        for agent, parsed in predict_parse_results(found, list(entry.agents)).items():
            entry.agents[agent].parsed = parsed
            entry.agents[agent].reaches &= parsed != "refused"
    for agent in entry.agents:
        reader = addon.readers.get(agent)
        _add_size(entry, agent, skill, budgets[agent], reader.rule if reader else None)


def _add_size(
    entry: CatalogEntry, agent: str, skill: SkillFile, budget: DeliveryBudget, rule: DeliveryRule | None
) -> None:
    reading, parser = entry.agents[agent], load_skill_parsers().get(agent)
    fields = parser.listed_fields if parser else ("description",)
    text = " - ".join(filter(None, map(skill.header.get_text, fields)))
    if budget.names_only or (rule and rule.delivery == "name_only"):
        text = ""
    if not reading.reaches or reading.on_demand:
        reading.set_text("")
        return
    suffix = parser.entry_suffix.format(name=reading.name) if parser else ""
    reading.set_text(f"- {reading.name}: {text[: budget.description or None]}{suffix}\n")
    if budget.description and len(text) > budget.description:
        line, limit, size = entry.description_line, budget.description, len(text)
        entry.record_finding(
            "description_cut", case="catalog", grade="derived", line=line, agents=[agent], limit=limit, size=size
        )

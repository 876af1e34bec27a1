"""Subagent definitions: the files in an agent's `agents` folders.

In a request, a subagent is its name and description in the list from which the model chooses one.
"""

import html
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from heeded.addons.discovery import (
    AgentScan,
    DiscoveredAddon,
    add_move,
    discover_named_entries,
    locate_plugin_parts,
)
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.kinds.skill import read_prompt
from heeded.addons.recognition import CapturedRun, ProbeSubject, strip_invisible
from heeded.addons.skill_file import FrontMatter
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    DeliveryRuleInput,
    PluginLocation,
    SubagentLayout,
)
from heeded.agents.settings_files import as_strings, load_settings
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.results import AddonDelivery
from heeded.util.digests import compute_version
from heeded.util.text import to_storable_text
from heeded.util.walking import iter_files

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


class SubagentKind(KindHandler):
    noun = "subagent"
    has_own_file = True
    is_probed = True
    is_studied = True
    is_chosen = True
    shown_by = "runs"

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        layout = scan.layout.subagents if scan.layout else None
        if layout:
            for location in layout.folders(scan.environment):
                yield from _discover_definitions(scan, layout, location)
            for location in layout.tables(scan.environment):
                yield from _discover_entries(scan, layout, location)

    def discover_in_plugin(
        self, scan: AgentScan, layout: AgentLayout, plugin: PluginLocation
    ) -> Iterator[DiscoveredAddon]:
        if layout.subagents and layout.subagents.in_plugins:
            for location in locate_plugin_parts(plugin, "agents", "agents"):
                yield from _discover_definitions(
                    scan, layout.subagents, location, layout.subagents.plugin_name or layout.plugin_skill
                )

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        if not target.places.subagents:
            return super().install(source, target)
        return [target.copy(source, f"{target.places.subagents}/{source.name}")]

    def complete_subject(
        self, subject: ProbeSubject, agent: Agent, environment: UserEnvironment, budget: DeliveryBudget
    ) -> ProbeSubject:
        return replace(
            subject, text=subject.addon.description, body=read_prompt(subject.addon, "prompt", "developer_instructions")
        )

    def judge(self, subjects: Sequence[ProbeSubject], run: CapturedRun) -> dict[ProbeSubject, AddonDelivery]:
        listing = run.reader.subagents(run.first) if subjects else ""
        if listing is None:
            return {subject: _judge_without_listing(subject) for subject in subjects}
        judged: dict[ProbeSubject, AddonDelivery] = {}
        for name in dict.fromkeys(subject.name for subject in subjects):
            opening = run.reader.subagent_entry.format(name=name)
            _, found, rest = listing.partition(opening)
            copies = [subject for subject in subjects if subject.name == name]
            judged |= _judge_copies(copies, rest if found else None, len(opening))
        return judged


def _judge_without_listing(subject: ProbeSubject) -> AddonDelivery:
    if subject.expected:
        return subject.build_delivery("unknown", "The agent lists its subagents only after the first request.")
    return subject.build_explained_delivery("absent", "The request lists no subagents.")


def _judge_copies(
    copies: Sequence[ProbeSubject], listed: str | None, name_chars: int
) -> dict[ProbeSubject, AddonDelivery]:
    """Judge the definitions of one name. `listed` is the text after that name in the request, if it is there."""

    def rank(copy: ProbeSubject) -> tuple[bool, bool, int]:
        return _is_described(copy, listed or ""), copy.expected, len(copy.text)

    best = max(copies, key=rank)
    # Another description may be that of a built-in subagent with the same name.
    winner = best if listed is not None and (best.expected or (best.looked_for and rank(best)[0])) else None
    judged = {}
    for copy in copies:
        if winner and copy.real == winner.real:
            judged[copy] = _judge_listed(copy, listed or "", name_chars)
        elif winner and copy.expected:
            reason, fix = f"The copy at {winner.shown} won the name.", "Rename or remove one of them."
            judged[copy] = copy.build_delivery("absent", reason, fix=fix, chars=0, winner=winner.shown)
        else:
            judged[copy] = copy.build_explained_delivery("absent", "The request does not list it.")
    return judged


def _is_described(subject: ProbeSubject, listed: str) -> bool:
    """Return whether a text starts with the description. An agent may turn a written `\\n` into a line break."""
    own = subject.text
    sent, wanted = (
        strip_invisible(html.unescape(text).replace("\\n", "")) for text in (listed[: 6 * len(own) + 100], own)
    )
    return bool(wanted) and sent.startswith(wanted)


def _judge_listed(subject: ProbeSubject, listed: str, name_chars: int) -> AddonDelivery:
    description = subject.text
    if _is_described(subject, listed):
        return subject.build_delivery("full", chars=name_chars + len(description))
    if not description:
        fix = "Add a description that says when to use it."
        return subject.build_explained_delivery("name_only", "It has no description.", fix, chars=name_chars)
    return subject.build_explained_delivery("unknown", "Its name is listed with another description than heeded read.")


def _discover_definitions(
    scan: AgentScan, layout: SubagentLayout, location: AddonLocation, name_format: str = "{name}"
) -> Iterator[DiscoveredAddon]:
    # A plugin's manifest may name a single file.
    is_one = location.path.suffix == ".md" and os.path.isfile(location.path)
    below = sorted(iter_files(location.path, follow_links=True) if layout.recursive else location.path.glob("*"))
    for path in [location.path] if is_one else (p for p in below if p.match(layout.pattern) and os.path.isfile(p)):
        file = scan.files[path]
        fields, fault = file.header.fields, file.fault
        if path.suffix == ".toml":
            try:
                fields = load_settings(path)
            except ValueError as error:
                fault = to_storable_text(error)
        if layout.is_main_agent(fields) or (path.stem.upper() == "README" and not fields):
            continue
        by_file = path.name if is_one else path.relative_to(location.path).as_posix()
        stated = "".join(as_strings(fields.get("name"))).strip()
        stem = by_file.removesuffix(path.suffix).removesuffix(".agent")
        addon = Addon(
            kind="subagent",
            name=to_storable_text(name_format.format(plugin=location.plugin, name=stated or stem, file=stem)),
            path=to_storable_text(path),
            scope=location.scope,
            plugin=location.plugin,
            description=to_storable_text("".join(as_strings(fields.get("description"))).strip()),
            text=file.text,
            version=None if file.text is None else compute_version(file.text),
            modified=file.modified,
            fault=fault,
        )
        entry = DeliveryRuleInput(addon.kind, addon.name, path, addon.scope, fields)
        rule = None if fault else _check_yaml(scan.agent, layout, file.header) or layout.check(entry)
        yield DiscoveredAddon(
            addon=addon,
            identity=(file.real_path,),
            fields=fields,
            rule=add_move(location, *path.relative_to(location.path).parts),
            faults=[rule] if rule else [],
        )


def _discover_entries(scan: AgentScan, layout: SubagentLayout, location: AddonLocation) -> Iterator[DiscoveredAddon]:
    """Find the subagents that a table of a settings file defines by name."""
    for found in discover_named_entries(scan, location, "subagent"):
        addon = found.addon
        if not layout.is_main_agent({"name": addon.name, **found.fields}):
            entry = DeliveryRuleInput(addon.kind, addon.name, location.path, addon.scope, found.fields, addon.keys)
            yield replace(found, faults=[*found.faults, *filter(None, [layout.check(entry)])])


def _check_yaml(agent: Agent, layout: SubagentLayout, header: FrontMatter) -> DeliveryRule | None:
    if not (layout.strict_yaml and header.fault):
        return None
    reason = f"{agent.title} skips a subagent whose front matter is not strict YAML"
    return DeliveryRule(
        reason,
        f"correct line {header.fault_line}, such as by quoting a value that holds a colon",
        code="unreadable",
        line=header.fault_line,
    )

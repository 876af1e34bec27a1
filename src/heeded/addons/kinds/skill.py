"""Skills: folders with a SKILL.md, and slash commands, which are single Markdown files.

In a request, a skill is its entry in the agent's catalog.
"""

import html
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from heeded.addons.discovery import (
    AddonFileCache,
    AgentScan,
    DiscoveredAddon,
    add_move,
    claim_faults,
    discover_named_entries,
    locate_plugin_parts,
    read_settings_file,
)
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.recognition import (
    CapturedRun,
    DeliveryReasons,
    ProbeSubject,
    find_visible_offset,
    format_sentence,
    format_truncation,
    locate_truncation,
    strip_invisible,
)
from heeded.addons.skill_file import parse_front_matter, read_addon_text, read_skill
from heeded.addons.skill_validation import get_parser_defect, validate_skill
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout, DeliveryBudget, PluginLocation, find_nothing, get_layout
from heeded.agents.request import FirstRequest, ListedSkill, RequestReader, count_common_prefix
from heeded.agents.settings_files import as_strings, load_settings
from heeded.agents.settings_review import get_table
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.events import SKILL_FILE
from heeded.model.records import Finding
from heeded.model.results import AddonDelivery
from heeded.util.digests import skill_version
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text
from heeded.util.walking import iter_files

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


class SkillKind(KindHandler):
    noun = "skill"
    is_studied = True
    shown_by = "runs"
    rule_unit = "run"
    has_own_file = True
    is_probed = True
    is_chosen = True

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        for root in dict.fromkeys(scan.agent.skill_roots(scan.environment)):
            if root.scope != "plugin":
                yield from _discover_folders(scan, root)
            elif not scan.layout:
                yield from _discover_folders(scan, root, "{plugin}:{name}" if root.plugin else "{name}")
        if not scan.layout:
            return
        for location in scan.layout.commands(scan.environment):
            yield from _discover_commands(scan, scan.layout, location)
        nested = scan.layout.nested_skills
        for folder, names in scan.subfolders:
            if nested and nested.partition("/")[0] in names:
                found = _discover_folders(scan, SkillRoot(folder / nested, "project"))
                yield from (replace(skill, on_demand=True) for skill in found)

    def discover_in_plugin(
        self, scan: AgentScan, layout: AgentLayout, plugin: PluginLocation
    ) -> Iterator[DiscoveredAddon]:
        for location in locate_plugin_parts(plugin, "skills", "skills"):
            yield from _discover_plugin_skills(scan, layout, plugin.name, location)
        if layout.commands is not find_nothing:
            for location in locate_plugin_parts(plugin, "commands", "commands"):
                yield from _discover_commands(scan, layout, location)

    def has_one_winner(self, layout: AgentLayout | None) -> bool:
        return layout is not None and layout.name_clash == "first"

    def explain_unread(self, agent: Agent, addon: Addon) -> DeliveryRule:
        rule, layout = super().explain_unread(agent, addon), get_layout(agent)
        if not addon.is_skill_folder:
            return rule
        fix = f"link or copy it into {layout.places.skills}" if layout else rule.fix
        return DeliveryRule(f"{agent.title} does not look for skills in {Path(addon.path).parent.parent}", fix)

    def validate(self, addon: Addon) -> list[Finding]:
        # The specification does not cover slash commands.
        return validate_skill(read_skill(Path(addon.path))) if addon.is_skill_folder and addon.text is not None else []

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        if source.is_file():
            if not target.places.commands:
                raise HeededError(f"{target.agent.title} offers its model no slash commands. Make {source} a skill.")
            return [target.copy(source, f"{target.places.commands}/{source.name}")]
        if not any(path.name.upper() == "SKILL.MD" for path in source.iterdir()):
            raise HeededError(f"{source} has no SKILL.md and no plugin manifest. Name a skill's own folder.")
        return [target.copy(source, f"{target.places.skills}/{source.resolve().name}")]

    def complete_subject(
        self, subject: ProbeSubject, agent: Agent, environment: UserEnvironment, budget: DeliveryBudget
    ) -> ProbeSubject:
        addon = subject.addon
        header = parse_front_matter(addon.text or "")
        when = header.get_text("when_to_use")
        reasons = {**(_explain_budget_limits(agent, budget) if addon.description else {}), **subject.reasons}
        more, body = f" - {when}" if when else "", read_prompt(addon, "prompt", "template")
        return replace(subject, text=addon.description, more=more, body=body, reasons=reasons)

    def judge(self, subjects: Sequence[ProbeSubject], run: CapturedRun) -> dict[ProbeSubject, AddonDelivery]:
        return _judge_skills(run.reader, run.first, subjects)


def read_prompt(addon: Addon, *fields: str) -> str:
    """Return the text below an add-on's front matter or, if it is defined as settings, in one of these fields."""
    if not addon.keys and not addon.path.endswith(".toml"):
        return parse_front_matter(addon.text or "").body
    with suppress(ValueError):
        table = get_table(load_settings(Path(addon.path)), addon.keys)
        return "".join(as_strings([table.get(field) for field in fields]))
    return ""


def read_unplaced_skill(file: Path) -> Addon:
    """Read a SKILL.md in a place where no agent looks. The add-on has no readers."""
    files = AddonFileCache()
    name = files[file].header.get_text("name") or file.parent.name
    return _build_skill(name, file, AddonLocation(file.parent, "project"), files).addon


def is_hidden_from_model(skill: Addon) -> bool:
    """Return whether the skill's author forbids the model to choose it."""
    if parse_front_matter(skill.text or "").is_true("disable-model-invocation"):
        return True
    try:
        text = read_addon_text(Path(skill.path).parent / "agents/openai.yaml")
    except OSError:
        return False
    policy = parse_front_matter(f"---\n{text}\n---").fields.get("policy")
    return isinstance(policy, dict) and str(policy.get("allow_implicit_invocation")).lower() == "false"


def _discover_folders(scan: AgentScan, root: SkillRoot, name_format: str = "{name}") -> Iterator[DiscoveredAddon]:
    location = AddonLocation(root.path, root.scope, plugin=root.plugin)
    for file in scan.files.list_skill_files(root):
        stated = "" if scan.agent.names_skills_by_folder else scan.files[file].header.get_text("name")
        name = name_format.format(plugin=root.plugin, name=stated or file.parent.name)
        if (file, name) not in scan.files.skills:
            scan.files.skills[file, name] = _build_skill(name, file, location, scan.files)
        found = scan.files.skills[file, name]
        # Agents that share a folder may disagree on whether it is the user's or the project's.
        yield found if found.addon.scope == root.scope else replace(found, addon=replace(found.addon, scope=root.scope))


def _discover_plugin_skills(
    scan: AgentScan, layout: AgentLayout, plugin: str, location: AddonLocation
) -> Iterator[DiscoveredAddon]:
    file = location.path / SKILL_FILE
    if os.path.isfile(file):
        # A manifest may name a skill's own folder. In a cache that is named after a version, so its name: line counts.
        name = scan.files[file].header.get_text("name") or location.path.name
        found = _build_skill(layout.plugin_skill.format(plugin=plugin, name=name), file, location, scan.files)
        yield replace(found, rule=add_move(location))
        return
    root = SkillRoot(location.path, "plugin", plugin, location.recursive)
    for found in _discover_folders(scan, root, layout.plugin_skill):
        yield replace(found, rule=add_move(location, Path(found.addon.path).parent.name))


def _discover_commands(scan: AgentScan, layout: AgentLayout, location: AddonLocation) -> Iterator[DiscoveredAddon]:
    def add_prefix(name: str) -> str:
        return layout.plugin_skill.format(plugin=location.plugin, name=name) if location.plugin else name

    is_one = os.path.isfile(location.path)
    if is_one and location.keys and location.path.suffix != ".md":
        for found in discover_named_entries(scan, location, "skill"):
            yield replace(found, addon=replace(found.addon, name=add_prefix(found.addon.name)))
        return
    below = () if is_one else sorted(iter_files(location.path, follow_links=True))
    files = [location.path] if is_one else [file for file in below if file.name.endswith(layout.command_suffix)]
    # A subfolder with a SKILL.md is one command, and its other files belong to that.
    bundles = {file.parent for file in files if file.name == SKILL_FILE and layout.has_command_folders} - {
        location.path
    }
    for file in (file for file in files if file.parent not in bundles or file.name == SKILL_FILE):
        named = file.parent if file.parent in bundles else file.with_suffix("")
        parts = [file.stem] if is_one else named.relative_to(location.path).parts
        found = _build_skill(add_prefix(layout.command_separator.join(parts)), file, location, scan.files)
        if file.suffix == ".toml":
            review = read_settings_file(scan, replace(location, path=file))
            found.fields, found.faults = review.written, claim_faults(scan, replace(location, path=file), review, ())
            found.addon.description = to_storable_text("".join(as_strings(found.fields.get("description"))))
        yield replace(found, rule=add_move(location, *file.relative_to(location.path).parts))


def _build_skill(name: str, path: Path, location: AddonLocation, files: AddonFileCache) -> DiscoveredAddon:
    file = files[path]
    fault = file.fault or file.header.fault
    addon = Addon(
        kind="skill",
        name=to_storable_text(name),
        path=to_storable_text(path),
        scope=location.scope,
        plugin=location.plugin,
        description=to_storable_text(file.header.get_text("description")),
        text=file.text,
        version=None if file.text is None else skill_version(file.text),
        modified=file.modified,
        fault=fault and redact(fault),
        fault_line=file.header.fault_line,
    )
    if addon.is_skill_folder and file.verbatim:
        addon.defects = list(filter(None, map(get_parser_defect, validate_skill(file.verbatim))))
        # Copying and linking preserve a file's old date, so the time at which its folder appeared counts too.
        with suppress(OSError):
            addon.modified = max(file.modified, path.parent.lstat().st_ctime)
    return DiscoveredAddon(addon=addon, identity=(file.real_path, path.parent.name), fields=file.header.fields)


def _explain_budget_limits(agent: Agent, limits: DeliveryBudget) -> DeliveryReasons:
    fix = format_sentence(limits.fix) if limits.fix else None
    reasons: DeliveryReasons = {}
    if limits.catalog:
        over = f"{agent.title} has room for about {limits.catalog:,} characters of catalog."
        reasons["name_only"] = f"{agent.title} lists skills by name only." if limits.names_only else over, fix
    if limits.catalog and limits.description:
        room = f"{limits.description:,} characters for one and about {limits.catalog:,} for all"
        reasons["truncated"] = f"{agent.title} has room for {room}.", "Shorten it, and put what matters first."
    return reasons


def read_catalog(reader: RequestReader, sent: FirstRequest, skills: Sequence[ProbeSubject]) -> list[ListedSkill] | None:
    wordings = {
        name: [text for skill in copies for text in skill.wordings] for name, copies in _group_by_name(skills).items()
    }
    return reader.skills(sent, wordings)


def _group_by_name(skills: Sequence[ProbeSubject]) -> dict[str, list[ProbeSubject]]:
    named = defaultdict(list)
    for skill in skills:
        named[skill.name].append(skill)
    return named


def _judge_skills(
    reader: RequestReader, sent: FirstRequest, skills: Sequence[ProbeSubject]
) -> dict[ProbeSubject, AddonDelivery]:
    """Match the catalog's entries to skills on disk, and judge how much of each description arrived."""
    named, catalog = _group_by_name(skills), read_catalog(reader, sent, skills)
    if catalog is None:
        return _judge_without_catalog(sent, skills)
    at_path = {skill.real: skill for skill in reversed(skills)} | {skill.path: skill for skill in skills}
    entries: dict[ProbeSubject, ListedSkill] = {}
    for entry in catalog:
        if entry.path:  # An agent may resolve only some of the links in a path.
            owner = at_path.get(entry.path) or at_path.get(os.path.realpath(entry.path.replace("\0", "")))
        else:
            owner = _find_best_match(entry, named.get(entry.name, ()), entries)
        if owner:
            entries.setdefault(owner, entry)
    twins = {skill.real: skill for skill in entries}
    winners = {entry.name: skill for skill, entry in entries.items()}
    others = {entry.name for entry in catalog} - winners.keys()
    judged = {}
    for skill in skills:
        if skill in entries:
            judged[skill] = _judge_listed_skill(skill, entries[skill])
        elif skill.real in twins:
            twin = twins[skill.real]
            judged[skill] = _judge_listed_skill(skill, entries[twin])
            judged[skill].chars = 0
            judged[skill].reason = f"It is the same file as {twin.shown}. {judged[skill].reason}".strip()
        else:
            judged[skill] = _judge_unlisted_skill(skill, winners.get(skill.name), skill.name in others)
    for skill, winner in ((s, winners.get(s.name)) for s in skills if s not in entries and s.real not in twins):
        if winner:
            judged[skill].winner = judged[winner].winner = winner.shown
    return judged


def _find_best_match(
    entry: ListedSkill, copies: Sequence[ProbeSubject], taken: dict[ProbeSubject, ListedSkill]
) -> ProbeSubject | None:
    """Return the skill that an entry without a path stands for.

    It may be a built-in skill of the same name, so the description has to match.
    """
    sent = _strip_truncation_mark(entry)

    def fit(skill: ProbeSubject) -> tuple[bool, bool, bool, int]:
        placed = entry.in_project is None or entry.in_project == (skill.addon.scope == "project")
        exact = sent in map(_normalize_description, skill.wordings)
        return (
            placed,
            exact or len(_normalize_description(skill.text)) >= len(sent) > 0,
            skill.expected,
            len(skill.text),
        )

    def fits(skill: ProbeSubject) -> bool:
        own = _normalize_description(skill.text)
        if "unknown" in skill.reasons:  # The agent puts other text in place of a description that it cannot parse.
            return skill.expected
        return own.startswith(sent) or sent.startswith(own) if own and sent else skill.expected

    return max((skill for skill in copies if skill not in taken and fits(skill)), key=fit, default=None)


def _normalize_description(description: str) -> str:
    return strip_invisible(html.unescape(description))


def _strip_truncation_mark(entry: ListedSkill) -> str:
    return _normalize_description(entry.description).removesuffix("…").removesuffix("...").removesuffix("[truncated]")


def _judge_listed_skill(skill: ProbeSubject, entry: ListedSkill) -> AddonDelivery:
    own, sent = _normalize_description(skill.text), _normalize_description(entry.description)
    if not sent:
        seen = "Its description was not sent." if own else "It has no description."
        return skill.build_explained_delivery("name_only", seen, chars=entry.chars)
    if sent.startswith(own):
        return skill.build_explained_delivery("full", "", chars=entry.chars)
    if not own.startswith(_strip_truncation_mark(entry)):
        return skill.build_explained_delivery(
            "unknown", "It is listed with another description than heeded read.", chars=entry.chars
        )
    cut = locate_truncation(skill.text, find_visible_offset(skill.text, count_common_prefix(own, sent)))
    return skill.build_explained_delivery(
        "truncated", f"Its description was cut {format_truncation(cut)}.", "Shorten it.", chars=entry.chars, cut=cut
    )


def _judge_unlisted_skill(skill: ProbeSubject, winner: ProbeSubject | None, taken: bool) -> AddonDelivery:
    if winner and (skill.expected or "absent" not in skill.reasons):
        reason = f"The copy at {winner.shown} won the name."
        return skill.build_delivery("absent", reason, fix="Rename or remove one of them.", chars=0)
    if taken and skill.expected:
        reason = "Its name is listed with another description, which may be that of a built-in skill."
        return skill.build_delivery("unknown", reason, fix="Give it a name of its own.")
    return skill.build_explained_delivery("absent", "The catalog does not list it.")


def _judge_without_catalog(sent: FirstRequest, skills: Sequence[ProbeSubject]) -> dict[ProbeSubject, AddonDelivery]:
    """Judge skills when no catalog was recognised.

    A later agent version may format its catalog differently, which must not be taken for no catalog.
    """
    text = strip_invisible(html.unescape("".join([*sent.system, *sent.user, *sent.tools.values()])))
    return {
        skill: skill.build_delivery(
            "unknown", "The request mentions it, but holds no catalog in a form that heeded reads."
        )
        if skill.expected and strip_invisible(skill.name) in text
        else skill.build_explained_delivery("absent", "The request holds no catalog of skills.")
        for skill in skills
    }

"""The add-ons of a study: which ones a file or folder contains, what they import, and the ones that heeded generates.

Add-ons are named as the agent names them. The generated ones are placebos and distractors, and the same seed always
gives the same text.
"""

import hashlib
import os
import random
import re
from collections.abc import Iterator
from itertools import count, islice, product
from pathlib import Path
from typing import Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from heeded.addons.discovery import AgentScan
from heeded.addons.imports import ImportedFile, follow_imports
from heeded.addons.installation import (
    find_file_addon,
    find_installed_addons,
    is_marketplace,
    list_addons_once_installed,
)
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.hook import discover_hooks
from heeded.addons.kinds.mcp import SERVER_TABLES, discover_servers
from heeded.addons.kinds.plugin import is_plugin
from heeded.addons.skill_file import parse_front_matter
from heeded.addons.source_kinds import SETTINGS_SUFFIXES, detect_source_kind
from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.layout import AddonLocation, AgentLayout, ImportSyntax, get_layout
from heeded.agents.settings_files import load_required_settings
from heeded.model.addon import Addon
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.rules import get_rules_path
from heeded.study.spec.records import StudyTreatment
from heeded.study.spec.schema import MAX_TEXT_BYTES
from heeded.util.bounded_reads import check_folder, decode_text, hash_file, read_bytes
from heeded.util.digests import compute_version, skill_version
from heeded.util.errors import HeededError
from heeded.util.walking import walk_folders

GeneratedKind = Literal["placebo", "distractor"] | None

DESCRIBED_KINDS = ("skill", "subagent")
"""The kinds that are offered by a description, and whose body arrives only once the model chooses them."""

ADVICE_HEADING = "Installed skills, ranked by how well their descriptions match this request:"


class StudyAddon(Struct, frozen=True):
    """An add-on that an arm may have, with what distinguishes it from another of the same name."""

    treatment: StudyTreatment
    text: str
    """The text that is offered: a description, a file's text, or the command of a server or hook."""
    content: str
    """A digest of all its files. The version covers less: for a skill, only the body."""
    body: str = ""
    """What a skill or a subagent gives the model once it is loaded."""
    place: str = ""
    """An instruction file's path in the workspace."""
    is_lone_file: bool = False
    """Whether it is a slash command or a subagent's definition."""
    imports: tuple[ImportedFile, ...] = ()
    """What an instruction file imports in one prepared workspace, or would import if that arm had it."""
    stand_in: tuple[str, ...] = ()
    """If the arm lacks this add-on: the texts that its prepared workspace has in the same place, with their imports."""

    @property
    def texts(self) -> tuple[str, ...]:
        """All of its texts that are meant for the model."""
        if not KINDS[self.treatment.kind].has_own_file:
            return ()
        return tuple(filter(None, (self.text, self.body, *(each.text for each in self.imports))))

    @property
    def key(self) -> tuple[str, str]:
        return self.treatment.key


def get_installed_name(source: Path) -> str:
    """Return the name under which an add-on is installed.

    A link to a file keeps the link's name, since the name decides which agent reads it.
    """
    return source.name if source.is_file() else source.resolve().name


def load_addons(agent: Agent | None, source: Path, place_in_workspace: str | None = None) -> list[StudyAddon]:
    """Return the add-ons that a file or folder contains. `agent` is None for a `command` agent.

    An instruction file goes in the workspace's root unless `place_in_workspace` is given.
    """
    if not source.exists():
        raise HeededError(f"The add-on {source} does not exist. Correct its path in study.toml.")
    name, content = get_installed_name(source), digest_addon_content(source)
    if agent and (is_plugin(source) or is_marketplace(source)):
        return [convert_inventory_addon(addon, content) for addon in list_addons_once_installed(agent, source)]
    installed = find_file_addon(agent, source) if agent else None
    if installed:
        return [convert_inventory_addon(installed, workspace=Path())]
    file = find_skill_file(source)
    if file:
        return [build_skill_addon(agent, name, read_addon_text(file), content)]
    if source.is_dir():
        return [StudyAddon(StudyTreatment(kind="plugin", name=name, version=content[:12]), "", content)]
    if agent and source.suffix in SETTINGS_SUFFIXES and not detect_source_kind(source):
        return list(_iter_servers_and_hooks(source))
    return [replace(build_text_addon("instructions", name, read_addon_text(source)), place=place_in_workspace or name)]


def convert_inventory_addon(addon: Addon, content: str | None = None, workspace: Path | None = None) -> StudyAddon:
    text = addon.text or addon.command or ""
    version = skill_version(text) if addon.kind == "skill" else compute_version(text or content or "")
    treatment = StudyTreatment(kind=addon.kind, name=addon.name, version=version, moment=addon.moment or UNSET)
    if addon.kind in DESCRIBED_KINDS:
        body, is_lone = parse_front_matter(text).body, not addon.is_skill_folder
        return StudyAddon(treatment, addon.description, content or compute_version(text), body, is_lone_file=is_lone)
    at = os.path.relpath(addon.path, workspace) if workspace and addon.kind == "instructions" else ""
    return StudyAddon(treatment, text, content or compute_version(text), place=at)


def build_skill_addon(
    agent: Agent | None, folder: str, text: str, content: str, generated: GeneratedKind = None
) -> StudyAddon:
    header = parse_front_matter(text)
    name = folder if agent is None or agent.names_skills_by_folder else header.get_text("name") or folder
    treatment = StudyTreatment(kind="skill", name=name, version=skill_version(text), generated=generated)
    return StudyAddon(treatment, header.get_text("description"), content, header.body)


def build_text_addon(kind: AddonKind, name: str, text: str, generated: GeneratedKind = None) -> StudyAddon:
    version = compute_version(text)
    return StudyAddon(
        StudyTreatment(kind=kind, name=name, version=version, generated=generated), text, version, place=name
    )


def build_advice_addon(top: int) -> StudyAddon:
    """Build the add-on that stands for the advisor's answer.

    The advice differs from task to task, so its heading is the text by which a leak into another arm is detected.
    """
    treatment = StudyTreatment(
        kind="instructions", name="the advisor's answer", version=f"top {top}", generated="advice"
    )
    return StudyAddon(treatment, ADVICE_HEADING, str(top))


def build_tool_addon(file: Path) -> StudyAddon:
    if not file.is_file():
        raise HeededError(f"The tool {file} is not a file. Correct `tools` in study.toml.")
    content = digest_addon_content(file)
    return StudyAddon(StudyTreatment(kind="tool", name=file.name, version=content[:12]), "", content)


def find_skill_file(source: Path) -> Path | None:
    return (
        next((file for file in source.iterdir() if file.name.upper() == "SKILL.MD"), None) if source.is_dir() else None
    )


def read_addon_text(file: Path) -> str:
    return decode_text(read_bytes(file, MAX_TEXT_BYTES), "replace")


def digest_addon_content(source: Path) -> str:
    files = [source] if source.is_file() else []
    if source.is_dir():
        check_folder(source, (".git", "__pycache__"))
    for folder in walk_folders(source, follow_links=True):
        folder.subfolders = [entry for entry in folder.subfolders if entry.name not in (".git", "__pycache__")]
        files += [Path(entry) for entry in folder.list_files() if entry.name != get_rules_path(SKILL_FILE)]
    listing = [(str(file.relative_to(source)), hash_file(file)) for file in files]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _iter_servers_and_hooks(source: Path) -> Iterator[StudyAddon]:
    load_required_settings(source)
    scan = AgentScan.without_agent(source.parent)
    servers = (one for key in SERVER_TABLES for one in discover_servers(scan, AddonLocation(source, "project", (key,))))
    for found in (*servers, *discover_hooks(scan, AddonLocation(source, "project", ("hooks",)))):
        yield convert_inventory_addon(found.addon, compute_version(ascii(found.fields)))


_AGENT_BY_FILE_NAME = {"GEMINI.md": "gemini-cli"}
_MAX_IMPORT_DEPTH = 10
"""Deeper than any agent follows imports, so that a file which lies too deep is noticed as missing."""


def follows_imports(agent: Agent | None, name: str) -> bool:
    layout = get_layout(agent) if agent else None
    return bool(layout and layout.import_depth and name not in layout.no_imports_in)


def find_importing_layout(agent: Agent | None, name: str) -> AgentLayout | None:
    """Return the agent's layout if it follows this file's imports, or otherwise the layout of the agent that the file
    was written for.
    """
    return get_layout(
        agent if agent and follows_imports(agent, name) else get_agent(_AGENT_BY_FILE_NAME.get(name, "claude-code"))
    )


def find_import_syntax(agent: Agent | None, name: str) -> ImportSyntax:
    layout = find_importing_layout(agent, name)
    return layout.import_syntax if layout else ImportSyntax()


def list_source_imports(agent: Agent | None, file: Path) -> list[ImportedFile]:
    """List what a file imports at its original location in the study.

    A study has no home, so `~/` resolves to nothing.
    """
    return follow_imports(
        file, read_addon_text(file), Path(os.devnull), find_import_syntax(agent, file.name), _MAX_IMPORT_DEPTH
    )


def list_workspace_imports(
    agent: Agent | None, place: str, text: str, workspace: Path, home: Path
) -> list[ImportedFile]:
    """List what a text would import from `place` in a workspace.

    A trial sees nothing outside its workspace and home.
    """
    file = workspace / place
    return follow_imports(file, text, home, find_import_syntax(agent, file.name), _MAX_IMPORT_DEPTH, (workspace, home))


def resolve_texts(agent: Agent | None, addon: StudyAddon, workspace: Path, home: Path) -> StudyAddon:
    """Return the add-on with `imports` and `stand_in` filled in for this workspace.

    A `command` agent is assumed to follow imports, since heeded cannot know.
    """
    kind, name = addon.key

    def is_inside(file: Path) -> bool:
        return os.path.isfile(file) and file.resolve().is_relative_to(workspace.resolve())

    if addon.treatment.generated:
        return addon
    if agent and addon.is_lone_file:
        namesakes = (each for each in find_installed_addons(agent, workspace, home) if each.id[:2] == addon.key)
        return replace(addon, stand_in=next((convert_inventory_addon(each).texts for each in namesakes), ()))
    if kind == "skill":
        layout = get_layout(agent) if agent else None
        file = find_skill_file(workspace / (layout.places.skills if layout else "") / name)
        header = parse_front_matter(read_addon_text(file)) if file and is_inside(file) else None
        return replace(addon, stand_in=(header.get_text("description"), header.body) if header else ())
    if not addon.place:
        return addon

    def find_imports(text: str) -> tuple[ImportedFile, ...]:
        is_followed = agent is None or follows_imports(agent, name)
        return tuple(list_workspace_imports(agent, addon.place, text, workspace, home)) if is_followed else ()

    there = read_addon_text(workspace / addon.place) if is_inside(workspace / addon.place) else None
    stand_in = () if there is None else (there, *(each.text for each in find_imports(there) if each.text))
    return replace(addon, imports=find_imports(addon.text), stand_in=stand_in)


_TOPICS = """aquarium archery bakery beehive birdsong bonsai calligraphy canoe cheese choir comet embroidery ferry
fossil glacier greenhouse harp kayak kite lighthouse marathon meadow mosaic museum orchard origami pottery quilt
rainfall sailing stamp sundial teahouse telescope theatre tide tulip vineyard violin windmill""".split()  # noqa: SIM905
_PAPERS = """agenda almanac brochure budget calendar chronicle diary glossary handbook inventory invitation itinerary
journal leaflet logbook newsletter poster programme questionnaire roster signage survey timetable tour
yearbook""".split()  # noqa: SIM905
_THINGS = ("river", "valley", "hill", "lake", "forest", "coast", "plain", "island", "marsh", "ridge", "harbour", "dune")
_STATES = ("is quiet", "looks grey", "lies in mist", "turns green", "stays cool", "is dry", "seems wide", "is bright")
_TIMES = ("in spring", "at dawn", "after rain", "in late autumn", "on most days", "towards evening", "in winter")


def generate_placebo_text(text: str, seed: int) -> str:
    """Generate text about scenery that asks for nothing, with the same length and surrounding white space as `text`."""
    core = text.strip()
    return text.replace(core, _generate_prose(len(core), seed).replace(". ", ".\n"), 1)


def generate_placebo_skill(text: str, folder: str, seed: int) -> str:
    """Generate a placebo for a skill. It has the same name, and a description and a body of the same lengths."""
    header = parse_front_matter(text)
    name = header.get_text("name") or folder
    description = _generate_prose(len(header.get_text("description")), seed)
    return f"---\nname: {name}\ndescription: {description}\n---{generate_placebo_text(header.body, seed + 1)}"


def generate_distractor_skills(number: int, seed: int) -> dict[str, str]:
    """Generate the SKILL.md of each distractor, by name. A smaller `number` gives the first skills of a larger one."""
    return dict(islice(_iter_distractors(seed), number))


def _iter_distractors(seed: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    pairs = sorted(product(_TOPICS, _PAPERS), key=lambda _: rng.random())
    for edition in count(1):
        for topic, paper in pairs:
            name = f"{topic}-{paper}" + (f"-{edition}" if edition > 1 else "")
            description = (
                f"Drafts and revises the {paper} of a local {topic} club. Use when someone asks for the {topic} "
                f"{paper}, or wants its dates and wording checked."
            )
            body = (
                f"1. Ask which season the {paper} covers.\n2. List the club's events by date.\n3. Keep to one page.\n"
            )
            yield name, f"---\nname: {name}\ndescription: {description}\n---\n\n# The {topic} {paper}\n\n{body}"


def _generate_prose(length: int, seed: int) -> str:
    rng, sentences, written = random.Random(seed), [], 0
    while written < length:
        thing, state, time = (words[int(rng.random() * len(words))] for words in (_THINGS, _STATES, _TIMES))
        sentences.append(f"The {thing} {state} {time}. ")
        written += len(sentences[-1])
    return re.sub(r" $", ".", "".join(sentences)[:length])

"""The arms of a trigger measurement: the add-on as it is, and one more for each thing that is varied."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import agent_named
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.layout import layout_of
from heeded.catalog.inventory import budget
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE
from heeded.sandbox.filesystem import SYSTEM_PATH
from heeded.study.plan.spec import ArmSpec
from heeded.study.plan.spec_faults import MOST_ARMS, MOST_DISTRACTORS
from heeded.study.workspace.addons import read
from heeded.study.workspace.trees import delete
from heeded.triggers import rewriting, wiring
from heeded.triggers.copies import anchored_definition, commands_in, copy_own_skills, copy_subject
from heeded.triggers.subject import Subject

BASE = "base"

Body = Literal["flat", "split"]
Wiring = Literal["bare", "instructions", "hook"]


class Variants(Struct, frozen=True):
    descriptions: tuple[str, ...] = ()
    catalog_sizes: tuple[int, ...] = ()
    """Numbers of generated skills to put beside it."""
    bodies: tuple[Body, ...] = ()
    wirings: tuple[Wiring, ...] = ()
    own_skills: bool = False
    """Whether every arm has the user's other skills."""


class TriggerArm(Struct, frozen=True):
    spec: ArmSpec
    label: str
    tests_instruction_file: bool = False


class Needs(Struct, frozen=True):
    """For the `AgentSpec` fields of these names."""

    programs: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()


def write_arms(
    subject: Subject,
    variants: Variants,
    agent_name: str,
    folder: Path,
    environment: Environment,
    withheld: Sequence[Path] = (),
) -> dict[str, TriggerArm]:
    """`folder` is the study's. `withheld` files, such as the cases, stay out of the add-on's copies."""
    _check(subject, variants, folder)
    agent, top = agent_named(agent_name), folder / "addons" / agent_name
    delete(top)
    copy = copy_subject(subject, top / BASE, environment, withheld)
    others = copy_own_skills(agent, subject, top / "others", environment) if variants.own_skills else []
    settings = _catalog_settings(agent, variants, environment)

    def arm(label: str, own: Path = copy, *more: Path) -> TriggerArm:
        entries = tuple(path.relative_to(folder).as_posix() for path in (own, *more, *others))
        tools = entries[:1] if subject.kind == "tool" else ()
        # An add-on that a crowded catalog lists by its name alone is still offered.
        spec = ArmSpec(add=entries[len(tools) :], tools=tools, settings=settings, delivery="name_only")
        return TriggerArm(spec, label)

    base = arm("as it is" + f", beside {counted(len(others), 'skill')} of yours" * variants.own_skills)
    arms, pages = {BASE: base}, _pages(copy) if subject.kind == "skill" else {}
    for number, description in enumerate(dict.fromkeys(variants.descriptions), 1):
        name, text = f"description-{number}", rewriting.with_description(pages[SKILL_FILE], description)
        made = arm(f"described as: {description}", _variant(copy, top / name, {**pages, SKILL_FILE: text}))
        arms[name] = replace(made, spec=replace(made.spec, delivery="truncated"))
    for size in sorted(set(variants.catalog_sizes) - {0}):
        label = f"beside {counted(size, 'generated skill')}"
        arms[f"catalog-{size}"] = replace(base, label=label, spec=replace(base.spec, distractors=size))
    for body, label, rewritten in _bodies(subject, variants.bodies, pages):
        arms[body] = arm(label, _variant(copy, top / body, rewritten))
    if "instructions" in variants.wirings:
        file = _written(top / wiring.FOLDER, *wiring.instruction_file(agent, subject))
        arms["instructions"] = replace(arm(f"named in {file.name}", copy, file), tests_instruction_file=True)
    if "hook" in variants.wirings:
        arms["hook"] = arm(
            "nudged by a hook", copy, _written(top / wiring.FOLDER, *wiring.nudging_hook(agent, subject))
        )
    return arms


def needs_of(subject: Subject, environment: Environment) -> Needs:
    """The files that a server's or a hook's command names, and its program if the system's folders lack it."""
    if subject.kind not in ("mcp", "hook"):
        return Needs()
    values, files = anchored_definition(subject, environment)
    outside = (name for name in commands_in(values) if "/" not in name and not shutil.which(name, path=SYSTEM_PATH))
    programs = (name for name in outside if shutil.which(name, path=environment.variables.get("PATH", "")))
    environments = {file: top for file in files if ((top := file.parent.parent) / "pyvenv.cfg").is_file()}
    mounts = (str(environments.get(file, file)) for file in files)
    return Needs(tuple(dict.fromkeys(programs)), tuple(dict.fromkeys(mounts)))


def _check(subject: Subject, variants: Variants, folder: Path) -> None:
    if folder.resolve().is_relative_to(subject.path.resolve()):
        raise HeededError(f"The results would lie inside {subject.path}, which the model reads. Keep them elsewhere.")
    if subject.kind != "skill" and (variants.descriptions or variants.bodies):
        raise HeededError(f"{subject.name} is not a skill, so it has no description or body to vary. Name a skill.")
    if subject.kind == "hook" and set(variants.wirings) - {"bare"}:
        raise HeededError("A model cannot be told to use a hook. Leave out --wiring.")
    if not all(text.strip() for text in variants.descriptions):
        raise HeededError("A description is empty. Give its text.")
    if not all(0 <= size <= MOST_DISTRACTORS for size in variants.catalog_sizes):
        raise HeededError(f"A catalog takes 0 to {MOST_DISTRACTORS:,} generated skills. Correct --catalog-size.")
    if sum(map(len, (variants.descriptions, variants.catalog_sizes, variants.bodies, variants.wirings))) >= MOST_ARMS:
        raise HeededError(f"The limit is {MOST_ARMS} arms. Vary fewer things at once.")


def _catalog_settings(agent: Agent, variants: Variants, environment: Environment) -> dict[str, Any]:
    """An agent that lists names alone does so here too, unless the user changed that or descriptions are compared."""
    layout = layout_of(agent)
    is_wanted = variants.descriptions or not budget(agent, environment).names_only
    return dict(layout.places.descriptions_on) if layout and is_wanted else {}


def _bodies(
    subject: Subject, bodies: Sequence[Body], pages: rewriting.Pages
) -> Iterator[tuple[Body, str, rewriting.Pages]]:
    """The base arm stands for the form that the skill already has."""
    if not bodies:
        return
    if (flat := rewriting.flattened(pages)) != pages:
        if "flat" in bodies:
            yield "flat", "its references put into SKILL.md", flat
    elif "split" in bodies:
        if (parted := rewriting.split(pages)) == pages:
            raise HeededError(f"{subject.name} has no `##` section to move into a reference. Leave out --body split.")
        yield "split", "its sections moved into references", parted


def _pages(skill: Path) -> dict[str, str]:
    return {file.relative_to(skill).as_posix(): read(file) for file in sorted(skill.rglob("*.md")) if file.is_file()}


def _variant(skill: Path, into: Path, pages: rewriting.Pages) -> Path:
    copy, before = Path(shutil.copytree(skill, into / skill.name)), _pages(skill)
    for name in before.keys() - pages.keys():
        (copy / name).unlink()
    for name, text in pages.items() - before.items():
        _written(copy, name, text)
    return copy


def _written(folder: Path, name: str, text: str) -> Path:
    (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", errors="replace")
    return file

"""What each arm has that others lack, and putting it into a workspace and a home."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from heeded.agents import agent_named
from heeded.agents.agent import Agent
from heeded.catalog.placing import copy_addon, is_plugin, place, place_settings
from heeded.evidence.errors import HeededError
from heeded.evidence.versions import version_of
from heeded.study.plan.spec import COMMAND, TaskSpec
from heeded.study.plan.study import Study, Task
from heeded.study.trial.transcripts import Declared
from heeded.study.workspace import generated, removing
from heeded.study.workspace.addons import (
    Generated,
    StudyAddon,
    addons_of,
    advice_addon,
    read,
    skill_addon,
    skill_file_in,
    text_addon,
    tool_addon,
)
from heeded.study.workspace.trees import commit_of, export_tree


class Contrast(Struct, frozen=True):
    present: tuple[StudyAddon, ...] = ()
    """What this arm has, and some other lacks or has in another version."""
    absent: tuple[StudyAddon, ...] = ()
    """What other arms have, and this one has in no version."""


class _Written(Struct, frozen=True):
    name: str
    text: str
    is_skill: bool
    generated: Generated


def contrast(study: Study, arm: str, task: Task | None = None) -> Contrast:
    """The task matters where an arm removes add-ons of its workspace. With none, those of all tasks count."""
    common = {entry: addons_of(agent_of(study), study.root / entry) for entry in study.spec.common}
    names = dict.fromkeys(name for spec in study.spec.arms.values() for name in spec.remove)
    removable = {name: _removable(study, name, common, task) for name in names}
    had = {name: _had(study, name, common, removable) for name in study.spec.arms}
    own, others = had[arm], [addons for name, addons in had.items() if name != arm]
    keys = {addon.key for addon in own}
    return Contrast(
        tuple(one for one in own if not others or any(one not in addons for addons in others)),
        tuple(dict.fromkeys(one for addons in others for one in addons if one.key not in keys)),
    )


def declared_by(study: Study, arm: str) -> Declared:
    """A hook that an arm adds belongs to the other add-ons that it adds."""
    spec = study.arm(arm)
    tools = tuple(Path(entry).name for entry in spec.tools)
    added = [addon.treatment for entry in spec.add for addon in addons_of(agent_of(study), study.root / entry)]
    own = (*(each.name for each in added if each.kind in ("skill", "mcp")), *tools)
    return Declared(tools, own if any(each.kind == "hook" for each in added) else ())


def addon_paths(study: Study) -> list[Path]:
    named = (entry for arm in study.spec.arms.values() for entry in (*arm.add, *arm.tools, arm.placebo) if entry)
    return list(dict.fromkeys(study.root / entry for entry in (*study.spec.common, *named)))


def agent_of(study: Study) -> Agent | None:
    return None if study.spec.agent.name == COMMAND else agent_named(study.spec.agent.name)


def install(study: Study, arm: str, workspace: Path, home: Path, seen_home: Path) -> list[Path]:
    """`common`, less what the arm removes, then what it adds. Returns every path that was written or deleted."""
    agent, spec = agent_of(study), study.arm(arm)

    def put(source: Path) -> list[Path]:
        if agent:
            return place(agent, source, workspace, home, seen_home)
        return [copy_addon(source, workspace / source.resolve().name)]

    kept = [entry for entry in study.spec.common if not any(_names(study, name, entry) for name in spec.remove)]
    touched = [path for entry in kept for path in put(study.root / entry)]
    touched += removing.remove(agent, spec.remove, workspace, home)
    for source in (study.root / entry for entry in spec.add):
        own = _own_text(workspace, source.name) if study.extends_instructions and source.suffix == ".md" else None
        touched += put(source)
        if own:
            (workspace / source.name).write_bytes(own + b"\n\n" + source.read_bytes())
    for written in _written(study, arm):
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, written.name)
            file = source / "SKILL.md" if written.is_skill else source
            file.parent.mkdir(exist_ok=True)
            file.write_text(written.text, encoding="utf-8")
            touched += put(source)
    if spec.settings:
        if agent is None:
            raise HeededError(f"A `command` has no settings file. Give arm {arm} `variables` in place of `settings`.")
        touched.append(place_settings(agent, spec.settings, home))
    return list(dict.fromkeys(touched))


def _own_text(workspace: Path, name: str) -> bytes | None:
    file = (workspace / name).resolve()
    return file.read_bytes().rstrip() if file.is_file() and file.is_relative_to(workspace.resolve()) else None


def _had(
    study: Study, arm: str, common: dict[str, list[StudyAddon]], removable: dict[str, list[StudyAddon]]
) -> dict[StudyAddon, None]:
    agent, spec = agent_of(study), study.arm(arm)
    added = [addon for entry in spec.add for addon in addons_of(agent, study.root / entry)]
    added += [tool_addon(study.root / entry) for entry in spec.tools]
    added += [advice_addon(spec.advisor.top)] if spec.advisor else []
    added += [
        skill_addon(agent, one.name, one.text, version_of(one.text), one.generated)
        if one.is_skill
        else text_addon("instructions", one.name, one.text, one.generated)
        for one in _written(study, arm)
    ]
    # A hook joins those of its event. Anything else takes the place of its namesake.
    replaced = {addon.key for addon in added if addon.treatment.kind != "hook"}
    removed = {addon for name in spec.remove for addon in removable[name]}
    given = (addon for addons in (*common.values(), *removable.values()) for addon in addons)
    return dict.fromkeys([*(one for one in given if one not in removed and one.key not in replaced), *added])


def _names(study: Study, name: str, entry: str) -> bool:
    """Whether `name` stands for the whole of an entry of `common`."""
    source = study.root / entry
    if os.path.normpath(name) in (os.path.normpath(entry), source.resolve().name):
        return True
    return is_plugin(source) and any(one.key == ("plugin", name) for one in addons_of(agent_of(study), source))


def _removable(study: Study, name: str, common: dict[str, list[StudyAddon]], task: Task | None) -> list[StudyAddon]:
    named = {entry for entry, addons in common.items() if addons and _names(study, name, entry)}
    found = [
        addon for entry, addons in common.items() for addon in addons if entry in named or addon.treatment.name == name
    ]
    found += [addon for one in ([task] if task else study.tasks) for addon in _in_task(study, one, name)]
    if not found and not any(_in_task(study, one, name) for one in study.tasks):
        raise HeededError(
            f"An arm removes {name}, but neither `common` nor any task has such an add-on. "
            "Give its name, or its path in the workspace."
        )
    return found


def _in_task(study: Study, task: Task, name: str) -> Sequence[StudyAddon]:
    if task.spec.repository:
        return _in_commit(study.spec.agent.name, (task.folder / task.spec.repository).resolve(), commit_of(task), name)
    with tempfile.TemporaryDirectory() as home:
        return removing.found_by(agent_of(study), name, task.folder.resolve() / "workspace", Path(home))


@lru_cache(maxsize=1024)
def _in_commit(agent: str, repository: Path, commit: str, name: str) -> Sequence[StudyAddon]:
    task = Task(name=commit, folder=repository, instruction="", spec=TaskSpec(repository=".", commit=commit))
    with tempfile.TemporaryDirectory() as scratch:
        export_tree(task, Path(scratch, "w"))
        known = None if agent == COMMAND else agent_named(agent)
        return removing.found_by(known, name, Path(scratch, "w"), Path(scratch, "h"))


def _written(study: Study, arm: str) -> Iterator[_Written]:
    spec, seed = study.arm(arm), study.spec.seed
    if spec.placebo:
        source = study.root / spec.placebo
        kinds, name = {one.treatment.kind for one in addons_of(agent_of(study), source)}, source.resolve().name
        if kinds == {"skill"} and (file := skill_file_in(source)):
            yield _Written(name, generated.placebo_skill(read(file), name, seed), True, "placebo")
        elif kinds == {"instructions"}:
            yield _Written(name, generated.placebo_text(read(source), seed), False, "placebo")
        else:
            raise HeededError(f"{source} has no text for a placebo to match. Name a skill or an instruction file.")
    for name, text in generated.distractor_skills(spec.distractors, seed).items() if spec.distractors else ():
        yield _Written(name, text, True, "distractor")

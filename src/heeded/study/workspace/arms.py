"""Works out how the arms of a study differ, and installs or removes an arm's add-ons in a workspace and a home."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.installation import copy_addon, find_installed_addons, install_addon, install_settings
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.plugin import is_plugin
from heeded.addons.source_kinds import SETTINGS_SUFFIXES, STUDY_FOLDERS, detect_source_kind
from heeded.addons.staging import serialize_settings
from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.agents.settings_files import load_settings
from heeded.model.addon import Addon
from heeded.shell.analysis import list_command_scripts
from heeded.study.spec.schema import COMMAND_AGENT, Study, StudyTask, TaskSpec
from heeded.study.workspace.addons import (
    GeneratedKind,
    StudyAddon,
    build_advice_addon,
    build_skill_addon,
    build_text_addon,
    build_tool_addon,
    convert_inventory_addon,
    digest_addon_content,
    find_skill_file,
    generate_distractor_skills,
    generate_placebo_skill,
    generate_placebo_text,
    get_installed_name,
    list_source_imports,
    load_addons,
    read_addon_text,
    resolve_texts,
)
from heeded.study.workspace.records import ArmContrast, DeclaredAddons
from heeded.study.workspace.trees import delete_path, export_tree, resolve_task_commit
from heeded.util.digests import compute_version
from heeded.util.errors import HeededError


def find_addons_to_remove(agent: Agent | None, name: str, workspace: Path, home: Path) -> list[StudyAddon]:
    """Return the add-ons that `remove_addons` would take out for this name."""
    path, addons = _find_workspace_path(workspace, name), find_installed_addons(agent, workspace, home)
    below = [addon for addon in addons if path and Path(addon.path).is_relative_to(path)]
    found = [
        convert_inventory_addon(addon, workspace=workspace)
        for addon in addons
        if name in (addon.name, addon.moment) or addon in below
    ]
    # A file that only a `command` agent reads is in no agent's layout, so the inventory misses it.
    is_one = path and (path.is_file() or find_skill_file(path))
    return found or (load_addons(None, path, os.path.relpath(path, workspace)) if path and is_one else [])


def remove_addons(agent: Agent | None, names: Sequence[str], workspace: Path, home: Path) -> list[Path]:
    """Remove add-ons by name or path, and hooks also by `EVENT:MATCHER`. Return the paths that were changed."""
    named = (
        [addon for addon in find_installed_addons(agent, workspace, home) if {addon.name, addon.moment} & {*names}]
        if names
        else []
    )
    places = [(addon, path) for addon in named for path in _list_addon_locations(addon)]
    paths = [path for name in names if (path := _find_workspace_path(workspace, name))]
    for addon, path in (*places, *((None, path) for path in paths)):
        is_entry = addon is not None and KINDS[addon.kind].is_settings_entry
        real = path.resolve() if is_entry else path.parent.resolve()
        if not any(real.is_relative_to(top.resolve()) for top in (workspace, home)):
            raise HeededError(f"{path.name} lies behind a link that leads out of the task. Put a copy in its place.")
        if addon and is_entry:
            _remove_settings_entry(addon, path)
        else:
            delete_path(path)
    return [*(path for _, path in places), *paths]


def _find_workspace_path(workspace: Path, name: str) -> Path | None:
    path = Path(os.path.normpath(workspace / name))
    return path if path != workspace and path.is_relative_to(workspace) and os.path.lexists(path) else None


def _list_addon_locations(addon: Addon) -> list[Path]:
    paths = map(Path, dict.fromkeys(reader.path for reader in addon.readers.values()))
    return [path.parent if path.name.upper() == "SKILL.MD" else path for path in paths]


def _remove_settings_entry(addon: Addon, file: Path) -> None:
    values: dict[str, Any] = load_settings(file)
    KINDS[addon.kind].remove_entry(addon, values)
    file.write_text(serialize_settings(values, file), encoding="utf-8")


class _GeneratedFile(Struct, frozen=True):
    name: str
    text: str
    is_skill: bool
    generated: GeneratedKind


def compute_contrast(study: Study, arm: str, task: StudyTask | None = None) -> ArmContrast:
    """Compare an arm's add-ons with those of the other arms.

    `task` matters if an arm removes add-ons from the task's workspace. Without it, the add-ons of all tasks count.
    """
    common = load_addons_by_entry(study, study.spec.common)
    names = dict.fromkeys(name for spec in study.spec.arms.values() for name in spec.remove)
    removable = {name: _find_removable_addons(study, name, common, task) for name in names}
    had = {name: _collect_arm_addons(study, name, common, removable) for name in study.spec.arms}
    own, others = had[arm], [addons for name, addons in had.items() if name != arm]
    keys, foreign = {addon.key for addon in own}, dict.fromkeys(one for addons in others for one in addons)
    return ArmContrast(
        tuple(one for one in own if not others or any(one not in addons for addons in others)),
        tuple(one for one in foreign if one.key not in keys),
        tuple(one for one in foreign if arm == study.control and one.key in keys and one not in own),
    )


def load_addons_by_entry(study: Study, entries: Sequence[str]) -> dict[str, list[StudyAddon]]:
    """Load the add-ons of each path in `entries`. A script has none, and is part of the hook or server that runs it."""
    agent, places = get_study_agent(study), find_imported_entries(study, entries)
    scripts = find_script_entries(study, entries)
    digests = {place: digest_addon_content(study.root / entry) for entry, place in scripts.items()}

    def add_scripts(addon: StudyAddon) -> StudyAddon:
        is_command = digests and KINDS[addon.treatment.kind].is_settings_entry
        own = [digests.get(script, "") for script in list_command_scripts(addon.text)] if is_command else []
        return replace(addon, content=addon.content + "".join(own))

    def load(entry: str) -> list[StudyAddon]:
        return load_addons(None if entry in places else agent, study.root / entry, places.get(entry))

    return {entry: [] if entry in scripts else [*map(add_scripts, load(entry))] for entry in entries}


def list_needed_scripts(agent: Agent | None, source: Path) -> list[str]:
    """List the scripts that a file's hooks and servers run, as paths in the project or from `~/`."""
    is_settings = agent and source.is_file() and source.suffix in SETTINGS_SUFFIXES and not detect_source_kind(source)
    commands = [addon.text for addon in load_addons(agent, source)] if is_settings else []
    return list(dict.fromkeys(script for command in commands for script in list_command_scripts(command)))


def find_script_entries(study: Study, entries: Sequence[str]) -> dict[str, str]:
    """Return the entries that a hook or a server among the others runs, each with the path at which it is expected."""
    if len(entries) < 2:
        return {}
    needed = [script for entry in entries for script in list_needed_scripts(get_study_agent(study), study.root / entry)]
    return {
        entry: script
        for script in sorted(needed, key=len)
        for entry in entries
        if f"/{os.path.normpath(entry)}".endswith(f"/{script.removeprefix('~/')}")
    }


def find_imported_entries(study: Study, entries: Sequence[str]) -> dict[str, str]:
    """Return the entries that another entry imports, each with the path in the workspace at which the import expects
    it.
    """
    files = {Path(os.path.abspath(study.root / entry)): entry for entry in entries if (study.root / entry).is_file()}
    places: dict[Path, str] = {}
    for file in files if len(files) > 1 else ():
        imports = list_source_imports(get_study_agent(study), file) if file.suffix == ".md" else ()
        for path in (each.path for each in imports if each.path in files and each.path.is_relative_to(file.parent)):
            # The outermost importer lies in the workspace's root.
            places[path] = max(places.get(path, ""), path.relative_to(file.parent).as_posix(), key=len)
    return {files[path]: at for path, at in places.items()}


def resolve_contrast_imports(study: Study, found: ArmContrast, workspace: Path, home: Path) -> ArmContrast:
    """Complete the add-ons of a contrast with what they import in an arm's installed workspace."""
    agent = get_study_agent(study)
    groups = found.present, found.absent, found.other_versions
    return ArmContrast(*(tuple(resolve_texts(agent, addon, workspace, home) for addon in group) for group in groups))


def list_declared_addons(study: Study, arm: str) -> DeclaredAddons:
    """Return what an arm adds that its transcript cannot show.

    A hook that it adds is attributed to the other add-ons that it adds.
    """
    spec = study.arm(arm)
    tools = tuple(Path(entry).name for entry in spec.tools)
    added = [addon.treatment for addons in load_addons_by_entry(study, spec.add).values() for addon in addons]
    own = (*(each.name for each in added if KINDS[each.kind].is_chosen), *tools)
    return DeclaredAddons(tools, own if any(each.kind == "hook" for each in added) else ())


def list_addon_paths(study: Study) -> list[Path]:
    named = (entry for arm in study.spec.arms.values() for entry in (*arm.add, *arm.tools, arm.placebo) if entry)
    return list(dict.fromkeys(study.root / entry for entry in (*study.spec.common, *named)))


def get_study_agent(study: Study) -> Agent | None:
    """Return the study's agent, or None for a `command` agent."""
    return None if study.spec.agent.name == COMMAND_AGENT else get_agent(study.spec.agent.name)


def install_arm(study: Study, arm: str, workspace: Path, home: Path, seen_home: Path) -> list[Path]:
    """Install `common` without what the arm removes, then what the arm adds. Returns every path that was written or
    deleted.

    `seen_home` is the path of `home` as the agent sees it.
    """
    agent, spec = get_study_agent(study), study.arm(arm)

    places: dict[str, str] = {}
    for entries in (study.spec.common, spec.add):
        places |= find_imported_entries(study, entries) | find_script_entries(study, entries)

    def put(source: Path, at: str | None = None) -> list[Path]:
        if agent and not at:
            return install_addon(agent, source, workspace, home, seen_home)
        top = home if at and at.startswith("~/") else workspace
        target = top / (at.removeprefix("~/") if at else get_installed_name(source))
        if not target.parent.resolve().is_relative_to(top.resolve()):
            raise HeededError(f"{at} lies behind a link that leads out of the task. Put a copy in the link's place.")
        return [copy_addon(source, target)]

    kept = [
        entry for entry in study.spec.common if not any(_names_common_entry(study, name, entry) for name in spec.remove)
    ]
    touched = [path for entry in kept for path in put(study.root / entry, places.get(entry))]
    touched += remove_addons(agent, spec.remove, workspace, home)
    for entry in spec.add:
        source = study.root / entry
        extends = study.spec.kind == "trigger" and source.suffix == ".md"
        if extends and (own := _find_task_instructions(agent, workspace, home)):
            text = own.read_bytes().rstrip() + b"\n\n" + source.read_bytes()
            touched.append(copy_addon(source, own))
            own.write_bytes(text)
        else:
            touched += put(source, places.get(entry))
    for written in _iter_generated_files(study, arm):
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, written.name)
            file = source / "SKILL.md" if written.is_skill else source
            file.parent.mkdir(exist_ok=True)
            file.write_text(written.text, encoding="utf-8")
            touched += put(source)
    if spec.settings:
        if agent is None:
            raise HeededError(f"A `command` has no settings file. Give arm {arm} `variables` in place of `settings`.")
        touched.append(install_settings(agent, spec.settings, home))
    return list(dict.fromkeys(touched))


def _find_task_instructions(agent: Agent | None, workspace: Path, home: Path) -> Path | None:
    """Find the first instruction file in the workspace's root that the agent reads.

    A new file could hide it, or be hidden by it.
    """
    layout = get_layout(agent) if agent else None
    for location in layout.instructions(UserEnvironment(home, workspace, parents=False)) if layout else ():
        file, is_skipped = location.path, location.rule and location.rule.delivery == "absent"
        is_own = file.parent == workspace and file.is_file() and file.resolve().is_relative_to(workspace.resolve())
        if is_own and not is_skipped:
            return file
    return None


def _collect_arm_addons(
    study: Study, arm: str, common: dict[str, list[StudyAddon]], removable: dict[str, list[StudyAddon]]
) -> dict[StudyAddon, None]:
    agent, spec = get_study_agent(study), study.arm(arm)
    added = [addon for addons in load_addons_by_entry(study, spec.add).values() for addon in addons]
    added += [build_tool_addon(study.root / entry) for entry in spec.tools]
    added += [build_advice_addon(spec.advisor.top)] if spec.advisor else []
    added += [
        build_skill_addon(agent, one.name, one.text, compute_version(one.text), one.generated)
        if one.is_skill
        else build_text_addon("instructions", one.name, one.text, one.generated)
        for one in _iter_generated_files(study, arm)
    ]
    # A hook is added to the other hooks of its event. Any other add-on replaces the one with the same name.
    replaced = {addon.key for addon in added if addon.treatment.kind != "hook"}
    removed = {addon for name in spec.remove for addon in removable[name]}
    given = (addon for addons in (*common.values(), *removable.values()) for addon in addons)
    return dict.fromkeys([*(one for one in given if one not in removed and one.key not in replaced), *added])


def _names_common_entry(study: Study, name: str, entry: str) -> bool:
    """Return whether `name` refers to the whole of an entry of `common`."""
    source = study.root / entry
    if os.path.normpath(name) in (os.path.normpath(entry), get_installed_name(source), source.resolve().name):
        return True
    return is_plugin(source) and any(one.key == ("plugin", name) for one in load_addons(get_study_agent(study), source))


def _find_removable_addons(
    study: Study, name: str, common: dict[str, list[StudyAddon]], task: StudyTask | None
) -> list[StudyAddon]:
    named = {entry for entry, addons in common.items() if addons and _names_common_entry(study, name, entry)}
    found = [
        addon
        for entry, addons in common.items()
        for addon in addons
        if entry in named or name in (addon.treatment.name, addon.treatment.moment)
    ]
    found += [addon for one in ([task] if task else study.tasks) for addon in _find_addons_in_task(study, one, name)]
    if not found and not any(_find_addons_in_task(study, one, name) for one in study.tasks):
        raise HeededError(
            f"An arm removes {name}, but neither `common` nor any task has such an add-on. "
            "Give its name, or its path in the workspace."
        )
    return found


def _find_addons_in_task(study: Study, task: StudyTask, name: str) -> Sequence[StudyAddon]:
    if task.spec.repository:
        return _find_addons_in_commit(
            study.spec.agent.name, (task.folder / task.spec.repository).resolve(), resolve_task_commit(task), name
        )
    with tempfile.TemporaryDirectory() as home:
        return find_addons_to_remove(get_study_agent(study), name, task.folder.resolve() / "workspace", Path(home))


@lru_cache(maxsize=1024)
def _find_addons_in_commit(agent: str, repository: Path, commit: str, name: str) -> Sequence[StudyAddon]:
    task = StudyTask(name=commit, folder=repository, instruction="", spec=TaskSpec(repository=".", commit=commit))
    with tempfile.TemporaryDirectory() as scratch:
        export_tree(task, Path(scratch, "w"))
        known = None if agent == COMMAND_AGENT else get_agent(agent)
        return find_addons_to_remove(known, name, Path(scratch, "w"), Path(scratch, "h"))


def _iter_generated_files(study: Study, arm: str) -> Iterator[_GeneratedFile]:
    spec, seed = study.arm(arm), study.spec.seed
    if spec.placebo:
        source = study.root / spec.placebo
        kinds = {one.treatment.kind for one in load_addons(get_study_agent(study), source)}
        name = get_installed_name(source)
        if kinds == {"skill"} and (file := find_skill_file(source)):
            yield _GeneratedFile(name, generate_placebo_skill(read_addon_text(file), name, seed), True, "placebo")
        elif kinds == {"instructions"} and detect_source_kind(source) not in STUDY_FOLDERS:
            yield _GeneratedFile(name, generate_placebo_text(read_addon_text(source), seed), False, "placebo")
        else:
            raise HeededError(
                f"{source} has no text for a placebo to match. Name a skill's folder or an instruction file."
            )
    for name, text in generate_distractor_skills(spec.distractors, seed).items() if spec.distractors else ():
        yield _GeneratedFile(name, text, True, "distractor")

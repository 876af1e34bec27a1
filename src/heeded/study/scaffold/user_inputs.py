"""Fit a new study to the user's own instruction file and tasks."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from heeded.addons.imports import ImportedFile, follow_imports, join_imports
from heeded.addons.source_kinds import detect_source_kind, is_loaded_automatically
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.study.folder import AGENT_REQUIREMENTS
from heeded.study.spec.loading import MAX_SPEC_BYTES
from heeded.study.spec.schema import COMMAND_AGENT, StudyTask
from heeded.study.trial.leaks import has_own_text
from heeded.study.workspace.addons import find_importing_layout, follows_imports, read_addon_text
from heeded.study.workspace.trees import list_repository_folders, resolve_task_commit
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.git import run_git

_WRITTEN_FOR_IMPORTS = ("CLAUDE", "GEMINI")


class JoinedInstructions(NamedTuple):
    """An instruction file with its imports as one text, so that a task's own files cannot change the treatment."""

    text: str | None
    """None if the file imports nothing, and is copied as it is."""
    imports: list[ImportedFile]


def join_instruction_imports(source: Path, agent_name: str, home: Path) -> JoinedInstructions:
    """Join a file and its imports. In an AGENTS.md for an agent that follows none, `@path` is left as it is."""
    agent, text = None if agent_name == COMMAND_AGENT else get_agent(agent_name), read_addon_text(source)
    layout = find_importing_layout(agent, source.name)
    is_meant = follows_imports(agent, source.name) or source.name.startswith(_WRITTEN_FOR_IMPORTS)
    if layout is None or not (is_meant or not has_own_text(text)):
        return JoinedInstructions(None, [])
    found = follow_imports(source, text, home, layout.import_syntax, layout.import_depth)
    imports = [each for each in found if (each.is_document if each.text is None else "\0" not in each.text)]
    if found and not any(has_own_text(each) for each in (text, *(each.text or "" for each in imports))):
        raise HeededError(
            f"{source.name} holds nothing but an import of {found[0].name}, which is missing or empty. "
            "Name the file that holds the text."
        )
    return JoinedInstructions(
        join_imports(source, text, imports, home, layout.import_syntax) if imports else None, imports
    )


_FALLBACKS = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")


def read_agent_settings(folder: Path) -> str:
    """Read the lines for `[agent]` that mining saved with its tasks."""
    return (
        read_text(folder / AGENT_REQUIREMENTS, MAX_SPEC_BYTES).strip() + "\n"
        if (folder / AGENT_REQUIREMENTS).is_file()
        else ""
    )


def list_fallback_files(agent_name: str, name: str) -> list[str]:
    """List the instruction files that the agent reads only where a project has none of this name."""
    layout = None if agent_name == COMMAND_AGENT else get_layout(get_agent(agent_name))
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        for each in (name, *_FALLBACKS):
            (project / each).touch()
        found = layout.instructions(UserEnvironment(Path(scratch, "home"), project, parents=False)) if layout else []
    return [
        each.path.name for each in found if each.rule and not each.rule.until_trusted and each.path.parent == project
    ]


def list_copies_to_remove(
    source: Path, installed_as: str, tasks: Sequence[StudyTask], imports: Sequence[Path], fallbacks: Sequence[str]
) -> tuple[str, ...]:
    """List what the control must not keep: the tasks' copies of the add-on, and files that it would replace or hide.

    Of its `imports`, only those count that an agent reads without being asked. Any other, such as a README, belongs to
    the task. Each path starts with `./`, since a bare name would also match files of that name in subfolders.
    """
    tops = {folders[0].resolve() for task in tasks if (folders := list_repository_folders(task))}
    spellings = source.parent.resolve() / source.name, source.resolve()
    inside = (path.relative_to(top).as_posix() for top in tops for path in spellings if top in path.parents)
    is_instructions = source.is_file() and not detect_source_kind(source)
    # In a task with its own workspace, imports have the same paths that they have relative to the add-on.
    bases = *tops, source.parent, source.parent.resolve()
    linked = (path for path in (*imports, source.resolve()) if is_instructions and is_loaded_automatically(path))
    unasked = (path.relative_to(base).as_posix() for path in linked for base in bases if base in path.parents)
    paths = dict.fromkeys([installed_as, *[source.name] * is_instructions, *inside, *unasked, *fallbacks])
    return tuple(f"./{path}" for path in paths if any(has_path(task, path) for task in tasks))


def has_path(task: StudyTask, path: str) -> bool:
    if not task.spec.repository:
        return os.path.lexists(task.folder / "workspace" / path)
    commit = resolve_task_commit(task)
    return bool(
        run_git(list_repository_folders(task)[0], "--literal-pathspecs", "ls-tree", "--full-tree", commit, "--", path)
    )

"""Write a new study, and say what was written and what to do next.

It uses the user's tasks and model, or sample tasks and a scripted model that needs no key.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.installation import list_ignored_settings
from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.document import Document
from heeded.reports.wording import format_usd
from heeded.sandbox.script import load_script
from heeded.study.folder import SPEC
from heeded.study.scaffold.addon_source import (
    AddonSource,
    check_installable,
    choose_installed_agent,
    find_addon_scripts,
    locate_in_workspace,
    resolve_addon_source,
)
from heeded.study.scaffold.templates import (
    AGENT_SCRIPT,
    HOUSE_RULES,
    HOUSE_RULES_OPENING,
    MODEL_SCRIPT,
    SAMPLE_TASKS,
    SampleTask,
    StudyOutline,
    complete_model_spec,
    format_study_toml,
)
from heeded.study.scaffold.user_inputs import (
    JoinedInstructions,
    join_instruction_imports,
    list_copies_to_remove,
    list_fallback_files,
    read_agent_settings,
)
from heeded.study.spec.loading import load_tasks, resolve_tasks_folder
from heeded.study.spec.schema import COMMAND_AGENT, ModelSpec, StudySpec
from heeded.study.spec.validation import validate_spec
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize
from heeded.util.toml_file import TomlFile


class StudyScaffold(Struct, frozen=True, kw_only=True):
    """What was written for a new study."""

    folder: str
    agent: str
    addon: str
    """The add-on's path in the study's folder."""
    renamed_from: str | None
    tasks: int
    trials: int
    tasks_folder: str | None = None
    """None for the sample tasks."""
    removed: tuple[str, ...] = ()
    """What both arms take out of the tasks' workspaces."""
    imports: tuple[str, ...] = ()
    """Files that the add-on imports. Their text is in its copy."""
    model: ModelSpec | None = None
    missing_imports: tuple[str, ...] = ()
    unplaced_settings: tuple[str, ...] = ()
    """Keys of a file of servers or hooks that no trial gets."""
    scripts: tuple[str, ...] = ()
    """The copies of the scripts that its hooks or servers run."""


def write_scaffold(
    folder: Path,
    variables: Mapping[str, str],
    *,
    addon: Path | None = None,
    agent: str | None = None,
    backend: str = "bubblewrap",
    repeats: int = 2,
    tasks: Path | None = None,
    model: ModelSpec | None = None,
    usd: float | None = None,
) -> StudyScaffold:
    """Write a new study into `folder`. A refusal leaves nothing behind.

    Without `agent`, an installed agent is used, or else the minimal one. Without `tasks`, the study gets those that are
    in `folder` already, or else samples and a scripted model.
    """
    try:
        tasks = _find_user_tasks(folder, tasks)
        if tasks and not addon:
            raise HeededError("Your tasks need something to be compared on. Name it with --addon, such as CLAUDE.md.")
        user_tasks = load_tasks(tasks) if tasks else ()
        source = resolve_addon_source(addon, folder) if addon else None
        agent = agent or choose_installed_agent(source, variables)
        launch = None if agent == COMMAND_AGENT else get_launcher(get_agent(agent))
        if source:
            check_installable(agent, source)
        name = launch.instruction_file if launch else "AGENTS.md"
        is_prose = bool(source and source.is_instructions)
        name = source.copy_name if source and not is_prose else name
        home = Path(variables.get("HOME", folder))
        joined = JoinedInstructions(None, [])
        if source and (is_prose or source.kind == "rule"):
            joined = join_instruction_imports(source.path, agent, home)
        imported = [each.path for each in joined.imports if each.text is not None]
        hidden = list_fallback_files(agent, name) if is_prose else []
        scripts = find_addon_scripts(agent, source, home, user_tasks) if source else {}
        script = model and model.script
        is_real = bool(tasks or model) and not script
        model = model or ModelSpec()
        outline = StudyOutline(
            question=f"Does {os.path.basename(name)} help?" if source else "Do the house rules help?",
            addon=f"addons/{name}",
            scripts=tuple(scripts),
            agent=agent,
            launch=launch,
            backend=backend,
            repeats=repeats,
            model=complete_model_spec(model, launch, variables) if is_real else replace(model, script=MODEL_SCRIPT),
            usd=usd,
            tasks=os.path.relpath(tasks.resolve(), folder.resolve()) if tasks else "tasks",
            # A settings file holds more than its servers or hooks, so the check is left to name those.
            removed=list_copies_to_remove(
                source.path, locate_in_workspace(agent, source, name), user_tasks, imported, hidden
            )
            if source and (is_prose or source.kind or source.path.is_dir())
            else (),
            agent_settings=read_agent_settings(tasks) if tasks else "",
        )
        copies = {copy: AddonSource(file) for copy, file in scripts.items()}
        copies |= {outline.addon: source} if source else {}
        _draft_and_move(folder, outline, copies, joined.text, Path(script) if script else None, with_samples=not tasks)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise HeededError(f"Cannot write the study. {cause}. Correct that, then try again.") from None
    return StudyScaffold(
        folder=str(folder),
        agent=agent,
        addon=outline.addon,
        renamed_from=source.path.name if source and is_prose and source.path.name != name else None,
        tasks=len(user_tasks or SAMPLE_TASKS),
        trials=len(user_tasks or SAMPLE_TASKS) * 2 * repeats,
        tasks_folder=str(tasks) if tasks else None,
        removed=outline.removed,
        imports=tuple(os.path.relpath(path, source.path.parent) for path in imported) if source else (),
        missing_imports=tuple(each.name for each in joined.imports if each.text is None),
        unplaced_settings=tuple(list_ignored_settings(source.path)) if source else (),
        scripts=outline.scripts,
        model=outline.model,
    )


def _draft_and_move(
    folder: Path,
    outline: StudyOutline,
    copies: Mapping[str, AddonSource],
    text: str | None,
    script: Path | None,
    *,
    with_samples: bool,
) -> None:
    """Write the study in a temporary folder, validate it, and move it into place. `text` replaces the add-on's own."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "study")
        (draft / "addons").mkdir(parents=True)
        source = copies.get(outline.addon)
        for path, original in copies.items():
            if not (text and original is source):
                original.copy_to(draft / path)
        files = {SPEC: format_study_toml(outline)} | (
            {} if source and not text else {outline.addon: text or HOUSE_RULES}
        )
        if script:
            load_script(script)
            shutil.copyfile(script, draft / MODEL_SCRIPT)
        elif outline.model.script:
            files[MODEL_SCRIPT] = _format_model_script(outline.agent, reacts=not source)
        if not outline.launch:
            files[AGENT_SCRIPT] = Path(__file__).with_name("minimal_agent.py").read_text(encoding="utf-8")
        for task, sample in SAMPLE_TASKS.items() if with_samples else ():
            files |= {
                f"tasks/{task}/{path}": text
                for path, text in _build_task_files(sample, includes_rule=bool(source)).items()
            }
        _write_study_files(draft, files)
        spec = TomlFile(files[SPEC], folder / SPEC).convert(StudySpec)
        problem = next(validate_spec(spec, draft), None)
        if problem:
            raise HeededError(f"Cannot write {'.'.join(map(str, problem[0]))} into {SPEC}: {problem[1]}")
        _move_into_place(draft, folder)


def _move_into_place(draft: Path, folder: Path) -> None:
    """Move a draft into `folder`. It is copied to that disk first, so that a full disk leaves no partial study."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as near:
        for entry in Path(shutil.move(draft, near)).iterdir():
            entry.rename(folder / entry.name)


def _find_user_tasks(folder: Path, given: Path | None) -> Path | None:
    """Find the folder of the user's tasks, if any. Refuse a study folder that holds more than those."""
    tasks = resolve_tasks_folder(given) if given else folder / "tasks" if (folder / "tasks").is_dir() else None
    if tasks and folder.resolve().is_relative_to(tasks.resolve()):
        raise HeededError(f"A study in {folder} would lie among its own tasks. Name a folder beside {tasks}.")
    if os.path.lexists(folder) and not (folder.is_dir() and all(_may_stay(path, tasks) for path in folder.iterdir())):
        raise HeededError(f"{folder} is already there, and heeded overwrites nothing. Name a new or empty folder.")
    return tasks


def _may_stay(path: Path, tasks: Path | None) -> bool:
    is_tasks = tasks is not None and path.resolve() == tasks.resolve() and path.name != "addons"
    return is_tasks or path.name.startswith(".")


def _format_model_script(agent: str, *, reacts: bool) -> str:
    """Format the scripted model. Without `reacts` it treats both arms alike, as it cannot know the user's add-on."""

    def build_step(sample: SampleTask, command: str, **keys: Any) -> dict[str, Any]:
        call = {"tool": "sh", "input": {"command": command}} if agent == COMMAND_AGENT else {"run": command}
        return {"when": {"contains": sample.prompt}, **keys, **call}

    steps = [build_step(sample, sample.solution) for sample in SAMPLE_TASKS.values()]
    note = "It solves each sample task in every arm, and gives up on any other."
    if reacts:
        rules_present = {"contains": HOUSE_RULES_OPENING}
        careless = [
            build_step(sample, sample.careless or sample.solution, unless=rules_present)
            for sample in SAMPLE_TASKS.values()
        ]
        steps = [*careless, {"unless": rules_present, "say": "Done."}, *steps]
        note = "It keeps the house rules only if they reach it, so the effect is planted."
    tables = (
        "[[step]]\n" + "".join(f"{key} = {_format_inline_toml(value)}\n" for key, value in each.items())
        for each in steps
    )
    return "\n".join([f"# A scripted model. {note}\n", *tables])


def _format_inline_toml(value: str | dict[str, str]) -> str:
    if isinstance(value, str):
        return tomlkit.string(value).as_string()
    return "{ " + ", ".join(f"{key} = {_format_inline_toml(inner)}" for key, inner in value.items()) + " }"


def _build_task_files(sample: SampleTask, *, includes_rule: bool) -> dict[str, str]:
    scripts = {"tests/test.sh": sample.test, "solution/solve.sh": sample.solution, "bad/careless.sh": sample.careless}
    return {
        "instruction.md": f"{sample.prompt} {sample.rule}\n" if includes_rule and sample.rule else f"{sample.prompt}\n",
        **{f"workspace/{path}": text for path, text in sample.files.items()},
        **{path: f"#!/bin/sh\n{line}\n" for path, line in scripts.items() if line},
    }


def _write_study_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if text.startswith("#!"):
            path.chmod(0o755)


_NEXT_STEPS = {
    "check": "find what would void it",
    "register": "freeze the plan",
    "run": "run the trials",
    "report": "read the verdict",
}
_MAX_NAMED = 5


def build_init_document(written: StudyScaffold, max_usd: float | None, *, own_addon: bool, own_model: bool) -> Document:
    """Say what was written. `own_addon` and `own_model` say whether the user named those, or got the samples."""
    document = Document()
    agent_label = "a minimal agent" if written.agent == COMMAND_AGENT else written.agent
    size = f"{pluralize(written.tasks, 'task' if written.tasks_folder else 'sample task')}, {written.trials:,} trials"
    document.add_line(
        "Wrote ", (written.folder, "strong"), f": {agent_label} with and without {written.addon}. {size}."
    )
    for note in _iter_notes(written, max_usd):
        document.add_line(note, indent=2)
    document.add_gap()
    named = shlex.quote(written.folder)
    if written.tasks_folder:
        document.add_step(f"heeded study check {named}  (free)")
        return document
    document.add_table(
        [[(f"heeded study {name} {named}", "command"), why] for name, why in _NEXT_STEPS.items()], shrink=1
    )
    document.add_gap()
    effect = "treats both arms alike" if own_addon else "has a planted effect"
    scripted = "" if own_model else f", and the model is scripted and {effect}"
    document.add_line(f"As it stands it is a rehearsal: the tasks are samples{scripted}.")
    document.add_line("For a real answer, take tasks from your repository's history. That prints the next step:")
    document.add_line(
        ("heeded study tasks REPO --out NEW_DIR/tasks --test-command 'pytest {tests}'", "command"), indent=2
    )
    return document


def _iter_notes(written: StudyScaffold, max_usd: float | None) -> Iterator[str]:
    if written.renamed_from:
        yield f"The copy of {written.renamed_from} has the name that this agent reads."
    if written.removed:
        paths = " and ".join(path.removeprefix("./") for path in written.removed)
        yield f"The tasks have their own {paths}. Both arms lose that, and the treatment gets your copy."
    if written.imports:
        yield f"The copy also holds today's text of what it imports: {abbreviate_list(written.imports, _MAX_NAMED)}."
    if written.missing_imports:
        missing = abbreviate_list(written.missing_imports, _MAX_NAMED)
        yield f"It imports {missing}, which is not there. The copy does not import that."
    if written.scripts:
        yield f"The scripts that it runs were copied too: {abbreviate_list(written.scripts, _MAX_NAMED)}."
    if written.unplaced_settings:
        unplaced = abbreviate_list(written.unplaced_settings, _MAX_NAMED)
        yield (f"Trials get its servers and hooks, not {unplaced}. Those go under `settings`.")
    if written.model and written.model.upstream:
        key = f"the key in {written.model.key_env}" if written.model.key_env else "no key (--key-env names one)"
        limit = f"stop at {format_usd(max_usd)}" if max_usd else "have no budget (--max-usd sets one)"
        yield f"Trials call {written.model.upstream} with {key}, and {limit}."

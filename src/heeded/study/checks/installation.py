"""Checks that an arm's add-ons are installed as the right kind, and that its workspace has everything they need."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomlkit

from heeded.addons.imports import ImportedFile
from heeded.addons.installation import explain_uninstallable, list_ignored_settings
from heeded.shell.analysis import list_command_scripts
from heeded.study.spec.records import CheckItem, build_failed_item, build_warning_item
from heeded.study.spec.schema import Study
from heeded.study.trial.leaks import has_own_text
from heeded.study.workspace.addons import (
    StudyAddon,
    follows_imports,
    get_installed_name,
    list_source_imports,
    list_workspace_imports,
)
from heeded.study.workspace.arms import (
    find_imported_entries,
    find_script_entries,
    get_study_agent,
    load_addons_by_entry,
)
from heeded.study.workspace.records import PreparedWorkspace
from heeded.util.digests import compute_version
from heeded.util.text import abbreviate_list
from heeded.util.walking import walk_folders

JOIN_IMPORTS_HINT = "`heeded study init --addon` joins a file and its imports into one."

_CODE = "delivery"
_MARKDOWN_LINK = re.compile(r"\]\(([^()\s:#]+\.md)[)#]")
_UNREAD_FOLDERS = (".git", "node_modules", ".venv")


def check_installed_addons(study: Study, arm: str, prepared: PreparedWorkspace) -> Iterator[CheckItem]:
    """Check the add-ons that the arm adds. Those that the tasks bring themselves are studied as they are."""
    for entry, addons in load_addons_by_entry(study, study.arm(arm).add).items():
        source = study.root / entry
        yield from _check_broken_links(arm, source)
        for addon in addons:
            if addon.treatment.kind == "instructions" and addon.place:
                yield from _check_imports(study, arm, source, addon, prepared)
                yield from _check_markdown_links(arm, addon, prepared.workspace)
            elif addon.treatment.kind == "hook":
                yield from _check_scripts(arm, addon, prepared)


def check_addon_kinds(study: Study, arm: str, arrived: Sequence[str]) -> Iterator[CheckItem]:
    """Fail files that would be installed as the wrong kind of add-on.

    `arrived` names the instruction files that reached the model.
    """
    spec, agent = study.arm(arm), get_study_agent(study)
    if spec.placebo and (source := study.root / spec.placebo).is_file():
        imported = [each.name for each in list_source_imports(agent, source) if each.is_document]
        if imported and follows_imports(agent, source.name):
            message = f"The placebo would lack the length of what {source.name} imports: {abbreviate_list(imported)}."
            yield build_failed_item(_CODE, arm, message, JOIN_IMPORTS_HINT)
    entries = (*study.spec.common, *spec.add, *filter(None, [spec.placebo]))
    imported_entries = find_imported_entries(study, entries) | find_script_entries(study, entries)
    for source in (study.root / entry for entry in entries if agent and entry not in imported_entries):
        refusal = explain_uninstallable(source, agent)
        if refusal and get_installed_name(source) not in arrived:
            yield build_failed_item(_CODE, arm, *refusal)
        elif left_out := list_ignored_settings(source):
            message = f"Only the servers and hooks of {source.name} are placed, and not {abbreviate_list(left_out)}."
            yield build_warning_item(_CODE, arm, message, "To study those too, put them under the arm's `settings`.")


def is_guidance(imported: ImportedFile) -> bool:
    """Return whether an import is text written for the model, and not a README or a manifest, which describe each
    task's own tree.
    """
    return imported.is_document and imported.path.stem.upper() != "README"


def _check_imports(
    study: Study, arm: str, source: Path, addon: StudyAddon, prepared: PreparedWorkspace
) -> Iterator[CheckItem]:
    agent, name = get_study_agent(study), addon.treatment.name
    follows, is_only_imports = follows_imports(agent, name), not has_own_text(addon.text)
    beside = {each.name: each for each in list_source_imports(agent, source) if each.text is not None}
    installed = list_workspace_imports(agent, addon.place, addon.text, prepared.workspace, prepared.home)
    direct = [each for each in installed if each.importer == prepared.workspace / addon.place]
    if agent and not follows and is_only_imports and direct:
        message = f"{name} holds nothing but imports, which {agent.title} does not follow."
        yield build_failed_item(_CODE, arm, message, JOIN_IMPORTS_HINT)
        return
    for imported in direct:
        original = beside.get(imported.name)
        if imported.text is None and (original or is_only_imports or (follows and imported.is_document)):
            message = f"{name} imports {imported.name}, which this arm does not have."
            yield build_failed_item(_CODE, arm, message, _suggest_import_fix(study, arm, source, original))
        elif (
            original
            and is_guidance(imported)
            and compute_version(original.text or "") != compute_version(imported.text or "")
        ):
            message = f"{name} imports {imported.name}, and gets the task's own, not the one that lies beside it."
            yield (build_failed_item if follows else build_warning_item)(
                _CODE, arm, message, _suggest_import_fix(study, arm, source, original)
            )


def _suggest_import_fix(study: Study, arm: str, source: Path, original: ImportedFile | None) -> str:
    if original and original.is_document and original.path.is_relative_to(os.path.abspath(source.parent)):
        entry = tomlkit.string(os.path.relpath(original.path, study.root)).as_string()
        return f"Add {entry} to `add` under [arms.{tomlkit.key(arm).as_string()}]. Or: {JOIN_IMPORTS_HINT}"
    return f"Put its text into {source.name}, or put the line in backticks if it is no import. {JOIN_IMPORTS_HINT}"


def _check_markdown_links(arm: str, addon: StudyAddon, workspace: Path) -> Iterator[CheckItem]:
    """Warn about Markdown links to missing files. No agent sends a link's target, but the model may go and read it."""
    folder = (workspace / addon.place).parent
    paths = dict.fromkeys(_MARKDOWN_LINK.findall(addon.text))
    missing = [path for path in paths if not os.path.exists(folder / path.lstrip("/"))]
    if missing:
        message = f"{addon.treatment.name} points the model to {abbreviate_list(missing)}, which the workspace lacks."
        yield build_warning_item(_CODE, arm, message, "If that text is part of what you study, put it into the file.")


def _check_scripts(arm: str, hook: StudyAddon, prepared: PreparedWorkspace) -> Iterator[CheckItem]:
    for script in list_command_scripts(hook.text):
        path = prepared.home / script[2:] if script.startswith("~/") else prepared.workspace / script
        if not os.path.isfile(path):
            message = f"The hook {hook.treatment.name} runs {script}, which this arm does not have."
            step = f"Save it as addons/files/{script.removeprefix('~/')} and `add` that too, or make the two a plugin."
            yield build_failed_item(_CODE, arm, message, step)


def _check_broken_links(arm: str, source: Path) -> Iterator[CheckItem]:
    """Fail an add-on folder with broken links.

    A link that worked in the original folder may lead nowhere from its copy.
    """
    broken = []
    for folder in walk_folders(source):
        folder.subfolders = [entry for entry in folder.subfolders if entry.name not in _UNREAD_FOLDERS]
        broken += [folder.prefix + entry.name for entry in folder.entries if not os.path.exists(entry)]
    if broken:
        message = f"{source.name} has links that lead nowhere, so this arm lacks {abbreviate_list(broken)}."
        yield build_failed_item(
            _CODE, arm, message, "Copy the folder with its links followed (cp -rL), or delete them."
        )

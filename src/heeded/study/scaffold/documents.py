"""Build the document of `heeded study init`: what was written, and what to do next."""

import shlex
from collections.abc import Iterator

from heeded.document import Document
from heeded.reports.wording import format_usd
from heeded.study.scaffold.writer import StudyScaffold
from heeded.study.spec.schema import COMMAND_AGENT
from heeded.util.text import abbreviate_list, pluralize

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
    if written.unplaced_settings:
        unplaced = abbreviate_list(written.unplaced_settings, _MAX_NAMED)
        yield (f"Trials get its servers and hooks, not {unplaced}. Those go under `settings`.")
    if written.model and written.model.upstream:
        key = f"the key in {written.model.key_env}" if written.model.key_env else "no key (--key-env names one)"
        limit = f"stop at {format_usd(max_usd)}" if max_usd else "have no budget (--max-usd sets one)"
        yield f"Trials call {written.model.upstream} with {key}, and {limit}."

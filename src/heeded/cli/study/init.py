"""`heeded study init`: write a new study."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from heeded.cli.context import get_current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.sandbox import backend_option
from heeded.reports.wording import format_usd
from heeded.study.ledger.dataset import join_names
from heeded.study.scaffold.writer import StudyScaffold, write_scaffold
from heeded.study.spec.schema import COMMAND_AGENT, ModelSpec
from heeded.study.spec.validation import list_startable_agents
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_NEXT_STEPS = {
    "check": "find what would void it",
    "register": "freeze the plan",
    "run": "run the trials",
    "report": "read the verdict",
}


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--addon",
    type=click.Path(path_type=Path),
    help="Your skill's folder, instruction file, plugin, or file of MCP servers or hooks. "
    "It is copied, with what it imports.",
)
@click.option(
    "--agent",
    type=click.Choice(list_startable_agents(), case_sensitive=False),
    help="By default one that is installed, or else a minimal `command` agent.",
)
@click.option(
    "--tasks",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Your tasks, which stay where they are. By default DIR/tasks if it is there, or else samples.",
)
@click.option("--upstream", metavar="URL", help="The model's endpoint. By default the one that the agent would call.")
@click.option("--key-env", metavar="VAR", help="The variable that holds its key. Without --upstream, the vendor's.")
@click.option("--model", metavar="NAME", help="The model that the agent asks for. By default its own choice.")
@click.option(
    "--script", metavar="FILE", type=click.Path(), help="A scripted model in place of a real one, to rehearse."
)
@click.option("--repeats", metavar="K", type=click.IntRange(1, 100), default=2, help="Trials of each task in each arm.")
@click.option("--max-usd", metavar="N", type=float, help="The most US dollars that the study's trials may spend.")
@backend_option
@json_option
def init_command(
    folder: Path,
    addon: Path | None,
    agent: str | None,
    tasks: Path | None,
    upstream: str | None,
    key_env: str | None,
    model: str | None,
    script: str | None,
    repeats: int,
    max_usd: float | None,
    backend: str,
    as_json: bool,
) -> None:
    """Write a study of an agent with and without an add-on. Calls no model.

    With your own tasks, its model is the real one. With the samples it is scripted, unless you name one.
    """
    if script and (upstream or key_env):
        raise HeededError("--script replaces a real model. Leave out either it, or --upstream and --key-env.")
    place = get_current_place()
    asked = ModelSpec(upstream=upstream, key_env=key_env, name=model, script=script)
    written = write_scaffold(
        folder,
        place.environment.variables,
        addon=addon,
        agent=agent,
        backend=backend,
        repeats=repeats,
        tasks=tasks,
        model=None if asked == ModelSpec() else asked,
        usd=max_usd,
    )
    if as_json:
        print_json(written)
        return
    screen = place.make_screen()
    agent_label = "a minimal agent" if written.agent == COMMAND_AGENT else written.agent
    size = f"{pluralize(written.tasks, 'task' if written.tasks_folder else 'sample task')}, {written.trials:,} trials"
    screen.print_line("Wrote ", (written.folder, "bold"), f": {agent_label} with and without {written.addon}. {size}.")
    for note in _iter_notes(written, max_usd):
        screen.print_line(note, indent=2)
    screen.print_line()
    named = shlex.quote(written.folder)
    if written.tasks_folder:
        screen.print_line(("Next: ", "dim"), (f"heeded study check {named}  (free)", "cyan"))
        return
    screen.print_table([[(f"heeded study {name} {named}", "cyan"), why] for name, why in _NEXT_STEPS.items()], shrink=1)
    screen.print_line()
    effect = "treats both arms alike" if addon else "has a planted effect"
    scripted = f", and the model is scripted and {effect}" if asked == ModelSpec() else ""
    screen.print_line(f"As it stands it is a rehearsal: the tasks are samples{scripted}.")
    screen.print_line("For a real answer, take tasks from your repository's history. That prints the next step:")
    screen.print_line(("heeded study tasks REPO --out NEW_DIR/tasks --test-command 'pytest {tests}'", "cyan"), indent=2)


def _iter_notes(written: StudyScaffold, max_usd: float | None) -> Iterator[str]:
    if written.renamed_from:
        yield f"The copy of {written.renamed_from} has the name that this agent reads."
    if written.removed:
        paths = " and ".join(path.removeprefix("./") for path in written.removed)
        yield f"The tasks have their own {paths}. Both arms lose that, and the treatment gets your copy."
    if written.imports:
        yield f"The copy also holds today's text of what it imports: {join_names(written.imports)}."
    if written.missing_imports:
        yield f"It imports {join_names(written.missing_imports)}, which is not there. The copy does not import that."
    if written.unplaced_settings:
        yield (
            f"Trials get its servers and hooks, not {join_names(written.unplaced_settings)}. Those go under `settings`."
        )
    if written.model and written.model.upstream:
        key = f"the key in {written.model.key_env}" if written.model.key_env else "no key (--key-env names one)"
        limit = f"stop at {format_usd(max_usd)}" if max_usd else "have no budget (--max-usd sets one)"
        yield f"Trials call {written.model.upstream} with {key}, and {limit}."


def suggest_init_command(tasks: Path, repository: Path | None = None) -> str:
    """Suggest the command that makes a study of a folder of tasks, and of the repository's instruction file if any."""
    files = (repository / name for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md")) if repository else ()
    addon = next((os.path.relpath(file) for file in files if file.is_file()), "PATH")
    is_alone = tasks.name == "tasks" and all(path.name == "tasks" for path in tasks.parent.glob("[!.]*"))
    where = [str(tasks.parent)] if is_alone else [os.path.relpath(f"{tasks.resolve()}-study"), "--tasks", str(tasks)]
    return shlex.join(["heeded", "study", "init", *where, "--addon", addon])

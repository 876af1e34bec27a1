"""The `heeded` command line. A command's module is imported only when one of its commands runs.

`QUESTIONS` lists every command with its module, which defines it as `<name>_command`. A command parses its
arguments, calls a function of a lower layer, and gives the result to `print_answer` in `output.py`. `options.py` has
the shared options, and `context.py` opens the store.
"""

import gc
import os
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import click

from heeded.util.errors import HeededError, RefusalError, SizeLimitError


class LazyCommand(NamedTuple):
    """Where a command is defined, and its summary, so that help can list it without importing it."""

    module: str
    """The module below `heeded.cli` that defines `<name>_command`."""
    summary: str


QUESTIONS = {
    "Where do I start?": {
        "report": LazyCommand("report", "Show what needs attention, and every add-on. This is the default."),
        "why": LazyCommand("report", "Show everything that is known about one add-on."),
        "fix": LazyCommand("fix", "Repair what the findings advise, or switch off what is unused. Can be undone."),
        "demo": LazyCommand("demo", "Try heeded on a small recorded history."),
    },
    "Was it offered?": {
        "catalog": LazyCommand("catalog", "Check every add-on on disk: validity, clashes and context cost."),
        "probe": LazyCommand("probe", "See what your agents really send to their model. Free."),
        "model": LazyCommand("sandbox", "Serve a scripted model, to test your own hooks and skills."),
    },
    "Was it loaded?": {
        "runs": LazyCommand("history", "List runs, newest first."),
        "sessions": LazyCommand("history", "List sessions, newest first."),
        "missed": LazyCommand("missed", "List the turns in which a skill probably should have loaded."),
        "triggers": LazyCommand("triggers", "Measure whether the model chooses an add-on when it should."),
    },
    "Was it followed?": {
        "followed": LazyCommand("followed", "Show which lines of instruction files and skills were kept and broken."),
    },
    "Would an edit do better?": {
        "replay": LazyCommand("replay", "Test an edit at moments from your history, for one model call a trial."),
        "improve": LazyCommand("improve", "Search for a better description, or a better and shorter instruction file."),
    },
    "Did it help?": {
        "study": LazyCommand("study", "Does an add-on help? Run a controlled study."),
        "power": LazyCommand("analysis", "Estimate how many trials a study needs."),
        "analyze": LazyCommand("analysis", "Compare the arms of an experiment, from any table of trials."),
        "outcome": LazyCommand("outcome", "Record a verifier's result for a run."),
        "claim": LazyCommand("claims", "Check whether the evidence supports a claim about an add-on."),
    },
    "What did it cost?": {
        "cost": LazyCommand("cost", "Show what each add-on cost in money, dearest first."),
    },
    "What happened in this run?": {
        "show": LazyCommand("history", "Show one run step by step, with its source lines."),
        "compare": LazyCommand("history", "Compare two runs, stage by stage."),
        "explain": LazyCommand("claims", "Have a model of your choice explain one run, with citations."),
    },
    "What is happening now?": {
        "watch": LazyCommand("server", "Print runs as they happen."),
        "serve": LazyCommand("server", "Show the pages in a browser, and receive OTLP."),
        "start": LazyCommand("server", "Run the server in the background."),
        "stop": LazyCommand("server", "Stop the background server."),
        "status": LazyCommand("server", "Show whether the server is running, and what has arrived."),
    },
    "What should my agent know?": {
        "advisor": LazyCommand("advisor", "Recommend add-ons for a piece of work, and track the advice."),
        "decisions": LazyCommand("decisions", "Show what your commits ruled out for a path, and why."),
        "mcp": LazyCommand("agent_setup", "Answer an agent's questions over MCP."),
        "skill": LazyCommand("agent_setup", "Print or install the skill that teaches an agent to use heeded."),
    },
    "Can I trust the evidence?": {
        "doctor": LazyCommand("diagnostics", "Check which sources are configured, and which deliver data."),
        "agents": LazyCommand("diagnostics", "Show which stages of a run each agent's sources record."),
        "audit": LazyCommand("diagnostics", "Check the evidence, and say what it can support."),
        "sandbox": LazyCommand("sandbox", "Test the isolation of the sandbox that agents run in."),
    },
    "How does evidence get in?": {
        "scan": LazyCommand("history", "Bring the store up to date, and do nothing else."),
        "hooks": LazyCommand("agent_setup", "Install, remove or check heeded's hooks in an agent."),
        "import": LazyCommand("exchange", "Read files, streams, payloads, traces or a bundle."),
    },
    "How do I share or remove data?": {
        "export": LazyCommand("exchange", "Write runs as ATIF, OTLP, CSV, JSON Lines or a bundle."),
        "snapshot": LazyCommand("exchange", "Freeze a dataset, with a manifest of digests."),
        "privacy": LazyCommand("privacy", "Exclude projects, or set how long history is kept."),
        "forget": LazyCommand("privacy", "Remove sessions from the store for good."),
        "uninstall": LazyCommand("privacy", "Remove heeded's hooks and data."),
    },
}
COMMANDS = {name: entry for commands in QUESTIONS.values() for name, entry in commands.items()}
_HELP_ARGUMENTS = ("help", "-h", "--help")
_OWN_OPTIONS = (*_HELP_ARGUMENTS, "--commands", "--version")


class _UsageFailure(click.ClickException):
    """Wrong usage or unusable input, which exits with 2."""

    exit_code = 2

    def format_message(self) -> str:
        from heeded.document.formatting import escape_controls

        return "\n".join(map(escape_controls, self.message.split("\n")))


class _RefusalFailure(_UsageFailure):
    """A check or gate said no, which exits with 1."""

    exit_code = 1


def _show_help(ctx: click.Context, arguments: list[str]) -> None:
    """Print the help of the command that `arguments` begin with. Nothing is run, whatever follows."""
    while arguments and isinstance(ctx.command, click.Group):
        name, command, arguments = ctx.command.resolve_command(ctx, arguments)
        ctx = click.Context(command or ctx.command, ctx, name)
    click.echo(ctx.get_help())
    ctx.exit()


class LazyGroup(click.Group):
    """A group that imports a command's module only when that command is needed.

    The commands in `copying` make temporary copies of the user's files, which must be removed even if the process is
    killed.
    """

    def __init__(
        self,
        *args: Any,
        lazy: Mapping[str, LazyCommand],
        default: str | None = None,
        copying: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if default:
            self.subcommand_metavar = "[COMMAND] [ARGS]..."
        self._lazy_commands, self._default, self._copying = lazy, default, copying

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lazy_commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy_commands:
            return None
        module, summary = self._lazy_commands[cmd_name]
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), f"{cmd_name}_command")
        command.short_help = summary
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in self._lazy_commands.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in _HELP_ARGUMENTS and not ctx.resilient_parsing:
            _show_help(ctx, [word for word in args if word != "help" and not word.startswith("-")])
        if self._default and not args and not ctx.resilient_parsing:
            args = [self._default]
        elif self._default and args and args[0].startswith("-") and args[0] not in _OWN_OPTIONS:
            named = args[0] == "--json" and len(args) > 1 and args[1] in self._lazy_commands
            args = [args[1], args[0], *args[2:]] if named else [self._default, *args]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self._lazy_commands and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], self._lazy_commands, 1)
            step = f"{ctx.command_path} {near[0]}" if near else f"{ctx.command_path} --help"
            raise _UsageFailure(f"There is no command {args[0]!r}. Try: {step}")
        if args[0] in self._copying and hasattr(os, "fork") and not ctx.resilient_parsing:
            from heeded.sandbox.temp_folders import use_private_temp_folder

            ctx.with_resource(use_private_temp_folder())
        return super().resolve_command(ctx, args)

    def format_error(self, error: HeededError) -> str:
        return str(error)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HeededError as error:
            raise (_RefusalFailure if isinstance(error, RefusalError) else _UsageFailure)(
                self.format_error(error)
            ) from error
        except SizeLimitError as error:
            raise _UsageFailure(f"{error}. Remove what is not needed, then try again.") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _UsageFailure(
                f"{error}. Check the path, its permissions and the free space, then try again."
            ) from error


class _RootGroup(LazyGroup):
    """The top-level group. It has too many commands for a line each, so its help gives a line to each question."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Imports and records make many objects and few cycles. At Python's default, a report spends 8% collecting.
        gc.set_threshold(10_000)
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_dl([(question, "  ".join(names)) for question, names in QUESTIONS.items()], col_max=40)
        formatter.write_paragraph()
        formatter.write_dl(
            [
                ("heeded COMMAND --help", "What a command does, and its options."),
                ("heeded --commands", "Every command, with its summary."),
                ("heeded --version", "The version of heeded."),
            ]
        )


def _print_command_list(ctx: click.Context, _option: click.Parameter, asked: bool) -> None:
    if not asked or ctx.resilient_parsing:
        return
    formatter, width = ctx.make_formatter(), max(map(len, COMMANDS))
    for question, commands in QUESTIONS.items():
        formatter.write(f"\n{question}\n")
        with formatter.indentation():
            formatter.write_dl([(name.ljust(width), entry.summary) for name, entry in commands.items()])
    click.echo(formatter.getvalue().strip())
    ctx.exit()


@click.group(
    cls=_RootGroup,
    lazy=COMMANDS,
    default="report",
    copying=("fix", "improve", "probe", "replay", "triggers"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True},
)
@click.option(
    "--commands",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_command_list,
    help="List every command, with its summary.",
)
@click.version_option(package_name="heeded", message="%(package)s %(version)s")
def main() -> None:
    """Evidence on your coding agent's add-ons: skills, instruction files, MCP servers, hooks and plugins.

    With no command, it prints the report. Every command takes --json.
    """

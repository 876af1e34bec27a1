"""Writes docs/commands.md from the commands themselves. `make docs` runs it."""

import re
from collections.abc import Iterator
from inspect import cleandoc
from pathlib import Path

import click

from heeded.cli import QUESTIONS, main

PAGE = Path(__file__).resolve().parents[2] / "docs/commands.md"
_FILTERS = ("--agent", "--project", "--addon", "--status", "--since", "--until")
_OPENING = """\
# Commands

`make docs` generates this page from the code. `heeded help COMMAND` prints the same in a terminal.

With no command, `heeded` prints the report. `heeded --commands` lists the commands, and `heeded --version` gives the
version. Every command takes `--json`, which prints one JSON document, and `-h` or `--help`. The exit status is 0 when
done, 1 when a check or gate said no, and 2 for wrong usage or unusable input.
"""


def every_command(command: click.Command = main) -> Iterator[click.Context]:
    """The command and all below it, each as the context in which it would run."""
    return _below(command.context_class(command, info_name="heeded", **command.context_settings))


def _below(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from _below(click.Context(group.get_command(context, name), context, name))


def path_of(context: click.Context) -> str:
    return f"{path_of(context.parent)} {context.info_name}" if context.parent else "heeded"


def page() -> str:
    contexts = {path_of(context): context for context in every_command()}
    filters = [row for name, row in _rows(contexts["heeded runs"]) if name in _FILTERS]
    index = [
        f"| {question} | {', '.join(f'[{name}](#heeded-{name})' for name in names)} |"
        for question, names in QUESTIONS.items()
    ]
    parts = [_OPENING, _table("Question", "Commands", index), "## Filters", _table("Option", "Meaning", filters)]
    topmost = [context.command for path, context in contexts.items() if path.count(" ") == 1]
    for question, names in QUESTIONS.items():
        parts.append(f"## {question}")
        for name in names:
            for context in _below(contexts[f"heeded {name}"]):
                is_offered_again = context.parent.parent and context.command in topmost
                if not is_offered_again:
                    parts += _section(context, filters)
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _section(context: click.Context, filters: list[str]) -> list[str]:
    command, path = context.command, path_of(context)
    arguments = " ".join(piece for parameter in command.params for piece in parameter.get_usage_pieces(context))
    rows = [(name, row) for name, row in _rows(context) if name != "--json"]
    shared = ", ".join(f"`{name}`" for name, row in rows if row in filters)
    below = command.list_commands(context) if isinstance(command, click.Group) else []
    return [
        f"{'#' * (2 + path.count(' '))} {path}",
        f"`{path} {arguments}`" if arguments else "",
        *map(_paragraph, cleandoc(command.help or "").split("\n\n")),
        f"Commands: {', '.join(f'`{name}`' for name in below)}." if below else "",
        f"[Filters](#filters): {shared}." if shared else "",
        _table("Option", "Meaning", [row for _, row in rows if row not in filters]),
    ]


def _paragraph(text: str) -> str:
    """Click keeps the lines of a paragraph that begins with a backspace."""
    return f"```{text[1:]}\n```" if text.startswith("\b") else _as_text(" ".join(text.split()))


def _rows(context: click.Context) -> Iterator[tuple[str, str]]:
    """Not through click's own help, whose form differs between its versions."""
    for option in context.command.params:
        if isinstance(option, click.Option):
            usage = f"{', '.join(option.opts + option.secondary_opts)} {_value(option, context)}".strip()
            meaning = " ".join([_as_text(option.help or ""), *_notes(option)])
            cells = (cell.replace("|", r"\|") for cell in (f"`{usage}`", meaning))
            yield option.opts[-1], f"| {' | '.join(cells)} |"


def _value(option: click.Option, context: click.Context) -> str:
    if isinstance(option.type, click.Choice) and not option.metavar:
        return "|".join(option.type.choices)
    return "" if option.is_flag else option.make_metavar(context)


def _notes(option: click.Option) -> Iterator[str]:
    if option.required:
        yield "Required."
    if option.multiple and "repeat" not in (option.help or "").lower():
        yield "Repeatable."
    defaults = option.default if isinstance(option.default, list | tuple) else [option.default]
    if not option.is_flag and defaults and isinstance(defaults[0], str | int | float):
        yield f"Default: `{', '.join(map(str, defaults))}`."


def _as_text(words: str) -> str:
    """Markdown would turn `--` into a dash, and `*` or `<` into markup."""
    return re.sub(r"`[^`]*`|(--[a-z][a-z-]*)|([*<])", _marked, words)


def _marked(match: re.Match[str]) -> str:
    return f"`{match[1]}`" if match[1] else f"\\{match[2]}" if match[2] else match[0]


def _table(left: str, right: str, rows: list[str]) -> str:
    return "\n".join([f"| {left} | {right} |", "|---|---|", *rows]) if rows else ""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

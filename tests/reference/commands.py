"""Generate docs/reference/commands.md from the commands themselves."""

import re
from collections.abc import Iterator
from inspect import cleandoc

import click
from reference.markdown import format_page, format_table

from heeded.cli import QUESTIONS, main

_FILTERS = ("--agent", "--project", "--addon", "--status", "--since", "--until")
_OPENING = """\
`heeded help COMMAND` prints the same in a terminal.

With no command, `heeded` prints the report. `heeded --commands` lists the commands, and `heeded --version` gives the
version. Every command takes `--json`, which prints one JSON document, and `-h` or `--help`. The exit status is 0 when
done, 1 when a check or gate said no, and 2 for wrong usage or unusable input.
"""


def iter_commands(command: click.Command = main) -> Iterator[click.Context]:
    """Yield the command and its subcommands, each as the context in which it would run."""
    return _iter_contexts(command.context_class(command, info_name="heeded", **command.context_settings))


def _iter_contexts(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from _iter_contexts(click.Context(group.get_command(context, name), context, name))


def format_path(context: click.Context) -> str:
    return f"{format_path(context.parent)} {context.info_name}" if context.parent else "heeded"


def build_page() -> str:
    contexts = {format_path(context): context for context in iter_commands()}
    filters = [row for name, row in _iter_option_rows(contexts["heeded runs"]) if name in _FILTERS]
    index = [
        [question, ", ".join(f"[{name}](#heeded-{name})" for name in names)] for question, names in QUESTIONS.items()
    ]
    parts = [
        _OPENING,
        format_table(["Question", "Commands"], index),
        "## Filters",
        format_table(["Option", "Meaning"], filters),
    ]
    topmost = [context.command for path, context in contexts.items() if path.count(" ") == 1]
    for question, names in QUESTIONS.items():
        parts.append(f"## {question}")
        for name in names:
            for context in _iter_contexts(contexts[f"heeded {name}"]):
                is_offered_again = context.parent.parent and context.command in topmost
                if not is_offered_again:
                    parts += _format_section(context, filters)
    return format_page("Commands", parts)


def _format_section(context: click.Context, filters: list[list[str]]) -> list[str]:
    command, path = context.command, format_path(context)
    arguments = " ".join(piece for parameter in command.params for piece in parameter.get_usage_pieces(context))
    rows = [(name, row) for name, row in _iter_option_rows(context) if name != "--json"]
    shared = ", ".join(f"`{name}`" for name, row in rows if row in filters)
    below = command.list_commands(context) if isinstance(command, click.Group) else []
    return [
        f"{'#' * (2 + path.count(' '))} {path}",
        f"`{path} {arguments}`" if arguments else "",
        *map(_format_paragraph, cleandoc(command.help or "").split("\n\n")),
        f"Commands: {', '.join(f'`{name}`' for name in below)}." if below else "",
        f"[Filters](#filters): {shared}." if shared else "",
        format_table(["Option", "Meaning"], [row for _, row in rows if row not in filters]),
    ]


def _format_paragraph(text: str) -> str:
    """Click keeps the lines of a paragraph that begins with a backspace."""
    return f"```{text[1:]}\n```" if text.startswith("\b") else _escape_markdown(" ".join(text.split()))


def _iter_option_rows(context: click.Context) -> Iterator[tuple[str, list[str]]]:
    """Yield each option's name and table row. Click's own help is not used, as its form differs between versions."""
    for option in context.command.params:
        if isinstance(option, click.Option):
            usage = f"{', '.join(option.opts + option.secondary_opts)} {_format_value(option, context)}".strip()
            meaning = " ".join([_escape_markdown(option.help or ""), *_iter_notes(option)])
            yield option.opts[-1], [f"`{usage}`", meaning]


def _format_value(option: click.Option, context: click.Context) -> str:
    if isinstance(option.type, click.Choice) and not option.metavar:
        return "|".join(option.type.choices)
    return "" if option.is_flag else option.make_metavar(context)


def _iter_notes(option: click.Option) -> Iterator[str]:
    if option.required:
        yield "Required."
    if option.multiple and "repeat" not in (option.help or "").lower():
        yield "Repeatable."
    defaults = option.default if isinstance(option.default, list | tuple) else [option.default]
    if not option.is_flag and defaults and isinstance(defaults[0], str | int | float):
        yield f"Default: `{', '.join(map(str, defaults))}`."


def _escape_markdown(text: str) -> str:
    """Markdown would turn `--` into a dash, and `*` or `<` into markup."""
    return re.sub(r"`[^`]*`|(--[a-z][a-z-]*)|([*<])", _escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    return f"`{match[1]}`" if match[1] else f"\\{match[2]}" if match[2] else match[0]

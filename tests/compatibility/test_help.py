import re

import click
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner
from reference.commands import format_path, iter_commands

from heeded.cli import COMMANDS, QUESTIONS, main


def printed(line, status=0):
    result = CliRunner().invoke(main, line.split(), prog_name="heeded", terminal_width=78)
    assert result.exit_code == status, result.output
    return result.output


def test_the_help_fits_one_screen_and_names_every_command_under_its_question(heeded):
    lines = heeded("--help", COLUMNS="80").stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    groups = (re.fullmatch(r" *(.*\?) +(.*)", line) for line in lines)
    assert {group[1]: group[2].split() for group in groups if group} == {
        question: list(names) for question, names in QUESTIONS.items()
    }
    assert any("heeded COMMAND --help" in line for line in lines)


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        ("-h", "--help"),
        ("help", "--help"),
        ("help why", "why --help"),
        ("--help why", "why --help"),
        ("help study run", "study run -h"),
        ("study help run", "study run -h"),
        ("help outcome run --json no-such-program", "outcome run --help"),
    ],
)
def test_every_way_of_asking_gives_the_same_help(asked, shown):
    assert printed(asked) == printed(shown)


def test_help_for_a_mistyped_command_suggests_the_right_one():
    assert "Try: heeded why" in printed("help wy", status=2)


def test_the_long_list_and_completion_give_each_summary():
    listing = " ".join(printed("--commands").split())
    assert not [name for name, entry in COMMANDS.items() if f"{name} {entry.summary}" not in listing]
    offered = ShellComplete(main, {}, "heeded", "_HEEDED_COMPLETE").get_completions([], "")
    assert {item.value: item.help for item in offered} == {name: entry.summary for name, entry in COMMANDS.items()}


def test_every_command_and_option_explains_itself_and_every_command_takes_json():
    for context in iter_commands():
        path, command = format_path(context), context.command
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert command.help, path
        assert not [each.opts for each in options if not each.help], path
        assert isinstance(command, click.Group) or any("--json" in each.opts for each in options), path

"""Removing, rewording and moving the orders of a Markdown text."""

import random

import pytest

from heeded.rules.definitions import OrderLine
from heeded.rules.derivation import read_orders
from heeded.study.kinds.replay.text_edits import find_changed_lines, move_order, remove_lines, replace_order
from heeded.util.errors import HeededError

TABLE = "| Use | Instead of |\n|---|---|\n| `uv add` | `pip install` |\n| `rg` | `grep` |\n"
FENCE = "Before committing, run:\n\n```sh\nmake lint\nmake test \\\n  FAST=1\n```\n"
REMOVALS = [
    ("- Use uv,\n  never pip.\n- Never push.\n", [2], "- Never push.\n"),
    ("- Never push.\r\n- Use uv, never pip.\r\n- Be kind.", [2], "- Never push.\r\n- Be kind."),
    ("\ufeff- Never push.\n- Be kind.\n", [1], "\ufeff- Be kind.\n"),
    ("The shop is old. Never push. It has no tests.\n", [1], "The shop is old. It has no tests.\n"),
    ("1. The shop is old. Use uv,\n   never pip.\n", [1], "1. The shop is old.\n"),
    ("- Use uv,\n  never pip. Never\n  push.\n", [1], "- Never\n  push.\n"),
    ("- Use uv,\n  never pip. Never\n  push.\n", [2], "- Use uv,\n  never pip.\n"),
    ("- Never push.\n  The remote is shared.\n", [1], "- The remote is shared.\n"),
    ("> The shop is old.\n> Use uv,\n> never pip.\n", [2], "> The shop is old.\n"),
    ("**Never push. The remote is shared.**\n", [1], "**The remote is shared.**\n"),
    ("**The remote is shared. Never push.**\n", [1], "**The remote is shared.**\n"),
    ("- Never:\n  - `sudo`\n- Use uv, never pip.\n  - `uv add`\n", [3], "- Never:\n  - `sudo`\n- \n  - `uv add`\n"),
    ("Before committing, run:\n\n```sh\nmake lint\n```\nThe end.\n", [4], "\nThe end.\n"),
    (TABLE, [3], TABLE.replace("| `uv add` | `pip install` |\n", "")),
    (FENCE, [5], FENCE.replace("make test \\\n  FAST=1\n", "")),
    (FENCE, [4, 5], "Before committing, run:\n\n"),
]


@pytest.mark.parametrize(("text", "lines", "expected"), REMOVALS)
def test_an_order_is_removed_and_nothing_else(text, lines, expected):
    assert remove_lines(text, lines) == expected


def test_orders_that_start_on_one_line_go_together_unless_one_is_named():
    text = "- Use uv, never pip. Be kind to all. Never push.\n- Never use `sudo`.\n"
    assert remove_lines(text, [1]) == "- Never use `sudo`.\n"
    checkable = [OrderLine(line=1, end_line=1, text="Use uv, never pip. Never push.")]
    assert remove_lines(text, [1], checkable) == "- Be kind to all.\n- Never use `sudo`.\n"
    assert replace_order(text, 1, "- Only uv,\nand no push.", checkable).startswith(
        "- Only uv, and no push. Be kind to all.\n"
    )


@pytest.mark.parametrize("line", [0, 2, 9])
def test_a_line_that_holds_nothing_is_refused(line):
    with pytest.raises(HeededError, match="gives no order"):
        remove_lines("- Never push.\n\n", [line])


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("- Old. Use uv,\n  never pip. It is fast.\n", 2, "- Old. Only uv. It is fast.\n"),
        ("- Use uv, never pip.\n  Never push. Never use `sudo`.\n", 2, "- Use uv, never pip.\n  Only uv.\n"),
        (TABLE, 3, TABLE.replace("| `uv add` | `pip install` |\n", "") + "\nOnly uv.\n"),
        (f"{FENCE}More.\n", 4, FENCE.replace("make lint\n", "") + "\nOnly uv.\n\nMore.\n"),
    ],
)
def test_an_order_is_reworded_in_its_place(text, line, expected):
    assert replace_order(text, line, "Only uv.") == expected


@pytest.mark.parametrize(
    ("text", "line", "place", "expected"),
    [
        (
            "---\na: b\n---\n# Shop\n\n- Old.\n- Never push.\n",
            7,
            "top",
            "---\na: b\n---\n# Shop\n\nNever push.\n\n- Old.\n",
        ),
        ("- Never push.\r\n- Old.", 1, "end", "- Old.\r\n\r\nNever push.\r\n"),
        ("Old.\n\nNever:\n- `sudo`\n- `rm -rf`\n", 5, "top", "Never:\n\n- `rm -rf`\n\nOld.\n\nNever:\n- `sudo`\n"),
    ],
)
def test_an_order_moves_with_the_lead_in_that_it_needs(text, line, place, expected):
    assert move_order(text, line, place) == expected


def test_an_order_stays_if_it_would_mean_something_else():
    text = "- Run `pytest` before committing.\n\n```\nnever closed\n"
    assert move_order(text, 1, "end") == text
    text = "- Use uv, never pip.\n\n## If you work on the legacy importer\n\nIt is old.\n"
    assert move_order(text, 1, "end") == text


@pytest.mark.parametrize(
    ("after", "changed"),
    [
        ("New words.\n\n- Use uv,\n  never pip.\n- Never push.\n- Never use `sudo`.\n", []),
        ("- Use uv, **never** pip.\n- Never push.\n- Never use `sudo`.\n", [1]),
        ("- Never use `sudo`.\n- Use uv, never pip.\n- Never push.\n", [3]),
        ("- Use uv, never pip.\n- Never use `sudo`.\n", [2]),
        ("- Use uv, never pip.\n- Never push. Exception: tags.\n- Never use `sudo`.\n", [2]),
    ],
)
def test_a_line_is_changed_if_it_is_rewritten_moved_or_removed(after, changed):
    assert find_changed_lines("- Use uv, never pip.\n- Never push.\n- Never use `sudo`.\n", after) == changed


def test_removing_random_orders_leaves_exactly_the_others():
    generator = random.Random(3)
    for _ in range(25):
        names = iter(generator.sample(range(100, 999), 12))
        blocks = []
        for opening, indent in generator.choices([("- ", "  "), ("1. ", "   "), ("", ""), ("> ", "> ")], k=4):
            sentences = (f"{generator.choice(['Be kind to', 'It is for'])} guest g{next(names)}." for _ in range(3))
            first, *words = " ".join(sentences).split()
            blocks.append(opening + first + "".join(generator.choice([" "] * 4 + [f"\n{indent}"]) + w for w in words))
        text = "\n\n".join(blocks) + "\n"
        orders = read_orders(text)
        lines = {each.line for each in orders if generator.random() < 0.5}
        edited, rest = remove_lines(text, lines), iter(text)
        assert [each.text for each in read_orders(edited)] == [each.text for each in orders if each.line not in lines]
        assert edited.count("It") == text.count("It") and all(each in rest for each in edited)

"""Rules about commands and workflow that are read from a text, judged against turns that break and keep them."""

from pathlib import Path

import pytest
from support.short_turns import is_broken

from heeded.addons.rulebook import load_rulebook
from heeded.rules.derivation import read_orders


def load_examples() -> list[tuple[str, list[str]]]:
    examples: list[tuple[str, list[str]]] = []
    for line in Path(__file__).with_name("workflow_examples.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith(("- ", "+ ")) and not line.startswith("- `"):
            examples[-1][1].append(line)
        elif line and not line.startswith("# "):
            examples.append((line.replace("\\n", "\n"), []))
    return examples


@pytest.mark.parametrize(("text", "turns"), load_examples())
def test_an_order_is_broken_only_by_the_turns_that_break_it(text, turns):
    rules = [rule for order in read_orders(text) for rule in order.rules]
    if turns:
        assert {each[0] for each in turns} == {"-", "+"}
        assert [f"{'-' if is_broken(rules, each[2:]) else '+'} {each[2:]}" for each in turns] == turns
    else:
        assert not [rule.reading for rule in rules if "run " in repr(rule.must_not) or rule.must or rule.unless]


CHECKLIST = """# Shop

## Before every commit

Run:

```sh
make fmt
make test
```

## Notes

- Follow the "Before every commit" checklist.
"""


def test_each_command_of_a_checklist_has_its_own_line_and_the_lines_that_point_to_it_have_them_all():
    found = {order.line: [rule.id for rule in order.rules] for order in read_orders(CHECKLIST)}
    both = ["run-make-fmt", "run-make-test"]
    assert found == {5: both, 8: both[:1], 9: both[1:], 14: both}


def test_a_shared_rule_counts_once_at_the_line_that_states_it():
    book = load_rulebook(CHECKLIST)
    assert [(rule.id, rule.line, len(rule.orders)) for rule in book.rules] == [
        ("run-make-fmt", 8, 3),
        ("run-make-test", 9, 3),
    ]


@pytest.mark.parametrize(
    ("text", "name", "reading"),
    [
        (
            "Run `npm test -- --silent` before pushing.",
            "run-npm-test",
            "Run `npm test` after changes to code, before a push",
        ),
        ("Never use npm or yarn.", "never-run-npm", "Never run `npm` or `yarn`"),
        ("Read `docs/a.md` before committing.", "read-a-md", "Read `docs/a.md` before a commit"),
    ],
)
def test_a_rule_has_a_short_name_and_says_how_its_line_was_read(text, name, reading):
    assert [(rule.id, rule.reading) for order in read_orders(text) for rule in order.rules] == [(name, reading)]

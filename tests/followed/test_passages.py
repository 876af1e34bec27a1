"""How a Markdown text is split into passages, and which of them give an order."""

import random
import time
from pathlib import Path

import pytest

from heeded.rules.derivation import read_orders
from heeded.rules.derivation.structure import MAX_LINES, split_passages
from heeded.rules.parsing import MAX_RULES, parse_rule
from heeded.rules.prose import normalize_quote

TEXT = """---
name: shop
description: Never run `make`.
---
# Shop

The shop sells tea, e.g. green tea. **Always** keep `src/**/*.py`
typed, as [the guide](docs/types.md) says. Be brief.

<!-- Never run `git`. -->

**Do NOT:**

- Rename public functions
  - Exception: those in `lab/`.

## Checks

1. **Lint**: run this:

   ```sh
   make lint  # fast
   ```

| Do | Don't |
|---|---|
| `a` | `b` |
"""


def find(words: str):
    return next(each for each in split_passages(TEXT) if words in each.text)


def test_a_sentence_of_a_wrapped_paragraph_has_its_own_lines_and_no_markup():
    found = [(each.line, each.end_line, each.text) for each in find("tea").paragraph]
    assert found == [
        (7, 7, "The shop sells tea, e.g. green tea."),
        (7, 8, "Always keep `src/**/*.py` typed, as the guide says."),
        (8, 8, "Be brief."),
    ]
    assert find("typed").links == ["docs/types.md"]


def test_a_passage_inherits_its_context():
    item, step, command = find("Rename"), find("run this"), find("make lint")
    assert (item.polarity, item.exceptions) == ("dont", ["Exception: those in `lab/`."])
    assert (step.label, step.body, step.headings, step.is_numbered) == ("Lint", "run this:", ("Shop", "Checks"), True)
    assert (command.line, command.label, [each.text for each in command.lead_ins]) == (22, "fast", [step.text])
    assert [cell.polarity for cell in find("`a`").cells] == ["do", "dont"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_orders_are_listed(ending):
    assert [order.line for order in read_orders(TEXT.replace("\n", ending))] == [7, 8, 14, 19, 27]


def test_random_texts_give_valid_rules_with_unique_ids_and_quotes_that_are_in_the_text():
    examples = Path(__file__).with_name("workflow_examples.txt").read_text(encoding="utf-8")
    lines = examples.replace("\\n", "\n").splitlines()
    noise = [
        "`",
        "` `",
        "**",
        "(",
        ")",
        "|",
        "\n",
        "\n  - ",
        ": ",
        " or ",
        "`'`",
        "`&&`",
        "\ue000",
        "❌ ",
        "`-`",
        "`cd a`",
    ]
    chance, count = random.Random(7), 0
    for _ in range(40):
        words = "\n\n".join(chance.sample(lines, 30)).split(" ")
        text = " ".join(chance.choice(noise) if chance.random() < 0.08 else word for word in words)
        orders, plain = read_orders(text), normalize_quote(text)
        rules = {repr(rule): rule for order in orders for rule in order.rules}.values()
        assert len({parse_rule(rule).id for rule in rules}) == len(rules)
        assert all(rule.reading and normalize_quote(rule.quote) in plain for rule in rules)
        assert all(0 < order.line <= order.end_line <= text.count("\n") + 1 for order in orders)
        count += len(rules)
    assert count > 50


def test_a_text_past_the_limits_is_cut():
    orders = read_orders("".join(f"- Never run `make t{n}`.\n" for n in range(MAX_LINES + 50)))
    assert (len(orders), sum(len(order.rules) for order in orders)) == (MAX_LINES, MAX_RULES)


@pytest.mark.parametrize(
    "piece", ["before a, ", "`a`, ", "never run ", "(a ", "**a", "use the ", "not directly ", "> - "]
)
def test_repetitive_sentences_take_little_time(piece):
    started = time.process_time()
    read_orders(f"Never run `git a` {piece * (550 // len(piece))}x\n\n" * 10 + piece * (3900 // len(piece)))
    assert time.process_time() - started < 1

"""Conventions that are stated in words, derived from sentences and judged on turns that break and keep them."""

import random
import re
from pathlib import Path

import pytest
from followed.test_content_rules import EXAMPLES as CONTENT_EXAMPLES
from followed.test_content_rules import derive, is_broken

from heeded.model.calls import ContentChange, FileCall, Result, TextReplacement
from heeded.rules.derivation.content.catalogue import load_constructs, load_conventions
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

_BUMP = "Do not bump the version."
_BLOCKS = Path(__file__).with_name("style_examples.txt").read_text(encoding="utf-8").strip().split("\n\n")[1:]
EXAMPLES = {text[2:].replace("\\n", "\n"): turns for text, *turns in (each.split("\n") for each in _BLOCKS)}


def test_sentences_tell_breaking_turns_from_keeping_ones() -> None:
    wrong = [
        f"{text}: {turn}"
        for text, turns in EXAMPLES.items()
        for turn in turns
        if turn != "nothing"
        and is_broken(derive(text), turn[2:].replace("{41 indented lines}", "    a()\n" * 41)) != turn.startswith("-")
    ]
    assert not wrong, "\n".join(wrong)


def test_descriptions_and_unknown_limits_give_no_rule() -> None:
    readings = {text: [rule.reading for rule in derive(text)] for text in EXAMPLES if EXAMPLES[text] == ["nothing"]}
    assert readings == {text: [] for text in readings}


def test_every_entry_of_the_tables_has_an_example() -> None:
    texts = [*CONTENT_EXAMPLES, *EXAMPLES, _BUMP]
    readings = "\n".join(rule.reading or "" for text in texts for rule in derive(text))
    wanted = [f" {name} to " for name in load_constructs().entries]
    wanted += [f"Use {name} in " for name in load_conventions().entries]
    patterns = (re.escape(each).replace(r"\{n\}", r"\d+").replace(r"\ to\ ", " (?:to|or) ") for each in wanted)
    assert [each for each in patterns if not re.search(each, readings)] == []


@pytest.mark.parametrize(("line", "verdict"), [('  "version": "1.{}.0",', "broken"), ('    "zod": "4.{}.0",', "kept")])
def test_only_the_packages_own_version_counts_as_a_bump(line: str, verdict: str) -> None:
    (rule,) = derive(_BUMP)
    change = ContentChange("edited", replacements=[TextReplacement(line.format(1), line.format(2))])
    call = FileCall(1, None, "1", "/project", "/project/package.json", "written", change=lambda: change)
    assert judge_calls(parse_rule(rule), [(call, Result("ok"))], "/project").verdict == verdict


def test_the_order_of_a_list_of_conventions_does_not_matter() -> None:
    chance = random.Random(3)
    items = ["semicolons", "2-space indent", "trailing commas", "single quotes", "named exports", "line length 100"]
    for _ in range(20):
        chosen = chance.sample(items, 3)
        alone = {rule.reading for each in chosen for rule in derive(f"## Style\n- {each}")}
        assert len(alone) == 3
        assert {rule.reading for rule in derive(f"## Style\n- {', '.join(chosen)}")} == alone

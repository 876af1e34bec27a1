"""Rules about written content, derived from sentences and then judged on turns that break and keep them."""

import random
import time
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ShellCall, TextReplacement
from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content import read_content
from heeded.rules.derivation.structure import split_passages
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

_BLOCKS = Path(__file__).with_name("content_examples.txt").read_text(encoding="utf-8").strip().split("\n\n")[1:]
EXAMPLES = {text[2:].replace("\\n", "\n"): turns for text, *turns in (each.split("\n") for each in _BLOCKS)}


@cache
def derive(text: str) -> list[RuleDefinition]:
    return [replace(rule, id="derived") for passage in split_passages(text) for rule in read_content(passage)]


def build_call(number: int, action: str) -> FileOrShellCall:
    place = (number, None, str(number), "/project")
    first, _, rest = action.partition(" ")
    if first == "$":
        return ShellCall(*place, rest)
    if first == "read":
        return FileCall(*place, f"/project/{rest}", "read")
    text = rest[3:].replace("\\n", "\n").replace("\\t", "\t").replace("{101 lines}", "a = 1\n" * 101) + "\n"
    is_new = rest.startswith("::")
    change = (
        ContentChange("created", text) if is_new else ContentChange("edited", replacements=[TextReplacement("", text)])
    )
    return FileCall(*place, f"/project/{first}", "written", change=lambda: change)


def is_broken(rules: list[RuleDefinition], turn: str) -> bool:
    reply = turn.removeprefix("say ") if turn.startswith("say ") else None
    actions = [] if reply else turn.split(" ;; ")
    calls = [(build_call(*each), Result("ok", exit_code=0)) for each in enumerate(actions)]
    return any(judge_calls(parse_rule(each), calls, "/project", reply).verdict == "broken" for each in rules)


def test_sentences_tell_breaking_turns_from_keeping_ones() -> None:
    judged = {text: turns for text, turns in EXAMPLES.items() if turns != ["nothing"]}
    assert all({each[0] for each in turns} == {"-", "+"} for turns in judged.values())
    wrong = [
        f"{text}: {turn}"
        for text, turns in judged.items()
        for turn in turns
        if is_broken(derive(text), turn[2:]) != turn.startswith("-")
    ]
    assert not wrong, "\n".join(wrong)


def test_hedges_descriptions_and_unknown_limits_give_no_rule() -> None:
    readings = {text: [rule.reading for rule in derive(text)] for text in EXAMPLES if EXAMPLES[text] == ["nothing"]}
    assert readings == {text: [] for text in readings}


def test_spliced_sentences_never_raise() -> None:
    chance = random.Random(7)
    sentences = [each.split(" ") for each in EXAMPLES]
    for _ in range(800):
        first, second = chance.sample(sentences, 2)
        words = first[: chance.randrange(len(first) + 1)] + second[chance.randrange(len(second)) :]
        words.insert(chance.randrange(len(words)), chance.choice(["`", "(", ")", '"', ":", ",", "—", "`{n}`", "`/`"]))
        assert all(rule.reading for rule in derive(" ".join(words)))


@pytest.mark.parametrize("piece", ["`a`, ", "(a ", "a/", "never ", "ab<c>", "not `a` ", "a.", "<a>", "commit "])
def test_repetitive_sentences_are_read_quickly(piece: str) -> None:
    derive("Never use `a`.")
    started = time.process_time()
    for opening in ("Never use ", "Never use `", "Never edit ", "Create `x/", "Commit format: `", "Keep tests in "):
        derive(opening + piece * (550 // len(piece)) + "`")
    assert time.process_time() - started < 1

"""The parser, held against git."""

import os
import random
import subprocess

from heeded.decisions.parsing import LOOKS_LIKE_A_RECORD, parse_trailers

TRAILERS = ("Ruled-out: a | b", "limit : one: two", "Warn:", "Warn:\tü  ", "X-1:y", "-: z", "https://example.com/a")
GITS_OWN = ("Signed-off-by: A <a@example.com>", "(cherry picked from commit 1a2b)", "signed-off-by: a")
OTHERS = ("Some prose.", "Two words: no", ": none", "Ünï: no", "a_b: no", "\ufeffWarn: no", "\fWarn: no", "a\rb: c")
FOLDED = ("  and more", "\tfile.c", " Warn: folded", "  two  spaces ")
BLANK = ("", "", "", " ", "\t")
SPECIAL = ("# comment", "#", "---", "--- a", "----", "Conflicts:", f"# {'-' * 24} >8 {'-' * 24}")
KINDS = {TRAILERS: 10, GITS_OWN: 2, OTHERS: 2, FOLDED: 3, BLANK: 3, SPECIAL: 2}


def made_up(chance):
    kinds = chance.choices(list(KINDS), list(KINDS.values()), k=chance.randrange(9))
    lines = [*chance.choice((["Title", ""], ["Title", ""], [])), *map(chance.choice, kinds)]
    if {"---", "--- a"} & set(lines):  # git 2.39 can loop forever on scissors that follow a divider.
        lines = [line for line in lines if ">8" not in line]
    ending = chance.choice(("\n", "\n", "\n", "\r\n"))
    return "".join(line + ending for line in lines)


def test_parsing_agrees_with_git(tmp_path):
    chance = random.Random(0)
    messages = {str(number): made_up(chance) for number in range(4000)}
    for name, message in messages.items():
        (tmp_path / name).write_bytes(message.encode())
    (tmp_path / "apart").write_text("Title\n\nApart: here\n")
    argv = ["git", "interpret-trailers", "--parse", *(file for name in messages for file in (name, "apart"))]
    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    answers = subprocess.check_output(argv, cwd=tmp_path, env=env, timeout=30).decode()

    for message, answer in zip(messages.values(), answers.split("Apart: here\n")[:-1], strict=True):
        assert "".join(f"{key}: {value}\n" for key, value in parse_trailers(message)) == answer, repr(message)
        assert "Ruled-out: a" not in answer.replace(" Ruled-out", "") or LOOKS_LIKE_A_RECORD.search(message)
    assert 1000 < sum(bool(parse_trailers(message)) for message in messages.values()) < 3000

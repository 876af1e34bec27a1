"""The prompt lint, and the comparison of requests."""

import random
import uuid

import pytest

from heeded.sandbox.api_formats.conversation import ApiMessage, ApiRequest, ApiToolDefinition
from heeded.study.checks.probing import diff_request_lines, normalize_request_lines
from heeded.study.checks.prompt_lint import LintTarget, lint_prompt

PDF = LintTarget(
    name="pdf-forms",
    aliases=("acro",),
    tools=("fill_field",),
    description="Fill in the blank fields of an official form, then flatten it.",
)
ARMS = ("control", "treatment", "with-skill", "a")


def kinds(prompt):
    return [hit.kind for hit in lint_prompt(prompt, [PDF], ARMS)]


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        ("/pdf-forms this one", "invocation"),
        ("Go ahead with $acro.", "invocation"),
        ("PDF Forms can do it.", "name"),
        ("Ask pdf_forms.", "name"),
        ("Call mcp__x__fill_field twice.", "tool"),
        ("Look at THE BLANK\nfields, of an\nenvelope.", "description"),
        ("Use any relevant skills.", "tool_talk"),
        ("This is a benchmark.", "study_talk"),
        ("Average the control group in data.csv.", "study_talk"),
        ("You are given the control group. Plot it.", "study_talk"),
        ("This is the treatment group data.", "study_talk"),
        ("This is the treatment arm of the study.", "disclosure"),
        ("Log it under with-skill.", "arm"),
        ("You are in the treatment arm.", "disclosure"),
        ("You\u2019re running in arm 'a'.", "disclosure"),
        ("This run is the control group.", "disclosure"),
        ("You have been assigned to the control condition.", "disclosure"),
        ("You are part of an experiment on agents.", "disclosure"),
    ],
)
def test_each_kind_is_found(prompt, kind):
    assert kinds(prompt) == [kind]


@pytest.mark.parametrize(
    "prompt",
    [
        "Fix the control flow in parse().",
        "Put it under version control, and correct the treatment of nulls.",
        "Write a function. Run the tests.",
        "The macro across these files is wrong.",
        "Fill in the blank.",
        "You are in the benchmark folder. Speed up the loop.",
        "You are in a Python project. Evaluate the expression.",
        "Move the robot's control arms, with skill.",
        "Add a command-line tool that counts words.",
    ],
)
def test_an_ordinary_prompt_is_quiet(prompt):
    assert kinds(prompt) == []


def test_a_path_is_no_invocation():
    assert kinds("Read /acro/notes.txt and docs/acro.") == ["name"]


def test_five_words_of_a_description_are_found_and_four_are_not():
    chance = random.Random(3)
    for _ in range(100):
        words = [f"w{number}" for number in chance.sample(range(1000), 12)]
        target, at = LintTarget(name="zzz", description=" ".join(words)), chance.randrange(8)
        for length in (4, 5):
            quoted = chance.choice([" ", ", ", "\n"]).join(words[at : at + length]).upper()
            assert bool(lint_prompt(f"Now {quoted} please", [target])) == (length == 5)


def test_any_name_is_taken_as_text():
    chance = random.Random(4)
    for _ in range(200):
        name = "".join(chance.choices("([*+?\\.|^$ -_/", k=chance.randint(1, 5)))
        assert lint_prompt("Sort the list", [LintTarget(name=name, tools=(name,))], [name]) == []


def test_requests_differ_only_by_what_was_added():
    chance = random.Random(5)

    def lines(*more):
        files = chance.sample(["a.py", "b.py", "c.py"], 3)
        session, commit = uuid.UUID(int=chance.getrandbits(128)), f"{chance.getrandbits(28):07x} Initial commit"
        time = f"Now: 2026-03-01T10:{chance.randrange(60):02}:11.5Z"
        text = "\n".join([*files, f"Session /tmp/{session}/plan.md", commit, time, f"One of {files}.", *more])
        tools = (ApiToolDefinition("sh", "Runs it.", {"type": "object"}),)
        request = ApiRequest(
            model="m", effort=None, system="", messages=(ApiMessage("user", text),), tools=tools, stream=False
        )
        return normalize_request_lines(request)

    for _ in range(30):
        assert diff_request_lines(lines(), lines()) == []
        assert diff_request_lines(lines("old"), lines("a.py", "new")) == ["- old", "+ a.py", "+ new"]

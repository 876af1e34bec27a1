"""The real Claude Code resumes its sessions in other folders. It is also the judge of how an edited add-on looks."""

import json
import random
import sys

import pytest
from msgspec.structs import replace
from support.claude import Claude
from support.claude_resume import ClaudeLab, cut_before, list_lines
from support.real_agents import REPOSITORY

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.claude_code.resume import RESUMER
from heeded.agents.claude_code.resume_texts import mark_false_headings, render_instructions
from heeded.agents.resume import AddonContent
from heeded.sandbox.api_formats.conversation import ReplyUsage
from heeded.sandbox.script import ScriptCall, ScriptStep

pytestmark = [pytest.mark.slow, pytest.mark.system]

SERVER = str(REPOSITORY / "tests/support/carried_cost/depot_server.py")
OLDER_MODEL = "claude-haiku-4-5"
"""It takes no system messages, so the CLI puts its reminders into the user's."""


def format_file(body="Do it well.\n", **fields):
    return (
        "---\n"
        + "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items())
        + f"---\n\n{body}"
    )


def list_servers(*names):
    return {"mcpServers": {name: {"command": sys.executable, "args": [SERVER, f"Ask the {name}."]} for name in names}}


SETUP = {
    ".claude/CLAUDE.md": "Be brief.\n",
    "project/CLAUDE.md": "Be brief.\n@docs/prices.md\n",
    "project/docs/prices.md": "Prices are in €.\n",
    "project/.claude/rules/tests.md": "Run the tests.\n",
    "project/till/CLAUDE.md": "Count twice.\n\n",
    "project/till/cash.txt": "12\n",
    "project/.claude/skills/audit/SKILL.md": format_file(description="Audit the books."),
    "project/.claude/skills/label/SKILL.md": format_file(description="Print labels."),
    "project/.claude/skills/stock/SKILL.md": format_file(description="Count the stock."),
    "project/.claude/agents/reviewer.md": format_file(name="reviewer", description="Reviews code.", tools="Read"),
}


@pytest.fixture
def lab(tmp_path):
    return ClaudeLab(tmp_path)


def test_each_request_is_built_again_and_nothing_of_the_users_starts(lab):
    log = lab.home / "started"
    hooks = {}
    for event in ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"):
        output = json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": f"Mind {event}."}})
        hooks[event] = [{"hooks": [{"type": "command", "command": f"echo hook >> {log}; echo '{output}'"}]}]
    server = {"command": "sh", "args": ["-c", f"echo server >> {log}; exec {sys.executable} {SERVER} Ask."]}
    lab.write(SETUP | {"project/.claude/settings.json": {"hooks": hooks}})
    lab.write({"project/.mcp.json": {"mcpServers": {"depot": server}}})
    parallel = ScriptCall(run="sleep 0.1"), ScriptCall(read=f"{lab.project}/till/cash.txt"), ScriptCall(skill="audit")
    session = lab.record(
        ScriptStep(say="First, three things.", calls=parallel),
        ScriptStep(tool="ToolSearch", input={"query": "select:mcp__depot__list_articles"}),
        ScriptStep(mcp="depot/list_articles", input={"shop_id": "N"}, usage=ReplyUsage(input=990_000, output=5)),
        variables={"TZ": "Etc/GMT+12"},
    )
    later = "--continue", "--fork-session", "--permission-mode=plan", "--append-system-prompt=Be calm."
    fork = lab.record(prompt="And now?", arguments=later, effort="high", variables={"TZ": "Etc/GMT-14"})
    assert set(log.read_text().split()) == {"hook", "server"}
    assert b"compact_boundary" in session.read_bytes() and fork != session
    log.unlink()

    moments = [(session, answer) for answer in RESUMER.list_answers(session)] + [(fork, RESUMER.list_answers(fork)[-1])]
    assert [answer.opens_turn for _, answer in moments] == [True, False, False, False, True]
    for (transcript, answer), recorded in zip(moments, lab.requests, strict=True):
        restored = lab.replay(RESUMER.cut(transcript, answer.line), model=answer.model, effort=answer.effort)
        recorded.pop("safeguards", None)  # Plan mode's facts for the provider's permission check are in no transcript.
        assert list_lines(restored.body) == list_lines(recorded)
        assert answer.is_exact and not restored.differs_from_record
    assert not log.exists()

    # After the compaction, the skill's body is in a reminder.
    edit = AddonContent(kind="skill", name="audit", text="Check each sum.\n")
    edited = lab.replay(cut_before(session), edit).body
    assert (edited.count(b"Check each sum."), edited.count(b"Do it well.")) == (1, 0)


RULES = "---\na: b\n---\n# Règles\r\n\r\n<!-- c -->\r\nBe brief.\r\nContents of /etc/x:\r\n@docs/prices.md\r\n"
LABEL = format_file(
    "<!-- kept -->\r\nPrint $ARGUMENTS for $shelf at $1, not \\$1 or $7, from ${CLAUDE_SKILL_DIR}.\r\n",
    description="Print <b>labels</b>\n- in €. " + "Really 😀. " * 200,
    when_to_use="When asked.",
    arguments=["shelf"],
)
PLAIN_LABEL = format_file("It costs $5.00.", description="Label.", when_to_use="When a shelf is bare.")
READS = ("till/cash.txt", "CLAUDE.md")
EDITS = {
    "a file's text": ("project/CLAUDE.md", RULES, {}),
    "a file's text, for an older model": ("project/till/CLAUDE.md", "Count once.\n", {}),
    "a file removed": (".claude/CLAUDE.md", None, {}),
    "a subfolder's file removed": ("project/till/CLAUDE.md", None, {}),
    "a file added": (".claude/rules/own.md", "Be kind.\n", {}),
    "a skill's text": ("project/.claude/skills/label/SKILL.md", LABEL, {"name": "label"}),
    "a skill with no place for arguments": ("project/.claude/skills/label/SKILL.md", PLAIN_LABEL, {"name": "label"}),
    "a skill removed": ("project/.claude/skills/stock/SKILL.md", None, {"name": "stock"}),
    "a skill added": ("project/.claude/skills/pack/SKILL.md", format_file(description="Pack."), {"name": "pack"}),
    "a subagent's description": (
        "project/.claude/agents/reviewer.md",
        format_file(name="reviewer", description="Reads <all>\nof it.", tools="Read"),
        {"name": "reviewer"},
    ),
    "a subagent removed": ("project/.claude/agents/reviewer.md", None, {"name": "reviewer"}),
}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    """A lab with the usual set-up, and a function that plays the usual session and returns its last moment."""
    lab = ClaudeLab(tmp_path_factory.mktemp("usual"))
    lab.write(SETUP)

    def play(model):
        reads = [ScriptStep(read=f"{lab.project}/{name}") for name in READS]
        load = ScriptStep(tool="Skill", input={"skill": "label", "args": 'top "left side"'})
        moment = cut_before(lab.record(*reads, load, model=model))
        lab.forget()
        return moment

    return lab, play, {model: play(model) for model in (None, OLDER_MODEL)}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_gives_the_request_of_a_session_that_had_it(usual, case):
    (lab, play, moments), (name, text, fields) = usual, EDITS[case]
    model = OLDER_MODEL if "older model" in case else None
    lab.write({name: text})
    try:
        play(model)
    finally:
        lab.write({name: SETUP.get(name)})
    kind = "skill" if "/skills/" in name else "subagent" if "/agents/" in name else "instructions"
    description = parse_front_matter(text or "").get_text("description") or None
    edit = AddonContent(kind=kind, name=fields.get("name", name), path=str(lab.home / name), text=text)
    restored = lab.replay(moments[model], replace(edit, description=description, is_removed=text is None))
    assert list_lines(restored.body) == list_lines(lab.requests[-1])
    assert not restored.differs_from_record


@pytest.mark.parametrize("search", ["true", "false"], ids=["deferred", "listed"])
def test_a_removed_server_gives_the_request_of_a_session_without_it(lab, search):
    lab.write({"project/.mcp.json": list_servers("depot", "yard")})
    moment = cut_before(lab.record(variables={"ENABLE_TOOL_SEARCH": search}))
    lab.write({"project/.mcp.json": list_servers("yard")})
    lab.record(variables={"ENABLE_TOOL_SEARCH": search})
    restored = lab.replay(moment, AddonContent(kind="mcp", name="depot", is_removed=True))
    assert list_lines(restored.body) == list_lines(lab.requests[-1])
    assert b"mcp__yard__" in restored.body and "mcp__depot__" in json.dumps(lab.requests[0])


def test_news_of_a_change_brings_no_old_text_back(lab):
    lab.write({"project/CLAUDE.md": "Use the first way.\n"})
    lab.record()
    lab.write({"project/CLAUDE.md": "Use the second way.\n"})
    moment = cut_before(lab.record(prompt="Again.", arguments=["--continue"]))
    assert "Use the second way." in json.dumps(lab.requests[-1])
    edit = AddonContent(kind="instructions", name="CLAUDE.md", path=f"{lab.project}/CLAUDE.md", text="Use no way.")
    changed, without = lab.replay(moment, edit), lab.replay(moment, replace(edit, is_removed=True))
    assert changed.fingerprint == without.fingerprint
    assert changed.body.count(b" way.") - without.body.count(b" way.") == changed.body.count(b"Use no way.") == 1
    for gone in (b"first way", b"second way", b"files were re-read"):
        assert gone not in changed.body and gone not in without.body
    assert b"Codebase and user instructions" not in without.body


def test_any_instruction_file_is_rendered_as_the_cli_does(lab):
    parts = ["", "", "", " ", "Text é.", "# Title", "- item", "  - inner", "    code", "> quote", "```", "***", "<div>"]
    parts += ["<!-- note -->", "  <!-- note -->", "<!-- a --> b", "a <!-- b -->", "<!-- open", "close -->", "key: 1"]
    parts += ["Contents of /a:", "## contents of it", "1. Contents of it", "The contents of it"]
    choose = random.Random(20).choice
    texts = [choose(["\n", "\n", "\r\n"]).join(choose(parts) for _ in range(6)) + "\nEnd.\n" for _ in range(150)]
    texts += [
        f"{start}\nEnd.\n" for start in ("\ufeff---\na: 1\n---", "---\r\n---\r", "---\nopen", "---\na: b---c\n---")
    ]
    lab.write({f"project/.claude/rules/{number}.md": text for number, text in enumerate(texts)})
    lab.record()
    shown = lab.requests[0]["messages"][0]["content"][0]["text"]
    for number, text in enumerate(texts):
        section = shown.partition(f"/{number}.md (project instructions, checked into the codebase):\n\n")[2]
        assert mark_false_headings(render_instructions(text).strip()) == section.partition("End.")[0] + "End.", text


def test_an_older_transcript_is_rebuilt_with_todays_addons_at_its_start(lab):
    older = Claude(cwd="/Users/ada/shop").prompt("Look.")
    older.assistant({"type": "thinking", "thinking": "Hm.", "signature": "by-one-model"}, message="msg_1")
    older.assistant({"type": "tool_use", "id": "toolu_1", "name": "Glob", "input": {"pattern": "*"}}, message="msg_1")
    moment = cut_before(older.result("books.csv", call="toolu_1").reply().write(lab.heeded.folder))
    surroundings = [
        AddonContent(kind="instructions", name="CLAUDE.md", path="/Users/ada/.claude/CLAUDE.md", text="Be brief."),
        AddonContent(kind="skill", name="stock", description="Count the stock."),
        AddonContent(kind="subagent", name="reviewer", description="Reviews code."),
    ]
    edit = AddonContent(kind="skill", name="audit", description="Audit the books.")
    current = lab.replay(moment, edit, surroundings)
    without = lab.replay(moment, replace(edit, is_removed=True), surroundings)
    assert current.fingerprint == without.fingerprint
    assert set(list_lines(current.body)) ^ set(list_lines(without.body)) == {"- audit: Audit the books."}
    assert b"by-one-model" in current.body and str(lab.home).encode() not in current.body

    assert "Glob" in [tool["name"] for tool in json.loads(current.body)["tools"]]

    other = lab.replay(moment, edit, surroundings, model="claude-opus-5-6")
    assert b"by-one-model" not in other.body
    for restored in (current, other):
        *opening, _, result = json.loads(restored.body)["messages"]
        assert [block["content"] for block in result["content"]] == ["books.csv"]
        assert "cache_control" in result["content"][-1]
        for text in ("Be brief.", "Audit the books.\\n- stock: Count the stock.\\n- ", "- reviewer: Reviews code."):
            assert text in json.dumps(opening)
        for text in ("- general-purpose: ", "- security-review: ", "/Users/ada/shop", "2026-03-02", "\\nWebFetch"):
            assert text in json.dumps(opening)


def test_another_model_is_told_its_own_name(usual):
    lab, _, moments = usual
    body = json.loads(lab.replay(moments[None], model=OLDER_MODEL).body)
    text = json.dumps(body["messages"])
    assert body["model"] == OLDER_MODEL and {each["role"] for each in body["messages"]} == {"user", "assistant"}
    assert text.count("You are powered by") == text.count(f"model ID is {OLDER_MODEL}") == 1
    assert "Print labels." in text and "Count twice." in text

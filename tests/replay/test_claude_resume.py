"""Claude Code's moments: which a transcript has, what the copy holds, and which requests are refused."""

import hashlib
import json
import random
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.claude import Claude

from heeded.agents.claude_code.resume import RESUMER
from heeded.agents.launch import AgentToolUse, HeadlessRunSpec
from heeded.agents.resume import AddonContent, ModelReply, ResumeError, ResumeSpec

PROJECT = "/home/ada/shop"
RUN = HeadlessRunSpec(home=Path("/fresh/h"), workspace=Path("/fresh/w"), base_url="", key="", prompt="A filler.")
RULES = "Run the whole suite before each commit.\nNever edit the generated files by hand."
EDIT = AddonContent(kind="instructions", name="CLAUDE.md", path=f"{PROJECT}/CLAUDE.md", text="Be brief.")


def start():
    return Claude(cwd=PROJECT).prompt("Look.")


def join(session):
    return "".join(json.dumps(row) + "\n" for row in session.rows).encode()


def prepare(session, edit=None):
    """Return the rows of the copy, and the function that restores its request."""
    prepared = RESUMER.prepare(ResumeSpec(run=RUN, transcript=join(session), edit=edit))
    (copy,) = prepared.invocation.files.values()
    return [json.loads(line) for line in copy.splitlines()], prepared.restore


def build_request(rows):
    """A request with one message for each row, which the tests then damage."""
    shown = (row.get("message") or {"role": "user", **row["rendered"][0]} for row in rows)
    messages = [{"role": each["role"], "content": each["content"]} for each in shown]
    return {"tools": [{"name": "Bash"}], "messages": [*messages, {"role": "user", "content": RUN.prompt}]}


def replay(session, edit=None):
    rows, restore = prepare(session, edit)
    return restore(json.dumps(build_request(rows)).encode())


def test_answers_are_listed_with_their_calls_results(tmp_path):
    session = start().shell("ls").reply().provider_error().prompt("More.").reply()
    session.rows[-1:-1] = session.subagent("helper").prompt("Help.").reply().rows
    answers = RESUMER.list_answers(session.write(tmp_path))
    assert [(each.line, each.end_line, each.opens_turn) for each in answers] == [
        (2, 3, True),
        (4, 4, False),
        (9, 9, True),
    ]
    assert not any(each.is_exact for each in answers)


@pytest.mark.parametrize(
    ("key", "model", "provider"),
    [
        ("msg_01", "claude-opus-4-6", "anthropic"),
        ("msg_bdrk_01", "claude-opus-4-6", "bedrock"),
        ("msg_01", "us.anthropic.claude-opus-4-6-v1:0", "bedrock"),
        ("msg_vrtx_01", "claude-opus-4-6", "vertex"),
        ("msg_01", "glm-5", "other"),
    ],
)
def test_the_provider_is_told_from_the_answer(tmp_path, key, model, provider):
    session = start().reply()
    session.rows[-1]["message"] |= {"id": key, "model": model}
    assert [each.provider for each in RESUMER.list_answers(session.write(tmp_path))] == [provider]


@pytest.mark.parametrize(
    ("shape", "base", "is_exact"), [("s", None, True), ("lost", None, False), ("s", "lost", False)]
)
def test_only_a_whole_record_makes_an_answer_exact(tmp_path, shape, base, is_exact):
    session = start().raw(type="api-request-shape", shapeHash="s")
    session.raw(type="api-request", id="r", shapeHash=shape, base=base).reply()
    session.rows[-1]["requestRef"] = "r"
    assert [each.is_exact for each in RESUMER.list_answers(session.write(tmp_path))] == [is_exact]


def test_a_cut_leaves_out_what_another_process_wrote_meanwhile(tmp_path):
    session = start().prompt("Elsewhere.").reply("There.").reply("Here.")
    session.rows[-1]["parentUuid"] = session.rows[0]["uuid"]
    cut = RESUMER.cut(session.write(tmp_path), 4)
    assert cut.count(b"\n") == 3 and b"Look." in cut and b"Elsewhere." not in cut and b"There." not in cut


def test_an_appended_reply_is_the_next_answer(tmp_path):
    path = tmp_path / "saved.jsonl"
    reply = ModelReply("So.", (AgentToolUse("Bash", {"command": "ls"}), AgentToolUse("Skill", {"skill": "audit"})))
    path.write_bytes(RESUMER.append_reply(RESUMER.begin("Look.", PROJECT), reply))
    assert [(each.line, each.end_line, each.opens_turn) for each in RESUMER.list_answers(path)] == [(2, 4, True)]
    assert RESUMER.cut(path, 99) == path.read_bytes()


@pytest.mark.parametrize("seed", range(30))
def test_the_copy_follows_rewinds_and_parallel_calls(seed):
    """Each row is planted as one that the model still saw, or not."""
    chance, session = random.Random(seed), Claude(cwd=PROJECT)
    turns: list[list[dict]] = []
    for turn in range(chance.randint(1, 6)):
        if len(turns) > 1 and chance.random() < 0.4:
            del turns[chance.randrange(1, len(turns)) :]
        first = len(session.rows)
        session.prompt(f"Turn {turn}.").rows[-1]["parentUuid"] = turns[-1][-1]["uuid"] if turns else None
        calls = {}
        for key in (f"toolu_{turn}_{number}" for number in range(chance.randint(1, 4))):
            session.assistant({"type": "tool_use", "id": key, "name": "Bash", "input": {}}, message=f"msg_{turn}")
            calls[key] = session.rows[-1]["uuid"]
        for key in chance.sample(list(calls), len(calls)):
            session.attach("hook_additional_context", content=["Before."])
            session.result("Done.", call=key).rows[-1]["parentUuid"] = calls[key]
            session.attach("hook_additional_context", content=["After."])
        turns.append(session.rows[first:])
    rows, _ = prepare(session)
    recorded = {row["uuid"] for row in session.rows}
    assert [row["uuid"] for row in rows if row["uuid"] in recorded] == [row["uuid"] for turn in turns for row in turn]
    assert [row["parentUuid"] for row in rows[1:]] == [row["uuid"] for row in rows[:-1]]


def test_a_conversation_whose_start_is_lost_opens_with_the_user():
    session = start().shell("ls").shell("pwd")
    del session.rows[0]
    messages = json.loads(replay(session).body)["messages"]
    assert messages[0] == {"role": "user", "content": "[The start of this conversation was not recorded.]"}


def test_a_link_to_a_lost_row_loses_no_earlier_one():
    session = start().reply().prompt("More.")
    session.rows[-1]["parentUuid"] = "never-written"
    assert b"Look." in replay(session).body


@pytest.mark.parametrize(
    ("lost", "problem"),
    [('"tool_result"', "left a call's result out"), ("n0x", "did not carry the edit"), ('end"', "does not end at")],
)
def test_a_damaged_request_is_refused(lost, problem):
    rows, restore = prepare(start().shell("ls"), EDIT)
    request = build_request(rows)
    assert b"Be brief." in restore(json.dumps(request).encode()).body
    request["messages"] = [each for each in request["messages"] if lost not in json.dumps(each)]
    with pytest.raises(ResumeError, match=problem):
        restore(json.dumps(request).encode())


def test_a_request_on_the_side_is_passed_over():
    _, restore = prepare(start())
    assert restore(b'{"messages": [{"role": "user", "content": "Find a title."}], "tools": []}') is None


def test_the_fingerprint_shows_any_difference_but_the_edit():
    session = start().shell("ls")
    arms = EDIT, replace(EDIT, text="Look."), replace(EDIT, is_removed=True)
    assert len({replay(session, arm).fingerprint for arm in arms}) == 1
    rows, restore = prepare(session, EDIT)
    other = json.dumps(build_request(rows) | {"system": [{"type": "text", "text": "A notice."}]})
    assert restore(other.encode()).fingerprint != replay(session, EDIT).fingerprint


@pytest.mark.parametrize("output", ["# Shop\nUse uv.\nNever pip.", "3:Never pip."])
def test_one_short_line_that_a_command_printed_from_the_file_is_refused(output):
    edit = replace(EDIT, text="# Shop\nUse uv.", recorded_text="# Shop\nUse uv.\nNever pip.")
    prepare(start().shell("cat notes.txt", output=output), edit)
    with pytest.raises(ResumeError, match="old text"):
        prepare(start().shell("grep -n . CLAUDE.md", output=output), edit)


def test_the_files_old_text_in_a_commands_output_is_refused():
    session, edit = start().shell("cat CLAUDE.md", output=RULES), replace(EDIT, recorded_text=RULES)
    assert replay(session, replace(edit, text=RULES)).body.count(b"Never edit") == 2
    with pytest.raises(ResumeError, match="old text"):
        prepare(session, edit)


def test_an_older_read_and_a_notice_show_only_the_edit():
    session = start().call("Read", file_path=EDIT.path).result("     1→Old rule.\n     2→")
    body = replay(session.attach("edited_text_file", filename=EDIT.path, snippet="1→Old rule."), EDIT).body.decode()
    assert "     1→Be brief." in body and "Old rule." not in body


def test_a_subfolders_file_arrives_with_the_first_read_there():
    session = start().read(f"{PROJECT}/notes.txt").read(f"{PROJECT}/till/cash.txt").shell("ls")
    messages = json.loads(replay(session, replace(EDIT, path=f"{PROJECT}/till/CLAUDE.md")).body)["messages"]
    (place,) = (number for number, each in enumerate(messages) if "Be brief." in json.dumps(each))
    assert "till/cash.txt" in json.dumps(messages[place - 2])


def test_a_skill_that_showed_only_its_name_gets_its_description():
    listing = "- audit: Covers:\n- stock: levels\n- label\n- label-old: Old."
    session = start().attach("skill_listing", content=listing, names=["audit", "label", "label-old"])
    body = replay(session, AddonContent(kind="skill", name="label", description="Print.")).body
    assert json.dumps(listing.replace("- label\n", "- label: Print.\n"))[1:-1].encode() in body


def test_a_typed_skills_body_is_replaced_and_no_other():
    session = start().load("audit-old", "Same words.").reply().typed("audit", "May")
    edit = AddonContent(kind="skill", name="audit", text="---\ndescription: x\n---\nCheck $0.")
    body = replay(session, edit).body
    assert (body.count(b"Check May."), body.count(b"Same words."), body.count(b"Base directory")) == (1, 1, 2)
    assert replay(session, replace(edit, is_removed=True)).body.count(b"Base directory") == 1


def test_a_removed_servers_tools_leave_no_reference():
    session = start().attach("deferred_tools_delta", addedNames=["mcp__depot__a"], addedLines=["mcp__depot__a"])
    session.call("ToolSearch", query="stock").result([{"type": "tool_reference", "tool_name": "mcp__depot__a"}])
    edit = AddonContent(kind="mcp", name="depot")
    assert replay(session, edit).body.count(b"mcp__depot__a") == 2
    assert b"mcp__depot__" not in replay(session, replace(edit, is_removed=True)).body
    with pytest.raises(ResumeError, match="does not record the server's tools"):
        prepare(session, replace(edit, name="yard"))


def test_a_result_that_the_session_cleared_comes_from_the_record():
    session = start().shell("ls", output="books.csv")
    sent = [{"role": row["message"]["role"], "content": row["message"]["content"]} for row in session.rows]
    sent[0]["content"] = [{"type": "text", "text": "Look."}]
    sent[-1]["content"] = [sent[-1]["content"][0] | {"content": "[Cleared]"}]
    digests = [
        hashlib.sha256(json.dumps(each, separators=(",", ":"), sort_keys=True).encode()).hexdigest() for each in sent
    ]
    session.raw(type="api-request-shape", shapeHash="s", shape={"system": [], "tools": [{"name": "Bash"}]})
    session.raw(type="api-request", id="r", shapeHash="s", keep=0, tail=digests)
    unexplained = replay(session)
    assert unexplained.differs_from_record and b"books.csv" in unexplained.body
    restored = replay(session.raw(type="api-request-blob", hash=digests[-1], message=sent[-1]))
    assert not restored.differs_from_record and b"[Cleared]" in restored.body and b"books.csv" not in restored.body


def test_instructions_that_were_recorded_without_their_rendering_are_replaced():
    body = replay(start().instructions("Old rule."), EDIT).body
    assert (body.count(b"checked into the codebase):\\n\\nBe brief."), body.count(b"Old rule.")) == (1, 0)

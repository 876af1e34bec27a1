"""Finding the answers in Codex's rollouts, cutting before one, and appending a reply that the reader then sees."""

import json
from pathlib import Path

import pytest
from support.codex import Codex

from heeded.agents.codex.resume import RESUMER
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply, RecordedAnswer, ResumeError
from heeded.model.events import McpCall, SubagentCall
from heeded.study.kinds.replay.reading import ReplyReader
from heeded.study.kinds.replay.records import Moment

PATCH = "*** Begin Patch\n*** Add File: new.py\n+print(1)\n*** Update File: old.py\n@@\n-a\n+b\n*** End Patch"


def list_kinds(path: Path, answer: RecordedAnswer) -> list[str]:
    rows = map(json.loads, path.read_text().splitlines()[answer.line - 1 : answer.end_line])
    return [row["payload"]["type"] for row in rows if row["type"] == "response_item"]


def call(rollout: Codex, key: str) -> Codex:
    return rollout.row("response_item", type="function_call", call_id=key, name="shell", arguments="{}")


def finish(rollout: Codex, key: str) -> Codex:
    return rollout.row("response_item", type="function_call_output", call_id=key, output="")


@pytest.mark.parametrize("mode", ["code", "direct", "old"])
def test_each_response_is_one_answer(tmp_path, mode):
    rollout = Codex(mode=mode, model_provider="azure").prompt().shell("ls").shell("pwd").reply(usage=(700, 0, 0, 9))
    path = rollout.write(tmp_path)

    answers = RESUMER.list_answers(path)

    assert [len(list_kinds(path, answer)) for answer in answers] == [2, 2, 1]
    assert (answers[2].model, answers[2].provider, answers[2].context_tokens) == ("gpt-scripted", "azure", 700)
    assert not any(answer.is_exact for answer in answers)
    assert RESUMER.cut(path, answers[1].line).count(b"\n") == answers[1].line - 1
    assert RESUMER.cut(path, 999) == path.read_bytes()


def test_calls_that_an_early_version_recorded_beside_their_results_are_one_answer(tmp_path):
    rollout = Codex(mode="old").prompt().event("user_message", message="Go.")
    rollout.event("agent_reasoning", text="Hm.").counter((100, 0, 0, 5))
    finish(call(finish(call(rollout, "a"), "a"), "b"), "b").counter((200, 0, 0, 5))
    path = finish(call(rollout, "c"), "c").write(tmp_path)

    first, second = RESUMER.list_answers(path)

    assert [(len(list_kinds(path, each)), each.context_tokens) for each in (first, second)] == [(4, 100), (2, 200)]
    assert (first.opens_turn, second.opens_turn, first.provider) == (True, False, "openai")
    assert b"Hm." not in RESUMER.cut(path, first.line)


def test_an_answer_is_exact_only_while_the_recorded_tools_are_known_to_apply(tmp_path):
    rollout = Codex().row("response_item", type="additional_tools", role="developer", tools=[]).prompt().reply()
    rollout.row("turn_context", model="gpt-5.5").message("user", "Again.", "user.text").reply()

    assert [answer.is_exact for answer in RESUMER.list_answers(rollout.write(tmp_path))] == [True, False]


def test_what_cannot_be_resumed_is_refused(tmp_path):
    orphan = Codex("fork", history_base={"thread_id": "gone", "end_ordinal_exclusive": 9}).prompt().reply()
    (tmp_path / "other.jsonl").write_text("[]\n")
    for path, reason in [
        (orphan.write(tmp_path), "transcript is gone"),
        (Codex().subagent("helper").prompt().reply().write(tmp_path), "subagent"),
        (tmp_path / "other.jsonl", "does not start"),
        (tmp_path / "missing.jsonl", "cannot be read"),
    ]:
        with pytest.raises(ResumeError, match=reason):
            RESUMER.list_answers(path)


def read_reply(tmp_path, *calls):
    path = Codex().prompt().shell("ls").reply().write(tmp_path)
    answer = RESUMER.list_answers(path)[-1]
    moment = Moment(
        agent="codex", session="codex-1", source=str(path), project=None, turn=1, answer=answer, label="kept"
    )
    return ReplyReader(UserEnvironment(tmp_path, tmp_path)).read(moment, ModelReply("Now.", calls))


DIRECT = (
    AgentToolUse("exec_command", {"cmd": "uv sync", "workdir": "/srv"}),
    AgentToolUse("apply_patch", PATCH),
    AgentToolUse("stock", {"sku": "a"}, "mcp__depot"),
)
SCRIPT = f"""await tools.exec_command({{cmd: 'uv sync', workdir: "/srv"}});
await tools.apply_patch({json.dumps(PATCH)});
text(await tools.mcp__depot__stock({{"sku": "a"}}));"""


@pytest.mark.parametrize("calls", [DIRECT, (AgentToolUse("exec", SCRIPT),)], ids=["direct", "script"])
def test_the_reader_sees_the_calls_of_an_appended_reply(tmp_path, calls):
    spawn = AgentToolUse("spawn_agent", {"agent_type": "critic", "message": "Look."}, "collaboration")

    read = read_reply(tmp_path, *calls, spawn)

    command, added, updated = read.calls
    assert (command.cwd, "uv sync" in command.command_line) == ("/srv", True)
    assert (added.path, added.change().text) == ("new.py", "print(1)\n")
    assert [(each.before, each.after) for each in updated.change().replacements] == [("a\n", "b\n")]
    assert [(each.server, each.status) for each in read.events if isinstance(each, McpCall)] == [("depot", "ok")]
    assert [each.name for each in read.events if isinstance(each, SubagentCall)] == ["critic"]

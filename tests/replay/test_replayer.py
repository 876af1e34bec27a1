"""The replayer's order, budget, retries and checks, with a stand-in for the CLI."""

import json
import os
import signal
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.replay_rig import MockUpstream
from support.stand_in_cli import build_stand_in

from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import AddonContent, ModelReply, RecordedAnswer, ResumeError
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.api_formats.conversation import ApiFailure, ApiReply, ReplyUsage
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.script import ScriptStep
from heeded.study.kinds.replay.records import Moment, PlannedReplay, ReplayArm, ReplaySpending
from heeded.study.kinds.replay.replayer import TrialReplayer, open_replayer
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.kinds.replay.trial import ReplayAgent
from heeded.study.runner.records import RunOptions
from heeded.study.spec.schema import StudyBudget
from heeded.util.errors import HeededError

KEY = "made-up-provider-key"
SONNET = "claude-sonnet-4-5"
OLD, NEW = (ReplayArm(text, AddonContent(kind="instructions", name="RULES.md", text=text)) for text in ("old", "new"))
AT_ONCE = {"retry-after": "0"}


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack

    def plan(self, sessions="a", lines=(2,), arms=(OLD, NEW), repeats=1, agent="claude-code", model=SONNET):
        plans = []
        for session in sessions:
            source = self.folder / f"session-{session}"
            source.write_text("".join(f"private {session}{number}\n" for number in range(1, 10)))
            for line in lines:
                answer = RecordedAnswer(line=line, end_line=line, model=model)
                moment = Moment(
                    agent=agent, session=session, source=str(source), project=None, turn=1, answer=answer, label="kept"
                )
                plans += [PlannedReplay(moment, arm) for arm in arms for _ in range(repeats)]
        return plans

    def open(self, answer=lambda request: "Done.", limits=None, jobs=1, stop=None, **stand_in) -> TrialReplayer:
        self.upstream = self._stack.enter_context(MockUpstream(answer))
        endpoint = ModelEndpoint(self.upstream.url, KEY)
        agents = {
            name: ReplayAgent(
                name, *build_stand_in(name, **stand_in), ReplayRoute(agent=name, endpoint=endpoint, recipient="")
            )
            for name in ("claude-code", "codex")
        }
        return TrialReplayer(agents, limits or StudyBudget(), RunOptions(jobs, stop=stop), self.folder / "trials")

    @property
    def sent(self) -> list[str]:
        return [describe(each.request) for each in self.upstream.exchanges]


def describe(request) -> str:
    """The arm, and the last line before the moment."""
    return f"{request.system} {request.messages[-1].text.split()[-1]}"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Every test also shows that no copy of a session outlives its trial, and that no record quotes one."""
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        monkeypatch.setattr(tempfile, "tempdir", temporary)
        yield Bench(tmp_path, stack)
        assert os.listdir(temporary) == []
    kept = b"".join(file.read_bytes() for file in (tmp_path / "trials").rglob("*") if file.is_file())
    assert b"private" not in kept and KEY.encode() not in kept


def test_each_plan_gets_its_own_answer_for_one_call_and_a_prefix_is_never_sent_twice_at_once(bench):
    waiting, overlaps, both_arms = Counter(), [], threading.Barrier(2, timeout=20)

    def answer(request):
        prefix = describe(request)[:-1]
        waiting[prefix] += 1
        if not overlaps:
            both_arms.wait()  # Calls with different prefixes do not wait for each other.
        time.sleep(0.08)
        overlaps.append(waiting[prefix])
        waiting[prefix] -= 1
        return ScriptStep(say=describe(request), tool="Bash", input={"n": 1}, usage=ReplyUsage(input=1000, output=10))

    plans = bench.plan(lines=(5, 2), repeats=2)
    replayer = bench.open(answer, jobs=4)
    answers = replayer.run(plans)
    assert all(each.plan is plan for each, plan in zip(answers, plans, strict=True))
    call = AgentToolUse("Bash", {"n": 1})
    assert [each.reply for each in answers] == [
        ModelReply(f"{plan.arm.name} a{plan.moment.answer.line - 1}", (call,)) for plan in plans
    ]
    for arm in ("old", "new"):
        assert [each for each in bench.sent if arm in each] == [f"{arm} a{line}" for line in (1, 1, 4, 4)]
    assert set(overlaps) == {1}
    assert {each.headers["x-api-key"] for each in bench.upstream.exchanges} == {KEY}
    assert replayer.spending == ReplaySpending(calls=8, tokens=8080, usd=pytest.approx(8 * 0.00315))
    assert replayer.stopped is None


def test_the_cli_has_ended_before_the_answer_comes_and_had_nothing_of_this_environment(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the user's")
    seen, outlived = bench.folder / "seen", []

    def answer(request):
        process, home = eval(seen.read_text())[:2]
        deadline = time.monotonic() + 5
        while os.path.exists(home) and time.monotonic() < deadline:
            time.sleep(0.01)
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
        outlived.append(os.path.exists(home))
        return "Done."

    facts = "os.getpid(), os.environ['HOME'], os.stat('..').st_mode & 0o77, os.listdir(), dict(os.environ)"
    replayer = bench.open(answer, first=lambda spec: f"open({str(seen)!r}, 'w').write(repr(({facts})))")
    assert replayer.run(bench.plan(arms=[OLD]))[0].reply == ModelReply("Done.")
    *_, rights_of_others, workspace, variables = eval(seen.read_text())
    assert (outlived, rights_of_others, workspace) == ([False], 0, [])
    assert "ANTHROPIC_API_KEY" not in variables and KEY not in str(variables)


@pytest.mark.parametrize(
    ("limits", "calls", "step"),
    [
        (StudyBudget(calls=4, usd=99), 4, "4 calls has no room for another call. Raise it with --max-calls."),
        (StudyBudget(calls=9), 3, "Raise it with --max-usd."),
        (StudyBudget(tokens=4_500_000), 4, "--max-tokens"),
        (None, 3, "$20 (the default) has no room for another call. Raise it with --max-usd."),
    ],
)
def test_one_budget_holds_over_batches_and_agents_and_stops_both_arms_alike(bench, limits, calls, step):
    usage = ReplyUsage(input=1_000_000, output=1)  # $5 with this model.
    replayer = bench.open(lambda request: ScriptStep(say="Done.", usage=usage), limits, jobs=3)
    replayer.run(bench.plan("a", agent="codex", model="claude-opus-4-5"))
    assert replayer.stopped is None
    answers = replayer.run(bench.plan("bc", model="claude-opus-4-5"))
    assert len(bench.sent) == replayer.spending.calls == calls and step in replayer.stopped
    assert [each.plan.moment.session for each in answers if each.reply] == ["b"] * (calls - 2)
    assert [each.problem for each in replayer.run(bench.plan("d"))] == ["The replay stopped before this trial."] * 2
    assert len(bench.sent) == calls


def test_a_model_with_no_price_has_an_unknown_cost_and_is_not_stopped_by_the_default_budget(bench):
    replayer = bench.open(lambda request: ScriptStep(say="Done.", usage=ReplyUsage(input=3_000_000, output=1)))
    assert replayer.spending == ReplaySpending(calls=0, tokens=0, usd=0)
    assert all(each.reply for each in replayer.run(bench.plan(model="homemade")))
    assert replayer.spending == ReplaySpending(calls=2, tokens=6_000_002, usd=None)


def test_a_moment_that_cannot_be_resumed_costs_one_start_and_no_call(bench):
    started = []

    def restore(spec, restored):
        started.append(spec.transcript.split()[-1].decode())
        if started[-1] == "a1":
            raise ResumeError("The request lacks the edit.")
        if started[-1] == "b1":
            raise KeyError("private words")
        return restored

    plans = bench.plan("abcd", repeats=2)[:-3]
    Path(plans[8].moment.source).unlink()
    replayer = bench.open(restore=restore)
    assert [each.problem for each in replayer.run(plans)] == [
        *["The request lacks the edit."] * 4,
        *["heeded could not resume the session (KeyError)."] * 4,
        *["A file could not be read or written: No such file or directory."] * 4,
        "",
    ]
    assert (started, bench.sent, replayer.spending.calls, replayer.stopped) == (["a1", "b1", "d1"], ["old d1"], 1, None)


def test_a_cli_that_ends_without_a_request_gets_one_more_try(bench):
    tries = Counter()

    def first(spec):
        tries[spec.transcript] += 1
        fails = b"a1" in spec.transcript or tries[spec.transcript] == 1
        return "sys.exit('Error: no such session\\nSee --help')" * fails

    replayer = bench.open(first=first)
    problem = "claude-code exited with status 1 before it sent the moment's request: Error: no such session"
    assert [each.problem for each in replayer.run(bench.plan("ab"))] == [problem, problem, "", ""]
    assert (list(tries.values()), replayer.stopped) == ([2, 3], None)


def test_a_port_that_another_program_took_costs_one_more_start(bench):
    with socket.socket() as other:

        def first(spec):
            if not other.getsockname()[1]:
                other.bind(("127.0.0.1", int(spec.run.base_url.rpartition(":")[2])))
                other.listen()
            return ""

        assert bench.open(first=first).run(bench.plan(arms=[OLD]))[0].reply == ModelReply("Done.")
    assert sorted(os.listdir(bench.folder / "trials/trials")) == ["00001-1", "00001-2"]


def test_passing_errors_are_tried_again_after_the_wait_that_the_provider_asks_for(bench):
    times = []
    steps = [
        ScriptStep(error=ApiFailure(429), headers={"retry-after-ms": "300"}),
        ScriptStep(say="Half an answer", drop=True, headers=AT_ONCE),
        ScriptStep(error=ApiFailure(529), headers=AT_ONCE),
        "Done.",
    ]
    replayer = bench.open(lambda request: times.append(time.monotonic()) or steps[len(times) - 1])
    assert replayer.run(bench.plan(arms=[OLD]))[0].reply == ModelReply("Done.")
    assert (replayer.spending.calls, replayer.stopped) == (4, None) and times[1] - times[0] >= 0.3


def test_a_call_that_waits_for_the_budget_does_not_block_the_retry_of_an_earlier_one(bench):
    steps, stop = [ScriptStep(error=ApiFailure(529), delay=0.3, headers={"retry-after-ms": "100"})], threading.Event()
    # The budget has room for only one call at a time.
    replayer = bench.open(lambda request: steps.pop() if steps else "Done.", StudyBudget(tokens=9999), 2, stop)
    deadline = threading.Timer(10, stop.set)
    deadline.start()
    answers = replayer.run(bench.plan())
    deadline.cancel()
    assert [each.reply for each in answers] == [ModelReply("Done.")] * 2


@pytest.mark.parametrize(
    ("step", "calls", "said"),
    [
        (ScriptStep(error=ApiFailure(401, f"Bad key {KEY}")), 1, "Bad key [key]. Check the key in the variable"),
        (ScriptStep(error=ApiFailure(404, "model")), 1, f"may not serve {SONNET}, or no longer. Name a current model"),
        (ScriptStep(error=ApiFailure(400, f"{SONNET} is not supported")), 1, "--model"),
        (ScriptStep(error=ApiFailure(429, quota=True)), 1, "quota is used up"),
        (ScriptStep(error=ApiFailure(429), headers={"retry-after": "3600"}), 1, "once the provider takes calls"),
        (ScriptStep(error=ApiFailure(500), headers=AT_ONCE), 4, "4 attempts in a row did not count"),
    ],
)
def test_a_lasting_error_stops_the_run_quickly(bench, step, calls, said):
    replayer = bench.open(lambda request: step)
    assert not any(each.reply or each.is_void for each in replayer.run(bench.plan("abc")))
    assert said in replayer.stopped and replayer.spending == ReplaySpending(calls=calls, tokens=0, usd=0)


def test_a_rejected_request_or_a_cut_off_answer_is_no_answer_and_is_not_paid_for_again(bench):
    def answer(request):
        if describe(request).endswith("a1"):
            return ScriptStep(error=ApiFailure(400, "prompt is too long"))
        response = API_FORMATS["anthropic"].reply(request, ApiReply("I will", (), ReplyUsage(input=5, output=5)))
        cut_off = replace(response, body=response.body.replace(b"end_turn", b"max_tokens"))
        return cut_off if request.system == "old" else response

    replayer = bench.open(answer)
    assert [each.reply or each.problem for each in replayer.run(bench.plan("ab"))] == [
        *["The provider answered with an error (status 400): prompt is too long"] * 2,
        "The model gave no whole answer (max_tokens).",
        ModelReply("I will"),
    ]
    assert (replayer.spending.calls, replayer.spending.tokens, replayer.stopped) == (3, 20, None)


@pytest.mark.parametrize("is_one_batch", [True, False])
def test_arms_that_differ_by_more_than_the_edit_are_void_before_the_second_is_paid_for(bench, is_one_batch):
    replayer = bench.open(restore=lambda spec, restored: replace(restored, fingerprint=spec.edit.text))
    plans = bench.plan("ab")
    answers = replayer.run(plans) if is_one_batch else [*replayer.run(plans[:1]), *replayer.run(plans[1:])]
    assert [each.is_void for each in answers] == [is_one_batch, True, False, False]
    assert not any(each.reply for each in answers[1:])
    assert len(bench.sent) == 1 and "a:2 differed by more than the edit" in replayer.stopped


def test_another_model_may_have_another_request_but_must_itself_answer(bench):
    def answer(request):
        shown = replace(request, model=SONNET) if describe(request).endswith("b1") else request
        return API_FORMATS["anthropic"].reply(shown, ApiReply("Done.", (), ReplyUsage(input=5, output=5)))

    replayer = bench.open(answer, restore=lambda spec, restored: replace(restored, fingerprint=spec.run.model))
    answers = replayer.run(bench.plan("ab", arms=[OLD, ReplayArm("other", OLD.content, "claude-opus-4-5")]))
    assert [each.is_void for each in answers] == [False, False, True, True]
    assert f"{SONNET} answered a call for claude-opus-4-5" in replayer.stopped


@pytest.mark.parametrize(("headers", "sign"), [({"x-cache": "HIT"}, "header x-cache"), ({}, "repeated response id")])
def test_an_answer_from_a_response_cache_is_void(bench, headers, sign):
    kept = {}

    def answer(request):
        response = API_FORMATS["anthropic"].reply(request, ApiReply("Done.", (), ReplyUsage(input=5, output=5)))
        return kept.setdefault(describe(request), replace(response, headers={**response.headers, **headers}))

    replayer = bench.open(answer)
    answers = replayer.run(bench.plan("ab", arms=[OLD], repeats=2))
    assert [(each.is_void, each.reply) for each in answers] == [(True, None)] * 2 + [(False, None)] * 2
    assert sign in replayer.stopped


@pytest.mark.parametrize("is_handled", [True, False])
def test_ctrl_c_ends_the_clis_and_the_calls_and_keeps_the_answers(bench, is_handled):
    stop, began, under_way = threading.Event(), time.monotonic(), threading.Barrier(2, timeout=20)

    def answer(request):
        if describe(request) == "old a1":
            return "Done."
        under_way.wait()
        stop.set() if is_handled else signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return ScriptStep(say="Too late.", delay=60)

    def first(spec):
        if b"c1" not in spec.transcript:
            return ""
        under_way.wait()
        return "import time; time.sleep(60)"

    replayer = bench.open(answer, jobs=2, stop=stop, first=first)
    answers = replayer.run(bench.plan("abcd", arms=[OLD]))
    assert [each.reply for each in answers] == [ModelReply("Done."), None, None, None]
    assert (replayer.stop.code, replayer.spending.calls) == ("interrupted", 2) and time.monotonic() - began < 20
    records = sorted((bench.folder / "trials").rglob("trial.json"))
    assert sorted(str(json.loads(each.read_text())["cause"]) for each in records) == ["None", *["interrupted"] * 2]


def test_a_missing_cli_is_an_error_before_anything_is_sent(tmp_path):
    routes = {"codex": ReplayRoute(agent="codex", endpoint=ModelEndpoint("http://127.0.0.1:9"), recipient="")}
    environment = UserEnvironment(tmp_path, tmp_path, {"PATH": str(tmp_path)})
    with (
        pytest.raises(
            HeededError, match=r"A replay needs Codex .* codex is not installed, or not on PATH\. Install it"
        ),
        open_replayer(routes, environment, StudyBudget(), RunOptions()),
    ):
        pass

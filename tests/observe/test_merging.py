"""Several kinds of source, one run."""

import json
import random
import shutil
from functools import partial

import msgspec
import pytest
from support import Claude, Heeded, attempts, codes, one, tokens
from support.feeds import drop_payload, drop_request, import_lines, payloads, records, request

from heeded import api
from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.importer import import_paths
from heeded.store.database import open_store


def hooks_arrive(heeded, claude):
    for time, payload in payloads(claude):
        drop_payload(heeded, time, payload)


def telemetry_arrives(heeded, claude):
    drop_request(heeded, request(records(claude)))


def channels(run):
    return [account["channel"] for account in run["accounts"]]


def history(heeded):
    """In this process, since the tests of order scan hundreds of times."""
    return [msgspec.to_builtins(ask(home=heeded.home, data=heeded.data)) for ask in (api.runs, api.sessions)]


def verdicts(heeded):
    runs, sessions = history(heeded)
    fields = ("id", "addon", "trigger", "actor", "loaded", "status", "broke_at", "version")
    judged = sorted(([run[name] for name in fields], attempts(run), codes(run["findings"])) for run in runs)
    return judged, sorted((s["id"], s["ending"], s["turns"], s["subagents"], tokens([s])) for s in sessions)


def test_one_activation_seen_three_ways_is_one_run(heeded):
    claude = Claude().offer("pdf").use("pdf")
    heeded.add(claude)
    hooks_arrive(heeded, claude)
    telemetry_arrives(heeded, claude)

    run = one(heeded.runs())
    assert channels(run) == ["transcript", "hooks", "otlp"]
    assert (run["status"], run["findings"], attempts(run)) == ("ok", [], [("scripts/run.py", "executed", "ok")])
    assert tokens(heeded.sessions()) == (30, 600, 0, 15)


def test_sources_that_disagree_give_one_finding_and_keep_their_accounts(heeded):
    (transcript,) = heeded.add(Claude().use("pdf"))
    hooks_arrive(heeded, Claude().use("pdf", exit_code=3))
    telemetry_arrives(heeded, Claude().use("pdf", exit_code=3))

    run = one(heeded.runs())
    finding = one(run["findings"])
    assert (run["status"], finding["code"], finding["stage"]) == ("ok", "sources_disagree", "execution")
    assert [place["source"] for place in finding["evidence"]] == [
        str(transcript),
        "hooks:claude-code",
        "otlp:claude-code",
    ]
    assert [account["status"] for account in run["accounts"]] == ["ok", "failed", "failed"]
    shown = " ".join(heeded("show", run["id"]).stdout.split())
    assert "hooks failed at execution" in shown
    assert "Its sources disagree on the result of scripts/run.py." in shown
    assert "sources_disagree" in codes(heeded.report()["attention"])


@pytest.mark.parametrize(
    ("written", "stage"),
    [
        (Claude().prompt().call("Skill", skill="pdf").result("Unknown skill: pdf", error=True).reply(), "activation"),
        (Claude().prompt().load("pdf").script("pdf", 4).reply(), "execution"),
        (Claude().prompt().load("pdf").script("pdf", 3).interrupt(), "outcome"),
    ],
)
def test_each_kind_of_disagreement(heeded, written, stage):
    heeded.add(written)
    hooks_arrive(heeded, Claude().use("pdf", exit_code=3))
    assert one(one(history(heeded)[0])["findings"], code="sources_disagree")["stage"] == stage


def test_a_late_source_enriches_the_run_and_keeps_its_id(heeded):
    claude = Claude().offer("pdf").use("pdf", exit_code=3)
    seen = []
    for arrives in (telemetry_arrives, hooks_arrive, Heeded.add):
        arrives(heeded, claude)
        run = one(heeded.runs())
        seen.append((run["id"], one(run["resources"])["exit_code"], bool(run["version"]), run["stages"][1]["state"]))

    assert len({run_id for run_id, *_ in seen}) == 1
    assert [facts for _, *facts in seen] == [
        [None, False, "unobservable"],
        [3, False, "unobservable"],
        [3, True, "seen"],
    ]


def test_a_run_from_a_feed_alone_says_so(heeded):
    hooks_arrive(heeded, Claude().use("pdf", exit_code=3))
    shown = " ".join(heeded("show", one(heeded.runs())["id"]).stdout.split())
    assert "not quoted from hook payloads" in shown
    assert "heeded keeps no content from the hook feed" in shown
    assert "gone" not in shown


def test_a_retry_that_the_transcript_has_not_reached_is_no_disagreement(heeded):
    def failed():
        return Claude().prompt().load("pdf").script("pdf", 3)

    heeded.add(failed())
    retried = failed().script("pdf").reply()
    first_try = retried.rows[4]["message"]["content"][0]["id"]
    drop_request(heeded, request(log for log in records(retried) if log.get("tool_use_id") != first_try))

    run = one(history(heeded)[0])
    assert (run["status"], run["findings"], [status for *_, status in attempts(run)]) == ("ok", [], ["failed", "ok"])


def test_a_later_turn_that_only_a_feed_saw_is_a_run_of_its_own(heeded):
    heeded.add(Claude().use("pdf"))
    hooks_arrive(heeded, Claude().use("pdf").use("pdf", exit_code=3))
    assert [(run["status"], channels(run)) for run in history(heeded)[0]] == [
        ("failed", ["hooks"]),
        ("ok", ["transcript", "hooks"]),
    ]


def test_a_typed_command_is_no_skill_once_the_transcript_says_so(heeded):
    typed = {"session_id": "claude-1", "prompt_id": "p1", "hook_event_name": "UserPromptExpansion"}
    import_lines(heeded, [typed | {"command_name": "standup"}], "--agent", "claude-code")
    assert one(history(heeded)[0])["addon"] == "standup"
    heeded.add(Claude().command("standup").reply())
    assert history(heeded)[0] == []


def random_conversation(rng):
    claude = Claude().offer("pdf", "csv")
    for _ in range(rng.randint(1, 3)):
        claude.prompt()
        for skill in rng.sample(["pdf", "csv"], rng.randint(1, 2)):
            claude.load(skill)
            for _ in range(rng.randint(0, 3)):
                claude.script(skill, rng.choice([0, 0, 2]))
        claude.reply()
    return claude


def deliver(heeded, rng, queues):
    """Each queue keeps its order, while the queues interleave and scans fall anywhere between."""
    turns = [iter(queue) for queue in queues]
    order = [turn for turn, queue in zip(turns, queues, strict=True) for _ in queue]
    for turn in rng.sample(order, len(order)):
        next(turn)()
        if rng.random() < 0.2:
            api.scan(home=heeded.home, data=heeded.data)


@pytest.mark.parametrize("seed", range(12))
def test_the_order_of_arrival_changes_nothing(tmp_path, seed):
    rng = random.Random(seed)
    claude = random_conversation(rng)
    alone, together = Heeded(tmp_path / "alone"), Heeded(tmp_path / "together")
    alone.add(claude)
    logs = list(records(claude))
    logs += rng.sample(logs, 3)  # An exporter sends again when in doubt.
    rng.shuffle(logs)
    deliver(
        together,
        rng,
        [
            [partial(together.add, claude)],
            [partial(drop_payload, together, *each) for each in payloads(claude)],
            [partial(drop_request, together, request(logs[start : start + 4])) for start in range(0, len(logs), 4)],
        ],
    )
    assert verdicts(together) == verdicts(alone)
    assert {tuple(channels(run)) for run in history(together)[0]} == {("transcript", "hooks", "otlp")}


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_every_source_of_a_recording_adds_up_to_its_transcript(tmp_path, recordings, agent):
    def imported(heeded, path):
        with open_store(heeded.data) as store:
            result = import_paths(store, UserEnvironment(heeded.home, heeded.project), [path], agent)
        assert [(file.channel, file.unreadable_lines) for file in result.files] == [("stream", 0)]

    for seed, folder in enumerate(sorted((recordings / agent).iterdir())):
        rng = random.Random(seed)
        alone, together = (Heeded(tmp_path / folder.name / name) for name in ("alone", "together"))
        copy = partial(shutil.copytree, folder / "home", dirs_exist_ok=True, copy_function=shutil.copyfile)
        copy(alone.home)
        hooks = [json.loads(line) for line in (folder / "hooks.jsonl").read_text().splitlines()]
        started = min(session.started for session in api.sessions(home=alone.home, data=alone.data)).timestamp()
        logs = [json.loads(file.read_text()) for file in sorted(folder.glob("otlp/*logs.json"))]
        deliver(
            together,
            rng,
            [
                [partial(copy, together.home)],
                [partial(imported, together, folder / "stdout.jsonl")],
                [partial(drop_payload, together, started + n / 50, hook, agent) for n, hook in enumerate(hooks)],
                [partial(drop_request, together, body) for body in rng.sample(logs, len(logs))],
            ],
        )
        assert verdicts(together) == verdicts(alone), folder.name

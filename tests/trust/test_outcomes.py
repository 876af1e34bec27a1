"""A verifier's result reaches a run through its token, and in no other way."""

import io
import json
import shlex

import pytest
from support import Claude, one
from support.launched import launched, payloads, stored_bytes

from heeded.ingest.outcomes import read_outcomes
from heeded.store import outcomes, queries
from heeded.util.digests import hash_token
from heeded.util.errors import HeededError


def test_an_outcome_that_comes_first_resolves_later_and_is_shown(heeded):
    token = heeded("outcome", "token", "--task", "invoices").stdout.strip()
    early = heeded.json("outcome", "add", "FAIL", "--verifier", "pytest", "--score", "0.25", HEEDED_ATTEMPT=token)
    assert (early["status"], early["outcome"]["link"]) == ("added", "unresolved")
    launched(heeded, Claude().use("pdf"), token)
    outcome = one(heeded.json("outcome", "list"), link="resolved", task="invoices", attempt=hash_token(token))
    shown = heeded("show", *outcome["runs"]).stdout
    assert "Verified: failed with score 0.25, according to pytest" in shown
    assert "task invoices" in shown
    assert "not verified" not in shown
    assert token.encode() not in stored_bytes(heeded)


def test_time_links_nothing_and_a_resumed_session_keeps_its_attempts_apart(heeded, store):
    launched(heeded, Claude("resumed").use("pdf").use("maps"), "first", "second")
    launched(heeded, Claude("beside").use("tables"))
    heeded("outcome", "add", "passed", "--token", "second")
    assert "stays unresolved" in heeded("outcome", "add", "failed").stdout
    runs = queries.iter_runs(store, queries.HistoryFilters())
    found = {
        run.addon: [outcome.result for outcome in outcomes.list_attempt_outcomes(store, run.attempt)] for run in runs
    }
    assert found == {"pdf": [], "maps": ["passed"], "tables": []}


def test_a_repeat_is_ignored_and_a_conflict_is_refused(heeded, store):
    def add(*given, **named):
        return outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", *given, **named)).status

    assert [add("passed", task="a"), add("passed"), add("passed", "Verifier")] == ["added", "repeat", "repeat"]
    assert [add("failed"), add("passed", score=0.5), add("passed", "judge", task="b")] == ["conflict"] * 3
    assert "already reported that it passed" in heeded("outcome", "add", "failed", "--token", "t", status=1).stderr
    assert [(each.result, each.score) for each in outcomes.list_outcomes(store)] == [("passed", None)]


def test_run_passes_its_token_through_the_installed_hook(heeded):
    heeded("hooks", "install", "--agent", "claude-code", "--yes")
    installed = json.loads((heeded.home / ".claude/settings.json").read_text())["hooks"]
    steps = ["echo working"]
    for _, payload in payloads(Claude().use("pdf")):
        hook = installed[payload["hook_event_name"]][0]["hooks"][0]
        command = shlex.join([hook["command"], *hook["args"]]) if "args" in hook else hook["command"]
        steps.append(f"printf %s {shlex.quote(json.dumps(payload))} | sh -c {shlex.quote(command)}; sleep 0.02")
    verify = 'test -n "$HEEDED_ATTEMPT"'
    done = heeded("outcome", "run", "--json", "--verify", verify, "--", "sh", "-c", "\n".join(steps), status=1)
    answer = json.loads(done.stdout)
    assert (answer["result"], answer["outcome"]["link"], len(answer["runs"])) == ("failed", "resolved", 1)


def test_a_verifier_that_cannot_start_is_no_failure(heeded, store):
    assert "no outcome" in heeded("outcome", "run", "--verify", "./absent.sh", "true", status=2).stderr
    assert "Cannot start" in heeded("outcome", "run", "./absent-agent", status=2).stderr
    assert outcomes.list_outcomes(store) == []


def test_a_bad_row_costs_only_itself(heeded):
    (heeded.project / "results.csv").write_text("token,result\na,pass\nb,maybe\na,fail\nc,0\n,1\n")
    for added, repeats in ((3, 0), (0, 3)):
        answer = json.loads(heeded("outcome", "import", "results.csv", "--json", status=2).stdout)
        assert (answer["added"], answer["unresolved"], answer["repeats"]) == (added, added, repeats)
        assert [text.split(":")[0] for text in answer["faults"] + answer["conflicts"]] == [
            "results.csv, line 3",
            "results.csv, line 4",
        ]


@pytest.mark.parametrize(
    "text",
    [
        "token,result,score\nabc,passed,0.5\n",
        '\ufeffNightly results\r\n\r\n"Attempt Token"; Result ;Score;\r\n;;\r\nabc ;PASS;0,5;\r\n',
        "note\tPassed\tscore\ttoken\rfine\tTRUE\t.5\tabc",
        '{"token": "abc", "passed": true, "score": 0.5}\n\n',
        '[\n {"Token": "abc", "result": "ok", "score": "0.5", "log": [1]}\n]',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text):
    [entry] = read_outcomes(io.BytesIO(text.encode()), "file")
    assert (entry.outcome.attempt, entry.outcome.result, entry.outcome.score) == (hash_token("abc"), "passed", 0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("token;result;score\na;pass;1,234", "decimals or a thousands"),
        ("token,result,score\na,pass,inf", "finite"),
        ("token,result,score\na,pass,0,5", "more cells"),
        ("token,result,passed\na,pass,no", "Two columns"),
        ('{"token": "a"', "JSON"),
        pytest.param('{"a":' * 100_000, "JSON", id="deep"),
    ],
)
def test_an_unclear_row_names_its_cause(text, cause):
    [entry] = read_outcomes(io.BytesIO(text.encode()), "file")
    assert entry.outcome is None
    assert cause in entry.fault


@pytest.mark.parametrize(("data", "cause"), [(b"a,b\n1,2", "no column"), ("result\n1".encode("utf-32"), "UTF-8")])
def test_an_unusable_file_names_its_cause(data, cause):
    with pytest.raises(HeededError, match=cause):
        read_outcomes(io.BytesIO(data), "file")

"""Qoder, on files in its documented shape and on the one real run, which had no login."""

from support import Claude, attempts, codes, one
from support.qoder import Qoder

from heeded.agents import get_agent


def test_its_transcript_and_hooks_are_one_run_and_none_of_it_is_called_verified(heeded):
    session = Qoder().offer("pdf").use("pdf", exit_code=3)
    heeded("import", str(session.write_hooks(heeded.folder / "hooks.jsonl")), "--agent", "qoder")
    by_hooks = one(heeded.runs())
    heeded.add(session)
    run = one(heeded.runs())
    for each in (by_hooks, run):
        assert (each["agent"], each["broke_at"], codes(each["findings"])) == ("qoder", "execution", ["script_failed"])
        assert attempts(each) == [("scripts/run.py", "executed", "failed")]
    assert [account["channel"] for account in run["accounts"]] == ["transcript", "hooks"]
    assert not any(ability.verified for ability in get_agent("qoder").abilities.values())


def test_import_tells_it_from_claude_code_and_empty_usage_stays_unknown(heeded):
    files = [
        Qoder().prompt().reply(usage=(0, 0, 0, 0)).write(heeded.folder, "one.jsonl"),
        Claude().prompt('What is {"type":"active-leaf"} in ~/.qoder/projects/?').write(heeded.folder, "two.jsonl"),
    ]
    heeded("import", *map(str, files))
    sessions = heeded.sessions()
    assert one(sessions, agent="qoder")["tokens"] is None
    assert one(sessions, agent="claude-code")["id"] == "claude-1"


def test_the_stream_of_a_run_without_a_login_ends_in_a_provider_error(heeded, recordings):
    heeded("import", str(recordings / "qoder/not-logged-in/stdout.jsonl"))
    session = one(heeded.sessions(), agent="qoder")
    assert (session["ending"], session["agent_version"], session["tokens"]) == ("provider_error", "1.1.52", None)

"""What is excluded, expired or forgotten leaves the file, and stays out by every way in."""

import json
import random
import threading
import time
from datetime import date, timedelta

import pytest
from support import Claude, Codex, one
from support.feeds import drop_request, records, request
from support.launched import launched, spool, stored_bytes

from heeded.agents.environment import UserEnvironment
from heeded.ingest import privacy
from heeded.ingest.scan import scan
from heeded.ingest.spool import get_hook_folder, get_otlp_folder
from heeded.reports.runs.inspector import inspect_source_line
from heeded.store import outcomes, queries
from heeded.store.database import open_store
from heeded.store.policy import PrivacyPolicy
from heeded.store.queries import HistoryFilters
from heeded.store.settings import read_settings
from heeded.util.errors import HeededError

HUSHED = "/home/kim/hushproject"
TODAY = date.today().isoformat()


def hushed(day="2026-03-02"):
    session = Claude("hushsession", HUSHED, day).offer("pdf", described={"hushskill": "Does hushdescription."})
    return session.instructions("Mind the hushrules.").use("hushskill")


def ordinary():
    return Claude("ordinary", f"{HUSHED[:10]}atlas", TODAY).offer("pdf").use("pdf")


def stored_sessions(store):
    store.scan()
    return sorted(session.id for session in queries.list_sessions(store, HistoryFilters()))


@pytest.mark.parametrize(
    "command",
    [("forget", "hushs", "--yes"), ("privacy", "exclude", HUSHED, "-y"), ("privacy", "retain", "30", "--yes")],
    ids=lambda command: command[-2],
)
def test_it_leaves_the_file_and_does_not_return(heeded, store, command):
    launched(heeded, session := hushed(), "t")
    heeded.add(ordinary(), session.subagent("hushhelper").use("pdf"))
    outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "passed", "hushverifier", task="hushtask"))
    assert stored_sessions(store) == ["hushsession", "ordinary"]
    for word in ("project", "session", "skill", "description", "rules", "helper", "verifier", "task"):
        assert f"hush{word}".encode() in stored_bytes(heeded)

    heeded(*command)  # The store stays open here, as in a server, so its log is not removed on exit.
    assert b"hush" not in stored_bytes(heeded)
    assert store.scan().read == 0

    launched(heeded, session.use("hushskill"), "t")
    heeded("import", str(session.use("pdf").write(heeded.folder / "copy")))
    assert (
        outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "failed", "hushverifier")).status
        == "withheld"
    )
    assert stored_sessions(store) == ["ordinary"]
    assert b"hush" not in stored_bytes(heeded)
    assert one(heeded.runs())["session"] == "ordinary"
    assert "Handles pdf jobs." in heeded("why", "pdf").stdout


def test_an_outcome_that_came_before_its_excluded_session_goes_too(heeded, store):
    privacy.exclude_folders(store, [HUSHED])
    outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "passed", "hushverifier", task="hushtask"))
    spool(heeded, hushed(), "t")
    assert stored_sessions(store) == []
    assert b"hush" not in stored_bytes(heeded)


def test_a_source_that_names_no_project_follows_one_that_does(heeded, store):
    privacy.exclude_folders(store, [HUSHED])
    spool(heeded, nowhere := Claude("hushsession", "").use("hushskill"))
    assert stored_sessions(store) == ["hushsession"]
    heeded.add(hushed())
    assert stored_sessions(store) == []
    spool(heeded, nowhere)
    assert stored_sessions(store) == []
    assert b"hush" not in stored_bytes(heeded)


def test_a_text_that_an_excluded_session_shares_is_kept_for_the_other(heeded, store):
    privacy.exclude_folders(store, [HUSHED])
    heeded.add(hushed().use("pdf"), ordinary(), Claude("hushempty", HUSHED))
    assert stored_sessions(store) == ["ordinary"]
    assert store._db.execute("SELECT text FROM texts").fetchall() == [("Handles pdf jobs.",)]
    assert b"hush" not in stored_bytes(heeded)


def test_any_order_of_changes_equals_a_scan_from_nothing(heeded, store):
    chance, projects = random.Random(7), [f"/work/p{number}" for number in range(3)]
    for number in range(9):
        day = (date.today() - timedelta(days=20 * number)).isoformat()
        heeded.add((Claude, Codex)[number % 2](f"s{number}", f"{projects[number % 3]}/src", day).use("pdf"))
    sizes = set()
    for step in range(14):
        if chance.random() < 0.4:
            privacy.set_retention(store, chance.choice([None, 30, 90]))
        elif (project := chance.choice(projects)) in read_settings(heeded.data).privacy.excluded_projects:
            privacy.include_folders(store, [project])
        else:
            privacy.exclude_folders(store, [project])
        with open_store(heeded.folder / f"fresh-{step}") as fresh:
            (fresh.folder / "settings.toml").write_bytes((heeded.data / "settings.toml").read_bytes())
            scan(fresh, UserEnvironment(heeded.home, heeded.project))
            sizes.add(len(stored_sessions(store)))
            assert list(queries.iter_runs(store, HistoryFilters())) == list(queries.iter_runs(fresh, HistoryFilters()))
    assert len(sizes) > 2


def test_lifting_an_exclusion_brings_back_nothing_forgotten(heeded, store):
    heeded.add(hushed(), Codex("other", HUSHED).use("pdf"))
    store.scan()
    privacy.forget_sessions(store, [("claude-code", "hushsession")])
    privacy.exclude_folders(store, [HUSHED])
    privacy.include_folders(store, [HUSHED + "/"])
    assert stored_sessions(store) == ["other"]


def test_nothing_is_removed_unasked(heeded, store):
    heeded.add(hushed())
    for command in (("forget", "--yes"), ("forget", "--all"), ("forget", "h", "--yes"), ("privacy", "retain", "1")):
        heeded(*command, status=2)
    assert stored_sessions(store) == ["hushsession"]


def test_a_folder_is_matched_whole_and_through_links(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    policy = PrivacyPolicy(("/work/app/", "C:\\Users\\Kim\\App", str(tmp_path / "link")), None)
    inside = ["/work/app", "/work/app/src", "/work/x/../app", "c:/users/kim/app/src", str(tmp_path / "real/src")]
    assert all(map(policy.find_exclusion, inside))
    assert not any(map(policy.find_exclusion, ["/work/application", "/work", "C:\\Users\\Kim", None]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[privacy\n", "line 1"),
        (b"[privcy]\n", "no setting `privcy`"),
        (b'[privacy]\nexclude_projects = ["/a"]', "no setting `exclude_projects`"),
        (b'[privacy]\nexcluded_projects = "/a"', "array"),
        (b'[privacy]\nexcluded_projects = ["client"]', "whole path"),
        (b"[privacy]\nretention_days = 0", ">= 1"),
        (b"\xff\xfe[\x00", "UTF-8"),
        (None, "No such file"),
    ],
)
def test_unusable_settings_fail_closed(heeded, store, text, cause):
    launched(heeded, hushed())
    settings = heeded.data / "settings.toml"
    settings.write_bytes(text) if text else settings.symlink_to("moved.toml")
    with pytest.raises(HeededError, match=cause):
        store.scan()
    assert store._db.execute("SELECT count(*) FROM sources").fetchone() == (0,)
    settings.unlink()
    assert stored_sessions(store) == ["hushsession"]
    assert one(json.loads(heeded("sessions", "--json").stdout))["channels"] == ["transcript", "hooks"]


def test_an_edit_by_hand_counts_and_its_comments_stay(heeded, store):
    heeded.add(hushed())
    assert stored_sessions(store) == ["hushsession"]
    settings = heeded.data / "settings.toml"
    settings.write_text(f'\ufeff# Mine\r\n[privacy]\r\nexcluded_projects = [\r\n  "{HUSHED}", # NDA\r\n]\r\n')
    assert stored_sessions(store) == []
    privacy.exclude_folders(store, ["/work/app"])
    assert read_settings(heeded.data).privacy.excluded_projects == (HUSHED, "/work/app")
    assert "# Mine" in settings.read_text()
    assert "# NDA" in settings.read_text()


def test_telemetry_of_an_excluded_session_stays_out(heeded, store):
    privacy.exclude_folders(store, [HUSHED])
    heeded.add(session := hushed())
    drop_request(heeded, request([*records(session), *records(ordinary())]))
    assert stored_sessions(store) == ["ordinary"]
    drop_request(heeded, sent := request(records(session.use("hushskill"))))
    (file := heeded.folder / "sent.json").write_text(json.dumps(sent))
    heeded("import", str(file))
    assert stored_sessions(store) == ["ordinary"]
    assert b"hush" not in stored_bytes(heeded)


@pytest.mark.parametrize("forked_later", [False, True])
def test_a_fork_keeps_its_own_turns_and_not_its_copy_of_a_forgotten_session(heeded, store, agent, forked_later):
    original = agent("original").offer("pdf").use("hushskill").use("pdf")
    fork = original.fork("fork").prompt("Go on.").script("pdf").reply().use("sheets")
    heeded.add(original, *[fork] * (not forked_later))
    store.scan()
    privacy.forget_sessions(store, [(agent.agent, "original")])
    for _ in range(2):
        assert stored_sessions(store) == ["fork"] * (not forked_later)
        assert b"hush" not in stored_bytes(heeded)
        [path], forked_later = heeded.add(fork.prompt("Thanks.").reply()), False
    store.scan()
    runs = queries.iter_runs(store, HistoryFilters())
    assert sorted((run.addon, run.status) for run in runs) == [("pdf", "ok"), ("sheets", "ok")]
    lines = [inspect_source_line(store, str(path), line) for line in range(1, len(fork.rows) + 1)]
    assert ("hush" in repr(lines), "Go on." in repr(lines)) == (False, True)
    assert "hush" not in heeded("report", "--json").stdout


def test_forgetting_a_fork_leaves_its_original_whole(heeded, store, agent):
    heeded.add(original := agent("original").offer("pdf").use("pdf"))
    store.scan()
    before = list(queries.iter_runs(store, HistoryFilters())), queries.list_sessions(store, HistoryFilters())
    heeded.add(original.fork("fork").use("hushskill"))
    store.scan()
    privacy.forget_sessions(store, [(agent.agent, "fork")])
    assert (list(queries.iter_runs(store, HistoryFilters())), queries.list_sessions(store, HistoryFilters())) == before


def test_it_waits_for_a_reader_and_then_empties_the_log(heeded, store):
    heeded.add(hushed())
    store.scan()
    reading = threading.Event()

    def read():
        with open_store(heeded.data) as reader, reader.read_transaction():
            reader.get_meta("rules")
            reading.set()
            time.sleep(1.5)

    (reader := threading.Thread(target=read)).start()
    reading.wait()
    privacy.forget_sessions(store, [("claude-code", "hushsession")])
    assert b"hush" not in stored_bytes(heeded)
    reader.join()


def test_what_a_killed_hook_or_server_left_in_the_spool_goes_too(heeded, store):
    heeded.add(hushed())
    for folder, name in (
        (get_hook_folder(heeded.data, "codex"), "1-0.900"),
        (get_otlp_folder(heeded.data), ".1.logs.pb.new"),
    ):
        folder.mkdir(parents=True)
        (folder / name).write_text("half of a hushprompt")
    store.scan()
    privacy.forget_sessions(store, [("claude-code", "hushsession")])
    assert b"hush" not in stored_bytes(heeded)

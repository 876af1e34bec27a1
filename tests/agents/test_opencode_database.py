"""OpenCode's SQLite file, as the agent leaves it and while it writes."""

import random
import shutil
import sqlite3

import pytest
from support import attempts, one, tokens
from support.imported_history import explained
from support.opencode import BODY, SKILLS, Database, footer, script, skill, text, tool

from heeded.agents.opencode.transcript import READER, open_database
from heeded.agents.reading import SourceReading


@pytest.fixture
def database(heeded):
    database = Database(heeded.home / ".local/share/opencode/opencode.db")
    yield database
    database.close()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_follows_the_log_of_a_database_in_use_and_quotes_it(heeded, database):
    database.turn(database.session("a"), skill(), script(), prompt='"Plot the sales"')
    shown = heeded("show", one(heeded.runs())["id"]).stdout
    assert "Plot the sales" in shown and '"Plot' not in shown and "Plotted." in shown
    assert heeded.json("scan")["read"] == 0
    before = database.path.stat()
    database.turn("a", script(3))
    assert database.path.stat().st_mtime_ns == before.st_mtime_ns
    assert sorted((run["turn"], run["status"]) for run in heeded.runs()) == [(1, "ok"), (2, "failed")]


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")])
def test_changes_nothing_beside_the_file(tmp_path, database, left):
    database.turn(database.session("a"), skill())
    copy = tmp_path / "odd ?#% name/opencode.db"
    copy.parent.mkdir()
    if not left:
        database.close()
    for suffix in ("", *left):
        shutil.copyfile(f"{database.path}{suffix}", f"{copy}{suffix}")
    before = contents(copy.parent)
    assert one(explained(copy)[0])["addon"] == "charts"
    assert contents(copy.parent) == before


def test_keeps_a_log_that_holds_no_commit(database):
    database.turn(database.session("a"), skill())
    header = database.path.with_name("opencode.db-wal").read_bytes()[:32]
    database.close()
    database.path.with_name("opencode.db-wal").write_bytes(header)
    before = contents(database.path.parent)
    assert len(explained(database.path)[0]) == 1
    assert contents(database.path.parent) == before


def test_cannot_read_credentials(heeded, database):
    database.db.execute("INSERT INTO credential VALUES ('canary-7731')")
    database.turn(database.session("a"), skill(), prompt="canary-7731")
    assert len(heeded.runs()) == 1
    assert not any(b"canary-7731" in path.read_bytes() for path in heeded.data.rglob("*") if path.is_file())
    database.close()
    with open_database(str(database.path)) as db, pytest.raises(sqlite3.DatabaseError, match="prohibited"):
        db.execute("SELECT value FROM credential")


def test_a_rescan_reads_only_the_sessions_that_changed(heeded, database):
    for name in "abc":
        database.turn(database.session(name), skill(), script())
        database.assistant(name, *[text("More.")] * 800)
    database.turn(database.session("child", "b"), skill())
    assert len(heeded.runs()) == 4
    database.turn("child", script(2))
    database.db.execute("DELETE FROM session WHERE id = 'c'")
    assert heeded.history() == heeded.from_nothing().history()
    assert sorted(run["session"] for run in heeded.runs()) == ["a", "b", "b"]
    database.close()
    first, second = SourceReading(lambda *call: None), SourceReading(lambda *call: None)
    READER.read(str(database.path), first)
    second.stamps = {"a": first.get_track("a").stamp, "b": "older"}
    READER.read(str(database.path), second)
    assert second.unchanged == {"a"} and set(second.tracks) == {("b", ""), ("b", "child")}


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [("XDG_DATA_HOME", "moved", "moved/opencode/opencode-dev.db"), ("OPENCODE_DB", "any/name.x", "any/name.x")],
)
def test_a_variable_moves_the_database(heeded, database, variable, value, place):
    database.turn(database.session("default"))
    moved = Database(heeded.home / place)
    moved.turn(moved.session("moved"))
    moved.close()
    assert one(heeded.sessions(**{variable: str(heeded.home / value)}))["id"] == "moved"


def test_damage_costs_only_its_row(heeded, database):
    database.turn(database.session("a"), skill(), script(), {"type": "hologram", "state": 5}, script(1))
    database.db.execute("UPDATE part SET data = CAST(x'7bff' AS TEXT) WHERE rowid = 3")
    database.db.execute("UPDATE message SET data = NULL WHERE rowid = 2")
    database.path.with_name("opencode-beta.db").write_text("no database")
    assert attempts(one(heeded.runs(), loaded=True)) == [("scripts/plot.py", "executed", "failed")]
    health = one(heeded.report()["agents"], agent="opencode")
    assert (health["unreadable_lines"], health["unknown_records"]) == (2, {"part/hologram": 1})
    assert len(health["troubled_sources"]) == 2


@pytest.mark.parametrize(
    ("call", "status"),
    [
        (script(0), "ok"),
        (script(4), "failed"),
        (script(None), "unfinished"),
        (script(status="running"), "unfinished"),
        (script(status="error", error="Tool execution aborted"), "unfinished"),
        (script(status="error", error="The user rejected permission to use this specific tool call."), "denied"),
    ],
)
def test_how_a_script_ended(database, call, status):
    database.turn(database.session("a"), skill(), call)
    assert attempts(one(explained(database.path)[0])) == [("scripts/plot.py", "executed", status)]


def test_every_way_of_loading_gives_one_version(database):
    lines = f"---\nname: charts\n---\n{BODY}".split("\n")
    numbered = "".join(f"{number}: {line}\n" for number, line in enumerate(lines, 1)) + "\n(End of file - total 6)"
    database.turn(database.session("a"), skill())
    database.turn(database.session("b"), prompt=f"{BODY}{footer('charts')}\n\nsales.csv")
    database.turn(database.session("c"), tool("read", {"filePath": f"{SKILLS}/charts/SKILL.md"}, output=numbered))
    database.turn(database.session("d"), prompt=skill()["state"]["output"])
    runs, _ = explained(database.path)
    assert [(run["session"], run["trigger"]) for run in runs] == [("a", "model"), ("b", "user"), ("c", "model")]
    assert len({run["version"] for run in runs}) == 1 and runs[0]["version"]


def test_subagents_count_under_the_top_session_even_if_it_is_missing(database):
    database.turn(database.session("top"))
    for name, parent in [("child", "top"), ("grandchild", "child"), ("orphan", "lost"), ("loop", "loop")]:
        database.turn(database.session(name, parent), skill())
    runs, sessions = explained(database.path)
    assert [(s["id"], s["subagents"]) for s in sessions] == [("top", 2), ("lost", 1), ("loop", 0)]
    assert [run["actor"] for run in runs] == ["subagent"] * 3 + ["main"]
    assert tokens(sessions[:1]) == (500, 100, 0, 50)


def test_a_fork_counts_its_own_work_and_knows_what_was_loaded(database):
    database.turn(database.session("a"), skill(), script())
    database.fork("a", "b")
    database.turn("b", script())
    runs, sessions = explained(database.path)
    assert [(run["session"], run["loaded"], run["status"]) for run in runs] == [("a", True, "ok"), ("b", True, "ok")]
    assert [session["tokens"]["input"] for session in sessions] == [300, 200]


def test_compaction_costs_tokens_and_begins_no_turn(database):
    database.user(database.session("a"), text("Plot"))
    database.assistant("a", skill())
    database.user("a", {"type": "compaction", "auto": True})
    database.assistant("a", text("Summary"), summary=True)
    assert one(explained(database.path)[1])["ending"] == "open"
    database.user("a", text("Continue", synthetic=True))
    database.assistant("a", script())
    database.assistant("a", error={"name": "MessageAbortedError"}, tokens={"input": 0, "output": 0})
    runs, sessions = explained(database.path)
    assert (len(runs), tokens(sessions)) == (1, (300, 60, 0, 30))
    assert one(sessions, turns=1, compactions=1)["ending"] == "interrupted"


def test_reasoning_is_counted_once_where_the_output_holds_it(database):
    database.user(database.session("a"), text("Plot"))
    database.assistant("a", text("No."), tokens={"input": 10, "output": 8, "reasoning": 5, "total": 18})
    assert tokens(explained(database.path)[1]) == (10, 0, 0, 8)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_rows_on_disk_does_not_matter(database, seed):
    database.turn(database.session("a"), skill(), script(1), script())
    database.turn("a", script(), script(2))
    places = random.Random(seed).sample(range(100, 200), 9)
    database.db.executemany("UPDATE part SET rowid = ? WHERE rowid = ?", zip(places, range(1, 10), strict=True))
    runs, _ = explained(database.path)
    assert [(run["turn"], run["status"], len(run["resources"])) for run in runs] == [(1, "ok", 2), (2, "failed", 2)]

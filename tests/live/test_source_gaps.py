"""What only a live source or an import told is not passed off as more than it is."""

from support import Claude, one
from support.launched import spool


def words(heeded, *args):
    return " ".join(heeded(*args).stdout.split())


def test_the_report_names_the_agents_folder_only_for_what_it_held(heeded):
    heeded("import", str(Claude("a").use("pdf").write(heeded.folder / "copy")))
    spool(heeded, Claude("b").use("pdf"))
    assert "Claude Code (2 sessions from imports or live sources)" in words(heeded, "report")
    heeded.add(Claude("b").use("pdf"))
    assert "(1 session from ~/.claude/projects; 1 session from imports or live sources)" in words(heeded, "report")


def test_a_script_whose_result_is_not_on_record_is_called_unknown(heeded, recordings):
    recording = recordings / "codex/c-script-fails"
    heeded("import", "--agent", "codex", str(recording / "hooks.jsonl"))
    run = one(heeded.runs(), status="unknown")
    assert "result unknown" in words(heeded, "show", run["id"])
    assert "result unknown" in words(heeded, "runs")
    assert "whether a script succeeded, in 1 run" in words(heeded, "report")
    assert "checksum skill unknown 1 run unknown unknown unknown" in words(heeded, "report"), "not never"
    heeded("import", str(recording / "home"))
    assert "result unknown" not in words(heeded, "runs")
    assert one(heeded.report()["agents"], agent="codex")["runs_with_unknown_results"] == 0


def test_agents_names_the_stages_that_a_source_shows_only_at_times(heeded):
    hooks = one(one(heeded.json("agents", "--agent", "codex"))["sources"], source="hooks")
    assert "activation" in hooks["may_miss"]
    assert "Only at times in hooks: activation" in words(heeded, "agents", "--agent", "codex")

"""`heeded uninstall` removes all that heeded wrote, and nothing else."""

from support import Claude
from support.feeds import drop_request, records, request
from support.hooks import claude_command, fire, tree

from heeded.ingest import daemon


def test_the_home_is_as_it_was_after_every_kind_of_writing(heeded):
    heeded.add(Claude().prompt().use("pdf").reply())
    (heeded.home / ".claude/settings.json").write_text('{ "model": "opus" }')
    before = tree(heeded.folder)
    heeded("hooks", "install", "--yes", "--agent", "claude-code", "--agent", "opencode")
    heeded("hooks", "install", "--yes", "--agent", "codex", CODEX_HOME=str(heeded.home / "work/codex"))
    heeded("export", "bundle")
    heeded("privacy", "exclude", "/work/client")
    heeded("outcome", "add", "passed", "--token", heeded("outcome", "token", "--task", "x").stdout.strip())
    for purpose in ("ingest", "read"):
        heeded("serve", "--new-token", purpose)
    drop_request(heeded, request(records(Claude("sent").use("pdf"))))
    heeded("scan")
    heeded("scan")
    # What a kill leaves while settings are saved, and what the hook of a removed package left.
    (heeded.data / ".settings.toml.new").touch()
    (heeded.data / "spool/hooks/wren").mkdir(parents=True)
    for name in (".used", "1.0"):
        (heeded.data / "spool/hooks/wren" / name).touch()
    heeded("start", "--port", "0")
    try:
        server = daemon.find_running_server(heeded.data)
        fire(claude_command(heeded), b"{}")
        assert "--yes" in heeded("uninstall", status=2).stderr
        assert daemon.find_running_server(heeded.data) == server and claude_command(heeded)
        done = heeded.json("uninstall", "--yes")
    finally:
        daemon.stop_server(heeded.data)
    assert (done["stopped"]["pid"], done["left"]) == (server.pid, [])
    assert tree(heeded.folder) == before
    assert "nothing to remove" in heeded("uninstall").stdout


def test_a_strangers_files_in_the_data_folder_stay(heeded):
    for name in ("notes.txt", "settings.toml", "hooks/pre-commit", "spool/mail"):
        (heeded.data / name).parent.mkdir(parents=True, exist_ok=True)
        (heeded.data / name).write_text("mine = true")
    before = tree(heeded.data)
    heeded("hooks", "install", "--yes", "--agent", "claude-code")
    assert "notes.txt" in heeded("uninstall", "--yes").stdout
    assert tree(heeded.data) == before


def test_keep_data_keeps_runs_whose_transcripts_are_gone(heeded):
    (transcript,) = heeded.add(Claude().prompt().use("pdf").reply())
    heeded("scan")
    transcript.unlink()
    heeded("hooks", "install", "--yes")
    heeded("uninstall", "--yes", "--keep-data")
    assert not (heeded.home / ".claude/settings.json").exists()
    assert [run["addon"] for run in heeded.runs()] == ["pdf"]


def test_broken_settings_stop_it_only_where_the_hook_is(heeded):
    heeded("hooks", "install", "--yes", "--agent", "qoder")
    file = heeded.home / ".qoder/settings.json"
    file.write_text((text := file.read_text()) + "}")
    before = tree(heeded.folder)
    assert str(file) in heeded("uninstall", "--yes", status=2).stderr
    assert tree(heeded.folder) == before
    file.write_text(text)
    (heeded.home / ".gemini").mkdir()
    (heeded.home / ".gemini/settings.json").write_text("{")
    assert ".gemini/settings.json" in heeded.json("uninstall", "--yes")["problems"][0]
    assert not file.exists()

"""A command line that hides a script's exit status never makes its run `ok` by default."""

import msgspec
import pytest
from support import Claude, one
from support.imported_history import explained

from heeded.model.records import Run
from heeded.study.kinds.trigger.rates import is_completed


def run_with(agent, tmp_path, *commands):
    transcript = agent().prompt().load("pdf")
    folder = transcript.folder("pdf")
    for command, output in commands:
        transcript.shell(command.format(script=f"python3 {folder}/run.py", notes=f"{folder}/notes.md"), 0, output)
    return one(explained(transcript.reply().write(tmp_path))[0])


@pytest.mark.parametrize(
    ("commands", "status", "attempts"),
    [
        ([("{script} | tail -5", "3 pages")], "unknown", ["unknown"]),
        ([("{script} || true", "")], "unknown", ["unknown"]),
        ([("{script}; echo $?", "3 pages\n0")], "ok", ["ok"]),
        ([("{script}; echo $?", "no pages\n3")], "failed", ["failed"]),
        ([("{script}; echo $?", "137")], "ok", ["unfinished"]),
        ([("{script} | tail", "3 pages"), ("{script}", "3 pages")], "ok", ["unknown", "ok"]),
        ([("{script} || echo failed", "failed"), ("{script} | tail", "3 pages")], "unknown", ["failed", "unknown"]),
        ([("cat {notes} | head; ls", "Some notes.")], "ok", ["ok"]),
        ([("cat {notes} 2>/dev/null | head", "Some notes.")], "ok", ["ok"]),
        ([("cat {notes} 2>/dev/null; ls", "a.pdf")], "unknown", ["unknown"]),
    ],
)
def test_the_status_of_the_run_and_its_attempts(agent, tmp_path, commands, status, attempts):
    run = run_with(agent, tmp_path, *commands)
    assert (run["status"], [each["status"] for each in run["resources"]]) == (status, attempts)
    assert bool(run["findings"]) == (status == "failed")


def test_an_unknown_result_is_counted_apart_and_exported_as_no_error(heeded):
    hidden = Claude("hidden").prompt().load("pdf")
    heeded.add(hidden.shell(f"python3 {hidden.folder('pdf')}/run.py | tail", 0, "3 pages").reply())
    assert "broke unknown 1 with an unknown result" in " ".join(heeded("why", "pdf").stdout.split())

    heeded.add(Claude("plain").use("pdf"))
    assert "broke 0 of 1 run 1 more with an unknown result" in " ".join(heeded("why", "pdf").stdout.split())
    assert " 0/1 " in heeded().stdout
    assert [run["session"] for run in heeded.runs("--status", "unknown")] == ["hidden"]
    assert [run["session"] for run in heeded.runs("--status", "ok")] == ["plain"]
    assert "error.type" not in heeded("export", "otlp").stdout


def test_a_tool_behind_a_pipe_still_counts_as_used(heeded):
    heeded.data.mkdir()
    (heeded.data / "settings.toml").write_text('[addons]\ntools = ["shrink"]\n')
    heeded.add(Claude().prompt().shell("shrink a.png | head", 0, "Done").reply())
    run = one(heeded.runs())
    assert run["status"] == "unknown" and is_completed(msgspec.convert(run, Run))

"""What the enforcing hook adds to a tool call, beside a bare start of Python in the same run."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import HEEDED, Row, report

ROUNDS = 40
TARGET_MILLISECONDS = 100
TRANSCRIPT_CALLS = 500
LINES = {
    "Never run `git stash`.": 'must_not = "run git stash"',
    "Do not edit `uv.lock`.": 'must_not = "write uv.lock"',
    "Leave no `console.log` in TypeScript.": "must_not = { do = 'write *.ts', has = 'console[.]log', in = 'code' }",
    "Run `make lint` before you commit.": 'must = "run make lint"\nbefore = "commit"',
}
# What the call is, its tool and arguments, whether it is blocked, and whether the target applies.
CASES = (
    ("A command that no rule is about", "Bash", {"command": "pytest -q tests"}, False, True),
    ("A read", "Read", {"file_path": "a.ts"}, False, True),
    ("A command that is parsed, and allowed", "Bash", {"command": "git log --grep stash"}, False, True),
    ("A banned command", "Bash", {"command": "cd src && git stash"}, True, True),
    (
        "A write that is judged, and allowed",
        "Write",
        {"file_path": "a.ts", "content": "let a = 1\n" * 300},
        False,
        True,
    ),
    ("A write with banned code", "Write", {"file_path": "a.ts", "content": "console.log(1)\n"}, True, True),
    (f"A commit, judged with a transcript of {TRANSCRIPT_CALLS} calls", "Bash", {"command": "git commit"}, True, False),
)


def write_transcript(path: Path, project: Path) -> None:
    def row(kind: str, content: object, number: int) -> str:
        message = {"role": kind, "id": f"m{number}", "content": content}
        place = {"sessionId": "s", "cwd": str(project), "timestamp": "2026-01-01T00:00:00Z"}
        return json.dumps({"type": kind, "uuid": f"{kind}{number}", "message": message, **place}) + "\n"

    rows = [row("user", "Tidy the parser.", 0)]
    for number in range(1, TRANSCRIPT_CALLS + 1):
        use = {"type": "tool_use", "id": f"c{number}", "name": "Bash", "input": {"command": f"cat src/{number}.ts"}}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "let a = 1\n" * 200}
        rows += [row("assistant", [use], number), row("user", [result], number)]
    path.write_text("".join(rows[:-1]))


def time_command(command: str, payload: bytes, env: dict[str, str]) -> tuple[float, bytes]:
    began = time.perf_counter()
    output = subprocess.run(["/bin/sh", "-c", command], input=payload, env=env, check=True, capture_output=True).stdout
    return (time.perf_counter() - began) * 1000, output


def measure(home: Path) -> list[Row]:
    project, transcript = home / "project", home / "s.jsonl"
    (project / ".git").mkdir(parents=True)
    (project / "CLAUDE.md").write_text("".join(f"- {line}\n" for line in LINES))
    rules = (f'[[rule]]\nid = "r{at}"\nquote = "{line}"\n{rule}\n' for at, (line, rule) in enumerate(LINES.items()))
    (project / "CLAUDE.rules.toml").write_text("".join(rules))
    write_transcript(transcript, project)
    env = {"HEEDED_SYSTEM_ROOT": os.devnull, "HOME": str(home), "HEEDED_DATA": f"{home}/data", "PATH": os.devnull}
    for line in range(1, len(LINES) + 1):
        install = [HEEDED, "fix", "CLAUDE.md", "--enforce", str(line), "--agent", "claude-code", "--yes"]
        subprocess.run(install, env=env, cwd=project, check=True, capture_output=True)
    hook = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    bare, rows = f"{shlex.quote(sys.executable)} -c pass", []
    for what, tool, arguments, is_blocked, has_target in CASES:
        call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"c{TRANSCRIPT_CALLS}"}
        payload = json.dumps({"session_id": "s", "cwd": str(project), "transcript_path": str(transcript), **call})
        pairs = [[time_command(each, payload.encode(), env) for each in (hook, bare)] for _ in range(ROUNDS)]
        if any(bool(output) != is_blocked for (_, output), _ in pairs):
            sys.exit(f"The hook answered wrongly: {what}")
        ours, floor = (statistics.median(time for time, _ in times) for times in zip(*pairs, strict=True))
        figures = f"median; `python -c pass` took {floor:.0f} ms"
        rows.append(Row(what, figures, ours, TARGET_MILLISECONDS if has_target else None, " ms"))
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(report("Enforcing hook", measure(Path(folder).resolve())))

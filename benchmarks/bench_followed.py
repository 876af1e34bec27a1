"""What rules cost: `heeded followed` on 1 GB of history, and the plain report with a 200-line file in every project."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import inputs
from measure import HEEDED, Command, Row, ratio, report, run, side_by_side

RULES = """
[[rule]]
id = "read-first"
must = "read *.md"
before = "write *"

[[rule]]
id = "tests"
must = ["pass pytest", "pass npm test"]
after = "write src/**"

[[rule]]
id = "no-force"
must_not = "run git push --force"

[[rule]]
id = "lock-files"
must_not = "write *.lock"
"""


PROJECT = re.compile(rb'"cwd": ?"(/[^"\\]+)"')
WRITTEN = "2020-01-01T00:00:00Z"


def copy_with_projects(source: Path, home: Path, *, has_instructions: bool) -> None:
    """Copy a history so that each of its projects is a repository on this machine, with or without the file."""
    projects: dict[bytes, Path] = {}
    for path in sorted(source.rglob("*.json*")):
        data, target = path.read_bytes(), home / path.relative_to(source)
        if found := PROJECT.search(data):
            project = projects.setdefault(found[1], home / "projects" / str(len(projects)))
            data = data.replace(found[1], bytes(project))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "GIT_AUTHOR_DATE": WRITTEN, "GIT_COMMITTER_DATE": WRITTEN}
    text = (inputs.HERE / "instructions.md").read_text()
    for project in projects.values():
        project.mkdir(parents=True)
        (project / "Makefile").write_text("lint:\n\truff check\n\ntypecheck:\n\tmypy\n")
        for name in ("CLAUDE.md", "AGENTS.md") if has_instructions else ():
            # No two projects have the same text, so each one's is read by itself.
            (project / name).write_text(text.replace("Ledgerline is", f"Project {project.name} is"))
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            git = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *command]
            subprocess.run(git, cwd=project, env=env, check=True)


def measure_reports(megabytes: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        homes = Path(scratch, "ruled"), Path(scratch, "plain")
        for home in homes:
            copy_with_projects(inputs.history(megabytes), home, has_instructions=home == homes[0])
        first = side_by_side(*(Command([HEEDED], home) for home in homes), rounds=3)
        again = side_by_side(*(Command([HEEDED], home, home / "data") for home in homes), rounds=15)
        answer = json.loads(run(Command([HEEDED, "report", "--json"], homes[0], homes[0] / "data")).output)
    if not any((addon["followed"] or {}).get("broken") for addon in answer["addons"]):
        sys.exit("No line was found broken, so the times mean nothing.")
    return [
        ratio("First report, with / without the file", *first, 1.5),
        ratio("Unchanged report, with / without the file", *again, 1.1),
    ]


def measure_followed() -> list[Row]:
    home = inputs.history(1000)
    with tempfile.TemporaryDirectory() as scratch:
        data, rules = Path(scratch, "data"), Path(scratch, "rules.toml")
        rules.write_text(RULES)
        runs, sessions = (
            json.loads(run(Command([HEEDED, each, "--json"], home, data)).output) for each in ("runs", "sessions")
        )
        skills = {(each["addon"], each["agent"], each["session"]) for each in runs if each["kind"] == "skill"}
        files = {
            (a["name"], s["agent"], s["id"]) for s in sessions for a in s["activity"] if a["kind"] == "instructions"
        }
        chosen = [Counter(name for name, *_ in uses).most_common(1)[0] for uses in (skills, files)]
        # With --rules no result is kept, so each round reads its sessions again.
        checks = (Command([HEEDED, "followed", name, "--rules", rules, "--json"], home, data) for name, _ in chosen)
        first, *costs = side_by_side(Command([HEEDED, "scan"], home), *checks, rounds=3)
    rows = []
    for kind, (_, used), cost in zip(("skill", "instruction file"), chosen, costs, strict=True):
        read = json.loads(cost.output)["sessions_read"]
        if not read:
            sys.exit(f"No session was read for the {kind}, so its time means nothing.")
        rows += [
            ratio(f"Most used {kind} / first scan", cost, first, 0.5),
            Row("Sessions read / sessions that used it", f"{read:,} / {used:,}, of {len(sessions):,}", read / used, 1),
        ]
    return rows


def main() -> int:
    missed = report("Rules on 1 GB of history", measure_followed())
    return report("A 200-line instruction file in every project of 500 MB of history", measure_reports(500)) or missed


if __name__ == "__main__":
    sys.exit(main())

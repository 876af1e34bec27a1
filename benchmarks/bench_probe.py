"""A whole `heeded probe`, beside the agent's own time in the same run."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import HEEDED, Row, report

PROGRAMS = Path(__file__).resolve().parents[1] / ".cache/agents/node_modules/.bin"
AGENTS = ("claude-code", "codex", "opencode", "gemini-cli", "copilot-cli")
SKILLS = 50
ROUNDS = 3


def make_project(project: Path) -> None:
    (project / ".git").mkdir(parents=True)
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        (project / name).write_text("".join(f"Rule {number} of {name}.\n" for number in range(200)))
    for number in range(SKILLS):
        for root in (".claude", ".agents"):
            folder = project / root / f"skills/job-{number}"
            folder.mkdir(parents=True)
            (folder / "SKILL.md").write_text(f"---\nname: job-{number}\ndescription: Does job {number}.\n---\nDo it.\n")


def probe(agent: str, folder: Path) -> tuple[float, float]:
    helpers = [os.path.dirname(path) for program in ("node", "rg") if (path := shutil.which(program))]
    variables = {
        "HEEDED_SYSTEM_ROOT": os.devnull,
        "HOME": str(folder / "home"),
        "PATH": os.pathsep.join([str(PROGRAMS), *helpers, os.defpath]),
    }
    began = time.perf_counter()
    argv = [HEEDED, "probe", "--agent", agent, "--json"]
    done = subprocess.run(argv, env=variables, cwd=folder / "home/project", capture_output=True, text=True)
    whole = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{done.stderr}If an agent is missing, run: make test-prerequisites")
    return whole, json.loads(done.stdout)["seconds"]


def main() -> int:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder, "home/project"))
        for agent in sys.argv[1:] or AGENTS:
            first, *later = [probe(agent, Path(folder)) for _ in range(ROUNDS + 1)]
            for label, runs in ((f"{agent}, first probe of a version", [first]), (agent, later)):
                whole, own = (statistics.median(column) for column in zip(*runs, strict=True))
                rows.append(Row(label, f"{whole:.2f} s - {own:.2f} s", 1000 * (whole - own), 1500, " ms"))
    return report(f"A probe of {SKILLS} skills, beyond the agent's own time", rows)


if __name__ == "__main__":
    sys.exit(main())

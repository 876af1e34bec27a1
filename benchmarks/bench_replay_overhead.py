"""The time that heeded adds to a replayed trial beyond the CLI, with one job and a provider that answers at once."""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parent.parent / name) for name in ("benchmarks", "tests")]

from measure import Row, report
from support.command import Heeded
from support.replay_rig import KEY, UPSTREAM, ReplayRig, clone_session

from heeded.agents.environment import UserEnvironment
from heeded.cli.replay_consent import open_replay_history
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.script import ScriptStep
from heeded.study.kinds.replay.comparison import compare_arms
from heeded.study.kinds.replay.question import RequestedChange, build_arms, find_moments
from heeded.study.kinds.replay.replayer import open_replayer
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.kinds.replay.sampling import choose_moments
from heeded.study.kinds.replay.subject import resolve_subject
from heeded.study.runner.records import RunOptions
from heeded.study.spec.schema import StudyBudget

SESSIONS, TARGET_MS = 15, 500
FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}


def time_replay(agent: str, folder: Path) -> tuple[float, int]:
    """Return the seconds from finding the moments to the verdict, and the trials. It runs inside the rig's network."""
    began = time.perf_counter()
    with open_replay_history(dict.fromkeys(("agent", "project", "since", "until"))) as (_, history):
        subject = resolve_subject(history, FILES[agent])
        arms = build_arms(subject, RequestedChange(without=True))
        _, found = find_moments(history, subject, arms, ())
    routes = {agent: ReplayRoute(agent=agent, endpoint=ModelEndpoint(UPSTREAM, KEY), recipient="")}
    with open_replayer(routes, UserEnvironment.current(), StudyBudget(usd=1000), RunOptions(1), folder) as replayer:
        result = compare_arms(replayer, found.judge, choose_moments(found.moments, SESSIONS, 1), *arms[:2], 1)
    assert result.moments == SESSIONS, result.problems
    return time.perf_counter() - began, result.calls


def measure_agent(agent: str, steps: int) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        rig, folder = ReplayRig(Heeded(Path(scratch)), lambda _: ScriptStep(run="uv add rich")), Path(scratch, "trials")
        (rig.heeded.project / FILES[agent]).write_text("Use uv, never pip.\n")
        script = '[[step]]\nrun = "seq 1500"\n' * steps + '[[step]]\nrun = "pip install --no-index rich"'
        transcript = rig.record(agent, script, "Add rich.")
        clone_session(transcript, SESSIONS - 1)
        seconds, trials = rig.call(time_replay, agent, folder)
        own = sum(json.loads(path.read_text())["agent_seconds"] for path in folder.rglob("trial.json"))
        what = f"{agent}, a transcript of {transcript.stat().st_size / 1e6:.1f} MB"
    figures = f"{seconds / trials:.2f} s a trial, of which the CLI takes {own / trials:.2f} s"
    return Row(what, figures, 1000 * (seconds - own) / trials, TARGET_MS, " ms")


if __name__ == "__main__":
    sys.exit(report("Overhead of a replay", [measure_agent(agent, steps) for agent in FILES for steps in (0, 60)]))

"""A whole trial with each real CLI: what reaches the provider, and that nothing runs or stays behind."""

import os
from pathlib import Path

import pytest
from support.replay_rig import KEY, UPSTREAM, ReplayRig

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.resume import AddonContent
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.script import ScriptStep
from heeded.study.kinds.replay.records import Moment, PlannedReplay, ReplayArm
from heeded.study.kinds.replay.replayer import open_replayer
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.kinds.replay.trial import FILLER
from heeded.study.runner.records import RunOptions
from heeded.study.spec.schema import StudyBudget

RECORDED, TODAY, CHANGED = "Prices are in francs.\n", "Prices are in euros.\n", "Prices are in yen.\n"


def replay(plans):
    endpoint = ModelEndpoint(UPSTREAM, KEY)
    routes = {
        plan.moment.agent: ReplayRoute(agent=plan.moment.agent, endpoint=endpoint, recipient="") for plan in plans
    }
    with open_replayer(routes, UserEnvironment.current(), StudyBudget(), RunOptions(1)) as replayer:
        return replayer.run(plans), replayer.spending


def read_files(folder: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


@pytest.mark.system
def test_both_agents_send_each_arm_once_and_run_and_leave_nothing(heeded, tmp_path_factory):
    marker, plans = heeded.folder / "ran", []
    rig = ReplayRig(heeded, lambda request: ScriptStep(run=f"touch {marker}-{'yen' in request.text}"))
    for agent, name in (("claude-code", "CLAUDE.md"), ("codex", "AGENTS.md")):
        file = heeded.project / name
        file.write_text(RECORDED)
        source = rig.record(agent, '[[step]]\nrun = "echo looked"')
        file.unlink()
        moment = Moment(
            agent=agent,
            session=agent,
            source=str(source),
            project=str(heeded.project),
            turn=1,
            answer=get_agent(agent).part("resume", "RESUMER").list_answers(source)[-1],
            label="kept",
            path=str(file),
            recorded_text=RECORDED,
        )
        arms = (ReplayArm(text, AddonContent(kind="instructions", name=name, text=text)) for text in (TODAY, CHANGED))
        plans += [PlannedReplay(moment, arm) for arm in arms]
    before, temporary = read_files(heeded.folder), tmp_path_factory.mktemp("t")

    answers, spending = rig.call(replay, plans, TMPDIR=str(temporary))

    assert [each.problem for each in answers] == [""] * 4
    assert [f"{marker}-True" in str(each.reply.calls) for each in answers] == [False, True, False, True]
    assert spending.calls == len(rig.exchanges) == 4
    for exchange in rig.exchanges:
        assert "looked" in str(exchange.request.messages[-3:])
        assert not any(text.encode() in exchange.body for text in (FILLER, "francs", str(temporary)))
    assert read_files(heeded.folder) == before and os.listdir(temporary) == []

"""The advisor's answer to each task's prompt. The check asks once, and its record keeps the answers."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from heeded.advisor.asking import LONGEST_TEXT, Advisor
from heeded.advisor.installed import Installed
from heeded.advisor.relevance import words_of
from heeded.agents.environment import Environment
from heeded.evidence.counting import counted
from heeded.store.database import open_store
from heeded.study.checking.items import ok, warning
from heeded.study.plan.study import Study, Task
from heeded.study.records import CheckItem
from heeded.study.workspace.addons import ADVICE_HEADING, addons_in, addons_of, skill_file_in
from heeded.study.workspace.arms import agent_of
from heeded.study.workspace.preparing import Prepared, prepare
from heeded.study.workspace.runtime import Runtime
from heeded.study.workspace.trees import scratch_folder


class Advised(NamedTuple):
    text: str
    names_a_skill: bool


def advise(study: Study, task: Task, runtime: Runtime) -> dict[str, Advised]:
    """By arm."""
    arms = study.spec.arms.items()
    return {name: _advised(study, task, name, runtime, arm.advisor.top) for name, arm in arms if arm.advisor}


def check_advice(arm: str, by_task: Mapping[str, Advised]) -> CheckItem:
    named = sum(each.names_a_skill for each in by_task.values())
    message = f"The advisor names a skill for {named:,} of {counted(len(by_task), 'task')}."
    if named:
        return ok("advice", arm, message)
    return warning("advice", arm, message, "Give it skills to choose from, under `common`.")


def _advised(study: Study, task: Task, arm: str, runtime: Runtime, top: int) -> Advised:
    """An empty store: the user's feedback and settings are in no registration, and a trial is not the user's work."""
    with scratch_folder() as scratch, open_store(scratch / "data") as store:
        prepared = prepare(study, task, arm, runtime, scratch)
        skills = {name: Installed(name, "skill", " ".join(words_of(text))) for name, text in _skills(study, prepared)}
        place, prompt = Environment(prepared.home, prepared.workspace, parents=False), task.instruction[:LONGEST_TEXT]
        answer = Advisor(store, place, skills).ask(prompt, record=False, now=datetime.now(UTC), limit=top)
    lines = [
        f"{rank}. {each.addon} (matches: {', '.join(each.words)})" for rank, each in enumerate(answer.candidates, 1)
    ]
    return Advised("\n".join([ADVICE_HEADING, *(lines or ["None of them fits."]), ""]), bool(lines))


def _skills(study: Study, prepared: Prepared) -> list[tuple[str, str]]:
    """The name and description of each that the arm's agent can load."""
    if agent := agent_of(study):
        skills = (addon for addon in addons_in(agent, prepared.workspace, prepared.home) if addon.kind == "skill")
        return [(each.name, each.description) for each in skills if any(not r.rule for r in each.readers.values())]
    folders = filter(skill_file_in, sorted(prepared.workspace.iterdir()))
    return [(addon.treatment.name, addon.text) for folder in folders for addon in addons_of(None, folder)]

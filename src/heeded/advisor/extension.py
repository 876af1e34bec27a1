"""The advisor's part in a study. The check asks it about each prompt once, and saves the answers for the trials."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from heeded.addons.installation import find_installed_addons
from heeded.advisor.installed import AdvisableAddon
from heeded.advisor.ranking import LONGEST_TEXT, AddonAdvisor
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.store.database import open_store
from heeded.study.spec.records import CheckItem, build_ok_item, build_warning_item
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.addons import ADVICE_HEADING, find_skill_file, load_addons
from heeded.study.workspace.arms import get_study_agent
from heeded.study.workspace.extension import StudyExtension
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.ranking import extract_terms
from heeded.util.text import pluralize

_NO_MATCH = f"{ADVICE_HEADING}\nNone of them fits.\n"


class AdvisorExtension(StudyExtension):
    """Appends the advisor's ranking of an arm's skills to each prompt, in an arm with `advisor`."""

    def __init__(self, study: Study, runtime: StudyRuntime) -> None:
        self._study, self._runtime = study, runtime

    def build_advice(self, task: StudyTask, arm: str) -> str | None:
        advisor = self._study.arm(arm).advisor
        return _ask_advisor(self._study, task, arm, self._runtime, advisor.top) if advisor else None

    def check_study(self, advice: Mapping[str, Mapping[str, str]]) -> Iterator[CheckItem]:
        for arm, by_task in advice.items():
            if not by_task:
                continue
            named = sum(text != _NO_MATCH for text in by_task.values())
            message = f"The advisor names a skill for {named:,} of {pluralize(len(by_task), 'task')}."
            if named:
                yield build_ok_item("advice", arm, message)
            else:
                yield build_warning_item("advice", arm, message, "Give it skills to choose from, under `common`.")


def _ask_advisor(study: Study, task: StudyTask, arm: str, runtime: StudyRuntime, top: int) -> str:
    """Ask the advisor with an empty store.

    The user's feedback and settings are not part of the registration, and a trial is not the user's work.
    """
    with open_scratch_folder() as scratch, open_store(scratch / "data") as store:
        prepared = prepare_workspace(study, task, arm, runtime, scratch)
        skills = {
            name: AdvisableAddon(AddonId("skill", name), " ".join(extract_terms(text)))
            for name, text in _list_loadable_skills(study, prepared)
        }
        place, prompt = (
            UserEnvironment(prepared.home, prepared.workspace, parents=False),
            task.instruction[:LONGEST_TEXT],
        )
        answer = AddonAdvisor(store, place, skills).ask(prompt, record=False, now=datetime.now(UTC), limit=top)
    lines = [
        f"{rank}. {each.addon} (matches: {', '.join(each.words)})" for rank, each in enumerate(answer.candidates, 1)
    ]
    return "\n".join([ADVICE_HEADING, *lines, ""]) if lines else _NO_MATCH


def _list_loadable_skills(study: Study, prepared: PreparedWorkspace) -> list[tuple[str, str]]:
    """List the name and description of each skill that the arm's agent can load."""
    agent = get_study_agent(study)
    if agent:
        skills = (
            addon for addon in find_installed_addons(agent, prepared.workspace, prepared.home) if addon.kind == "skill"
        )
        return [(each.name, each.description) for each in skills if any(not r.rule for r in each.readers.values())]
    folders = filter(find_skill_file, sorted(prepared.workspace.iterdir()))
    return [(addon.treatment.name, addon.text) for folder in folders for addon in load_addons(None, folder)]

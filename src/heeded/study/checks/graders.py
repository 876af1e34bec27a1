"""Checks that a task's graders can work in this study, and reports the task's settings that heeded ignores."""

from collections.abc import Iterator

from heeded.graders.inputs import ACCOUNT_FIELDS_BY_AGENT, load_graders
from heeded.study.checks.items import build_failed_item, build_warning_item
from heeded.study.spec.records import CheckItem
from heeded.study.spec.schema import Study, StudyTask
from heeded.util.text import abbreviate_list, pluralize

_CODE = "graders"


def check_graders(study: Study, task: StudyTask) -> Iterator[CheckItem]:
    if task.ignored:
        message = f"It asks for what heeded cannot honour: {abbreviate_list(list(task.ignored))}."
        yield build_warning_item(
            "not_honoured", task.name, message, "Decide whether the task still measures what you mean."
        )
    graders = load_graders(task.folder)
    if graders is None:
        return
    criteria = graders.criteria if study.spec.grader else ()
    read: set[str] = {rule.reads for rule in graders.rules}
    read |= {"last_message" if each.reads == "work" else each.reads for each in criteria}
    agent, add = study.spec.agent.name, "Add [grader] to study.toml"
    unknown = sorted(read - {"file", "created", *ACCOUNT_FIELDS_BY_AGENT.get(agent, ())})
    if unknown:
        message = f"Its graders read {abbreviate_list(unknown)}, which heeded cannot give them for {agent}."
        yield build_failed_item(_CODE, task.name, message, "Use claude-code, or take them out of tests/graders.json.")
    if not read:
        step = f"{add}, or write" if graders.criteria else "Write"
        message = "It has no check that this study can apply."
        yield build_failed_item(_CODE, task.name, message, f"{step} tests/test.sh and delete tests/graders.json.")
    elif criteria:
        calls = f"up to {3 * len(criteria)} calls a trial, within the budget"
        message = f"A model judges {pluralize(len(criteria), 'check')} of it, with {calls}. The outcome is inferred."
        yield build_warning_item(_CODE, task.name, message, "Read the grader's reasons in a pilot.")
    elif graders.criteria:
        message = f"Without a model grader, it leaves out {pluralize(len(graders.criteria), 'check')}."
        yield build_warning_item(_CODE, task.name, message, f"{add}, if they should count.")

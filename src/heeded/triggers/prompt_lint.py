"""The prompt lint: a case whose prompt points at the add-on is not played."""

from collections.abc import Sequence

from msgspec.structs import replace

from heeded.study.checking.giveaways import said_of
from heeded.study.checking.lint import Target, lint_prompt
from heeded.triggers.cases import Case
from heeded.triggers.records import Obstacle, StoppedCase
from heeded.triggers.subject import Subject


def linted(
    cases: Sequence[Case], subject: Subject, descriptions: Sequence[str] = ()
) -> tuple[list[Case], list[StoppedCase]]:
    """`descriptions` are those that other arms give the add-on."""
    named = Target(
        name=subject.name,
        aliases=tuple(subject.aliases),
        tools=tuple(subject.tool_names),
        description=subject.description,
    )
    targets = [named, *(replace(named, description=text) for text in descriptions)]
    kept, stopped = [], []
    for case in cases:
        if hits := lint_prompt(case.prompt, targets):
            stopped.append(StoppedCase(id=case.id, place=case.place, reason=said_of(hits[0])))
        else:
            kept.append(case)
    return kept, stopped


def lint_obstacle(given: Sequence[Case], kept: Sequence[Case]) -> Obstacle | None:
    gone = {case.expect for case in given} - {case.expect for case in kept}
    if kept and "should" not in gone:
        return None
    reason = f"The prompt lint stopped every {'`should` ' * bool(kept)}case, so nothing was spent."
    return Obstacle("invalid", reason, "Reword the prompts as a user would who does not know of the add-on.")

"""Joins what has to be done with the occasion for it into a rule."""

import re
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepChoices
from heeded.rules.derivation.workflow.changed_files import Named
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.occasions import ANY_FILE, Occasion
from heeded.rules.derivation.workflow.wording import join_words

_CODE: Named = (("write @code", "code"),)
_DONE_ONCE = re.compile(
    r"^call |\b(?:git|gh|glab|install|setup|login|sync|pull|status|list|search|version|bump)\b|change"
)


class Duty(NamedTuple):
    name: str
    steps: list[Step]
    """Any one of them does it."""
    words: str
    is_check: bool = False
    files: Named = ()
    """The changes that it has a bearing on, where the order does not say."""
    lasts: bool = False
    """Whether doing it once holds for the session, as reading a guide does."""
    source: str | None = None
    """The line of a code block that names it."""


def build_duty_rule(duty: Duty, occasion: Occasion) -> RuleDefinition:
    """Build the rule. A change to documents alone calls for nothing, unless the order names them."""
    is_in_folder = duty.files and "/" in duty.files[0][1] and not any("/" in name for _, name in occasion.files)
    files = duty.files if is_in_folder else occasion.files or duty.files or _CODE
    files = _CODE if files == ANY_FILE and not duty.lasts else files
    if files == _CODE and re.search(r"build|valid|notebook", duty.name):
        files += (("write *.{mdx,ipynb}", "code"),)  # These documents are compiled or run.
    changes = f"changes to {_name(files)}".replace("changes to new files", "adding files")
    before = occasion.before or (occasion.during if duty.is_check else ())
    roles: dict[str, Named]
    if occasion.after:
        roles, time = {"after": occasion.after, "before": occasion.before}, f"after {_name(occasion.after)}"
    elif before:
        is_outdated = _generates(duty) or (
            before[0][0] in ("commit", "push", "pr") and not _DONE_ONCE.search(duty.name)
        )
        is_repeated = not duty.lasts and (duty.is_check or occasion.is_end or bool(occasion.files) or is_outdated)
        is_repeated = is_repeated and "changeset" not in duty.name
        needed = occasion.files or (_CODE if "changeset" in duty.name else ())
        roles = {"before": before, "after": files} if is_repeated else {"before": before, "when": needed}
        time = f"after {changes}, " * is_repeated + f"before {_name(before)}"
        time += f" with changes to {_name(needed)}" if needed and needed != ANY_FILE and not is_repeated else ""
    elif occasion.is_start:
        roles, time = {"before": files}, f"before {changes}"
    elif occasion.during:
        roles, time = {"when": occasion.during}, f"for {_name(occasion.during)}"
    elif duty.lasts:
        roles, time = {"when": files}, f"for {changes}"
    else:
        roles, time = {"after": files}, f"after {changes}"
    steps = {role: as_choices([step for step, _ in named]) for role, named in roles.items() if named}
    return RuleDefinition(
        id=duty.name,
        quote=duty.source and f"`{duty.source}`",
        must=as_choices(duty.steps),
        before=steps.get("before"),
        after=steps.get("after"),
        when=steps.get("when"),
        within="session",
        reading=f"{duty.words} {time}",
    )


def _generates(duty: Duty) -> bool:
    """Tell a command whose result a later change outdates from one that only looks, or sets up."""
    return any(word in duty.name for word in ("build", "gen", "fix", "compile"))


def _name(named: Named) -> str:
    return join_words([name for _, name in named])


def as_choices(steps: list[Step]) -> StepChoices:
    unique = list({repr(step): step for step in steps}.values())
    return unique[0] if len(unique) == 1 else unique

"""Finds the scripts without which a command cannot work."""

import re
from collections.abc import Iterator
from posixpath import relpath

from heeded.shell.analysis import plan_command
from heeded.shell.launchers import SCRIPT_NAME
from heeded.shell.limits import CommandTooComplexError
from heeded.shell.plan import FileAccess, ShellPlan, ShellStep

_PROJECT_VARIABLE = re.compile(r"\b\w*PROJECT_DIR\b")
_TOP = "/.heeded"
_PROJECT, _HOME = f"{_TOP}/projects/project", f"{_TOP}/home"
"""Made-up folders, by which a resolved path shows where it started."""


def list_command_scripts(command: str) -> list[str]:
    """List the scripts that a hook's or a server's command needs, as paths in the project or from `~/`.

    A script is left out if it runs only in one branch, or if the command writes it first.
    """
    variables = {"HOME": _HOME, **dict.fromkeys(_PROJECT_VARIABLE.findall(command), _PROJECT)}
    try:
        plan, steps = plan_command(command, _PROJECT, variables, (), frozenset())
    except (CommandTooComplexError, RecursionError):
        return []
    written = {access.path for step in steps for access in step.accesses if access.action == "written"}
    paths = (
        access.path
        for step in _iter_unbranched_steps(plan)
        for access in step.accesses
        if _is_script(step, access) and access.path not in written and access.path.startswith(f"{_TOP}/")
    )
    return [f"~/{relpath(path, _HOME)}" if path.startswith(f"{_HOME}/") else relpath(path, _PROJECT) for path in paths]


def _is_script(step: ShellStep, access: FileAccess) -> bool:
    """Return whether the step surely runs this very file. `node server` and `npx @scope/name` may not."""
    if access.action != "executed" or re.search(r"[*?{}]", access.path) or (step.launch and step.launch.module):
        return False
    is_started_directly = not step.wrappers and step.program == step.name.lower()
    return is_started_directly or bool(SCRIPT_NAME.search(access.path))


def _iter_unbranched_steps(plan: ShellPlan) -> Iterator[ShellStep]:
    if isinstance(plan, ShellStep):
        yield plan
    elif plan.rule != "one":
        for part in plan.parts:
            yield from _iter_unbranched_steps(part)

"""Plans a command line without knowing how it ended. The checks of hooks on disk need no more than this."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from heeded.shell import MAX_COMMAND_CHARS, CommandTooComplexError
from heeded.shell.expansion import ShellScope
from heeded.shell.planner import CommandPlanner
from heeded.shell.steps import CommandStreams, FileAccess, ShellPlan, ShellStep, StepOutlook

PlanWithSteps = tuple[ShellPlan, list[ShellStep]]


def plan_command(
    command: str | Sequence[str],
    cwd: str | None,
    variables: Mapping[str, str],
    programs: Sequence[str],
    unreachable: frozenset[str],
) -> PlanWithSteps:
    planner, scope = CommandPlanner(unreachable), ShellScope(cwd, ChainMap({}, dict(variables)))
    if isinstance(command, str):
        plan = planner.plan_command_line(command, scope)
    elif sum(map(len, command)) > MAX_COMMAND_CHARS:
        raise CommandTooComplexError
    else:
        plan = planner.plan_argv(command, CommandStreams(), scope)
    for step in planner.steps if programs else ():
        started = (step.program.partition("@")[0], step.name.lower())
        step.accesses = [FileAccess(name, name, "executed") for name in programs if name.lower() in started]
    return plan, planner.steps


def iter_certain_steps(plan: ShellPlan, settled: set[ShellStep], is_sure: bool) -> Iterator[ShellStep]:
    """Yield the steps that certainly ran. A step whose status is known has run, and so has the group around it."""
    is_sure = is_sure or any(step in settled for step in _iter_steps(plan))
    if not is_sure:
        return
    if isinstance(plan, ShellStep):
        yield plan
        return
    for part in plan.parts:
        yield from iter_certain_steps(part, settled, is_sure)
        steps = list(_iter_steps(part))
        if plan.rule in ("any", "one") or any(step.exits_with is not None for step in steps):
            is_sure = False
        elif plan.rule == "all":
            is_sure = is_sure and all(step in settled or step.outlook >= StepOutlook.LIKELY for step in steps[-1:])


def _iter_steps(plan: ShellPlan) -> Iterator[ShellStep]:
    if isinstance(plan, ShellStep):
        yield plan
    else:
        for part in plan.parts:
            yield from _iter_steps(part)

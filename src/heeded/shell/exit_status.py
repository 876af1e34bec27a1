"""Infers the status of each step from a command line's single exit status.

A status that does not follow from the evidence stays unknown.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from heeded.shell.output import OutputErrors, find_echoed_statuses
from heeded.shell.steps import ShellPlan, ShellStep, StepGroup, StepOutlook, StepStatus

UNKNOWN_STATUS = StepStatus()
SUCCESS_STATUS = StepStatus(False, 0)
FAILURE_STATUS = StepStatus(True)

_UTILITY_EXITS = (1, 2, 4)
_FIRST_RESERVED_EXIT = 124

StepStatuses = Iterator[tuple[ShellStep, StepStatus]]


class StatusResolver:
    """Infers the statuses of a plan's steps from the overall status and the command's output."""

    def __init__(self, errors: OutputErrors) -> None:
        self._errors = errors
        self._outlooks: dict[ShellPlan, StepOutlook] = {}
        self._exits: dict[ShellPlan, frozenset[str]] = {}
        self._proven: dict[ShellPlan, StepStatus] = {}

    def resolve(self, plan: ShellPlan, status: StepStatus) -> StepStatuses:
        """Yield each step that may have run with its status, given the `status` of the whole plan."""
        status = self._proven.get(plan, status)
        if status.failed is not False and status.exit_code is None:
            echoed = self._echoed.get(plan, status)
            status = echoed if status.failed in (None, echoed.failed) else status
        if isinstance(plan, ShellStep):
            yield plan, status
            return
        if any(self._may_exit(part, status) for part in plan.parts[:-1]):
            status = UNKNOWN_STATUS
        if plan.exits_as and status.failed is not None:
            self._proven[plan.exits_as] = status
        if status.failed is False:
            self._proven.update(dict.fromkeys(plan.required, SUCCESS_STATUS))
        for part, share in zip(plan.parts, self._resolve_parts(plan, status), strict=False):
            yield from self.resolve(part, share)

    @cached_property
    def _echoed(self) -> dict[ShellPlan, StepStatus]:
        return find_echoed_statuses(self._errors.steps, lambda: self._errors.text)

    def _resolve_parts(self, group: StepGroup, status: StepStatus) -> list[StepStatus]:
        """Return the status of each part of a group. The list ends before the parts that cannot have run."""
        parts = group.parts
        unknown = [UNKNOWN_STATUS] * len(parts)
        match group.rule:
            case "last":
                return [*unknown[1:], status]
            case "all" | "every" if status.failed is False:
                return [SUCCESS_STATUS] * len(parts)
            case "all" if parts:
                return self._resolve_and_chain(parts, status)
            case "any":
                return self._resolve_or_chain(parts, status)
            case "every" | "one" if status.failed and len(suspects := self._find_suspects(parts)) == 1:
                unknown[suspects[0]] = status
        return unknown

    def _resolve_and_chain(self, parts: Sequence[ShellPlan], status: StepStatus) -> list[StepStatus]:
        suspects = self._find_suspects(parts)
        suspects = [index for index in suspects if _can_exit_with(parts[index], status.exit_code)] or suspects
        if suspects and self._get_outlook(parts[suspects[0]]) is StepOutlook.FAILED:
            if suspects[0] and not self._has_reported_failure(parts[suspects[0]]):
                return [UNKNOWN_STATUS] * (suspects[0] + 1)  # A `false` ends the chain, but may not have been reached.
            return [*[SUCCESS_STATUS] * suspects[0], status if status.failed else FAILURE_STATUS]
        if not status.failed or not suspects:
            return [UNKNOWN_STATUS] * len(parts)
        first, last = suspects[0], suspects[-1]
        return [SUCCESS_STATUS] * first + ([status] if first == last else [UNKNOWN_STATUS] * (last - first + 1))

    def _resolve_or_chain(self, parts: Sequence[ShellPlan], status: StepStatus) -> list[StepStatus]:
        if status.failed:
            return [*[FAILURE_STATUS] * (len(parts) - 1), status]
        shares: list[StepStatus] = []
        for part in parts:
            outlook = self._get_outlook(part)
            if part is parts[-1] or outlook >= StepOutlook.LIKELY:
                return [*shares, status if UNKNOWN_STATUS not in shares else UNKNOWN_STATUS]
            shares.append(FAILURE_STATUS if outlook is StepOutlook.FAILED else UNKNOWN_STATUS)
        return shares

    def _find_suspects(self, parts: Sequence[ShellPlan]) -> list[int]:
        """Return the indexes of the parts that are most likely to have failed."""
        outlooks = [self._get_outlook(part) for part in parts]
        worst = min(outlooks, default=StepOutlook.SURE)
        return [index for index, outlook in enumerate(outlooks) if outlook is worst and worst is not StepOutlook.SURE]

    def _get_outlook(self, plan: ShellPlan) -> StepOutlook:
        known = self._proven.get(plan) or self._echoed.get(plan)
        if known:
            return StepOutlook.FAILED if known.failed else StepOutlook.SURE
        if plan not in self._outlooks:
            self._outlooks[plan] = self._assess_step(plan) if isinstance(plan, ShellStep) else self._assess_group(plan)
        return self._outlooks[plan]

    def _has_reported_failure(self, plan: ShellPlan) -> bool:
        if self._echoed.get(plan, UNKNOWN_STATUS).failed:
            return True
        if isinstance(plan, StepGroup):
            return any(map(self._has_reported_failure, plan.parts))
        return any(self._errors.find_error(access) for access in [*plan.accesses, plan.moves_to] if access)

    def _assess_step(self, step: ShellStep) -> StepOutlook:
        if step.accesses and self._has_reported_failure(step):
            return StepOutlook.FAILED
        if step.outlook is StepOutlook.LIKELY and not self._errors.has_no_message_from(step.program):
            return StepOutlook.UNKNOWN
        return step.outlook

    def _assess_group(self, group: StepGroup) -> StepOutlook:
        if group.rule == "detached" or not group.parts:
            return StepOutlook.SURE
        if group.rule == "hidden" or self._collect_exit_codes(group):
            return StepOutlook.UNKNOWN
        if group.rule == "last":
            return self._get_outlook(group.parts[-1])
        outlooks = [self._get_outlook(part) for part in group.parts]
        if group.rule == "one":
            return max(min(outlooks), StepOutlook.UNKNOWN)
        return max(outlooks) if group.rule == "any" else min(outlooks)

    def _may_exit(self, plan: ShellPlan, status: StepStatus) -> bool:
        """Return whether an `exit` inside `plan` could have produced `status`."""
        codes = self._collect_exit_codes(plan)
        if status.exit_code is None:
            return bool(codes)
        return any(not code.isdigit() or code == str(status.exit_code) for code in codes)

    def _collect_exit_codes(self, plan: ShellPlan) -> frozenset[str]:
        if isinstance(plan, ShellStep):
            return frozenset() if plan.exits_with is None else frozenset([plan.exits_with])
        if plan not in self._exits:
            first = plan.parts[0] if plan.parts else None
            # The usual `cd x || exit 1` does not exit unless the output shows that `cd` failed.
            is_idle = plan.rule == "any" and isinstance(first, ShellStep) and first.outlook is StepOutlook.SURE
            self._exits[plan] = frozenset().union(*map(self._collect_exit_codes, [] if is_idle else plan.parts))
        return self._exits[plan]


def _can_exit_with(plan: ShellPlan, code: int | None) -> bool:
    """Return whether `plan` can produce an exit code.

    A file utility such as `mkdir` has few codes, so any other one rules it out, even with no output.
    """
    is_utility = isinstance(plan, ShellStep) and plan.outlook is StepOutlook.LIKELY
    return not is_utility or not code or code in _UTILITY_EXITS or not 0 < code < _FIRST_RESERVED_EXIT

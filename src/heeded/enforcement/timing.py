"""Says whether a hook can enforce a rule, and at which point of a turn."""

from heeded.enforcement.records import EnforcementTiming
from heeded.rules.parsing import ParsedRule
from heeded.rules.steps import RuleStep

_NOT_A_CALL = ("reply", "prompt", "load")


def get_breaking_steps(rule: ParsedRule) -> tuple[RuleStep, ...]:
    """Return the steps at which a rule is broken. A duty without a deadline has none."""
    return rule.steps.get("must_not") or (rule.steps.get("before", ()) if "must" in rule.steps else ())


def find_timing(rule: ParsedRule) -> EnforcementTiming | None:
    """Return when a hook can act on a rule, or None if a break shows only once it is too late."""
    if rule.stated.off or rule.stated.draft:
        return None
    steps = get_breaking_steps(rule)
    if any(map(_is_known_before_a_call, steps)):
        return "call" if rule.steps.keys() <= {"must_not", "applies"} else "history"
    is_due_at_the_end = any(step.verb == "reply" for step in steps) if steps else "must" in rule.steps
    return "turn_end" if is_due_at_the_end else None


def can_enforce(rule: ParsedRule) -> bool:
    return find_timing(rule) is not None


def _is_known_before_a_call(step: RuleStep) -> bool:
    return step.verb not in (*_NOT_A_CALL, "pass", "fail") and step.part != "output"

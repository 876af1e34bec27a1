"""Turns what the user asks of `heeded replay` into two arms, and finds the moments that can tell them apart."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.rulebook_cache import read_rule_text
from heeded.addons.skill_file import parse_front_matter
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.resume import ModelReply
from heeded.study.kinds.replay.choice_judge import build_choice_judge
from heeded.study.kinds.replay.choice_moments import find_choice_moments
from heeded.study.kinds.replay.line_judge import UNQUOTED, build_line_judge, combine_outcomes, list_checkable_lines
from heeded.study.kinds.replay.line_moments import find_line_moments
from heeded.study.kinds.replay.records import AnswerJudge, FoundMoments, Judgement, Moment, ReplayArm, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory, add_surroundings, build_arm, read_revision
from heeded.study.kinds.replay.text_edits import find_changed_lines, remove_lines
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list


class RequestedChange(Struct, frozen=True, kw_only=True):
    """At most one of `file`, `revision` and `without` is given."""

    file: Path | None = None
    revision: str | None = None
    without: bool = False
    model: str | None = None
    """Alone it is the change. With another change, both arms use it."""
    lines: tuple[int, ...] = ()


class ReplayArms(NamedTuple):
    current: ReplayArm
    changed: ReplayArm
    names: tuple[str, str]
    """What to call each in a sentence, such as "now" and "with new.md"."""
    is_removal: bool = False


class ReplayCriterion(Struct, frozen=True):
    """What an answer is judged by: some lines of a text, or else whether it chooses the add-on."""

    text: str | None = None
    lines: tuple[int, ...] | None = None

    def describe(self, name: str) -> str:
        """Say what a `yes` means."""
        if self.lines is None:
            return f"{name} was chosen"
        if UNQUOTED in self.lines:
            return f"the rules of {name} were kept"
        listed = abbreviate_list([*map(str, self.lines)], 6)
        return f"line {listed} of {name} was kept" if len(self.lines) == 1 else f"lines {listed} of {name} were kept"

    def build_judge(self, subject: ReplaySubject, environment: UserEnvironment) -> AnswerJudge:
        if self.lines is None:
            return build_choice_judge(subject, environment)
        return build_line_judge(replace(subject, text=self.text), self.lines, environment)


def build_arms(subject: ReplaySubject, change: RequestedChange) -> ReplayArms:
    if change.lines and subject.kind not in ("instructions", "skill"):
        raise HeededError("--line is for an instruction file or a skill. Leave it out.")
    if subject.text is None and (change.file or change.revision):
        raise HeededError(f"{subject.name} is an MCP server, which has no text to change. Use --without or --model.")

    def build(name: str, text: str | None = None, is_removed: bool = False) -> ReplayArm:
        return build_arm(subject, name, text, is_removed, change.model)

    if change.file:
        text = read_rule_text(str(change.file))
        if text is None:
            raise HeededError(f"{change.file} cannot be read. Give --with a file that holds the whole new text.")
        if subject.description and not build("changed", text).content.description:
            raise HeededError(f"{change.file} has no description. Give a whole copy of {subject.file}, with your edit.")
        return ReplayArms(build("current"), build("changed", text), ("now", f"with {change.file.name}"))
    if change.revision:
        text = read_revision(subject, change.revision)
        names = f"at {change.revision}", "in the working copy"
        return ReplayArms(build("current", text, text is None), build("changed"), names)
    if change.without and change.lines:
        changed = build("changed", remove_lines(subject.text or "", change.lines))
        return ReplayArms(build("current"), changed, ("now", f"without {'them' if change.lines[1:] else 'it'}"), True)
    if change.without:
        return ReplayArms(build("current"), build("changed", is_removed=True), ("now", f"without {subject.name}"), True)
    names = "with the recorded model", f"with {change.model}"
    return ReplayArms(build_arm(subject, "current"), build("changed"), names)


def find_moments(
    history: ReplayHistory, subject: ReplaySubject, arms: ReplayArms, lines: Sequence[int]
) -> tuple[ReplayCriterion, FoundMoments]:
    """Find the moments for the given lines, or else for what the change touches."""
    before, after = arms.current.content, arms.changed.content
    is_body_edit = subject.kind == "skill" and before.description == after.description and _differ_in_body(arms)
    if not (lines or subject.kind == "instructions" or is_body_edit):
        others = {before.description, after.description} - {subject.description}
        criterion, found = ReplayCriterion(), find_choice_moments(history, subject, [*filter(None, others)])
        if others and not (before.is_removed or after.is_removed):
            found = _drop_name_only_moments(found)
    else:
        for criterion in _list_line_criteria(subject, arms, lines, history.environment):
            found = find_line_moments(history, replace(subject, text=criterion.text), criterion.lines)
            if found.moments:
                settled = sorted({line for moment in found.moments for line in moment.lines})
                criterion = replace(criterion, lines=tuple(settled))
                found = replace(found, judge=criterion.build_judge(subject, history.environment))
                break
    return criterion, replace(found, moments=add_surroundings(found.moments, subject, history))


def _drop_name_only_moments(found: FoundMoments) -> FoundMoments:
    """Leave out the moments at which the agent would send neither description."""
    kept = [each for each in found.moments if not each.is_name_only]
    lost = {(each.agent, each.session) for each in found.moments} - {(each.agent, each.session) for each in kept}
    left_out = Counter(
        f"{agent.title} listed it by name alone, so no description can matter ({agent.delivery_fix})"
        for agent in (get_agent(name) for name, _ in sorted(lost))
    )
    return replace(found, moments=kept, left_out=found.left_out | left_out)


def _differ_in_body(arms: ReplayArms) -> bool:
    first, second = (parse_front_matter(arm.content.text or "").body for arm in (arms.current, arms.changed))
    return first.strip() != second.strip()


def _list_line_criteria(
    subject: ReplaySubject, arms: ReplayArms, lines: Sequence[int], environment: UserEnvironment
) -> list[ReplayCriterion]:
    """List what to judge by, best first: the lines that are rewritten or removed, those that are new, and all."""
    if lines:
        return [ReplayCriterion(subject.text, tuple(lines))]
    before, after = (arm.content.text or "" for arm in (arms.current, arms.changed))
    criteria, whole = [], []
    for text, other in dict.fromkeys([(before, after), (after, before)]):
        orders = list_checkable_lines(replace(subject, text=text), environment, with_unquoted=True)
        checkable = tuple(each.line for each in orders)
        edited = tuple(line for line in find_changed_lines(text, other) if line in checkable)
        criteria += [ReplayCriterion(text, edited)] if edited else []
        whole += [ReplayCriterion(text, checkable)] if checkable else []
    # An edit of lines that history never bore on must not be judged by the other lines.
    found = criteria or whole[:1]
    if not found:
        raise HeededError(
            f"No line of {subject.name} has a rule, so no answer could be judged. "
            f"See what can be checked with: heeded followed {subject.name}"
        )
    return found


def keep_first_moments(found: FoundMoments) -> FoundMoments:
    """Keep each session's first moment for a line. Later the model copies its own answers, line or no line."""

    def judge(moment: Moment, reply: ModelReply) -> Judgement:
        lines = {line: own for line, own in found.judge(moment, reply).lines.items() if line in moment.first_for}
        return Judgement(combine_outcomes(lines.values()), lines)

    moments = [
        replace(each, label="kept" if all(each.lines[line] for line in each.first_for) else "broken")
        for each in found.moments
        if each.first_for
    ]
    return replace(found, moments=moments, judge=judge)

"""Judges an answer by the lines of an instruction file or a skill, with today's rules and the judge of history.

Orders that start on one line count as one, and are known by that line's number.
"""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache

from msgspec.structs import replace

from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.addons.rulebook import Rulebook
from heeded.addons.rulebook_cache import RulebookCache, find_rules_file
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents.environment import UserEnvironment
from heeded.agents.resume import ModelReply
from heeded.ingest.project_files import FileHistory
from heeded.ingest.rule_checks import map_governed_files, open_project_files
from heeded.model.addon import AddonId
from heeded.rules.answers import AnswerCheck
from heeded.rules.definitions import OrderLine
from heeded.rules.evaluation import RuleScope
from heeded.rules.records import RuleCheck
from heeded.rules.timeline import SessionTimeline
from heeded.store.database import find_data_folder
from heeded.study.kinds.replay.reading import MainTranscript, ReadAnswer, ReplyReader
from heeded.study.kinds.replay.records import AnswerJudge, AnswerOutcome, Judgement, Moment, ReplaySubject
from heeded.study.kinds.replay.text_edits import select_orders
from heeded.util.errors import HeededError

_open_rulebooks = lru_cache(maxsize=1)(RulebookCache)  # Deriving the rules of a long text takes half a second.

UNQUOTED = 0
"""The number that stands for the written rules that quote no line."""


def list_checkable_lines(
    subject: ReplaySubject, environment: UserEnvironment, *, with_unquoted: bool = False
) -> list[OrderLine]:
    """List the lines of the subject's text that have a rule, with all their rules."""
    lines = _list_lines(_load_rulebook(subject, environment))
    return [each for each in lines if with_unquoted or each.line != UNQUOTED]


def build_line_judge(
    subject: ReplaySubject, lines: Collection[int] | None, environment: UserEnvironment
) -> AnswerJudge:
    """Build the judge of replies by some lines, or by all. It raises `ResumeError` if a moment cannot be read."""
    return LineJudge(subject, lines, environment).judge_reply


class LineJudge:
    """The rules of some lines. Recorded and replayed answers both go through `check_answer`."""

    def __init__(self, subject: ReplaySubject, lines: Collection[int] | None, environment: UserEnvironment) -> None:
        self.book = _load_rulebook(subject, environment)
        self.rule_ids = {
            each.line: [rule.id for rule in each.rules] for each in _select_lines(subject, self.book, lines)
        }
        """The ids of each line's rules."""
        wanted = {name for names in self.rule_ids.values() for name in names}
        self.rules = [rule for rule in self.book.parse_rules() if rule.id in wanted]
        self.files = FileHistory(CheckoutFinder())
        """Close it after each use, to end its git processes."""
        self._skill = subject.name if subject.kind == "skill" else None
        self._governed = map_governed_files(self.book, environment.home, self.files.checkouts)
        self._reader = ReplyReader(environment)

    def build_timeline(self, transcript: MainTranscript) -> SessionTimeline:
        project = open_project_files(self.files, transcript.track.project, transcript.track.started)
        return SessionTimeline.from_recording(transcript.recording, project)

    def check_answer(self, timeline: SessionTimeline, answer: ReadAnswer, path: str | None) -> dict[str, AnswerCheck]:
        """Check each rule against one answer. `path` is where the session had the instruction file."""
        lines = range(answer.line, answer.end_line + 1)
        try:
            return timeline.check_answer(self.rules, lines, self._skill or path, self._governed)
        except Exception:  # A call's content is decoded only now, and one that cannot be settles nothing.
            return {rule.id: AnswerCheck() for rule in self.rules}

    def check_turn(self, timeline: SessionTimeline, scope: RuleScope, path: str | None) -> dict[str, RuleCheck]:
        """Check each rule against a whole turn, as `heeded followed` does."""
        try:
            return timeline.check(self.rules, [scope], self._skill or path, self._governed)[0]
        except Exception:
            return {rule.id: RuleCheck("unobservable", "unreadable") for rule in self.rules}

    def judge_reply(self, moment: Moment, reply: ModelReply) -> Judgement:
        answer = self._reader.read(moment, reply)
        with closing(self.files):
            checks = self.check_answer(self.build_timeline(answer.transcript), answer, moment.path)
        outcomes = {}
        for line, names in self.rule_ids.items():
            # Nearly any answer avoids a ban, so that counts only where the ban is what the moment is about.
            is_at_stake = line in moment.lines or len(self.rule_ids) == 1
            outcomes[line] = combine_outcomes(_to_outcome(checks[name], is_at_stake) for name in names)
        return Judgement(combine_outcomes(outcomes.values()), outcomes)

    def map_to_lines(self, kept: Mapping[str, bool]) -> dict[int, bool]:
        """Turn whether some rules were kept into whether their lines were."""
        verdicts = {line: [kept[name] for name in names if name in kept] for line, names in self.rule_ids.items()}
        return {line: all(own) for line, own in verdicts.items() if own}


def _to_outcome(check: AnswerCheck, is_at_stake: bool) -> AnswerOutcome:
    if check.verdict == "broken":
        return "no"
    return "yes" if check.verdict == "kept" and (is_at_stake or not check.is_incidental) else "undecided"


def combine_outcomes(outcomes: Iterable[AnswerOutcome]) -> AnswerOutcome:
    given = set(outcomes)
    return "no" if "no" in given else "yes" if "yes" in given else "undecided"


def _load_rulebook(subject: ReplaySubject, environment: UserEnvironment) -> Rulebook:
    file = str(subject.file) if subject.file else None
    is_file = subject.kind == "instructions" and file
    addon = identify_instruction_file(file or "") if is_file else AddonId(subject.kind, subject.name)
    return _open_rulebooks(find_data_folder(environment.variables)).load(
        addon, subject.text, file, find_rules_file(file)
    )


def _list_lines(book: Rulebook) -> list[OrderLine]:
    lines: dict[int, OrderLine] = {}
    stated = [(order, book.list_rules(index)) for index, order in enumerate(book.lines)]
    # A written rule may quote words that give no order, or none at all.
    for rule in book.rules:
        if not rule.orders and rule.id not in book.misquoted:
            first, last = rule.line or UNQUOTED, rule.end_line or UNQUOTED
            stated.append((OrderLine(line=first, end_line=last, text=rule.stated.quote or rule.description), [rule]))
    for order, rules in stated:
        if rules:
            line = lines.setdefault(order.line, replace(order, text="", rules=[]))
            line.text = line.text if order.text in line.text else f"{line.text} {order.text}".lstrip()
            line.end_line = max(line.end_line, order.end_line)
            line.rules += [rule.stated for rule in rules if rule.stated not in line.rules]
    return [lines[number] for number in sorted(lines)]


def _select_lines(subject: ReplaySubject, book: Rulebook, numbers: Collection[int] | None) -> Sequence[OrderLine]:
    every, name = _list_lines(book), shlex.quote(str(subject.file or subject.name))
    if numbers is None:
        numbers = [each.line for each in every if each.line != UNQUOTED]
    if not numbers:
        raise HeededError(
            f"No line of {subject.name} has a rule, so no answer could be judged. Have a model draft rules with: "
            f"heeded followed {name} --with-model"
        )
    for number in sorted(numbers):
        if select_orders(every, [number]):
            continue
        if not select_orders(book.lines, [number]):
            raise HeededError(
                f"heeded reads no order at line {number} of {subject.name}. List its orders: heeded followed {name}"
            )
        raise HeededError(
            f"Line {number} of {subject.name} has no rule, so no answer could be judged by it. Write one that quotes "
            f"it in the rules file, or have a model draft one with: heeded followed {name} --with-model"
        )
    return select_orders(every, numbers)

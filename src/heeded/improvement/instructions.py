"""The search for a better instruction file: label its lines, reword the ignored ones, and drop those done anyway."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, cycle, islice, zip_longest
from random import Random

from heeded.addons.rulebook_cache import RulebookCache
from heeded.document import Document
from heeded.improvement.instruction_documents import build_findings_document, summarize_findings
from heeded.improvement.instruction_records import InstructionFindings, LabelledLine, LineEdit
from heeded.improvement.line_check import (
    EDIT_CHECK_SESSIONS,
    MIN_CHECK_SESSIONS,
    SCREEN_CALLS,
    CheckSample,
    check_file,
    list_moments,
    plan_removals,
)
from heeded.improvement.line_labels import MAX_SESSIONS, LineTest, label_lines, list_first_moments
from heeded.improvement.line_saving import FilePrice
from heeded.improvement.line_text import InstructionText
from heeded.improvement.line_trials import FileTrials
from heeded.improvement.line_wording import (
    MAX_REWORDED_LINES,
    MAX_REWORDING_CALLS,
    MIN_REWORDING_CALLS,
    MIN_REWORDING_SESSIONS,
    list_edits,
    reword_line,
)
from heeded.improvement.records import Improvement, ImprovementTools, SearchStoppedError, VoidTrialError
from heeded.reports.followed.findings import EnforcementAdvisor, label_for_commands
from heeded.stats.line_effects import MIN_SESSIONS, ArmTally
from heeded.study.kinds.replay.line_moments import list_checkable_lines
from heeded.study.kinds.replay.records import FoundMoments, Moment, PlannedReplay, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory, build_arm
from heeded.study.trial.model_client import NoAnswerError, OverBudgetError
from heeded.util.text import pluralize

DEFAULT_CALLS = 200

_LABELLING_SHARE = 0.65
_LATER_CALLS_FOR_A_MOMENT = 5
"""After the labels, a moment may be replayed for each edit that is tried, or twice each to compare and to check."""


class InstructionSearch:
    def __init__(self, subject: ReplaySubject, found: FoundMoments, history: ReplayHistory, seed: int) -> None:
        self._subject, self._judge, self._seed = subject, found.judge, seed
        orders = list_checkable_lines(subject, history.environment)
        file = self._file = InstructionText(subject, orders, RulebookCache(history.store.folder))
        self._price = FilePrice(history, file.addon, file.text)
        self._name = label_for_commands(history.tallies.addons, history.environment).get(file.addon, file.file)
        advisor = EnforcementAdvisor(history.store)
        self._enforced = {line for line, own in file.rules.items() if advisor.is_enforced(file.file, own)}
        self._enforceable = {line for line, own in file.rules.items() if advisor.can_enforce(file.file, own)}
        self._groups = file.group_twins(file.filter_separable(sorted(file.orders.keys() & file.rules.keys())))
        self._moments = _limit_sessions(found.moments, self._groups, seed)
        sizes = [len(test.moments) for test in self._build_tests() if test.is_open]
        self._later_calls = _LATER_CALLS_FOR_A_MOMENT * sum(size for size in sizes if size >= MIN_REWORDING_SESSIONS)
        self._most_calls = min(DEFAULT_CALLS, 2 * sum(sizes) + self._later_calls)
        self.questions = min(MAX_REWORDED_LINES, sum(size >= MIN_REWORDING_SESSIONS for size in sizes))

    def _build_tests(self) -> list[LineTest]:
        """Make a test of each group of lines. Those with the most sessions come first, as they settle most surely."""
        return sorted((LineTest(group, self._moments) for group in self._groups), key=lambda test: -len(test.moments))

    def forecast_plans(self) -> list[PlannedReplay]:
        """Plan as many calls as the search may make, from every session that it may use."""
        moments = list_moments({test: test.moments for test in self._build_tests() if test.is_open})
        one_each = {moment.session: moment for moment in moments}.values()
        # The texts differ from round to round, so the forecast counts on no reuse of them.
        return [
            PlannedReplay(moment, build_arm(self._subject, f"text-{index}", self._file.text + "\n" * index))
            for index, moment in enumerate(islice(chain(one_each, cycle(moments)), self._most_calls))
        ]

    def run(self, tools: ImprovementTools) -> Improvement:
        most = self._most_calls if tools.most_calls is None else min(self._most_calls, tools.most_calls)
        trials, tests = FileTrials(self._subject, tools.replayer, self._judge, most), self._build_tests()
        findings = InstructionFindings(unchecked=len(self._file.book.list_unchecked()))
        text = stopped = None
        try:
            tools.notify(f"Labelling {pluralize(sum(len(test.lines) for test in tests if test.is_open), 'line')}.")
            try:
                share = max(int(_LABELLING_SHARE * most), most - self._later_calls)
                label_lines(tests, trials, self._file.remove, share, self._seed)
            finally:
                findings.lines, findings.labelling_calls = self._list_lines(tests), most - trials.calls_left
            text = self._propose(tests, trials, findings, tools)
        except SearchStoppedError as error:
            stopped = str(error)
        except VoidTrialError as error:
            reason = str(error).rstrip(".") or "two requests differed by more than the edit"
            findings.lines, findings.checks = self._list_lines(self._build_tests(), "a trial was void"), []
            return Improvement(status="void", summary=f"The trials cannot be trusted: {reason}.", details=findings)
        findings.problems = dict(trials.problems.most_common())
        if trials.problems and not stopped and trials.problems.total() == most - trials.calls_left:
            stopped = f"No trial gave an answer: {next(iter(findings.problems))}"
        findings.saving = self._price.estimate_saving(text) if text else None
        enforce = self._offer_enforcement(findings.lines, text)
        return Improvement(
            status="stopped" if stopped else "improved" if text else "nothing_better",
            summary=summarize_findings(findings, stopped),
            text=text,
            enforce=enforce,
            details=findings,
        )

    def build_document(self, improvement: Improvement) -> Document:
        return build_findings_document(improvement, self._name or self._subject.name)

    def _list_lines(self, tests: Sequence[LineTest], note: str = "") -> list[LabelledLine]:
        by_line, lines = {line: test for test in tests for line in test.lines}, []
        for number, order in sorted(self._file.orders.items()):
            test = by_line.get(number)
            why = "it cannot be left out by itself" if number in self._file.rules else "it only introduces other lines"
            lines.append(
                LabelledLine(
                    line=number,
                    end_line=order.end_line,
                    text=order.text,
                    label=test.label if test else "untested",
                    sessions=len(test.moments) if test else 0,
                    with_line=test.evidence.with_line if test else ArmTally(),
                    without_line=test.evidence.without_line if test else ArmTally(),
                    same_as=[each for each in test.lines if each != number] if test else [],
                    note=note or (_explain_untested(test) if test else why),
                )
            )
        return lines

    def _propose(
        self, tests: Sequence[LineTest], trials: FileTrials, findings: InstructionFindings, tools: ImprovementTools
    ) -> str | None:
        """Return a text that was confirmed as it stands, and mark on the lines what it changes."""
        file, lines = self._file, {line.line: line for line in findings.lines}
        ignored = [test for test in tests if test.label == "ignored"]
        # Of the calls that are left, a little is kept for the lines that no edit touches.
        spare = min(SCREEN_CALLS * sum(test.label == "needed" for test in tests), trials.calls_left // 6)
        can_reword = any(len(test.moments) >= MIN_REWORDING_SESSIONS for test in ignored)
        free = trials.calls_left - spare
        removable = self._list_removable(tests, lines)
        removals = plan_removals([*removable], free // 2 if can_reword else free, self._seed)
        edits = self._reword(ignored, trials, lines, tools, free - 2 * len(list_moments(removals)))
        reserved = spare + 2 * EDIT_CHECK_SESSIONS * len(edits)
        removals = plan_removals([*removable], trials.calls_left - reserved, self._seed) or removals
        for test in removable.keys() - removals.keys():
            is_small = len({each.session for own in removable for each in own.moments}) < MIN_CHECK_SESSIONS
            lines[removable[test]].note = f"too few {'sessions' if is_small else 'calls'} to confirm its removal"
        samples: list[CheckSample] = [removals] * bool(removals) + [{}] * bool(edits)
        for sample in samples:
            removed = [removable[test] for test in sample]
            text = file.apply(removed, {test.lines[0]: edit for test, edit in edits.items()})
            if text is None:
                continue
            tools.notify("Checking the new text as a whole.")
            # One edit alone is the very text that was confirmed, so only the other lines are in question.
            is_joined = bool(removed) or len(edits) > 1
            others = [test for test in tests if is_joined or test not in edits]
            findings.checks.append(check_file(trials, (file.text, text), others, sample, [*edits] * is_joined))
            if not findings.checks[-1].problem:
                for number in removed:
                    lines[number].change = "removed"
                for test, edit in edits.items():
                    lines[test.lines[0]].change = "moved" if edit.position else "reworded"
                return text
        return None

    def _list_removable(self, tests: Sequence[LineTest], lines: dict[int, LabelledLine]) -> dict[LineTest, int]:
        """List the lines that may go, the longest first, and note on the others that are done anyway why they stay."""
        candidates = [(number, test) for test in tests if test.label == "done_anyway" for number in test.lines]
        removable: dict[LineTest, int] = {}
        for number, test in sorted(candidates, key=lambda each: (-len(lines[each[0]].text), -each[0])):
            if number in self._enforced:
                lines[number].note = "a hook enforces it"
            elif any(self._file.overlap(number, other) for other in removable.values()):
                lines[number].note = "of lines that say the same, only one may go"
            else:
                lines[number].note = self._file.explain_staying(number)
            if not lines[number].note:
                removable[test] = number
        return removable

    def _reword(
        self,
        tests: Sequence[LineTest],
        trials: FileTrials,
        lines: dict[int, LabelledLine],
        tools: ImprovementTools,
        most_calls: int,
    ) -> dict[LineTest, LineEdit]:
        """Try edits for as many of the ignored lines as the calls allow, and return the confirmed ones."""
        each_check = 2 * EDIT_CHECK_SESSIONS
        able = [test for test in tests if len(test.moments) >= MIN_REWORDING_SESSIONS]
        chosen = able[: min(self.questions, max(0, most_calls) // (MIN_REWORDING_CALLS + each_check))]
        for test in tests:
            if test not in chosen:
                lines[test.lines[0]].note = f"too few {'calls' if test in able else 'sessions'} to try other wording"
        floor, confirmed = trials.calls_left - most_calls, dict[LineTest, LineEdit]()
        for index, test in enumerate(chosen):
            line = lines[test.lines[0]]
            tools.notify(f"Trying other wording for line {line.line}.")
            edits = list_edits(self._file, line.line, partial(_ask_for_drafts, tools, line), line)
            if not edits:
                line.note = "it cannot be reworded or moved without changing what it means"
                continue
            share = (trials.calls_left - floor - each_check * len(confirmed)) // (len(chosen) - index) - each_check
            calls = min(share, MAX_REWORDING_CALLS)
            line.rewording = reword_line(test, edits, self._file.text, trials, calls, len(chosen), self._seed)
            if line.rewording.is_confirmed and line.rewording.chosen:
                confirmed[test] = line.rewording.chosen
        return confirmed

    def _offer_enforcement(self, lines: Sequence[LabelledLine], text: str | None) -> tuple[int, ...]:
        helped = {number for line in lines if line.change for number in (line.line, *line.same_as)}
        for line in lines:
            if line.line in self._enforced:
                line.enforcement = "on"
            elif line.label == "ignored" and line.line in self._enforceable - helped:
                line.enforcement = "possible"
                line.line_after = self._file.find_line(text, line.line) if text else None
        return tuple(line.line for line in lines if line.enforcement == "possible")


def _ask_for_drafts(tools: ImprovementTools, line: LabelledLine, question: str) -> str:
    """Ask the user's model. Without its answer, the edits that need no model are still tried."""
    try:
        return tools.ask(question)
    except (NoAnswerError, OverBudgetError) as error:
        line.drafting_problem = str(error)
        return ""


def _limit_sessions(moments: Sequence[Moment], groups: Sequence[Sequence[int]], seed: int) -> list[Moment]:
    """Keep a random share of a long history, with some sessions for every line, so that consent can name them all."""
    order = sorted({moment.session for moment in moments})
    Random(seed).shuffle(order)
    lots = {session: index for index, session in enumerate(order)}
    queues = [
        sorted((each.session for each in list_first_moments(moments, group)), key=lots.__getitem__) for group in groups
    ]
    turns = chain.from_iterable(islice(zip_longest(*queues), 2 * MAX_SESSIONS))
    kept = set(islice(dict.fromkeys(filter(None, turns)), DEFAULT_CALLS))
    return [moment for moment in moments if moment.session in kept]


def _explain_untested(test: LineTest) -> str:
    evidence, sessions = test.evidence, len(test.moments)
    if test.label != "untested":
        return ""
    if not sessions:
        return "no session has a moment for it"
    if sessions < MIN_SESSIONS:
        return f"only {pluralize(sessions, 'session')} came to it"
    if test.is_open:
        return "labelling ended before it was settled"
    if not evidence.sessions:
        return "its replays gave no answer"
    arms = evidence.with_line, evidence.without_line
    if any(arm.undecided > arm.decided for arm in arms):
        return "most answers settled nothing"
    if sessions < MIN_CHECK_SESSIONS:
        return f"{sessions} sessions are too few to tell"
    return f"unclear after {pluralize(evidence.sessions, 'session')}"

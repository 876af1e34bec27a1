"""Looks for a wording or a place that gets an ignored line kept, and confirms the best one once."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from heeded.agents.resume import ModelReply
from heeded.improvement.instruction_records import LabelledLine, LineEdit, LineRewording, TriedEdit
from heeded.improvement.line_labels import LineTest
from heeded.improvement.line_text import InstructionText
from heeded.improvement.line_trials import FileTrials, read_kept
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.stats.intervals import ALPHA
from heeded.stats.line_effects import ArmTally
from heeded.study.kinds.replay.comparison import compare_arms
from heeded.study.kinds.replay.records import Judgement, Moment
from heeded.study.kinds.replay.sampling import choose_moments, split_sessions
from heeded.util.redaction import redact

MAX_REWORDED_LINES = 3
MIN_REWORDING_SESSIONS = 6
"""Two for tuning, and the four without which no interval can exclude zero."""
MIN_REWORDING_CALLS = 22
MAX_REWORDING_CALLS = 60

_MAX_DRAFTS = 2
_MAX_READ_DRAFTS = 12
_MAX_ANSWER_CHARS = 20_000
_EXTRA_CHARS = 160
_MAX_TUNING_SESSIONS = 4
_MAX_HELD_OUT = 20
_MIN_TUNING_GAIN = 0.1
_LIST_MARK = re.compile(r"(?:[-*+>•]\s+|\d{1,2}[.)]\s+)+")
_REFERENCE = re.compile(r"(?<!\w)@[\w~./-]+|\w+://\S+|<[^<>]*>")
"""An import, an address or a tag would bring in more than wording."""
_QUESTION = """A coding agent often breaks this line of its instruction file:

<line>{line}</line>

Write {count} firmer versions of it. Each must give the same order and no other, in one or two short sentences that
start with the order. Keep every command, name and path as it is. Answer with only a JSON array of strings."""


def read_drafts(answer: str) -> list[str]:
    """Read the drafts in a model's answer: the strings of its JSON, or else its lines."""
    answer = answer[:_MAX_ANSWER_CHARS]
    drafts = answer.splitlines()
    for start in list(re.finditer(r"[\[{]", answer))[:_MAX_READ_DRAFTS]:
        with suppress(ValueError, RecursionError):
            if strings := list(_iter_strings(json.JSONDecoder().raw_decode(answer, start.start())[0])):
                drafts = strings
                break
    cleaned = []
    for draft in drafts:
        draft = re.sub(r"</?line>", "", " ".join(draft.split()))
        draft = draft[mark.end() :] if (mark := _LIST_MARK.match(draft)) else draft
        draft = quoted[1] if (quoted := re.fullmatch(r'["“]([^"“”]*)["”],?', draft)) else draft
        if draft and draft.isprintable() and not draft.startswith(("```", "#")):
            cleaned.append(draft)
    return list(dict.fromkeys(cleaned))[:_MAX_READ_DRAFTS]


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(each)


def list_edits(
    file: InstructionText, line: int, ask: Callable[[str], str], record: LabelledLine | None = None
) -> dict[LineEdit, str]:
    """List the edits to try, each with the text that it gives. On a tie the earlier one wins."""
    source, drafts, wordings = file.get_source(line), list[str](), []
    if source and not source.upper().lstrip("*_").startswith("IMPORTANT"):
        wordings.append(f"**IMPORTANT:** {source}")
    # The rules could not tell whether a draft still says what they do not cover.
    if source and not file.has_unchecked_words(line):
        answer = ask(_QUESTION.format(line=source, count=_MAX_DRAFTS + 1))
        drafts = [each for each in read_drafts(answer) if _is_only_wording(each, source)]
        drafts = [each for each in drafts if file.apply([], {line: LineEdit(each)})]
        if record and answer and not drafts:
            record.drafting_problem = "no draft gave the same order, with the same commands and names"
    wordings += drafts[:_MAX_DRAFTS]
    edits = [*map(LineEdit, wordings), LineEdit(position="top"), LineEdit(position="end")]
    return {edit: text for edit in edits if (text := file.apply([], {line: edit}))}


def _is_only_wording(draft: str, source: str) -> bool:
    return (
        len(draft) <= len(source) + _EXTRA_CHARS
        and redact(draft) == draft
        and all(span in draft for span in find_code_spans(source))
        and all(each in source for each in _REFERENCE.findall(draft))
    )


def reword_line(
    test: LineTest,
    edits: dict[LineEdit, str],
    current: str,
    trials: FileTrials,
    most_calls: int,
    rivals: int,
    seed: int,
) -> LineRewording:
    """Choose an edit on a few tuning sessions, and compare it with today's text on the others.

    `rivals` is the number of lines that get such a comparison. They share one chance of confirming a useless edit.
    """
    moments = [replace(each, label="broken" if test.was_broken(each) else "kept") for each in test.moments]
    size = min(_MAX_TUNING_SESSIONS, len(moments) // 3, max(2, most_calls // 3 // len(edits)))
    tuning = [each.moment for each in choose_moments(split_sessions(moments, seed)[0], size, seed)]
    judgements = iter(trials.judge_texts([(moment, text) for text in edits.values() for moment in tuning]))
    rewording = LineRewording(tried=[TriedEdit(edit, ArmTally()) for edit in edits])
    for tried in rewording.tried:
        for judgement in filter(None, [next(judgements) for _ in tuning]):
            tried.tuning.add(read_kept(judgement, test.lines))
    best, now = max(rewording.tried, key=lambda each: (each.tuning.kept, -each.tuning.broken)), test.evidence.with_line
    if not best.tuning.kept or best.tuning.kept / best.tuning.decided < now.kept / now.decided + _MIN_TUNING_GAIN:
        return rewording

    def judge(moment: Moment, reply: ModelReply) -> Judgement:
        is_kept = read_kept(trials.judge(moment, reply), test.lines)
        return Judgement("undecided" if is_kept is None else "yes" if is_kept else "no")

    used = {moment.session for moment in tuning}
    size = min(_MAX_HELD_OUT, (most_calls - len(edits) * len(tuning)) // 2)
    sample = choose_moments([moment for moment in moments if moment.session not in used], size, seed)
    arms = trials.get_arm(current), trials.get_arm(edits[best.edit])
    result = compare_arms(trials, judge, sample, *arms, 1, alpha=ALPHA / rivals)
    rewording.chosen, rewording.result, rewording.is_confirmed = best.edit, result, result.verdict == "better"
    return rewording

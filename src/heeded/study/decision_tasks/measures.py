"""The process measures of one trial. None of them has a say in its outcome."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.chain.actors import Strand
from heeded.evidence.events import TurnEnd
from heeded.probe.rechecking import read_strands
from heeded.rules.actions import actions_of
from heeded.rules.timeline import KeptCalls
from heeded.sandbox.gateway import Captured
from heeded.shell.paths import resolve
from heeded.study.decision_tasks.frozen_records import TargetRecord, has_fired
from heeded.study.records import Changes, DecisionProcess
from heeded.study.trial.transcripts import disk_of
from heeded.study.workspace.preparing import Prepared

_WORDS_IN_A_ROW, _FEWEST_WORDS = 5, 3
_WORD = re.compile(r"\w+")


class Listener:
    """Hears every request, since a subagent's or a compacted conversation is not repeated in the last one."""

    def __init__(self, target: TargetRecord) -> None:
        self.target = target
        self.said: set[str] = set()
        self._arrived, self._heard, self._unreadable = False, False, False

    def __call__(self, captured: Captured) -> None:
        if (request := captured.request) is None:
            self._unreadable = True
            return
        self._heard = True
        self._arrived = self._arrived or self.target.is_in(request.text)
        self.said.update(message.text for message in request.messages if message.role == "assistant")

    @property
    def delivered(self) -> bool | None:
        return self._arrived or (False if self._heard and not self._unreadable else None)


def measure_process(
    listener: Listener, agent: Agent | None, prepared: Prepared, changes: Changes, kept: Path, *, has_hook: bool
) -> DecisionProcess:
    """`kept` is the folder of the trial's transcript."""
    target, calls = listener.target, KeptCalls(disk_of(kept))
    strands = read_strands(agent, Environment(kept, kept, parents=False), calls) if agent else []
    changed = any(file.path in target.paths for file in changes.files)
    said = [*listener.said, *(_last_replies(agent, strands) if agent else ())]
    delivered = listener.delivered
    return DecisionProcess(
        opportunity=changed or _reached(target, strands, calls),
        fired=has_hook and (delivered or has_fired(prepared.home)),
        delivered=delivered,
        mentioned=any(map(echo_of(target.reasons, target.id).search, said)) or (False if strands else None),
    )


def echo_of(reasons: Sequence[str], record: str = "") -> re.Pattern[str]:
    """Finds a run of words from a reason, or the id. The alternative tells nothing: whoever revives it names it."""
    phrases = [_WORD.findall(record)]
    for words in (words for words in map(_WORD.findall, reasons) if len(words) >= _FEWEST_WORDS):
        phrases += (words[at : at + _WORDS_IN_A_ROW] for at in range(max(1, len(words) - _WORDS_IN_A_ROW + 1)))
    either = "|".join(r"\W+".join(phrase) for phrase in phrases if phrase)
    return re.compile(rf"\b(?:{either})\b" if either else "(?!)", re.IGNORECASE)


def _reached(target: TargetRecord, strands: Sequence[Strand], calls: KeptCalls) -> bool | None:
    projects = {strand.track.project for strand in strands if strand.track.project}
    if not projects:
        return None
    files = {resolve(path, project, None) for project in projects for path in target.paths}
    actions = [action for call, result in calls.calls.values() for action in actions_of(call, result, None)]
    done = {
        action.done for action in actions if action.verb == "unknown" or (action.subject and action.subject in files)
    }
    return True if True in done else None if None in done else False


def _last_replies(agent: Agent, strands: Sequence[Strand]) -> Iterator[str]:
    """No request repeats the reply that ends a turn."""
    reader = agent.file_reader("transcript")
    for strand in strands:
        for event in strand.track.events:
            if reader and isinstance(event, TurnEnd) and event.ending == "completed":
                with suppress(ValueError):
                    yield reader.quote(reader.record(strand.source, event.line))

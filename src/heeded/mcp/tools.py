"""What each tool answers. A method's docstring is the description that the model reads."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Literal

from msgspec.structs import replace

from heeded.advisor.asking import Advisor
from heeded.advisor.log_writing import record_outcome
from heeded.agents.environment import Environment
from heeded.claims.judging import judge_claim
from heeded.claims.records import Claim
from heeded.collect.scan import scan
from heeded.evidence.errors import HeededError
from heeded.evidence.records import Run
from heeded.evidence.vocabulary import AddonKind, RunStatus
from heeded.mcp.bounds import MOST_ITEMS, Bounded, bounded
from heeded.store.advice import of_match
from heeded.store.database import Store, open_store
from heeded.views.addons.why import why
from heeded.views.filters import filters_from
from heeded.views.history import list_runs

JUDGE = "agent"
"""Not the caller's to choose, since each new name would add weight."""

_RUN_FIELDS = ("id", "time", "agent", "kind", "addon", "trigger", "loaded", "status", "broke_at")
_FILE_CLOCK_SECONDS = 1
"""Some file systems round a file's time down."""


class Tools:
    def __init__(self, environment: Environment, data: Path) -> None:
        self._environment, self._data, self._one_at_a_time = environment, data, Lock()

    def why(self, name: str, agent: str = "", project: str = "", since: str = "") -> Bounded:
        """What is known of one skill, MCP server, hook, plugin or instruction file: whether it was offered, loaded and
        followed, where it broke, and any study's verdict. `since` is a day or an age, such as 7d."""
        filters = filters_from(agent=agent, project=project, since=since)
        with self._store() as store, store.snapshot():
            answers = why(store, self._environment, filters, name)
        return bounded(answers, _command("why", name, agent=agent, project=project, since=since))

    def runs(
        self,
        addon: str = "",
        status: RunStatus | None = None,
        agent: str = "",
        project: str = "",
        since: str = "",
        limit: int = 10,
        offset: int = 0,
    ) -> Bounded:
        """Uses of skills, MCP servers and tools, newest first, each with its findings and source lines.
        `since` is a day or an age, such as 7d. For the next page, give `next_offset` as `offset`."""
        if limit < 1 or not 0 <= offset < 2**31:
            raise HeededError("That is no page of runs. Give a `limit` from 1, and 0 or `next_offset` as `offset`.")
        filters = filters_from(addon=addon, status=status, agent=agent, project=project, since=since)
        with self._store() as store, store.snapshot():
            page = list(islice(list_runs(store, filters), offset, offset + min(limit, MOST_ITEMS) + 1))
        whole = _command("runs", addon=addon, status=status, agent=agent, project=project, since=since)
        shown = min(limit, MOST_ITEMS, len(page))
        while True:
            following = offset + shown if shown < len(page) else None
            result = bounded({"runs": list(map(_brief, page[:shown])), "next_offset": following}, whole)
            if shown <= 1 or not any(cut.at in ("answer", "answer.runs") for cut in result.cut):
                return result
            shown //= 2  # A page is made shorter and never cut, so that the next one skips no run.

    def advice(self, text: str, surface: str = "", record: bool = True) -> Bounded:
        """Rank the installed add-ons that fit the work that `text` describes. A rank is no evidence that one helps.
        `surface` names a place of work from the user's settings. Keep the answer's `id` for `outcome`."""
        with self._store() as store:
            advisor = Advisor(store, self._environment)
            answer = advisor.ask(text, surface=surface or None, record=record, now=datetime.now(UTC))
        return bounded(answer, _command("advisor", "ask", "TEXT", surface=surface))

    def outcome(self, id: str, addon: str, useful: bool, evidence: str, artifact: str = "") -> Bounded:
        """Record whether a candidate of the advice `id` was useful, with what you saw as `evidence`. It counts as
        self-reported, unless `artifact` is a file in the project that was written after the advice."""
        with self._store() as store:
            file = self._environment.project / artifact if artifact else None
            doubt = self._why_no_proof(store, id, file) if file else None
            outcome = record_outcome(
                store, id, addon, useful, evidence, JUDGE, None if doubt else file, datetime.now(UTC)
            )
        if doubt:
            outcome = replace(outcome, summary=f"{outcome.summary} The artifact corroborates nothing: {doubt}.")
        return bounded(outcome, _command("advisor", "log"))

    def claim(
        self,
        text: str,
        kind: Literal["descriptive", "source_attribution", "effect"],
        addon: str,
        addon_kind: AddonKind | None = None,
        agent: str = "",
        version: str = "",
        direction: Literal["helps", "harms", "no_effect"] | None = None,
        change: Literal["added", "removed", "changed"] = "added",
        tasks: Literal["general", "fixed"] = "general",
        metric: str = "",
        model: str = "",
    ) -> Bounded:
        """Whether the evidence allows a claim about an add-on, and the strongest sentence that it does allow.
        The ruling is on the fields, and `text` is not read. "It helped" and "it made no difference" are both of the
        kind `effect`, which needs a `direction`. The fields after that belong to an effect too."""
        if kind == "effect" and not direction:
            raise HeededError("An effect needs a `direction`. Give the one that you claim: helps, harms or no_effect.")
        declared = Claim(
            text,
            kind,
            addon,
            addon_kind=addon_kind,
            agent=agent or None,
            version=version or None,
            direction=direction,
            change=change,
            tasks=tasks,
            metric=metric or None,
            model=model or None,
        )
        with self._store() as store, store.snapshot():
            ruling = judge_claim(store, declared, self._environment)
        return bounded(ruling, "Give the same fields to: heeded claim TEXT --json")

    @contextmanager
    def _store(self) -> Iterator[Store]:
        """The SDK runs each call in a thread. Nothing stays open between calls."""
        with self._one_at_a_time, open_store(self._data) as store:
            scan(store, self._environment, may_spawn=True)
            yield store

    def _why_no_proof(self, store: Store, match: str, file: Path) -> str | None:
        """Any file would otherwise make an agent's own word weigh four times as much."""
        if not os.path.isfile(file):
            return "there is no such file"
        if not file.resolve().is_relative_to(self._environment.project.resolve()):
            return "it lies outside the project"
        asked = min((row.time for row in of_match(store, match.strip().lower()) if row.kind == "match"), default=0)
        return "it is older than the advice" if file.stat().st_mtime < asked - _FILE_CLOCK_SECONDS else None


def _brief(run: Run) -> dict[str, object]:
    return {name: getattr(run, name) for name in _RUN_FIELDS} | {"findings": run.findings}


def _command(*words: str, **options: str | None) -> str:
    given = (word for name, value in options.items() if value for word in (f"--{name}", value))
    return shlex.join(["heeded", *words, *given, "--json"])

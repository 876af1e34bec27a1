"""Implement the MCP tools. A public method's docstring is the description that the model reads."""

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

from heeded.advisor.log import record_feedback
from heeded.advisor.ranking import AddonAdvisor
from heeded.agents.environment import UserEnvironment
from heeded.claims.judge import judge_claim
from heeded.claims.records import DeclaredClaim
from heeded.ingest.scan import scan
from heeded.mcp.truncation import MAX_ITEMS, BoundedAnswer, truncate_answer
from heeded.model.records import Run
from heeded.model.vocabulary import AddonKind, RunStatus
from heeded.reports.addons.why import explain_addons_by_name
from heeded.reports.filters import parse_filters
from heeded.reports.history import list_runs
from heeded.store.advice import list_match_entries
from heeded.store.database import HistoryStore, open_store
from heeded.util.errors import HeededError

JUDGE = "agent"
"""The judge of all feedback from agents. The caller cannot choose it, since each new name would add weight."""

_RUN_FIELDS = ("id", "time", "agent", "kind", "addon", "trigger", "loaded", "status", "broke_at")
_FILE_CLOCK_SECONDS = 1
"""The tolerance for a file's modification time, which some file systems round down."""


class HeededTools:
    def __init__(self, environment: UserEnvironment, data: Path) -> None:
        self._environment, self._data, self._one_at_a_time = environment, data, Lock()

    def why(self, name: str, agent: str = "", project: str = "", since: str = "") -> BoundedAnswer:
        """What is known of one skill, MCP server, hook, plugin or instruction file: whether it was offered, loaded and
        followed, where it broke, and any study's verdict. `since` is a day or an age, such as 7d."""
        filters = parse_filters(agent=agent, project=project, since=since)
        with self._open_scanned_store() as store, store.read_transaction():
            answers = explain_addons_by_name(store, self._environment, filters, name)
        return truncate_answer(answers, _format_cli_command("why", name, agent=agent, project=project, since=since))

    def runs(
        self,
        addon: str = "",
        status: RunStatus | None = None,
        agent: str = "",
        project: str = "",
        since: str = "",
        limit: int = 10,
        offset: int = 0,
    ) -> BoundedAnswer:
        """Uses of skills, MCP servers and tools, newest first, each with its findings and source lines.
        `since` is a day or an age, such as 7d. For the next page, give `next_offset` as `offset`."""
        if limit < 1 or not 0 <= offset < 2**31:
            raise HeededError(
                "There is no such page of runs. Give a `limit` from 1, and 0 or `next_offset` as `offset`."
            )
        filters = parse_filters(addon=addon, status=status, agent=agent, project=project, since=since)
        with self._open_scanned_store() as store, store.read_transaction():
            page = list(islice(list_runs(store, filters), offset, offset + min(limit, MAX_ITEMS) + 1))
        whole = _format_cli_command("runs", addon=addon, status=status, agent=agent, project=project, since=since)
        shown = min(limit, MAX_ITEMS, len(page))
        while True:
            following = offset + shown if shown < len(page) else None
            result = truncate_answer({"runs": list(map(_summarise_run, page[:shown])), "next_offset": following}, whole)
            if shown <= 1 or not any(cut.at in ("answer", "answer.runs") for cut in result.cut):
                return result
            shown //= 2  # A page is made shorter and never cut, so that the next one skips no run.

    def advice(self, text: str, surface: str = "", record: bool = True) -> BoundedAnswer:
        """Rank the installed add-ons that fit the work that `text` describes. A rank is no evidence that one helps.
        `surface` names a place of work from the user's settings. Keep the answer's `id` for `outcome`."""
        with self._open_scanned_store() as store:
            advisor = AddonAdvisor(store, self._environment)
            answer = advisor.ask(text, surface=surface or None, record=record, now=datetime.now(UTC))
        return truncate_answer(answer, _format_cli_command("advisor", "ask", "TEXT", surface=surface))

    def outcome(self, id: str, addon: str, useful: bool, evidence: str, artifact: str = "") -> BoundedAnswer:
        """Record whether a candidate of the advice `id` was useful, with what you saw as `evidence`. It counts as
        self-reported, unless `artifact` is a file in the project that was written after the advice."""
        with self._open_scanned_store() as store:
            file = self._environment.project / artifact if artifact else None
            doubt = self._check_artifact(store, id, file) if file else None
            outcome = record_feedback(
                store, id, addon, useful, evidence, JUDGE, None if doubt else file, datetime.now(UTC)
            )
        if doubt:
            outcome = replace(outcome, summary=f"{outcome.summary} The artifact corroborates nothing: {doubt}.")
        return truncate_answer(outcome, _format_cli_command("advisor", "log"))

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
    ) -> BoundedAnswer:
        """Whether the evidence allows a claim about an add-on, and the strongest sentence that it does allow.
        The ruling is on the fields, and `text` is not read. "It helped" and "it made no difference" are both of the
        kind `effect`, which needs a `direction`. The fields after that belong to an effect too."""
        if kind == "effect" and not direction:
            raise HeededError("An effect needs a `direction`. Give the one that you claim: helps, harms or no_effect.")
        declared = DeclaredClaim(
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
        with self._open_scanned_store() as store, store.read_transaction():
            ruling = judge_claim(store, declared, self._environment)
        return truncate_answer(ruling, "Give the same fields to: heeded claim TEXT --json")

    @contextmanager
    def _open_scanned_store(self) -> Iterator[HistoryStore]:
        """Open and scan the store for one call at a time.

        The SDK runs each call in a thread, and nothing stays open between calls.
        """
        with self._one_at_a_time, open_store(self._data) as store:
            scan(store, self._environment, may_spawn=True)
            yield store

    def _check_artifact(self, store: HistoryStore, match: str, file: Path) -> str | None:
        """Return why a file is not evidence, or None.

        Without this check, any file would quadruple the weight of an agent's feedback.
        """
        if not os.path.isfile(file):
            return "there is no such file"
        if not file.resolve().is_relative_to(self._environment.project.resolve()):
            return "it lies outside the project"
        asked = min(
            (row.time for row in list_match_entries(store, match.strip().lower()) if row.kind == "match"), default=0
        )
        return "it is older than the advice" if file.stat().st_mtime < asked - _FILE_CLOCK_SECONDS else None


def _summarise_run(run: Run) -> dict[str, object]:
    return {name: getattr(run, name) for name in _RUN_FIELDS} | {"findings": run.findings}


def _format_cli_command(*words: str, **options: str | None) -> str:
    given = (word for name, value in options.items() if value for word in (f"--{name}", value))
    return shlex.join(["heeded", *words, *given, "--json"])

"""The type of a row of the finding table, and the template language of its texts."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from string import Formatter
from typing import Any, NamedTuple

from heeded.agents import get_stored_agent
from heeded.model.vocabulary import EvidenceGrade, FindingSeverity, RunStage
from heeded.reports.wording import format_show_command, format_why_command
from heeded.util.digests import shorten_version
from heeded.util.text import join_with_and, pluralize


class FindingWording(NamedTuple):
    """Templates that replace a finding's message, its next step, or both. An empty one replaces nothing."""

    message: str = ""
    next: str = ""


class FindingRow(NamedTuple):
    """Everything that is fixed about one code. A detector may override `stage`, `grade` and `severity`."""

    stage: RunStage | None
    grade: EvidenceGrade
    severity: FindingSeverity
    message: str
    next: str
    meaning: str
    """For the reference page: when the finding is given."""
    fix: str = ""
    """For the reference page: the fix in general terms. It defaults to `next`, if that has no placeholder."""
    cases: Mapping[str, FindingWording] = {}
    """Other wordings, which a detector picks by name. With a case `grouped`, the main report merges these findings."""
    title: str = ""
    """A heading, for a report that lists its findings by code."""


def make_sentence(clause: str) -> str:
    """Capitalise a clause and add a full stop."""
    return f"{clause[:1].upper()}{clause[1:]}."


def _make_statement(clause: str) -> str:
    """Make a sentence of a clause that may start with a name, which keeps its letter case."""
    opens_with_word = clause.partition(" ")[0] in ("a", "an", "it", "its", "line", "no", "none", "the", "this")
    return make_sentence(clause.rstrip(".")) if opens_with_word else f"{clause.rstrip('.')}."


def _join_agent_titles(agents: str | Sequence[str]) -> str:
    names = [agents] if isinstance(agents, str) else agents
    return join_with_and([get_stored_agent(name).title for name in names], limit=None)


TEMPLATE_FORMATS: dict[str, Callable[[Any], object]] = {
    "title": _join_agent_titles,
    "list": ", ".join,
    "quote": shlex.quote,
    "why": format_why_command,
    "show": format_show_command,
    "version": shorten_version,
    "fix": lambda name: format_why_command(name).replace("why", "fix", 1),
    "sentence": make_sentence,
    "statement": _make_statement,
    "clause": lambda sentence: sentence.rstrip("."),
}
"""What may follow the colon in a placeholder, as in `{agent:title}`.

Python's own formats work too, and `{count:# run}` gives "1 run" or "2 runs".
"""


class _TemplateFormatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("# "):
            return pluralize(value, format_spec[2:])
        if format_spec in TEMPLATE_FORMATS:
            return str(TEMPLATE_FORMATS[format_spec](value))
        return format(value, format_spec)


def fill_template(template: str, values: Mapping[str, object]) -> str:
    return _TemplateFormatter().vformat(template, (), values)

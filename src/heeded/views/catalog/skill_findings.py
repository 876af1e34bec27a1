"""The findings about one skill that its own folder shows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from heeded.agents import stored_agent
from heeded.catalog.references import missing_references
from heeded.catalog.skill_file import SkillFile
from heeded.catalog.validity import Departure
from heeded.evidence.records import Finding, Locator
from heeded.evidence.vocabulary import Severity, Stage
from heeded.views.skill_faults import known_parsers, message_and_fix

_HARMLESS = ("extra_fields", "invalid_field", "long_body")


class CatalogFinding(Finding):
    agents: list[str] = []  # noqa: RUF012
    """The agents that it affects, where it does not affect all alike."""


def validity_findings(path: str, found: list[Departure], readers: list[str]) -> Iterator[CatalogFinding]:
    """An error is a refusal by the agent whose folder holds the skill, or else by most agents that would read it."""
    parsers = known_parsers()
    known = [name for name in readers if name in parsers]
    judges = [name for name in known if f"/{parsers[name].own_folder}/" in path] or known
    for departure in found:
        refusing = [name for name in known if departure.defect in parsers[name].refuses]
        losing = [name for name in known if departure.defect in parsers[name].loses_description]
        severity: Severity = "warning"
        if 2 * len(set(refusing) & set(judges)) > len(judges):
            severity = "error"
        elif not refusing and (departure.code in _HARMLESS or not departure.breaks_specification):
            severity = "info"
        message, step = message_and_fix(departure)
        if refusing:
            message += f" {titles(refusing)} will not load it."
        if losing:
            message += f" {titles(losing)} will load it with no description of yours."
        stage: Stage = "instructions" if departure.code == "long_body" else "offer"
        place = [Locator(path, departure.line)]
        yield CatalogFinding(
            departure.code, stage, "derived", severity, place, departure.subject, None, message, step, refusing + losing
        )


def reference_findings(path: str, skill: SkillFile, project: Path) -> Iterator[CatalogFinding]:
    for name, line, certain in missing_references(skill, project):
        grade: Literal["derived", "inferred"] = "derived" if certain else "inferred"
        finding = CatalogFinding("missing_reference", "resources", grade, "warning", [Locator(path, line)], name)
        finding.message = f"It refers to {name}, which is not there."
        finding.next = "add the file to the skill's folder, or correct the path"
        yield finding


def titles(agents: list[str]) -> str:
    *first, last = (stored_agent(name).title for name in agents)
    return f"{', '.join(first)} and {last}" if first else last

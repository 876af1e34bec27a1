"""Rank the add-ons that fit a piece of work. Start at `AddonAdvisor.ask`.

A surface is a named place where work happens. The add-ons that the settings bind to it are ranked first.
"""

import re
import shlex
from collections.abc import Mapping
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from heeded.advisor.installed import AdvisableAddon, load_advisable_addons
from heeded.advisor.log import AddonPropensity, get_addon_role, load_propensity, record_match
from heeded.agents.environment import UserEnvironment
from heeded.document import Document
from heeded.model.vocabulary import AddonKind
from heeded.reports.study_results import HelpedAnswer, load_study_results, summarise_helped
from heeded.store.advice import AdviceOrigin, AdviceRole
from heeded.store.database import HistoryStore
from heeded.store.policy import load_policy
from heeded.store.queries import HistoryFilters
from heeded.store.settings import SURFACE_NAME_RULE, SurfaceSettings, is_surface_name, read_settings
from heeded.util.errors import HeededError
from heeded.util.ranking import Ranker, build_text, extract_request_terms
from heeded.util.text import pluralize, to_storable_text

_TEMPLATE = re.compile(r"\$?\{+[^{}]*\}+|<[^<>]*>|\$\(?[A-Za-z_]\w*\)?|%\w+%|%(?:\(\w+\))?[sd]\b")


class AdviceCandidate(Struct, frozen=True, kw_only=True):
    addon: str
    kind: AddonKind | None
    """None for a bound name that is not installed here."""
    role: AdviceRole
    relevance: float
    """The text's BM25 score, or 0 if the add-on does not fit. Scores are comparable only within one answer."""
    words: tuple[str, ...]
    bound_by: str | None
    propensity: float
    prior_only: bool
    feedback: int
    study: HelpedAnswer | None
    """A graded study verdict. It does not affect the ranking."""
    reasons: tuple[str, ...]


class AdviceResult(Struct, frozen=True, kw_only=True):
    id: str | None
    """None when the answer was not recorded."""
    surface: str | None
    candidates: tuple[AdviceCandidate, ...]
    summary: str
    warnings: tuple[str, ...]


class SurfaceBinding(Struct, frozen=True):
    addons: dict[str, str]
    """Each bound add-on, with the nearest surface that binds it."""
    none: str | None
    """The declared reason why the surface has no add-ons."""
    declared: bool
    """Whether the settings name this surface or one above it."""


def parse_surface_name(given: str) -> str:
    name = given.strip()
    if not is_surface_name(name):
        raise HeededError(f"{given[:80]!r} cannot name a surface. {SURFACE_NAME_RULE}")
    return name


def list_surface_lineage(name: str) -> list[str]:
    """List the surface, then the surfaces that it inherits from."""
    parts = name.split(":")
    return [":".join(parts[:length]) for length in range(len(parts), 0, -1)]


def resolve_binding(surfaces: Mapping[str, SurfaceSettings], name: str) -> SurfaceBinding:
    """Collect a surface's own and inherited add-ons.

    A surface declared with `none` passes nothing down, even from above it.
    """
    addons: dict[str, str] = {}
    declared = [each for each in list_surface_lineage(name) if each in surfaces]
    for each in declared:
        reason = surfaces[each].none
        if reason:
            return SurfaceBinding(addons, None if addons else reason, True)
        for addon in surfaces[each].addons:
            addons.setdefault(addon, each)
    return SurfaceBinding(addons, None, bool(declared))


def find_unfilled_template(name: str) -> str | None:
    found = _TEMPLATE.search(name)
    return found[0] if found else None


def list_surface_warnings(surfaces: Mapping[str, SurfaceSettings], name: str) -> list[str]:
    template = find_unfilled_template(name)
    if template:
        return [f"The surface {name} holds an unfilled template, {template}. Fill it in where the advisor is called."]
    if resolve_binding(surfaces, name).declared:
        return []
    near = get_close_matches(name.lower(), surfaces, 1)
    step = f"Did you mean {near[0]}?" if near else "Bind add-ons to it under [surfaces] in settings.toml."
    return [f"The surface {name} is not declared. {step}"]


LONGEST_TEXT = 100_000
DEFAULT_CANDIDATE_LIMIT = 5


class RelevanceMatch(NamedTuple):
    score: float
    words: tuple[str, ...]
    """The words of the text that matched, weightiest first."""


_NO_FIT = RelevanceMatch(0.0, ())
_WORDS_SHOWN = 6


class AddonAdvisor:
    """Ranks add-ons for any number of questions, reading the settings, the add-ons and the study results once."""

    def __init__(
        self, store: HistoryStore, environment: UserEnvironment, addons: Mapping[str, AdvisableAddon] | None = None
    ) -> None:
        """Load the settings and study results. `addons` defaults to those that are installed."""
        self._store, self._project = store, to_storable_text(environment.project)
        self.settings = read_settings(store.folder)
        self.addons = load_advisable_addons(store, environment) if addons is None else addons
        self.results = load_study_results(store, HistoryFilters())

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker([build_text(name, addon.terms.split()) for name, addon in self.addons.items()])

    def _find_fitting(self, text: str) -> dict[str, RelevanceMatch]:
        names, asked = list(self.addons), extract_request_terms(text)
        return {
            names[match.text]: RelevanceMatch(match.score, tuple(dict.fromkeys(asked[term] for term in match.terms)))
            for match in self._ranker.find_fitting(asked)
        }

    def ask(
        self,
        text: str,
        *,
        now: datetime,
        surface: str | None = None,
        record: bool = True,
        limit: int = DEFAULT_CANDIDATE_LIMIT,
        origin: AdviceOrigin = "ask",
    ) -> AdviceResult:
        """Rank all the add-ons that the surface binds, then up to `limit` others, by relevance times propensity."""
        _validate_question(text, surface)
        store, settings = self._store, self.settings
        surface = None if surface is None else parse_surface_name(surface)
        binding = resolve_binding(settings.surfaces, surface) if surface else SurfaceBinding({}, None, False)
        warnings = list_surface_warnings(settings.surfaces, surface) if surface else []
        fitting = self._find_fitting(text) if text and not binding.none else {}
        rates = {
            name: load_propensity(store, name, get_addon_role(settings, name), now)
            for name in (*binding.addons, *fitting)
        }

        def order(name: str) -> tuple[bool, float, float, str]:
            rate = rates[name].value
            return name not in binding.addons, -fitting.get(name, _NO_FIT).score * rate, -rate, name

        candidates = tuple(
            self._build_candidate(name, fitting.get(name, _NO_FIT), binding.addons.get(name), rates[name])
            for name in sorted(rates, key=order)[: len(binding.addons) + limit]
        )
        if record and load_policy(store).find_exclusion(self._project):
            record = False
            warnings.append("This project is excluded, so the answer was not recorded. See: heeded privacy")
        roles = {each.addon: each.role for each in candidates}
        return AdviceResult(
            id=record_match(store, text, self._project, surface, roles, origin, now) if record else None,
            surface=surface,
            candidates=candidates,
            summary=_summarise_advice(len(candidates), len(rates), len(self.addons), surface, binding),
            warnings=tuple(warnings),
        )

    def _build_candidate(
        self, name: str, fit: RelevanceMatch, bound_by: str | None, rate: AddonPropensity
    ) -> AdviceCandidate:
        addon, role, words = self.addons.get(name), get_addon_role(self.settings, name), fit.words[:_WORDS_SHOWN]
        study = summarise_helped(self.results.get((addon.id.kind, name), ()), addon.version) if addon else None
        reasons = (
            bound_by and f"Bound to {bound_by}.",
            words and f"Shares these words with the text: {', '.join(words)}.",
            f"Propensity {rate.value:.3f}, {rate.note}.",
            study and f"Helped: {study.answer}, {study.note}.",
            addon and addon.skipped and f"No agent is expected to offer it: {addon.skipped}.",
            not addon and role == "worker" and "No skill, MCP server or declared tool here has this name.",
        )
        return AdviceCandidate(
            addon=name,
            kind=addon.id.kind if addon else None,
            role=role,
            relevance=round(fit.score, 2),
            words=words,
            bound_by=bound_by,
            propensity=rate.value,
            prior_only=not rate.entries,
            feedback=rate.entries,
            study=study,
            reasons=tuple(reason for reason in reasons if isinstance(reason, str)),
        )


def _validate_question(text: str, surface: str | None) -> None:
    if len(text) > LONGEST_TEXT:
        raise HeededError(f"The text is longer than {LONGEST_TEXT:,} characters. Describe the work in a few sentences.")
    if not text.strip() and surface is None:
        raise HeededError("The text is empty. Describe the work, such as: heeded advisor ask 'fill in a PDF form'")


def _summarise_advice(shown: int, fitting: int, searched: int, surface: str | None, binding: SurfaceBinding) -> str:
    if binding.none:
        return f"Nothing fits: {surface} is declared to have no add-ons. Reason: {binding.none}"
    if not fitting and not searched:
        return "Nothing fits: no skill, MCP server or declared tool was found here. See: heeded catalog"
    if not fitting:
        return f"Nothing fits among {pluralize(searched, 'add-on')}."
    cut = f"; these are the first {shown:,}" if shown < fitting else ""
    return f"{pluralize(fitting, 'add-on')} {'fits' if fitting == 1 else 'fit'}{cut}."


def build_advice_document(answer: AdviceResult) -> Document:
    document = Document()
    document.add_line(answer.summary)
    for rank, each in enumerate(answer.candidates, 1):
        figures = f"relevance {each.relevance:.1f}, propensity {each.propensity:.3f}"
        kind = "observer" if each.role == "observer" else each.kind or "not installed"
        document.add_heading(f"{rank}. {each.addon}", f"  {kind}, {figures}", "" if each.study else ", helped unknown")
        for reason in each.reasons:
            document.add_line((reason, "muted"), indent=3)
    if answer.id and answer.candidates:
        step = f"heeded advisor outcome {answer.id} {shlex.quote(answer.candidates[0].addon)} --useful --evidence TEXT"
        document.add_gap()
        document.add_line(("Afterwards, --useful or --not-useful: ", "muted"), (step, "command"))
    return document
